"""A caller's inputs, checked and in canonical shapes."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, Array, Backend, DType, backend_of, is_array, kernel
from .arrays import as_array, is_plain, require_together
from .design import Design, choose_features, has_null, match
from .errors import counted
from .frames import Table, read_table, require_aligned
from .layout import Feature, Layout
from .rows import Rows


class Problem(NamedTuple):
    rows: Rows
    layout: Layout


def read_problem(
    X: Any,
    y: Any,
    weights: Any = None,
    missing: str = "raise",
    *,
    intercept: bool = True,
    fitted: Layout | None = None,
    home: Backend | None = None,
    allow_empty: bool = False,
    all_levels: bool = False,
) -> Problem:
    """Check everything but the values of X and y, which show in the results of a pass.

    `fitted` is the layout of a model whose columns and levels these data must match.
    With `all_levels`, categories keep levels that do not occur, since later rows may have them.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop"; got {missing!r}.')
    if y is None:
        raise TypeError("y is missing. Pass the targets, or a Compressed in place of X and y.")
    x_table = read_table(X, "X", column_names(fitted))
    y_table = read_table(y, "y", fitted and fitted.target_names)
    w_table = read_table(weights, "weights")
    require_aligned(X=x_table, y=y_table, weights=w_table)
    home = next((home_of(v) for v in (X, y, weights) if v is not None and not is_plain(v)), home)
    y = numeric(y, y_table, "y", home)
    weights = None if weights is None else numeric(weights, w_table, "weights", home)

    if x_table is None:
        X, features = as_array(X, "X", home), None
        shape = tuple(X.shape)
    else:
        shape = table_shape(x_table)
    require_together(X=X if x_table is None else np.empty(0), y=y, weights=weights)
    target_axis = _check_shapes(shape, tuple(y.shape), allow_empty)
    y = y if target_axis else y[..., None]
    weights = weights_column(weights, tuple(y.shape[:-1]))
    if x_table is not None:
        used = _used_rows(x_table, y, weights, missing)
        features = fitted and fitted.features
        features = features or (
            tuple(Feature(c.name, c.levels) for c in x_table.columns)
            if all_levels
            else choose_features(x_table.columns, used, intercept)
        )
        X = design_matrix(x_table, features, used)
    elif len(shape) == 1:
        X = X[:, None]

    named = y_table is not None and y_table.columns[0].name is not None
    layout = Layout(
        feature_axis=len(shape) > 1,
        target_axis=target_axis,
        features=features
        if (features and features[0].name is not None) or len(shape) > 1
        else None,
        target_names=tuple(c.name for c in y_table.columns) if y_table and named else None,
    )
    return Problem(make_rows(X, y, weights, missing == "drop", allow_empty), layout)


def column_names(layout: Layout | None) -> list[Any] | None:
    """The columns that a model needs from a frame, if it was fitted on one."""
    return None if layout is None or layout.features is None else [f.name for f in layout.features]


def home_of(values: Any) -> Backend:
    return backend_of(values) if is_array(values) else NUMPY


def table_shape(table: Table) -> tuple[int, ...]:
    n = len(table.columns[0].values) if table.columns else 0
    flat = table.is_series and table.columns[0].levels is None
    return (n,) if flat else (n, len(table.columns))


def design_matrix(table: Table, features: tuple[Feature, ...], used: np.ndarray | None) -> Design:
    if len(table.columns) != len(features):
        raise ValueError(
            f"X is one series, but the model needs {counted(len(features), 'column')}. Pass a frame."
        )
    columns = [match(column, f, used) for column, f in zip(table.columns, features, strict=True)]
    design = Design(columns, features)
    if not design.shape[1]:
        raise ValueError(
            "X has no columns: each of its categories has a single level. Add a feature."
        )
    return design


def numeric(values: Any, table: Table | None, name: str, home: Backend | None) -> Array:
    """An array, frame or series that must hold numbers alone, as an array."""
    if table is None:
        return as_array(values, name, home)
    for column in table.columns:
        if column.levels is not None:
            raise TypeError(
                f"{name} column {column.name!r} is categorical. Convert it to numbers, such as a 0/1 column for each level."
            )
    if not table.columns:
        raise ValueError(f"{name} has no columns. Select at least one.")
    matrix = Design(table.columns, [Feature(c.name) for c in table.columns])[..., :, :]
    return matrix[:, 0] if table.is_series else matrix


def _check_shapes(x_shape: tuple[int, ...], y_shape: tuple[int, ...], allow_empty: bool) -> bool:
    """Whether y has a target axis. Axes are counted, and never guessed from their sizes."""
    lead = x_shape if len(x_shape) == 1 else x_shape[:-1]
    got = f"X has shape {x_shape} and y has shape {y_shape}"
    if not x_shape or len(y_shape) not in (len(lead), len(lead) + 1):
        raise ValueError(f"{got}. X must be (n,) or (..., n, p), and y (..., n) or (..., n, k).")
    if x_shape[-1] == 0 and len(x_shape) > 1:
        raise ValueError(f"X has no columns: its shape is {x_shape}. Select at least one feature.")
    if y_shape[: len(lead) - 1] != lead[:-1]:
        raise ValueError(f"{got}. Give both the same leading axes, by broadcasting if need be.")
    if y_shape[len(lead) - 1] != lead[-1]:
        raise ValueError(
            f"X has {counted(lead[-1], 'row')} but y has {y_shape[len(lead) - 1]}: {got}. "
            "Give both one row for each observation."
        )
    if lead[-1] == 0 and not allow_empty:
        raise ValueError("X and y have no rows. Check the filter or split that made them.")
    if 0 in lead[:-1] or 0 in y_shape[len(lead) :]:
        raise ValueError(
            f"{got}: there is nothing to fit. Pass at least one problem and one target."
        )
    return len(y_shape) > len(lead)


def weights_column(weights: Array | None, shape: tuple[int, ...]) -> Array | None:
    """Weights of shape (..., n), or (n,) for every problem, as (..., n, 1)."""
    if weights is None:
        return None
    if tuple(weights.shape) not in (shape, shape[-1:]):
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but there must be one for each row: "
            f"shape {shape}."
        )
    return backend_of(weights).xp.broadcast_to(weights, shape)[..., None]


def _used_rows(table: Table, y: Array, weights: Array | None, missing: str) -> np.ndarray | None:
    """The rows that count, for choosing levels. None means all."""
    if all(column.levels is None for column in table.columns):
        return None
    used = None if weights is None else weights[:, 0] != 0
    if missing == "drop":
        used = ~np.isnan(y).any(axis=1) & (True if used is None else used)
        for column in table.columns:
            used &= ~has_null(column)
    return used


def result_dtype(backend: Backend, X: DType, y: DType) -> DType:
    """float32 if X is a float that fits in it and y is no wider float; else the widest float."""
    (x_kind, x_bits), (y_kind, y_bits) = backend.kind(X), backend.kind(y)
    single = x_kind == "float" and x_bits <= 32 and (y_kind == "int" or y_bits <= 32)
    return backend.xp.float32 if single else backend.wide


def make_rows(
    X: Array, y: Array, weights: Array | None, drop: bool, allow_empty: bool = False
) -> Rows:
    """`Rows` from arrays in canonical shapes."""
    backend = backend_of(y)

    def rounding(dtype: DType) -> float:
        kind, bits = backend.kind(dtype)
        return 2.0**-104 if kind == "int" else 2.0**-23 if bits <= 32 else 2.0**-52

    unit, has_zeros = None, False
    if weights is not None and y.shape[-2]:
        unit, extremes = _weight_range(weights)
        has_zeros = _check_weights(backend, weights, extremes, allow_empty)
    return Rows(
        X,
        y,
        weights,
        unit,
        dtype=result_dtype(backend, X.dtype, y.dtype),
        rounding=tuple(map(rounding, X.column_dtypes))
        if isinstance(X, Design)
        else rounding(X.dtype),
        drop_missing=drop,
        has_zero_weights=has_zeros,
        large_integers=(_has_large_integers(backend, X), _has_large_integers(backend, y)),
    )


@kernel
def _weight_range(weights: Array) -> tuple[Array, Array]:
    backend = backend_of(weights)
    xp = backend.xp
    if backend.kind(weights.dtype) == ("int", 1):
        weights = backend.cast(weights, xp.int8)
    least, most = (
        backend.cast(pick(backend.detach(weights), axis=-2, keepdims=True), backend.wide)
        for pick in (xp.min, xp.max)
    )
    return backend.power_of_two(most), xp.stack([xp.min(least), xp.max(most)])


def _check_weights(backend: Backend, weights: Array, extremes: Array, allow_empty: bool) -> bool:
    """Whether any weight may be zero."""
    known = backend.read(extremes)
    if known is None:
        return True
    least, most = known
    if not (least >= 0 and math.isfinite(most)):
        values = backend.to_host(backend.detach(weights))[..., 0].astype(np.float64)
        bad = np.argwhere(~((values >= 0) & np.isfinite(values)))
        value = values[tuple(bad[0])]
        raise ValueError(
            f"weights has {'a negative value' if value < 0 else 'NaN' if np.isnan(value) else 'infinity'} "
            f"at row {bad[0, -1]} ({value}; {counted(len(bad), 'bad weight')} in all). "
            "Weights must be finite and at least 0; use 0 to leave a row out."
        )
    if most == 0 and not allow_empty:
        raise ValueError(
            "weights are all zero, so no rows are left. Give some row a positive weight."
        )
    return bool(least == 0)


def _has_large_integers(backend: Backend, values: Array) -> bool:
    """Whether a sample holds integers, such as timestamps, that a cast would round."""
    kind, bits = backend.kind(values.dtype)
    exact_below = 2 / backend.eps(backend.wide)
    if kind != "int" or 2**bits <= exact_below or not values.shape[-2]:
        return False
    sample = backend.read(values[..., :: max(1, values.shape[-2] // 256), :])
    return sample is None or max(int(sample.max()), -int(sample.min())) > exact_below / 16
