"""Feature matrices as users pass them: dense, dense but mostly zero, or SciPy sparse."""

from typing import Any

import numpy as np

from tctl._core.arrays import lstd as kernel
from tctl._util.array_checks import (
    FINITE_REMEDY,
    Shape,
    check_shape,
    packed,
    real_array,
    require_finite,
    sound_sparse,
)
from tctl._util.parallel import pieces, run
from tctl._util.types import Flags
from tctl.errors import InputError

# A float64 array in C order, or a SciPy CSR array.
type Features = Any

# Numbers that one piece of a pass over the features reads.
PIECE_ENTRIES = 1 << 20
# Sparse products win below about one non-zero in this many entries.
SPARSITY = 24
PROBED_ROWS = 256


def feature_matrix(name: str, value: Any, shape: Shape) -> Features:
    """The matrix with its shape checked: a CSR copy if it is sparse, else dense and of any real type."""
    if not hasattr(value, "tocsr"):
        return real_array(name, value, shape)
    from scipy.sparse import csr_array

    check_shape(name, value.shape, shape)
    matrix = csr_array(sound_sparse(name, value))
    matrix.data = packed(real_array(name, matrix.data, ("entries",)), np.float64)
    return matrix


def is_mostly_zero(features: Features) -> bool:
    """Judged on rows spread through the matrix. The answer changes the speed, not the result."""
    if not isinstance(features, np.ndarray):
        return True
    probe = features[:: len(features) // PROBED_ROWS + 1]
    return features.shape[1] >= SPARSITY and bool(SPARSITY * np.count_nonzero(probe) <= probe.size)


def finite_dense(name: str, features: Features, ignored: Flags, n_threads: int | None) -> Features:
    """A dense float64 matrix, finite outside the ignored rows."""
    features = features if isinstance(features, np.ndarray) else features.toarray()
    ready = features.dtype == np.float64 and features.flags.c_contiguous and features.flags.aligned
    dense = features if ready else np.empty(features.shape)
    parts = pieces(len(dense), dense.size // PIECE_ENTRIES // 2 * 2)

    def is_finite(i: int) -> bool:
        if not ready:
            with np.errstate(all="ignore"):
                dense[parts[i]] = features[parts[i]]
        return kernel.all_finite(dense[parts[i]], ignored[parts[i]].view(np.uint8))

    if not all(run(is_finite, len(parts), n_threads)):
        require_finite(name, dense, ignored=ignored[:, None])
    return dense


def finite_sparse(name: str, features: Features, ignored: Flags, n_threads: int | None) -> Features:
    """A finite CSR matrix that stores no zeros, and nothing for the ignored rows."""
    if isinstance(features, np.ndarray):
        features = _compress(features, n_threads)
    features.data[ignored.repeat(np.diff(features.indptr))] = 0
    features.sum_duplicates()
    features.eliminate_zeros()
    finite = np.isfinite(features.data)
    if not finite.all():
        entry = finite.argmin()
        row = features.indptr.searchsorted(entry, side="right") - 1
        raise InputError(
            f"{name}[{row}, {features.indices[entry]}] is {features.data[entry]}. {FINITE_REMEDY}"
        )
    return features


def _compress(dense: Features, n_threads: int | None) -> Features:
    """csr_array(dense), several times faster."""
    from scipy.sparse import csr_array

    n_rows, width = dense.shape
    parts = pieces(n_rows, dense.size // PIECE_ENTRIES)
    found = run(
        lambda i: np.flatnonzero(dense[parts[i]] != 0) + parts[i].start * width, len(parts), n_threads
    )
    rows, columns = np.divmod(np.concatenate(found), width)
    starts = np.append(0, np.bincount(rows, minlength=n_rows).cumsum())
    return csr_array((dense[rows, columns].astype(np.float64), columns, starts), shape=dense.shape)
