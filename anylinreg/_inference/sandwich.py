"""Robust covariances: one sandwich with different fillings.

In whitened coordinates the bread of the sandwich is the identity. The filling is Σ u uᵀ over
scores u: one for each row, for each cluster, or for each run of neighbouring rows.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, backend_of, epsilon, kernel, surely
from .._errors import warn
from .._fitting.within import Within
from .._inputs.labels import Labels
from .._inputs.nonfinite import row_name
from .._matrix.elementary import pick_rows
from .influence import Whitened, pinned_rows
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
    rows: Whitened, whitening: Whitening, kind: str, index: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The filling of HC0 to HC3, (..., k, q, q), and which parameters it says nothing about."""
    backend = backend_of(rows.z)
    xp, share, unknown = backend.xp, rows.share, np.zeros_like(whitening.identified)
    if kind in ("HC2", "HC3"):
        pinned = pinned_rows(rows, whitening)
        gap = xp.where(pinned, xp.inf, 1 - rows.leverage)
        share = share / (gap if kind == "HC3" else xp.sqrt(gap))
        if surely(pinned):
            unknown = _resting_on(pinned, rows, whitening)
            where = np.unique(np.argwhere(backend.to_host(pinned))[:, -2]).tolist()
            names = ", ".join(row_name(row, index) for row in where[:12]) + " ..." * (
                len(where) > 12
            )
            warn(
                f"{kind} is undefined for the parameters that rest on a row of leverage 1, so "
                f"their errors are NaN: see {names}. Leave such rows out, or merge their category "
                "with another.",
                RuntimeWarning,
            )
    filling = _for_each_target(rows, lambda residual: _gram(rows.z, share * residual))
    return filling * (
        (whitening.counted / whitening.df)[..., None] if kind == "HC1" else 1
    ), unknown


def _resting_on(pinned: Array, rows: Whitened, whitening: Whitening) -> np.ndarray:
    """The parameters that these rows move."""
    backend = backend_of(rows.z)
    xp = backend.xp
    reach = backend.to_host(_gram(rows.z, xp.where(pinned, xp.sqrt(rows.share), 0.0)))
    root = whitening.root / NUMPY.safe_divisor(NUMPY.column_norms(whitening.root.mT)).mT
    return ((root @ reach) * root).sum(axis=-1, keepdims=True) > epsilon(backend.wide) ** 0.5


def newey_west(rows: Whitened, lags: int) -> np.ndarray:
    """Bartlett's weights are what the products of moving sums of lags + 1 scores add up to."""
    backend = backend_of(rows.z)
    xp, n = backend.xp, rows.z.shape[-2]
    if surely(rows.share == 0):  # deleted rows do not count as lags
        order = xp.argsort(backend.cast(rows.share == 0, backend.index), axis=-2, stable=True)
        rows = Whitened(*(pick_rows(v, order.mT)[..., 0, :, :] for v in rows))
    # Moving sums that hold every score are 0, so lags past the last row add nothing.
    length = min(lags, n) + 1
    step = min(max(4 * length, _block_rows(rows.z) // 2), n + length)

    def filling(residual: Array) -> Array:
        scale = rows.share * residual

        def ending_from(start: int) -> Array:
            index = backend.from_host(np.arange(start + 1 - length, start + step))
            return _gram_of_moving_sums(rows.z, scale, index, length=length)

        return sum(backend.map(ending_from, range(0, n + length - 1, step))) / (lags + 1)

    return _for_each_target(rows, filling)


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
    rows: Whitened, whitening: Whitening, labels: list[Labels], effects: Within | None
) -> tuple[np.ndarray, np.ndarray]:
    """The filling for one or two sets of clusters, and the smaller number of clusters."""
    backend = backend_of(rows.z)
    counted = backend.cast(rows.share > 0, backend.wide)
    if effects is not None:
        counted = counted * backend.from_host(~effects.singletons[:, None], backend.wide)

    def one_way(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = partial(backend.sum_by_label, codes=codes, count=int(codes.max()) + 1)
        count = (backend.to_host(sums(counted, counted)) > 0.5).sum(axis=-2, keepdims=True)
        if count.max() < 2:
            raise ValueError(
                "clusters has a single label among the rows that count. Clustered errors need "
                "at least two, and deserve dozens."
            )
        return _for_each_target(rows, lambda r: _gram(sums(rows.z, rows.share * r))), count

    parts = [one_way(one.codes) for one in labels]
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
    return sum(corrected) * ((whitening.counted - 1) / df)[..., None], least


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
        spent, nested = (
            spent + (not inside) * int(np.count_nonzero(np.bincount(codes)) - 1),
            nested or inside,
        )
    return (
        np.maximum(whitening.counted - whitening.rank - spent, whitening.df)
        if nested
        else whitening.df
    )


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

    return backend.fold_rows(on_block, operator.add, (z, scale), _block_rows(z))


def _block_rows(z: Array) -> int:
    row_bytes = 8 * math.prod(z.shape) // z.shape[-2]
    return max(4 * z.shape[-1], backend_of(z).block_bytes // row_bytes)
