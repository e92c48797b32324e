"""The warnings and errors that are particular to this package."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from ._backends import Backend
from ._memory import free_memory

_PACKAGE = str(Path(__file__).parent / "_")[:-1]  # with the trailing separator

UNCHECKED_BYTES = 1 << 25
"""Smaller work takes too little time to repay reading the limits on memory."""

NO_ROWS = (
    "No rows are left: each has a missing value or zero weight. Fill the gaps, or leave out the "
    "emptiest columns."
)


class RankWarning(UserWarning):
    """The columns of X do not determine the coefficients. The message names those involved.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=alr.RankWarning):
    ...     alr.fit([[1, 1], [2, 2], [3, 3]], [2, 4, 6]).coef.round(6)
    array([1., 1.])
    """


class ConvergenceWarning(UserWarning):
    """An iterative solver stopped before it reached the minimum, or Huber's scale collapsed.

    Examples
    --------
    >>> import warnings
    >>> solver = alr.GradientDescent(learning_rate=0.001, max_epochs=5)
    >>> with warnings.catch_warnings(action="ignore", category=alr.ConvergenceWarning):
    ...     print(alr.fit([0, 1, 2], [1, 3, 5], solver=solver).converged)
    False
    """


class DivergenceError(ArithmeticError):
    """A descent blew up, as it does when the learning rate is too large.

    Parameters
    ----------
    message : str
    history : History, optional
        The descent so far.
    stable_rate : float, optional
        The largest learning rate that is sure not to diverge on these data. Both this and
        `history` are attributes of the error.

    Examples
    --------
    >>> try:
    ...     alr.fit([0, 1, 2], [1, 3, 5], solver=alr.GradientDescent(learning_rate=1))
    ... except alr.DivergenceError as error:
    ...     print(round(error.stable_rate, 2))
    0.42
    """

    def __init__(
        self, message: str, history: object = None, stable_rate: float | None = None
    ) -> None:
        super().__init__(message)
        self.history, self.stable_rate = history, stable_rate


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into the package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


def listed(items: Sequence[object], most: int = 12) -> str:
    """Items for a message, cut short if there are many."""
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def require_memory(backend: Backend, size: int, purpose: str, remedy: str) -> None:
    """Refuse work that needs `size` bytes more than the process can have.

    The system would grant the memory and then kill the process. A GPU's allocator fails
    at once by itself.
    """
    if size < UNCHECKED_BYTES or not backend.on_host:
        return
    free = free_memory()
    if size > free:
        raise MemoryError(
            f"{purpose} needs about {size / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB is free. "
            f"{remedy}"
        )
