"""Which features belong in the state: the measures of Tetreault and Litman (2006), and a held-out test."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from tctl._codes import sum_by
from tctl._labels import Labels
from tctl._types import Codes, Floats
from tctl.corpus import Corpus
from tctl.errors import InputError, tell, whole_number
from tctl.planning.mdp import Counts, Mdp, tally
from tctl.recode import add_column
from tctl.states.rule import Rule
from tctl.states.space import Space
from tctl.states.spec import States
from tctl.studies import engine
from tctl.studies.crossfit import FEWEST_GROUPS_TO_TEST, Blocks, HeldOut, cross_fit
from tctl.studies.estimation import MIN_COUNT, Problem, logged_columns
from tctl.studies.feature_results import (
    Baseline,
    FeatureRanking,
    FeatureResult,
    FeatureSelection,
    RefinedState,
)
from tctl.studies.outcomes import OutcomeLike

RANDOM = "(random)"
_LEVEL = 0.05
_MOST_RANDOM_VALUES = 8
# A lead below this share of the outcome's spread is the solver's rounding.
_ROUNDING = 1e-9


def rank_features(
    corpus: Corpus,
    *,
    state: Sequence[str],
    candidates: Sequence[str],
    states: States | None = None,
    outcome: OutcomeLike = "score",
    gamma: float = 0.9,
    min_count: int = MIN_COUNT,
    seed: int = 0,
    n_draws: int | None = None,
    clip_outliers: bool | None = None,
    warn: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> FeatureRanking:
    """Add each of `candidates` to the baseline `state` in turn, and rank them by held-out gain.

    The corpus must have been read with all of those columns. `n_draws` is passed to `Mdp.ecr_interval`.
    The other arguments are those of `estimate_mdp`.
    """
    problem = Problem.of(corpus, state, states, outcome, gamma, min_count, clip_outliers)
    ranking = _Study.of(problem, candidates, seed, n_draws).rank(executor, n_threads)
    tell(ranking.notes, warn)
    return ranking


def select_features(
    corpus: Corpus,
    *,
    state: Sequence[str],
    candidates: Sequence[str],
    max_features: int | None = None,
    states: States | None = None,
    outcome: OutcomeLike = "score",
    gamma: float = 0.9,
    min_count: int = MIN_COUNT,
    seed: int = 0,
    n_draws: int | None = None,
    clip_outliers: bool | None = None,
    warn: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> FeatureSelection:
    """Forward selection: add the helping candidate with the highest gain, and rank the rest again.

    It stops when none helps, or after `max_features`. The other arguments are those of `rank_features`.
    """
    problem = Problem.of(corpus, state, states, outcome, gamma, min_count, clip_outliers)
    study = _Study.of(problem, candidates, seed, n_draws)
    most = (
        len(study.candidates) if max_features is None else whole_number("max_features", max_features, least=1)
    )
    selected: list[str] = []
    rounds = []
    while study.candidates and len(selected) < most:
        rounds.append(study.rank(executor, n_threads))
        best = next((result.feature for result in rounds[-1] if result.helps), None)
        if best is None:
            break
        selected.append(best)
        wider = replace(problem, states=replace(problem.states, features=(*problem.state, *selected)))
        study = replace(study, problem=wider, candidates=tuple(c for c in study.candidates if c != best))
    selection = FeatureSelection(tuple(selected), tuple(rounds))
    tell(selection.notes, warn)
    return selection


@dataclass(frozen=True, eq=False)
class _Study:
    problem: Problem
    candidates: tuple[str, ...]
    blocks: Blocks
    seed: int
    n_draws: int | None

    @classmethod
    def of(cls, problem: Problem, candidates: Sequence[str], seed: int, n_draws: int | None) -> "_Study":
        names = logged_columns("candidates", candidates, problem.corpus)
        if not names:
            raise InputError("candidates names no column. Name those that might be added to the state.")
        if repeated := [name for name in names if name in problem.state]:
            raise InputError(f"{repeated[0]!r} is both in the state and a candidate. Name it in one of them.")
        seed = engine.checked_seed(seed)
        return cls(problem, names, Blocks.of(problem.corpus, seed), seed, n_draws)

    def rank(self, executor: Executor | None, n_threads: int | None) -> FeatureRanking:
        problem = self.problem
        found = engine.run_items(
            self.item,
            len(self.candidates) + 2,
            title="Ranking features",
            executor=executor,
            n_threads=n_threads,
        )
        *results, random, baseline = (result for result, _ in found)
        assert isinstance(baseline, Baseline)
        assert isinstance(random, FeatureResult)
        notes = [*problem.outcome.notes, *(note for _, notes in found for note in notes)]
        if not self.blocks.can_test:
            unit = "dialogues" if problem.corpus.group is None else "groups"
            notes.append(
                f"{self.blocks.n_groups} {unit} are too few to test a gain, so it has no interval and no "
                f"feature can be said to help. That takes at least {FEWEST_GROUPS_TO_TEST}, and often "
                "hundreds."
            )
        return FeatureRanking(
            tuple(sorted((r for r in results if isinstance(r, FeatureResult)), key=lambda r: -r.gain)),
            random,
            baseline,
            problem.state,
            problem.outcome.name,
            problem.gamma,
            problem.states.min_count,
            len(problem.corpus),
            self.blocks.n_groups,
            self.blocks.n_folds,
            self.blocks.can_test,
            tuple(dict.fromkeys(notes)),
        )

    def item(self, index: int) -> tuple[FeatureResult | Baseline, Sequence[str]]:
        """The result and notes of a candidate, or after those of the random feature, or of the baseline."""
        problem, gamma = self.problem, self.problem.gamma
        corpus, rules = problem.narrowed(*self.candidates[index : index + 1])
        is_random, is_baseline = index == len(self.candidates), index > len(self.candidates)
        if is_random:
            corpus = self._with_random_feature(corpus)
            rules = replace(rules, features=corpus.features)
        baseline_rules = replace(rules, features=problem.state)
        mdp = Mdp(corpus, rules, gamma)
        interval = mdp.ecr_interval(n_draws=self.n_draws, seed=self.seed)
        held_out = cross_fit(corpus, baseline_rules, rules, gamma, self.blocks)
        n_states = len(mdp.policy.choice)
        if is_baseline:
            return Baseline(n_states, mdp.ecr, interval, held_out.ecr), mdp.notes
        policy = _refined_states(corpus, baseline_rules, rules, gamma)
        changed = [refined.visits for refined in policy if refined.differs]
        gain_interval, p_value = self._test(held_out)
        result = FeatureResult(
            feature=RANDOM if is_random else self.candidates[index],
            gain=held_out.gain,
            gain_interval=gain_interval,
            p_value=p_value,
            helps=p_value < _LEVEL,
            held_out_ecr=held_out.ecr,
            ecr=mdp.ecr,
            ecr_interval=interval,
            diffs=len(changed),
            policy_change=sum(changed) / corpus.n_decisions,
            n_states=n_states,
            policy=policy,
        )
        return result, () if is_random else (*mdp.notes, *_pooling_notes(result, rules.min_count))

    def _with_random_feature(self, corpus: Corpus) -> Corpus:
        """Noise with as many values as the widest candidate, since more values flatter a feature more."""
        rules, n_values = self.problem.states, 2
        for name in self.candidates:
            labels, merge = self.problem.corpus.states.column(name)[0], (rules.merge or {}).get(name, {})
            bins = (rules.bins or {}).get(name)
            if bins is None:
                n_values = max(n_values, len(Rule.learn(labels, np.ones(len(labels)), merge, None)[0].labels))
            else:
                n_values = max(n_values, bins if isinstance(bins, int) else len(bins) + 1)
        name = RANDOM + "'" * max(map(len, corpus.features + corpus.actions.names))
        labels = Labels.of(name, range(min(n_values, _MOST_RANDOM_VALUES)))[0]
        codes = engine.item_rng(self.seed, 1).integers(len(labels), size=corpus.n_decisions, dtype=np.int8)
        return add_column(corpus, labels, codes)

    def _test(self, held_out: HeldOut) -> tuple[tuple[float, float], float]:
        """The interval of a gain, and its corrected p-value."""
        from scipy.special import stdtr, stdtrit

        if not self.blocks.can_test:
            return (math.nan, math.nan), math.nan
        corpus, freedom, gain = self.problem.corpus, self.blocks.degrees_of_freedom, held_out.gain
        spread = np.ptp(corpus.score) if corpus.reward is None else np.abs(corpus.reward).max()
        error = max(held_out.standard_error, _ROUNDING * float(spread), math.ulp(0))
        margin = float(stdtrit(freedom, 1 - _LEVEL / 2)) * held_out.standard_error
        # A lone candidate counts as two, so that one never helps while its interval holds 0.
        p_value = max(len(self.candidates), 2) * float(stdtr(freedom, -gain / error))
        return (gain - margin, gain + margin), min(p_value, 1.0)


def _refined_states(
    corpus: Corpus, baseline: States, finer: States, gamma: float
) -> tuple[RefinedState, ...]:
    """Every refined state, rare or not, with its action under both policies."""
    sums = tally(corpus, gamma)[0]
    used = sums[:, 0].nonzero()[0]
    space, moves = Space.learn(replace(finer, min_count=1), corpus, sums[:, 0])
    example = np.empty(len(space.states), np.intp)
    example[moves.state[used]] = used

    def actions(rules: States, sums: Floats) -> Codes:
        counts = Counts.learn(rules, corpus, sums)
        return counts.graph.pair_action[counts.plan(gamma)[0][counts.moves.state[example]]]

    rows = zip(*space.states.decode(np.arange(len(example))).values(), strict=True)
    visits = sum_by(moves.state[used], sums[used, 0]).astype(np.int64).tolist()
    before, after = (
        [space.action_labels[a] for a in actions(rules, sums).tolist()] for rules in (baseline, finer)
    )
    return tuple(
        RefinedState(row[:-1], row[-1], *rest) for row, *rest in zip(rows, visits, before, after, strict=True)
    )


def _pooling_notes(result: FeatureResult, min_count: int) -> list[str]:
    visits = np.array([refined.visits for refined in result.policy])
    share = visits[visits < min_count].sum() / visits.sum()
    if share <= 0.5:
        return []
    return [
        f"With {result.feature!r}, {share:.0%} of the decisions fall in states seen under {min_count:,} "
        "times, which share one action. Merge or bin its values, use a smaller state, or lower min_count "
        "(--min-count)."
    ]
