"""What `advise` returns."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from tctl._util.blocks import Block, Collapsible, Detail, Facts, Notes, Section, Verdict
from tctl._util.cells import Phrase, bars, estimate_in_words, percentages
from tctl._util.table import Result, Table
from tctl._util.types import Action
from tctl._util.words import plural
from tctl.data.labels import action_text
from tctl.studies.evaluation.results import outcome_fact

_CHANGES_OPEN, _CHANGES_PRINTED, _CHANGES_ON_A_PAGE = 3, 10, 50


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A state in which taking another action on a random share of dialogues would teach much.

    Attributes:
        state: its label in each column.
        current, other: the action that the system takes, and the one to try. `other` is None if the log
            never took another there.
        current_count, other_count: how often each was logged there.
    """

    state: dict[str, str]
    current: Action
    current_count: int
    other: Action | None
    other_count: int

    def __str__(self) -> str:
        return str(self._phrase())

    def _phrase(self) -> Phrase:
        current = Phrase(f"{{}} ({self.current_count:,})", action_text(self.current))
        other = Phrase("anything else")
        if self.other is not None:
            other = Phrase(f"{{}} ({self.other_count:,})", action_text(self.other))
        return "In " + Phrase.state(self.state) + ": try " + other + " against " + current


@dataclass(frozen=True, kw_only=True)
class Change:
    """In `state`, take `proposed` where the system now takes `current`.

    Attributes:
        state: its label in each column.
        current, proposed: the two actions.
        also_replaces: other actions that must give way too. Where the propensities show that hidden reasons
            chose among them, the log can only tell what replacing them all would gain.
        current_count, proposed_count: how often each was logged in the state.
        share: the share of dialogues that the change would touch.
        gain, gain_interval: what it alone adds to the mean score of all dialogues, held out, with a 95%
            interval. With per-turn rewards, it counts each time that the change would act.
        stability: the share of bootstrap samples in which this very change is the state's best. A low one
            means that another does about as well.
        current_examples, proposed_examples: the ids of some typical dialogues that took each.
    """

    state: dict[str, str]
    current: Action
    proposed: Action
    also_replaces: tuple[Action, ...]
    current_count: int
    proposed_count: int
    share: float
    gain: float
    gain_interval: tuple[float, float]
    stability: float
    current_examples: tuple[str, ...]
    proposed_examples: tuple[str, ...]

    def __str__(self) -> str:
        return str(self._phrase())

    @property
    def _replaced(self) -> str:
        return " or ".join(map(action_text, (self.current, *self.also_replaces)))

    def _swap(self) -> Phrase:
        return Phrase("{} instead of {}", action_text(self.proposed), self._replaced)

    def _phrase(self) -> Phrase:
        return "In " + Phrase.state(self.state) + ": " + self._swap()

    def _effect(self) -> str:
        return (
            f"Adds {estimate_in_words(self.gain, self.gain_interval)} to the mean score, held out. "
            f"Touches {self.share:.0%} of dialogues."
        )

    def _block(self, rank: int) -> Block:
        def logged(role: str, count: int, ids: tuple[str, ...]) -> Phrase:
            return f"{role}: logged {count:,} times, as in dialogues " + Phrase.listing(ids)

        evidence: list[Block] = [
            self._effect(),
            f"The best swap here in {self.stability:.0%} of resamples.",
            logged("Current", self.current_count, self.current_examples),
            logged("Proposed", self.proposed_count, self.proposed_examples),
        ]
        return Collapsible(f"{rank}. " + self._phrase(), evidence, open=rank <= _CHANGES_OPEN)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Advice(Result):
    """The changes that a log supports, as a sequence, best first. It is empty when there is none.

    Attributes:
        changes: the same sequence, as a tuple.
        trials: where trying another action at random would teach the most.
        features: the state columns.
        outcome: what stands for the score. With "logged reward", it is the sum of a dialogue's rewards.
        logged_value: the log's mean score.
        n_dialogues, n_groups: the scored dialogues, and their groups.
        n_states, n_compared: the states, and those in which two actions were logged often enough to compare.
        randomised: whether the log is known to have chosen its actions at random.
        caveats: what such a log cannot prove, in words.
        notes: what was also given as warnings.

    Example:
        >>> import tctl
        >>> advice = tctl.advise(tctl.simulate.restaurant(20), warn=False)
        >>> advice.verdict
        'The log supports no change. ...'
        >>> len(advice), len(advice.trials)
        (0, 3)
    """

    changes: tuple[Change, ...]
    trials: tuple[Trial, ...]
    features: tuple[str, ...]
    outcome: str
    logged_value: float
    n_dialogues: int
    n_groups: int
    n_states: int
    n_compared: int
    randomised: bool
    caveats: tuple[str, ...]
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __getitem__(self, index: Any) -> Any:
        return self.changes[index]

    @property
    def verdict(self) -> str:
        """In words: how many changes the log supports, and how many states it could compare."""
        return f"{self._headline}. {self._compared}"

    @property
    def _headline(self) -> str:
        return f"The log supports {plural(len(self), 'change') if self else 'no change'}"

    @property
    def _compared(self) -> str:
        return (
            f"In {self.n_compared:,} of {plural(self.n_states, 'state')}, at least two actions were logged "
            "often enough to compare."
        )

    def table(self) -> Table:
        """A row per change."""
        return Table.by_label(
            {name: [change.state[name] for change in self] for name in self.features},
            current=[change._replaced for change in self],
            current_count=np.array([change.current_count for change in self], np.int64),
            proposed=[action_text(change.proposed) for change in self],
            proposed_count=np.array([change.proposed_count for change in self], np.int64),
            gain=np.array([change.gain for change in self], float),
            gain_low=np.array([change.gain_interval[0] for change in self], float),
            gain_high=np.array([change.gain_interval[1] for change in self], float),
            stability=np.array([change.stability for change in self], float),
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values."""
        figures = {field.name: getattr(self, field.name) for field in fields(self)}
        lists = {"changes": list(map(asdict, self)), "trials": list(map(asdict, self.trials))}
        return {"verdict": self.verdict} | figures | lists

    def blocks(self) -> list[Block]:
        facts = Facts(
            {
                "Scored dialogues": self.n_dialogues,
                "Groups": self.n_groups,
                **outcome_fact(self.outcome),
                "Mean score": f"{self.logged_value:.4g}",
                "Randomised": self.randomised,
                "State": Phrase.listing(self.features),
            }
        )
        best = [Detail([change._phrase() + ". " + change._effect()]) for change in self[:1]]
        grounds: list[Block] = [*best, self._compared, *self.caveats]
        verdict = Verdict(self._headline, grounds, favourable=bool(self) and self.randomised)
        blocks: list[Block] = [facts, Notes(self.notes), verdict]
        if self.changes:
            blocks.append(self._changes_section())
        if self.trials:
            blocks.append(Detail([self._trials_section()]) if self.changes else self._trials_section())
        return blocks

    def _changes_section(self) -> Section:
        changes = self.changes[:_CHANGES_ON_A_PAGE]
        introduction = (
            "Each gain is what one change adds to the mean score of all dialogues, with its 95% interval. It "
            "was measured on dialogues that did not choose the change, and it beats what shuffled scores "
            "give. Stability is the share of resamples in which this very swap is the state's best: where it "
            "is low, another does about as well."
        )
        chart = {
            "in state": [Phrase.state(change.state) for change in changes],
            "take": [change._swap() for change in changes],
            "adds to the mean score": bars([c.gain for c in changes], [c.gain_interval for c in changes]),
            "stability": percentages((change.stability for change in changes), digits=0),
        }
        listed = [change._block(rank) for rank, change in enumerate(changes, 1)]
        closing: list[Block] = []
        if (n_smaller := len(self) - _CHANGES_PRINTED) > 0:
            smaller = f"And {plural(n_smaller, 'smaller change')}. table() and --json list them all."
            closing += [smaller, Detail(listed[_CHANGES_PRINTED:])]
        if len(self) > 1:
            closing.append(
                "Gains do not add up: once the first change is made, the others may add nothing. Make it, "
                "and ask again."
            )
        return Section(
            "What to change",
            [Detail([introduction, chart]), *listed[:_CHANGES_PRINTED], Section("", closing)],
        )

    def _trials_section(self) -> Section:
        why = (
            "Many dialogues pass through these states, and the log leaves it open which action is better. "
            "Take the other one on a random share of dialogues, and log its probability."
        )
        caption = "Exploring at random would teach the most here, wherever it is safe (times logged):"
        return Section("Where to explore", [Detail([why]), caption, *(t._phrase() for t in self.trials)])
