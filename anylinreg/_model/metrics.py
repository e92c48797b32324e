"""How close predictions are to targets: `mse`, `rmse`, `mae` and `r2`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._backends import Array, ArrayLike, backend_of, is_dask, public, updated
from .._backends.dask import reduce_blocks
from .._compress.compressed import Compressed, is_empty
from .._errors import NO_ROWS
from .._inputs.arrays import home_of, require_together
from .._inputs.categories import numeric
from .._inputs.columns import read_table
from .._inputs.frames import require_aligned
from .._inputs.layout import Layout
from .._inputs.problem import Problem, make_rows
from .._inputs.weights import weights_column
from .._matrix.matrix import dense
from .scoring import compress_errors, score_compressed_errors, score_rows

_NAMES = "y_pred", "y_true"


@public
def mse(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int | None = None
) -> Array:
    """The mean squared error.

    Parameters
    ----------
    y_true, y_pred : arrays, series or frames
        The targets and their predictions, in memory or in Dask. `y_pred` may have more leading
        axes, as from a path or a stack of layers. `y_true` then lacks them, or has them of size 1.
    weights : array, optional
        One for each row, or of the shape of `y_true`.
    axis : int, optional
        The axis of `y_true` that has the rows. By default it is the first of (n,) or (n, k).

    Returns
    -------
    array
        Of the shape of `y_pred`, without the rows.

    Raises
    ------
    ValueError
        If the shapes do not match or leave the rows in doubt, or a row that counts is not finite.

    Examples
    --------
    >>> print(alr.mse([1, 2, 3, 6], [1, 2, 3, 2]).round(3))
    4.0
    """
    return _metric("mse", y_true, y_pred, weights, axis)


@public
def rmse(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int | None = None
) -> Array:
    """The root of the mean squared error, which is in the units of y.

    Parameters
    ----------
    y_true, y_pred, weights, axis
        As for `mse`.

    Returns
    -------
    array
        Of the shape of `y_pred`, without the rows.

    Raises
    ------
    ValueError
        If the shapes do not match or leave the rows in doubt, or a row that counts is not finite.

    Examples
    --------
    >>> print(alr.rmse([1, 2, 3, 6], [1, 2, 3, 2]).round(3))
    2.0
    """
    return _metric("rmse", y_true, y_pred, weights, axis)


@public
def mae(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int | None = None
) -> Array:
    """The mean absolute error.

    Parameters
    ----------
    y_true, y_pred, weights, axis
        As for `mse`.

    Returns
    -------
    array
        Of the shape of `y_pred`, without the rows.

    Raises
    ------
    ValueError
        If the shapes do not match or leave the rows in doubt, or a row that counts is not finite.

    Examples
    --------
    >>> print(alr.mae([1, 2, 3, 6], [1, 2, 3, 2]).round(3))
    1.0
    """
    return _metric("mae", y_true, y_pred, weights, axis)


@public
def r2(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int | None = None
) -> Array:
    """R², the coefficient of determination: `1 - mse / variance of y_true`.

    Parameters
    ----------
    y_true, y_pred, weights, axis
        As for `mse`.

    Returns
    -------
    array
        Of the shape of `y_pred`, without the rows.

    Raises
    ------
    ValueError
        If the shapes do not match or leave the rows in doubt, or a row that counts is not finite.

    Warns
    -----
    RuntimeWarning
        If a target is constant. Its R² is NaN.

    Examples
    --------
    >>> print(alr.r2([1, 2, 3, 6], [1, 2, 3, 2]).round(3))
    -0.143
    """
    return _metric("r2", y_true, y_pred, weights, axis)


def _metric(metric: str, y_true: Any, y_pred: Any, weights: Any, axis: int | None) -> Array:
    if is_dask(y_true) or is_dask(y_pred):
        return _of_blocks(metric, y_true, y_pred, weights, axis)
    rows, layout = _read(y_true, y_pred, weights, axis)
    return layout.per_target(score_rows(metric, rows, None, layout, _NAMES))


def _of_blocks(metric: str, y_true: Any, y_pred: Any, weights: Any, axis: int | None) -> Array:
    if axis not in (None, 0):
        raise ValueError("The rows of Dask data are their first axis. Leave axis out.")
    if np.ndim(y_pred) > np.ndim(y_true):
        raise ValueError(
            "y_pred has more axes than y_true. Dask data take one prediction at a time, of the "
            "shape of y_true."
        )
    given = {"y_true": y_true, "y_pred": y_pred, "weights": weights}
    (sums,) = reduce_blocks(_compress_block, operator.add, given)
    if sums is None or is_empty(sums):
        raise ValueError(NO_ROWS)
    return sums.layout.per_target(score_compressed_errors(metric, sums))


def _compress_block(y_true: Any, y_pred: Any, weights: Any) -> Compressed:
    rows, layout = _read(y_true, y_pred, weights, 0, allow_empty=True)
    return updated(compress_errors(rows, layout, _NAMES), layout=layout)


def _read(
    y_true: Any, y_pred: Any, weights: Any, axis: int | None, allow_empty: bool = False
) -> Problem:
    """The predictions take the place of X."""
    given = {"y_true": y_true, "y_pred": y_pred} | ({} if weights is None else {"weights": weights})
    tables = {name: read_table(values, name) for name, values in given.items()}
    require_aligned(**{name: table and table.pandas_index for name, table in tables.items()})
    true, pred = tables["y_true"], tables["y_pred"]
    if true and pred and not pred.is_series:
        names = [column.name for column in true.columns]
        if set(names) == {column.name for column in pred.columns}:
            tables["y_pred"] = read_table(y_pred, "y_pred", names)
    home = home_of(*given.values())
    arrays = {name: numeric(values, tables[name], name, home) for name, values in given.items()}
    require_together(**arrays)
    y_true, y_pred, weights = arrays["y_true"], arrays["y_pred"], arrays.get("weights")

    shape, axis = tuple(y_pred.shape), _axis_of_rows(tuple(y_true.shape), tuple(y_pred.shape), axis)
    if 0 in shape:
        raise ValueError(f"y_true has no rows or no columns: its shape is {shape}.")

    backend = backend_of(y_true)
    xp = backend.xp
    by_value = weights is not None and tuple(weights.shape) == tuple(y_true.shape)
    if tuple(y_true.shape) != shape:
        y_true = xp.broadcast_to(y_true, shape)
        weights = xp.broadcast_to(weights, shape) if by_value else weights
    # A last axis after the rows is the targets, unless each value has a weight of its own.
    target_axis = axis == len(shape) - 2 and not by_value
    if not target_axis:
        y_true, y_pred = (xp.moveaxis(v, axis, -1)[..., None] for v in (y_true, y_pred))
        weights = xp.moveaxis(weights, axis, -1) if by_value else weights
    weights = None if weights is None else weights_column(weights, tuple(y_true.shape[:-1]))
    layout = Layout(target_axis, target_axis)
    return Problem(make_rows(dense(y_pred), dense(y_true), weights, False, allow_empty), layout)


def _axis_of_rows(true: tuple[int, ...], pred: tuple[int, ...], axis: int | None) -> int:
    """Among those of the predictions."""
    shared = 0
    while true != pred and shared < len(true) - 1 and true[shared] == 1:
        shared += 1
    own = true[shared:]
    if len(true) > len(pred) or pred[len(pred) - len(own) :] != own or own == (1,) != pred:
        raise ValueError(
            f"y_true has shape {true} and y_pred has shape {pred}. Reshape one to match: "
            "broadcasting would compare rows that do not belong together."
        )
    if axis is None and len(own) > 2:
        raise ValueError(
            f"y_true has shape {true}, so it is not clear which axis has the rows. Pass axis=-2 "
            "for (..., rows, targets); or pass one y_true for all the leading axes of y_pred."
        )
    axis = shared if axis is None else axis
    if axis not in range(-len(true), len(true)) or axis % len(true) < shared:
        raise ValueError(f"axis must be one of the axes of y_true, of shape {true}; got {axis}.")
    return axis % len(true) + len(pred) - len(true)
