"""A caller's inputs, checked and in canonical shapes."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, DType, backend_of, is_array
from .._errors import counted, listed
from .._matrix.batches import unshared, with_batch
from .._matrix.elementary import as_column
from .._matrix.matrix import Dense, Matrix, dense
from .._matrix.rows import Rows
from .arrays import as_array, as_sparse, home_of, require_together
from .categories import (
    choose_features,
    design_matrix,
    dropped_levels,
    numeric,
    used_rows,
    without_dropped_levels,
)
from .columns import Table, read_table
from .formulas.design import read_formula
from .frames import column_names_of, labels_in, named_column, require_aligned, without_columns
from .layout import DroppedLevels, Layout
from .nonfinite import require_no_hidden_nulls
from .weights import check_weights, weights_column, without_missing

_NO_ROWS = "X and y have no rows. Check the filter or split that made them."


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
    share: bool = False,
    reserved: Sequence[Hashable] = (),
    predicting: bool = False,
) -> Problem:
    """Check everything but the values of X and y, which show in the results of a pass.

    `fitted` is the layout of a model whose columns and levels these data must match.
    With `all_levels`, categories keep levels that do not occur, since later rows may have them.
    With `share`, X and the weights keep their leading axes of size 1: see `unshared`.
    The dot of a formula does not stand for the `reserved` columns.
    When `predicting`, a level that only dropped rows of the fit had is a missing value.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop"; got {missing!r}.')
    x_table = y_table = w_table = formula = None
    drop = missing == "drop"
    dropped: DroppedLevels = {}
    if not (is_array(X) and is_array(y) and weights is None):
        reserved = [*reserved, weights] if isinstance(weights, str) else reserved
        X, (weights,) = named_columns(X, y, fitted, weights=weights)
        w_table, home = read_table(weights, "weights"), home_of(X, y, weights) or home
        if weights is not None:
            weights = numeric(weights, w_table, "weights", home)
            weights = without_missing(weights) if drop else weights
        excused = fitted.dropped_levels if fitted and predicting else {}
        if isinstance(X, str) or (fitted and fitted.formula and y is None):
            text, data = (X, y) if isinstance(X, str) else (None, X)
            given: Any = (fitted and fitted.formula) or text
            x_table, y_table, formula, dropped = read_formula(
                given,
                data,
                None if weights is None else backend_of(weights).to_host(weights) != 0,
                drop,
                reserved=reserved,
                allow_empty=allow_empty or fitted is not None,
                all_levels=all_levels,
                excused=excused,
            )
            intercept = intercept and formula.intercept
        elif y is None:
            raise TypeError("y is missing. Pass the targets, or a Compressed in place of X and y.")
        else:
            x_table = read_features(X, fitted, predicting) if fitted else read_table(X, "X")
            y_table = read_table(y, "y", fitted.target_names if fitted else None)
        tables = {"X": x_table, "y": y_table, "weights": w_table}
        require_aligned(**{name: table and table.pandas_index for name, table in tables.items()})
        if (
            x_table and y_table and not (x_table.shape[0] or y_table.shape[0] or allow_empty)
        ):  # its dtypes may be anything
            raise ValueError(_NO_ROWS)
    y = numeric(y, y_table, "y", home) if y_table else as_array(y, "y", home)
    matrix = None if x_table or type(X) is np.ndarray else as_sparse(X)
    X = matrix.like.values if matrix else None if x_table else as_array(X, "X", home)
    if not (type(X) is type(y) is np.ndarray and weights is None):
        require_together(X=np.empty(0) if X is None else X, y=y, weights=weights)

    shape = x_table.shape if x_table else tuple((matrix or X).shape)
    target_axis = _check_shapes((shape[0], 1) if formula else shape, tuple(y.shape), allow_empty)
    y = y if target_axis else as_column(y)
    if len(shape) > 2:
        y, weights = _with_all_problems(shape[:-2], y, weights)
    elif weights is not None:
        weights = weights_column(weights, tuple(y.shape[:-1]))
    features = None
    if x_table is None:
        X = matrix or dense(as_column(X) if len(shape) == 1 else X)
    else:
        used = used_rows(x_table, y, weights, drop)
        dropped = dropped if formula else dropped_levels(x_table.columns, used)
        features = (fitted and fitted.features) or choose_features(
            x_table, used, intercept, all_levels
        )
        X = design_matrix(x_table, features, used)
        if not drop:
            require_no_hidden_nulls(X, features, used)
        X = X.compact()
        features = features if x_table.names or len(shape) > 1 else None
    target_names = y_table.names if y_table else None
    layout = Layout(len(shape) > 1, target_axis, features, target_names, formula, dropped)
    rows = make_rows(X, dense(y), weights, drop, allow_empty)
    return Problem(rows if share or len(shape) < 3 else unshared(rows), layout)


def _with_all_problems(
    lead: tuple[int, ...], y: Array, weights: Array | None
) -> tuple[Array, Array | None]:
    """y along every leading axis. The weights, as a column, keep those that they share."""
    batch = np.broadcast_shapes(lead, y.shape[:-2])
    if weights is not None:
        own = tuple(weights.shape[:-1]) if weights.ndim == y.ndim - 1 else (1,) * len(batch)
        if all(a == b or 1 in (a, b) for a, b in zip(own, batch, strict=True)):
            batch = np.broadcast_shapes(batch, own)
        else:
            own = batch
        weights = weights_column(weights, (*own, y.shape[-2]))
    return with_batch(batch, y), weights


def read_features(X: Any, fitted: Layout, predicting: bool = True) -> Table | None:
    """The columns that a model needs, if X is a frame or a series."""
    if is_array(X):
        return None
    excused = fitted.dropped_levels if predicting else {}
    if fitted.formula is not None and column_names_of(X):
        return read_formula(fitted.formula, X, None, drop=True, targets=False, excused=excused).X
    features = fitted.features or ()
    categorical = {feature.name for feature in features if feature.levels is not None}
    table = read_table(X, "X", [feature.name for feature in features] or None, categorical)
    if table is None or not excused:
        return table
    return table._replace(columns=[without_dropped_levels(c, excused) for c in table.columns])


def named_columns(
    X: Any, y: Any, fitted: Layout | None = None, **options: Any
) -> tuple[Any, list[Any]]:
    """Look up the options that name a column of the frame, or several. Those leave the features."""
    frame, found = y if isinstance(X, str) else X, []
    taken: list[Any] = []
    for option, value in options.items():
        names = names_in(frame, value)
        if isinstance(value, str) and not names:
            columns = column_names_of(frame)
            has = f"its columns are {listed(columns, 30)}" if columns else "X is not a frame"
            raise ValueError(
                f"{option}={value!r} is not a column: {has}. Pass a name, or a value for each row."
            )
        if names:
            series = [labels_in(frame, name) for name in _as_list(value)]
            value, taken = series if series[1:] else series[0], taken + names
        found.append(value)
    by_name = isinstance(X, str) or (fitted is not None and fitted.features is not None)
    return without_columns(X, list(dict.fromkeys(taken))) if taken and not by_name else X, found


def names_in(frame: Any, *options: Any) -> list[Hashable]:
    """The columns that some options name. A list may also hold a label for each row."""
    found: list[Hashable] = []
    for names in map(_as_list, options):
        columns = column_names_of(frame) if names and isinstance(names[0], str) else []
        if len(names) <= len(columns) and all(isinstance(name, Hashable) for name in names):
            own = [named_column(name, columns) for name in names]
            found += [] if None in own else own
    return found


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _check_shapes(x_shape: tuple[int, ...], y_shape: tuple[int, ...], allow_empty: bool) -> bool:
    """Whether y has a target axis. Axes are counted, and never guessed from their sizes."""
    lead = x_shape if len(x_shape) == 1 else x_shape[:-1]

    def got() -> str:
        return f"X has shape {x_shape} and y has shape {y_shape}"

    def hint() -> str:
        if len(x_shape) > 2 and y_shape[:1] == lead[-1:]:
            return (
                f" For all problems to share this y, pass y[{', '.join(['None'] * len(lead[1:]))}]."
            )
        return " If its rows are the features, pass X.T." * (x_shape[1:] == y_shape[:1] != ())

    if not x_shape or len(y_shape) not in (len(lead), len(lead) + 1):
        raise ValueError(
            f"{got()}. X must be (n,) or (..., n, p), and y (..., n) or (..., n, k).{hint()}"
        )
    if x_shape[-1] == 0 and len(x_shape) > 1:
        raise ValueError(f"X has no columns: its shape is {x_shape}. Select at least one feature.")
    if lead[:-1] and any(
        a != b and 1 not in (a, b) for a, b in zip(lead[:-1], y_shape, strict=False)
    ):
        raise ValueError(
            f"{got()}. Give both the same leading axes, or an axis of size 1 to share.{hint()}"
        )
    if y_shape[len(lead) - 1] != lead[-1]:
        raise ValueError(
            f"X has {counted(lead[-1], 'row')} but y has {y_shape[len(lead) - 1]}: {got()}. "
            f"Give both one row for each observation.{hint()}"
        )
    if lead[-1] == 0 and not allow_empty:
        raise ValueError(_NO_ROWS)
    if 0 in lead[:-1] or 0 in y_shape[: len(lead) - 1] + y_shape[len(lead) :]:
        raise ValueError(
            f"{got()}: there is nothing to fit. Pass at least one problem and one target."
        )
    return len(y_shape) > len(lead)


def result_dtype(backend: Backend, X: DType, y: DType) -> DType:
    """float32 if X is a float that fits in it and y is no wider float; else the widest float."""
    (x_kind, x_bits), (y_kind, y_bits) = backend.kind(X), backend.kind(y)
    single = x_kind == "float" and x_bits <= 32 and (y_kind == "int" or y_bits <= 32)
    return backend.xp.float32 if single else backend.widest_float


def make_rows(
    X: Matrix, y: Dense, weights: Array | None, drop: bool, allow_empty: bool = False
) -> Rows:
    """`Rows` from matrices, and from weights as a column."""
    backend, unit, has_zeros = y.backend, None, False
    if weights is not None and y.shape[-2]:
        unit, has_zeros = check_weights(weights, allow_empty)
    single = result_dtype(backend, X.dtype, y.dtype) == backend.xp.float32
    return Rows(X, y, weights, unit, single, drop, has_zeros)
