"""Compress rows: one Gram matrix if that is accurate enough, and further passes if not.

Each further pass looks at the rows through what the last one learnt. It measures them from
their mean, subtracts a pilot fit from y, and if need be turns X onto its principal axes.
There the columns are nearly orthogonal, so squaring them loses nothing, and the factor is as
good as a QR decomposition's at the price of matrix products.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

from .._backends import Array, kernel, tree_map, updated
from .._matrix.precision import two_sum
from .._matrix.rows import Block, Rows
from .._matrix.triangular import triangular
from .._model.penalty import Options
from .compressed import Compressed
from .moments import Attempt, Goal, View, assemble, attempt, weight_sums
from .preconditioning import extreme_view, first_view, next_view

T = TypeVar("T")


def compress_strictly(rows: Rows, error: float = 1e-11, *, leftover: bool = True) -> Compressed:
    """Compress for a caller that will not refine: by default to the accuracy of QR.

    `error` bounds the estimate, which is cautious, for float64 results. A caller that will not
    read the `leftover` can spare the work of getting it right.
    """
    goal = Goal(1e-4, 1e-3) if rows.dtype == rows.backend.xp.float32 else Goal(error, 1e-9)
    goal = goal if leftover else Goal(goal.factor, math.inf)
    return in_chunks(lambda some: compress_rows(some, goal), rows)


def is_wide(rows: Rows) -> bool:
    """Whether the centred rows are no more than the columns, and so are their own factor."""
    n, p, _ = rows.sizes
    return n - 1 <= p


def compress_rows(rows: Rows, goal: Goal) -> Compressed:
    """Compress each problem. One with NaN or infinity in it is not `usable`."""
    return _keep_rows(rows) if is_wide(rows) else factor_rows(rows, goal).compressed


def factor_rows(rows: Rows, goal: Goal, ridge: Options | None = None) -> Attempt:
    """The last pass over tall rows. With a `ridge` in the factor, none may rotate."""
    backend, (n, p, _) = rows.backend, rows.sizes
    # Narrow products pay only where they, and not memory traffic, take the time.
    heavy = p >= 32 and n * p * p >= 1 << 24
    dtype = backend.product_dtype(rows.dtype) if heavy else backend.wide
    view, (close_fit, collinear) = first_view(rows, dtype=dtype, goal=goal)
    if dtype != backend.wide and collinear is not None and backend.surely(collinear):
        dtype = backend.wide
    if close_fit is not None and not backend.maybe(close_fit):
        view = updated(view, pilot=None)
    first = attempt(rows, view, ridge, dtype=dtype, goal=goal)
    look_again = functools.partial(_look_again, goal=goal, ridge=ridge)
    return backend.apply_where(
        first.rescale | first.recentre | first.rotate, look_again, rows, first
    )


def _look_again(rows: Rows, last: Attempt, goal: Goal, ridge: Options | None) -> Attempt:
    backend = rows.backend

    def again(view: View) -> Attempt:
        return attempt(rows, view, ridge, dtype=backend.wide, goal=goal)

    def rescale(last: Attempt) -> Attempt:
        view, extreme = extreme_view(rows, last)
        return backend.when(extreme, lambda _: again(view), last)

    def recentre(last: Attempt) -> Attempt:
        return again(next_view(last, subtract_fit=ridge is None, rotate=False))

    def rotate(last: Attempt) -> Attempt:
        return again(next_view(last, subtract_fit=True, rotate=True))

    last = backend.when(last.rescale, rescale, last)
    last = backend.loop(lambda last: last.recentre, recentre, last, 3)
    return last if ridge else backend.loop(lambda last: last.rotate, rotate, last, 3)


@kernel
def _keep_rows(rows: Rows) -> Compressed:
    """Centred rows are dependent. A Householder reflection folds the first into the rest."""
    backend = rows.backend
    xp, wide, blocking = backend.xp, backend.wide, rows.blocking(backend.wide, tall=False)

    def means_from(origins: tuple[Array | None, Array | None]) -> tuple[Array, ...]:
        def sums(block: Block) -> tuple[Array, ...]:
            weights = block.weights_or_ones() / rows.sizes[0]
            parts = (backend.inner(weights, values) for values in block[:2])
            return *parts, xp.sum(weights, axis=-2, keepdims=True)

        *totals, weight = rows.total(sums, wide, blocking, origins)
        return *(total / backend.safe_divisor(weight) for total in totals), weight * rows.sizes[0]

    x_shift, y_shift, weight = means_from((None, None))
    offsets = means_from((x_shift, y_shift))[:2]
    head = rows.take(slice(1)).whole((x_shift, y_shift))
    first = xp.sqrt(head.weights_or_ones() / backend.safe_divisor(weight))
    pivots = [
        mean + first / (1 + first) * (row - mean)
        for row, mean in zip(head[:2], offsets, strict=True)
    ]

    def centre(X: Array, y: Array, weights: Array | None) -> tuple[Array, ...]:
        block = rows.load(X, y, weights, wide, (x_shift, y_shift))
        weights = block.weights_or_ones()
        roots = xp.sqrt(weights / backend.safe_divisor(weight))
        return (block.X - pivots[0]) * roots, (block.y - pivots[1]) * roots, weights

    X, y, weights = backend.map_rows(centre, (rows.X, rows.y, rows.weights), blocking.rows)
    X, y = (v[..., 1:, :] if rows.sizes[0] > 1 else xp.zeros_like(v) for v in (X, y))
    small = triangular(backend, X, y, xp.zeros_like(y_shift))
    poison = 0 * xp.sum(0 * xp.concat(offsets, axis=-1), axis=-1, keepdims=True)  # 0, or NaN
    means = two_sum(x_shift, offsets[0]), two_sum(y_shift, offsets[1] + poison)
    sums = (None, None, None) if head.weights is None else weight_sums(backend, weights)
    return assemble(rows, small, means, sums, xp.full_like(poison, backend.eps(wide)))


def in_chunks(solve: Callable[[Rows], T], rows: Rows) -> T:
    """Solve a batch a few problems at a time, so that they stay in cache through every pass."""
    backend = rows.backend
    size = rows.batch[0] if rows.batch else 1
    chunks = min(size, math.ceil(rows.values * 8 / backend.batch_bytes))
    step = math.ceil(size / max(chunks, 1))

    def solve_from(start: int) -> T:
        return solve(tree_map(lambda array: array[start : min(start + step, size), ...], rows))

    with rows.sharing():
        if chunks <= 1:
            return solve(rows)
        results = list(backend.map(solve_from, range(0, size, step)))
    return tree_map(lambda *parts: backend.xp.concat(parts, axis=0), *results)
