"""One pass over the rows: sums of products, and the Cholesky factor of their covariance."""

import math
from typing import NamedTuple

from .._backends import Array, Backend, DType, kernel, record, tree_map
from .._matrix.precision import Pair, root, two_sum
from .._matrix.rows import Block, Rows
from .._matrix.triangular import amplification_of, invert_patched, triangular
from .._model.penalty import Options
from .compressed import Compressed


@record
class View:
    """The coordinates in which a pass sees the rows. Good ones make its sums accurate.

    A row x becomes `(x - x_shift) / x_scale @ rotation`, and its target becomes
    `(y - y_shift - (x - x_shift) @ pilot) / y_scale`. None skips a step.
    """

    x_shift: Array
    y_shift: Array
    pilot: Array | None = None
    x_scale: Array | None = None
    y_scale: Array | None = None
    rotation: Array | None = None


class Sums(NamedTuple):
    """Weighted sums over rows. The last three are None when every row has weight 1."""

    xx: Array
    xy: Array
    yy: Array
    x: Array
    y: Array
    weight: Array | None = None
    n_rows: Array | None = None
    log_weight: Array | None = None


@record
class Attempt:
    """The result of a pass, and for each problem what the next pass should do better."""

    compressed: Compressed
    inverse: Array
    """Of the factor, but for a scale on each row. Zeros on the diagonal are passed over."""
    x_scale: Array
    """The spread of each column, or a bound on it where rounding hid it."""
    y_scale: Array
    rescale: Array
    """Squares may have overflowed or underflowed."""
    recentre: Array
    """A better shift, a pilot fit or wider products would be enough."""
    rotate: Array
    """The factor is not good enough."""

    @property
    def backend(self) -> Backend:
        return self.compressed.backend


class Goal(NamedTuple):
    """The relative errors that are allowed in the covariance and in the leftover's square."""

    factor: float
    leftover: float
    narrow: float = math.inf
    """The error of the covariance beyond which narrow products no longer save time."""


def summation_noise(backend: Backend, dtype: DType, rows: int) -> float:
    """The relative error to expect of a matrix product over so many rows."""
    return backend.eps(dtype) * max(16.0, math.sqrt(rows) / 2)


def weight_sums(backend: Backend, weights: Array) -> tuple[Array, Array, Array]:
    """The sum of the weights, how many are positive, and the sum of their logarithms."""
    xp = backend.xp
    return (
        xp.sum(weights, axis=-2, keepdims=True),
        backend.count(weights > 0, axis=-2),
        xp.sum(xp.log(backend.safe_divisor(weights)), axis=-2, keepdims=True),
    )


def sums_of_block(backend: Backend, X: Array, y: Array, weights: Array | None) -> tuple[Array, ...]:
    """The fields of `Sums` for some rows."""
    extra: tuple[Array, ...] = ()
    if weights is None:
        roots = backend.full((*y.shape[:-1], 1), 1.0, y.dtype)
    else:
        roots = backend.cast(backend.xp.sqrt(weights), y.dtype)
        extra = weight_sums(backend, weights)
        X, y = X * roots, y * roots
    # The light products go first: they pull the block into cache for the heavy one.
    xy, x = backend.inner(y, X).mT, backend.inner(roots, X)
    return backend.inner(X, X), xy, backend.column_dots(y, y), x, backend.inner(roots, y), *extra


@kernel
def attempt(rows: Rows, view: View, ridge: Options | None, *, dtype: DType, goal: Goal) -> Attempt:
    """Compress the rows in one pass, with products in `dtype`.

    With a `ridge`, its l2 joins the covariance. The view must then have no pilot or rotation.
    """
    backend = rows.backend
    blocking = rows.blocking(dtype, leaves=backend.gram_leaves)
    pilot = None if view.pilot is None else backend.cast(view.pilot, dtype)
    if view.x_scale is not None:
        shrink = 1 / backend.safe_divisor(view.x_scale)

    def on_block(block: Block) -> tuple[Array, ...]:
        X, y, weights = block
        if pilot is not None:
            y = y - backend.times(X, pilot)
        if view.x_scale is not None:
            X = X * shrink if view.rotation is None else X @ (shrink.mT * view.rotation)
            y = y / view.y_scale
        return sums_of_block(backend, X, y, weights)

    origins = view.x_shift, view.y_shift
    sums = Sums(*rows.total(on_block, dtype, blocking, origins))
    if ridge is not None:
        sums = sums._replace(xx=sums.xx + _penalty(rows, sums, view, ridge))
    return from_sums(rows, sums, view, dtype, blocking.leaf_rows, goal)


def _penalty(rows: Rows, sums: Sums, view: View, ridge: Options) -> Array:
    """What the rows that stand for a penalty add to `sums.xx`."""
    backend = rows.backend
    weight = rows.sizes[0] if sums.weight is None else backend.safe_divisor(sums.weight)
    if ridge.scale_penalty:
        size = backend.diagonal(sums.xx) - sums.x * sums.x / weight
    else:
        size = weight if view.x_scale is None else weight / backend.safe_divisor(view.x_scale) ** 2
    return backend.eye(rows.sizes[1], backend.wide) * (ridge.l2 * size)


class _Factored(NamedTuple):
    """The result of a pass, in some coordinates."""

    factor: Array
    x_offset: Array
    """The mean of X, from the shift."""
    x_scale: Array
    targets: Array
    leftover: Array
    y_offset: Array
    y_reach: Array
    """The root mean square of y as it was summed."""
    doubt: Array
    """The leftover's square may be off by the square of this."""


def from_sums(rows: Rows, sums: Sums, view: View, dtype: DType, length: int, goal: Goal) -> Attempt:
    """Factor sums that were taken in `dtype`, `length` rows at a time, and judge the result."""
    backend = rows.backend
    xp, eps, tiny = backend.xp, backend.eps(backend.wide), backend.tiny(backend.wide)
    noise = summation_noise(backend, dtype, length)
    weight = rows.sizes[0] if sums.weight is None else backend.safe_divisor(sums.weight)
    means = Sums(*(total / weight for total in sums[:5]))

    x_square = backend.diagonal(means.xx)
    squares = xp.concat([x_square, means.yy], axis=-1)
    finite = xp.isfinite(xp.sum(squares, axis=-1, keepdims=True))
    # Deviations from a shift of ordinary size are either 0 or too large to underflow.
    small = backend.tiny(dtype) / backend.eps(dtype) ** 2
    shifts = xp.abs(xp.concat([view.x_shift, view.y_shift], axis=-1))
    faint = xp.any((squares < small) & (shifts < small**0.4), axis=-1, keepdims=True)

    rotated = view.rotation is not None
    seen, inverse = _factor(backend, means, x_square, finite, noise, rotated)
    found, amplification = _restore(backend, seen, view), amplification_of(backend, inverse)
    if rotated:
        scale = backend.safe_divisor(backend.column_norms(found.factor))
        inverse = invert_patched(backend, found.factor / scale)
    blur = math.sqrt(noise) * found.y_reach
    y_scale = backend.column_norms(xp.concat([found.targets, found.leftover, blur], axis=-2))

    # A shift far from the mean inflates the squares, and the errors with them.
    allowed: Array = goal.factor
    inflation = (found.y_reach / (y_scale + tiny)) ** 2
    if not rotated:
        inflation = xp.concat([x_square / (seen.x_scale**2 + tiny), inflation], axis=-1)
    else:  # the scales are now the singular values: allow what QR would lose
        least = backend.safe_divisor(xp.min(seen.x_scale, axis=-1, keepdims=True))
        condition = xp.max(seen.x_scale, axis=-1, keepdims=True) / least
        allowed = xp.clip(eps * condition, goal.factor, max(goal.factor, 1e-2))
    inflation = xp.max(inflation, axis=-1, keepdims=True)
    error = noise * amplification * xp.where(inflation > 1, inflation, 1.0)
    enough = math.sqrt(goal.leftover) * found.leftover + 64 * backend.eps(rows.dtype) * y_scale
    failed = finite & (~(error <= allowed) | xp.any(found.doubt > enough, axis=-1, keepdims=True))
    mild = amplification <= goal.factor / summation_noise(backend, backend.wide, length) / 2

    if view.pilot is not None:  # subtracting a fit whose terms cancel rounds y by their size
        terms = backend.column_norms(view.pilot * found.x_scale.mT) / (y_scale + tiny)
        error = error + backend.eps(dtype) * xp.max(terms, axis=-1, keepdims=True)

    y_offset = xp.where(finite, found.y_offset, xp.nan)  # the mark of unusable values
    centres = two_sum(view.x_shift, found.x_offset), two_sum(view.y_shift, y_offset)
    return Attempt(
        assemble(rows, (found.factor, found.targets, found.leftover), centres, sums[5:], error),
        inverse,
        found.x_scale,
        y_scale,
        rescale=faint | ~finite,
        recentre=(failed & mild) | ((inflation > 16) & finite),
        rotate=failed,
    )


def _factor(
    backend: Backend, means: Sums, x_square: Array, finite: Array, noise: float, rotated: bool
) -> tuple[_Factored, Array]:
    """Centre, equilibrate and factor. Also returns the inverse of the equilibrated factor."""
    xp, p = backend.xp, x_square.shape[-1]
    variance = x_square - means.x * means.x
    if rotated:  # null directions now hold only rounding; a floor at that level keeps them apart
        variance = variance + (backend.eps(backend.wide) ** 2 + p * noise * means.x * means.x)
    varies = (variance > noise * x_square) & finite
    spread = xp.sqrt(xp.where(varies, variance, 1.0))
    present = backend.cast(varies, backend.wide)
    spread, shrink = present * spread, present / spread

    # The correlation matrix has a unit diagonal, even where a column shows no variance.
    correlation = means.xx - backend.inner(means.x, means.x)
    correlation *= shrink
    correlation *= shrink.mT
    identity = backend.eye(p, backend.wide)
    upper = _cholesky(backend, xp.where((identity == 0) & finite, correlation, identity))
    inverse = backend.invert_upper(upper)
    targets = inverse.mT @ xp.where(finite, (means.xy - means.x.mT * means.y) * shrink.mT, 0.0)
    coef = inverse @ targets
    factored = _Factored(
        upper * spread,
        means.x,
        xp.sqrt(spread * spread + noise * x_square),
        targets,
        root(backend, means.yy - means.y * means.y - backend.column_dots(targets, targets)),
        means.y,
        xp.sqrt(means.yy),
        xp.sqrt(noise * (means.yy + backend.column_dots(coef, coef))),
    )
    return factored, inverse


def _restore(backend: Backend, seen: _Factored, view: View) -> _Factored:
    """From the coordinates of a view, back to the caller's units."""
    of_x, of_y = seen[:3], seen[3:]
    if view.rotation is not None:
        turn = view.rotation.mT
        of_x = seen.factor @ turn, seen.x_offset @ turn, backend.xp.ones_like(seen.x_scale)
    if view.x_scale is not None:
        of_x = tree_map(lambda values: values * view.x_scale, of_x)
        of_y = tree_map(lambda values: values * view.y_scale, of_y)
    (factor, x_offset, x_scale), (targets, leftover, y_offset, y_reach, doubt) = of_x, of_y
    if view.pilot is not None:
        targets, y_offset = targets + factor @ view.pilot, y_offset + x_offset @ view.pilot
    if view.rotation is not None:
        factor, targets, leftover = triangular(backend, factor, targets, leftover)
    return _Factored(factor, x_offset, x_scale, targets, leftover, y_offset, y_reach, doubt)


def _cholesky(backend: Backend, correlation: Array) -> Array:
    """The upper factor. Matrices that are singular to rounding get a lift on the diagonal."""
    xp = backend.xp
    p = correlation.shape[-1]
    if p == 1:
        return correlation

    def lifted(correlation: Array, _: Array) -> Array:
        least = xp.min(xp.linalg.eigvalsh(correlation), axis=-1)[..., None, None]
        floor = 4 * p * backend.eps(correlation.dtype)
        lift = xp.where(least < floor, floor + 2 * xp.abs(least), 0.0)
        return backend.cholesky(correlation + lift * backend.eye(p, correlation.dtype))

    upper = backend.cholesky(correlation)
    return backend.apply_where(xp.isnan(upper[..., -1:, -1:]), lifted, correlation, upper)


def assemble(
    rows: Rows,
    small_problem: tuple[Array, Array, Array],
    means: tuple[Pair, Pair],
    weights: tuple[Array | None, ...],
    error: Array,
) -> Compressed:
    """A `Compressed` from its parts. `weights` holds the results of `weight_sums`, or None."""
    backend = rows.backend
    wide = backend.wide
    zero = backend.full(error.shape, 0.0, wide)
    weight, count, log_weight = weights
    if count is None:
        count = rows.sizes[0]
        weight, log_weight = zero + count, zero
        pair = zero + (count - count % 4096), zero + count % 4096
    else:
        pair = backend.cast(count - count % 4096, wide), backend.cast(count % 4096, wide)
    pair = two_sum(*pair)  # float32 alone would round a long count
    if rows.weight_unit is not None:
        weight = weight * rows.weight_unit
        log_weight = log_weight + pair[0] * backend.xp.log(rows.weight_unit)
    rounding = zero + backend.from_host(rows.rounding, wide)
    return Compressed(
        *small_problem,
        *means,
        count=pair,
        weight=weight,
        log_weight=log_weight,
        rounding=rounding + backend.full(means[0][0].shape, 0.0, wide),
        eps=zero + backend.eps(wide),
        error=error,
        single=rows.dtype == backend.xp.float32,
        missing="drop" if rows.drop_missing else "raise",
    )
