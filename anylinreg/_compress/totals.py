"""What is known of some rows besides their covariance: their weight, number and means."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field

import numpy as np

from .._backends import STATIC, Array, DType, Record, backend_of, epsilon
from .._inputs.layout import Layout
from .._matrix.elementary import count_true
from .._matrix.precision import Pair, two_sum
from .._matrix.rows import Rows
from .._tolerances import NOISE_ROUNDINGS

Line = tuple[Array, Array]
"""A coef (..., p, k) and an intercept (..., 1, k)."""


class Totals(Record, frozen=True):
    """In the widest float."""

    weight: Array
    """(..., 1, 1)."""
    log_weight: Array
    """The sum of the logarithms of the positive weights, for the likelihood."""
    count: Pair
    """The number of rows of positive weight, as floats: int32 would overflow."""
    x_mean: Pair
    y_mean: Pair
    """NaN where a pass met NaN or infinity."""
    rounding: Array
    """(..., 1, p): the relative precision of each column as it was stored."""
    eps: Array
    """(..., 1, 1): that of the coarsest float that this state has been held in."""
    _: KW_ONLY
    single: bool = field(default=False, metadata=STATIC)
    """Whether results are float32."""
    missing: str = field(default="raise", metadata=STATIC)
    layout: Layout = field(default=Layout(), metadata=STATIC)

    @property
    def dtype(self) -> DType:
        """The dtype of results."""
        return self.backend.xp.float32 if self.single else self.backend.widest_float

    @property
    def batch(self) -> tuple[int, ...]:
        """The shape of the leading axes."""
        return tuple(self.weight.shape[:-2])

    @property
    def usable(self) -> Array:
        """(..., 1, 1): false where the rows held NaN or infinity."""
        mean = self.y_mean[1][..., :1]
        return mean == mean


def totals_of(rows: Rows, x_mean: Pair, y_mean: Pair, weights: Sequence[Array]) -> Totals:
    """`weights` holds the results of `weight_sums`, or nothing if every row has weight 1."""
    backend, wide = rows.backend, rows.backend.widest_float
    zero = backend.full((*y_mean[0].shape[:-1], 1), 0.0, wide)
    if weights:
        weight, n, log_weight = weights
        if wide == backend.xp.float32:  # it would round a large count
            count = two_sum(backend.cast(n - n % 4096, wide), backend.cast(n % 4096, wide))
        else:
            count = backend.cast(n, wide), zero
    else:
        n = rows.sizes[0]
        high = float(np.float32(n)) if wide == backend.xp.float32 else float(n)
        weight, log_weight = zero + high, zero
        count = weight, zero if n == high else zero + (n - high)
    if rows.weight_unit is not None:
        weight = weight * rows.weight_unit
        log_weight = log_weight + count[0] * backend.xp.log(rows.weight_unit)
    rounding = rows.X.rounding
    if isinstance(rounding, tuple):
        rounding = zero + backend.from_host(rounding, wide)
    else:
        rounding = backend.full(x_mean[0].shape, rounding, wide)
    missing = "drop" if rows.drop_missing else "raise"
    numbers = weight, log_weight, count, x_mean, y_mean, rounding, zero + epsilon(wide)
    return Totals(*numbers, single=rows.single, missing=missing)


def weight_sums(weights: Array | None) -> tuple[Array, ...]:
    """The sum of the weights, how many are positive, and the sum of their logarithms."""
    if weights is None:
        return ()
    backend = backend_of(weights)
    xp = backend.xp
    return (
        xp.sum(weights, axis=-2, keepdims=True),
        count_true(weights > 0, axis=-2),
        xp.sum(xp.log(backend.safe_divisor(weights)), axis=-2, keepdims=True),
    )


def only_totals(statistics: Totals) -> Totals:
    """A `Compressed` without its factor."""
    return Totals(
        **{name: vars(statistics)[name] for name in Totals.__match_args__},
        single=statistics.single,
        missing=statistics.missing,
    )


def best_intercept(totals: Totals, coef: Array, fitted: bool) -> Array:
    """The intercept that suits `coef`, (..., p, k); 0 unless it is `fitted`."""
    if not fitted:
        return totals.backend.xp.zeros_like(coef[..., :1, :])
    (x_high, x_low), (y_high, y_low) = totals.x_mean, totals.y_mean
    return (y_high - x_high @ coef) + (y_low - x_low @ coef)


def column_noise(totals: Totals, spread: Array, centred: bool) -> tuple[Array, Array]:
    """How much of each column may be rounding, never 0; and the columns that hold nothing else.

    Storing a column rounded it relative to its size, which its mean may dominate. More is allowed
    for the arithmetic since, and for columns that were computed.
    """
    backend = totals.backend
    xp = backend.xp
    stored = totals.rounding * (xp.hypot(spread, totals.x_mean[0]) if centred else spread)
    noise = stored + NOISE_ROUNDINGS * xp.maximum(totals.rounding, totals.eps) * spread
    return backend.safe_divisor(noise), ~(spread > stored)
