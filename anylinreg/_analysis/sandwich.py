"""Robust covariances: one sandwich with different fillings.

In whitened coordinates the bread of the sandwich is the identity. The filling is Σ u uᵀ over
scores u: one for each row, for each cluster, or for each run of neighbouring rows.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from .._backends import NUMPY, Array, backend_of, kernel
from .._core.errors import listed, warn
from .._core.labels import Labels
from .geometry import Geometry
from .influence import Whitened, pinned_rows


def heteroskedastic(rows: Whitened, geometry: Geometry, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The filling of HC0 to HC3, (..., k, q, q), and which parameters it says nothing about."""
    backend = backend_of(rows.z)
    xp, share, unknown = backend.xp, rows.share, np.zeros_like(geometry.identified)
    if kind in ("HC2", "HC3"):
        pinned = pinned_rows(rows, geometry)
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
                f"{kind} is undefined for the parameters that rest on a row of leverage 1, so "
                "their errors are NaN: "
                f"see {'row' if len(where) == 1 else 'rows'} {listed(where)}. Leave such rows "
                "out, or merge their category with another.",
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
        def sums(values: Array, scale: Array) -> Array:
            return backend.sum_by_label(values, scale, codes, int(codes.max()) + 1)

        counted = backend.cast(rows.share > 0, backend.wide)
        used = backend.to_host(sums(counted, counted))
        count = (used > 0.5).sum(axis=-2, keepdims=True)
        if count.max() < 2:
            raise ValueError(
                "clusters has a single label among the rows that count. Clustered errors need "
                "at least two, and deserve dozens."
            )
        filling = _for_each_target(rows, lambda r: _gram(sums(rows.z, rows.share * r)))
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
