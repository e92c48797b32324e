"""Which directions the data determine, and the subspace that holds the minimum-norm solution."""

import math
from functools import partial
from typing import NamedTuple

from ..._backends import Array, Record, epsilon, kernel, maybe, read, updated
from ..._compress.totals import Totals
from ..._matrix.elementary import count_true, svd
from ..._tolerances import MAX_REFINEMENTS, NULL_ROUNDINGS
from ..small import SmallProblem
from .residuals import Sizes, Source, parts_needed, precise_gradient, with_zero_targets


class Spectrum(NamedTuple):
    """The SVD of X with each column in units of its noise. Rank counts the values above 1."""

    left: Array
    values: Array
    """(..., m, 1), descending."""
    right: Array
    """(..., m, p): the right singular vectors, as rows."""
    rank: Array


class NullSpace(Record):
    """Of a square problem, in reduced echelon form and in units of each column's noise."""

    relations: Array
    """(..., p, p). Row j is zero, or a null vector that is 1 at column j and 0 at other pivots."""
    pivots: Array
    rank: Array
    root: Array
    """`rootᵀ root` is the pseudo-inverse of XᵀX."""
    rough: Array
    """(..., 1, 1): whether some entry is so small that rounding has taken digits that matter."""


class _Elimination(Record):
    vectors: Array
    """Rows that span what is left of the null space."""
    relations: Array
    left: Array


def spectrum(problem: SmallProblem) -> Spectrum:
    scaled = problem.backend.xp.where(problem.constant, 0.0, problem.X / problem.noise)
    left, values, right = svd(scaled)
    return Spectrum(left, values, right, count_true(values > 1, axis=-2))


@kernel
def null_space(problem: SmallProblem) -> NullSpace:
    """Pivots go to the entries that are largest in the units of the penalty.

    Entries that may be rounding are exactly zero: left in, they would swamp the true ones once
    columns are back in units that differ by 1e8.
    """
    backend, found = problem.backend, spectrum(problem)
    xp, dtype, p = backend.xp, problem.X.dtype, problem.X.shape[-1]
    kept, identity, most_blur = found.values > 1, backend.eye(p, dtype), 0.1 / math.sqrt(p)
    # Noise of size 1 moves entry j of a null vector by up to row j of the pseudo-inverse.
    root = xp.where(kept, found.right / backend.safe_divisor(found.values), 0.0)
    blur = xp.clip(backend.column_norms(root), 16 * epsilon(dtype), most_blur)

    start = _Elimination(
        xp.where(kept | problem.constant, 0.0, found.right),
        identity * backend.cast(problem.constant, dtype),
        p - found.rank - count_true(problem.constant, axis=-1),
    )
    step = partial(_eliminate, blur, xp.log(problem.metric) - xp.log(problem.noise))
    relations = backend.loop(lambda state: state.left > 0, step, start, p).relations

    pivots, lengths = backend.diagonal(relations) > 0.5, backend.column_norms(relations.mT).mT
    real = (xp.abs(relations) > xp.clip(blur * lengths, None, most_blur)) & ~pivots
    roundings = backend.column_norms(root) * problem.spread / problem.noise * lengths
    rough = (real | (pivots & (identity == 1))) & (roundings > NULL_ROUNDINGS * xp.abs(relations))
    relations = xp.where(real, relations, identity * backend.cast(pivots, dtype))
    return NullSpace(
        relations, pivots, found.rank, root, xp.any(rough, axis=(-2, -1), keepdims=True)
    )


def _eliminate(blur: Array, preference: Array, state: _Elimination) -> _Elimination:
    """One step of Gauss-Jordan elimination."""
    backend, vectors = state.backend, state.vectors
    xp, strength = backend.xp, backend.column_dots(vectors, vectors) ** 0.5
    score = xp.where(strength > blur, xp.log(backend.safe_divisor(strength)) + preference, -xp.inf)
    best = backend.arange(vectors.shape[-1]) == xp.argmax(score, axis=-1, keepdims=True)
    pivot = backend.cast(best & (state.left > 0), vectors.dtype).mT
    column = vectors @ pivot
    relation = (column.mT @ vectors) / backend.safe_divisor(column.mT @ column)
    relations = state.relations - (state.relations @ pivot - pivot) * relation
    return _Elimination(vectors - column * relation, relations, state.left - 1)


def sharpened_on_rows(
    source: Source, totals: Totals, problem: SmallProblem, null: NullSpace, centred: bool
) -> NullSpace:
    """Refine each relation as a regression of zeros on X.

    In `end = start + wait`, the factor sees `wait` only to the rounding of the far broader
    `start`. Yet that entry decides how the solution of least norm shares out the fit.
    """
    if not maybe(null.rough):
        return null
    pivots = read(null.pivots)
    count = problem.X.shape[-1] if pivots is None else int(pivots.sum(axis=-1).max())
    step = partial(_sharpen, source, totals, problem, count=count, centred=centred)
    return null.backend.loop(lambda null: null.rough, step, null, MAX_REFINEMENTS)


@kernel
def _sharpen(
    source: Source,
    totals: Totals,
    problem: SmallProblem,
    null: NullSpace,
    *,
    count: int,
    centred: bool,
) -> NullSpace:
    backend, noise, source = null.backend, problem.noise.mT, with_zero_targets(source)
    xp, eps = backend.xp, epsilon(backend.wide)
    place = xp.cumulative_sum(backend.cast(null.pivots, backend.index), axis=-1).mT
    pick = backend.cast(null.pivots.mT & (place == backend.arange(count) + 1), backend.wide)
    vectors = null.relations.mT @ pick
    unit = backend.power_of_two(backend.column_norms(vectors * (problem.spread.mT / noise)))
    totals = updated(totals, y_mean=(0 * unit, 0 * unit))
    sizes, parts = (
        Sizes(problem.spread, xp.ones_like(unit), eps + 0 * unit),
        parts_needed(source, None),
    )
    slope = precise_gradient(source, totals, vectors / unit / noise, sizes, centred, parts).slope
    change = pick @ (null.root.mT @ (null.root @ (slope / noise)) * unit).mT
    change = change - xp.where(null.pivots, change, 0.0) @ null.relations  # pivots stay 1 and 0
    moves = (null.relations != 0) & ~null.pivots & xp.isfinite(change)
    relations = xp.where(moves, null.relations + change, null.relations)
    rough = moves & (xp.abs(change) > eps**0.5 * xp.abs(relations))
    return updated(null, relations=relations, rough=xp.any(rough, axis=(-2, -1), keepdims=True))


def minimum_norm_basis(problem: SmallProblem, relations: Array) -> Array:
    """Columns that span the coefficients orthogonal to the null space, in units of spread.

    Orthogonality fixes each pivot's coefficient as a combination of the free ones.
    """
    backend, metric = problem.backend, problem.metric
    # Each column's (metric² / noise / spread), applied in halves to stay within range.
    first, second = metric / problem.noise, metric / backend.safe_divisor(problem.spread)
    scaled = backend.xp.where(
        relations == 0, 0.0, relations * (first / first.mT) * (second / second.mT)
    )
    return backend.eye(relations.shape[-1], relations.dtype) - scaled
