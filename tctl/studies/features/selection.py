"""Which features belong in the state: the measures of Tetreault and Litman (2006), and a held-out test."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

from tctl._util.limits import MAX_REPEATS
from tctl.data.corpus import Corpus
from tctl.data.states.spec import States
from tctl.errors import tell, whole_number
from tctl.studies.features import forward
from tctl.studies.features.estimation import MIN_COUNT, Problem
from tctl.studies.features.results import FeatureRanking
from tctl.studies.features.selected_policy import learn_policy
from tctl.studies.features.selection_results import FeatureSelection
from tctl.studies.features.study import FeatureStudy, Round, Workers
from tctl.studies.features.values import Worth
from tctl.studies.outcomes import OutcomeLike
from tctl.studies.resampling.folds import N_FOLDS


def rank_features(
    corpus: Corpus,
    *,
    state: Sequence[str],
    candidates: Sequence[str],
    states: States | None = None,
    outcome: OutcomeLike | None = None,
    fixed_actions: Iterable[Any] = (),
    randomised: bool | None = None,
    gamma: float = 0.9,
    min_count: int = MIN_COUNT,
    seed: int = 0,
    n_draws: int | None = None,
    clip_outliers: bool | None = None,
    warn: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> FeatureRanking:
    """Add each candidate column to the state in turn, and rank them by what they gain on held-out dialogues.

    Choose by `gain` and `helps`: the paper's measures can rise with pure noise. "Does not help" means "not
    shown", and a test needs at least 10 groups, often hundreds. Leave out any column that is known only
    afterwards, such as a final mark.

    A forced decision counts for neither policy. It is forced if its action is fixed, its propensity is 1, or
    the log always took one action at that turn or for some columns' values. A candidate that all but
    determines its own row's action gets no verdict. A continuous one is cut where the actions' outcomes
    differ most, into at most four bins that include their lower edges, and one for empty cells.

    Args:
        corpus: The log. It must have been read with the baseline's columns and the candidates in `state=`.
        state: The baseline's columns, which may be none.
        candidates: The columns to try, or "*" for all others that were read. One of more than eight different
            numbers is cut into bins, unless `states` has a rule for it.
        states: Rules that merge labels and cut numbers into bins.
        outcome: What to maximise: "score", "reward", "learning_gain", "median_split", an array with a value
            per dialogue or per decision, or a function of the corpus that returns such an array. The default
            is "score", or "reward" if the log has only that.
        fixed_actions: Those that the system is forced to take. A forced decision counts for neither policy.
        randomised: Whether the log chose its actions at random. The default is yes if it has propensities.
            If not, a gain is only an association.
        gamma: The discount per turn in the paper's measures. The gain is undiscounted.
        min_count: States with fewer visits share one state.
        seed: Decides the folds, the random feature and the Dirichlet draws.
        n_draws: How many Dirichlet draws make each `ecr_interval`. The default is 1,000, or for a large
            model fewer.
        clip_outliers: True clips a few scores that lie far from the rest. False vouches for a score such as
            −99, which is otherwise refused as a code for "no score".
        warn: Whether each of the result's `notes` is also a `TctlWarning`.
        executor: A `concurrent.futures` executor to run the candidates on, in place of threads.
        n_threads: The most threads to use. The default is one per core.

    Returns:
        A result per candidate, highest gain first, with the measures of Tetreault and Litman (2006).

    Example:
        >>> import tctl
        >>> log = tctl.simulate.tutor(400, real=["certainty"], noise_features=[2])
        >>> ranking = tctl.rank_features(log, state=["correctness"], candidates=["noise_1", "certainty"])
        >>> [(result.feature, result.helps) for result in ranking]
        [('certainty', True), ('noise_1', False)]
    """
    problem = Problem.of(corpus, state, states, outcome, gamma, min_count, clip_outliers)
    study = FeatureStudy.of(corpus, problem, candidates, fixed_actions, randomised, seed, n_draws)
    ranking = Round(study).rank([(name,) for name in study.levels.names], Workers(executor, n_threads))
    tell(ranking.notes, warn)
    return ranking


def select_features(
    corpus: Corpus,
    *,
    state: Sequence[str],
    candidates: Sequence[str],
    max_features: int | None = None,
    n_resamples: int = 10,
    states: States | None = None,
    outcome: OutcomeLike | None = None,
    fixed_actions: Iterable[Any] = (),
    randomised: bool | None = None,
    gamma: float = 0.9,
    min_count: int = MIN_COUNT,
    seed: int = 0,
    n_draws: int | None = None,
    clip_outliers: bool | None = None,
    warn: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> FeatureSelection:
    """Grow a state while some candidate helps, and value the result on dialogues that did not choose it.

    Candidates are judged as by `rank_features`. Of more than eight, a quick screen picks those to test. If
    none helps alone, the best three are tried together. The time grows with the features that are added, and
    with `n_resamples`.

    Args:
        corpus: The log. It must have been read with the baseline's columns and the candidates in `state=`.
        state: The baseline's columns, which may be none.
        candidates: The columns to try, or "*" for all others that were read. One of more than eight different
            numbers is cut into bins, unless `states` has a rule for it.
        max_features: Stop after adding this many. The default is to go on until no candidate helps.
        n_resamples: How many times to select again on four fifths of the groups. The first five give `value`.
        states: Rules that merge labels and cut numbers into bins.
        outcome: What to maximise: "score", "reward", "learning_gain", "median_split", an array with a value
            per dialogue or per decision, or a function of the corpus that returns such an array. The default
            is "score", or "reward" if the log has only that.
        fixed_actions: Those that the system is forced to take. A forced decision counts for neither policy.
        randomised: Whether the log chose its actions at random. The default is yes if it has propensities.
            If not, a gain is only an association.
        gamma: The discount per turn in the paper's measures. The gain is undiscounted.
        min_count: States with fewer visits share one state.
        seed: Decides the folds, the random feature and the Dirichlet draws.
        n_draws: How many Dirichlet draws make each `ecr_interval`. The default is 1,000, or for a large
            model fewer.
        clip_outliers: True clips a few scores that lie far from the rest. False vouches for a score such as
            −99, which is otherwise refused as a code for "no score".
        warn: Whether each of the result's `notes` is also a `TctlWarning`.
        executor: A `concurrent.futures` executor to run the candidates on, in place of threads.
        n_threads: The most threads to use. The default is one per core.

    Returns:
        The features added, their bins and policy, its held-out value, and how often each is chosen again.

    Example:
        >>> import tctl
        >>> log = tctl.simulate.tutor(400, real=["certainty"], noise_features=[2])
        >>> tctl.select_features(log, state=["correctness"], candidates=["noise_1", "certainty"]).state
        ('correctness', 'certainty')
    """
    problem = Problem.of(corpus, state, states, outcome, gamma, min_count, clip_outliers)
    study = FeatureStudy.of(corpus, problem, candidates, fixed_actions, randomised, seed, n_draws)
    most = (
        len(study.levels.names)
        if max_features is None
        else whole_number("max_features", max_features, least=1)
    )
    n_resamples = whole_number("n_resamples", n_resamples, least=N_FOLDS, most=MAX_REPEATS)
    workers = Workers(executor, n_threads)
    chosen = forward.choose(study, most, workers)
    again = forward.resample(study, chosen, most, n_resamples, workers)
    baseline, rules = chosen.rounds[0].baseline, study.rules(chosen.columns, chosen.bins)
    closed, decisions = Round(study, chosen.columns).without_dead_ends(())
    worth = Worth(baseline.value, baseline.value_interval).plus(again.gain).within(*closed.bounds)
    selection = FeatureSelection(
        selected=chosen.columns,
        rounds=chosen.rounds,
        bins=dict(chosen.bins),
        states=rules,
        policy=learn_policy(closed.corpus, decisions, rules, chosen.bins),
        value=worth.value,
        value_interval=worth.interval,
        gain=again.gain.value,
        gain_interval=again.gain.interval,
        frequency=dict.fromkeys(chosen.columns, 0.0) | again.frequency,
        n_resamples=again.n_resamples,
    )
    tell(selection.notes, warn)
    return selection
