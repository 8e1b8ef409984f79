"""PARADISE (Walker, Litman, Kamm and Abella 1997): performance = α·z(task success) − Σ w_i·z(cost_i)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tctl._core.corpus import steps
from tctl._util.array_checks import finite_floats
from tctl._util.blas import serial_blas
from tctl._util.codes import sum_by
from tctl._util.table import Result, Table
from tctl.errors import InputError
from tctl.rewards.regression.effects import Effect
from tctl.rewards.regression.least_squares import bounded_solve
from tctl.rewards.regression.model import RegressionModel
from tctl.rewards.regression.training import Training

# In standard deviations of the score. A turn that cost nothing would let a policy loop for ever.
_LEAST_TURN_COST = 1e-6


def kappa(confusion: ArrayLike) -> float:
    """PARADISE's κ: task success, corrected for chance.

    Chance agreement is Σ (column total / N)², as in PARADISE. Cohen's κ uses the row totals too.

    Args:
        confusion: A square table of counts, with a row per value conveyed and a column per value intended.

    Example:
        >>> import tctl
        >>> tctl.kappa([[18, 3], [2, 17]])
        0.75
    """
    counts = finite_floats("confusion", confusion, ("n", "n"))
    if counts.shape[0] != counts.shape[1] or (counts < 0).any() or np.count_nonzero(counts.sum(axis=0)) < 2:
        raise InputError("confusion must be a square table of counts, with at least two intended values.")
    chance = ((counts.sum(axis=0) / counts.sum()) ** 2).sum()
    return float((counts.trace() / counts.sum() - chance) / (1 - chance))


@dataclass(frozen=True, repr=False)
class PerformanceFunction(Result):
    """The weight of each z-scored measure, and the share of satisfaction's variance explained."""

    weights: dict[str, float]
    r_squared: float

    def table(self) -> Table:
        return Table({"measure": list(self.weights), "weight": list(self.weights.values())})

    def _remarks(self) -> list[str]:
        return [f"R² is {self.r_squared:.3f}."]


def performance_function(satisfaction: ArrayLike, measures: Mapping[str, ArrayLike]) -> PerformanceFunction:
    """PARADISE's regression of z-scored satisfaction on z-scored measures, with no bounds on the weights.

    Args:
        satisfaction: A rating per dialogue.
        measures: By name, a number per dialogue, such as its κ or a cost.

    Returns:
        The `weights` by name, and `r_squared`.

    Example:
        >>> import tctl
        >>> measures = {"kappa": [0.2, 0.5, 1, 1, 1], "repairs": [20, 18, 10, 3, 0]}
        >>> fit = tctl.performance_function([1, 2, 4, 5, 6], measures)
        >>> fit.weights["kappa"] > 0 > fit.weights["repairs"]
        True
    """
    target = finite_floats("satisfaction", satisfaction, ("n",))
    if not isinstance(measures, Mapping) or not 0 < len(measures) < len(target):
        raise InputError("measures must be a dict from names to values, with fewer names than dialogues.")
    columns = {f"measures[{name!r}]": finite_floats(name, measures[name], target.shape) for name in measures}
    for name, values in ({"satisfaction": target} | columns).items():
        if values.min() == values.max():
            raise InputError(f"{name} is the same in every dialogue, so it has no z-score. It must vary.")
    table = np.column_stack([*columns.values(), target])
    table = (table - table.mean(axis=0)) / table.std(axis=0, ddof=1)
    weights = np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    residual = table[:, -1] - table[:, :-1] @ weights
    return PerformanceFunction(
        dict(zip(measures, weights.tolist(), strict=True)), float(1 - residual.var(ddof=1))
    )


class Paradise(RegressionModel):
    """The classic baseline: a regression of the score on task success, turns, and turns that changed nothing.

    Success is unknown online, so predictions use the completion rate of the dialogue's final state. The
    costs are kept from going negative, so that no loop pays.

    Args:
        states: How logged columns become states. The default uses every state column as it is.
        clip_outliers: True clips scores that lie far outside the rest. False says that a score such as −99
            is real, where the default refuses it as ambiguous.
        strict: Give up as much accuracy as it takes for quitting to lose, and not only a little. It matters
            where the state hides a dialogue's progress. `tctl.compare` tries it when nothing else passes.
        n_threads: The default is every core that the process may use. It changes no bit of the result.

    Example:
        >>> import tctl
        >>> model = tctl.Paradise().fit(tctl.simulate.restaurant(500))
        >>> model.predict(tctl.simulate.restaurant(20, seed=1)).shape
        (20,)
    """

    name = "paradise"

    def _regress(self, training: Training) -> list[Effect]:
        corpus, n_inner = training.corpus, len(training.continuing.action)
        turn, unchanged, final_state = map(training.effect, ("turn", "unchanged", "final_state"))
        stalls, stalled = np.empty(len(corpus)), np.zeros(len(training.visits))
        stalled[:n_inner] = training.keys("unchanged", 0)[0]
        steps.sum_returns(corpus.steps, corpus.offsets, stalled, np.zeros(len(stalled)), 1.0, stalls)

        ended, n_finals = training.ended, len(final_state.keys)
        ending = corpus.steps[corpus.offsets[1:][ended] - 1].astype(np.int64) - n_inner
        final, success = training.endings.next_state[ending], training.success_of_outcome
        # By final state and outcome.
        cell, flagged = final * np.int64(len(success)) + corpus.outcome[ended], ~np.isnan(success)
        flags = np.bincount(cell, minlength=n_finals * len(success)).reshape(n_finals, -1)[:, flagged]
        n_flagged, successes = flags.sum(axis=1), (flags * success[flagged]).sum(axis=1)
        rate = successes / np.maximum(n_flagged, 1)
        rate[n_flagged == 0] = successes.sum() / max(int(n_flagged.sum()), 1)

        # Each term is an effect, its amounts for a weight of 1, and its measure in each dialogue that ended.
        terms = [
            (turn, np.ones(1), -training.lengths[ended]),
            (unchanged, unchanged.keys, -stalls[ended]),
            (final_state, rate, np.where(flagged, success, rate[:, None]).take(cell)),
        ]
        if training.stand_in is not None:
            # An ending that is almost never rated counts as a failure of its own kind.
            last_action, action = training.effect("last_action"), training.endings.action[ending]
            for effect, key in ((final_state, final), (last_action, last_action.keys.searchsorted(action))):
                unrated = sum_by(key, training.stand_in[ended]) / np.bincount(key)
                terms.append((effect, -unrated, -unrated[key]))

        measures, score = np.array([measure for *_, measure in terms]), training.score[ended]
        weight = None if training.weights is None else training.weights[ended, 1]
        if not (scored := ~np.isnan(score)).all():
            measures, score = measures.compress(scored, axis=1), score[scored]
            weight = None if weight is None else weight[scored]
        measures -= np.average(measures, axis=1, weights=weight, keepdims=True)
        weighted = measures if weight is None else measures * weight
        with serial_blas():
            # The slight ridge settles measures that are constant or repeat one another.
            system = np.array([[one @ other for other in measures] for one in weighted])
            system += np.diag(1e-6 * system.diagonal() + 1e-6)
            lowest = np.append(_LEAST_TURN_COST, np.zeros(len(terms) - 1))
            found = bounded_solve(system, weighted @ score, lowest)
        amounts = {effect: effect.amounts for effect, *_ in terms}
        for (effect, per_unit, _), units in zip(terms, found, strict=True):
            amounts[effect] = amounts[effect] + units * per_unit
        return [replace(effect, amounts=amounts[effect]) for effect in amounts if len(effect.keys)]
