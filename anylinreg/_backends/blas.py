"""Limit BLAS to one thread while our own threads work, and restore its limit whatever happens."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Loan:
    """BLAS's threads, while one caller uses them for work of its own."""

    borrower: int = field(default_factory=threading.get_ident)
    spare: int = 0
    """How many threads the borrower may set to work, besides itself."""
    limits: list[tuple[Any, int]] = field(default_factory=list)
    """Each BLAS library, with the thread limit to restore."""


_current: dict[str, Loan] = {}
"""Holds the one loan. `setdefault` needs no lock, which Ctrl-C or a fork could leave held."""


def blas_threads() -> int:
    """How many threads BLAS would use for a call from this thread."""
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """A scope in which BLAS has one thread, unless another thread controls its limit."""
    return _blas().limit(limits=1) if blas_threads() > 1 else contextlib.nullcontext()


def my_loan() -> Loan | None:
    """The loan, if this thread took it."""
    loan = _current.get("loan")
    return loan if loan and loan.borrower == threading.get_ident() else None


@contextlib.contextmanager
def borrow_threads() -> Iterator[None]:
    """Hold BLAS to one thread. There is one loan at a time: other callers do without.

    Wrap a whole job, not each pass: after any threaded product BLAS's workers spin for a
    while, and would take cores from ours.
    """
    loan = Loan()
    try:
        with contextlib.ExitStack() as limited:
            if _current.setdefault("loan", loan) is loan and (threads := blas_threads()) > 1:
                loan.limits = [(each, each.num_threads) for each in _blas().lib_controllers]
                limited.enter_context(one_blas_thread())
                if blas_threads() == 1:
                    loan.spare = threads - 1
                else:  # another thread controls the limit, and will restore it
                    loan.limits = []
                    limited.close()
            yield
    finally:
        try:
            _end(loan)
        except BaseException:  # Ctrl-C can land here too
            _end(loan)
            raise


def _end(loan: Loan) -> None:
    """Also restores the limits, in case Ctrl-C or a fork kept threadpoolctl from doing so."""
    if _current.get("loan") is loan:
        for library, limit in loan.limits:
            if library.num_threads != limit:
                library.set_num_threads(limit)
        del _current["loan"]


def _after_fork() -> None:
    if loan := _current.get("loan"):
        _end(loan)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
