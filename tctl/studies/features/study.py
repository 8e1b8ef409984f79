"""One log's candidates, and what some of them add to a state: the paper's measures, and the gain."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from tctl._util.types import Codes, Flags, Floats
from tctl.data.corpus import Corpus
from tctl.data.labels import Labels
from tctl.data.recode import add_column
from tctl.data.states.spec import States
from tctl.errors import InputError
from tctl.mdp.propensities import has_propensities
from tctl.policies.confounding import is_randomised
from tctl.studies.features.crossfit import FEWEST_GROUPS_TO_TEST, HeldOutFold, jackknife_folds
from tctl.studies.features.decisions import Decisions
from tctl.studies.features.estimated_mdp import Mdp
from tctl.studies.features.estimation import Problem, logged_columns
from tctl.studies.features.forced import Forced
from tctl.studies.features.gain import LEVEL, Gain, GainStudy
from tctl.studies.features.giveaways import Giveaways, find_giveaways
from tctl.studies.features.levels import MOST_LABELS, Bins, Levels, narrowed
from tctl.studies.features.refined import pooling_notes, refined_states
from tctl.studies.features.results import Baseline, FeatureRanking, FeatureResult
from tctl.studies.features.screen import Screen
from tctl.studies.features.values import Worth, lead_of_blind_logger, logged_worth
from tctl.studies.outcomes import Outcome
from tctl.studies.resampling import engine
from tctl.studies.resampling.folds import Folds, count_groups

RANDOM = "(random)"
EVERY_COLUMN = "*"
# As a share of the range of the scores.
_MOST_LOST_TO_NOISE = 0.1

#: Some candidates that are added to the state together.
type Columns = tuple[str, ...]
#: The arguments of `Round.attempt`.
type _Trial = tuple[Columns, int]


class Workers(NamedTuple):
    executor: Executor | None = None
    n_threads: int | None = 1


@dataclass(frozen=True, eq=False)
class FeatureStudy:
    """Its corpus holds continuous candidates rounded to their levels."""

    problem: Problem
    levels: Levels
    giveaways: Giveaways
    folds: Folds
    #: Per decision of the problem's corpus, and the columns that show the others to be forced.
    free: Flags
    forced_by: tuple[str, ...]
    randomised: bool
    seed: int
    n_draws: int | None

    @classmethod
    def of(
        cls,
        logged: Corpus,
        problem: Problem,
        candidates: Sequence[str],
        fixed_actions: Iterable[Any],
        randomised: bool | None,
        seed: int,
        n_draws: int | None,
    ) -> Self:
        if isinstance(candidates, str) and candidates == EVERY_COLUMN:
            candidates = [name for name in logged.features if name not in problem.state]
        names = logged_columns("candidates", candidates, problem.corpus)
        if not names:
            raise InputError("candidates names no column. Name those that might be added to the state.")
        if repeated := [name for name in names if name in problem.state]:
            raise InputError(f"{repeated[0]!r} is both in the state and a candidate. Name it in one of them.")
        seed, randomised = engine.checked_seed(seed), is_randomised(randomised, has_propensities(logged))
        corpus, folds = problem.corpus, jackknife_folds(problem.corpus, seed)
        count_groups(folds.group)
        forced, levels = (
            Forced.of(logged, problem.states, fixed_actions),
            Levels.of(corpus, names, problem.states),
        )
        giveaways = find_giveaways(corpus, problem.states, levels, ~forced.declared_decisions(corpus))
        problem = replace(problem, outcome=replace(problem.outcome, corpus=levels.rounded(corpus)))
        free = ~forced.decisions(corpus)
        return cls(problem, levels, giveaways, folds, free, forced.columns, randomised, seed, n_draws)

    def take(self, dialogues: Flags) -> Self:
        """The study of some dialogues alone."""
        problem = replace(self.problem, outcome=self.problem.outcome.take(dialogues))
        free = self.free[dialogues.repeat(self.problem.corpus.lengths)]
        return replace(self, problem=problem, folds=jackknife_folds(problem.corpus, self.seed), free=free)

    @cached_property
    def decisions(self) -> Decisions | None:
        """Those of the baseline state."""
        return self.decisions_of(self.problem.outcome, self.problem.states)

    def decisions_of(self, outcome: Outcome, rules: States) -> Decisions | None:
        return Decisions.of(outcome, self.free, rules, self.folds, self.seed)

    @cached_property
    def screen(self) -> Screen | None:
        """None if the log holds no choice to look at."""
        return None if self.decisions is None else Screen(self.decisions, self.problem.states, self.levels)

    def bins(self, added: Columns, training: Flags | None = None) -> Bins:
        """The edges of the continuous ones among these candidates, as some dialogues choose them, or all."""
        grids = {name: self.levels.grid[name] for name in added if name in self.levels.grid}
        if grids and self.screen:
            return self.screen.bins(added, training)
        return {name: (grid[len(grid) // 2],) for name, grid in grids.items()}

    def rules(self, added: Columns, bins: Bins) -> States:
        """The baseline state with some more columns."""
        rules = self.problem.narrowed_rules(*added)
        return replace(rules, bins={**(rules.bins or {}), **{n: bins[n] for n in added if n in bins}})

    @property
    def weight(self) -> Floats | None:
        """The paper's measures count dialogues equally, unless cut-off ones would outnumber the rated."""
        return self.problem.outcome.ratings.weight if self.problem.corpus.n_truncated else None

    def too_few(self, decisions: Decisions | None) -> str:
        unit = "dialogues" if self.problem.corpus.group is None else "groups"
        few = f"{self.folds.n_groups} {unit}"
        if self.folds.n_groups >= FEWEST_GROUPS_TO_TEST:
            n_groups = "Under 2" if decisions is None else decisions.folds.n_groups
            few = f"{n_groups} {unit} with a decision that was not forced"
        return (
            f"{few} are too few to test a gain, so it has no interval and no feature can be said to help. "
            f"That takes at least {FEWEST_GROUPS_TO_TEST}, and often hundreds."
        )


class Attempt(NamedTuple):
    """What some candidates gain. The result is not yet judged, since that depends on its rivals."""

    gain: Gain
    result: FeatureResult | None = None
    notes: Sequence[str] = ()


class _Refinement(NamedTuple):
    """A corpus of just the columns that a trial needs, and the coarse and the fine rules that go with it."""

    corpus: Corpus
    whole: tuple[States, States]
    by_fold: list[tuple[States, States]]

    def folds(self, gamma: float, folds: Folds, weight: Floats | None) -> Iterator[HeldOutFold]:
        return HeldOutFold.each(self.corpus, self.by_fold, gamma, folds, weight)


class Round:
    """Tries candidates on top of the baseline and those `selected`. Unless `described`, only for the gain."""

    def __init__(self, study: FeatureStudy, selected: Columns = (), *, described: bool = True) -> None:
        self.study, self.selected, self.described = study, selected, described
        self.states, self.decisions = study.rules(selected, study.bins(selected)), study.decisions
        if selected:
            self.decisions = study.decisions_of(study.problem.outcome, self.states)

    @property
    def testable(self) -> bool:
        return self.decisions is not None and self.decisions.testable

    def attempts(self, sets: Sequence[Columns], workers: Workers) -> dict[Columns, Attempt]:
        return dict(zip(sets, self._run([(added, 0) for added in sets], workers), strict=True))

    def references(self, sets: Iterable[Columns], workers: Workers) -> Sequence[Attempt]:
        """The random feature's attempt, then the state's own, whose gain is over the logged behaviour."""
        return self._run(self._reference_trials(sets), workers)

    def rank(self, sets: Sequence[Columns], workers: Workers) -> FeatureRanking:
        """The attempts and the references in one pass, so that workers get the log once."""
        random, plain, *found = self._run(
            [*self._reference_trials(sets), *((added, 0) for added in sets)], workers
        )
        attempts = dict(zip(sets, found, strict=True))
        return self.ranking(attempts, self.p_values(attempts), random, plain)

    def _reference_trials(self, sets: Iterable[Columns]) -> list[_Trial]:
        return [((), self._most_values(chain.from_iterable(sets))), ((), 0)]

    def _run(self, trials: Sequence[_Trial], workers: Workers) -> list[Attempt]:
        if not self.described:
            return [self.attempt(*trial) for trial in trials]
        work = partial(self._attempt_among, trials)
        return engine.run_items(work, len(trials), title="Ranking features", **workers._asdict())

    def _attempt_among(self, trials: Sequence[_Trial], index: int) -> Attempt:
        return self.attempt(*trials[index])

    def attempt(self, added: Columns, noise: int = 0) -> Attempt:
        """With `noise`, a random feature of so many values is added in place of any candidate."""
        study, gamma, weight = self.study, self.study.problem.gamma, self.study.weight
        outcome, decisions = self.without_dead_ends(added)
        same = decisions is not None and decisions.corpus.steps is study.problem.corpus.steps
        ecr, gain = 0.0, Gain(0.0)
        if self.described or same:
            logged = self._refinement(study.problem.corpus, added, noise, study.folds.fold)
        if decisions is not None:
            if same:
                # The gain is of the very same transitions, so one pass over the folds serves the ECR too.
                corpus = replace(logged.corpus, score=decisions.corpus.score, reward=decisions.corpus.reward)
                judged, folds = logged._replace(corpus=corpus), logged.folds(gamma, study.folds, weight)
            else:
                judged = self._refinement(decisions.corpus, added, noise, decisions.fold_in_log)
                folds = judged.folds(gamma, decisions.folds, None)
            gains = GainStudy(decisions, judged.corpus, judged.whole[1], over_log=not added and not noise)
            for fold in folds:
                gains.add(fold)
                ecr += fold.ecr(gamma, weight) if same and self.described else 0.0
            gain = gains.gain(study.randomised)
        if not self.described:
            return Attempt(gain)
        if not same:
            ecr = sum(fold.ecr(gamma, weight) for fold in logged.folds(gamma, study.folds, weight))
        return self._described(added, noise, logged, gain, ecr, outcome.notes)

    def without_dead_ends(self, added: Columns) -> tuple[Outcome, Decisions | None]:
        """The outcome and the decisions without the dead ends of the finer state."""
        study, columns = self.study, (*self.selected, *added)
        outcome = study.problem.outcome.with_dead_ends_closed(study.rules(columns, study.bins(columns)))
        return outcome, self.decisions if outcome.dead_ends is None else study.decisions_of(
            outcome, self.states
        )

    def _refinement(self, corpus: Corpus, added: Columns, noise: int, fold: Codes) -> _Refinement:
        """Each fold's cuts are chosen on the other folds. `fold` is per dialogue of the study."""
        study, columns = self.study, (*self.selected, *added)
        cuts = [study.bins(columns, fold != held_out) for held_out in range(fold.max() + 1)]
        cuts.append(study.bins(columns))
        corpus = narrowed(corpus, (*study.problem.state, *columns), cuts)
        if noise:
            name = RANDOM + "'" * max(map(len, corpus.features + corpus.actions.names))
            codes = engine.item_rng(study.seed, 1).integers(noise, size=corpus.n_decisions, dtype=np.int8)
            corpus, columns = add_column(corpus, Labels.of(name, range(noise))[0], codes), (*columns, name)
        *by_fold, whole = ((study.rules(self.selected, bins), study.rules(columns, bins)) for bins in cuts)
        return _Refinement(corpus, whole, by_fold)

    def _described(
        self, added: Columns, noise: int, logged: _Refinement, gain: Gain, ecr: float, notes: Sequence[str]
    ) -> Attempt:
        study, (corpus, (coarse, fine), _) = self.study, logged
        mdp = Mdp(corpus, fine, study.problem.gamma, weight=study.weight)
        policy = refined_states(corpus, coarse, fine, mdp.gamma, study.weight) if added or noise else ()
        changed = [refined.visits for refined in policy if refined.differs]
        result = FeatureResult(
            feature=" + ".join(added) or RANDOM,
            gain=gain.value,
            gain_interval=gain.interval,
            p_value=math.nan,
            helps=False,
            held_out_ecr=ecr,
            ecr=mdp.ecr,
            ecr_interval=mdp.ecr_interval(n_draws=study.n_draws, seed=study.seed),
            diffs=len(changed),
            policy_change=sum(changed) / corpus.n_decisions,
            n_states=len(mdp.policy.choice),
            policy=policy,
            columns=added or (RANDOM,),
            bins={
                name: edges for name, edges in study.bins((*self.selected, *added)).items() if name in added
            },
            shows_action=not set(added).isdisjoint(study.giveaways.names),
        )
        return Attempt(gain, result, (*notes, *mdp.notes, *pooling_notes(result, fine.min_count)))

    def p_values(self, rivals: Mapping[Columns, Attempt]) -> dict[Columns, float]:
        """With Bonferroni's correction over them all. One that gives away the action has none."""
        gains, barred = [attempt.gain for attempt in rivals.values()], set(self.study.giveaways.names)
        return {
            added: attempt.gain.p_value(gains) if barred.isdisjoint(added) else math.nan
            for added, attempt in rivals.items()
        }

    def ranking(
        self,
        attempts: Mapping[Columns, Attempt],
        p_values: Mapping[Columns, float],
        random: Attempt,
        plain: Attempt,
    ) -> FeatureRanking:
        """The `described` attempts, beside their `references`."""
        study, problem = self.study, self.study.problem
        assert random.result is not None
        assert plain.result is not None
        notes = [*study.giveaways.notes, *problem.outcome.notes, *study.levels.notes]
        notes += chain.from_iterable(attempt.notes for attempt in (*attempts.values(), plain))
        or_cut_off = ", or that were cut off," if problem.corpus.n_truncated else ""
        results, rivals = [], [attempt.gain for attempt in attempts.values()]
        for added, (gain, result, _) in attempts.items():
            assert result is not None
            results.append(replace(result, p_value=p_values[added], helps=p_values[added] < LEVEL))
            if gain.as_scored and gain.as_scored.p_value(rivals) < LEVEL <= gain.p_value(rivals):
                notes.append(
                    f"The gain from {result.feature!r} rests on what the dialogues that are almost never "
                    f"rated{or_cut_off} are worth, so it is not shown to help."
                )
        if not self.testable:
            notes.append(study.too_few(self.decisions))
        if random.gain.interval[1] < -_MOST_LOST_TO_NOISE * np.ptp(problem.outcome.bounds):
            notes.append(
                f"A random feature should change little, and here it loses {-random.gain.value:.3g}. "
                "So this log cannot value these policies, and the sizes of the gains mean little. Start from "
                "a fuller state, or let the system explore."
            )
        logged, baseline = self._worths(plain.gain)
        own, corpus = (
            plain.result,
            narrowed(problem.corpus, self.states.features or (), [study.bins(self.selected)]),
        )
        return FeatureRanking(
            results=tuple(sorted(results, key=lambda result: (result.shows_action, -result.gain))),
            random=replace(
                random.result, p_value=(p_value := random.gain.p_value(rivals)), helps=p_value < LEVEL
            ),
            baseline=Baseline(own.n_states, own.ecr, own.ecr_interval, own.held_out_ecr, *baseline),
            logged_value=logged.value,
            logged_interval=logged.interval,
            logged_ecr=Mdp(corpus, self.states, problem.gamma, weight=study.weight).logged_ecr,
            state=(*problem.state, *self.selected),
            outcome=problem.outcome.name,
            gamma=problem.gamma,
            min_count=problem.states.min_count,
            n_candidates=len(study.levels.names) - len(self.selected),
            n_dialogues=len(problem.corpus),
            n_groups=study.folds.n_groups,
            n_folds=study.folds.n_folds,
            tested=self.testable,
            notes=tuple(dict.fromkeys(notes)),
            randomised=study.randomised,
            forced_share=1 - float(study.free.mean()),
            forced_by=study.forced_by,
            giveaways=study.giveaways.names,
        )

    def _worths(self, lead: Gain) -> tuple[Worth, Worth]:
        """Of the logged behaviour, and of the state's policy."""
        outcome, decisions = self.without_dead_ends(())
        logged = logged_worth(outcome, self.states, self.study.folds).within(*outcome.bounds)
        if decisions is None:
            return logged, logged
        blind = logged.plus(lead_of_blind_logger(decisions, self.states))
        return logged, blind.plus(lead).within(*outcome.bounds)

    def _most_values(self, names: Iterable[str]) -> int:
        """The random feature gets as many as the widest candidate, since more flatter a feature more."""
        levels, most = self.study.levels, 2
        for name in names:
            edges = self.study.bins((*self.selected, name)).get(name)
            most = max(
                most, len(edges) + 1 if edges else int(levels.of_row[levels.names.index(name)].max()) + 1
            )
        return min(most, MOST_LABELS)
