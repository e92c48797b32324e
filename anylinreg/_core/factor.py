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
from .compressed import Compressed
from .moments import Attempt, Goal, View, assemble, attempt, weight_sums
from .precision import two_sum
from .rows import Rows
from .triangular import triangular
from .views import extreme_view, first_view, next_view, shares_of

T = TypeVar("T")


def compress_strictly(rows: Rows, error: float = 1e-11, *, leftover: bool = True) -> Compressed:
    """Compress for a caller that will not refine: by default to the accuracy of QR.

    `error` bounds the estimate, which is cautious, for float64 results. A caller that will not
    read the `leftover` can spare the work of getting it right.
    """
    goal = Goal(1e-4, 1e-3) if rows.dtype == rows.backend.xp.float32 else Goal(error, 1e-9)
    goal = goal if leftover else Goal(goal.factor, math.inf)
    return in_chunks(lambda some: compress_rows(some, goal), rows)


def compress_rows(rows: Rows, goal: Goal) -> Compressed:
    """Compress each problem. One with NaN or infinity in it is not `usable`."""
    backend = rows.backend
    n, p, _ = rows.sizes
    if n - 1 <= p:
        return _keep_rows(rows)
    # Narrow products pay only where they, and not memory traffic, take the time.
    heavy = p >= 32 and n * p * p >= 1 << 24
    dtype = backend.product_dtype(rows.dtype) if heavy else backend.wide
    view, (close_fit, collinear) = first_view(rows, dtype=dtype, goal=goal)
    if dtype != backend.wide and collinear is not None and backend.surely(collinear):
        dtype = backend.wide
        view, (close_fit, _) = first_view(rows, dtype=dtype, goal=goal)
    if close_fit is not None and not backend.maybe(close_fit):
        view = updated(view, pilot=None)
    first = attempt(rows, view, dtype=dtype, goal=goal)
    unsound = first.rescale | first.recentre | first.rotate
    return backend.mend(unsound, functools.partial(_look_again, goal=goal), rows, first).compressed


def _look_again(rows: Rows, last: Attempt, goal: Goal) -> Attempt:
    backend = rows.backend

    def again(view: View) -> Attempt:
        return attempt(rows, view, dtype=backend.wide, goal=goal)

    def rescale(last: Attempt) -> Attempt:
        view, extreme = extreme_view(rows, last)
        return backend.when(extreme, lambda _: again(view), last)

    last = backend.when(last.rescale, rescale, last)
    last = backend.loop(lambda a: a.recentre, lambda a: again(next_view(a, rotate=False)), last, 3)
    return backend.loop(lambda a: a.rotate, lambda a: again(next_view(a, rotate=True)), last, 3)


@kernel
def _keep_rows(rows: Rows) -> Compressed:
    """With no more rows than columns, the centred rows are their own factor."""
    backend = rows.backend
    xp = backend.xp
    X, y, weights = rows.whole()
    shares = shares_of(backend, weights, y)
    shifts = backend.inner(shares, X), backend.inner(shares, y)
    X, y, _ = rows.whole(shifts)
    offsets = backend.inner(shares, X), backend.inner(shares, y)
    roots = xp.sqrt(shares)

    def centre(values: Array, offset: Array) -> Array:
        if values.shape[-2] == 1:
            return xp.zeros_like(values)
        # Centred rows are dependent. A Householder reflection folds the first into the rest.
        first = roots[..., :1, :]
        pivot = offset + first / (1 + first) * (values[..., :1, :] - offset)
        rest = values[..., 1:, :] - pivot
        rest *= roots[..., 1:, :]
        return rest

    small = triangular(
        backend, centre(X, offsets[0]), centre(y, offsets[1]), xp.zeros_like(offsets[1])
    )
    poison = 0 * xp.sum(0 * xp.concat(offsets, axis=-1), axis=-1, keepdims=True)  # 0, or NaN
    means = two_sum(shifts[0], offsets[0]), two_sum(shifts[1], offsets[1] + poison)
    sums = (None, None, None) if weights is None else weight_sums(backend, weights)
    return assemble(rows, small, means, sums, xp.full_like(poison, backend.eps(backend.wide)))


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
