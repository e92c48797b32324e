"""Robust covariances: one sandwich with different fillings.

In whitened coordinates the bread of the sandwich is the identity. The filling is Σ u uᵀ over
scores u: one for each row, for each cluster, or for each run of neighbouring rows.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, backend_of, kernel, surely
from .._errors import require_memory
from .._fitting.within import Within
from .._inputs.labels import Labels
from .._matrix.elementary import pick_rows
from .clusters import Clusters
from .errors import Errors
from .influence import Whitened, block_rows, pinned_rows
from .sparse_rows import SparseRows
from .whitening import Whitening


def variances_along(z: np.ndarray, filling: np.ndarray) -> np.ndarray:
    """(..., k, m): the variance in the direction of each whitened row."""
    unit = (z / NUMPY.safe_divisor(NUMPY.column_norms(z.mT).mT))[..., None, :, :]
    return ((unit @ filling) * unit).sum(axis=-1)


def rounding_floor(filling: np.ndarray, whitening: Whitening) -> np.ndarray:
    """(..., k, 1): the variance that rounding may leave in a direction whose scores are all 0.

    That happens where a parameter is a mean of whole clusters: their residuals sum to nothing.
    """
    eps, usual = whitening.compressed.eps, 1 / whitening.n
    largest = np.maximum(abs(filling).max(axis=(-2, -1))[..., None], usual)
    residuals = eps * (1 + whitening.problem.y_size() / whitening.residual).mT
    return (32 * eps + whitening.inverse.error**2) * largest + (16 * residuals) ** 2 * usual


def heteroskedastic(
    rows: Whitened, whitening: Whitening, kind: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The filling of HC0 to HC3, (..., k, q, q), which parameters it says nothing about, and the
    rows of leverage 1 that are the cause, (..., n)."""
    backend = rows.backend
    xp, unknown = backend.xp, np.zeros_like(whitening.identified)
    # Repeats are independent, so their squares add up and not their scores.
    share = xp.sqrt(rows.share * rows.own_share) if whitening.counts else rows.share
    flags = np.zeros(share.shape[:-1], bool)
    if kind in ("HC2", "HC3"):
        pinned = pinned_rows(rows, whitening)
        gap = xp.where(pinned, xp.inf, 1 - rows.leverage)
        share = share / (gap if kind == "HC3" else xp.sqrt(gap))
        if surely(pinned):
            unknown, flags = resting_on(pinned, rows, whitening), backend.to_host(pinned)[..., 0]
    filling = for_each_target(rows, rows.residual, lambda r: gram(rows.z, share * r))
    if kind == "HC1":
        filling = filling * (whitening.counted / whitening.df)[..., None]
    return filling, unknown, flags


def resting_on(pinned: Array, rows: Whitened, whitening: Whitening) -> np.ndarray:
    """The parameters that these rows of leverage 1 move."""
    backend, xp = rows.backend, rows.backend.xp
    reach = gram(rows.z, xp.where(pinned, xp.sqrt(rows.share), 0.0))
    return moved_by(backend.to_host(reach), whitening)


def moved_by(projection: np.ndarray, whitening: Whitening) -> np.ndarray:
    """The parameters that depend on the whitened directions which this projects on."""
    root = whitening.root / NUMPY.safe_divisor(NUMPY.column_norms(whitening.root.mT)).mT
    return ((root @ projection) * root).sum(axis=-1, keepdims=True) > whitening.compressed.eps**0.5


def newey_west(rows: Whitened, lags: int) -> np.ndarray:
    """Bartlett's weights are what the products of moving sums of lags + 1 scores add up to."""
    backend = rows.backend
    xp, n = backend.xp, rows.z.shape[-2]
    if isinstance(rows.z, SparseRows):
        remedy = 'Cluster the rows by period instead, with cov="cluster".'
        require_memory(backend, 24 * math.prod(rows.z.shape), "HAC on a sparse X", remedy)
    z, scales = rows.z[..., :, :], rows.share * rows.residual
    if surely(rows.share == 0):  # deleted rows do not count as lags
        order = xp.argsort(backend.cast(rows.share == 0, backend.index), axis=-2, stable=True)
        z, scales = (pick_rows(v, order.mT)[..., 0, :, :] for v in (z, scales))
    # Moving sums that hold every score are 0, so lags past the last row add nothing.
    length = min(lags, n) + 1
    step = min(max(4 * length, block_rows(z) // 2), n + length)

    def filling(scale: Array) -> Array:
        def ending_from(start: int) -> Array:
            index = backend.from_host(np.arange(start + 1 - length, start + step))
            return _gram_of_moving_sums(z, scale, index, length=length)

        return sum(backend.map(ending_from, range(0, n + length - 1, step))) / (lags + 1)

    return for_each_target(rows, scales, filling)


@kernel
def _gram_of_moving_sums(z: Array, scale: Array, index: Array, *, length: int) -> Array:
    """For the scores at `index`, which are 0 beyond the rows. Runs double until they are long."""
    backend = backend_of(z)
    inside = (index >= 0) & (index < z.shape[-2])
    z, scale = (backend.take_rows(v, backend.xp.where(inside, index, 0)) for v in (z, scale))
    scores = runs = z * backend.xp.where(inside[:, None], scale, 0.0)
    size = 1
    for digit in f"{length:b}"[1:]:
        runs, size = runs[..., :-size, :] + runs[..., size:, :], 2 * size
        if digit == "1":
            runs, size = runs[..., :-1, :] + scores[..., size:, :], size + 1
    return backend.inner(runs, runs)


def clustered(
    errors: Errors, rows: Whitened, whitening: Whitening, clusters: Clusters, effects: Within | None
) -> Errors:
    """The errors with the filling for one or two sets of clusters."""
    backend, labels = rows.backend, clusters.labels
    counted = backend.cast(rows.share > 0, backend.wide)
    if effects is not None:
        counted = counted * backend.from_host(~effects.singletons[:, None], backend.wide)

    def one_way(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = int(codes.max()) + 1

        def filling(scale: Array) -> Array:
            if isinstance(rows.z, SparseRows):
                return gram(rows.z.sum_by_label(scale, codes, size))
            return gram(backend.sum_by_label(rows.z, scale, codes, size))

        members = backend.to_host(backend.sum_by_label(counted, counted, codes, size))
        count = (members > 0.5).sum(axis=-2, keepdims=True)
        if count.max() < 2:
            raise ValueError(
                "clusters has a single label among the rows of the fit. Clustered errors need "
                "at least two, and deserve dozens."
            )
        return for_each_target(rows, rows.share * rows.residual, filling), count

    parts = [one_way(one.codes) for one in labels]
    sizes = tuple(zip(clusters.names, [int(count.max()) for _, count in parts], strict=True))
    least, df = np.minimum.reduce([count for _, count in parts]), whitening.df
    if labels[1:]:  # rows that share both labels have been counted twice
        pairs = labels[0].codes * len(labels[1].values) + labels[1].codes
        shared, count = one_way(np.unique(pairs, return_inverse=True)[1])
        parts.append((-shared, count))
    if effects is not None:  # as in fixest
        parts = [(filling, least) for filling, _ in parts]
        df = _df_beside_clusters(whitening, effects, labels, backend.to_host(counted)[:, 0] > 0)
    corrected = (
        filling * (count / np.where(count > 1, count - 1, np.nan))[..., None]
        for filling, count in parts
    )
    return errors._replace(
        filling=sum(corrected) * ((whitening.counted - 1) / df)[..., None],
        df=np.where(least > 1, least - 1, np.nan),
        clusters=sizes,
    )


def _df_beside_clusters(
    whitening: Whitening, effects: Within, clusters: list[Labels], counted: np.ndarray
) -> np.ndarray:
    """A category whose levels each lie within one cluster costs no degrees of freedom."""
    rows, spent, nested = slice(None) if counted.all() else counted, 1, False
    for category in effects.labels:
        codes, inside = category.codes[rows], False
        for cluster in clusters:
            own = np.zeros(len(category.values), np.intp)
            own[codes] = cluster.codes[rows]
            inside = inside or bool((own[codes] == cluster.codes[rows]).all())
        spent += (not inside) * int(np.count_nonzero(np.bincount(codes)) - 1)
        nested = nested or inside
    return (
        np.maximum(whitening.counted - whitening.rank - spent, whitening.df)
        if nested
        else whitening.df
    )


def for_each_target(rows: Whitened, values: Array, filling: Callable[[Array], Array]) -> np.ndarray:
    """(..., k, q, q), from each column of the values."""
    backend = rows.backend
    with backend.sharing(math.prod(rows.z.shape), rows.z.shape[-1]):
        fillings = [
            backend.to_host(filling(values[..., j : j + 1])) for j in range(values.shape[-1])
        ]
    return np.concatenate([f[..., None, :, :] for f in fillings], axis=-3, dtype=np.float64)


@kernel
def gram(z: Any, scale: Array | None = None) -> Array:
    """Σ u uᵀ, for the rows u of `z * scale`."""
    backend = z.backend if isinstance(z, SparseRows) else backend_of(z)

    def on_block(z: Array, scale: Array | None) -> Array:
        scores = z[..., :, :] if scale is None else z[..., :, :] * scale
        return backend.inner(scores, scores)

    return backend.fold_rows(on_block, operator.add, (z, scale), block_rows(z))
