"""Ridge regression on sparse rows, with upper bounds on some weights.

Each lane minimises Σ importance·(intercept + x·w − target)² + Σ w² / prior, by conjugate gradients with a
diagonal preconditioner. Whenever the gradient has shrunk a few times over, weights that have crossed their
bound are put back on it, and held there for as long as the gradient presses on them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tctl._core.content.products import N_LANES, add_scaled, dots
from tctl._util.progress import progress
from tctl._util.types import Floats, Offsets
from tctl.rewards.content.rows import Lanes, SparseRows

# Of the squared gradient: the share that may remain at the end, and between two looks at the bounds.
_TOLERANCE, _ROUND = 1e-5, 3e-2
_MOST_ROUNDS, _MOST_STEPS = 30, 50


class Lines(NamedTuple):
    weights: Lanes
    intercepts: Floats

    def of(self, rows: SparseRows) -> Floats:
        """Each lane's prediction for each row."""
        return np.asarray(rows.times(self.weights) + self.intercepts)


@dataclass(frozen=True, eq=False)
class Prior:
    #: Per column: the variance of its weight beside that of the noise, and the column's own variance.
    #: A weight with no variance stays at its bound, or at 0.
    variance: Floats
    column_variance: Floats
    #: The columns that have an upper bound, and those bounds, none of which is above 0.
    bounded: Offsets
    bounds: Floats


def solve(rows: SparseRows, prior: Prior, targets: Floats, importance: Floats) -> Lines:
    """`targets` and `importance` have a row for each of `rows`, and a column for each lane or one for all."""
    system = _RidgeSystem(rows, prior, targets, importance)
    bounded, bounds = prior.bounded, prior.bounds[:, None].astype(np.float32)
    weights = np.zeros_like(system.means)
    weights[bounded] = bounds
    free_steps = system.step_sizes[bounded]
    gradient, enough = system.gradient(weights, system.targets), None
    with progress("Fitting the content", delay=1) as advance:
        for _ in range(_MOST_ROUNDS):
            system.step_sizes[bounded] = free_steps * ((weights[bounded] < bounds) | (gradient[bounded] > 0))
            size = dots(gradient, gradient * system.step_sizes)
            enough = _TOLERANCE * size if enough is None else enough
            if np.all(size <= enough):
                break
            system.descend(weights, gradient, np.maximum(_ROUND * size, enough / 2), advance)
            if np.any(weights[bounded] > bounds):
                weights[bounded] = np.minimum(weights[bounded], bounds)
                gradient = system.gradient(weights, system.targets)
    return Lines(weights, system.mean_target - dots(system.means, weights))


class _RidgeSystem:
    def __init__(self, rows: SparseRows, prior: Prior, targets: Floats, importance: Floats) -> None:
        shape = rows.n_rows, N_LANES
        self.rows, self.importance = (
            rows,
            np.ascontiguousarray(np.broadcast_to(importance, shape), np.float32),
        )
        total = np.maximum(self.importance.sum(axis=0, dtype=np.float64), 1e-9)
        self.mean_target = (self.importance * targets).sum(axis=0) / total
        self.targets = (targets - self.mean_target).astype(np.float32)
        nothing = np.zeros((len(rows.keys), N_LANES), np.float32)
        self.means = rows.gradient(nothing, np.full(shape, -1 / total, np.float32), self.importance)

        is_free = prior.variance > 0
        penalty = is_free / np.where(is_free, prior.variance, 1)
        self.penalties = np.repeat(penalty.astype(np.float32), N_LANES).reshape(-1, N_LANES)
        steps = is_free / np.where(is_free, penalty + total[0] * prior.column_variance, 1)
        self.step_sizes = np.repeat(steps.astype(np.float32), N_LANES).reshape(-1, N_LANES)

    def gradient(self, weights: Lanes, targets: Lanes) -> Lanes:
        # The intercept is always at its best, which centres the columns without making them dense.
        errors = targets + dots(self.means, weights).astype(np.float32)
        gradient = self.rows.gradient(weights, errors, self.importance)
        # The errors would sum to 0, but for the rounding of the means.
        add_scaled(gradient, -errors.sum(axis=0, dtype=np.float64), self.means)
        gradient += self.penalties * weights
        return gradient

    def descend(self, weights: Lanes, gradient: Lanes, goal: Floats, advance: Callable[[int], None]) -> None:
        """Moves the weights, and the gradient with them, until its size is down to the goal."""
        direction = gradient * self.step_sizes
        size, no_targets = dots(gradient, direction), np.zeros_like(self.targets)
        for _ in range(_MOST_STEPS):
            advance(1)
            change = self.gradient(direction, no_targets)
            length = -_ratio(size, dots(direction, change))
            add_scaled(weights, length, direction)
            add_scaled(gradient, length, change)
            steepest = np.multiply(gradient, self.step_sizes, out=change)
            before, size = size, dots(gradient, steepest)
            if np.all(size <= goal):
                return
            add_scaled(steepest, _ratio(size, before), direction)
            direction = steepest


def _ratio(above: Floats, below: Floats) -> Floats:
    """0 in a lane that has nothing left to do."""
    return np.divide(above, below, out=np.zeros(N_LANES), where=below > 1e-30)
