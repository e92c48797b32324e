"""Run NumPy work on several threads, with BLAS held to one thread in each."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
U = TypeVar("U")

MAX_THREADS = 8
"""Each thread holds a few blocks, so this bounds the memory of a pass."""

# The BLAS limit is process-wide. Only the holder of this lock sets and restores it;
# concurrent and nested callers do their work in their own thread.
_limiting = threading.Lock()
_mine = threading.local()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


@functools.cache
def _pool(process: int) -> Any:
    """Kept, because new threads take milliseconds to find a core; but not across a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MAX_THREADS - 1, "anylinreg", np.seterr, ("ignore",))


@contextlib.contextmanager
def own_threads() -> Iterator[None]:
    """Give BLAS's threads to `thread_map`.

    Wrap a whole job, not each pass: after any threaded product BLAS's workers spin for a
    while, and would take cores from ours.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        _mine.helpers = min(blas_threads(), MAX_THREADS) - 1
        with _blas().limit(limits=1):
            yield
    finally:
        _mine.helpers = 0
        _limiting.release()


def thread_map(fn: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """`map`, side by side within `own_threads` and one by one elsewhere."""
    helpers = getattr(_mine, "helpers", 0)
    if not helpers or len(items) < 2:
        return map(fn, items)
    results: list[Any] = [None] * len(items)
    waiting = collections.deque(range(len(items)))

    def work() -> None:
        try:
            while True:
                try:
                    i = waiting.popleft()
                except IndexError:
                    return
                results[i] = fn(items[i])
        finally:
            waiting.clear()  # after a failure, the others stop too

    # The caller works as well, so a short job does not wait for threads to wake.
    futures = [_pool(os.getpid()).submit(work) for _ in range(min(helpers, len(items) - 1))]
    _mine.helpers = 0
    try:
        work()
    finally:
        _mine.helpers = helpers
        for future in futures:
            future.result()
    return iter(results)
