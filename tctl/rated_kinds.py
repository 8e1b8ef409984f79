"""Sorts a log's dialogues into kinds that are rated equally often, as a survey's weighting classes are.

A kind is split in two, by how its dialogues ended or what was done in them, for as long as the shares rated
on the two sides differ by more than chance explains. Scores that are missing at random leave one kind.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tctl._codes import sum_by
from tctl._core.interrupts import checkpoint
from tctl._labels import LabelRows, action_text, as_actions
from tctl._types import Flags, Floats, Integers
from tctl.corpus import Corpus

#: A split at this level, over all that were tried, is no accident.
CERTAIN = 1e-3
_MOST_KINDS = 32
_MOST_ACTIONS = 64
_FEWEST_DIALOGUES, _FEWEST_RATINGS = 5, 10
# Below this size a log cannot show more than chance would.
_SMALLEST_LOG = 30
_MOSTLY_FLAGGED = 0.9


class Trait(NamedTuple):
    """Something that has a label in each dialogue: labels[label_of_code[the dialogue's code]]."""

    subject: str
    labels: Sequence[str]
    label_of_code: Integers
    of_action: bool = False


class Traits(NamedTuple):
    """Those that follow from one code per dialogue, and so can be counted together."""

    code: Integers
    traits: list[Trait]


@dataclass(frozen=True, eq=False)
class Condition:
    code: Integers
    trait: Trait
    label: int
    holds: bool

    def __str__(self) -> str:
        subject, labels = self.trait.subject, self.trait.labels
        if len(labels) == 2 and not self.holds:
            return f"{subject} is {labels[1 - self.label] or 'empty'}"
        return f"{subject} is {'' if self.holds else 'not '}{labels[self.label] or 'empty'}"

    def of(self, dialogues: Integers | slice) -> Flags:
        return np.asarray((self.trait.label_of_code == self.label) == self.holds)[self.code[dialogues]]


class Kind(NamedTuple):
    conditions: tuple[Condition, ...]
    dialogues: Integers
    n_rated: int
    #: Whether the split that made it was `CERTAIN`.
    certain: bool


def rated_kinds(corpus: Corpus, rated: Flags, level: float) -> list[Kind]:
    """`level` is the chance of splitting a kind in which ratings are missing at random."""
    kinds, settled = [Kind((), np.arange(len(corpus)), int(rated.sum()), True)], list[Kind]()
    if len(corpus) < _SMALLEST_LOG:
        return kinds
    families = list(_families(corpus, rated))
    while kinds:
        checkpoint()
        kind = kinds.pop(0)
        may_split = 0 < kind.n_rated < len(kind.dialogues) and len(kinds) + len(settled) < _MOST_KINDS
        halves = _halves(kind, families, rated, level) if may_split else []
        kinds += halves
        settled += [kind] * (not halves)
    return settled


def _halves(kind: Kind, families: list[Traits], rated: Flags, level: float) -> list[Kind]:
    """The split with the highest likelihood ratio, if it is significant by Bonferroni's correction."""
    from scipy.special import chdtrc

    n, is_rated = len(kind.dialogues), rated[kind.dialogues]
    counts, ratings, owners = [], [], []
    for code, traits in filter(lambda family: family.traits, families):
        cells = code[kind.dialogues] * np.intp(2) + is_rated
        unrated, scored = np.bincount(cells, minlength=2 * len(traits[0].label_of_code)).reshape(-1, 2).T
        for trait in traits:
            counts.append(sum_by(trait.label_of_code, unrated + scored, len(trait.labels)))
            ratings.append(sum_by(trait.label_of_code, scored, len(trait.labels)))
            owners.append((code, trait))
    starts = np.cumsum([0, *map(len, counts)])
    count, rating = np.concatenate(counts), np.concatenate(ratings)
    tried = np.minimum(count, n - count) >= _FEWEST_DIALOGUES
    ratio = _fit(rating, count) + _fit(kind.n_rated - rating, n - count) - _fit(kind.n_rated, n)
    # Of two equal splits the earlier is taken, and named by its smaller side.
    merit = np.where(tried, ratio.round(6) - 1e-7 * (2 * count > n), -1)
    best = int(merit.argmax())
    chance = chdtrc(1, 2 * max(merit.item(best), 0)) * max(int(tried.sum()), 1)
    ample = min(rating[best], kind.n_rated - rating[best]) >= _FEWEST_RATINGS
    if chance > (level if ample else CERTAIN):
        return []
    place = int(starts.searchsorted(best, "right")) - 1
    halves = []
    for holds in (True, False):
        condition = Condition(*owners[place], best - starts[place], holds)
        inside = condition.of(kind.dialogues)
        n_rated, certain = int(is_rated[inside].sum()), bool(chance <= CERTAIN)
        halves.append(Kind((*kind.conditions, condition), kind.dialogues[inside], n_rated, certain))
    return halves


def _fit(n_rated: Floats | int, n: Floats | int) -> Floats:
    """The log-likelihood of so many ratings, at their own rate."""
    from scipy.special import xlogy

    return np.asarray(xlogy(n_rated, n_rated) + xlogy(n - n_rated, n - n_rated) - xlogy(n, n))


def _families(corpus: Corpus, rated: Flags) -> Iterator[Traits]:
    moves, lengths = corpus.transitions, corpus.lengths
    endings = slice(moves.n_inner, None)
    yield Traits(
        corpus.steps[corpus.offsets[1:] - 1] - np.intp(moves.n_inner),
        _columns("the final", corpus.states, moves.next_state[endings])
        + _columns("the last", corpus.actions, moves.action[endings], of_action=True),
    )
    yield from _completion(corpus, rated)
    yield from _actions_taken(corpus)
    span = np.arange(lengths.max() + 1)
    shorter = np.bincount(lengths).cumsum() / len(corpus)
    cuts = {lengths.min() + 1, lengths.max(), *(shorter.searchsorted(np.arange(1, 10) / 10) + 1).tolist()}
    yield Traits(
        lengths,
        [
            Trait("the number of turns", [f"under {cut}", f"{cut} or more"], (span >= cut).view(np.int8))
            for cut in sorted(cuts)
        ],
    )
    yield beginnings(corpus)


def beginnings(corpus: Corpus) -> Traits:
    first_state = corpus.transitions.state[corpus.steps[corpus.offsets[:-1]]]
    return Traits(first_state, _columns("the first", corpus.states, np.arange(len(corpus.states))))


def _columns(which: str, table: LabelRows, rows: Integers, of_action: bool = False) -> list[Trait]:
    return [
        Trait(f"{which} {labels.name}", labels.spellings, table.codes[rows, i], of_action)
        for i, labels in enumerate(table.columns)
    ]


def _completion(corpus: Corpus, rated: Flags) -> Iterator[Traits]:
    """Often the survey supplies the flag too, and then its absence says nothing of the ending."""
    unrated = np.bincount(corpus.outcome[~rated], minlength=len(corpus.outcomes))
    label_of_code = np.arange(len(unrated))
    if len(unrated) > 2 and unrated[1:].sum() >= _MOSTLY_FLAGGED * unrated.sum():
        label_of_code[0] = 1 + unrated[1:].argmax()
    elif len(unrated) != 2 or unrated[1] < _FEWEST_RATINGS:
        return
    yield Traits(corpus.outcome, [Trait("the completion flag", corpus.outcomes, label_of_code)])


def _actions_taken(corpus: Corpus) -> Iterator[Traits]:
    """A bit per action, eight to a code."""
    action = corpus.transitions.action
    commonest = np.arange(len(corpus.actions))
    if len(commonest) > _MOST_ACTIONS:
        commonest = np.argsort(-sum_by(action, corpus.visits()), kind="stable")[:_MOST_ACTIONS]
    names = as_actions(corpus.actions.decode(commonest))
    bit = np.zeros(len(corpus.actions), np.uint8 if len(commonest) <= 8 else np.uint64)
    bit[commonest] = np.uint64(1) << np.arange(len(commonest), dtype=np.uint64)
    taken = np.bitwise_or.reduceat(bit[action].take(corpus.steps), corpus.offsets[:-1])
    for first in range(0, len(names), 8):
        traits = [
            Trait(f"the action {name}", ["never taken", "taken"], np.arange(256) >> i & 1, True)
            for i, name in enumerate(map(action_text, names[first : first + 8]))
        ]
        yield Traits((taken >> first).astype(np.uint8), traits)
