"""Compress rows: one Gram matrix if that is accurate enough, and further passes if not.

Each further pass looks at the rows through what the last one learnt. It measures them from
their mean, subtracts a pilot fit from y, and if need be turns X onto its principal axes.
There the columns are nearly orthogonal, so squaring them loses nothing, and the factor is as
good as a QR decomposition's at the price of matrix products.
"""

import math
from collections.abc import Callable
from typing import TypeVar

from .._backends import Array, Backend, DType, kernel, tree_map, updated
from .compressed import Compressed
from .moments import Attempt, Goal, View, assemble, attempt, summation_noise, weight_sums
from .precision import snap, two_sum
from .rows import Rows
from .triangular import triangular

T = TypeVar("T")

_TALL = 1 << 13
"""From this many rows on, a close look at a sample costs nothing."""


def compress_strictly(rows: Rows, error: float = 1e-11) -> Compressed:
    """Compress for a caller that will not refine: by default to the accuracy of QR.

    `error` bounds the estimate, which is cautious, for float64 results.
    """
    goal = Goal(1e-4, 1e-3) if rows.dtype == rows.backend.xp.float32 else Goal(error, 1e-9)
    return in_chunks(lambda some: compress_rows(some, goal), rows)


def compress_rows(rows: Rows, goal: Goal) -> Compressed:
    """Compress each problem. One with NaN or infinity in it gets a `y_mean` of NaN."""
    backend = rows.backend
    n, p, _ = rows.sizes
    if n - 1 <= p:
        return _keep_rows(rows)
    # Narrow products pay only where they, and not memory traffic, take the time.
    dtype = backend.product_dtype(rows.dtype) if p >= 32 and n * p * p >= 1 << 24 else backend.wide

    view, wants_pilot = _first_view(rows, dtype=dtype, goal=goal)
    if view.pilot is not None and not backend.maybe(wants_pilot):
        view = updated(view, pilot=None)

    def again(view: View) -> Attempt:
        return attempt(rows, view, dtype=backend.wide, goal=goal)

    def rescale(last: Attempt) -> Attempt:
        view, extreme = _extreme_view(rows, last)
        return backend.when(extreme, lambda _: again(view), last)

    last = attempt(rows, view, dtype=dtype, goal=goal)
    last = backend.when(last.rescale, rescale, last)
    last = backend.loop(
        lambda a: a.recentre, lambda a: again(_next_view(a.compressed, a, rotate=False)), last, 3
    )
    last = backend.loop(
        lambda a: a.rotate, lambda a: again(_next_view(a.compressed, a, rotate=True)), last, 3
    )
    return last.compressed


def _shares(backend: Backend, weights: Array | None, like: Array) -> Array:
    """Weights that sum to 1, as a column."""
    if weights is None:
        return backend.full((*like.shape[:-1], 1), 1 / like.shape[-2], like.dtype)
    return weights / backend.nonzero(backend.xp.sum(weights, axis=-2, keepdims=True))


@kernel
def _first_view(rows: Rows, *, dtype: DType, goal: Goal) -> tuple[View, Array | None]:
    """A view from a sample of the rows, and whether its pilot fit is worth subtracting."""
    backend = rows.backend
    xp = backend.xp
    n, p, _ = rows.sizes
    with_pilot = n >= max(2 * _TALL, 64 * p) and goal.leftover < math.inf
    X, y, weights = rows.sample(256 + 2 * p * with_pilot).whole()
    shares = _shares(backend, weights, y)

    def centre(values: Array) -> tuple[Array, Array | None]:
        shift, deviations = backend.inner(shares, values), None
        if n >= _TALL:
            shift = shift + backend.inner(shares, values - shift)  # exact for a constant column
            deviations = values - shift
            # A round shift keeps sums of dummies and counts exact, and 0 costs nothing.
            spread = backend.inner(shares, xp.abs(deviations))
            big = backend.power_of_two(1.5 * spread) * (1.5 / backend.eps(backend.wide))
            shift = xp.where(spread > 0, snap(shift, big), shift)
        return backend.cast(backend.cast(shift, dtype), backend.wide), deviations

    (x_shift, X), (y_shift, y) = centre(X), centre(y)
    if not with_pilot:
        return View(x_shift, y_shift), None
    X, y = X * xp.sqrt(shares), y * xp.sqrt(shares)
    pilot = _pilot(backend, X, y, dtype)
    # Subtracting the explained sum of squares cancels when the fit is close.
    closeness = math.sqrt(64 * summation_noise(backend, dtype, 4096) / goal.leftover)
    close = backend.column_norms(y - X @ pilot) < closeness * backend.column_norms(y)
    return View(x_shift, y_shift, pilot), close


def _pilot(backend: Backend, X: Array, y: Array, dtype: DType) -> Array:
    """Rough coefficients, exact in `dtype`, with just enough ridge to keep them tame."""
    p = X.shape[-1]
    scale = backend.nonzero(backend.column_norms(X))
    X = X / scale
    ridge = backend.eps(dtype) * max(1024, 8 * p) * backend.eye(p, X.dtype)
    inverse = backend.invert_upper(backend.cholesky(backend.inner(X, X) + ridge))
    pilot = backend.cast(inverse @ (inverse.mT @ backend.inner(X, y)) / scale.mT, dtype)
    return backend.cast(backend.xp.where(backend.xp.isfinite(pilot), pilot, 0.0), X.dtype)


@kernel
def _extreme_view(rows: Rows, last: Attempt) -> tuple[View, Array]:
    """A view that scales each column by its largest value, and whether one is needed."""
    backend = rows.backend
    xp = backend.xp
    x_most, y_most = rows.fold(
        lambda block: tuple(xp.max(xp.abs(v), axis=-2, keepdims=True) for v in block[:2]),
        xp.maximum,
        backend.wide,
        rows.plan(backend.wide),
    )
    most = xp.concat([x_most, y_most], axis=-1)
    faint = xp.any((most > 0) & (most < backend.tiny(rows.dtype) ** 0.2), axis=-1, keepdims=True)
    overflowed = xp.isnan(last.compressed.y_mean[0][..., :1])
    extreme = (faint | overflowed) & xp.all(xp.isfinite(most), axis=-1, keepdims=True)
    x_scale, y_scale = backend.power_of_two(x_most), backend.power_of_two(y_most)
    return View(xp.zeros_like(x_most), xp.zeros_like(y_most), None, x_scale, y_scale), extreme


@kernel
def _next_view(compressed: Compressed, last: Attempt, *, rotate: bool) -> View:
    backend = compressed.backend
    xp = backend.xp
    x_scale, rotation = last.x_scale, None
    if rotate:
        scaled = compressed.factor / backend.nonzero(x_scale)
        rotation = backend.svd(xp.where(xp.isfinite(scaled), scaled, 0.0))[2].mT
    else:
        x_scale = backend.nonzero(x_scale)
    pilot = _pilot(backend, compressed.factor, compressed.targets, backend.wide)
    x_shift, y_shift = compressed.x_mean[0], compressed.y_mean[0]
    return View(x_shift, y_shift, pilot, x_scale, backend.nonzero(last.y_scale), rotation)


@kernel
def _keep_rows(rows: Rows) -> Compressed:
    """With no more rows than columns, the centred rows are their own factor."""
    backend = rows.backend
    xp = backend.xp
    X, y, weights = rows.whole()
    shares = _shares(backend, weights, y)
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
