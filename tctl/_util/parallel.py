"""Threads for kernels that release the GIL.

Work is cut into pieces by its size alone, and results are combined in piece order, so the number of
threads changes no bit of a result. Threads are started per call, because a kept pool hangs after `fork`.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextvars import copy_context
from itertools import chain, islice

from tctl._core.runtime.interrupts import checkpoint, helping
from tctl._util.limits import MAX_THREADS
from tctl.errors import whole_number


def thread_count(n_threads: int | None) -> int:
    """The requested number of threads, or else every core that this process may use."""
    if n_threads is not None:
        return min(whole_number("n_threads", n_threads, least=1), MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pieces(n_items: int, n_pieces: int) -> list[slice]:
    """Cut range(n_items) into nearly equal slices: at least one, and none empty if there are items."""
    n_pieces = min(n_pieces, n_items)
    if n_pieces <= 1:
        return [slice(0, n_items)]
    return [slice(n_items * i // n_pieces, n_items * (i + 1) // n_pieces) for i in range(n_pieces)]


def run[T](work: Callable[[int], T], n_pieces: int, n_threads: int | None) -> list[T]:
    """[work(0), ..., work(n_pieces - 1)], computed by the caller and some helper threads.

    An error or Ctrl-C stops every thread at its next `checkpoint`. There is one before each piece.
    """
    if n_pieces == 1 and (n_threads is None or (type(n_threads) is int and n_threads > 0)):
        return [_unless_stopped(work, 0)]
    n_helpers = min(thread_count(n_threads), n_pieces) - 1
    if n_helpers <= 0:
        return [_unless_stopped(work, index) for index in range(n_pieces)]

    results: dict[int, T] = {}
    failures: list[BaseException] = []
    waiting = iter(range(n_pieces))

    def drain() -> None:
        while not failures and (index := next(waiting, None)) is not None:
            results[index] = _unless_stopped(work, index)

    def assist() -> None:
        helping.failures = failures
        try:
            drain()
        except BaseException as failure:
            failures.append(failure)

    helpers = [threading.Thread(target=copy_context().run, args=[assist]) for _ in range(n_helpers)]
    try:
        for helper in helpers:
            helper.start()
        drain()
        for helper in helpers:
            helper.join()
    except BaseException as failure:
        failures.append(failure)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(n_pieces)]


def _unless_stopped[T](work: Callable[[int], T], index: int) -> T:
    checkpoint()
    return work(index)


def stream[Item, T](work: Callable[[Item], T], items: Iterable[Item], n_threads: int | None) -> Generator[T]:
    """map(work, items), computed by threads that stay a few items ahead of the caller."""
    from concurrent.futures import ThreadPoolExecutor

    n_threads, items = thread_count(n_threads), iter(items)
    first = list(islice(items, n_threads + 1))
    if n_threads == 1 or len(first) == 1:
        yield from map(work, chain(first, items))
        return
    pool = ThreadPoolExecutor(n_threads)
    try:
        coming = deque(pool.submit(work, item) for item in first)
        first.clear()
        for item in items:
            coming.append(pool.submit(work, item))
            yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
