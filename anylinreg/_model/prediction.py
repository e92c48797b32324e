"""`X @ coef + intercept`, a block of rows at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .._backends import Array, DType, backend_of, kernel, leaves, tree_map, updated
from .._compress.totals import Line
from .._inputs.layout import Layout
from .._inputs.problem import result_dtype
from .._matrix.matrix import Dense, Matrix
from .._matrix.operator import times
from .._matrix.rows import Rows
from .anchor import Anchor, from_anchor


@kernel
def predict(
    coef: Array,
    intercept: Array,
    anchor: Anchor | None,
    X: Matrix,
    *,
    layout: Layout,
    has_rows: bool,
) -> Array:
    """Of a model's `coef` and `intercept`, for X (..., m, p). All in the caller's shapes but X."""
    backend = backend_of(coef)
    integers = backend.kind(X.dtype)[0] == "int"
    result = coef.dtype if integers else result_dtype(backend, X.dtype, coef.dtype)
    dtype = backend.widest_float if integers else backend.product_dtype(result)
    line: Line = layout.canonical_coef(coef), layout.canonical_per_target(intercept)
    origin, level, offset = from_anchor(line, anchor, dtype)
    coef = backend.cast(line[0], dtype)
    level = backend.cast(offset if level is None else level + offset, dtype)
    on_block = partial(_predict_block, coef, level, origin, result)
    problems = max(math.prod(X.shape[:-2]), 1 if origin is None else math.prod(origin.shape[:-2]))
    columns = max(math.ceil(X.width), 1)
    width = problems * columns + math.prod(level.shape)
    rows = max(64 if origin is None else 1, backend.block_bytes // (4 * width))
    rows = max(rows, X.shape[-1]) if X.is_sparse else rows  # each block reads all of coef
    with backend.sharing(width * X.shape[-2] // 4, X.shape[-1]):
        prediction = on_block(X) if X.shape[-2] <= rows else backend.map_rows(on_block, [X], rows)
    return layout.per_row(prediction) if has_rows else layout.per_target(prediction)


def _predict_block(
    coef: Array, level: Array, origin: Array | None, result: DType, X: Matrix
) -> Array:
    backend = backend_of(coef)
    block = X.load(origin, coef.dtype)
    return backend.cast(times(block, coef) + level, result)


def predict_each(
    coef: Array, intercept: Array, anchor: Anchor | None, X: Matrix, entries: Array, layout: Layout
) -> Array:
    """Each row of X by its own entry of a model."""

    def of_rows(model: tuple[Array, Array, Anchor | None], X: Dense) -> Array:
        found = predict(*model, X, layout=layout, has_rows=False)
        return found if layout.target_axis else found[:, None]

    return layout.per_row(_by_own_entry(of_rows, (coef, intercept, anchor), [X], entries))


def residuals_each(rows: Rows, line: Line, anchor: Anchor | None, entries: Array) -> Array:
    """(n, k): that of each row from its own entry of a model."""

    def of_rows(model: tuple[Line, Anchor | None], X: Dense, y: Dense) -> Array:
        return residuals(updated(rows, X=X, y=y), *model, None)[:, 0, :]

    return _by_own_entry(of_rows, (line, anchor), [rows.X, rows.y], entries)


def _by_own_entry(
    fn: Callable[..., Array], model: Any, data: list[Matrix], entries: Array
) -> Array:
    """`fn(model, *data)`, with each row as a problem of its own beside its entry of the model.

    `entries` is a column. Where it is -1, the result is NaN.
    """
    backend, (count, *shape) = backend_of(entries), leaves(model)[0].shape

    def on_block(own: Array, *blocks: Matrix) -> Array:
        picked = tree_map(lambda stack: backend.xp.take(stack, own[:, 0] % count, axis=0), model)
        alone = (tree_map(lambda values: values[:, None, :], block.dense()) for block in blocks)
        return backend.xp.where(own < 0, math.nan, fn(picked, *alone))

    rows = max(1, backend.block_bytes // (16 * (math.prod(shape) + 1)))
    return backend.map_rows(on_block, [entries, *data], rows)


@kernel
def residuals(rows: Rows, line: Line, anchor: Anchor | None, effects: Array | None) -> Array:
    """(..., n, k). X and y are both measured from the anchor, in the widest float."""
    backend = rows.backend
    x, y, offset = from_anchor(line, anchor, backend.widest_float)
    coef = backend.cast(line[0], backend.widest_float)
    found = rows.map(
        lambda block: block.y - offset - block.times(coef), (x, y), rows.blocking(tall=False)
    )
    single = rows.single and line[0].dtype == backend.xp.float32
    return backend.cast(
        found if effects is None else found - effects,
        backend.xp.float32 if single else backend.widest_float,
    )
