"""`X @ coef + intercept`, a block of rows at a time."""

import math
from functools import partial

from .._backends import Array, DType, backend_of, kernel, tree_map, updated
from .._compress.totals import Line
from .._inputs.layout import Layout
from .._inputs.problem import result_dtype
from .._matrix.matrix import Matrix
from .._matrix.operator import times
from .._matrix.rows import Rows
from .._matrix.sparse import Sparse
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
    dtype = backend.wide if integers else backend.product_dtype(result)
    line: Line = layout.canonical_coef(coef), layout.canonical_per_target(intercept)
    origin, level, offset = from_anchor(line, anchor, dtype)
    coef = backend.cast(line[0], dtype)
    level = backend.cast(offset if level is None else level + offset, dtype)
    on_block = partial(_predict_block, coef, level, origin, result)
    problems = max(math.prod(X.shape[:-2]), 1 if origin is None else math.prod(origin.shape[:-2]))
    columns = int(X.width) + 1 if isinstance(X, Sparse) else X.shape[-1]
    width = problems * columns + math.prod(level.shape)
    rows = max(64 if origin is None else 1, backend.block_bytes // (4 * width))
    rows = max(rows, X.shape[-1]) if isinstance(X, Sparse) else rows  # each block reads all of coef
    with backend.sharing(width * X.shape[-2] // 4, X.shape[-1]):
        prediction = on_block(X) if X.shape[-2] <= rows else backend.map_rows(on_block, [X], rows)
    return layout.per_row(prediction) if has_rows else layout.per_target(prediction)


def _predict_block(
    coef: Array, level: Array, origin: Array | None, result: DType, X: Matrix
) -> Array:
    backend = backend_of(coef)
    block = (X if isinstance(X, Sparse) else X.dense()).load(origin, coef.dtype)
    return backend.cast(times(block, coef) + level, result)


def predict_each(
    coef: Array, intercept: Array, anchor: Anchor | None, X: Matrix, entries: Array, layout: Layout
) -> Array:
    """Each row of X by its own entry of a model, or NaN where that is -1. `entries` is a column."""
    backend = backend_of(coef)

    def on_block(block: Matrix, own: Array) -> Array:
        places = own[:, 0] % coef.shape[0]
        picked = tree_map(
            lambda stack: backend.xp.take(stack, places, axis=0), (coef, intercept, anchor)
        )
        rows = block.dense()
        rows = updated(rows, values=rows.values[:, None, :])
        found = predict(*picked, rows, layout=layout, has_rows=False)
        return backend.xp.where(own < 0, math.nan, found if layout.target_axis else found[:, None])

    rows = max(1, backend.block_bytes // (16 * (math.prod(coef.shape[1:]) + 1)))
    return layout.per_row(backend.map_rows(on_block, [X, entries], rows))


@kernel
def residuals(rows: Rows, line: Line, anchor: Anchor | None, effects: Array | None) -> Array:
    """(..., n, k). X and y are both measured from the anchor, in the widest float."""
    backend = rows.backend
    x, y, offset = from_anchor(line, anchor, backend.wide)
    coef = backend.cast(line[0], backend.wide)
    found = rows.map(
        lambda block: block.y - offset - block.times(coef), (x, y), rows.blocking(tall=False)
    )
    single = rows.single and line[0].dtype == backend.xp.float32
    return backend.cast(
        found if effects is None else found - effects,
        backend.xp.float32 if single else backend.wide,
    )
