"""Tells endings that are never rated from dialogues that are never asked, and puts both in words."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._util.codes import sum_by
from tctl._util.types import Flags
from tctl.data.corpus import Corpus
from tctl.data.scores.rated_kinds import Condition, Kind, beginnings, endings

_ALWAYS, _FEWEST_DIALOGUES = 0.99, 20
_NEARLY = 0.9
_SURVEY_SAMPLE = 1 / 3
_KINDS_NAMED = 3


@dataclass(frozen=True, eq=False)
class Unrated:
    #: The dialogues whose ending is almost never rated, and which a policy could steer into or away from.
    reached: Flags
    #: Those endings, to follow "dialogues in which".
    endings: str
    #: How many others were passed over by a survey that is put to a sample.
    n_not_sampled: int
    notes: list[str]

    @classmethod
    def of(cls, corpus: Corpus, never: list[Kind], rated: Flags) -> Self:
        reached, unasked, n_not_sampled = np.zeros(len(corpus), np.bool_), [], 0
        for kind in never:
            passed_over = _not_sampled(corpus, kind, rated)
            reached[kind.dialogues] = ~passed_over
            n_not_sampled += int(passed_over.sum())
            unasked += [str(kind.conditions[-1])] * bool(passed_over.any())
        code, traits = beginnings(corpus)
        for trait in traits:
            label = trait.label_of_code[code]
            count = np.bincount(label)
            from_the_start = (sum_by(label, reached) >= _ALWAYS * count) & (count >= _FEWEST_DIALOGUES)
            if from_the_start.any():
                others = np.flatnonzero((count > 0) & ~from_the_start)
                unasked.append(str(Condition(code, trait, from_the_start.nonzero()[0], others)))
                reached &= ~from_the_start[label]
        notes = [
            f"Dialogues in which {_either(unasked)} are almost never rated, and seem not to be asked. They "
            "are left out, so the results may not hold for them."
        ] * bool(unasked)
        left = (kind._replace(dialogues=kind.dialogues[reached[kind.dialogues]]) for kind in never)
        kinds = [kind for kind in left if not rated[kind.dialogues].all()]
        kinds.sort(key=lambda kind: -len(kind.dialogues))
        return cls(
            reached, _either([_described(corpus, kind, rated) for kind in kinds]), n_not_sampled, notes
        )


def _not_sampled(corpus: Corpus, kind: Kind, rated: Flags) -> Flags:
    """Those of a kind's dialogues that lack only the action which asks for a rating.

    That is taken to exist if few dialogues have it, and it is not their only decision. The others must have
    been closed on purpose, in a final state that rated ones have too. A hang-up or a timeout is neither.
    """
    moves, is_most = corpus.transitions, len(kind.dialogues) > (1 - _SURVEY_SAMPLE) * len(corpus)
    if not (is_most and kind.conditions[-1].trait.of_action and corpus.lengths[rated].min() > 1):
        return np.zeros(len(kind.dialogues), np.bool_)
    last = corpus.steps[corpus.offsets[1:] - 1]
    action, final, taken = moves.action[last], moves.next_state[last], sum_by(moves.action, corpus.visits())
    closes = np.bincount(action, minlength=len(taken)) >= _ALWAYS * taken
    return np.asarray(closes[action] & np.isin(final, final[rated]))[kind.dialogues]


def weighting_notes(corpus: Corpus, kinds: list[Kind], rated: Flags) -> list[str]:
    if len(kinds) < 2 or not any(kind.certain for kind in kinds):
        return []
    least = min(kinds, key=lambda kind: kind.n_rated / len(kind.dialogues))
    return [
        f"{rated.mean():.0%} of the dialogues are rated, but not evenly, so their scores are weighted to "
        f"stand for all. The least rated are those in which {_described(corpus, least, rated)}. If it is "
        "their unhappy users who do not rate, the results flatter them."
    ]


def _described(corpus: Corpus, kind: Kind, rated: Flags) -> str:
    """By every label of the final state that all but marks the kind, or else by the splits that made it."""
    code, traits = endings(corpus)
    size, kept = len(kind.dialogues), []
    for trait in traits:
        label = trait.label_of_code[code]
        count = np.bincount(label)
        inside = np.bincount(label[kind.dialogues], minlength=len(count))
        marks = inside > _NEARLY * count
        if not trait.of_action and inside[marks].sum() > _NEARLY * size:
            kept.append(Condition(code, trait, marks.nonzero()[0], np.flatnonzero((count > 0) & ~marks)))
    if not kept:
        # A split that leaves one label says all that the earlier ones on its trait did.
        narrow = {each.trait.subject: each for each in kind.conditions if len(each.labels) == 1}
        kept = [each for each in kind.conditions if narrow.get(each.trait.subject, each) is each]
        for condition in [each for each in kept if each is not kind.conditions[-1]]:
            others = [other for other in kept if other is not condition]
            if _NEARLY * np.all([other.of(slice(None)) for other in others], axis=0).sum() <= size:
                kept = others
    return f"{' and '.join(map(str, kept))} ({int(rated[kind.dialogues].sum()):,} of {size:,} rated)"


def _either(names: list[str]) -> str:
    more = len(names) - _KINDS_NAMED
    return ", or ".join(names[:_KINDS_NAMED]) + f", or which are of {more:,} other kinds," * (more > 0)
