"""What the rows add to inference: leverage, influence, and the filling of a robust covariance.

In whitened coordinates the bread of the sandwich is the identity. The filling is Σ u uᵀ over
scores u: one for each row, for each cluster, or for each run of neighbouring rows.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends import NUMPY, Array, backend_of, kernel
from .._core.errors import listed, require_memory, warn
from .._core.faults import raise_bad_values
from .._core.labels import Labels
from .._core.problem import Problem
from .._core.rows import Block, Rows
from .geometry import Geometry


class Whitened(NamedTuple):
    """The rows of a fit, on their own device."""

    z: Array
    residual: Array
    """(..., n, k), in units of the root mean square of the residuals."""
    share: Array
    """(..., n, 1): the weights, summing to 1."""
    leverage: Array


def whiten_rows(problem: Problem, geometry: Geometry, coef: Array) -> Whitened:
    """Whiten the rows, having checked that they are the ones that were fitted."""
    rows, layout = problem
    backend, compressed = rows.backend, geometry.compressed
    require_memory(
        backend,
        24 * rows.values,
        "Inference on the rows",
        "Classical errors need no rows: call infer(model).",
    )
    centres = [mean[0] * geometry.intercept for mean in (compressed.x_mean, compressed.y_mean)]
    lows = [mean[1] * geometry.intercept for mean in (compressed.x_mean, compressed.y_mean)]
    unit = geometry.residual + 1e-30 * abs(compressed.y_mean[0]) + (geometry.residual == 0)
    known = [backend.from_host(v, backend.wide) for v in (*centres, *lows, geometry.basis, unit)]
    with rows.sharing():
        whitened, summary = _whiten(rows, coef, *known, intercept=geometry.intercept)
    count, x_offset, bias, square = (
        backend.to_host(values).astype(np.float64) for values in summary
    )
    if not np.isfinite(square[np.isfinite(unit) & (geometry.n > 0)]).all():
        raise_bad_values(rows, layout)

    eps, spread = (
        backend.eps(rows.dtype) if not compressed.single else 2.0**-23,
        geometry.problem.spread,
    )
    blur = 64 * eps * (abs(backend.to_host(coef)) * (spread + abs(centres[0])).mT).sum(
        axis=-2, keepdims=True
    ) + 64 * eps * abs(centres[1])
    slack = max(1e-6, eps**0.5 * 4) * geometry.residual + blur
    x_offset = x_offset + centres[0] - compressed.x_mean[0] + (lows[0] - compressed.x_mean[1])
    faults = {
        f"there are {count.max():.0f} that count, and the fit had {geometry.n.max():.0f}": count
        != geometry.n,
        "the means of X differ": abs(x_offset)
        > eps**0.5 * spread + 4 * eps * abs(compressed.x_mean[0]),
        "the mean of y differs": (abs(bias) * unit > slack) & geometry.intercept,
        "the residual sum of squares differs": abs(np.sqrt(square) * unit - geometry.residual)
        > slack,
    }
    for fault, found in faults.items():
        if found.any():
            raise ValueError(
                f"These are not the rows that the model was fitted on: {fault}. Pass the same X, y and weights as to fit."
            )
    return whitened


@kernel
def _whiten(
    rows: Rows,
    coef: Array,
    x_mean: Array,
    y_mean: Array,
    x_low: Array,
    y_low: Array,
    basis: Array,
    unit: Array,
    *,
    intercept: bool,
) -> tuple[Whitened, tuple[Array, ...]]:
    backend = rows.backend
    xp, (_, p, k) = backend.xp, rows.sizes
    coef = backend.cast(coef, backend.wide)
    level = y_low - x_low @ coef

    def on_block(*raw: Array) -> Array:
        X, y, weights = rows.load(*raw, backend.wide, (x_mean, y_mean))  # type: ignore[call-arg]
        z = X @ basis - x_low @ basis
        ones = xp.ones_like(y[..., :1])
        length = backend.column_dots(z.mT, z.mT).mT + float(intercept)
        residual = (y - level - backend.times(X, coef)) / unit
        return xp.concat([ones, z, residual, length, ones if weights is None else weights], axis=-1)

    plan = rows.plan(backend.wide)
    table = backend.map_rows(on_block, (rows.X, rows.y, rows.weights), plan.rows)
    z, residual, weights = (
        table[..., 1 - intercept : p + 1],
        table[..., p + 1 : p + 1 + k],
        table[..., -1:],
    )
    total = backend.nonzero(xp.sum(weights, axis=-2, keepdims=True))
    share = weights / total

    def x_sum(block: Block) -> tuple[Array, ...]:
        return (
            backend.inner(
                xp.ones_like(block.y[..., :1]) if block.weights is None else block.weights, block.X
            ),
        )

    x_offset = (
        rows.total(x_sum, backend.wide, rows.plan(backend.wide, leaves=True), (x_mean, None))[0]
        / total
        - x_low
    )
    count = xp.sum(backend.cast(weights > 0, backend.index), axis=-2, keepdims=True)
    moments = (
        xp.sum(share * values, axis=-2, keepdims=True) for values in (residual, residual * residual)
    )
    return Whitened(z, residual, share, share * table[..., -2:-1]), (count, x_offset, *moments)


def cooks_distance(rows: Whitened, geometry: Geometry) -> Array:
    backend = backend_of(rows.z)
    scale = backend.from_host(geometry.df / (geometry.rank + geometry.intercept), backend.wide)
    gap = backend.xp.where(_pinned(rows, geometry), backend.xp.nan, 1 - rows.leverage)
    return rows.residual * rows.residual * (scale * rows.share * rows.leverage / (gap * gap))


def _pinned(rows: Whitened, geometry: Geometry) -> Array:
    """The rows of leverage 1, which the fit passes through whatever they hold."""
    backend = backend_of(rows.z)
    blur = np.clip(16 * geometry.inverse.error, 64 * backend.eps(backend.wide), 1e-3)
    return 1 - rows.leverage < backend.from_host(blur, backend.wide)


def heteroskedastic(rows: Whitened, geometry: Geometry, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The filling of HC0 to HC3, (..., k, q, q), and which parameters it says nothing about."""
    backend = backend_of(rows.z)
    xp, share, unknown = backend.xp, rows.share, np.zeros_like(geometry.identified)
    if kind in ("HC2", "HC3"):
        pinned = _pinned(rows, geometry)
        gap = xp.where(pinned, xp.inf, 1 - rows.leverage)
        share = share / (gap if kind == "HC3" else xp.sqrt(gap))
        if backend.surely(pinned):
            reach = backend.to_host(_gram(rows.z, xp.where(pinned, xp.sqrt(rows.share), 0.0)))
            root = geometry.root / NUMPY.nonzero(NUMPY.column_norms(geometry.root.mT)).mT
            unknown = ((root @ reach) * root).sum(axis=-1, keepdims=True) > backend.eps(
                backend.wide
            ) ** 0.5
            where = np.unique(np.argwhere(backend.to_host(pinned))[:, -2]).tolist()
            warn(
                f"{kind} is undefined for the parameters that rest on a row of leverage 1, so their errors are NaN: "
                f"see {'row' if len(where) == 1 else 'rows'} {listed(where)}. Leave such rows out, or merge their category with another.",
                RuntimeWarning,
            )
    filling = _for_each_target(rows, lambda residual: _gram(rows.z, share * residual))
    return filling * ((geometry.n / geometry.df)[..., None] if kind == "HC1" else 1), unknown


def newey_west(rows: Whitened, lags: int) -> np.ndarray:
    """Bartlett's weights are what the products of moving sums of lags + 1 scores add up to."""
    backend = backend_of(rows.z)
    xp, n = backend.xp, rows.z.shape[-2]
    order = None
    if backend.surely(rows.share == 0):  # deleted rows do not count as lags
        order = xp.argsort(backend.cast(rows.share == 0, backend.index), axis=-2, stable=True)
    ends = np.arange(1, n + min(lags, n) + 1)
    stops, starts = (
        backend.from_host(np.minimum(ends, n)),
        backend.from_host(np.maximum(ends - min(lags, n) - 1, 0)),
    )

    def filling(residual: Array) -> Array:
        scores = rows.z * (rows.share * residual)
        if order is not None:
            scores = xp.take_along_axis(scores, xp.broadcast_to(order, scores.shape), axis=-2)
        running = xp.cumulative_sum(scores, axis=-2, include_initial=True)
        # Moving sums that hold every score are 0, so lags past the last row add nothing.
        return _gram(backend.take_rows(running, stops) - backend.take_rows(running, starts)) / (
            lags + 1
        )

    return _for_each_target(rows, filling)


def clustered(
    rows: Whitened, geometry: Geometry, labels: list[Labels]
) -> tuple[np.ndarray, np.ndarray]:
    """The filling for one or two sets of clusters, and the smaller number of clusters."""
    backend = backend_of(rows.z)

    def one_way(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def sums(values: Array) -> Array:
            return backend.sum_by_label(values, codes, int(codes.max()) + 1)

        used = backend.to_host(sums(backend.cast(rows.share > 0, backend.wide)))
        count = (used > 0.5).sum(axis=-2, keepdims=True)
        if count.max() < 2:
            raise ValueError(
                "clusters has a single label among the rows that count. Clustered errors need "
                "at least two, and deserve dozens."
            )
        filling = _for_each_target(rows, lambda r: _gram(sums(rows.z * (rows.share * r))))
        correction = count / np.where(count > 1, count - 1, np.nan) * (geometry.n - 1) / geometry.df
        return correction[..., None] * filling, count

    fillings, counts = zip(*(one_way(one.codes) for one in labels), strict=True)
    if len(labels) == 1:
        return fillings[0], counts[0]
    both = np.unique(
        labels[0].codes * len(labels[1].values) + labels[1].codes, return_inverse=True
    )[1]
    return sum(fillings) - one_way(both)[0], np.minimum(
        *counts
    )  # rows that share both labels count once


def _for_each_target(rows: Whitened, filling: Callable[[Array], Array]) -> np.ndarray:
    backend = backend_of(rows.z)
    with backend.sharing(math.prod(rows.z.shape), rows.z.shape[-1]):
        fillings = [
            backend.to_host(filling(rows.residual[..., j : j + 1]))
            for j in range(rows.residual.shape[-1])
        ]
    return np.stack(fillings, axis=-3).astype(np.float64)


@kernel
def _gram(z: Array, scale: Array | None = None) -> Array:
    backend = backend_of(z)

    def on_block(z: Array, scale: Array | None) -> Array:
        scores = z if scale is None else z * scale
        return backend.inner(scores, scores)

    rows = max(z.shape[-1], backend.block_bytes // (8 * math.prod(z.shape) // z.shape[-2]))
    return backend.fold_rows(on_block, operator.add, (z, scale), rows)
