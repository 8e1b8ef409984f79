"""What a policy would score, judged from dialogues that another policy logged."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from tctl._labels import sum_by
from tctl._table import Result, Table
from tctl._types import Action, Floats
from tctl.corpus import Corpus
from tctl.planning.choices import SOONER
from tctl.planning.given import PolicyLike
from tctl.planning.policy import GreedyPolicy
from tctl.planning.safe import MIN_COUNT, SafePolicy
from tctl.rewards.base import RewardModel
from tctl.states.spec import States
from tctl.studies.doubly_robust import doubly_robust, followed, margins, model_values
from tctl.studies.engine import checked_seed, run_items
from tctl.studies.estimation import tell
from tctl.studies.feature_results import action_text
from tctl.studies.outcomes import Outcome
from tctl.studies.target import Target

LEAST_COVERAGE = 0.95
# What the normal approximation needs of skewed scores, and a clustered standard error of groups.
FEWEST_DIALOGUES, FEWEST_GROUPS = 50, 10
# The weights average 1 in expectation. With 50 effective dialogues, chance seldom takes them below this.
_LEAST_MEAN_WEIGHT = 0.7
# A policy should have ended its dialogues within this many times the longest that was logged.
_PATIENCE = 10
_MOST_UNFINISHED = 0.01
_DECISIONS_TO_SHARE = 200_000
NOT_RANDOMISED = (
    "The log shows no sign of choosing its actions at random. Its figures hold only if the state has "
    "everything that drove both the actions and the scores, so confirm any change with a live trial."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Result):
    """Scores are undiscounted, and intervals are 95%. Trust the policy's figures only if `reliable`."""

    #: The weighted doubly robust estimate of the policy's mean score.
    value: float
    interval: tuple[float, float]
    #: Its value in the MDP counted from the log.
    model_value: float
    logged_value: float
    logged_interval: tuple[float, float]
    #: value − logged_value
    gain: float
    gain_interval: tuple[float, float]
    #: Why the log cannot support these numbers, in words.
    reasons: tuple[str, ...]
    #: The share of the policy's decisions that are logged behaviour, or were logged 20 times in their state.
    coverage: float
    effective_sample_size: float
    #: The share of the policy's decisions that differ from the logged behaviour.
    changed: float
    length: float
    logged_length: float
    #: Each action's share of the decisions, under the policy and in the log.
    actions: Table
    #: About what share of the policy's training log is in this one.
    overlap: float
    #: "logged" or "estimated"
    propensities: str
    randomised: bool
    n_dialogues: int
    n_groups: int
    notes: tuple[str, ...]

    @property
    def reliable(self) -> bool:
        return not self.reasons

    @property
    def headline(self) -> str:
        low, high = self.gain_interval
        if self.reasons:
            return "This log cannot tell what the policy would score"
        if not self.changed:
            return "The policy changes nothing in this log's states"
        if low <= 0 <= high:
            return "The policy is not shown to differ from the logged behaviour"
        return f"The policy is {'better' if low > 0 else 'worse'} than the logged behaviour"

    @property
    def verdict(self) -> str:
        """In words: the comparison, or else why there is none."""
        if self.reasons:
            return " ".join([f"{self.headline}.", *self.reasons])
        if not self.changed:
            return f"{self.headline}, so it scores as the logged behaviour does."
        low, high = self.gain_interval
        return f"{self.headline}: {self.gain:+.3g} a dialogue (95% interval {low:+.3g} to {high:+.3g})."

    @property
    def caveats(self) -> tuple[str, ...]:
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
        figures = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"reliable": self.reliable, "verdict": self.verdict, "caveats": self.caveats} | figures

    def _remarks(self) -> list[str]:
        return [self.verdict, *self.caveats]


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
    paths, scored = target.paths, outcome.corpus
    chain, graph, n = paths.chain, paths.graph, len(scored)

    propensity = scored.propensity
    is_logged = propensity is not None and not target.merges_actions and not np.isnan(propensity).any()
    if propensity is None or not is_logged:
        propensity = chain.logged[paths.pair]
    if scored.n_decisions < _DECISIONS_TO_SHARE and n_threads is None:
        n_threads = 1
    work = partial(model_values, target)
    models = run_items(work, len(paths.training), title="Evaluating", executor=executor, n_threads=n_threads)
    estimate = doubly_robust(target, models, propensity)

    acting, starts = followed(target, chain), np.bincount(paths.start, minlength=graph.n_states)
    visits, unfinished = chain.occupancy(acting, starts / n, _PATIENCE * int(scored.lengths.max()))
    # Per dialogue: the decisions that the policy adds to each logged pair, and to those never logged.
    added = visits[graph.pair_state] * np.maximum(target.chance - chain.logged, 0)
    unlogged = visits[target.unlogged_state] * target.unlogged_chance
    coverage = 1 - (added[chain.pair_count < MIN_COUNT].sum() + unlogged.sum()) / visits.sum()
    more_endings = visits * graph.by_state((acting - chain.logged) * chain.ends)
    sooner, later = more_endings.clip(0).sum(), (-more_endings).clip(0).sum()
    # However few, endings that were moved forward could each have swapped the worst score for the best.
    gain_from_endings = 1e-9 < estimate.value <= sooner * np.ptp(paths.score)
    is_random = paths.randomised(randomised)
    overlap = 0.0
    if isinstance(policy, (SafePolicy, GreedyPolicy)):
        overlap = policy.footprint.overlap(policy.space, policy.graph, policy.pair_count, corpus)

    size, groups = _effective(estimate.weight), _effective(sum_by(paths.group, estimate.weight))
    logged_actions = set(graph.pair_action.tolist())
    strangers = [target.actions[a] for a in np.unique(target.unlogged_action) if a not in logged_actions]
    checks = {
        _overlap_reason(overlap): overlap > 0,
        f"{1 - coverage:.0%} of the policy's decisions were logged under {MIN_COUNT} times in their state"
        f"{f', and {strangers[0]!r} not at all' if strangers else ''}. Log more dialogues, with some "
        "exploration, or use fewer state columns.": coverage < LEAST_COVERAGE,
        f"The dialogues that act like the policy count for only {size:.0f} of {n:,}, in {groups:.0f} "
        f"group{'s' * (round(groups) != 1)}. An estimate needs {FEWEST_DIALOGUES} in {FEWEST_GROUPS} "
        "groups: log "
        "more, or try a policy closer to the logged one.": size < FEWEST_DIALOGUES or groups < FEWEST_GROUPS,
        f"The log has counterparts for only {estimate.weight.mean():.0%} of the policy's dialogues. Log "
        "more, "
        "with some exploration.": size >= FEWEST_DIALOGUES and estimate.weight.mean() < _LEAST_MEAN_WEIGHT,
        f"{unfinished:.0%} of the policy's dialogues would go on far longer than any in the log. Check it "
        "for "
        "loops.": unfinished > _MOST_UNFINISHED,
        "The policy ends dialogues sooner, and the log did not choose its endings at random: they may score "
        "well only because they came on easy tasks. Try it on a random share of live dialogues.": (
            not is_random and (sooner > SOONER or gain_from_endings)
        ),
        "The policy goes on where the log ended, and the log did not choose its endings at random: going on "
        "may score badly only because it happened on hard tasks. Try it on a random share of live "
        "dialogues.": not is_random and later > SOONER,
    }

    # A dialogue that takes a step that the log never took could end with any score.
    unknown = min(1.0, float(unlogged.sum()))
    widening = unknown * np.maximum(
        [estimate.value - paths.score.min(), paths.score.max() - estimate.value], 0
    )

    # A few visits cannot show how much a pair's scores vary, so they are taken to vary as all scores do.
    unseen = float((added**2 / chain.pair_count)[chain.pair_count < MIN_COUNT].sum())

    def interval(centre: float, reach: Any) -> tuple[float, float]:
        below, above = np.multiply(reach, paths.unit).tolist()
        return centre - below, centre + above

    def doubt(influence: Floats) -> Any:
        return widening + margins(influence, paths.group, groups, unseen)

    changed = float((added.sum() + unlogged.sum()) / visits.sum())
    gain = estimate.value * paths.unit if target.advised.any() else 0.0
    taken = visits[graph.pair_state] * target.chance
    tell(outcome.notes, warn)
    return Evaluation(
        value=paths.mean + gain,
        interval=interval(paths.mean + gain, doubt(estimate.influence)),
        model_value=paths.mean + paths.unit * float(model_values(target, -1)[0][paths.start].mean()),
        logged_value=paths.mean,
        logged_interval=interval(
            paths.mean, margins(paths.score / n, paths.group, _effective(np.bincount(paths.group) / n))
        ),
        gain=gain,
        gain_interval=interval(gain, doubt(estimate.influence - paths.score / n)),
        reasons=tuple(reason for reason, applies in checks.items() if applies),
        coverage=float(coverage),
        effective_sample_size=size,
        changed=changed,
        length=float(visits.sum()),
        logged_length=scored.n_decisions / n,
        actions=_action_mix(
            target.actions,
            sum_by(graph.pair_action, chain.pair_count, len(target.actions)),
            sum_by(
                np.append(graph.pair_action, target.unlogged_action),
                np.append(taken, unlogged),
                len(target.actions),
            ),
        ),
        overlap=overlap,
        propensities="logged" if is_logged else "estimated",
        randomised=is_random,
        n_dialogues=n,
        n_groups=paths.n_groups,
        notes=outcome.notes,
    )


def _effective(weight: Floats) -> float:
    """Kish's effective sample size."""
    return (
        float((weight / weight.max()).sum() ** 2 / ((weight / weight.max()) ** 2).sum())
        if weight.any()
        else 0.0
    )


def _overlap_reason(overlap: float) -> str:
    amount = "the dialogues" if overlap == 1 else "some of the dialogues"
    return (
        f"It holds {amount} that the model was fitted on, which flatter its policy. Evaluate on other "
        "dialogues, or get advice from this log alone with tctl advise."
    )


def _action_mix(actions: list[Action], logged: Floats, policy: Floats) -> Table:
    """Those that the policy changes most come first."""
    logged, policy = logged / logged.sum(), policy / policy.sum()
    order = np.lexsort((-logged, -np.abs(policy - logged).round(6)))
    order = order[(logged + policy)[order] > 0]
    labels = [action_text(actions[code]) for code in order]
    return Table({"action": labels, "logged": logged[order], "policy": policy[order]})
