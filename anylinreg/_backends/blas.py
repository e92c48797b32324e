"""Borrow BLAS's threads for a while, and give them back whatever happens meanwhile.

Most BLAS libraries have one limit for the whole process. threadpoolctl saves that limit and
later restores it, so a `threadpool_limits` in another thread could save our 1 and make it
permanent. We therefore stand between threadpoolctl and these libraries. During a loan, a new
limit waits until the loan ends, and the 1 that is read remembers what it stands for.
"""

import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Library: TypeAlias = Any
"""A `threadpoolctl.LibController`."""


@dataclass
class Loan:
    borrower: int = field(default_factory=threading.get_ident)
    spare: int = 0
    """How many threads the borrower may set to work, besides itself."""
    owed: dict[str, int] = field(default_factory=dict)
    """The limit to give back, by the path of each library."""


class _Lent(int):
    """The limit of 1 that a library has during a loan. Restoring it sets what was `owed`."""

    owed: int


_loan: Loan | None = None
_lock = threading.RLock()  # held for moments, around each change of the loan or of a limit


def blas_threads() -> int:
    """How many threads BLAS would use for a call from this thread."""
    with _lock:
        return min((library.num_threads for library in _libraries()), default=1)


def my_loan() -> Loan | None:
    """The loan, if this thread took it."""
    loan = _loan
    return loan if loan and loan.borrower == threading.get_ident() else None


@contextlib.contextmanager
def borrow_threads() -> Iterator[None]:
    """Hold BLAS to one thread. There is one loan at a time: other callers do without.

    Wrap a whole job, not each pass: after any threaded product BLAS's workers spin for a
    while, and would take cores from ours.
    """
    loan = Loan()
    try:
        _take(loan)
        yield
    finally:
        try:
            _give_back(loan)
        except BaseException:  # Ctrl-C can land here too
            _give_back(loan)
            raise


def join_loan() -> None:
    """Hold BLAS to one thread in a helper too, for good where each thread has its own limit."""
    with _lock:
        if _loan:
            for library in _libraries():
                _set_limit(library, 1)


def _take(loan: Loan) -> None:
    global _loan
    with _lock:
        if _loan or (threads := blas_threads()) == 1:
            return
        loan.owed = {library.filepath: library.num_threads for library in _libraries()}
        _loan, loan.spare = loan, threads - 1
        for library in _libraries():
            previous = _set_limit(library, 1)
            if library.internal_api == "mkl":  # 0 if this thread follows the process's limit
                loan.owed[library.filepath] = previous


def _give_back(loan: Loan) -> None:
    """Harmless to repeat, and to call on a loan that was refused."""
    global _loan
    with _lock:
        if _loan is not loan:
            return
        for library in _libraries():
            if _is_shared(library) or my_loan():
                _set_limit(library, loan.owed[library.filepath])
        _loan = None


def _after_fork() -> None:
    """The borrower does not live on in the child, and nor does a thread that held the lock."""
    global _lock
    _lock = threading.RLock()
    if _loan:
        _give_back(_loan)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _libraries() -> list[Library]:
    """Find the BLAS libraries, and put our wrappers on the shared ones. Call it with the lock."""
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    for library in filter(_is_shared, libraries):
        for name, wrap in (("get_num_threads", _reading), (_setter(library), _setting)):
            method = inspect.unwrap(getattr(type(library), name))
            setattr(type(library), name, functools.wraps(method)(wrap(method)))
    return libraries


def _is_shared(library: Library) -> bool:
    """Whether one limit serves all threads."""
    return library.internal_api != "mkl" and getattr(library, "threading_layer", "") != "openmp"


def _setter(library: Library) -> str:
    """From threadpoolctl 3.8, OpenBLAS's public method obeys only the first thread to call it."""
    direct = "_real_set_num_threads"
    return direct if hasattr(library, direct) else "set_num_threads"


def _set_limit(library: Library, limit: int) -> Any:
    return inspect.unwrap(getattr(type(library), _setter(library)))(library, limit)


def _debts(library: Library) -> dict[str, int]:
    """What is owed, if it includes the shared limit of this library."""
    return _loan.owed if _loan and library.filepath in _loan.owed and _is_shared(library) else {}


def _reading(get_limit: Callable[[Library], int]) -> Callable[..., int]:
    def read(library: Library) -> int:
        with _lock:
            if not (owed := _debts(library)):
                return get_limit(library)
            lent = _Lent(1)
            lent.owed = owed[library.filepath]
            return lent

    return read


def _setting(set_limit: Callable[[Library, int], Any]) -> Callable[..., Any]:
    def write(library: Library, num_threads: int) -> Any:
        limit = num_threads.owed if isinstance(num_threads, _Lent) else num_threads
        with _lock:
            if not (owed := _debts(library)):
                return set_limit(library, limit)
            owed[library.filepath] = limit
            return None

    return write
