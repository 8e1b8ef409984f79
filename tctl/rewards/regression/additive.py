"""The additive reward: the worth of a dialogue's ending, less the cost of each of its turns.

No cost is negative and every turn costs something, unless the log clearly shows turns that add value: see
`gains`. Left free, the costs rank about as well, but a policy finds the loops that noise made pay.

The fit is weighted least squares on per-dialogue counts, with ridge strengths by marginal likelihood. A
feature is crossed with the action only where the errors call for it: see `crosses`. Dialogues that were cut
off enter the MDP and not the regression.
"""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from tctl._util.blas import serial_blas
from tctl._util.intervals import effective_size
from tctl._util.types import Flags, Floats, Integers
from tctl.rewards.regression.crosses import missing_crosses
from tctl.rewards.regression.design import Design, Fit
from tctl.rewards.regression.effects import Effect
from tctl.rewards.regression.gains import trusted_effects
from tctl.rewards.regression.least_squares import Moments, Posterior, bounded_solve, cholesky, ridge_strengths
from tctl.rewards.regression.model import RegressionModel
from tctl.rewards.regression.products import products
from tctl.rewards.regression.sample import Sample
from tctl.rewards.regression.training import Training

# Ridge strengths are per group, and a group's most varied columns show them well enough.
_COLUMNS_FOR_STRENGTHS = 400
# Each adds crosses. A large effect hides small ones until it is fitted.
_MOST_REFITS = 3


class AdditiveReward(RegressionModel):
    """Regresses the score on everything that happened in the dialogue, a state feature or two at a time.

    It has nothing to tune, handles states that it never saw, and explains itself in score units: see
    `worth_table` and `cost_table`. A label never seen takes its term's average. An early ending that the log
    has no evidence for pays less than going on, as far as the state tells it from a real one.

    Turns may add value where the log clearly shows it, but no endless loop of logged turns pays. If only the
    first few repeats help, or dialogues end at a limit, put the count or the turn in the state.

    Args:
        states: How logged columns become states. The default uses every state column as it is.
        clip_outliers: True clips scores that lie far outside the rest. False says that a score such as −99
            is real, where the default refuses it as ambiguous.
        strict: Give up as much accuracy as it takes for quitting to lose, and not only a little. It matters
            where the state hides a dialogue's progress. `tctl.compare` tries it when nothing else passes.
        n_threads: The default is every core that the process may use. It changes no bit of the result.

    Example:
        >>> import tctl
        >>> model = tctl.AdditiveReward().fit(tctl.simulate.restaurant(500))
        >>> start = {"food": "empty", "area": "empty", "price": "empty"}
        >>> model.step_reward(start, "close", start, done=True) < 0
        True
        >>> list(model.cost_table()[0])
        ['kind', 'feature', 'label', 'action', 'cost', 'turns']
    """

    name = "additive"

    def _regress(self, training: Training) -> list[Effect]:
        space = training.space
        wanted = [(kind, 0) for kind in ("turn", "action", "unchanged", "last_action")]
        wanted += [
            (kind, i) for kind in ("next", "next_and_action") for i in range(len(space.states.encoders))
        ]
        wanted += [("final", i) for i in range(len(space.finals.encoders))]
        # Where the final state drops a feature, its value before the last action is the next best thing.
        wanted += [
            ("last_state", i) for i, name in enumerate(space.states.names) if name not in space.finals.names
        ]
        effects = [effect for effect in (training.effect(*which) for which in wanted) if len(effect.keys)]
        sample = Sample.of(training)
        for n_refits in count():
            fit = _fit(training, effects, self.n_threads)
            earned = fit.earned(fit.free, sample.transitions)
            found = [] if n_refits == _MOST_REFITS else missing_crosses(training, sample, earned, effects)
            if not found:
                break
            effects = effects + found
        return trusted_effects(training, sample, fit, earned)


def _fit(training: Training, effects: Sequence[Effect], n_threads: int | None) -> Fit:
    design = Design.of(training, effects)
    n_scored = len(training.scored)
    n_flagged = int(training.dialogues_by_outcome[~np.isnan(training.success_of_outcome)].sum())
    has_flags, of_flags, of_scores = n_flagged > 0, None, None
    if training.weights is not None:
        of_flags, of_scores = training.weights.T
        n_flagged = math.ceil(effective_size(of_flags * ~np.isnan(training.success())))
        n_scored = math.ceil(effective_size(of_scores))
    columns, signs = design.columns_by_transition(training), np.append(design.signs, [1.0] * 3)

    def gram_of(*, flagged: bool, scored: bool, weights: Floats | None = of_scores) -> Floats:
        gram = products(
            training,
            columns,
            len(design),
            flagged=flagged,
            scored=scored,
            weights=weights,
            n_threads=n_threads,
        )
        gram *= signs
        gram *= signs[:, None]
        return gram

    both, score_only = gram_of(flagged=True, scored=True), gram_of(flagged=False, scored=True)
    flag, one, score = range(len(design), len(design) + 3)
    # One standard error of the mean score per dialogue: less could not be told from nothing.
    least_cost = 1 / math.sqrt(n_scored) / training.mean_scored_length
    if not has_flags:
        moments = Moments.of(score_only, n_scored, n_predictors=flag, one=one, target=score)
        bounded, free = _solve(moments, design, least_cost)
        return Fit(design, columns, least_cost, bounded, [(1.0, free)])

    # Completion is unknown online, but it can be predicted, from unscored dialogues too. The score is
    # regressed on the flag beside the rest, and the flag's own regression then takes the flag's place.
    gram = gram_of(flagged=True, scored=False, weights=of_flags)
    gram += both if of_flags is None else gram_of(flagged=True, scored=True, weights=of_flags)
    moments = Moments.of(gram, n_flagged, n_predictors=flag, one=one, target=flag)
    for_flag, free_for_flag = _solve(moments, design, least_cost=0)
    imputed = np.append(for_flag, [0, moments.target_mean - (for_flag * moments.means).sum(), 0])
    score_only[flag] = score_only[:, flag] = (score_only * imputed).sum(axis=1)
    score_only[flag, flag] = (score_only[flag] * imputed).sum()
    moments = Moments.of(both + score_only, n_scored, n_predictors=one, one=one, target=score)
    for_score, free = _solve(moments, design, least_cost)
    bounded = for_score[:flag] + for_score[flag] * for_flag
    return Fit(design, columns, least_cost, bounded, [(1.0, free), (free.weights[flag], free_for_flag)])


def _solve(moments: Moments, design: Design, least_cost: float) -> tuple[Floats, Posterior]:
    """With the bounds and without: weights for the design's columns, the cost of a turn first, and for the
    flag if it follows them."""
    n_flags, n_groups = len(moments.cross) - len(design), len(design.kind_of_group)
    group: Integers = np.append(design.group, np.full(n_flags, n_groups))
    kind_of_group = np.append(design.kind_of_group, np.full(n_flags, n_groups))
    bounded: Flags = np.append(design.is_cost, np.ones(n_flags, np.bool_))
    with serial_blas():
        strength = ridge_strengths(
            moments, group, kind_of_group, _most_varied(moments.gram.diagonal(), group)
        )
        system = moments.gram.copy()
        system[np.diag_indices(len(group))] += strength[group]
        for which in np.unique(group[bounded]):
            # Costs are shrunk towards their group's mean. Towards 0, the bound would hide every turn that
            # is cheaper than usual.
            first, stop = group.searchsorted([which, which + 1])
            if stop - first > 1:
                system[first:stop, first:stop] -= 0.99 * strength[which] / (stop - first)
        lowest = np.where(bounded, 0.0, -np.inf)
        lowest[0] = least_cost
        factor = cholesky(system)
        weights = bounded_solve(system, moments.cross * moments.target_spread, lowest, factor)
        return weights, Posterior.of(moments, system, factor, weights <= lowest)


def _most_varied(variation: Floats, group: Integers) -> Integers:
    """Up to a limit, the columns that vary most, taken from each group in turn."""
    by_group = np.lexsort((-np.round(variation, 6), group))
    place_in_group = np.arange(len(group)) - group.searchsorted(group)
    return np.sort(by_group[np.argsort(place_in_group, kind="stable")[:_COLUMNS_FOR_STRENGTHS]])
