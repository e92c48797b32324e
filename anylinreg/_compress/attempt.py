"""Factor the moments of a pass, and judge whether another pass must do better."""

import math
from typing import NamedTuple

from .._backends import Array, Record, epsilon, kernel, tiniest
from .._matrix.elementary import root
from .._matrix.factoring import Cholesky, cholesky, triangular
from .._tolerances import NOISE_ROUNDINGS, SHIFT_INFLATION
from .compressed import Compressed
from .moments import Moments, inflation, summation_noise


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
    """The spread of each column, or a bound on it where rounding hid it."""
    y_scale: Array
    rescale: Array
    """Squares may have overflowed or underflowed."""
    recentre: Array
    """A better shift, a pilot fit or wider products would be enough."""
    rotate: Array
    """The factor is not good enough."""


@kernel
def factor_moments(moments: Moments, *, goal: Goal) -> tuple[Attempt, Cholesky, Array]:
    """The attempt; and in the view's coordinates, the Cholesky factor and its amplification."""
    backend, view, finite = moments.backend, moments.view, moments.totals.usable
    xp, noise = backend.xp, summation_noise(moments.dtype, moments.length)
    gram = cholesky(moments.covariance, moments.x_variance, lift=True)
    targets, amplification = gram.whiten(moments.cross), gram.amplification()
    leftover = root(moments.y_variance - backend.column_dots(targets, targets))
    scaled_coef = gram.inverse @ targets
    # The square of the leftover may be off by the square of this.
    doubt = xp.sqrt(noise * (moments.y_square + backend.column_dots(scaled_coef, scaled_coef)))
    blur, x_scale = (
        xp.sqrt(noise * moments.y_square),
        xp.sqrt(moments.x_variance + noise * moments.x_square),
    )

    allowed: Array = goal.factor
    y_unit: Array = 1.0
    factor = gram.upper * gram.scale
    if view.rotation is not None:  # the scales are the singular values: allow what QR would lose
        least = backend.safe_divisor(xp.min(x_scale, axis=-1, keepdims=True))
        condition = xp.max(x_scale, axis=-1, keepdims=True) / least
        allowed = xp.clip(epsilon(backend.wide) * condition, goal.factor, max(goal.factor, 1e-2))
        factor, x_scale = factor @ view.rotation.mT, xp.ones_like(x_scale)
    if view.x_scale is not None:
        y_unit, factor, x_scale = view.y_scale, factor * view.x_scale, x_scale * view.x_scale
        targets, leftover, doubt, blur = (v * y_unit for v in (targets, leftover, doubt, blur))
    if view.pilot is not None:
        targets = targets + factor @ view.pilot
    if view.rotation is not None:
        factor, targets, leftover = triangular(factor, targets, leftover)
    y_scale = backend.column_norms(xp.concat([targets, leftover, blur], axis=-2))

    inflated = inflation(moments, (y_scale / y_unit) ** 2)
    error = noise * amplification * inflated
    precision = epsilon(xp.float32 if moments.totals.single else backend.wide)
    enough = math.sqrt(goal.leftover) * leftover + NOISE_ROUNDINGS * precision * y_scale
    failed = finite & (~(error <= allowed) | xp.any(doubt > enough, axis=-1, keepdims=True))
    mild = amplification <= goal.factor / summation_noise(backend.wide, moments.length) / 2
    recentre = (failed & mild) | ((inflated > goal.inflation) & finite)
    if view.pilot is not None:  # subtracting a fit whose terms cancel rounds y by their size
        terms = backend.column_norms(view.pilot * x_scale.mT) / (y_scale + tiniest(backend.wide))
        error = error + epsilon(moments.dtype) * xp.max(terms, axis=-1, keepdims=True)

    small = {"factor": factor, "targets": targets, "leftover": leftover, "error": error}
    compressed = Compressed(**vars(moments.totals), **small)
    attempt = Attempt(compressed, x_scale, y_scale, moments.out_of_range, recentre, failed)
    return attempt, gram, amplification
