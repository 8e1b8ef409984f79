"""What `select_features` returns."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tctl._util.blocks import Block, Detail, Notes, Section, Verdict, first_rows
from tctl._util.cells import Number, Phrase, bars, estimate_in_words, numbers
from tctl._util.table import Result, Table
from tctl._util.words import plural
from tctl.data.labels import action_text, label_key
from tctl.data.states.spec import States
from tctl.studies.features.results import FeatureRanking, FeatureResult, figures, results_table
from tctl.studies.features.selected_policy import SelectedPolicy

_OTHERS_SHOWN = 5
_STATES_PRINTED, _STATES_ON_A_PAGE = 16, 200


@dataclass(frozen=True, repr=False, kw_only=True)
class FeatureSelection(Result):
    """The features that were added to the state while some helped, and what their policy is worth.

    Attributes:
        selected: their names, in order.
        bins: the edges at which the continuous ones were cut.
        states: the rules of the whole state, for any call that takes `states=`.
        policy: the best action in each state. It has `act` and `save`.
        value, value_interval: its mean undiscounted outcome, which is the figure to quote. Each fold values
            the features, cuts and policy that the other folds chose.
        gain, gain_interval: `value` less `baseline_value`.
        frequency, n_resamples: by feature, the share of the resamples that chose it. One that is neither
            selected nor ever chosen is left out.
        rounds: the ranking behind each step. Of over eight candidates, it holds only those that were tested.
            Their gains run high, since the same dialogues chose the winners.

    Example:
        >>> import tctl
        >>> lessons = tctl.simulate.tutor(200, real=["certainty"])
        >>> candidates = ["certainty", "frustration"]
        >>> tctl.select_features(lessons, state=["correctness"], candidates=candidates).state
        ('correctness', 'certainty')
    """

    selected: tuple[str, ...]
    bins: Mapping[str, tuple[float, ...]]
    states: States
    policy: SelectedPolicy
    value: float
    value_interval: tuple[float, float]
    gain: float
    gain_interval: tuple[float, float]
    frequency: Mapping[str, float]
    n_resamples: int
    rounds: tuple[FeatureRanking, ...]

    @property
    def state(self) -> tuple[str, ...]:
        """The baseline's columns and the selected ones."""
        return self.rounds[0].state + self.selected

    @property
    def baseline_value(self) -> float:
        """The held-out value of the policy without any selected feature."""
        return self.rounds[0].baseline.value

    @property
    def logged_value(self) -> float:
        """The log's own mean outcome."""
        return self.rounds[0].logged_value

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of every round."""
        return tuple(dict.fromkeys(note for ranking in self.rounds for note in ranking.notes))

    @property
    def randomised(self) -> bool:
        """Whether the actions are known to have been drawn at random."""
        return self.rounds[0].randomised

    @property
    def verdict(self) -> str:
        """In words: what was selected, and with what caveats."""
        first = self.rounds[0]
        if not self.selected:
            return first.verdict
        return " ".join([f"Selected: {', '.join(self.selected)}.", *self._worth(), *first.caveats])

    @property
    def steps(self) -> list[FeatureResult]:
        """The result of what each round added, then the best of a round in which none helped."""
        return [next((result for result in ranking if result.helps), ranking[0]) for ranking in self.rounds]

    def table(self) -> Table:
        """A row for each of the `steps`."""
        return results_table(self.steps)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values."""
        derived = ("state", "verdict", "baseline_value", "logged_value", "randomised", "notes")
        figures = {name: value for name, value in vars(self).items() if name != "states"}
        rounds = [ranking.to_dict() for ranking in self.rounds]
        tables = {"policy": list(self.policy.table()), "rounds": rounds}
        return figures | {name: getattr(self, name) for name in derived} | tables

    def blocks(self) -> list[Block]:
        first = self.rounds[0]
        blocks: list[Block] = [first._facts(), Notes(self.notes)]
        if not self.selected:
            nothing = Section("Forward selection", ["No feature was added, because none was shown to help."])
            near_misses = [self._features_section()] * bool(self.frequency)
            return [*blocks, *first._sections(), Detail([nothing]), *near_misses, first._verdict()]
        blocks += [
            self._features_section(),
            self._policy_section(),
            self._value_section(),
            self._steps_section(),
        ]
        if len(first) >= first.n_candidates:
            alone = (
                "The first round tried each candidate alone, so one that helps there may add nothing later."
            )
            blocks += [Detail([Section("Each candidate alone", [alone])]), *first._sections(values=False)]
        return [*blocks, self._verdict()]

    def _features_section(self) -> Section:
        others = [name for name in self.frequency if name not in self.selected][:_OTHERS_SHOWN]
        names = [*self.selected, *others]
        times = [round(self.frequency[name] * self.n_resamples) for name in names]
        table = {
            "feature": [Phrase("{}", name) for name in names],
            "selected": ["yes" if name in self.selected else "no" for name in names],
            "cut at": [", ".join(map(label_key, self.bins.get(name, ()))) for name in names],
            "chosen again": [Number(f"{count} of {self.n_resamples}") for count in times],
        }
        caption = (
            f"The whole search ran {self.n_resamples} more times, each without a fifth of the groups. A "
            "feature that it seldom chose again is weak, or stands in for one like it."
        )
        if not self.bins:
            del table["cut at"]
        return Section(
            "The chosen features" if self.selected else "Chosen on part of the log", [caption, table]
        )

    def _policy_section(self) -> Section:
        policy = self.policy
        visits = policy.graph.by_state(policy.pair_count).astype(int)
        states = (-visits).argsort(kind="stable")[:_STATES_ON_A_PAGE]
        labels, pairs = policy.space.states.decode(states), policy.choice[states]
        actions = [policy.space.action_labels[code] for code in policy.graph.pair_action[pairs]]
        table = {
            "in state": [
                Phrase.state(dict(zip(labels, row, strict=True)))
                for row in zip(*labels.values(), strict=True)
            ],
            "take": [Phrase("{}", action_text(action)) for action in actions],
            "visits": numbers(visits[states]),
            "took it": numbers(policy.pair_count[pairs].astype(int)),
        }
        caption = f"The policy's {plural(len(visits), 'state')}, most visited first"
        caption += " (policy.table() and --json list all):" if len(visits) > _STATES_PRINTED else ":"
        return Section("Their policy", [caption, *first_rows(table, _STATES_PRINTED, len(visits))])

    def _value_section(self) -> Section:
        rows = self.rounds[0]._worths() | {"selected": (self.value, self.value_interval)}
        values, intervals = zip(*rows.values(), strict=True)
        caption = (
            "Mean outcome per dialogue, undiscounted, with its 95% interval. Each fold valued the features, "
            "cuts and policy that the other folds chose:"
        )
        table = {"policy": list(rows), "value": bars(values, intervals, muted=0)}
        return Section("What the policy is worth", [caption, table])

    def _steps_section(self) -> Section:
        caption = (
            "Features were added while some helped. Each gain is over the step before, and runs high, since "
            "the same dialogues chose it."
        )
        if any(len(step.columns) > 1 for step in self.steps):
            caption += " Those joined by + were tried together, because neither helped alone."
        table = figures(self.steps, self.rounds[0]._digits)
        return Section("Forward selection", [caption, table, *self.rounds[-1]._not_shown()])

    def _worth(self) -> list[str]:
        if self.gain_interval == (0, 0):
            return [
                "The gain is not confirmed: with a fifth of the groups held out, the search changed nothing. "
                "So the value shown is the baseline's. Log more before you rely on the selection."
            ]
        gain = estimate_in_words(self.gain, self.gain_interval)
        found = (
            f"On dialogues that took no part in choosing it, the selection gains {gain} over the baseline."
        )
        doubt = "That interval holds 0, so the gain is not confirmed: log more before you rely on it."
        return [found] if self.gain_interval[0] > 0 else [found, doubt]

    def _verdict(self) -> Verdict:
        first = self.rounds[0]
        options = ["--state", ",".join(self.state)]
        for name, edges in self.bins.items():
            # Without the comma, one whole number would be a count of bins.
            options += ["--bins", f"{name}={','.join(map(label_key, edges))}{',' * (len(edges) == 1)}"]
        grounds: list[Block] = [
            *self._worth(),
            *first.caveats,
            "Selected: " + Phrase("{}", shlex.join(options)),
        ]
        headline = f"Selected {len(self.selected):,} of {plural(first.n_candidates, 'candidate')}"
        return Verdict(headline, grounds, favourable=self.gain_interval[0] > 0)
