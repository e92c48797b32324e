"""Run NumPy work on the threads that BLAS has lent.

`concurrent.futures` does not serve: it refuses work once the main thread has ended, and Ctrl-C
can leave its locks held.
"""

import collections
import contextlib
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .blas import my_loan, one_blas_thread

MAX_THREADS = 8
"""Each thread holds a few blocks, so this bounds the memory of a pass."""


class _Pool:
    """Daemon threads. A job may start late or never, so nobody may wait for it to start."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.size = 0

    def offer(self, jobs: Sequence[Callable[[], None]]) -> None:
        with contextlib.suppress(RuntimeError):  # no more threads: at a limit, or at exit
            while self.size < len(jobs) and not sys.is_finalizing():
                threading.Thread(target=self._serve, name="anylinreg", daemon=True).start()
                self.size += 1
        for job in jobs[: self.size]:
            self.jobs.put(job)

    def _serve(self) -> None:
        np.seterr(all="ignore")
        while True:
            self.jobs.get()()


@functools.cache
def _pool(process: int) -> _Pool:
    """Kept, because new threads take milliseconds to find a core; but not across a fork."""
    return _Pool()


def thread_count() -> int:
    """How many threads `thread_map` may use, the caller's among them."""
    loan = my_loan()
    return min(1 + loan.spare, MAX_THREADS) if loan else 1


def thread_map[T, U](fn: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """`map`, side by side within `borrow_threads` and one by one elsewhere."""
    loan, helpers = my_loan(), min(thread_count(), len(items)) - 1
    if not loan or helpers < 1:
        return map(fn, items)
    spare, loan.spare = loan.spare, 0  # none are left for a map within `fn`
    try:
        return iter(_share(fn, items, helpers))
    finally:
        loan.spare = spare


def _share[T, U](fn: Callable[[T], U], items: Sequence[T], helpers: int) -> list[U]:
    """The caller works as well, so a short job does not wait for threads to wake."""
    results: list[Any] = [None] * len(items)
    waiting = collections.deque(range(len(items)))
    failures: list[BaseException] = []
    busy = [threading.Lock() for _ in range(helpers)]

    def work() -> None:
        while True:
            try:
                i = waiting.popleft()
            except IndexError:
                return
            results[i] = fn(items[i])

    def assist(lock: threading.Lock) -> None:
        if not lock.acquire(blocking=False):  # the caller is done; Ctrl-C may have left it held
            return
        try:
            if waiting:
                with one_blas_thread():  # some libraries have a limit for each thread
                    work()
        except BaseException as failure:
            failures.append(failure)
            waiting.clear()
        finally:
            lock.release()

    try:
        _pool(os.getpid()).offer([functools.partial(assist, lock) for lock in busy])
        work()
    finally:
        waiting.clear()  # after a failure, the others stop too
        for lock in busy:
            with lock:  # a helper that starts after this finds nothing to do
                pass
    if failures:
        raise failures.pop(0)
    return results
