"""Sorts a log's dialogues into kinds that are rated equally often, as a survey's weighting classes are.

A kind is split in two, by how its dialogues ended or what was done in them, for as long as the shares rated
on the two sides differ by more than chance explains. Scores that are missing at random leave one kind.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tctl._core.runtime.interrupts import checkpoint
from tctl._util.codes import sum_by
from tctl._util.types import Flags, Floats, Integers
from tctl.data.corpus import Corpus
from tctl.data.labels import LabelRows, action_text, as_actions

#: A split at this level, over all that were tried, is no accident.
CERTAIN = 1e-3
# "Almost never" is under each of these: a share, a share of the whole log's, and a number of ratings.
_NEVER_SHARE, _NEVER_BESIDE_LOG, _NEVER_COUNT = 0.03, 0.1, 100
_MOST_KINDS = 32
_MOST_ACTIONS = 64
_FEWEST_DIALOGUES, _FEWEST_RATINGS = 5, 10
# Below this size a log cannot show more than chance would.
_SMALLEST_LOG = 30
_MOSTLY_FLAGGED = 0.9
_LABELS_NAMED = 4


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
    #: The labels that meet it, and the others that occur beside them.
    labels: Integers
    others: Integers

    def __str__(self) -> str:
        if min(len(self.labels), len(self.others)) > _LABELS_NAMED:
            example = self.trait.labels[self.labels[0]] or "empty"
            return f"{self.trait.subject} is one of {len(self.labels):,}, such as {example}"
        negated = len(self.labels) > _LABELS_NAMED
        names = [self.trait.labels[label] or "empty" for label in (self.others if negated else self.labels)]
        return f"{self.trait.subject} is {'not ' * negated}{' or '.join(names)}"

    def of(self, dialogues: Integers | slice) -> Flags:
        return ~np.isin(self.trait.label_of_code, self.others)[self.code[dialogues]]


class Kind(NamedTuple):
    conditions: tuple[Condition, ...]
    dialogues: Integers
    n_rated: int
    #: Whether the split that made it was `CERTAIN`.
    certain: bool

    def is_seldom_rated(self, usual_share: float) -> bool:
        """Whether it is almost never rated, in a log that has ratings for `usual_share` of its dialogues."""
        seldom = min(_NEVER_SHARE, _NEVER_BESIDE_LOG * usual_share)
        return self.n_rated < min(seldom * len(self.dialogues), _NEVER_COUNT)


def rated_kinds(corpus: Corpus, rated: Flags, level: float) -> list[Kind]:
    """`level` is the chance of splitting a kind in which ratings are missing at random."""
    return kinds_within(np.arange(len(corpus)), trait_families(corpus, rated), rated, level)


def kinds_within(dialogues: Integers, families: list[Traits], rated: Flags, level: float) -> list[Kind]:
    """The kinds among some of a log's dialogues."""
    kinds, settled = [Kind((), dialogues, int(rated[dialogues].sum()), True)], list[Kind]()
    if len(dialogues) < _SMALLEST_LOG:
        return kinds
    while kinds:
        checkpoint()
        kind = kinds.pop(0)
        may_split = 0 < kind.n_rated < len(kind.dialogues) and len(kinds) + len(settled) < _MOST_KINDS
        halves = _halves(kind, families, rated, level) if may_split else []
        kinds += halves
        settled += [kind] * (not halves)
    return settled


def _halves(kind: Kind, families: list[Traits], rated: Flags, level: float) -> list[Kind]:
    """The most significant split, if it passes Bonferroni's correction. Of equal ones, the earliest."""
    is_rated, splits = rated[kind.dialogues], []
    for code, traits in filter(lambda family: family.traits, families):
        cells = code[kind.dialogues] * np.intp(2) + is_rated
        unrated, scored = np.bincount(cells, minlength=2 * len(traits[0].label_of_code)).reshape(-1, 2).T
        for trait in traits:
            count, rating = (sum_by(trait.label_of_code, each) for each in (unrated + scored, scored))
            splits += [(split, code, trait, count) for split in _divisions(count, rating)]
    if not splits:
        return []
    best, code, trait, count = max(splits, key=lambda found: round(found[0].surprise, 6))
    chance = math.exp(-best.surprise) * sum(split.n_tried for split, *_ in splits)
    if chance > (level if min(best.n_rated, kind.n_rated - best.n_rated) >= _FEWEST_RATINGS else CERTAIN):
        return []
    halves, sides = [], (best.labels, np.setdiff1d(count.nonzero()[0], best.labels))
    for labels, others in (sides, sides[::-1]):
        condition = Condition(code, trait, labels, others)
        inside = condition.of(kind.dialogues)
        conditions, n_rated = (*kind.conditions, condition), int(is_rated[inside].sum())
        halves.append(Kind(conditions, kind.dialogues[inside], n_rated, chance <= CERTAIN))
    return halves


class _Division(NamedTuple):
    #: Minus the logarithm of its p-value.
    surprise: float
    n_tried: int
    #: Those of one side, and its ratings.
    labels: Integers
    n_rated: float


def _divisions(count: Floats, rating: Floats) -> Iterator[_Division]:
    """The best split of one label from the rest, and that of the least rated labels together.

    One ending may have many labels, each too rare to show anything. Any union of k labels can be tested
    with k − 1 degrees of freedom (Scheffé), and the very rare ones count as one.
    """
    from scipy.special import log_ndtr

    n, n_rated = count.sum(), rating.sum()

    def ratios(count: Floats, rating: Floats) -> Floats:
        ratio = 2 * (_fit(rating, count) + _fit(n_rated - rating, n - count) - _fit(n_rated, n))
        return np.where(np.minimum(count, n - count) >= _FEWEST_DIALOGUES, ratio.clip(0), -1)

    alone = ratios(count, rating)
    if n_tried := int((alone >= 0).sum()):
        best = np.array([alone.argmax()])
        yield _Division(-math.log(2) - log_ndtr(-math.sqrt(alone.max())), n_tried, best, rating[best].item())

    present = count.nonzero()[0]
    _, group = np.unique(np.where(count[present] * n_rated < n, -1, present), return_inverse=True)
    count, rating = sum_by(group, count[present]), sum_by(group, rating[present])
    order, freedom = np.argsort(rating / count, kind="stable"), len(count) - 1
    together = ratios(count[order].cumsum(), rating[order].cumsum())
    if len(present) > 3 and freedom and together.max() > 0:
        least = order[: together.argmax() + 1]
        # Wilson and Hilferty's normal score, since the p-value itself can underflow.
        spread = 2 / (9 * freedom)
        z = ((together.max() / freedom) ** (1 / 3) - 1 + spread) / math.sqrt(spread)
        yield _Division(-log_ndtr(-z), 1, present[np.isin(group, least)], rating[least].sum())


def _fit(n_rated: Floats | float, n: Floats | float) -> Floats:
    """The log-likelihood of so many ratings, at their own rate."""
    from scipy.special import xlogy

    return np.asarray(xlogy(n_rated, n_rated) + xlogy(n - n_rated, n - n_rated) - xlogy(n, n))


def trait_families(corpus: Corpus, rated: Flags) -> list[Traits]:
    return list(_families(corpus, rated))


def _families(corpus: Corpus, rated: Flags) -> Iterator[Traits]:
    lengths = corpus.lengths
    yield endings(corpus)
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


def endings(corpus: Corpus) -> Traits:
    moves = corpus.transitions
    return Traits(
        corpus.steps[corpus.offsets[1:] - 1] - np.intp(moves.n_inner),
        _columns("the final", corpus.states, moves.next_state[moves.n_inner :])
        + _columns("the last", corpus.actions, moves.action[moves.n_inner :], of_action=True),
    )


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
