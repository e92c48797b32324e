"""Run NumPy work on several threads, with BLAS held to one thread in each."""

import contextlib
import functools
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


@contextlib.contextmanager
def own_threads() -> Iterator[None]:
    """Give BLAS's threads to `thread_map`.

    Wrap a whole job, not each pass: after any threaded product BLAS's workers spin for a
    while, and would take cores from ours.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    from concurrent.futures import ThreadPoolExecutor

    try:
        allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
        pool = ThreadPoolExecutor(min(allowed, MAX_THREADS), "anylinreg", np.seterr, ("ignore",))
        with _blas().limit(limits=1), pool as _mine.pool:
            yield
    finally:
        _mine.pool = None
        _limiting.release()


def thread_map(fn: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """`map`, side by side within `own_threads` and one by one elsewhere."""
    pool = getattr(_mine, "pool", None)
    return map(fn, items) if pool is None or len(items) < 2 else pool.map(fn, items)
