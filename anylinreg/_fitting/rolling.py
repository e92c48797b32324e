"""`fit_rolling`: one fit for the window that ends at each row."""

from __future__ import annotations

import numbers
from functools import partial

from .._backends import ArrayLike, maybe, public
from .._errors import counted, warn
from .._inputs.by_feature import Bounds, ByFeature
from .._inputs.options import Missing
from .._model.model import LinearModel
from .._solvers.windows import solve_windows
from .request import read_request


@public
def fit_rolling(
    X: ArrayLike,
    y: ArrayLike,
    window: int | None,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike = 0,
    l2: ArrayLike = 0,
    scale_penalty: bool = False,
    penalty_weights: ByFeature | None = None,
    bounds: Bounds | None = None,
    missing: Missing = "raise",
    min_rows: int | None = None,
    progress: bool = False,
) -> LinearModel:
    """Fit the window of rows that ends at each row.

    Parameters
    ----------
    X : array or frame of shape (n,) or (n, p)
    y : array, series or frame of shape (n,) or (n, k)
    window : int or None
        The number of rows in a window. None takes all rows so far.
    weights, fit_intercept, l1, l2, scale_penalty, penalty_weights, bounds, missing
        As for `fit`.
    min_rows : int, optional
        A window with fewer rows that count gives NaN. By default the whole window or, with
        `window=None`, one row for each parameter.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    LinearModel
        Its first axis has length n. Entry i has seen no row after row i.

    Raises
    ------
    ValueError, TypeError
        If the input is bad, or is traced by `jit` or `vmap`.

    Warns
    -----
    RankWarning
        Once, if some windows are degenerate. `model.rank` shows which.
    UserWarning
        If no window has enough rows.

    Examples
    --------
    >>> alr.fit_rolling([0, 1, 2, 3], [0, 1, 4, 9], window=2).coef
    array([nan,  1.,  3.,  5.])
    """
    request = read_request(
        X, y, weights, fit_intercept, 0, 0, scale_penalty, missing, penalty_weights, bounds
    )
    rows = request.require_single("fit_rolling")
    n, p, _ = rows.sizes
    request = request.for_each_of(n, l1, l2)
    request.require_values("fit_rolling")
    for name, value in (("window", window), ("min_rows", min_rows)):
        if value is not None and not (isinstance(value, numbers.Integral) and value >= 1):
            raise ValueError(f"{name} must be a positive number of rows, or None; got {value!r}.")
    least = int(min_rows or window or p + fit_intercept)
    if window is not None and least > window:
        raise ValueError(f"min_rows={least} is more than window={window}. Lower it.")

    solve = partial(solve_windows, window=min(int(window or n), n), least=least, progress=progress)
    solution = rows.backend.call_opaque(solve, rows, request.objective, gradient="fit_rolling")
    model = request.model(solution, "window")
    if not maybe(solution.attempted):
        _warn_of_no_window(n, least, int(rows.backend.to_host(solution.n_rows).max()))
    return model


def _warn_of_no_window(n: int, least: int, most: int) -> None:
    cause = f"the data have only {counted(n, 'row')}"
    if n >= least:
        cause = f"missing values or zero weights leave at most {most} in any"
    warn(
        f"Every fit is NaN: a window needs {counted(least, 'row')}, and {cause}. Pass a lower "
        "min_rows.",
        UserWarning,
    )
