"""How close predictions are to targets: `mse`, `rmse`, `mae` and `r2`."""

from __future__ import annotations

from typing import Any

from .._backends import Array, ArrayLike, backend_of, public
from .._inputs.arrays import home_of, require_together
from .._inputs.categories import numeric
from .._inputs.columns import read_table
from .._inputs.frames import require_aligned
from .._inputs.layout import Layout
from .._inputs.problem import make_rows
from .._inputs.weights import weights_column
from .._matrix.matrix import dense
from .scoring import score_rows


@public
def mse(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int = 0
) -> Array:
    """The mean squared error.

    Parameters
    ----------
    y_true, y_pred : arrays, series or frames of the same shape
        The targets and their predictions.
    weights : array, optional
        One for each row, or of the shape of `y_true`.
    axis : int, default 0
        The axis of the rows.

    Returns
    -------
    array
        Of the shape of `y_true`, without `axis`.

    Raises
    ------
    ValueError
        If the shapes differ, or a row of positive weight has NaN or infinity.

    Examples
    --------
    >>> print(alr.mse([1, 2, 3, 6], [1, 2, 3, 2]).round(3))
    4.0
    """
    return _metric("mse", y_true, y_pred, weights, axis)


@public
def rmse(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int = 0
) -> Array:
    """The root of the mean squared error, which is in the units of y.

    Parameters
    ----------
    y_true, y_pred, weights, axis
        As for `mse`.

    Returns
    -------
    array
        Of the shape of `y_true`, without `axis`.

    Raises
    ------
    ValueError
        If the shapes differ, or a row of positive weight has NaN or infinity.

    Examples
    --------
    >>> print(alr.rmse([1, 2, 3, 6], [1, 2, 3, 2]).round(3))
    2.0
    """
    return _metric("rmse", y_true, y_pred, weights, axis)


@public
def mae(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int = 0
) -> Array:
    """The mean absolute error.

    Parameters
    ----------
    y_true, y_pred, weights, axis
        As for `mse`.

    Returns
    -------
    array
        Of the shape of `y_true`, without `axis`.

    Raises
    ------
    ValueError
        If the shapes differ, or a row of positive weight has NaN or infinity.

    Examples
    --------
    >>> print(alr.mae([1, 2, 3, 6], [1, 2, 3, 2]).round(3))
    1.0
    """
    return _metric("mae", y_true, y_pred, weights, axis)


@public
def r2(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None, axis: int = 0
) -> Array:
    """R², the coefficient of determination: `1 - mse / variance of y_true`.

    Parameters
    ----------
    y_true, y_pred, weights, axis
        As for `mse`.

    Returns
    -------
    array
        Of the shape of `y_true`, without `axis`.

    Raises
    ------
    ValueError
        If the shapes differ, or a row of positive weight has NaN or infinity.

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


def _metric(metric: str, y_true: Any, y_pred: Any, weights: Any, axis: int) -> Array:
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

    shape = tuple(y_true.shape)
    if shape != tuple(y_pred.shape):
        raise ValueError(
            f"y_true has shape {shape} and y_pred has shape {tuple(y_pred.shape)}. Reshape one "
            "to match: broadcasting would compare rows that do not belong together."
        )
    if axis not in range(-len(shape), len(shape)):
        raise ValueError(f"axis must be one of the axes of y_true, of shape {shape}; got {axis}.")
    if 0 in shape:
        raise ValueError(f"y_true has no rows or no columns: its shape is {shape}.")

    backend = backend_of(y_true)
    xp = backend.xp
    axis %= len(shape)
    # A last axis after the rows is the targets, unless each value has a weight of its own.
    by_value = weights is not None and tuple(weights.shape) == shape
    target_axis = axis == len(shape) - 2 and not by_value
    if not target_axis:
        y_true, y_pred = (xp.moveaxis(v, axis, -1)[..., None] for v in (y_true, y_pred))
        weights = xp.moveaxis(weights, axis, -1) if by_value else weights
    weights = None if weights is None else weights_column(weights, tuple(y_true.shape[:-1]))
    layout = Layout(target_axis, target_axis)
    rows = make_rows(dense(y_pred), dense(y_true), weights, drop=False)
    return layout.per_target(score_rows(metric, rows, None, layout, ("y_pred", "y_true")))
