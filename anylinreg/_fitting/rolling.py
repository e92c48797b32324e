"""`fit_rolling`: one fit for the window that ends at each row."""

import numbers
from typing import Any

from .._backends import public
from .._errors import counted, warn
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._model.penalty import Options
from .._solvers.solution import Solution
from .._solvers.windows import solve_windows
from .request import read_request


@public
def fit_rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = 0,
    scale_penalty: bool = False,
    missing: str = "raise",
    min_rows: int | None = None,
    progress: bool = False,
) -> LinearModel:
    """Fit the last `window` rows at each row; with `window=None`, all rows so far.

    Entry i of the model sees no row after i. It is NaN if its window has fewer than `min_rows`
    rows that count: by default the whole window or, when expanding, one for each parameter.
    The options are those of `fit`.
    """
    request = read_request(X, y, weights, fit_intercept, l1, l2, scale_penalty, missing)
    rows = request.require_single("fit_rolling")
    request.require_values("fit_rolling")
    n, p, _ = rows.sizes
    for name, value in (("window", window), ("min_rows", min_rows)):
        if value is not None and not (isinstance(value, numbers.Integral) and value >= 1):
            raise ValueError(f"{name} must be a positive number of rows, or None; got {value!r}.")
    least = int(min_rows or window or p + fit_intercept)
    if window is not None and least > window:
        raise ValueError(f"min_rows={least} is more than window={window}. Lower it.")

    def solve(rows: Rows, options: Options) -> Solution:
        with rows.sharing():
            return solve_windows(rows, options, min(int(window or n), n), least, progress)

    solution = rows.backend.call_opaque(solve, rows, request.options, gradient="fit_rolling")
    model = request.iterated_model(solution, "window")
    if not rows.backend.maybe(solution.attempted()):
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
