"""What tctl raises and warns with, and the checks of single arguments that every layer needs."""

import math
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from numbers import Integral, Real


class InputError(ValueError):
    """A log, array, argument or model file cannot be used. The message names the place and the remedy.

    Example:
        >>> import tctl
        >>> try:
        ...     tctl.States(min_count=0)
        ... except tctl.InputError as error:
        ...     print(error)
        min_count must be a whole number of at least 1, not 0.
    """


class NotFittedError(InputError):
    """A model was used before `fit`.

    Example:
        >>> import tctl
        >>> try:
        ...     tctl.TCTL().predict(tctl.simulate.restaurant(5))
        ... except tctl.NotFittedError as error:
        ...     print(error)
        This TCTL is not fitted. Call fit(corpus) first.
    """


class NoScoresError(InputError):
    """A command catches it, to add the names that the log has."""


class TctlWarning(UserWarning):
    """The result is usable, but the data limit it in a way the user should know.

    Example:
        >>> import warnings, tctl
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("ignore", tctl.TctlWarning)
        ...     model = tctl.TCTL().fit(tctl.simulate.restaurant(20))
    """


def tell(notes: Iterable[str], warn: bool) -> None:
    """Raise each note as a warning, at the line that called the caller."""
    for note in notes if warn else ():
        warnings.warn(note, TctlWarning, stacklevel=3)


def whole_number(name: str, value: object, *, least: int, most: int = 2**64 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} must be at most {most:,}, not {int(value):,}.")
    return int(value)


def finite_number(name: str, value: object, *, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, Real)) or not _is_finite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not least <= float(value) <= most:
        allowed = f"at least {least:g}" if most == math.inf else f"between {least:g} and {most:g}"
        raise InputError(f"{name} must be {allowed}, not {value!r}.")
    return float(value)


def _is_finite(value: float | Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:
        return False


def truth(name: str, value: object) -> bool:
    """True or False, from either or from 1 or 0. Python would take "False" and NaN for true."""
    with suppress(TypeError, ValueError):
        if value in (0, 1):
            return bool(value)
    raise InputError(f"{name} must be True or False, not {value!r}.")


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
