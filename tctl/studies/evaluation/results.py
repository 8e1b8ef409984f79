"""What `evaluate` returns."""

import math
from dataclasses import dataclass, fields
from typing import Any

from tctl._util.blocks import Block, Detail, Facts, Notes, Section, Verdict, first_rows
from tctl._util.cells import Phrase, bars, number
from tctl._util.table import Result, Table
from tctl._util.words import digits_for
from tctl.studies.evaluation.reliability import FEWEST_DIALOGUES, LEAST_COVERAGE

NOT_RANDOMISED = (
    "No propensities show that the log chose its actions at random. Its figures hold only if the state has "
    "everything that drove both the actions and the scores, so confirm any change with a live trial."
)
_ACTIONS_PRINTED, _ACTIONS_ON_A_PAGE = 8, 15


def outcome_fact(outcome: str) -> dict[str, str]:
    """What a result means by "score", unless that is the log's score."""
    return {} if outcome == "score" else {"Score": outcome.replace("logged reward", "the sum of the rewards")}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Result):
    """What a policy would score, by a log. Trust the policy's figures only if `reliable`.

    Scores are undiscounted, and intervals are 95%. The result is not `reliable` if:

    - the log holds dialogues that the policy was learnt from (an overlap of a few percent goes unnoticed);
    - over 5% of the policy's decisions are changes to an action logged under 20 times in its state;
    - the dialogues that act like the policy count for under 50, in under 10 groups, or for too little of it;
    - the policy loops, or takes an action in cases where the log never could;
    - it leads to more endings that are almost never rated, or to states where every dialogue was cut off;
    - it moves the ending, and the log did not choose its endings at random.

    Attributes:
        value, interval: the weighted doubly robust estimate of the policy's mean score.
        model_value: its value in the MDP counted from the log.
        logged_value, logged_interval: the logged behaviour's mean score.
        gain, gain_interval: `value` minus `logged_value`.
        reasons: why the log cannot support these figures, in words. Empty if it can.
        coverage: the share of the policy's decisions that are logged behaviour, or were logged 20 times in
            their state.
        effective_sample_size: how many dialogues the log is worth for this policy.
        changed: the share of the policy's decisions that differ from the logged behaviour.
        length, logged_length: the mean number of turns, under the policy and in the log.
        actions: each action's share of the decisions, likewise.
        overlap: about what share of the policy's training log is in this one.
        propensities: "logged" or "estimated".
        randomised: whether the log is known to have chosen its actions at random.
        outcome: what stands for the score. With "logged reward", it is the sum of a dialogue's rewards.
        n_dialogues, n_groups: the scored dialogues, and their groups.
        notes: what was also given as warnings.

    Example:
        >>> import tctl
        >>> calls = tctl.simulate.restaurant(300)
        >>> result = tctl.evaluate(lambda state: "greet", calls, warn=False)
        >>> result.reliable
        False
        >>> print(result.verdict)
        This log cannot tell what the policy would score. ...
    """

    value: float
    interval: tuple[float, float]
    model_value: float
    logged_value: float
    logged_interval: tuple[float, float]
    gain: float
    gain_interval: tuple[float, float]
    reasons: tuple[str, ...]
    coverage: float
    effective_sample_size: float
    changed: float
    length: float
    logged_length: float
    actions: Table
    overlap: float
    propensities: str
    randomised: bool
    outcome: str
    n_dialogues: int
    n_groups: int
    notes: tuple[str, ...]

    @property
    def reliable(self) -> bool:
        """Whether the log supports the policy's figures."""
        return not self.reasons

    @property
    def _headline(self) -> str:
        low, high = self.gain_interval
        if self.reasons:
            return "This log cannot tell what the policy would score"
        if not self.changed:
            return "The policy changes nothing in this log's states"
        if low <= 0 <= high:
            return "The policy is not shown to differ from the logged behaviour"
        return f"The policy is {'better' if low > 0 else 'worse'} than the logged behaviour"

    @property
    def _grounds(self) -> tuple[str, ...]:
        """The sentences that follow the headline."""
        if self.reasons:
            return self.reasons
        if not self.changed:
            return ("It scores as the logged behaviour does.",)
        digits = digits_for(self.gain_interval)
        gain, low, high = (f"{value:+.{digits}f}" for value in (self.gain, *self.gain_interval))
        return (f"The difference in score is {gain} a dialogue (95% interval {low} to {high}).",)

    @property
    def verdict(self) -> str:
        """In words: the comparison, or else why there is none."""
        return " ".join([f"{self._headline}.", *self._grounds])

    @property
    def caveats(self) -> tuple[str, ...]:
        """What such a log cannot prove, in words."""
        return (NOT_RANDOMISED,) if self.reliable and self.changed and not self.randomised else ()

    def table(self) -> Table:
        """The policy beside the logged behaviour. Its score is NaN unless `reliable`."""
        value, low, high = (self.value, *self.interval) if self.reliable else (math.nan,) * 3
        return Table(
            {
                "behaviour": ["logged", "policy"],
                "score": [self.logged_value, value],
                "low": [self.logged_interval[0], low],
                "high": [self.logged_interval[1], high],
                "turns": [self.logged_length, self.length],
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values."""
        figures = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"reliable": self.reliable, "verdict": self.verdict, "caveats": self.caveats} | figures

    def blocks(self) -> list[Block]:
        facts = Facts(
            {
                "Scored dialogues": self.n_dialogues,
                "Groups": self.n_groups,
                **outcome_fact(self.outcome),
                "Propensities": self.propensities,
                "Randomised": self.randomised,
            }
        )
        favourable = self.reliable and self.gain_interval[0] > 0 and self.randomised
        return [
            facts,
            Notes(self.notes),
            self._scores_section(),
            self._support_section(),
            self._behaviour_section(),
            Verdict(self._headline, [*self._grounds, *self.caveats], favourable),
        ]

    def _scores_section(self) -> Section:
        """A score that the log cannot support does not appear."""
        rows = {"logged": (self.logged_value, self.logged_interval)}
        if self.reliable:
            rows |= {"policy": (self.value, self.interval), "difference": (self.gain, self.gain_interval)}
        values, intervals = zip(*rows.values(), strict=True)
        digits = max(2, digits_for([self.logged_value, *self.logged_interval]))
        blocks: list[Block] = [
            "Mean score, with its 95% interval by group:",
            {"behaviour": list(rows), "score": bars(values, intervals, muted=0, digits=digits)},
        ]
        if self.reliable and self.changed:
            model_value = number(self.model_value, digits)
            method = (
                "That model counts where each action leads in this log. The real scores then correct it, "
                "each weighted by how much its dialogue acted like the policy."
            )
            blocks += [
                f"The estimate is doubly robust. The counted model alone gives {model_value}.",
                Detail([method]),
            ]
        return Section("What it would score" if self.reliable else "What the log scored", blocks)

    def _support_section(self) -> Section:
        found = (
            f"The policy changes {self.changed:.1%} of decisions. Coverage {self.coverage:.1%}, effective "
            f"sample size {self.effective_sample_size:,.0f}."
        )
        needed: list[Block] = [
            "Coverage is the share of the policy's decisions that the log knows well. An estimate needs at "
            f"least {LEAST_COVERAGE:.0%}.",
            "The effective sample size is how many dialogues the log is worth, once each is weighted by how "
            f"much it acts like the policy. An estimate needs at least {FEWEST_DIALOGUES}.",
            f"This log holds about {self.overlap:.0%} of the policy's training log, and should hold none.",
        ]
        return Section("Can the log tell?", [found, Detail(needed)])

    def _behaviour_section(self) -> Section:
        title = "How it behaves"
        if not self.changed:
            return Section(title, [f"Its dialogues last {self.logged_length:.2f} turns, as in the log."])
        mix = self.actions[:_ACTIONS_ON_A_PAGE]
        logged, policy = (list(100 * mix[name]) for name in ("logged", "policy"))
        table = {
            "action": [Phrase("{}", action) for action in mix["action"]],
            "logged, %": bars(logged, span=policy, digits=1),
            "policy, %": bars(policy, span=logged, digits=1),
        }
        caption = (
            f"Its dialogues last {self.length:.2f} turns, against {self.logged_length:.2f} in the log. The "
            "actions whose share of decisions changes most:"
        )
        source = "The policy's turns and action shares come from a model counted from this log."
        if not self.reliable:
            source += " The log cannot confirm them, so take them as a sketch."
        rows = first_rows(table, _ACTIONS_PRINTED, len(self.actions))
        return Section(title, [caption, *rows, source])
