"""Lets several fits on one log do their common steps once. Nothing is kept outside `sharing`."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_RESULTS: ContextVar[dict[Hashable, Any]] = ContextVar("shared_results")


@contextmanager
def sharing() -> Iterator[None]:
    """Within it, `once` remembers its results."""
    with _RESULTS.set({}):
        yield


def once[T](key: Hashable, compute: Callable[[], T]) -> T:
    """`key` names the step and all that it depends on. Its callers share the result."""
    results = _RESULTS.get({})
    if key not in results:
        results[key] = compute()
    result: T = results[key]
    return result
