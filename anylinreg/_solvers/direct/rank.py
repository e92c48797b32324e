"""Which directions the data determine, and the subspace that holds the minimum-norm solution."""

import math
from functools import partial

from ..._backends import Array, Record, backend_of, epsilon, kernel, maybe, read, updated
from ..._compress.moments import summation_noise
from ..._compress.totals import Totals
from ..._matrix.elementary import count_true, finite_part
from ..._matrix.gram_schmidt import Accuracy, Orthogonal, Products, orthogonalize, principal_axes
from ..._tolerances import MAX_REFINEMENTS, ByDtype
from ..small import SmallProblem
from .residuals import Sizes, Source, parts_needed, precise_gradient, with_zero_targets

NULL_ROUNDINGS = 256
"""How many roundings an entry of a null vector may be off by before it is refined."""

_ACCURACY = ByDtype(1e-6, 1e-2)
"""Of the strong directions, by the widest float. Null vectors are off by its square."""


_CLEAR = 16.0
"""A pivot must be so many times its rounding."""


class NullSpace(Record):
    """Of a square problem, in reduced echelon form and in units of each column's noise. Constant
    columns are in it too, but have no vector."""

    vectors: Array
    """(..., d, p). Each row is 0, or a null vector that is 1 at its pivot and 0 at the others."""
    pivots: Array
    """(..., d, p): 1 at the pivot of each vector, and else 0."""
    rank: Array
    root: Array
    """`rootᵀ root` is the pseudo-inverse of XᵀX. It has a row of zeros for each null vector."""
    error: Array
    """The relative error of that inverse."""
    needs_refinement: Array
    """(..., 1, 1): whether some entry is so small that rounding has taken digits that matter."""

    def is_pivot(self) -> Array:
        """(..., 1, p)."""
        return self.backend.xp.any(self.pivots > 0, axis=-2, keepdims=True)

    def at_pivots(self, row: Array) -> Array:
        """(..., d, 1): the entry of a row at each pivot; 1 where there is no vector."""
        return self.backend.safe_divisor(self.pivots @ row.mT)


class _Elimination(Record):
    rest: Array
    """Rows that span what is left of the null space."""
    vectors: Array
    pivots: Array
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


def null_space(problem: SmallProblem, preference: Array | None = None) -> NullSpace:
    """Pivots go to the columns of the highest `preference`, a logarithm; by default, to the entries
    that are largest in the units of the penalty."""
    axes, reach = _singular_directions(problem)
    known, p = read(reach), problem.X.shape[-1]
    count = p if known is None else min(problem.backend.padded(max(int(known.max()), 1)), p)
    return _in_echelon_form(problem, axes, preference, count=count)


@kernel
def _singular_directions(problem: SmallProblem) -> tuple[Orthogonal, Array]:
    """Those of X in units of noise, and how many of the first hold all that are null."""
    backend, axes = problem.backend, _orthogonal(finite_part(in_noise_units(problem)))
    places = backend.arange(axes.lengths.shape[-1]) + 1
    return axes, backend.xp.max(backend.xp.where(axes.lengths > 1, 0, places), axis=-1)


@kernel
def _in_echelon_form(
    problem: SmallProblem, axes: Orthogonal, preference: Array | None, *, count: int
) -> NullSpace:
    """Entries that may be rounding are exactly zero: left in, they would swamp the true ones once
    columns are back in units that differ by 1e8."""
    backend, kept, p = problem.backend, axes.lengths > 1, problem.X.shape[-1]
    xp, root, rank = backend.xp, axes.basis(kept).mT, count_true(kept, axis=-1)
    rest = xp.where(kept[..., :count].mT | problem.constant, 0.0, axes.directions[..., :count].mT)
    left = p - rank - count_true(problem.constant, axis=-1)
    start = _Elimination(rest, xp.zeros_like(rest), xp.zeros_like(rest), root, left)
    if preference is None:
        preference = xp.log(problem.metric) - xp.log(problem.noise)
    end = backend.loop(lambda state: state.left > 0, partial(_eliminate, preference), start, count)

    vectors, pivots = end.vectors, end.pivots
    lengths = backend.column_norms(vectors.mT).mT
    rounding_error = xp.minimum(_rounding_error(end.root), 0.1 / math.sqrt(p)) * lengths
    # An entry that is far larger than its pivot, in the units of the penalty, was too unclear.
    excess = xp.log(backend.safe_divisor(xp.abs(vectors))) + preference - pivots @ preference.mT
    fixed = xp.any(pivots > 0, axis=-2, keepdims=True) | problem.constant
    real = (xp.abs(vectors) > rounding_error) & (excess < math.log(1000)) & ~fixed
    roundings = backend.column_norms(root) * problem.spread / problem.noise * lengths
    needs_refinement = (real | (pivots > 0)) & (roundings > NULL_ROUNDINGS * xp.abs(vectors))
    error = xp.max(xp.where(kept, axes.errors, 0.0), axis=-1, keepdims=True)
    needs_refinement = xp.any(needs_refinement, axis=(-2, -1), keepdims=True)
    return NullSpace(xp.where(real, vectors, pivots), pivots, rank, root, error, needs_refinement)


def _rounding_error(root: Array) -> Array:
    """Noise of size 1 moves entry j of a null vector by up to row j of the pseudo-inverse."""
    backend = backend_of(root)
    return backend.xp.maximum(backend.column_dots(root, root) ** 0.5, 16 * epsilon(root.dtype))


def _eliminate(preference: Array, state: _Elimination) -> _Elimination:
    """One step of Gauss-Jordan elimination."""
    backend, rest, (d, p) = state.backend, state.rest, state.rest.shape[-2:]
    xp, strength = backend.xp, backend.column_dots(rest, rest) ** 0.5
    # A pivot that is mostly rounding would leave the other columns dependent.
    clarity = strength / _rounding_error(state.root)
    clear = clarity >= xp.minimum(xp.max(clarity, axis=-1, keepdims=True) / 2, _CLEAR)
    score = xp.where(clear, xp.log(backend.safe_divisor(strength)) + preference, -xp.inf)
    best = backend.arange(p) == xp.argmax(score, axis=-1, keepdims=True)
    pivot = backend.cast(best & (state.left > 0), rest.dtype).mT
    place = backend.cast(backend.arange(d)[:, None] == state.left - 1, rest.dtype)
    column = rest @ pivot
    vector = (column.mT @ rest) / backend.safe_divisor(column.mT @ column)
    return _Elimination(
        rest - column * vector,
        state.vectors - (state.vectors @ pivot - place) * vector,
        state.pivots + place * pivot.mT,
        state.root - (state.root @ pivot) * vector,
        state.left - 1,
    )


def sharpened_on_rows(
    source: Source, totals: Totals, problem: SmallProblem, null: NullSpace, centred: bool
) -> NullSpace:
    """Refine each null vector as a regression of zeros on X.

    In `end = start + wait`, the factor sees `wait` only to the rounding of the far broader
    `start`. Yet that entry decides how the solution of least norm shares out the fit.
    """
    if not maybe(null.needs_refinement):
        return null
    step = partial(_sharpen, source, totals, problem, centred=centred)
    return null.backend.loop(lambda null: null.needs_refinement, step, null, MAX_REFINEMENTS)


@kernel
def _sharpen(
    source: Source, totals: Totals, problem: SmallProblem, null: NullSpace, *, centred: bool
) -> NullSpace:
    backend, noise, source = null.backend, problem.noise.mT, with_zero_targets(source)
    xp, eps, vectors = backend.xp, epsilon(backend.widest_float), null.vectors.mT
    unit = backend.power_of_two(backend.column_norms(vectors * (problem.spread.mT / noise)))
    totals = updated(totals, y_mean=(0 * unit, 0 * unit))
    sizes, parts = (
        Sizes(problem.spread, xp.ones_like(unit), eps + 0 * unit),
        parts_needed(source, None),
    )
    slope = precise_gradient(source, totals, vectors / unit / noise, sizes, centred, parts).slope
    change = (null.root.mT @ (null.root @ (slope / noise)) * unit).mT
    change = change - (change @ null.pivots.mT) @ null.vectors  # pivots stay 1 and 0
    moves = (null.vectors != 0) & ~null.is_pivot()
    # A vector that needs more than a small correction is not null on the rows.
    small = xp.abs(change) <= xp.abs(null.vectors) / 2
    moves = moves & xp.all(small | ~moves, axis=-1, keepdims=True)
    vectors = xp.where(moves, null.vectors + change, null.vectors)
    needs_refinement = moves & (xp.abs(change) > eps**0.5 * xp.abs(vectors))
    return updated(
        null,
        vectors=vectors,
        needs_refinement=xp.any(needs_refinement, axis=(-2, -1), keepdims=True),
    )


def minimum_norm_basis(problem: SmallProblem, null: NullSpace) -> Array:
    """Columns that span the coefficients orthogonal to the null space, in units of spread.

    Orthogonality fixes each pivot's coefficient as a combination of the free ones.
    """
    backend, metric, vectors = problem.backend, problem.metric, null.vectors
    # Each column's (metric² / noise / spread), applied in halves to stay within range.
    halves = metric / problem.noise, metric / backend.safe_divisor(problem.spread)
    first, second = (half / null.at_pivots(half) for half in halves)
    scaled = backend.xp.where(vectors == 0, 0.0, vectors * first * second)
    varies = backend.cast(~problem.constant, vectors.dtype)
    return backend.eye(vectors.shape[-1], vectors.dtype) * varies - null.pivots.mT @ scaled


def minimum_norm_projection(problem: SmallProblem, null: NullSpace) -> tuple[Array, Array]:
    """A root of the inverse whose solutions have the least norm, and its relative error.

    Each column of the root moves along the null vectors, which takes only thin products.
    """
    backend, vectors, root = problem.backend, null.vectors, null.root.mT
    xp, eps, unit = backend.xp, epsilon(root.dtype), problem.metric / problem.noise
    scaled = xp.where(vectors == 0, 0.0, vectors * (unit / null.at_pivots(unit)))
    gram = scaled @ scaled.mT
    gram = backend.with_diagonal(gram, backend.safe_divisor(backend.diagonal(gram)))
    # From the solutions that are 0 at the pivots, so that small coefficients keep their digits.
    to_zero = null.pivots @ root
    root = root - vectors.mT @ to_zero
    moves = backend.linear_solve(gram, (scaled * unit) @ root) / null.at_pivots(unit)

    # The moves would leave the fit as it is, if the vectors were exactly null.
    A = in_noise_units(problem)
    images = A @ vectors.mT
    overlap = null.root @ (A.mT @ images)
    sizes = backend.column_norms((to_zero + moves).mT).mT
    rounding = eps * (problem.spread / problem.noise) @ xp.abs(vectors).mT
    error = 2 * (backend.column_norms(overlap) + rounding) @ sizes
    error = error + (backend.column_norms(images) @ sizes) ** 2
    # A small coefficient may be a difference of terms that are larger by the units' ratio, squared.
    ratios = xp.where(vectors == 0, 0.0, null.at_pivots(unit) / unit + xp.abs(scaled))
    error = error + eps * backend.square_sum(ratios)
    basis = xp.where(problem.constant.mT, 0.0, root - vectors.mT @ moves) / problem.noise.mT
    return basis, null.error + error
