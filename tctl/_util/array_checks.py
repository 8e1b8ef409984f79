"""Checks and conversions for the arguments of the functions that take plain arrays."""

from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tctl._util.types import Flags, Floats, Offsets
from tctl.errors import InputError

Shape = tuple[int | str, ...]

FINITE_REMEDY = "Replace it with a finite number, or leave that sample out."


def real_array(name: str, value: Any, shape: Shape | None = None) -> NDArray[Any]:
    """`value` as an array of real numbers, uncopied if possible. A word in `shape` stands for any size."""
    array: NDArray[Any] = (
        value if type(value) is np.ndarray and value.dtype.kind != "O" else _converted(name, value)
    )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype} values. Convert or fill them in.")
    if shape is not None:
        check_shape(name, array.shape, shape)
    return array


def _converted(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries. Fill them in, or leave them out.")
    try:
        array = np.asarray(value)
        array = np.array(array.tolist()) if array.dtype == object else array
        # NumPy has no type for fractions, decimals or very large integers.
        numeric = array.dtype == object and all(isinstance(item, Number) for item in array.flat)
        return array.astype(np.float64) if numeric else array
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None


def packed(array: ArrayLike, dtype: type[np.generic]) -> NDArray[Any]:
    """The array as kernels need it: of this type, in C order and aligned."""
    plain = np.asarray(array, dtype, order="C")
    return plain if plain.flags.aligned else plain.copy()


def as_floats(array: ArrayLike) -> Floats:
    return packed(array, np.float64)


def sound_sparse(name: str, matrix: Any) -> Any:
    """A checked copy. SciPy's own loops trust a sparse matrix's indices, and crash on wrong ones."""
    try:
        matrix = matrix.copy()  # This checks the formats that have no check_format.
        if hasattr(matrix, "indptr"):
            matrix.check_format(full_check=True)
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must not decrease")
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"{name} is a damaged sparse matrix ({error}). Build it again.") from None
    return matrix


def check_shape(name: str, found: tuple[int, ...], shape: Shape) -> None:
    if found == shape:
        return
    fits = len(found) == len(shape)
    for axis, wanted in enumerate(shape):
        fits = fits and (isinstance(wanted, str) or found[axis] == wanted)
    if not fits:
        written = str(shape).replace("'", "")
        raise InputError(f"{name} has shape {found}. Pass an array of shape {written}.")


def require(name: str, array: NDArray[Any], sound: Flags, remedy: str) -> None:
    """Refuse `array` unless `sound` holds everywhere, naming the first entry at fault."""
    if np.count_nonzero(sound) < sound.size:  # quicker than `all` on small arrays
        place = np.unravel_index(np.argmin(sound), sound.shape)
        raise InputError(f"{name}[{', '.join(map(str, place))}] is {array[place]}. {remedy}")


def is_finite(array: NDArray[Any]) -> bool:
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


def require_finite(name: str, array: NDArray[Any], *, ignored: Flags | bool = False) -> None:
    if not is_finite(array):
        require(name, array, np.isfinite(array) | ignored, FINITE_REMEDY)


def finite_floats(name: str, value: ArrayLike, shape: Shape) -> Floats:
    array = as_floats(real_array(name, value, shape))
    require_finite(name, array)
    return array


def integers(name: str, array: NDArray[Any]) -> Offsets:
    """A real array as int64, provided that this changes no value."""
    if array.dtype.kind != "i" and not np.can_cast(array.dtype, np.int64):
        whole = (array == np.floor(array)) & (np.abs(array) < np.float64(2**63))
        require(name, array, whole, "Pass whole numbers that fit in 64 bits.")
    return packed(array, np.int64)


def flags(name: str, value: ArrayLike, shape: Shape) -> Flags:
    array = real_array(name, value, shape)
    if array.dtype != bool:
        require(name, array, (array == 0) | (array == 1), "Pass True or False, or 1 or 0.")
    return packed(array, np.bool_)
