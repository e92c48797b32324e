"""`fit_cv`: choose a penalty by how well it predicts rows that the fit did not see."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any, Literal

import numpy as np

from .._backends import (
    STATIC,
    Array,
    ArrayLike,
    DType,
    backend_of,
    kernel,
    public,
    record,
)
from .._compress.compressed import Compressed
from .._compress.parts import moved_axis
from .._cross_validation.banded import search_bands
from .._cross_validation.compressed import DEFAULT_FOLDS, read_compressed_folds
from .._cross_validation.scores import Tuning, score_grid, to_compare
from .._cross_validation.splits import (
    Splits,
    Splitter,
    each_left_out,
    is_leave_one_out,
    read_splits,
)
from .._errors import warn
from .._fitting.request import Options, Request, read_request
from .._inputs.by_feature import Bounds, ByFeature, read_bands
from .._inputs.layout import Layout, per_problem
from .._inputs.options import Missing, read_grid_or_auto, split_penalties
from .._matrix.precision import Pair
from .._model.model import LinearModel
from .._objective.penalty import Objective
from .._solvers.choose import Data
from .._solvers.solution import Solution


@record
class CrossValidation:
    """The result of `fit_cv`.

    Attributes
    ----------
    model : LinearModel
        The fit of all rows at the best penalty.
    best : array of shape (...), or (..., k) with `per_target`
        The penalty with the least error, for each problem. With `bands`, those are its first axis.
    grid : array of shape (g,), or (g, bands)
        The penalties that were tried.
    errors : array of shape (g, ...) or (g, ..., k)
        The weighted mean squared error over all held-out rows, by grid value, problem and target.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(60, 20, noise=5)
    >>> result = alr.fit_cv(X, y, l2=[0.001, 1, 1000])
    >>> print(result.best, result.grid[result.errors.argmin()], result.model.l2)
    1.0 1.0 1.0
    """

    model: LinearModel
    best: Array
    grid: Array
    errors: Array
    _name: str = field(default="l2", metadata=STATIC)


@public
def fit_cv(
    X: ArrayLike | Compressed | Sequence[Compressed],
    y: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike | Literal["auto"] = 0,
    l2: ArrayLike | Literal["auto"] | None = None,
    scale_penalty: bool = False,
    penalty_weights: ByFeature | None = None,
    bounds: Bounds | None = None,
    missing: Missing = "raise",
    folds: int | ArrayLike | Splitter | Iterable[Any] | Literal["loo"] = DEFAULT_FOLDS,
    shuffle: bool = False,
    seed: int = 0,
    per_target: bool = False,
    bands: ArrayLike | Mapping[Hashable, Iterable[Hashable]] | None = None,
    progress: bool = False,
) -> CrossValidation:
    """Cross-validate a grid of `l1` or of `l2`, and fit all rows at the best value.

    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n,) or (..., n, p), or str, or Compressed
        The features; or a formula, with the frame as y. Each problem along the leading axes gets
        its own penalty. In place of X and y you can pass `compress_stream(chunks, folds=k)`, or a
        list with a `Compressed` for each fold.
    y : array, series or frame of shape (..., n) or (..., n, k)
    l1, l2 : float, list of shape (g,) or "auto"
        One is the grid, and the other a number. "auto" takes a grid from the data. With neither
        given, `l2` is "auto".
    weights, fit_intercept, scale_penalty, penalty_weights, bounds, missing
        As for `fit`.
    folds : int, array of shape (n,), splitter, iterable or "loo", default 5
        A number of contiguous blocks; a fold label for each row; an object with `split`, such as
        scikit-learn's `TimeSeriesSplit`; `(train, test)` pairs of row positions; or "loo", to
        leave out one row at a time. For Dask data, the number of runs of blocks.
    shuffle : bool, default False
        If `folds` is a number, assign the rows to them at random.
    seed : int, default 0
        The seed of that shuffle.
    per_target : bool, default False
        Choose a penalty for each target, and not one for their mean error.
    bands : array of shape (p,) or dict, optional
        For a banded ridge, which has an `l2` for each group of columns: a label for each column, or
        a dict with a list of the names of each band's columns. Bands are in the order of the sorted
        labels, or of the dict. The lightest band takes its penalty from the grid.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    CrossValidation

    Raises
    ------
    ValueError, TypeError
        If the input is bad, or is traced by `jit`, `vmap` or `grad`; or if missing values and zero
        weights leave fewer than two folds with any rows.

    Warns
    -----
    UserWarning
        If the best value is at the edge of your grid; with `per_target`, if it is the smallest
        for most targets.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(200, coef=[3, 0, 0, -2])
    >>> alr.fit_cv(X, y, l1="auto").model.coef.round().tolist()[::3]
    [3.0, -2.0]
    """
    name, others = split_penalties(l1, 0 if l2 is None else l2)
    if name is None and l2 is not None:
        raise ValueError('fit_cv needs a grid: pass a list of values, or "auto", as l1 or as l2.')
    name = name or "l2"
    grid = read_grid_or_auto({"l1": l1, "l2": "auto" if l2 is None else l2}[name], name)
    options = Options(
        weights, fit_intercept, *others, scale_penalty, penalty_weights, bounds, missing
    )
    stack = read_compressed_folds(X, y, options, folds, shuffle)
    if stack is None:
        request = read_request(X, y, options, share=bands is None, iterative=True)
        splits, parts = _read_splits(request, name, folds, shuffle, seed, X, y), None
    else:
        request = read_request(stack, None, options._replace(weights=None))
        assert isinstance(request.data, Compressed)
        splits, parts = each_left_out(stack.batch[0]), moved_axis(request.data, 0, -3)
        request = request._replace(data=request.data.sum())
    request.require_features("fit_cv")
    request.require_values("fit_cv")
    search = Tuning(request, name, grid, splits, progress, parts=parts)
    backend, arguments = request.backend, (request.data, request.objective)

    if bands is None:
        solve = partial(_search, search, per_target)
        solution, best, values, errors = backend.call_opaque(solve, *arguments, gradient="fit_cv")
        strength, request = best, request.with_penalty(name, best)
    else:
        codes = read_bands(bands, request.layout, request.sizes[0])
        _require_ridge(search)
        banded = partial(search_bands, search, codes, per_target)
        solution, strength, ratios, values, errors = backend.call_opaque(
            banded, *arguments, gradient="fit_cv"
        )
        request = _with_bands(request.with_penalty(name, strength), codes, ratios)
        best = backend.xp.moveaxis(strength * ratios, -2, 0)[..., None, :]
    model = request.model(solution)
    if grid is not None:
        at_edge = _warn_of_targets_at_edge if per_target else _warn_at_edge
        at_edge(name, backend.to_host(strength), grid)
    shape = partial(_shaped, layout=request.layout, per_target=per_target, dtype=request.data.dtype)
    best, errors = backend.call(shape, best, errors)
    return CrossValidation(model, best, values, errors, name)


def _read_splits(
    request: Request, name: str, folds: Any, shuffle: bool, seed: int, X: Any, y: Any
) -> Splits | None:
    """None to leave one row out at a time, by leverages. That is exact only for a ridge with no l1,
    bounds or scale_penalty."""
    rows, penalty = request.require_rows("fit_cv"), request.objective.penalty
    request.require_values("fit_cv")
    leave_one = (isinstance(folds, str) and folds == "loo") or is_leave_one_out(folds)
    by_leverages = name == "l2" and not penalty.kinked and not penalty.scaled
    if leave_one and by_leverages:
        return None
    splits = read_splits(rows.sizes[0] if leave_one else folds, rows, shuffle, seed, X, y)
    return None if by_leverages and splits.leaves_one_out else splits


def _require_ridge(search: Tuning) -> None:
    if search.name == "l1" or search.request.objective.penalty.l1 is not None:
        raise ValueError("bands are for a ridge. Leave l1 out.")
    if search.grid is not None and not search.grid.all():
        raise ValueError("With bands, each value of l2 must be positive. Leave 0 out.")


def _with_bands(request: Request, codes: np.ndarray, ratios: Array) -> Request:
    """Its model reports the ratios as `penalty_weights`."""
    backend, given = request.backend, request.objective.penalty.weights
    weights = backend.xp.take(ratios, backend.from_host(codes), axis=-2).mT
    return request.with_penalty("weights", weights if given is None else weights * given)


@kernel
def _shaped(best: Array, errors: Array, *, layout: Layout, per_target: bool, dtype: DType) -> Pair:
    backend = backend_of(best)
    errors = layout.per_target(
        backend.cast(backend.xp.moveaxis(errors, -2, 0), dtype)[..., None, :]
    )
    return layout.per_target(best) if per_target else per_problem(best), errors


def _search(
    search: Tuning, per_target: bool, data: Data, objective: Objective
) -> tuple[Solution, Array, Array, Array]:
    """The fit at the best penalty, that penalty, the grid and its errors, (..., g, k)."""
    backend, sharing = data.backend, search.request.sharing
    grid, errors, solve, _ = score_grid(search, data, objective)
    errors = errors if sharing is None else sharing.unfold(errors)
    known = to_compare(errors, per_target)
    best = backend.from_host(grid[known.argmin(axis=-2, keepdims=True)], backend.widest_float)
    solution = solve(
        objective.with_penalty(**{search.name: best if sharing is None else sharing.fold(best)})
    )
    return solution, best, backend.from_host(grid, backend.widest_float), errors


def _warn_of_targets_at_edge(name: str, best: np.ndarray, grid: np.ndarray) -> None:
    """A target that is all noise wants the heaviest penalty of any grid, and a few of many will
    want the lightest."""
    least, count = grid.min(), int((best == grid.min()).sum())
    if 0 < least < grid.max() and 2 * count > best.size:
        which = "all targets" if count == best.size else f"{count} of the {best.size} targets"
        warn(
            f"The best {name} of {which}, {least:.3g}, is at the edge of the grid. "
            f'Add smaller values, or pass {name}="auto".',
            UserWarning,
        )


def _warn_at_edge(name: str, best: np.ndarray, grid: np.ndarray) -> None:
    least, most = grid.min(), grid.max()
    for edge, way in ((least, "smaller"), (most, "larger")):
        if count := int((best == edge).sum()) * (edge > 0 and least < most):
            which = f" of {count} of the {best.size} problems" if best.size > 1 else ""
            warn(
                f"The best {name}{which}, {edge:.3g}, is at the edge of the grid. Add {way} "
                f'values, or pass {name}="auto".',
                UserWarning,
            )
