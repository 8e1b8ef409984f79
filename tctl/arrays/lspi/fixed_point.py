"""Solves LSTDQ's equations for one policy after another.

In orthonormal coordinates A·w = b becomes z = z₀ + γ·M·z, where z₀ fits the immediate rewards and
M = Bᵀ(Σ φφ'ᵀ)B. Only the coordinates that the policy reaches in next states depend on each other. They are
factorised, and one pass over the samples gives the rest. Large systems first try GMRES: on the sum
of products where dense features make that the cheaper pass, and beyond that with no matrix at all.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from tctl._util.array_checks import is_finite
from tctl._util.limits import check_size
from tctl._util.types import Codes, Flags, Floats
from tctl.arrays.lspi.samples import DenseSamples, Samples

# The system is singular if its inverse has a norm above the reciprocal of this.
SINGULAR = 1e-11
SINGULAR_SHIFT = 1e-6
SINGULAR_REFINEMENTS = 6
# Largest residual of a solution, relative to the right-hand side.
SOLVED = 1e-9
GMRES_TOLERANCE = 1e-14
GMRES_PASSES = 300
# Beyond this many unknowns, each factorisation takes seconds that Ctrl-C cannot cut short.
QUICK_TO_FACTORISE = 3000
# Factorising takes as long as a pass of GMRES over the matrix for every few unknowns.
UNKNOWNS_PER_PASS = 12
FEWEST_PASSES = 40


class FixedPoint:
    """Holds the last solution: `coordinates`, and `exists`, which is False if the equations had none."""

    def __init__(self, samples: Samples, rewards: Floats, gamma: float) -> None:
        self.samples = samples
        self.gamma = gamma
        self.basis = samples.basis()
        self.immediate = self.basis.to_coordinates(samples.project(rewards))
        self.coordinates = self.immediate
        self.exists = True
        # The blocks of the basis that next states reach, and where their coordinates are.
        self._reached = self.basis
        self._coupled: Flags | slice = slice(None)
        # Undiscounted systems can have many solutions, and only the factorisation picks the right one.
        self._gmres_suits = gamma < 1

    def weights(self) -> Floats:
        return self.basis.to_weights(self.coordinates, checked=True)

    def evaluate(self, policy: Codes) -> None:
        if (reached := self.samples.reached(policy)) is not None:
            self._reached, self._coupled = self.basis.spanning(reached)
        n_unknowns = len(self._reached.functions)
        self.exists = True
        if n_unknowns == 0 or self.gamma == 0:
            self.coordinates = self.immediate
            return
        if self._gmres_suits and n_unknowns > QUICK_TO_FACTORISE:
            solution = self._iterate(lambda z: self._future(z, policy), slice(None), GMRES_PASSES)
            if solution is not None:
                self.coordinates = solution
                return

        check_size(n_unknowns**2, f"The system for {n_unknowns:,} basis functions")
        solution = self._solve_coupled(policy)
        if n_unknowns == len(self.immediate):
            self.coordinates = solution
        else:
            coordinates = np.zeros_like(self.immediate)
            coordinates[self._coupled] = solution
            self.coordinates = self.immediate + self._future(coordinates, policy)
            self.coordinates[self._coupled] = solution

    def _solve_coupled(self, policy: Codes) -> Floats:
        basis = self._reached
        products = self.samples.cross_products(policy, basis.functions)
        n_passes = len(products) // UNKNOWNS_PER_PASS
        if self._gmres_suits and n_passes >= FEWEST_PASSES and isinstance(self.samples, DenseSamples):

            def future(coordinates: Floats) -> Floats:
                sums = basis.to_weights(coordinates)
                sums.put(basis.functions, products @ sums.take(basis.functions))
                return self.gamma * basis.to_coordinates(sums)

            if (solution := self._iterate(future, self._coupled, n_passes)) is not None:
                return solution
        products = basis.system(products, self.gamma)  # One name, so that the sum's memory can be freed.
        solution, self.exists = _solve(products, self.immediate[self._coupled])
        return solution

    def _future(self, coordinates: Floats, policy: Codes) -> Floats:
        """γ·M·coordinates."""
        values = self.samples.next_values(self.basis.to_weights(coordinates), policy)
        return self.gamma * self.basis.to_coordinates(self.samples.project(values))

    def _iterate(
        self, future: Callable[[Floats], Floats], unknowns: Flags | slice, n_passes: int
    ) -> Floats | None:
        """Run GMRES from the last solution. If more than rounding error is left, give it up for good."""

        def apply(coordinates: Floats) -> Floats:
            return coordinates - future(coordinates)

        target, guess = self.immediate[unknowns], self.coordinates[unknowns]
        solution = _gmres(apply, target, guess, n_passes)
        residual, given, found = map(np.linalg.norm, (target - apply(solution), target, solution))
        self._gmres_suits = bool(
            residual <= min(SOLVED * given, 10 * GMRES_TOLERANCE * (given + found)) < np.inf
        )
        return solution if self._gmres_suits else None


def _gmres(apply: Callable[[Floats], Floats], target: Floats, guess: Floats, n_passes: int) -> Floats:
    """One cycle of GMRES (Saad and Schultz 1986). SciPy's spends as long in its loops as in `apply`."""
    direction = target - apply(guess)
    start = length = np.linalg.norm(direction)
    goal = GMRES_TOLERANCE * np.linalg.norm(target)
    directions, hessenberg = np.empty((n_passes, len(target))), np.zeros((n_passes + 1, n_passes))
    # The least residual so far is `start` over the norm of this vector, which is orthogonal to every column.
    normal = np.eye(1, n_passes + 1)[0]
    n = 0
    while n < n_passes and start > goal * np.linalg.norm(normal) and length > 0:
        directions[n] = direction / length
        direction = apply(directions[n])
        n += 1
        for _ in range(2):  # The second round removes the rounding of the first.
            overlaps = directions[:n] @ direction
            direction -= overlaps @ directions[:n]
            hessenberg[:n, n - 1] += overlaps
        length = hessenberg[n, n - 1] = np.linalg.norm(direction)
        normal[n] = -(normal @ hessenberg[:, n - 1]) / length
    if n == 0 or not is_finite(hessenberg):
        return guess
    steps = np.linalg.lstsq(hessenberg[: n + 1, :n], start * np.eye(1, n + 1)[0])[0]
    solution: Floats = guess + steps @ directions[:n]
    return solution


def _solve(system: Floats, target: Floats) -> tuple[Floats, bool]:
    """The solution and True, or, if there is none, the one for a slightly smaller discount and False.

    Among many solutions this is the limit as the discount rises to γ, so a loop that pays nothing is worth 0.
    """
    # LAPACK reads by columns, so it is given the transpose.
    factors, pivots, zero_pivot = lapack.dgetrf(system.T)
    if not zero_pivot and lapack.dgecon(factors, 1.0)[0] > SINGULAR:
        return lapack.dgetrs(factors, pivots, target, trans=1)[0], True
    factors[:] = system.T
    factors[np.diag_indices(len(target))] += SINGULAR_SHIFT
    factors, pivots, _ = lapack.dgetrf(factors, overwrite_a=True)
    solution = shifted = lapack.dgetrs(factors, pivots, target, trans=1)[0]
    for _ in range(SINGULAR_REFINEMENTS):
        solution = solution + lapack.dgetrs(factors, pivots, target - system @ solution, trans=1)[0]
    exists = bool(np.abs(target - system @ solution).max() <= SOLVED * np.abs(target).max())
    return solution if exists else shifted, exists
