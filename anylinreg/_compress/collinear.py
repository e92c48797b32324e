"""Compress rows whose Gram matrix is ill-conditioned, by reading them along its weak directions.

Here A is X, centred, weighted, and with each column scaled to unit spread.
"""

from functools import partial

from .._backends import Array, Record, backend_of, epsilon, kernel, surely, updated
from .._matrix.elementary import finite_part, joined, root
from .._matrix.factoring import by_reflections
from .._matrix.gram_schmidt import (
    Accuracy,
    Orthogonal,
    Products,
    orthogonalize,
    principal_axes,
    weak_count,
)
from .._matrix.operator import pull
from .._matrix.precision import two_sum
from .._matrix.rows import Arrays, Block, Blocking, Rows
from .._progress import log
from .._tolerances import MAX_PASSES, NOISE_ROUNDINGS, PILOT_RIDGE, SHIFT_INFLATION
from .attempt import Attempt
from .compressed import Compressed
from .moments import summation_noise


class _Units(Record):
    """A is `(X - x_mean) * shrink`, and its target is `(y - y_mean) / y_scale`."""

    shrink: Array
    """0 for a constant column."""
    x_mean: Array
    y_mean: Array
    y_scale: Array


class _Targets(Record):
    """Of y, as a rough fit and what that leaves. Sums of y itself would lose a close fit."""

    pilot: Array
    projections: Array
    """Of the residuals, on the image of each direction."""
    squares: Array
    """The variance of the residuals."""
    mean: Array
    needs_refinement: Array
    """Where a better pilot would remove most of them."""


def compress_collinear(rows: Rows, last: Attempt, error: float) -> Compressed:
    """To this relative `error`, or else that of QR. The `last` pass was centred, and in the widest
    float."""
    log.debug("weak directions")
    units, axes = _start(last, error=error)
    rows = rows.for_products() if _stays_sparse(rows, units) else rows
    weak, axes = weak_count(axes), orthogonalize(axes, partial(_products, rows, units))
    fit = partial(_fit_again, rows, units, axes, weak=max(weak, 1))
    targets = _first_targets(last, units, axes)
    targets = rows.backend.loop(lambda targets: targets.needs_refinement, fit, targets, MAX_PASSES)
    return _compressed(last.compressed, units, axes, targets)


def _stays_sparse(rows: Rows, units: _Units) -> bool:
    """A sparse column is centred after its products, which cancels if its mean is large."""
    if not rows.X.is_sparse:
        return False
    unshifted = units.x_mean - rows.X.shiftable(units.x_mean)
    return not surely((unshifted * units.shrink) ** 2 > SHIFT_INFLATION)


@kernel
def _start(last: Attempt, *, error: float) -> tuple[_Units, Orthogonal]:
    backend, found = last.backend, last.compressed
    xp, spread = backend.xp, last.x_scale
    shrink = xp.where(spread > 0, 1 / backend.safe_divisor(spread), 0.0)
    units = _Units(shrink, found.x_mean[0], found.y_mean[0], backend.safe_divisor(last.y_scale))
    # The factor is of a Gram matrix whose diagonal may have been lifted.
    A = found.factor * shrink
    gram = backend.with_diagonal(backend.inner(A, A), backend.cast(spread > 0, A.dtype))
    accuracy = Accuracy(error, 4 * epsilon(A.dtype))
    return units, principal_axes(gram, last.noise, found.x_mean[1] * shrink, accuracy)


def _blocking(rows: Rows, columns: int) -> Blocking:
    """For a pass that makes so many columns. They are larger than a sparse block."""
    return rows.blocking(shrink=1 + columns // 4 if rows.implicit else 1, leaves=1)


@kernel
def _products(rows: Rows, units: _Units, V: Array, mean: Array) -> Products:
    backend, blocking = rows.backend, _blocking(rows, V.shape[-1])
    sums = partial(_image_sums, V * units.shrink.mT, mean @ V)
    weight, *found = rows.total(sums, (units.x_mean, None), blocking)
    left, across, within = (total / backend.safe_divisor(weight) for total in found)
    noise = backend.full((1, 1), summation_noise(V.dtype, blocking.leaf_rows), V.dtype)
    return Products(across * units.shrink.mT - mean.mT * left, within - left.mT * left, left, noise)


def _image_sums(V: Array, level: Array, block: Block) -> Arrays:
    backend, images = backend_of(V), block.times(V) - level
    weighted = images if block.weights is None else images * block.weights
    within = backend.inner(images, weighted)
    return block.weight(), block.sum(images), pull(block.X, weighted), within


def _real_basis(axes: Orthogonal) -> Array:
    """Without the null directions: y's projection on those would be as much rounding as y."""
    return axes.basis(axes.lengths > NOISE_ROUNDINGS / 2 * epsilon(axes.lengths.dtype))


@kernel
def _first_targets(last: Attempt, units: _Units, axes: Orthogonal) -> _Targets:
    found, xp = last.compressed, last.backend.xp
    cross = finite_part((found.factor * units.shrink).mT @ (found.targets / units.y_scale))
    projections, zero = _real_basis(axes).mT @ cross, xp.zeros_like(units.y_scale)
    return _Targets(xp.zeros_like(cross), projections, zero + 1, zero, zero == 0)


@kernel
def _fit_again(
    rows: Rows, units: _Units, axes: Orthogonal, last: _Targets, *, weak: int
) -> _Targets:
    """Improve the pilot, and read its residuals. The `weak` directions come first."""
    backend, basis, eps = rows.backend, _real_basis(axes), epsilon(axes.mean.dtype)
    # A little ridge keeps faint directions out. Their huge coefficients would round the residuals.
    share = (axes.lengths**2 / (axes.lengths**2 + PILOT_RIDGE * eps)).mT
    pilot = last.pilot + basis @ (share * last.projections)

    V = joined([pilot, basis[..., :weak]], -1)
    sums = partial(_residual_sums, V * units.shrink.mT, units.y_scale, axes.mean @ V)
    weight, *found = rows.total(sums, (units.x_mean, units.y_mean), _blocking(rows, weak))
    mean, cross, along, squares = (finite_part(v / backend.safe_divisor(weight)) for v in found)
    # Along a weak direction the terms of `cross` would cancel, so its image is read instead.
    strong = basis[..., weak:].mT @ (cross * units.shrink.mT - axes.mean.mT * mean)
    projections = joined([along, strong], -2)
    squares = squares - mean * mean
    removable = backend.column_dots(share * projections, projections)
    needs_refinement = (removable > squares / 2) & (squares > (NOISE_ROUNDINGS * eps) ** 2)
    return _Targets(pilot, projections, squares, mean, needs_refinement)


def _residual_sums(V: Array, y_scale: Array, level: Array, block: Block) -> Arrays:
    """V has the pilot of each target, and then some directions."""
    k, images = block.y.shape[-1], block.times(V) - level
    residuals = block.y / y_scale - images[..., :k]
    weighted = residuals if block.weights is None else residuals * block.weights
    cross, along = pull(block.X, weighted), backend_of(V).inner(images[..., k:], weighted)
    return block.weight(), block.sum(residuals), cross, along, block.squares(residuals)


@kernel
def _compressed(last: Compressed, units: _Units, axes: Orthogonal, fit: _Targets) -> Compressed:
    backend, factor = last.backend, axes.factor()
    xp, spread = backend.xp, backend.xp.where(units.shrink > 0, 1 / units.shrink, 0.0)
    leftover = root(fit.squares - backend.column_dots(fit.projections, fit.projections))
    small = factor * backend.cast(spread > 0, factor.dtype), factor @ fit.pilot + fit.projections
    # Householder's QR keeps the digits of short rows only if the long ones come first.
    factor, targets = (xp.flip(part, axis=-2) for part in small)
    factor, targets, leftover = by_reflections(factor, targets, leftover)
    # What fainter directions lack is the error of QR, which a solver adds for itself.
    error = xp.minimum(xp.max(axes.errors, axis=-1, keepdims=True), axes.accuracy.error)
    terms = xp.max(backend.column_norms(fit.pilot), axis=-1, keepdims=True)
    x_low = xp.where(spread > 0, axes.mean * spread, last.x_mean[1])
    return updated(
        last,
        factor=factor * spread,
        targets=targets * units.y_scale,
        leftover=leftover * units.y_scale,
        error=error + epsilon(factor.dtype) * terms,
        x_mean=two_sum(units.x_mean, x_low),
        y_mean=two_sum(units.y_mean, fit.mean * units.y_scale + 0 * last.y_mean[1]),
    )
