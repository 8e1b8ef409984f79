"""Coordinates in which the sampled basis functions are orthonormal.

With G = Σ φφᵀ, they are given by a matrix B such that BᵀGB = I and w = Bz. Solving for z removes the
features' units, and keeps w in the range of G: of all weights that give the samples the same values, it is
the one of least norm. G is block diagonal, so B is found and applied one block at a time.
"""

import numpy as np

from tctl._core.arrays.lstd import BlockDiagonal
from tctl._util.parallel import pieces, run
from tctl._util.types import Flags, Floats, Offsets
from tctl.errors import InputError

# A feature depends on the others if they explain all but this share of its sum of squares.
RANK_TOLERANCE = 1e-12
ROUNDING_NOISE = 1e-11
# Multiply-adds that take about a millisecond, below which a thread does not pay.
THREAD_WORK = 30_000_000
OVERFLOW = "Sums over the samples overflow a 64-bit float. Scale down the features, rewards or sample_weight."


class Basis:
    """B, or some of its blocks. Block i has sizes[i] rows, and lies in `entries` from starts[i] on.

    `functions` names each row's basis function by its place in the flat weights, which have this `shape`.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        functions: Offsets,
        sizes: Offsets,
        starts: Offsets,
        entries: Floats,
        n_threads: int,
    ) -> None:
        self.shape, self.functions, self.n_threads = shape, functions, n_threads
        self._sizes, self._starts, self._entries = sizes, starts, entries
        self._matrix = BlockDiagonal(functions, sizes, starts, entries)
        self._bands = pieces(len(sizes), len(functions) * int(sizes.dot(sizes)) // THREAD_WORK)

    @classmethod
    def orthonormal(
        cls, shape: tuple[int, int], functions: Offsets, sizes: Offsets, grams: Floats, n_threads: int
    ) -> Basis:
        """From the blocks of G, one after another. It reads their lower triangles, and overwrites them."""
        areas = sizes * sizes
        basis = cls(shape, functions, sizes, areas.cumsum() - areas, grams, n_threads)
        parts = pieces(len(sizes), int(areas.dot(sizes)) // THREAD_WORK)

        def orthonormalise(i: int) -> None:
            first, stop = parts[i].start, parts[i].stop
            for index, rank in basis._matrix.orthonormalise(first, stop, RANK_TOLERANCE, ROUNDING_NOISE):
                block = grams[basis._starts[index] :][: areas[index]]
                _remove_null_space(block.reshape(sizes[index], -1), rank)

        run(orthonormalise, len(parts), n_threads)
        return basis

    def active(self) -> Flags:
        """Flags, in the shape of the weights, of the basis functions that some sample makes non-zero."""
        flags = np.zeros(self.shape, bool)
        flags.put(self.functions, True)
        return flags

    def to_coordinates(self, sums: Floats) -> Floats:
        """Bᵀ·sums."""
        coordinates = np.zeros(len(self.functions))
        self._matrix.to_coordinates(sums, coordinates)
        return coordinates

    def to_weights(self, coordinates: Floats, *, checked: bool = False) -> Floats:
        """B·coordinates."""
        weights = np.zeros(self.shape)
        if not self._matrix.to_weights(coordinates, weights) and checked:
            raise InputError(OVERFLOW)
        return weights

    def spanning(self, functions: Flags) -> tuple[Basis, Flags | slice]:
        """The blocks that the flagged basis functions' weights depend on, and their coordinates' index."""
        needed = functions.take(self.functions)
        if np.count_nonzero(needed) == len(needed):
            return self, slice(None)
        kept = np.logical_or.reduceat(needed, self._sizes.cumsum() - self._sizes)
        needed = kept.repeat(self._sizes)
        blocks = self.functions[needed], self._sizes[kept], self._starts[kept], self._entries
        return Basis(self.shape, *blocks, self.n_threads), needed

    def system(self, products: Floats, gamma: float) -> Floats:
        """I − γ·Bᵀ·products·B."""
        system, bands = np.empty(products.shape), self._bands

        def write(i: int) -> None:
            self._matrix.write_system(products, gamma, bands[i].start, bands[i].stop, system)

        run(write, len(bands), self.n_threads)
        return system


def _remove_null_space(block: Floats, rank: int) -> None:
    """Zero the columns past the rank, which span the null space, and make the others orthogonal to it."""
    null_space = block[:, rank:] / np.abs(block[:, rank:]).max(axis=0)
    block[:, rank:] = 0
    overlaps = np.linalg.pinv(null_space.T @ null_space, hermitian=True)
    # The second pass removes the rounding that huge weights on tiny features leave in the first.
    for _ in range(2):
        block -= null_space @ (overlaps @ (null_space.T @ block))
