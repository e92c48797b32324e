"""Which directions the data determine, and the subspace that holds the minimum-norm solution."""

import math
from typing import NamedTuple

from .._backends import Array
from .small import SmallProblem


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


def null_relations(problem: SmallProblem, svd: Spectrum, metric: Array) -> tuple[Array, Array]:
    """The null space of a square problem in reduced echelon form, and its pivot columns.

    Row j of the (..., p, p) result is zero, or a null vector in units of noise that is 1 at
    column j and 0 at every other pivot. Entries that may be rounding are exactly zero: left
    in, they would swamp the true ones once columns are back in units that differ by 1e8.
    Pivots go to the entries that are largest after scaling by `metric`.
    """
    backend = problem.backend
    xp = backend.xp
    dtype, p = problem.X.dtype, problem.X.shape[-1]
    kept = svd.values > 1
    # Noise of size 1 moves entry j of a null vector by up to row j of the pseudo-inverse.
    blur = backend.column_norms(xp.where(kept, svd.right / backend.nonzero(svd.values), 0.0))
    blur = xp.clip(blur, 16 * backend.eps(dtype), 0.1 / math.sqrt(p))
    preference = xp.log(metric) - xp.log(problem.noise)
    constants = backend.count(problem.constant, axis=-1)
    columns = backend.arange(p)

    def eliminate(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        null, relations, left = state
        strength = xp.sqrt(backend.column_dots(null, null))
        score = xp.where(strength > blur, xp.log(backend.nonzero(strength)) + preference, -xp.inf)
        best = columns == xp.argmax(score, axis=-1, keepdims=True)
        pivot = backend.cast(best & (left > 0), dtype).mT
        column = null @ pivot
        relation = (column.mT @ null) / backend.nonzero(column.mT @ column)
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
    return xp.where(pivots, identity, xp.where(real, relations, 0.0)), pivots


def minimum_norm_basis(problem: SmallProblem, relations: Array, metric: Array) -> Array:
    """Columns that span the coefficients orthogonal to the null space, in units of spread.

    Orthogonality fixes each pivot's coefficient as a combination of the free ones.
    """
    backend = problem.backend
    xp = backend.xp
    # Each column's (metric² / noise / spread), applied in halves to stay within range.
    first, second = metric / problem.noise, metric / backend.nonzero(problem.spread)
    scaled = relations * (first / first.mT) * (second / second.mT)
    return backend.eye(relations.shape[-1], relations.dtype) - xp.where(relations == 0, 0.0, scaled)
