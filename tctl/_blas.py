"""Holds BLAS to one thread, because its results change bits with its thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  The controller sees only the libraries that are already loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


# A forked child must not wait for a lock that one of its parent's threads held.
_locks: "dict[int, threading.RLock]" = {}


@contextmanager
def serial_blas() -> Iterator[None]:
    """Callers take turns: the limit belongs to the process, and only the thread that set it can lift it."""
    with _locks.setdefault(os.getpid(), threading.RLock()), _libraries().limit(limits=1):
        yield
