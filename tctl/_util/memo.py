"""Remembers answers by the raw values that a live agent asked about."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

MOST_REMEMBERED = 1 << 15
_PLAIN = (str, int, type(None), np.integer, np.bool_, Enum)
_COMMONEST = frozenset({str, int, bool})


class Memo(dict[Any, Any]):
    """A dict that computes what it lacks. It holds only complete entries, so threads may share it."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __missing__(self, value: Any) -> Any:
        answer = self._compute(value)
        remember(self, value, answer)
        return answer


def remember(known: dict[Any, Any], value: Any, answer: Any) -> None:
    """Keep an answer, if it must hold for every equal value."""
    if can_stand_for_equals(value):
        keep(known, value, answer)


def keep(known: dict[Any, Any], value: Any, answer: Any) -> None:
    """A full dict starts afresh."""
    if len(known) >= MOST_REMEMBERED:
        known.clear()
    known[value] = answer


def can_stand_for_equals(value: Any) -> bool:
    """Not so for a fraction, which is spelt differently at each precision, nor for what can be changed."""
    if isinstance(value, tuple):
        return _COMMONEST.issuperset(map(type, value)) or all(map(can_stand_for_equals, value))
    return isinstance(value, _PLAIN) or (isinstance(value, float) and value.is_integer())
