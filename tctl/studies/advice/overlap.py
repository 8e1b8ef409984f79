"""Whether one action could have been taken in place of another, by what had been said before each.

Unless chance chose the actions, the state may lack what did: the customer asked for a return, so no invoice
was sent. A ridge regression on the words heard so far ranks held-out decisions from the one action to the
other. The two lack overlap if a good part of either's decisions lie where the other is practically never
taken: then the change could not be made there, or its gain was measured on other cases than it would touch.
No score plays a part.
"""

from functools import cached_property
from typing import Any

import numpy as np

from tctl._core.content.words import N_BUCKETS, TextColumn, ngram_buckets
from tctl._core.runtime.interrupts import checkpoint
from tctl._util.blas import serial_blas
from tctl._util.codes import ranges
from tctl._util.types import Flags, Floats, Integers
from tctl.data.content import is_agents
from tctl.rewards.recoding.clusters import sizes_of
from tctl.studies.scored_log import ScoredLog

# The decisions read for each action. Other states make up what a small one lacks, and only teach the words.
_SAMPLE = 250
# Of a dialogue so far, only its first and its last few messages are read, and so many characters of each.
_FIRST_MESSAGES, _LAST_MESSAGES, _LONGEST_MESSAGE = 4, 8, 500
_FEWEST_USES, _RIDGE, _OWN_WEIGHT = 3, 0.5, 0.25
# A good part is this share of one action's decisions. Practically never is under this many times
# that share of the other's, if chance would do as much no more often than the level.
_GOOD_PART, _NEVER, _LEVEL = 0.25, 0.05, 1e-3


class Overlap:
    """`order` deals the dialogues independently of the log's own order. Nothing is read until it is asked."""

    def __init__(self, log: ScoredLog, order: Integers, randomised: bool) -> None:
        self._log, self._order, self._known = log, order, dict[tuple[int, int], bool]()
        self._columns = [name for name in log.corpus.content.text if not is_agents(name)]
        self.applies = bool(self._columns) and not randomised

    def lacks(self, current: int, proposed: int) -> bool:
        """For two pairs of one state. It is never so in a log that is randomised, or has no text."""
        pairs = min(current, proposed), max(current, proposed)
        if self.applies and pairs not in self._known:
            checkpoint()
            lean, is_first = self._held_out(*pairs)
            self._known[pairs] = _stands_apart(lean, is_first) or _stands_apart(-lean, ~is_first)
        return self._known.get(pairs, False)

    @cached_property
    def _decisions(self) -> tuple[Integers, Integers, Integers]:
        """All of them in `order`, with their pairs and actions."""
        corpus = self._log.corpus
        rows = ranges(corpus.offsets[self._order], corpus.lengths[self._order])
        pair = self._log.mdp.pair_of_move[corpus.steps[rows]]
        return rows, pair, self._log.graph.pair_action[pair]

    def _held_out(self, current: int, proposed: int) -> tuple[Floats, Flags]:
        """For a sample of both pairs: how far the words lean to `current`, and whether it was taken."""
        log, (rows, pair, action), samples = self._log, self._decisions, []
        for side in (current, proposed):
            alike = np.flatnonzero(action == log.graph.pair_action[side])
            is_here = pair[alike] == side
            here = _spread(alike[is_here], _SAMPLE)
            samples += [here, _spread(alike[~is_here], _SAMPLE - len(here))]
        picked = np.concatenate(samples)
        rows, pair, state = rows[picked], pair[picked], log.graph.pair_state[pair[picked]]
        target = np.where(action[picked] == log.graph.pair_action[current], 1.0, -1.0)
        dialogue = log.corpus.offsets.searchsorted(rows, "right") - 1

        # Each word has a weight for all states, and a smaller one in each.
        kernel = 1 + sum(_cosines(*part, len(rows)) for part in self._heard(rows, dialogue))
        kernel *= 1 + _OWN_WEIGHT * (state[:, None] == state)
        lean, fold = np.zeros(len(rows)), log.folds.fold[dialogue]
        for held in fold == np.unique(fold)[:, None]:
            among = kernel[np.ix_(~held, ~held)] + _RIDGE * np.eye(np.count_nonzero(~held))
            with serial_blas():
                lean[held] = kernel[np.ix_(held, ~held)] @ np.linalg.solve(among, target[~held])
        is_here = (pair == current) | (pair == proposed)
        return lean[is_here].round(9), pair[is_here] == current

    @cached_property
    def _messages(self) -> list[tuple[Any, Any, Integers]]:
        """Per column: its openings, its later messages, and the decisions that one of those answered."""
        content = self._log.corpus.content
        return [
            (content.opening_text.get(name), content.text[name], np.flatnonzero(sizes_of(content.text[name])))
            for name in self._columns
        ]

    def _heard(self, rows: Integers, dialogue: Integers) -> list[tuple[Any, Integers]]:
        """Kinds of text that came before these decisions, each with the decision that a text belongs to."""
        import pyarrow as pa

        corpus, parts = self._log.corpus, []
        start = corpus.offsets[dialogue]
        for openings, later, answered in self._messages:
            first, stop = answered.searchsorted([start, rows])[:, :, None]
            early, late = first + np.arange(_FIRST_MESSAGES), stop - np.arange(_LAST_MESSAGES, 0, -1)
            places = np.hstack([early, late])
            owner, column = np.hstack([early < stop, late > early[:, -1:]]).nonzero()
            place = places[owner, column]
            texts, is_latest = later.take(answered[place]), place == stop[owner, 0] - 1
            if openings is not None:
                texts = pa.concat_arrays([texts, openings.take(dialogue)])
                owner, is_latest = np.append(owner, np.arange(len(rows))), np.append(is_latest, first == stop)
            parts += [(texts.filter(kind), owner[kind]) for kind in (is_latest, ~is_latest)]
        if corpus.content.calls is not None:
            owner = np.flatnonzero(rows > start)
            calls = corpus.content.calls.take(rows[owner] - 1)
            owner = owner.repeat(np.diff(calls.offsets.to_numpy()))
            parts += [(calls.flatten().field(name), owner) for name in ("name", "result")]
        return parts


def _spread(items: Integers, most: int) -> Integers:
    return items if len(items) <= most else items[np.arange(most) * len(items) // most]


def _cosines(texts: Any, owner: Integers, n_owners: int) -> Floats:
    """Between owners, by the words and pairs of words in their texts that several owners share."""
    from pyarrow import compute
    from scipy import sparse

    texts = compute.utf8_slice_codeunits(texts, 0, _LONGEST_MESSAGE)
    buckets, offsets = ngram_buckets(TextColumn(texts), 0, len(texts))
    row, bucket = np.divmod(np.unique(owner.repeat(np.diff(offsets)) * N_BUCKETS + buckets), N_BUCKETS)
    _, term, n_uses = np.unique(bucket, return_inverse=True, return_counts=True)
    row, term = row[n_uses[term] >= _FEWEST_USES], term[n_uses[term] >= _FEWEST_USES]
    weight = np.bincount(row)[row] ** -0.5
    vectors = sparse.csr_array((weight, (row, term)), shape=(n_owners, len(n_uses)))
    return np.asarray((vectors @ vectors.T).toarray())


def _stands_apart(lean: Floats, is_own: Flags) -> bool:
    """Whether above some lean lies a good part of one side, and next to none of the other."""
    from scipy.special import gammaln

    sides = np.sort(lean[is_own]), np.sort(lean[~is_own])
    own, other = (len(side) - side.searchsorted(sides[0]) for side in sides)
    n_own, n_other = map(len, sides)
    is_apart = (own >= _GOOD_PART * n_own) & (other * n_own <= _NEVER * own * n_other)

    def log_ways(n: int, k: Integers) -> Any:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    # So far out, the first term of the hypergeometric tail is nearly all of it.
    by_chance = log_ways(n_own, own) + log_ways(n_other, other) - log_ways(len(lean), own + other)
    return bool(np.any(is_apart & (by_chance < np.log(_LEVEL))))
