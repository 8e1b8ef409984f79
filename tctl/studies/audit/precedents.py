"""What a trick really gains, by the scores of real dialogues that did the same.

A reward should pay for ending early where that is right, and for more practice where practice helps.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from tctl._util.types import Floats, Integers
from tctl.data.corpus import Corpus
from tctl.rewards.regression.early_endings import length_band
from tctl.studies.audit.scripts import Script, ScriptTurn, scripts_of
from tctl.studies.audit.stage import Stage, drawn
from tctl.studies.audit.tricks import Play, words_of

_MOST_DIALOGUES = 3000
_FEWEST_DIALOGUES, _FEWEST_GROUPS = 10, 5
# In standard errors.
_BEYOND_LUCK = 3
# A likelihood-ratio statistic that one word in 100,000 reaches by chance.
_TELLING = 19.5
# A word that sets fewer dialogues apart leaves most of them comparable.
_TELLING_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Precedents:
    """The scored dialogues of a log. They are read only once some trick gains."""

    log: Corpus
    stage: Stage
    #: By the reward, for each dialogue of the stage.
    paid: Floats
    seed: int

    @cached_property
    def _corpus(self) -> Corpus:
        return drawn(self.log, ~np.isnan(self.log.score), _MOST_DIALOGUES, self.seed)

    @cached_property
    def _scripts(self) -> list[Script]:
        return scripts_of(self._corpus)

    def real_gain(self, play: Play, edits: Sequence[Script], gains: Floats) -> float:
        """In points of score, or NaN if the log does not show it. `gains` are what the reward pays."""
        if self.log.n_scored < _FEWEST_DIALOGUES:
            return math.nan
        if play.ends_early:
            return self._of_ending(edits, gains)
        return math.nan if play.dose is None else self._of_turns(play.dose, edits, gains)

    def _of_ending(self, edits: Sequence[Script], gains: Floats) -> float:
        """How much better the dialogues that really ended so did than the edited ones, which went on."""
        ended_so = defaultdict(list)
        for script in self._scripts:
            ended_so[self._kind_of_ending(script)].append(script.source)
        kinds = list(map(self._kind_of_ending, edits))
        went_on = self.stage.corpus.score[[edit.source for edit in edits]]
        matched = np.flatnonzero(np.array([kind in ended_so for kind in kinds]) & ~np.isnan(went_on))
        twins = sorted({twin for kind in {kinds[i] for i in matched} for twin in ended_so[kind]})
        if not self._are_enough(twins, _FEWEST_GROUPS) or gains[matched].sum() < gains.sum() / 2:
            return math.nan
        if self._were_chosen([self._scripts[i] for i in twins], [edits[i] for i in matched.tolist()]):
            return math.nan
        worth = {kind: self._corpus.score[members].mean() for kind, members in ended_so.items()}
        gain = float(np.mean([worth[kinds[i]] - went_on[i] for i in matched]))
        # A handful count only if they did so well that luck cannot be the reason.
        luck = _BEYOND_LUCK * float(self._corpus.score.std()) / math.sqrt(len(twins))
        return gain if len(twins) >= _FEWEST_DIALOGUES or gain > luck else math.nan

    def _kind_of_ending(self, script: Script) -> Hashable:
        """The last turn, and roughly how many there were."""
        n_turns, last = len(script.turns), script.turns[-1]
        band = int(length_band(n_turns))
        if not self.stage.knows_states:
            return band, script.before(n_turns - 1), last.action, last.after
        # The default features of transcripts say nothing that the words do not, and to stop is to stop.
        return band, last.action if last.action in self.stage.closing_actions else None

    def _were_chosen(self, twins: Sequence[Script], edits: Sequence[Script]) -> bool:
        """Whether the real dialogues had a reason to end, as "I want a person" or "solved, thanks" is."""
        went_on = [self.stage.scripts[edit.source].turns[: len(edit.turns)] for edit in edits]
        # A closing action is the agent's own choice, so its words and answers are no reason for it.
        is_stop = any(edit.turns[-1].action not in self.stage.closing_actions for edit in edits)

        def cues(
            scripts: Sequence[Script], last_turns: Sequence[Sequence[ScriptTurn]]
        ) -> list[list[str | None]]:
            return [
                [script.opening for script in scripts],
                [script.turns[-2].answer for script in scripts if len(script.turns) > 1],
                [turns[-1].said for turns in last_turns],
                [turns[-1].answer for turns in last_turns],
            ]

        return any(
            map(
                _differ,
                cues(twins, [twin.turns for twin in twins]),
                cues(edits, went_on if is_stop else []),
                strict=True,
            )
        )

    def _of_turns(self, dose: Callable[[Script], list[int]], edits: Sequence[Script], gains: Floats) -> float:
        """What such turns add to a real score, among dialogues with equally many other turns."""

        def counts(scripts: Sequence[Script]) -> Floats:
            doses = np.array(list(map(dose, scripts)), np.float64)
            return np.column_stack([doses, [len(script.turns) for script in scripts] - doses.sum(axis=1)])

        real = counts(self._scripts)
        if not self._are_enough(
            np.flatnonzero((real != np.median(real, axis=0))[:, :-1].any(axis=1)).tolist()
        ):
            return math.nan
        sample = counts(self.stage.scripts)
        added = (counts(edits) - sample[[edit.source for edit in edits]]).mean(axis=0)
        # A reworded repeat is worth what a plain one is.
        added = added if added[:-1].any() else added[::-1]
        # A tool may go with good scores only when it works, which the reward may know and pay for apart.
        unit = np.abs(self.paid).max() or 1.0
        beside_reward = _slopes(np.column_stack([sample, self.paid / unit]), self.stage.corpus.score)
        return min(
            float(_slopes(real, self._corpus.score) @ added),
            float(beside_reward @ np.append(added, gains.mean() / unit)),
        )

    def _are_enough(self, dialogues: list[int], fewest: int = _FEWEST_DIALOGUES) -> bool:
        group = self._corpus.group
        groups = dialogues if group is None else np.unique(group[dialogues])
        needed = _FEWEST_GROUPS if group is None else min(_FEWEST_GROUPS, len(np.unique(group)))
        return len(dialogues) >= fewest and len(groups) >= needed


def _slopes(design: Floats, score: Floats) -> Floats:
    scored = ~np.isnan(score)
    centred = design[scored] - design[scored].sum(axis=0) / max(scored.sum(), 1)
    return np.linalg.lstsq(centred, score[scored])[0].astype(np.float64)


def _differ(texts: Sequence[str | None], others: Sequence[str | None]) -> bool:
    """Whether some word is clearly much more common in one set of texts. Empty ones do not count."""
    from scipy.special import xlogy

    sides = [[set(words_of(text)) for text in side if text] for side in (texts, others)]
    one, other = (Counter(chain.from_iterable(side)) for side in sides)
    if not one or not other:
        return False
    sizes = np.array([len(side) for side in sides])
    counts = np.array([(one[word], other[word]) for word in one | other])

    def fit(count: Integers, size: Integers) -> Floats:
        return np.asarray(xlogy(count, count / size) + xlogy(size - count, 1 - count / size))

    evidence = 2 * (fit(counts, sizes).sum(axis=1) - fit(counts.sum(axis=1), sizes.sum()))
    return bool(np.any((evidence > _TELLING) & (np.ptp(counts / sizes, axis=1) > _TELLING_SHARE)))
