"""What the studies of state features return. Every in-sample value stands beside a held-out one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

from tctl._util.blocks import Block, Collapsible, Columns, Detail, Facts, Notes, Section, Verdict
from tctl._util.cells import Number, Phrase, bars, estimate, estimate_in_words, number, numbers, percentages
from tctl._util.table import Result, Table
from tctl._util.types import Action
from tctl._util.words import cell_text, digits_for, plural
from tctl.data.labels import action_text
from tctl.errors import one_of
from tctl.studies.features.giveaways import TWO_CAUSES

ASSOCIATION = (
    "The log is not known to have chosen its actions at random, so each gain is an association: it may come "
    "from whatever made the system choose as it did. Confirm it with a live trial. If the actions were drawn "
    "at random, log their propensities or say so with randomised=True (--randomised yes)."
)
_GAINS_NAMED, _CANDIDATES_PRINTED = 3, 20
# How many candidates have their changes of action shown, and how many changes each.
_POLICIES_PRINTED, _CHANGES_PRINTED = 6, 5
_POLICIES_ON_A_PAGE, _CHANGES_ON_A_PAGE = 12, 15


@dataclass(frozen=True)
class RefinedState:
    """A baseline state with one value of a candidate.

    A rare one has the action of the pooled state if the log ever took that there, and else the baseline's.

    Attributes:
        state, value: the baseline state's labels, and the candidate's. Several candidates have a tuple.
        visits: the decisions logged there.
        baseline_action, action: the policy's action without the candidate, and with it.
    """

    state: tuple[str, ...]
    value: str | tuple[str, ...]
    visits: int
    baseline_action: Action
    action: Action

    @property
    def differs(self) -> bool:
        """Whether the candidate changes the action."""
        return self.action != self.baseline_action


@dataclass(frozen=True)
class Baseline:
    """The policy of the state without any candidate.

    Attributes:
        n_states: the number of its states.
        ecr, ecr_interval, held_out_ecr: as for a `FeatureResult`.
        value, value_interval: its mean undiscounted outcome on held-out dialogues, with a 95% interval.
    """

    n_states: int
    ecr: float
    ecr_interval: tuple[float, float]
    held_out_ecr: float
    value: float
    value_interval: tuple[float, float]


@dataclass(frozen=True, repr=False)
class FeatureResult(Result):
    """What adding one feature to the state does.

    Attributes:
        feature, columns: its name, and its column. A selection may try several together, as "a + b".
        bins: the edges at which the whole log cuts it, by column, if it is continuous.
        shows_action: whether it gives away its own row's action. It then has no `p_value`, and never `helps`.
        gain, gain_interval: the held-out value of its policy minus that of the baseline's, undiscounted,
            with a 95% interval. That is for one candidate alone, so among many it can lie above 0 while
            `helps` is false.
        p_value: one-sided, for a gain above 0, with Bonferroni's correction for the number of candidates.
        helps: whether `p_value` is below 0.05.
        ecr, ecr_interval: its policy's expected cumulative reward in-sample, and the Dirichlet interval.
            Noise can raise both.
        held_out_ecr: the held-out counterpart of `ecr`.
        n_states, policy: the number of refined states, and each one with its action.
        diffs, policy_change: how many of them change the baseline's action, and their share of the visits.
    """

    feature: str
    gain: float
    gain_interval: tuple[float, float]
    p_value: float
    helps: bool
    held_out_ecr: float
    ecr: float
    ecr_interval: tuple[float, float]
    diffs: int
    policy_change: float
    n_states: int
    policy: tuple[RefinedState, ...]
    columns: tuple[str, ...]
    bins: Mapping[str, tuple[float, ...]]
    shows_action: bool

    def to_dict(self) -> dict[str, Any]:
        """Every figure, without the policy."""
        return {name: value for name, value in vars(self).items() if name != "policy"}

    def table(self) -> Table:
        """One row."""
        return results_table([self])

    def _gain_in_words(self) -> Phrase:
        gain = estimate_in_words(self.gain, self.gain_interval)
        return Phrase(f"The estimated gain from {{}} is {gain}.", self.feature)

    def _labels(self, refined: RefinedState) -> Phrase:
        values = (refined.value,) if isinstance(refined.value, str) else refined.value
        return Phrase.state(dict(zip(self.columns, values, strict=True)))

    def _changes(self) -> list[RefinedState]:
        """Where it changes the baseline's action, most visited first."""
        return sorted((state for state in self.policy if state.differs), key=lambda state: -state.visits)


def results_table(results: Iterable[FeatureResult]) -> Table:
    """A row per result, with a column for each end of an interval."""
    columns: dict[str, list[Any]] = {}
    for result in results:
        for name, value in result.to_dict().items():
            if name in ("columns", "bins", "shows_action"):
                continue
            stem = name.removesuffix("_interval")
            cells = {name: value} if stem == name else {f"{stem}_low": value[0], f"{stem}_high": value[1]}
            for column, cell in cells.items():
                columns.setdefault(column, []).append(cell)
    return Table(columns)


def _gains_chart(results: Sequence[FeatureResult], muted: int | None = None) -> Columns:
    return {
        "feature": [Phrase("{}", result.feature) for result in results],
        "helps": ["yes" if r.helps else "no verdict" if r.shows_action else "no" for r in results],
        "held-out gain": bars([r.gain for r in results], [r.gain_interval for r in results], muted=muted),
    }


def figures(results: Sequence[FeatureResult], digits: int) -> Columns:
    """The chart's columns, with the gain written out, and the other measures."""
    return _gains_chart(results) | {
        "held-out gain": [estimate(result.gain, result.gain_interval, digits) for result in results],
        "p-value": [Number("<0.001") if r.p_value < 0.001 else number(r.p_value) for r in results],
        "held-out ECR": numbers((result.held_out_ecr for result in results), digits),
        "in-sample ECR": [estimate(result.ecr, result.ecr_interval, digits) for result in results],
        "diffs": [Number(f"{result.diffs:,} of {result.n_states:,}") for result in results],
        "policy change": percentages(result.policy_change for result in results),
    }


@dataclass(frozen=True, repr=False)
class FeatureRanking(Result, Sequence[FeatureResult]):
    """A `FeatureResult` per candidate, highest gain first. Index it by position or by feature name.

    Attributes:
        results: the same sequence, as a tuple.
        random: the result of a feature drawn at random, which shows what noise alone achieves.
        baseline, state: the policy without any candidate, and its columns.
        logged_value, logged_interval, logged_ecr: the logged behaviour's mean outcome, undiscounted and
            with a 95% interval, and its ECR.
        outcome, gamma, min_count: the study's settings.
        n_candidates, n_dialogues, n_groups, n_folds: what it was run on.
        tested: whether there were enough groups for intervals and for `helps`.
        notes: what was also given as warnings.
        randomised: whether propensities or the user say that the actions were drawn at random.
        forced_share, forced_by: the share of decisions that were forced, and so count for neither policy,
            and the columns that show it.
        giveaways: the candidates that all but determine their own row's action, or hint at it if some do.

    Example:
        >>> import tctl
        >>> lessons = tctl.simulate.tutor(200, real=["certainty"])
        >>> ranking = tctl.rank_features(lessons, state=["correctness"], candidates=["certainty"])
        >>> ranking["certainty"].helps, ranking.random.helps
        (True, False)
    """

    results: tuple[FeatureResult, ...]
    random: FeatureResult
    baseline: Baseline
    logged_value: float
    logged_interval: tuple[float, float]
    logged_ecr: float
    state: tuple[str, ...]
    outcome: str
    gamma: float
    min_count: int
    n_candidates: int
    n_dialogues: int
    n_groups: int
    n_folds: int
    tested: bool
    notes: tuple[str, ...]
    randomised: bool
    forced_share: float
    forced_by: tuple[str, ...]
    giveaways: tuple[str, ...]

    @property
    def caveats(self) -> tuple[str, ...]:
        """What the gains leave out, and whether they are causal."""
        shown = f" Columns that show it: {Phrase.listing(self.forced_by)}." * bool(self.forced_by)
        percent = f"{self.forced_share:.0%}" if self.forced_share >= 0.01 else "Under 1%"
        forced = f"{percent} of the decisions were forced, and count for neither policy.{shown}"
        giveaways = (
            f"No verdict on {Phrase.listing(self.giveaways)}, which may give away the action. {TWO_CAUSES}"
        )
        caveats = {giveaways: self.giveaways, forced: self.forced_share, ASSOCIATION: not self.randomised}
        return tuple(caveat for caveat, applies in caveats.items() if applies)

    @property
    def verdict(self) -> str:
        """In words: which candidates help, and with what caveats."""
        return " ".join([self._finding, *map(str, self._not_shown()), *self.caveats])

    @property
    def _finding(self) -> str:
        if names := ", ".join(result.feature for result in self if result.helps):
            return f"Helps on held-out dialogues{'' if self.randomised else ', as an association'}: {names}."
        if not self.tested:
            return "There are too few groups to tell whether any candidate helps."
        return "No candidate is shown to help, though a gain within its interval could be real."

    def _not_shown(self) -> list[Block]:
        """Why an interval above 0 may not be enough."""
        names = [r.feature for r in self if r.gain_interval[0] > 0 and not (r.helps or r.shows_action)]
        why = (
            ". An interval is for one candidate taken alone, and among many some clear 0 by luck. To help, a "
            f"gain must stand out among all {self.n_candidates:,} that were tried, as its p-value shows."
        )
        return (
            ["Not shown to help, though the interval is above 0: " + Phrase.listing(names) + why]
            if names
            else []
        )

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[FeatureResult]:
        return iter(self.results)

    @overload
    def __getitem__(self, key: int | str) -> FeatureResult: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[FeatureResult]: ...
    def __getitem__(self, key: int | str | slice) -> FeatureResult | Sequence[FeatureResult]:
        if not isinstance(key, str):
            return self.results[key]
        by_name = {result.feature: result for result in (*self.results, self.random)}
        return by_name[one_of("The feature", key, by_name)]

    def __contains__(self, key: object) -> bool:
        return any(key in (result, result.feature) for result in self)

    def table(self) -> Table:
        """A row per candidate, and a last one for the random feature."""
        return results_table([*self.results, self.random])

    def policy_table(self) -> Table:
        """The paper's table: a row per baseline state, most visited first, and a column per candidate.

        A cell reads "value: action (visits)" for each value. A star marks a change from the baseline.
        """
        visits: dict[tuple[str, ...], int] = {}
        actions = {}
        for refined in self.random.policy:
            visits[refined.state] = visits.get(refined.state, 0) + refined.visits
            actions[refined.state] = action_text(refined.baseline_action)
        states = sorted(visits, key=lambda state: -visits[state])
        labels = {name: [state[i] for state in states] for i, name in enumerate(self.state)}
        columns: dict[str, Any] = {
            "visits": [visits[s] for s in states],
            "baseline": [actions[s] for s in states],
        }
        for result in self:
            cells: dict[tuple[str, ...], list[str]] = {state: [] for state in states}
            for refined in result.policy:
                action = action_text(refined.action) + "*" * refined.differs
                cells[refined.state].append(
                    f"{cell_text(refined.value) or '(empty)'}: {action} ({refined.visits:,})"
                )
            columns[f"with {result.feature}"] = [" / ".join(cell) for cell in cells.values()]
        return Table.by_label(labels, **columns)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values."""

        def described(result: FeatureResult) -> dict[str, Any]:
            policy = [
                vars(refined)
                | {"state": dict(zip(self.state, refined.state, strict=True)), "differs": refined.differs}
                for refined in result.policy
            ]
            return result.to_dict() | {"policy": policy}

        settings = {name: value for name, value in vars(self).items() if name != "results"}
        return settings | {
            "verdict": self.verdict,
            "baseline": dict(vars(self.baseline)),
            "random": self.random.to_dict(),
            "features": [described(result) for result in self],
        }

    def blocks(self) -> list[Block]:
        return [self._facts(), Notes(self.notes), *self._sections(), self._verdict()]

    def _facts(self) -> Facts:
        return Facts(
            {
                "Dialogues": self.n_dialogues,
                "Groups": self.n_groups,
                "Outcome": self.outcome,
                "Discount of ECR": f"{self.gamma:g}",
                "Randomised": "yes" if self.randomised else "not known",
                "Baseline state": Phrase.listing(self.state),
            }
        )

    def _verdict(self) -> Verdict:
        helping = [result for result in self if result.helps]
        named = helping[:_GAINS_NAMED] or [
            result for result in self[:1] if self.tested and not result.shows_action
        ]
        gains = [result._gain_in_words() for result in named]
        grounds: list[Block] = [self._finding, *gains, *self._not_shown(), *self.caveats]
        return Verdict(self._headline(len(helping)), grounds, favourable=bool(helping), restated=True)

    def _headline(self, n_helping: int) -> str:
        if self.giveaways and not n_helping:
            return "Some candidates give away the action: check how the log was read"
        if not n_helping and self.tested:
            return "This log gives no reason to change the state"
        if not n_helping:
            return "This log is too small to tell"
        improve, are = ("improves", "is") if n_helping == 1 else ("improve", "are")
        claim = f"{improve} the policy" if self.randomised else f"{are} associated with a better policy"
        return f"{plural(n_helping, 'candidate')} {claim}, of {self.n_candidates:,} tried"

    @property
    def _digits(self) -> int:
        return max(3, digits_for([self.baseline.held_out_ecr, self.baseline.ecr]))

    def _worths(self) -> dict[str, tuple[float, tuple[float, float]]]:
        baseline = self.baseline.value, self.baseline.value_interval
        return {"logged": (self.logged_value, self.logged_interval), "baseline": baseline}

    def _sections(self, *, values: bool = True) -> list[Block]:
        """`values` adds those of the logged behaviour and the baseline."""
        results, baseline = [*self.results[:_CANDIDATES_PRINTED], self.random], self.baseline
        introduction = (
            "The gain is what the feature, added to the baseline state, adds to the outcome. A feature helps "
            "if its gain is clearly above 0, allowing for the number of candidates. The last row is a "
            "feature drawn at random."
        )
        gains = Section("What each feature gains", [introduction, _gains_chart(results, muted=-1)])
        logged, own = (estimate_in_words(*worth) for worth in self._worths().values())
        worths = f"The logged behaviour earns {logged} a dialogue, and the baseline's policy {own}, held out."
        if not self.randomised:
            worths += " That is too hopeful if the system chose its actions by what the state does not show."
        table: list[Block] = [
            *[worths] * values,
            f"The baseline has {plural(baseline.n_states, 'state')}. Its expected cumulative reward (ECR) is "
            f"{number(baseline.held_out_ecr, self._digits)} held out and "
            f"{number(baseline.ecr, self._digits)} in-sample. The logged behaviour's is "
            f"{number(self.logged_ecr, self._digits)}.",
            f"Features by undiscounted gain, on {self.n_folds} held-out folds. Intervals are 95%, and ECR's "
            "come from Dirichlet draws:",
            figures(results, self._digits),
            *self._left_out(),
            "Diffs counts the states whose action changes, and policy change is their share of the visits. "
            "Those and the in-sample value can rise with noise too, so compare the random feature's row.",
            "ECR rewards ending soon and trusts rare actions, so it can fall where the gain rises. Choose by "
            "gain.",
        ]
        sections: list[Block] = [Detail([gains]), Section("Held out against in-sample", table)]
        if changing := [result for result in self if result.diffs and not result.shows_action]:
            sections.append(self._changes_section(changing))
        return sections

    def _left_out(self) -> list[Block]:
        if rest := self.results[_CANDIDATES_PRINTED:]:
            page = Collapsible("The other candidates", [figures(rest, self._digits)])
            return [f"And {len(rest):,} more. table() and --json list them all.", Detail([page])]
        if len(self) < self.n_candidates:
            return [f"A quick screen of all {self.n_candidates:,} candidates found no other worth the test."]
        return []

    def _changes_section(self, results: list[FeatureResult]) -> Block:
        def table(results: list[FeatureResult], most_each: int) -> Columns:
            rows = [(result, row) for result in results for row in result._changes()[:most_each]]
            return {
                "with": [result._labels(row) for result, row in rows],
                "in state": [Phrase.state(dict(zip(self.state, row.state, strict=True))) for _, row in rows],
                "baseline": [Phrase("{}", action_text(row.baseline_action)) for _, row in rows],
                "becomes": [Phrase("{}", action_text(row.action)) for _, row in rows],
                "visits": numbers(row.visits for _, row in rows),
            }

        printed = [result for result in results if result.helps][:_POLICIES_PRINTED]
        more = [
            Collapsible(
                Phrase(f"More on {{}}, which changes {plural(result.diffs, 'state')}", result.feature),
                [table([result], _CHANGES_ON_A_PAGE)],
            )
            for result in results[:_POLICIES_ON_A_PAGE]
            if result not in printed or result.diffs > _CHANGES_PRINTED
        ]
        caution = (
            "The policies are fitted on the whole log, and the changes of a feature that does not help may "
            "be noise."
        )
        if not printed:
            return Detail([Section("How the policy changes", [caution, *more])])
        blocks: list[Block] = [
            "Where the features that help change the action most often (to_dict() and --json list all):",
            table(printed, _CHANGES_PRINTED),
            Detail([caution, *more]),
        ]
        return Section("How the policy changes", blocks)
