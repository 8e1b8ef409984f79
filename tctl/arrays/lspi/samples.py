"""The sums over samples that LSTDQ needs, for dense features and for sparse ones.

φ is a sample's features in its action's block, and φ' its next features in the block of the policy's
action. A policy is one action per sample, and −1 where the episode ends, which makes φ' zero.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tctl._core.arrays import lstd as kernel
from tctl._util.array_checks import is_finite
from tctl._util.limits import check_size
from tctl._util.parallel import pieces, run
from tctl._util.types import Codes, Flags, Floats, Offsets
from tctl.arrays.lspi.basis import OVERFLOW, THREAD_WORK, Basis
from tctl.arrays.lspi.features import PIECE_ENTRIES
from tctl.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_PARTIAL_SUMS = 8


@dataclass
class Samples(ABC):
    features: Any
    actions: Codes
    next_features: Any
    sample_weight: Floats
    shape: tuple[int, int]
    n_threads: int

    @abstractmethod
    def basis(self) -> Basis:
        """The orthonormal coordinates of Σ φφᵀ."""

    @abstractmethod
    def project(self, targets: Floats) -> Floats:
        """Σ φ·target, in the shape of the weights."""

    @abstractmethod
    def next_values(self, weights: Floats, policy: Codes) -> Floats:
        """φ'·weights for each sample."""

    @abstractmethod
    def reached(self, policy: Codes) -> Flags | None:
        """Flags, in the shape of the weights, that cover every basis function active in some φ'.

        None if the flags that were last returned still do.
        """

    @abstractmethod
    def cross_products(self, policy: Codes, functions: Offsets) -> Floats:
        """Σ φφ'ᵀ over these basis functions, which were `reached`. The next call may overwrite it."""


@dataclass
class DenseSamples(Samples):
    def __post_init__(self) -> None:
        # Σ φφ'ᵀ is kept for the last policy, with a block for each action that some policy has chosen.
        self._products = np.empty((0, 0))
        self._policy: Codes | None = None
        # The spare last entry takes the −1 of ended episodes.
        self._chosen = np.zeros(self.shape[0] + 1, bool)
        self._n_chosen = -1

    def basis(self) -> Basis:
        n_actions, n_features = self.shape
        check_size(n_actions * n_features**2, f"{n_actions:,} blocks of {n_features:,} dense features")
        grams = np.zeros((n_actions, n_features, n_features))
        self._add_products(self.actions, None, None, len(self.actions), grams.reshape(-1, n_features))
        if not is_finite(grams):
            raise InputError(OVERFLOW)
        active = grams.diagonal(0, 1, 2) != 0
        functions, sizes = active.ravel().nonzero()[0], np.add.reduce(active, 1, np.int64)
        if len(functions) < active.size:
            grams, sizes = grams[active[:, :, None] & active[:, None]], sizes[sizes > 0]
        return Basis.orthonormal(self.shape, functions, sizes, grams.ravel(), self.n_threads)

    def project(self, targets: Floats) -> Floats:
        parts = self._pieces(MAX_PARTIAL_SUMS)
        sums = np.zeros((len(parts), *self.shape))

        def add(i: int) -> None:
            part = parts[i]
            factors = targets[part] * self.sample_weight[part]
            kernel.add_rows(self.features[part], self.actions[part], factors, sums[i])

        run(add, len(parts), self.n_threads)
        total: Floats = np.add.reduce(sums)
        return total

    def next_values(self, weights: Floats, policy: Codes) -> Floats:
        parts = self._pieces(len(policy))
        values = np.empty(len(policy))

        def fill(i: int) -> None:
            kernel.chosen_values(self.next_features[parts[i]], policy[parts[i]], weights, values[parts[i]])

        run(fill, len(parts), self.n_threads)
        return values

    def reached(self, policy: Codes) -> Flags | None:
        if self._n_chosen == self.shape[0]:
            return None
        self._chosen.put(policy, True)
        self._chosen[-1] = False
        n_before, self._n_chosen = self._n_chosen, int(np.count_nonzero(self._chosen))
        if self._n_chosen == n_before:
            return None
        self._policy = None
        return self._chosen[:-1, None].repeat(self.shape[1], axis=1)

    def cross_products(self, policy: Codes, functions: Offsets) -> Floats:
        n_features = self.shape[1]
        size, actions, blocks = self._n_chosen * n_features, self.actions, None
        if len(functions) < self.shape[0] * n_features:
            blocks = np.where(self._chosen, self._chosen.cumsum(dtype=np.int32) - 1, np.int32(-1))
            actions, policy = blocks.take(actions), blocks.take(policy)

        n_terms = len(policy) if self._policy is None else 2 * int(np.count_nonzero(policy != self._policy))
        if n_terms >= len(policy):
            check_size(size**2, f"The system for {size:,} basis functions")
            self._products, self._policy, n_terms = np.zeros((size, size)), None, len(policy)
        self._add_products(actions, policy, self._policy, n_terms, self._products)
        self._policy = policy
        if blocks is None or len(functions) == size:
            return self._products
        owners, columns = np.divmod(functions, n_features)
        kept: Offsets = blocks[owners] * n_features + columns
        return self._products.take(kept, axis=0).take(kept, axis=1)

    def _pieces(self, most: int) -> list[slice]:
        return pieces(len(self.actions), min(most, self.features.size // PIECE_ENTRIES // 2 * 2))

    def _add_products(
        self, actions: Codes, policy: Codes | None, former: Codes | None, n_terms: int, out: Floats
    ) -> None:
        """Add Σ φφ'ᵀ, less that of the `former` policy, or with no policy Σ φφᵀ.

        Threads share out the samples while a sum of their own is cheap, and otherwise the block rows.
        """
        n_samples, n_features = self.features.shape
        right = None if policy is None else self.next_features
        samples = self.features, right, self.sample_weight, actions, policy, former
        n_pieces = min(n_terms * n_features * (n_features + 100) // THREAD_WORK, MAX_PARTIAL_SUMS) // 2 * 2
        if not n_pieces:
            kernel.add_products(*samples, 0, n_samples, 0, len(out) // n_features, out)
            return
        parts = pieces(n_samples, min(n_pieces, n_terms * n_features // (8 * out.size) // 2 * 2))
        bands = pieces(len(out) // n_features, n_pieces // len(parts))
        sums = [out, *(np.zeros_like(out) for _ in parts[1:])]

        def add(i: int) -> None:
            part, band = parts[i % len(parts)], bands[i // len(parts)]
            kernel.add_products(*samples, part.start, part.stop, band.start, band.stop, sums[i % len(parts)])

        run(add, len(parts) * len(bands), self.n_threads)
        for partial in sums[1:]:
            out += partial


@dataclass
class SparseSamples(Samples):
    """Features in CSR form, with no stored zeros and nothing stored for the next state of an ending."""

    def __post_init__(self) -> None:
        self._pairs = self._in_blocks(self.features, self.actions)
        self._weighted = self._pairs.copy()
        self._weighted.data *= self.sample_weight.repeat(np.diff(self._pairs.indptr))
        self._weighted = self._weighted.T.tocsr()
        self._weighted.eliminate_zeros()

    def basis(self) -> Basis:
        from scipy.sparse.csgraph import connected_components

        active = np.flatnonzero(np.diff(self._weighted.indptr))
        per_sample, per_action = (
            np.diff(self._pairs.indptr).astype(float),
            np.bincount(active // self.shape[1]),
        )
        n_overlaps = int(min(per_sample @ per_sample, per_action @ per_action))
        check_size(n_overlaps, f"The products of up to {per_sample.max():,.0f} non-zero features a sample")
        gram = self._product(self._weighted[active], self._pairs[:, active])
        if not np.isfinite(gram.data).all():
            raise InputError(OVERFLOW)
        squares = gram.diagonal()
        labels = connected_components(gram, directed=False)[1]
        sizes = np.bincount(labels[squares > 0], minlength=len(labels))
        check_size(int(sizes @ sizes), f"Groups of up to {sizes.max(initial=0):,} overlapping features")
        alone = (sizes[labels] == 1) & (squares > 0)
        shared = np.flatnonzero((sizes[labels] > 1) & (squares > 0))
        shared = shared[labels[shared].argsort(kind="stable")]
        gram = gram[shared][:, shared]
        stops = sizes[sizes > 1].cumsum()
        spans = map(slice, stops - sizes[sizes > 1], stops, strict=True)
        grams = np.concatenate([squares[alone], *(gram[span, span].toarray().ravel() for span in spans)])
        functions = np.append(active[alone], active[shared])
        sizes = np.append(np.ones(np.count_nonzero(alone), np.int64), sizes[sizes > 1])
        return Basis.orthonormal(self.shape, functions, sizes, grams, self.n_threads)

    def project(self, targets: Floats) -> Floats:
        sums: Floats = self._weighted @ targets
        return sums.reshape(self.shape)

    def next_values(self, weights: Floats, policy: Codes) -> Floats:
        values: Floats = self._in_blocks(self.next_features, policy) @ weights.ravel()
        return values

    def reached(self, policy: Codes) -> Flags:
        flags = np.zeros(self.shape, bool)
        flags.ravel()[self._in_blocks(self.next_features, policy).indices] = True
        return flags

    def cross_products(self, policy: Codes, functions: Offsets) -> Floats:
        next_pairs = self._in_blocks(self.next_features, policy)
        products: Floats = self._product(self._weighted[functions], next_pairs[:, functions]).toarray()
        return products

    def _in_blocks(self, features: csr_array[np.float64], actions: Codes) -> Any:
        from scipy.sparse import csr_array

        columns = features.indices + (actions * self.shape[1]).repeat(np.diff(features.indptr))
        shape = len(actions), self.shape[0] * self.shape[1]
        return csr_array((features.data, columns, features.indptr), shape=shape)

    def _product(self, left: Any, right: Any) -> Any:
        from scipy.sparse import vstack

        work = left.nnz * right.nnz // right.shape[0]
        bands = pieces(left.shape[0], min(work // PIECE_ENTRIES, MAX_PARTIAL_SUMS))
        if len(bands) == 1:
            return left @ right
        return vstack(run(lambda i: left[bands[i]] @ right, len(bands), self.n_threads), format="csr")
