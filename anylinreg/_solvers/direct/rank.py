"""Which directions the data determine, and the subspace that holds the minimum-norm solution."""

import math
from functools import partial

from ..._backends import Array, Record, backend_of, epsilon, kernel, maybe, read, updated
from ..._compress.moments import summation_noise
from ..._compress.totals import Totals
from ..._matrix.elementary import count_true, finite_part
from ..._matrix.gram_schmidt import Accuracy, Orthogonal, Products, orthogonalize, principal_axes
from ..._tolerances import MAX_REFINEMENTS, NULL_ROUNDINGS, ByDtype
from ..small import SmallProblem
from .residuals import Sizes, Source, parts_needed, precise_gradient, with_zero_targets

_ACCURACY = ByDtype(1e-6, 1e-2)
"""Of the strong directions, by the widest float. Null vectors are off by its square."""


_CLEAR = 16.0
"""A pivot must be so many times its rounding."""


class NullSpace(Record):
    """Of a square problem, in reduced echelon form and in units of each column's noise."""

    relations: Array
    """(..., p, p). Row j is zero, or a null vector that is 1 at column j and 0 at other pivots."""
    pivots: Array
    rank: Array
    root: Array
    """`rootᵀ root` is the pseudo-inverse of XᵀX. It has a row of zeros for each null vector."""
    rough: Array
    """(..., 1, 1): whether some entry is so small that rounding has taken digits that matter."""


class _Elimination(Record):
    vectors: Array
    """Rows that span what is left of the null space."""
    relations: Array
    root: Array
    """As in `NullSpace`, but of X without the pivots so far."""
    left: Array


def in_noise_units(problem: SmallProblem) -> Array:
    """X with each column divided by its noise. The rank counts its singular values above 1."""
    return problem.backend.xp.where(problem.constant, 0.0, problem.X / problem.noise)


def _orthogonal(A: Array) -> Orthogonal:
    backend = backend_of(A)
    noise = backend.full((1, 1), summation_noise(A.dtype, A.shape[-2]), A.dtype)

    def products(V: Array, mean: Array) -> Products:
        images = A @ V
        return Products(A.mT @ images, backend.inner(images, images), mean @ V, noise)

    accuracy = Accuracy(_ACCURACY[A.dtype == backend.xp.float32], rounding=1 / 16)
    no_mean = backend.xp.zeros_like(A[..., :1, :])
    return orthogonalize(principal_axes(backend.inner(A, A), noise, no_mean, accuracy), products)


@kernel
def null_space(problem: SmallProblem) -> NullSpace:
    """Pivots go to the entries that are largest in the units of the penalty.

    Entries that may be rounding are exactly zero: left in, they would swamp the true ones once
    columns are back in units that differ by 1e8.
    """
    backend, axes = problem.backend, _orthogonal(finite_part(in_noise_units(problem)))
    xp, dtype, p = backend.xp, problem.X.dtype, problem.X.shape[-1]
    kept, identity = axes.lengths > 1, backend.eye(p, dtype)
    root, rank = axes.basis(kept).mT, count_true(kept, axis=-1)

    start = _Elimination(
        xp.where(kept.mT | problem.constant, 0.0, axes.directions.mT),
        identity * backend.cast(problem.constant, dtype),
        root,
        p - rank - count_true(problem.constant, axis=-1),
    )
    preference = xp.log(problem.metric) - xp.log(problem.noise)
    step = partial(_eliminate, preference)
    end = backend.loop(lambda state: state.left > 0, step, start, p)

    relations = end.relations
    pivots, lengths = backend.diagonal(relations) > 0.5, backend.column_norms(relations.mT).mT
    blur = xp.minimum(_blur(end.root), 0.1 / math.sqrt(p)) * lengths
    # An entry that is far larger than its pivot, in the units of the penalty, was too unclear.
    excess = xp.log(backend.safe_divisor(xp.abs(relations))) + preference - preference.mT
    real = (xp.abs(relations) > blur) & (excess < math.log(1000)) & ~pivots
    roundings = backend.column_norms(root) * problem.spread / problem.noise * lengths
    rough = (real | (pivots & (identity == 1))) & (roundings > NULL_ROUNDINGS * xp.abs(relations))
    relations = xp.where(real, relations, identity * backend.cast(pivots, dtype))
    return NullSpace(relations, pivots, rank, root, xp.any(rough, axis=(-2, -1), keepdims=True))


def _blur(root: Array) -> Array:
    """Noise of size 1 moves entry j of a null vector by up to row j of the pseudo-inverse."""
    backend = backend_of(root)
    return backend.xp.maximum(backend.column_dots(root, root) ** 0.5, 16 * epsilon(root.dtype))


def _eliminate(preference: Array, state: _Elimination) -> _Elimination:
    """One step of Gauss-Jordan elimination."""
    backend, vectors = state.backend, state.vectors
    xp, strength = backend.xp, backend.column_dots(vectors, vectors) ** 0.5
    # A pivot that is mostly rounding would leave the other columns dependent.
    clarity = strength / _blur(state.root)
    clear = clarity >= xp.minimum(xp.max(clarity, axis=-1, keepdims=True) / 2, _CLEAR)
    score = xp.where(clear, xp.log(backend.safe_divisor(strength)) + preference, -xp.inf)
    best = backend.arange(vectors.shape[-1]) == xp.argmax(score, axis=-1, keepdims=True)
    pivot = backend.cast(best & (state.left > 0), vectors.dtype).mT
    column = vectors @ pivot
    relation = (column.mT @ vectors) / backend.safe_divisor(column.mT @ column)
    relations = state.relations - (state.relations @ pivot - pivot) * relation
    root = state.root - (state.root @ pivot) * relation
    return _Elimination(vectors - column * relation, relations, root, state.left - 1)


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
    moves = (null.relations != 0) & ~null.pivots
    # A relation that needs more than a small correction does not hold on the rows.
    small = xp.abs(change) <= xp.abs(null.relations) / 2
    moves = moves & xp.all(small | ~moves, axis=-1, keepdims=True)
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
