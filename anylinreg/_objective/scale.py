"""Robust measures of the size of residuals."""

import math
from functools import partial

from .._backends import Array, backend_of, epsilon

DELTA_PER_MEDIAN = 1.345 / 0.6744897501960817
"""1.345 standard deviations of normal noise, over its median size."""


def efficient_delta(residual: Array, weights: Array | None, floor: Array) -> Array:
    """The Huber delta that is 95% as efficient as least squares on normal noise."""
    xp = backend_of(residual).xp
    return xp.maximum(DELTA_PER_MEDIAN * weighted_median(xp.abs(residual), weights), floor)


def typical_size(values: Array, weights: Array | None) -> Array:
    """The median size of each column. If that is 0, the median of the rest; if none, 1."""
    size = abs(values)
    median = weighted_median(size, weights)
    return backend_of(size).when(median == 0, partial(_without_zeros, size, weights), median)


def _without_zeros(size: Array, weights: Array | None, median: Array) -> Array:
    backend = backend_of(size)
    xp, counted = backend.xp, backend.cast(size > 0, size.dtype)
    rest = weighted_median(size, counted if weights is None else counted * weights)
    return xp.where(median > 0, median, xp.where(xp.isfinite(rest), rest, 1.0))


def weighted_median(values: Array, weights: Array | None) -> Array:
    """The median of each column, as if each row were repeated by its weight."""
    backend = backend_of(values)
    xp = backend.xp
    if weights is None:
        return backend.median(values)
    ranked, below = cumulative_weights(values, weights)
    # Each row may add a rounding to the sum. In float32 that bound would span many rows.
    rounding = max(8 * epsilon(values.dtype), values.shape[-2] * math.ulp(1.0))
    half, slack = below[..., -1:, :] / 2, rounding * below[..., -1:, :]
    low, high = (
        xp.min(xp.where(below > half + side, ranked, xp.inf), axis=-2, keepdims=True)
        for side in (-slack, slack)
    )
    return (low + high) / 2


def cumulative_weights(values: Array, weights: Array) -> tuple[Array, Array]:
    """Each column sorted, and the weight of the rows up to each of its values."""
    xp = backend_of(values).xp
    order = xp.argsort(values, axis=-2, stable=False)
    weights = xp.take_along_axis(xp.broadcast_to(weights, values.shape), order, axis=-2)
    return xp.take_along_axis(values, order, axis=-2), xp.cumulative_sum(weights, axis=-2)
