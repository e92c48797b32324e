"""Ridges on more columns than rows, from the n × n matrix `X @ X.T`.

One penalty takes its Cholesky factor, and several its eigenvectors. Where they are too light to
make that accurate, `row_space` finds an orthonormal basis.
"""

import math
from collections.abc import Callable
from functools import partial

from ..._backends import Array, Record, epsilon, kernel, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_rows
from ..._compress.moments import summation_noise
from ..._compress.totals import best_intercept
from ..._matrix.elementary import finite_part
from ..._matrix.factoring import cholesky
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._progress import log
from ..._tolerances import COEF_ERROR
from ..small import SmallProblem, small_problem
from ..solution import Solution, solution_of
from .factorize import goal_of
from .least_squares import solve_least_squares
from .residuals import Source


class Kernel(Record):
    """`A Aᵀ = vectors diag(values) vectorsᵀ`, for `A = X / metric`."""

    vectors: Array
    values: Array
    """(..., m, 1), ascending."""
    rotated: Array
    """vectorsᵀ y."""

    def solve(self, l2: Array, sides: Array) -> Array:
        return self.vectors @ ((self.vectors.mT @ sides) / (self.values + l2))

    def condition(self, l2: Array) -> Array:
        return (self.values[..., -1:, :] + l2) / (self.values[..., :1, :] + l2)


class _Dual(Record):
    dual: Array
    coef: Array
    """In the units of the penalty."""
    needs_refinement: Array


@kernel
def decompose(compressed: Compressed, objective: Objective) -> Kernel:
    """For any l2 with the metric of this objective's. Squares that overflow give NaN."""
    backend, problem = compressed.backend, small_problem(compressed, objective)
    xp, span = backend.xp, _span(problem)
    products = backend.inner(span, span)
    poison = 0 * xp.sum(backend.diagonal(products), axis=-1, keepdims=True)
    values, vectors = backend.eigh(backend.unless_none(poison != 0, finite_part, products))
    return Kernel(vectors, xp.maximum(values[..., None], 0.0) + poison, vectors.mT @ problem.y)


def _span(problem: SmallProblem) -> Array:
    plain = not problem.penalty.scaled and problem.penalty.weights is None
    return (problem.X if plain else problem.X / problem.metric).mT


def solve_wide(
    data: Rows | Compressed,
    objective: Objective,
    source: Source | None = None,
    known: Kernel | None = None,
) -> Solution:
    if isinstance(data, Rows):
        source, data = data, compress_rows(data, goal_of(data, objective))
    l2: Array = objective.penalty.l2
    if known is None and l2.shape[-1] > 1:
        known = decompose(data, objective)
    solution, needs_refinement = _by_kernel(data, objective, known)
    solution = data.backend.apply_where(
        needs_refinement, _carefully, solution, data, objective, source
    )
    return updated(solution, statistics=data)


def _carefully(compressed: Compressed, objective: Objective, source: Source | None) -> Solution:
    log.debug("careful factor")
    solution = solve_least_squares(compressed, objective, source)
    return updated(solution, rank=None, involved=None, statistics=None, residual=None)


@kernel
def _by_kernel(
    compressed: Compressed, objective: Objective, known: Kernel | None
) -> tuple[Solution, Array]:
    """Solve `(A Aᵀ + l2) dual = y`. Also says where the result needs refinement."""
    backend, problem = compressed.backend, small_problem(compressed, objective)
    xp, span, l2 = backend.xp, _span(problem), problem.penalty.l2
    if known is None:
        products = backend.inner(span, span)
        gram = cholesky(products, backend.diagonal(products) + l2)
        solve, dual = gram.solve, gram.solve(problem.y)
        traces = (xp.sum(row, axis=-1, keepdims=True) for row in (gram.diagonal, gram.variances))
        condition = math.prod(traces)
    else:
        solve, condition = partial(known.solve, l2), known.condition(l2)
        dual = known.vectors @ (known.rotated / (known.values + l2))

    # The error counts on columns of unit spread. If even its bound will do, no step is needed.
    widths, allowed = problem.spread / problem.metric, COEF_ERROR[compressed.single]
    narrowest = xp.min(xp.where(problem.constant, xp.inf, widths), axis=-1, keepdims=True)
    error = (
        summation_noise(span.dtype, span.shape[-2])
        * condition
        * xp.max(widths, axis=-1, keepdims=True)
    )
    first = _Dual(
        dual, span @ dual, xp.broadcast_to(~(error <= allowed * narrowest), dual[..., :1, :].shape)
    )
    found = backend.loop(
        lambda found: found.needs_refinement,
        partial(_correct, problem, span, solve, allowed),
        first,
        3,
    )

    coef = found.coef
    coef *= xp.where(problem.constant, 0.0, 1 / problem.metric).mT
    line = coef, best_intercept(compressed, coef, objective.intercept)
    solution = solution_of(compressed, line, problem.y_size(), intercept=objective.intercept)
    return solution, found.needs_refinement & compressed.usable


def _correct(
    problem: SmallProblem, span: Array, solve: Callable[[Array], Array], allowed: float, last: _Dual
) -> _Dual:
    """A step of iterative refinement, whose size tells the error."""
    backend, spread = problem.backend, (problem.spread / problem.metric).mT
    change = solve(problem.y - span.mT @ last.coef - problem.penalty.l2 * last.dual)
    moved = span @ change
    dual, coef = last.dual + change, last.coef + moved
    # Rounding the rows or the dual leaves its mark outside the reach of any step.
    rounding_error = (
        epsilon(backend.widest_float) * backend.column_norms(dual) * backend.column_norms(spread**2)
    )
    error = rounding_error + backend.column_norms(moved * spread)
    return _Dual(dual, coef, ~(error <= allowed * backend.column_norms(coef * spread)))
