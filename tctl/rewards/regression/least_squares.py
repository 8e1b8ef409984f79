"""Least squares from normal equations, with lower bounds, and with ridge strengths that the data choose."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tctl._core.runtime.interrupts import checkpoint
from tctl._util.types import Flags, Floats, Integers

_EVIDENCE_ROUNDS = 8
_SWEEPS = 30
# A system this large, with fewer than one weight in so many on its bound, is factorised only once.
_LARGE, _HELD_IN = 300, 4
# How many weights' worth of trust a group puts in the others of its kind.
_SHARED_EVIDENCE = 3
# Scores that the model fits exactly would otherwise leave a system too near singular to solve.
_LEAST_NOISE, _LEAST_NOISE_PER_DIALOGUE = 1e-3, 1e-8


@dataclass(frozen=True)
class Moments:
    """A regression's centred sums of products. The target is scaled to a variance of 1."""

    gram: Floats
    cross: Floats
    n: int
    means: Floats
    target_mean: float
    target_spread: float

    @classmethod
    def of(cls, gram: Floats, n: int, *, n_predictors: int, one: int, target: int) -> Self:
        """From uncentred sums over n dialogues, which start with the predictors. Column `one` is all ones."""
        means = gram[one] / gram[one, one]
        centred = gram / gram[one, one]
        for row, mean in zip(centred, means, strict=True):
            row -= mean * means
        centred *= n
        # What is left of a constant column is rounding error, which a weak ridge would magnify.
        varies = centred.diagonal() > 1e-11 * n * (1 + means**2)
        centred[~varies] = centred[:, ~varies] = 0
        spread = float(np.sqrt(centred[target, target] / n))
        cross = centred[:n_predictors, target] / (spread or 1)
        return cls(
            centred[:n_predictors, :n_predictors], cross, n, means[:n_predictors], means[target], spread
        )


@dataclass(frozen=True)
class Posterior:
    """A ridge regression without bounds: its weights, and how sure they are."""

    weights: Floats
    #: The Cholesky factor of the system, and the variance that the weights leave unexplained.
    factor: Floats
    noise: float
    #: Per weight, its ridge strength and whether a bound would hold it back.
    ridge: Floats
    held: Flags

    @classmethod
    def of(cls, moments: Moments, system: Floats, factor: Floats, held: Flags) -> Self:
        weights = _solved(factor, moments.cross)
        noise = max(1 - float(weights @ moments.cross) / moments.n, _LEAST_NOISE_PER_DIALOGUE)
        ridge = system.diagonal() - moments.gram.diagonal()
        return cls(weights * moments.target_spread, factor, noise * moments.target_spread**2, ridge, held)

    def freedom(self) -> float:
        """The degrees of freedom that the bounds take away. A weight that the ridge decides has none."""
        from scipy.linalg import lapack

        inverse_factor, _ = lapack.dtrtri(self.factor)
        return float((1 - self.ridge * (inverse_factor**2).sum(axis=1)).clip(0) @ self.held)

    def variance(self, row: Floats) -> float:
        """That of the first weights' sum of products with `row`."""
        from scipy import linalg

        padded = np.pad(row, (0, len(self.weights) - len(row)))
        solved = linalg.solve_triangular(self.factor, padded, trans="T", check_finite=False)
        return self.noise * float(solved @ solved)


def ridge_strengths(moments: Moments, group: Integers, kind_of_group: Integers, examined: Integers) -> Floats:
    """Each group's ridge strength, by MacKay's fixed-point updates of the marginal likelihood.

    Only the `examined` columns are used, since each round inverts their matrix.
    """
    gram, cross, n = moments.gram[np.ix_(examined, examined)], moments.cross[examined], moments.n
    group, n_groups = group[examined], len(kind_of_group)
    # At first every group may explain an equal share of the variance.
    start = 1 / (n_groups * (np.bincount(group, gram.diagonal(), n_groups) / n + 1e-3))
    variance, noise = start, 0.5
    for _ in range(_EVIDENCE_ROUNDS):
        ridge = noise / variance[group]
        system = gram.copy()
        system.reshape(-1)[:: len(gram) + 1] += ridge
        inverse = _factorised(system, invert=True)
        weights = inverse @ (cross @ inverse)
        determined = np.bincount(group, 1 - ridge * np.vecdot(inverse, inverse), n_groups).clip(0)
        squares = np.bincount(group, weights**2, n_groups)
        of_kind = np.bincount(kind_of_group, squares) / (np.bincount(kind_of_group, determined) + 1e-9)
        variance = (squares + _SHARED_EVIDENCE * of_kind[kind_of_group]) / (determined + _SHARED_EVIDENCE)
        variance = variance.clip(1e-8 * start, 100)
        unexplained = n - weights @ (2 * cross - gram @ weights)
        noise = max(
            unexplained / max(n - 1 - determined.sum(), 1), _LEAST_NOISE, n * _LEAST_NOISE_PER_DIALOGUE
        )
    strengths: Floats = noise / variance
    return strengths


def cholesky(system: Floats) -> Floats:
    """The upper triangle U with UᵀU = system."""
    return _factorised(system.copy())


def _factorised(system: Floats, *, invert: bool = False) -> Floats:
    from tctl._core.regression import gram as kernel

    if not kernel.factorise(system, invert):
        raise np.linalg.LinAlgError("the system is not positive definite")
    return system


def _solved(factor: Floats, target: Floats) -> Floats:
    from scipy.linalg import lapack

    return np.asarray(lapack.dpotrs(factor.T, target, lower=True)[0])


def bounded_solve(system: Floats, target: Floats, lowest: Floats, factor: Floats | None = None) -> Floats:
    """The w ≥ lowest that minimises wᵀ·system·w / 2 − targetᵀ·w, for a positive definite system.

    Block principal pivoting (Júdice and Pires 1994): free or fix all wrongly placed weights at once, and one
    at a time when that stops helping, which must end. The system's `cholesky` factor saves time.
    """
    from tctl._core.regression import gram as kernel

    # A rough solution shows most of the weights that end on their bounds, which saves factorisations.
    rough = kernel.descend(system, target, lowest, _SWEEPS)
    bounded, free = np.isfinite(lowest), rough > lowest + 1e-12
    fewest, patience = len(target) + 1, 0
    slack = 1e-11 * (np.abs(target).max() + 1)
    held = None if factor is None or len(target) < _LARGE else _HeldWeights(factor, target)
    for _ in range(100 + 10 * len(target)):
        checkpoint()
        weights = np.where(free, 0, lowest)
        if held is not None and len(target) > _HELD_IN * np.count_nonzero(~free):
            weights = held.solve(np.flatnonzero(~free), lowest)
        elif free.any():
            weights[free] = _solved(
                _factorised(system[np.ix_(free, free)]), (target - system @ weights)[free]
            )
        wrong = np.flatnonzero(bounded & np.where(free, weights < lowest, system @ weights - target < -slack))
        if not len(wrong):
            return weights
        fewest, patience = (len(wrong), 10) if len(wrong) < fewest else (fewest, patience - 1)
        free[wrong if patience > 0 else wrong[-1:]] ^= True
    raise ArithmeticError("the bounded least-squares solve did not converge")


class _HeldWeights:
    """Solves a factorised system with a few weights held on their bounds, by Lagrange's multipliers."""

    def __init__(self, factor: Floats, target: Floats) -> None:
        self._factor, self._unheld = factor, _solved(factor, target)
        self._inverse_rows: dict[int, Floats] = {}

    def solve(self, held: Integers, lowest: Floats) -> Floats:
        from tctl._core.regression import gram as kernel

        if not len(held):
            return self._unheld.copy()
        if new := [i for i in held.tolist() if i not in self._inverse_rows]:
            rows = np.zeros((len(new), len(lowest)))
            rows[np.arange(len(new)), new] = 1
            kernel.divide(self._factor, rows)
            self._inverse_rows |= zip(new, rows, strict=True)
        rows = np.array([self._inverse_rows[i] for i in held.tolist()])
        among_held, weights, pull = _factorised(rows @ rows.T), self._unheld.copy(), np.zeros(len(lowest))
        # The second round takes up the rounding error of the first.
        for _ in range(2):
            pull[held] = _solved(among_held, (lowest - weights)[held])
            weights += _solved(self._factor, pull)
        weights[held] = lowest[held]
        return weights
