"""`fit_path`: a whole grid of penalties at once."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from .._backends import ArrayLike, public
from .._compress.compressed import Compressed
from .._effects.absorb import has_effects, remove_effects, with_effects
from .._errors import require_memory
from .._fitting.request import Options, Request, read_request
from .._inputs.by_feature import Bounds, ByFeature
from .._inputs.options import Missing, RowLabels, read_grid, split_penalties
from .._model.model import LinearModel
from .._solvers.choose import as_path, solve_path


@public
def fit_path(
    X: ArrayLike | Compressed,
    y: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike = 0,
    l2: ArrayLike = 0,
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
    l1, l2 : float or list of shape (g,), default 0
        One is the grid, in any order. The other is a number.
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
            "fit_path needs a grid: pass a list of values as l1 or as l2. For one value, use fit."
        )
    grid = read_grid({"l1": l1, "l2": l2}[name], name)
    options = Options(
        weights, fit_intercept, *others, scale_penalty, penalty_weights, bounds, missing
    )
    if has_effects(X, y, absorb):
        request, effects = remove_effects(X, y, absorb, options)
        return with_effects(_fit_path(request, name, grid, progress), effects)
    request = read_request(X, y, options, share=True, iterative=True)
    return _fit_path(request, name, grid, progress)


def _fit_path(request: Request, name: str, grid: np.ndarray, progress: bool) -> LinearModel:
    request.require_features("fit_path")
    backend, (p, k), batch = request.backend, request.sizes, request.data.batch
    size = 24 * len(grid) * p * k * math.prod(batch)
    remedy = "Use a shorter grid, or fit_cv, which keeps no path."
    require_memory(backend, size, f"A path of {len(grid)} fits", remedy)
    solve = partial(solve_path, name=name, grid=grid, progress=progress)
    solution = backend.call_opaque(solve, request.data, request.objective, gradient="fit_path")
    return request.with_penalty(name, as_path(grid, request.data)).model(solution)
