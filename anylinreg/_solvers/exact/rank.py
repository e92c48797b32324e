"""Which directions the data determine, and the subspace that holds the minimum-norm solution."""

import functools
import math
from typing import NamedTuple

from ..._backends import Array, kernel, record, updated
from ..._compress.compressed import Compressed
from ..._model.penalty import Options
from ..small import SmallProblem
from .residuals import Source, most_parts, precise_gradient, with_zero_targets

_ROUGH = 256
"""How many roundings an entry of a null vector may be off by before it is refined."""


class Spectrum(NamedTuple):
    """The SVD of X with each column in units of its noise. Rank counts the values above 1."""

    left: Array
    values: Array
    """(..., m, 1), descending."""
    right: Array
    """(..., m, p): the right singular vectors, as rows."""
    rank: Array


def spectrum(problem: SmallProblem) -> Spectrum:
    backend = problem.backend
    xp = backend.xp
    scaled = problem.X / problem.noise
    scaled = xp.where(problem.constant | ~xp.isfinite(scaled), 0.0, scaled)
    left, values, right = backend.svd(scaled)
    values = values[..., None]
    return Spectrum(left, values, right, backend.count(values > 1, axis=-2))


@record
class NullSpace:
    """Of a square problem, in reduced echelon form and in units of each column's noise."""

    relations: Array
    """(..., p, p). Row j is zero, or a null vector that is 1 at column j and 0 at other pivots."""
    pivots: Array
    rank: Array
    root: Array
    """`rootᵀ root` is the pseudo-inverse of XᵀX."""
    rough: Array
    """(..., 1, 1): whether some entry is so small that rounding has taken digits that matter."""


@kernel
def null_space(problem: SmallProblem, options: Options) -> NullSpace:
    """Pivots go to the entries that are largest in the units of the penalty.

    Entries that may be rounding are exactly zero: left in, they would swamp the true ones once
    columns are back in units that differ by 1e8.
    """
    backend, svd, metric = problem.backend, spectrum(problem), problem.metric(options)
    xp = backend.xp
    dtype, p = problem.X.dtype, problem.X.shape[-1]
    kept = svd.values > 1
    # Noise of size 1 moves entry j of a null vector by up to row j of the pseudo-inverse.
    root = xp.where(kept, svd.right / backend.safe_divisor(svd.values), 0.0)
    blur = xp.clip(backend.column_norms(root), 16 * backend.eps(dtype), 0.1 / math.sqrt(p))
    preference = xp.log(metric) - xp.log(problem.noise)
    constants = backend.count(problem.constant, axis=-1)
    columns = backend.arange(p)

    def eliminate(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        null, relations, left = state
        strength = xp.sqrt(backend.column_dots(null, null))
        score = xp.where(
            strength > blur, xp.log(backend.safe_divisor(strength)) + preference, -xp.inf
        )
        best = columns == xp.argmax(score, axis=-1, keepdims=True)
        pivot = backend.cast(best & (left > 0), dtype).mT
        column = null @ pivot
        relation = (column.mT @ null) / backend.safe_divisor(column.mT @ column)
        relations = relations - (relations @ pivot - pivot) * relation
        return null - column * relation, relations, left - 1

    identity = backend.eye(p, dtype)
    start = (
        xp.where(kept | problem.constant, 0.0, svd.right),
        identity * backend.cast(problem.constant, dtype),
        p - svd.rank - constants,
    )
    _, relations, _ = backend.loop(lambda state: state[2] > 0, eliminate, start, p)
    pivots = backend.diagonal(relations) > 0.5
    doubt = blur * backend.column_norms(relations.mT).mT
    real = xp.abs(relations) > xp.clip(doubt, None, 0.1 / math.sqrt(p))
    real = real & ~pivots
    arithmetic = backend.eps(dtype) * backend.column_norms(root) * problem.spread / problem.noise
    error = arithmetic * backend.column_norms(relations.mT).mT
    rough = (real | (pivots & (identity == 1))) & (
        error > _ROUGH * backend.eps(dtype) * xp.abs(relations)
    )
    relations = xp.where(real, relations, identity * backend.cast(pivots, dtype))
    return NullSpace(relations, pivots, svd.rank, root, xp.any(rough, axis=(-2, -1), keepdims=True))


def sharpened_on_rows(
    rows: Source, compressed: Compressed, problem: SmallProblem, null: NullSpace, centred: bool
) -> NullSpace:
    """Refine each relation as a regression of zeros on X.

    In `end = start + wait`, the factor sees `wait` only to the rounding of the far broader
    `start`. Yet that entry decides how the solution of least norm shares out the fit.
    """
    backend = rows.backend
    if not backend.maybe(null.rough):
        return null
    pivots = backend.read(null.pivots)
    count = problem.X.shape[-1] if pivots is None else int(pivots.sum(axis=-1).max())
    step = functools.partial(_sharpen, rows, compressed, problem, count=count, centred=centred)
    return backend.loop(lambda null: null.rough, step, null, 3)


@kernel
def _sharpen(
    rows: Source,
    compressed: Compressed,
    problem: SmallProblem,
    null: NullSpace,
    *,
    count: int,
    centred: bool,
) -> NullSpace:
    backend, noise = rows.backend, problem.noise.mT
    xp, wide = backend.xp, backend.wide
    place = xp.cumulative_sum(backend.cast(null.pivots, backend.index), axis=-1).mT
    pick = backend.cast(null.pivots.mT & (place == backend.arange(count) + 1), wide)
    vectors = null.relations.mT @ pick
    unit = backend.power_of_two(backend.column_norms(vectors * (problem.spread.mT / noise)))
    rows = with_zero_targets(rows)
    compressed = updated(compressed, y_mean=(0 * unit, 0 * unit))
    sizes = problem.spread, xp.ones_like(unit), backend.eps(wide) + 0 * unit
    coef, parts = vectors / unit / noise, most_parts(rows)
    slope = precise_gradient(rows, compressed, coef, sizes, centred, parts).slope
    change = pick @ (null.root.mT @ (null.root @ (slope / noise)) * unit).mT
    change = change - xp.where(null.pivots, change, 0.0) @ null.relations  # pivots stay 1 and 0
    moves = (null.relations != 0) & ~null.pivots & xp.isfinite(change)
    relations = xp.where(moves, null.relations + change, null.relations)
    rough = moves & (xp.abs(change) > backend.eps(wide) ** 0.5 * xp.abs(relations))
    return updated(null, relations=relations, rough=xp.any(rough, axis=(-2, -1), keepdims=True))


def minimum_norm_basis(problem: SmallProblem, relations: Array, metric: Array) -> Array:
    """Columns that span the coefficients orthogonal to the null space, in units of spread.

    Orthogonality fixes each pivot's coefficient as a combination of the free ones.
    """
    backend = problem.backend
    xp = backend.xp
    # Each column's (metric² / noise / spread), applied in halves to stay within range.
    first, second = metric / problem.noise, metric / backend.safe_divisor(problem.spread)
    scaled = relations * (first / first.mT) * (second / second.mT)
    return backend.eye(relations.shape[-1], relations.dtype) - xp.where(relations == 0, 0.0, scaled)
