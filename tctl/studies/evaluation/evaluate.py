"""What a policy would score, judged from dialogues that another policy logged."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from tctl._util.types import Floats
from tctl.data.corpus import Corpus, require_corpus
from tctl.data.states.spec import States
from tctl.errors import tell
from tctl.mdp.propensities import has_propensities
from tctl.policies.confounding import is_randomised
from tctl.policies.greedy import GreedyPolicy
from tctl.policies.safe import SafePolicy
from tctl.policies.user_policy import PolicyLike
from tctl.rewards.base import RewardModel
from tctl.rewards.discrete.model import require_discrete
from tctl.rewards.recoding.recoding import recoded
from tctl.studies.evaluation.doubly_robust import Model, PolicyValue, doubly_robust
from tctl.studies.evaluation.reliability import Reliability
from tctl.studies.evaluation.results import Evaluation
from tctl.studies.evaluation.target import TargetPolicy
from tctl.studies.outcomes import Outcome, OutcomeLike
from tctl.studies.resampling.engine import checked_seed, run_items
from tctl.studies.scored_log import ScoredLog

_DECISIONS_TO_SHARE = 200_000


def evaluate(
    policy: PolicyLike | RewardModel,
    corpus: Corpus,
    *,
    states: States | None = None,
    outcome: OutcomeLike | None = None,
    randomised: bool | None = None,
    clip_outliers: bool | None = None,
    seed: int = 0,
    warn: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> Evaluation:
    """Estimate what a policy would score, from dialogues that another one logged.

    A policy that differs from the logged one at many turns needs a very large log, so evaluate one change at
    a time. Labels are read as the log's are: 2, 2.0 and "2" are one, and a function gets them as text.

    Args:
        policy: A model's policy (a model stands for its `.policy`), a function of the state, or a dict keyed
            by the tuple of the state's labels. These give an action, a dict of probabilities, or None for
            the logged behaviour.
        corpus: The log. It should hold no dialogue that the policy was learnt from.
        states: For a function or dict, the rules that turn the log's columns into the states that it sees.
        outcome: What counts: "score", "reward" for the sum of the per-turn rewards, or any other that
            `rank_features` takes. The default is "score", or "reward" if the log has only that.
        randomised: Whether the log chose its actions at random given the state. The default is yes if it has
            propensities.
        clip_outliers: True clips a few scores that lie far from the rest. False vouches for a score such as
            −99, which is otherwise refused as a code for "no score".
        seed: Decides the folds.
        warn: Whether each of the result's `notes` is also a `TctlWarning`.
        executor: A `concurrent.futures` executor to run the folds on, in place of threads.
        n_threads: The most threads to use. The default is one per core.

    Returns:
        The policy's score beside the logged behaviour's. Trust it only if it is `reliable`: otherwise
        `reasons` says why the log cannot tell.

    Example:
        >>> import tctl
        >>> log = tctl.simulate.restaurant(1000, policy=tctl.simulate.best_policy(), epsilon=0.5)
        >>> result = tctl.evaluate({("filled", "filled", "empty"): "close"}, log)
        >>> result.reliable, result.gain_interval[1] < 0
        (True, True)
    """
    require_corpus(corpus)
    if isinstance(policy, RewardModel):
        policy._require_alike(corpus)
        policy = require_discrete(policy, "evaluate").policy
    overlap = 0.0
    if not isinstance(policy, (SafePolicy, GreedyPolicy)):
        corpus, states, *_ = recoded(corpus, states, clip_outliers, n_threads)
    elif recoding := policy.space.recoding:
        corpus, overlap = recoding.apply(corpus, n_threads), recoding.overlap(corpus)
    else:
        overlap = policy.fingerprint.overlap(policy.space, policy.graph, policy.pair_count, corpus)
    counted = Outcome.of(corpus, outcome, clip_outliers=clip_outliers)
    target = TargetPolicy.of(policy, counted, states, checked_seed(seed))
    log, propensity = target.log, _logged_propensities(target.log)
    is_random = is_randomised(randomised, has_propensities(log.corpus))
    if log.corpus.n_decisions < _DECISIONS_TO_SHARE and n_threads is None:
        n_threads = 1

    def value_of(score: Floats, reading: ScoredLog = log) -> PolicyValue:
        within = replace(target, log=reading)
        models = Model.each(within, score)
        work = partial(_values_of, models)
        values = run_items(work, len(models), title="Evaluating", executor=executor, n_threads=n_threads)
        return doubly_robust(within, score, values, propensity)

    estimate = value_of(log.score)
    reliability = Reliability(target, estimate)
    cases = [(score, reading) for reading in log.readings for score in log.scenarios]
    found = [estimate] if len(cases) == 1 else [value_of(*case) for case in cases]
    interval, gain_interval = _intervals(log, reliability, cases, found)
    gain = (estimate.value - log.mean_of(log.score)[0]) * log.unit
    if not reliability.changed:
        gain, gain_interval, interval = 0.0, (0.0, 0.0), log.logged_interval

    value, (lowest, highest) = log.logged_value + gain, log.outcome.bounds
    interval = max(interval[0], min(lowest, value)), min(interval[1], max(highest, value))

    tell(log.outcome.notes, warn)
    return Evaluation(
        value=value,
        interval=interval,
        model_value=log.centre + log.unit * estimate.modelled,
        logged_value=log.logged_value,
        logged_interval=log.logged_interval,
        gain=gain,
        gain_interval=gain_interval,
        reasons=tuple(reliability.reasons(overlap, is_random, partial(value_of, reading=log.paying(None)))),
        coverage=reliability.coverage,
        effective_sample_size=reliability.size,
        changed=reliability.changed,
        length=reliability.length,
        logged_length=log.mean_length,
        actions=reliability.action_mix(),
        overlap=overlap,
        propensities="estimated" if propensity is None else "logged",
        randomised=is_random,
        outcome=counted.name,
        n_dialogues=counted.ratings.n_rated,
        n_groups=log.folds.n_groups,
        notes=log.outcome.notes,
    )


def _values_of(models: list[Model], index: int) -> tuple[Floats, Floats]:
    return models[index].values()


def _logged_propensities(log: ScoredLog) -> Floats | None:
    """Those of merged actions are no better than counts, unless the logger knew more than the state."""
    used = log.mdp.edge_of_move >= 0
    if len(np.unique(log.mdp.moves.action[used])) == len(np.unique(log.corpus.transitions.action[used])):
        return log.corpus.propensity
    merged = log.propensities
    return merged.chance if merged is not None and merged.freedom.informed.any() else None


def _intervals(
    log: ScoredLog, reliability: Reliability, cases: list[tuple[Floats, ScoredLog]], values: list[PolicyValue]
) -> list[tuple[float, float]]:
    """Those of the policy and of the gain. Each spans all `cases`: the log's scenarios and readings."""
    policy: list[float] = []
    gain: list[float] = []
    for (score, reading), found in zip(cases, values, strict=True):
        mean, influence = reading.mean_of(score)
        policy += reliability.interval(found.value, found.influence)
        gain += reliability.interval(found.value - mean, found.influence - influence)
    return [
        (centre + log.unit * min(ends), centre + log.unit * max(ends))
        for centre, ends in ((log.centre, policy), (0.0, gain))
    ]
