"""`fit_path`: a whole grid of penalties at once."""

from __future__ import annotations

import math
from functools import partial
from typing import Literal

import numpy as np

from .._backends import ArrayLike, public
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._cross_validation.grids import grid_of_all
from .._cross_validation.iterative import sparse_grid
from .._effects.absorb import has_effects, remove_effects, with_effects
from .._errors import require_memory
from .._fitting.by_target import solve_by_target
from .._fitting.request import Options, Request, read_request
from .._inputs.by_feature import Bounds, ByFeature
from .._inputs.options import Missing, RowLabels, read_grid_or_auto, split_penalties
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._solvers.choose import as_path, solve_path
from .._solvers.iterative.centred import centred_rows, is_too_wide


@public
def fit_path(
    X: ArrayLike | Compressed,
    y: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike | Literal["auto"] = 0,
    l2: ArrayLike | Literal["auto"] = 0,
    scale_penalty: bool = False,
    penalty_weights: ByFeature | None = None,
    bounds: Bounds | None = None,
    missing: Missing = "raise",
    absorb: RowLabels | None = None,
    progress: bool = False,
) -> LinearModel:
    """Fit for each value in a grid of `l1` or of `l2`, at little more than the cost of one.

    Parameters
    ----------
    X, y
        As for `fit`. You can pass a `Compressed` in place of both.
    l1, l2 : float, list of shape (g,) or "auto", default 0
        One is the grid, in any order, and the other a number. "auto" takes an ascending grid from
        the data, which is then the `l1` or `l2` of the result.
    weights, fit_intercept, scale_penalty, penalty_weights, bounds, missing, absorb
        As for `fit`.
    progress : bool, default False
        Show a bar while a lasso path runs.

    Returns
    -------
    LinearModel
        Its first axis follows the grid: `path[i]` is the fit for value i, and
        `path.score(X_val, y_val)` compares them all.

    Raises
    ------
    ValueError, TypeError
        If the input is bad, or there is not exactly one grid.

    Warns
    -----
    RankWarning
        If the grid has a 0, and the columns are dependent.

    Examples
    --------
    >>> alr.fit_path([0, 1, 2, 3], [1, 3, 5, 7], l2=[0, 1.25, 3.75]).coef
    array([2. , 1. , 0.5])
    """
    name, others = split_penalties(l1, l2)
    if name is None:
        raise ValueError(
            'fit_path needs a grid: pass a list of values, or "auto", as l1 or as l2. For one '
            "value, use fit."
        )
    grid = read_grid_or_auto({"l1": l1, "l2": l2}[name], name)
    options = Options(
        weights, fit_intercept, *others, scale_penalty, penalty_weights, bounds, missing
    )
    read = partial(read_request, by_target=True)
    if has_effects(X, y, absorb):
        request, effects = remove_effects(X, y, absorb, options, read)
        return with_effects(_fit_path(request, name, grid, progress), effects)
    request = read(X, y, options, share=True, iterative=True)
    return _fit_path(request, name, grid, progress)


def _fit_path(request: Request, name: str, grid: np.ndarray | None, progress: bool) -> LinearModel:
    request.require_features("fit_path")
    compressed = None
    if grid is None:
        request.require_values('fit_path with "auto"')
        grid, compressed = request.backend.call(_automatic_grid, request, name)
    backend, (p, k), batch = request.backend, request.sizes, request.data.batch
    size = 24 * len(grid) * p * k * math.prod(batch)
    remedy = "Use a shorter grid, or fit_cv, which keeps no path."
    require_memory(backend, size, f"A path of {len(grid)} fits", remedy)
    path = partial(solve_path, name=name, grid=grid, progress=progress, compressed=compressed)
    solve = partial(backend.call_opaque, path, gradient="fit_path")
    solution = solve_by_target(solve, request.data, request.objective, is_path=True)
    return request.with_penalty(name, as_path(grid, request.data)).model(solution)


def _automatic_grid(request: Request, name: str) -> tuple[np.ndarray, Compressed | None]:
    """And the statistics that it came from, if they serve the path too."""
    data, objective = request.backend.detached((request.data, request.objective))
    by_target = objective.penalty.by_target
    if by_target:
        weights = data.backend.xp.mean(objective.penalty.weights, axis=0, keepdims=True)
        objective = objective.with_penalty(weights=weights)
    if isinstance(data, Rows) and is_too_wide(data):
        centred = centred_rows(data, objective)
        request.require_valid(centred.totals.usable)
        return sparse_grid(centred, objective, name).values, None
    compressed = data if isinstance(data, Compressed) else compress_strictly(data)
    request.require_valid(compressed.usable)
    return grid_of_all(compressed, objective, name), None if by_target else compressed
