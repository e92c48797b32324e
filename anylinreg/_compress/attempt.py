"""Factor the moments of a pass, and judge whether another pass must do better."""

import math
import operator
from functools import partial
from typing import NamedTuple

from .._backends import Array, Record, epsilon, kernel, tiniest, tree_map, updated
from .._matrix.elementary import root
from .._matrix.factoring import Cholesky, lifted_cholesky
from .._tolerances import NOISE_ROUNDINGS, SHIFT_INFLATION
from .compressed import Compressed
from .moments import Moments, inflation, summation_noise
from .totals import Totals


class Goal(NamedTuple):
    """The relative errors that are allowed in the covariance and in the leftover's square."""

    factor: float
    leftover: float = math.inf
    narrow: float = math.inf
    """The error of the covariance beyond which narrow products no longer save time."""
    inflation: float = SHIFT_INFLATION
    """By how much a poor shift may inflate the squares."""
    polish: bool = False
    """Whether a solution is refined also where only its last digits are at stake."""


class Attempt(Record):
    """The result of a pass, and for each problem what the next pass should do better."""

    compressed: Compressed
    x_scale: Array
    """The spread of each column: 0 where rounding hid it."""
    y_scale: Array
    noise: Array
    """(..., 1, 1): the error of an entry of the correlation matrix."""
    rescale: Array
    """Squares may have overflowed or underflowed."""
    recentre: Array
    """A better shift, a pilot fit or wider products would be enough."""
    failed: Array
    """The factor is not good enough."""
    unsure: Array
    """Any of those."""


class Reading(NamedTuple):
    """What a factor says of the rows of a pass, and how far that can be trusted."""

    compressed: Compressed
    y_scale: Array
    failed: Array
    """The factor misses the goal."""
    off_centre: Array
    cancelled: Array | None
    """Where the leftover misses it, having been lost to cancellation; if it has one."""


@kernel
def factor_moments(moments: Moments, *, goal: Goal) -> Attempt:
    backend, view, usable = moments.backend, moments.view, moments.totals.usable
    xp = backend.xp
    x_scale = xp.sqrt(moments.x_variance) * (1.0 if view.x_scale is None else view.x_scale)
    ratios = xp.where(moments.x_variance > 0, moments.x_square / moments.x_variance, 1.0)
    noise = summation_noise(moments.dtype, moments.length) * xp.max(ratios, axis=-1, keepdims=True)

    gram = lifted_cholesky(moments.covariance, moments.x_variance)
    moments = updated(moments, cross=xp.where(usable, moments.cross, 0.0))
    amplification = gram.amplification()
    found = read_factor(moments, gram, amplification, goal, x_scale)
    mild = amplification <= goal.factor / summation_noise(backend.widest_float, moments.length) / 2
    failed = (found.failed if found.cancelled is None else found.failed | found.cancelled) & usable
    recentre = (
        failed & (mild | (moments.dtype != backend.widest_float)) | found.off_centre
    ) & usable
    flags = moments.out_of_range, recentre, failed, moments.out_of_range | recentre | failed
    return Attempt(found.compressed, x_scale, found.y_scale, noise, *flags)


def read_factor(
    moments: Moments, gram: Cholesky, amplification: Array, goal: Goal, x_scale: Array
) -> Reading:
    """From the factor of the covariance in the view's coordinates, to the caller's."""
    backend, view = moments.backend, moments.view
    xp, noise = backend.xp, summation_noise(moments.dtype, moments.length)
    factor = gram.upper
    targets = rotated = gram.inverse.mT @ moments.cross
    leftover = root(moments.y_variance - backend.column_dots(targets, targets))
    rounding_error, error_bound = xp.sqrt(noise * moments.y_square), None
    if goal.leftover < math.inf:  # its square may be off by the square of this doubt
        coef = gram.inverse @ targets
        error_bound = xp.sqrt(noise * (moments.y_square + gram.diagonal @ (coef * coef)))

    if view.x_scale is not None:
        in_y = targets, leftover, error_bound, rounding_error
        targets, leftover, error_bound, rounding_error = tree_map(
            partial(operator.mul, view.y_scale), in_y
        )
        factor = factor * view.x_scale
    if view.pilot is not None:
        targets = targets + factor @ view.pilot

    y_scale = backend.column_norms(xp.concat([targets, leftover, rounding_error], axis=-2))
    inflated = inflation(
        moments, (y_scale if view.y_scale is None else y_scale / view.y_scale) ** 2
    )
    error = moments.error(amplification, inflated)
    if moments.outdoes_data:  # directions that it cannot resolve are null in any case
        finest = xp.min(moments.totals.rounding, axis=-1, keepdims=True)
        unresolved = noise * inflated + (0.0 if gram.lift is None else gram.lift)
        resolved = 16 * unresolved < (NOISE_ROUNDINGS * finest) ** 2
        resolved = resolved & _gives_back_cross(moments, gram.upper, rotated, 8 * finest)
        error = xp.where(resolved, xp.minimum(error, 8 * finest), error)
    failed, cancelled = ~(error <= goal.factor), None
    if error_bound is not None:
        enough = allowed_error_bound(moments.totals, leftover, y_scale, goal.leftover)
        cancelled = xp.any(error_bound > enough, axis=-1, keepdims=True) & moments.totals.usable
    if view.pilot is not None:  # subtracting a fit whose terms cancel rounds y by their size
        terms = view.pilot / xp.maximum(y_scale, tiniest(backend.widest_float)) * x_scale.mT
        terms = xp.max(backend.column_dots(terms, terms), axis=-1, keepdims=True)
        error = error + epsilon(moments.dtype) * xp.sqrt(terms)
    small = {"factor": factor, "targets": targets, "leftover": leftover, "error": error}
    compressed = Compressed(**vars(moments.totals), **small)
    return Reading(compressed, y_scale, failed, inflated > goal.inflation, cancelled)


def _gives_back_cross(moments: Moments, upper: Array, targets: Array, error: Array) -> Array:
    """Whether `upperᵀ targets` is Xᵀy to this relative error. Dependent columns can leave pivots
    that are only rounding, and the inverse that gave the targets is then far off."""
    miss = upper.mT @ targets - moments.cross
    close = miss * miss <= error * error * moments.x_square.mT * moments.y_square
    return moments.backend.xp.all(close, axis=(-2, -1), keepdims=True)


def allowed_error_bound(totals: Totals, leftover: Array, y_size: Array, error: float) -> Array:
    """The root of what the leftover's square may be off by, for this relative `error`."""
    return math.sqrt(error) * leftover + NOISE_ROUNDINGS * epsilon(totals.dtype) * y_size
