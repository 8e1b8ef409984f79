"""What a policy would score, judged from dialogues that another policy logged."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from tctl._types import Floats
from tctl.corpus import Corpus
from tctl.errors import tell
from tctl.planning.given import PolicyLike
from tctl.planning.policy import GreedyPolicy
from tctl.planning.safe import SafePolicy
from tctl.rewards.base import RewardModel
from tctl.states.spec import States
from tctl.studies.doubly_robust import doubly_robust, effective_size, margins, model_values
from tctl.studies.engine import checked_seed, run_items
from tctl.studies.evaluation_results import Evaluation
from tctl.studies.outcomes import Outcome
from tctl.studies.support import Support
from tctl.studies.target import Target

_DECISIONS_TO_SHARE = 200_000


def evaluate(
    policy: PolicyLike | RewardModel,
    corpus: Corpus,
    *,
    states: States | None = None,
    randomised: bool | None = None,
    clip_outliers: bool = True,
    seed: int = 0,
    warn: bool = True,
    executor: Executor | None = None,
    n_threads: int | None = None,
) -> Evaluation:
    """A policy's expected score beside the logged behaviour's, or the reasons why the log cannot tell.

    policy: a model's policy (a model stands for its `.policy`), a function of the state, or a dict keyed by
        the tuple of the state's labels. These give an action, a dict of probabilities, or None: as logged.
    states: for a function or dict, the rules that turn the log's columns into the states that it is given.
    randomised: whether the log chose its actions at random given the state. The default is yes if it has
        propensities or explores evenly.
    seed: for the folds.
    """
    outcome = Outcome.of(corpus, "score", clip_outliers=clip_outliers)
    if isinstance(policy, RewardModel):
        policy._require_alike(corpus)
        policy = policy.policy
    target = Target.of(policy, outcome.corpus, states, checked_seed(seed))
    paths, scored, n = target.paths, outcome.corpus, len(outcome.corpus)
    is_random = paths.randomised(randomised)

    propensity = scored.propensity
    is_logged = propensity is not None and not target.merges_actions and not np.isnan(propensity).any()
    if propensity is None or not is_logged:
        propensity = paths.chain.logged[paths.pair]
    if scored.n_decisions < _DECISIONS_TO_SHARE and n_threads is None:
        n_threads = 1
    work = partial(model_values, target)
    models = run_items(work, len(paths.training), title="Evaluating", executor=executor, n_threads=n_threads)
    estimate = doubly_robust(target, models, propensity)
    support = Support(target, estimate)

    overlap = 0.0
    if isinstance(policy, (SafePolicy, GreedyPolicy)):
        overlap = policy.footprint.overlap(policy.space, policy.graph, policy.pair_count, corpus)

    def interval(centre: float, reach: Any) -> tuple[float, float]:
        below, above = np.multiply(reach, paths.unit).tolist()
        return centre - below, centre + above

    as_logged: Floats = paths.score / n
    logged_interval = interval(
        paths.mean, margins(as_logged, paths.group, effective_size(np.bincount(paths.group) / n))
    )
    gain, gain_interval, value_interval = 0.0, (0.0, 0.0), logged_interval
    if support.changed:
        gain = estimate.value * paths.unit
        gain_interval = interval(gain, support.margins(estimate.influence - as_logged))
        value_interval = interval(paths.mean + gain, support.margins(estimate.influence))

    tell(outcome.notes, warn)
    return Evaluation(
        value=paths.mean + gain,
        interval=value_interval,
        model_value=paths.mean + paths.unit * float(model_values(target, -1)[0][paths.start].mean()),
        logged_value=paths.mean,
        logged_interval=logged_interval,
        gain=gain,
        gain_interval=gain_interval,
        reasons=tuple(support.reasons(overlap, is_random)),
        coverage=support.coverage,
        effective_sample_size=support.size,
        changed=support.changed,
        length=support.length,
        logged_length=scored.n_decisions / n,
        actions=support.action_mix(),
        overlap=overlap,
        propensities="logged" if is_logged else "estimated",
        randomised=is_random,
        n_dialogues=n,
        n_groups=paths.n_groups,
        notes=outcome.notes,
    )
