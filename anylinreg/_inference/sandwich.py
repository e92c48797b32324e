"""Robust covariances: one sandwich with a different meat for each.

In whitened coordinates the bread of the sandwich is the identity. The meat is Σ u uᵀ over
scores u: one for each row, for each cluster, or for each run of neighbouring rows.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, backend_of, kernel, surely
from .._effects.within import Within
from .clusters import Clusters
from .errors import Errors
from .influence import Whitened, block_rows, pinned_rows
from .sparse_rows import SparseRows
from .whitening import Whitening


def variances_along(z: np.ndarray, meat: np.ndarray) -> np.ndarray:
    """(..., k, m): the variance in the direction of each whitened row."""
    unit = (z / NUMPY.safe_divisor(NUMPY.column_norms(z.mT).mT))[..., None, :, :]
    return ((unit @ meat) * unit).sum(axis=-1)


def rounding_floor(meat: np.ndarray, whitening: Whitening) -> np.ndarray:
    """(..., k, 1): the variance that rounding may leave in a direction whose scores are all 0.

    That happens where a parameter is a mean of whole clusters: their residuals sum to nothing.
    """
    eps, usual = whitening.compressed.eps, 1 / whitening.n
    largest = np.maximum(abs(meat).max(axis=(-2, -1), initial=0)[..., None], usual)
    residuals = eps * (1 + whitening.problem.y_size() / whitening.residual).mT
    return (32 * eps + whitening.inverse.error**2) * largest + (16 * residuals) ** 2 * usual


def heteroskedastic(
    rows: Whitened, whitening: Whitening, kind: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The meat of HC0 to HC3, (..., k, q, q), which parameters it says nothing about, and the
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
    meat = for_each_target(rows, rows.residual, lambda r: gram(rows.z, share * r))
    if kind == "HC1":
        meat = meat * (whitening.counted / whitening.df)[..., None]
    return meat, unknown, flags


def resting_on(pinned: Array, rows: Whitened, whitening: Whitening) -> np.ndarray:
    """The parameters that these rows of leverage 1 move."""
    backend, xp = rows.backend, rows.backend.xp
    reach = gram(rows.z, xp.where(pinned, xp.sqrt(rows.share), 0.0))
    return moved_by(backend.to_host(reach), whitening)


def moved_by(projection: np.ndarray, whitening: Whitening) -> np.ndarray:
    """The parameters that depend on the whitened directions which this projects on."""
    root = whitening.root / NUMPY.safe_divisor(NUMPY.column_norms(whitening.root.mT)).mT
    return ((root @ projection) * root).sum(axis=-1, keepdims=True) > whitening.compressed.eps**0.5


def clustered(
    errors: Errors, rows: Whitened, whitening: Whitening, clusters: Clusters, effects: Within | None
) -> Errors:
    """The errors with the meat for one or two sets of clusters."""

    def meat(codes: np.ndarray) -> np.ndarray:
        scores = rows.share * rows.residual
        return for_each_target(rows, scores, lambda r: gram(summed_scores(rows, r, codes)))

    return of_clusters(errors, meat, counted_rows(rows, effects), whitening, clusters, effects)


def of_clusters(
    errors: Errors,
    meat_of: Callable[[np.ndarray], np.ndarray],
    counted: Array,
    whitening: Whitening,
    clusters: Clusters,
    effects: Within | None = None,
) -> Errors:
    """Given the meat for any one set of labels, and the rows that are `counted`."""
    labels = clusters.labels

    def one_way(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = count_labels(counted, codes)
        if count.max() < 2:
            raise ValueError(
                "clusters has a single label among the rows of the fit. Clustered errors need "
                "at least two, and deserve dozens."
            )
        return meat_of(codes), count

    parts = [one_way(one.codes) for one in labels]
    sizes = tuple(zip(clusters.names, [int(count.max()) for _, count in parts], strict=True))
    least, df = np.minimum.reduce([count for _, count in parts]), whitening.df
    if labels[1:]:  # rows that share both labels have been counted twice
        pairs = labels[0].codes * len(labels[1].values) + labels[1].codes
        shared, count = one_way(np.unique(pairs, return_inverse=True)[1])
        parts.append((-shared, count))
    if effects is not None:  # as in fixest
        parts = [(meat, least) for meat, _ in parts]
        df = _df_beside_clusters(whitening, effects, [each.codes for each in labels], counted)
    corrected = (
        meat * (count / np.where(count > 1, count - 1, np.nan))[..., None] for meat, count in parts
    )
    return errors._replace(
        meat=sum(corrected) * ((whitening.counted - 1) / df)[..., None],
        df=np.where(least > 1, least - 1, np.nan),
        clusters=sizes,
    )


def counted_rows(rows: Whitened, effects: Within | None) -> Array:
    """(..., n, 1): 1 for each row that has weight and is not a singleton, and else 0."""
    backend = rows.backend
    counted = backend.cast(rows.share > 0, backend.widest_float)
    if effects is None:
        return counted
    return counted * backend.from_host(~effects.singletons[:, None], backend.widest_float)


def count_labels(counted: Array, codes: np.ndarray) -> np.ndarray:
    """(..., 1, 1): how many labels the `counted` rows have."""
    backend = backend_of(counted)
    members = backend.sum_by_label(counted, counted, codes, int(codes.max()) + 1)
    return (backend.to_host(members) > 0.5).sum(axis=-2, keepdims=True)


def summed_scores(rows: Whitened, scale: Array, codes: np.ndarray) -> Any:
    """For each label, the sum of `z * scale` over its rows."""
    size = int(codes.max()) + 1
    if isinstance(rows.z, SparseRows):
        return rows.z.sum_by_label(scale, codes, size)
    return rows.backend.sum_by_label(rows.z, scale, codes, size)


def _df_beside_clusters(
    whitening: Whitening, effects: Within, clusters: list[np.ndarray], counted: Array
) -> np.ndarray:
    """A category whose levels each lie within one cluster costs no degrees of freedom."""
    counted = backend_of(counted).to_host(counted)[:, 0] > 0
    rows, spent, nested = slice(None) if counted.all() else counted, 1, False
    for category in effects.labels:
        codes, inside = category.codes[rows], False
        for cluster in clusters:
            own = np.zeros(len(category.values), np.intp)
            own[codes] = cluster[rows]
            inside = inside or bool((own[codes] == cluster[rows]).all())
        spent += (not inside) * int(np.count_nonzero(np.bincount(codes)) - 1)
        nested = nested or inside
    return (
        np.maximum(whitening.counted - whitening.rank - spent, whitening.df)
        if nested
        else whitening.df
    )


def for_each_target(rows: Whitened, values: Array, meat: Callable[[Array], Array]) -> np.ndarray:
    """(..., k, q, q), from each column of the values."""
    backend = rows.backend
    with backend.sharing(math.prod(rows.z.shape), rows.z.shape[-1]):
        meats = [backend.to_host(meat(values[..., j : j + 1])) for j in range(values.shape[-1])]
    return np.concatenate([f[..., None, :, :] for f in meats], axis=-3, dtype=np.float64)


@kernel
def gram(z: Any, scale: Array | None = None) -> Array:
    """Σ u uᵀ, for the rows u of `z * scale`."""
    backend = z.backend if isinstance(z, SparseRows) else backend_of(z)

    def on_block(z: Array, scale: Array | None) -> Array:
        scores = z[..., :, :] if scale is None else z[..., :, :] * scale
        return backend.inner(scores, scores)

    return backend.fold_rows(on_block, operator.add, (z, scale), block_rows(z))
