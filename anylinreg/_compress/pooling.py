"""The moments of many unions of the same parts, such as the training sets of folds.

This is far quicker than merging factors. It squares the condition number, as a first pass does, so
the factors stay at hand to be read along the weak directions.
"""

from .._backends import Array, Record, backend_of, epsilon, kernel, tiniest, updated
from .._matrix.elementary import joined
from .._matrix.precision import Pair, two_sum
from .compressed import Compressed
from .moments import Moments, View
from .totals import only_totals


class Parts(Record):
    """Compressed sets of rows along the last leading axis, each with its own products."""

    compressed: Compressed
    covariance: Array
    cross: Array
    spread: Array


class Unions(Record):
    """Of parts. They take the place of the parts along their axis."""

    moments: Moments
    factors: Array
    """(..., 1, parts, m, p)."""
    shares: Array
    """(..., unions, parts, 1, 1): the weight of each part."""
    gaps: Array
    """(..., unions, parts, p): a weighted row for the distance of each part's mean."""

    def products(self, V: Array, centred: bool) -> Pair:
        """AᵀAV and VᵀAᵀAV, where AᵀA is the covariance. Both come from the images AV, so they keep
        their digits where those are small."""
        xp, inner = self.backend.xp, self.backend.inner
        means = self.gaps if centred else joined([self.gaps, self.moments.totals.x_mean[0]], -2)
        images, of_means = self.factors @ V[..., None, :, :], means @ V
        weighted = images * self.shares
        return (
            xp.sum(inner(self.factors, weighted), axis=-3) + inner(means, of_means),
            xp.sum(inner(images, weighted), axis=-3) + inner(of_means, of_means),
        )


@kernel
def with_products(compressed: Compressed) -> Parts:
    backend, factor = compressed.backend, compressed.factor
    products = backend.inner(factor, factor), backend.inner(factor, compressed.targets)
    return Parts(compressed, *products, backend.column_norms(factor))


@kernel
def pooled(parts: Parts, counts: Array) -> Unions:
    """One for each row of `counts`, (unions, parts), which says how often it has each part."""
    backend, each = parts.backend, parts.compressed
    xp, p = backend.xp, each.factor.shape[-1]
    weights = counts * each.weight[..., None, :, 0, 0]
    weight = xp.sum(weights, axis=-1, keepdims=True)
    shares = weights / backend.safe_divisor(weight)

    # Means are measured from one of their own, so that they keep the digits of their low parts.
    high, low = joined([each.x_mean, each.y_mean], -1)
    heaviest = xp.argmax(each.weight, axis=-3, keepdims=True)
    origin = xp.sum(
        xp.where(backend.arange(high.shape[-3])[:, None, None] == heaviest, high, 0.0),
        axis=-3,
        keepdims=True,
    )
    means = (high - origin) + low
    mean = _mix(shares, means)
    gaps = (means[..., None, :, 0, :] - mean) * xp.sqrt(shares)[..., None]
    x_gaps, y_gaps = gaps[..., :p], gaps[..., p:]
    covariance, cross = _mix(shares, parts.covariance), _mix(shares, parts.cross)
    covariance += backend.inner(x_gaps, x_gaps)
    cross += backend.inner(x_gaps, y_gaps)

    y_size = xp.hypot(backend.column_norms(each.targets), each.leftover)
    sizes = joined([parts.spread, y_size], -1)
    variances = _mix(shares, sizes * sizes) + backend.column_dots(gaps, gaps)
    varies = _mix(shares, sizes + xp.abs(means)) > 0
    in_range = (
        variances >= tiniest(backend.widest_float) / epsilon(backend.widest_float) ** 2
    ) | ~varies
    out_of_range = ~xp.all(in_range & xp.isfinite(variances), axis=-1, keepdims=True)

    high, low = two_sum(origin, mean)
    totals = updated(
        only_totals(each),
        weight=weight[..., None],
        log_weight=_mix(counts, each.log_weight),
        count=(_mix(counts, each.count[0]), _mix(counts, each.count[1])),
        x_mean=(high[..., :p], low[..., :p]),
        y_mean=(high[..., p:], low[..., p:]),
        rounding=each.rounding[..., :1, :, :] + 0 * weight[..., None],
        eps=each.eps[..., :1, :, :] + 0 * weight[..., None],
    )
    error = xp.max(each.error, axis=-3, keepdims=True) + 0 * weight[..., None]
    spreads, view = (variances[..., :p], variances[..., p:]), View(high[..., :p], high[..., p:])
    moments = Moments(
        covariance,
        cross,
        *spreads,
        *spreads,
        totals,
        view,
        out_of_range,
        backend.widest_float,
        1,
        error,
    )
    return Unions(moments, each.factor[..., None, :, :, :], shares[..., None, None], x_gaps)


def _mix(shares: Array, stack: Array) -> Array:
    """From a matrix for each part to one for each union."""
    xp = backend_of(stack).xp
    mixed = shares @ xp.reshape(stack, (*stack.shape[:-2], -1))
    return xp.reshape(mixed, (*mixed.shape[:-1], *stack.shape[-2:]))
