"""`fit_rolling`: one fit for the window that ends at each row."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._backends import ArrayLike, maybe, public, tree_map, updated
from .._errors import counted, warn
from .._fitting.report import shape_model
from .._fitting.request import Options, read_request
from .._inputs.by_feature import Bounds, ByFeature
from .._inputs.frames import pandas_index
from .._inputs.labels import Labels, by_column, factorize, name_of, read_column, require_clean_text
from .._inputs.layout import Layout
from .._inputs.options import Missing
from .._inputs.problem import named_columns, names_in
from .._inputs.times import read_times
from .._inputs.windows import Windows, read_windows
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._model.origin import Origin
from .._objective.penalty import Objective
from .._solvers.solution import keeps_statistics
from .._windows.solve import has_small_factors, solve_windows


@public
def fit_rolling(
    X: ArrayLike,
    y: ArrayLike,
    window: float | timedelta | np.timedelta64 | None,
    *,
    times: ArrayLike | None = None,
    groups: ArrayLike | None = None,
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
    X : array or frame of shape (n,) or (n, p), or str
        The features; or a formula, with the frame as y.
    y : array, series or frame of shape (n,) or (n, k)
    window : int, timedelta or None
        The number of rows in a window. With `times`, its span: a timedelta of Python, NumPy or
        pandas, or a number if the times are numbers. None gives an expanding window.
    times : array, index or series of shape (n,), or str, optional
        Dates or numbers, in ascending order within each group; or the name of their column. The
        window of a row at time t holds the rows in `(t - window, t]`, and so also later rows with
        the same time.
    groups : array, list or series of shape (n,), or str, optional
        As for `fit_groups`. A window holds only rows of its own group. Groups may be interleaved.
    weights, fit_intercept, l1, l2, scale_penalty, penalty_weights, bounds, missing
        As for `fit`.
    min_rows : int, optional
        A window with fewer rows than this gives NaN. Dropped and zero-weight rows are not counted.
        By default it is `window`; with `times` or `window=None`, the number of parameters.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    LinearModel
        Its first axis has length n. Entry i is the window of row i, and has seen no later
        row or, with `times`, no later time.

    Raises
    ------
    ValueError, TypeError
        If the input is bad, or is traced by `jit` or `vmap`; if a time or a label is missing; or
        if times are out of order.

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
    >>> alr.fit_rolling([0, 1, 2, 3], [0, 1, 4, 9], window=5, times=[0, 1, 8, 9]).coef
    array([nan,  1., nan,  5.])
    """
    options = Options(weights, fit_intercept, 0, 0, scale_penalty, penalty_weights, bounds, missing)
    reserved = names_in(y, times, groups)
    X, (times, groups) = named_columns(X, y, times=times, groups=groups)
    request = read_request(X, y, options, reserved=reserved)
    rows = request.require_single("fit_rolling")
    n, p, _ = rows.sizes
    request = request.for_each_of(n, l1, l2)
    request.require_values("fit_rolling")
    index = pandas_index(X, y)
    labels = Labels(np.zeros(1), np.zeros(n, np.intp))
    if groups is not None:
        labels = factorize(groups, "groups", n, index)
        require_clean_text(groups, labels, "groups", n)
    stamps = None if times is None else read_times(times, n, index)
    parameters = p + request.objective.intercept
    windows = read_windows(window, min_rows, parameters, stamps, labels, index)

    statistics = has_small_factors(rows)
    solve = partial(solve_windows, windows=windows, statistics=statistics, progress=progress)
    solution = rows.backend.call_opaque(solve, rows, request.objective, gradient="fit_rolling")
    model = request.model(solution, "window")
    if not maybe(solution.attempted):
        _warn_of_no_window(windows, int(rows.backend.to_host(solution.n_rows).max()))

    names, columns = ((), ()) if groups is None else by_column(groups, labels)
    ends = _row_labels(index, n, names) if stamps is None else [(name_of(times, "time"), stamps)]
    named = [(name, column[labels.codes]) for name, column in zip(names, columns, strict=True)]
    names, columns = zip(*named, *ends, strict=True)
    origin = Origin("window", names, columns)
    if not statistics and keeps_statistics(rows, n):
        given = tree_map(rows.backend.detach, (rows, request.objective))
        kept = copy.deepcopy(given)  # the caller may change its own
        refit = _Series(*kept, windows, request.layout)
        origin = Origin("window", names, columns, refit, np.arange(n))
    return updated(model, _origin=origin)


@dataclass(eq=False)
class _Series:
    """What is needed to fit the windows again."""

    rows: Rows
    objective: Objective
    windows: Windows
    layout: Layout

    @cached_property
    def model(self) -> LinearModel:
        rows, solve = self.rows, partial(solve_windows, windows=self.windows, statistics=True)
        solution = rows.backend.call_opaque(solve, rows, self.objective, gradient="fit_rolling")
        shape = partial(shape_model, layout=self.layout, single=rows.single)
        return rows.backend.call(shape, solution, self.objective)[0]

    def only(self, entries: np.ndarray) -> tuple[_Series, np.ndarray]:
        kept, windows, places = self.windows.only(entries)
        rows = self.rows.backend.call(self.rows.gather, kept)
        return _Series(rows, self.objective.of_problems(kept), windows, self.layout), places


def _row_labels(index: Any, n: int, taken: tuple[Hashable, ...]) -> list[tuple[Hashable, Any]]:
    """The levels of a pandas index whose names are not `taken`, or else the row numbers."""
    found: list[tuple[Hashable, Any]] = []
    for j in range(0 if index is None else index.nlevels):
        level = index.get_level_values(j)
        values, null = read_column(level.array, "The index", n, None)
        unnamed = "time" if values.dtype.kind == "M" else "row"
        name = name_of(level, f"{unnamed} {j}" if index.nlevels > 1 else unnamed)
        if name not in taken:
            found.append((name, np.array(level if null.any() else values)))
    return found or [("row", np.arange(n))]


def _warn_of_no_window(windows: Windows, most: int) -> None:
    n, least, longest = len(windows.order), windows.least, (windows.stops - windows.starts).max()
    if n < least:
        cause = f"the data have only {counted(n, 'row')}"
    elif longest < least:
        cause = f"the times or groups put at most {longest} in any"
    else:
        cause = f"missing values or zero weights leave at most {most} in any"
    warn(
        f"Every fit is NaN: a window needs {counted(least, 'row')}, and {cause}. Pass a lower "
        "min_rows.",
        UserWarning,
    )
