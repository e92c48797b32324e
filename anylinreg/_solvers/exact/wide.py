"""One ridge on more columns than rows, by a Cholesky factor of the n × n matrix `X @ X.T`.

Where the penalty is too light to make that accurate, `row_space` finds an orthonormal basis.
"""

from functools import partial

from ..._backends import Array, Record, epsilon, kernel, updated
from ..._compress.compressed import Compressed
from ..._compress.totals import best_intercept
from ..._matrix.factoring import Cholesky, cholesky
from ..._model.penalty import Objective
from ..._progress import log
from ..._tolerances import COEF_ERROR
from ..small import SmallProblem, small_problem
from ..solution import Solution, solution_of
from .factored import solve_factored
from .residuals import Source


class _Dual(Record):
    dual: Array
    coef: Array
    """In the units of the penalty."""
    rough: Array


def solve_wide(
    compressed: Compressed, objective: Objective, source: Source | None = None, polish: bool = False
) -> Solution:
    solution, rough = _by_kernel(compressed, objective)
    careful = partial(_carefully, polish=polish)
    solution = compressed.backend.apply_where(
        rough, careful, solution, compressed, objective, source
    )
    return updated(solution, statistics=compressed)


def _carefully(
    compressed: Compressed, objective: Objective, source: Source | None, polish: bool
) -> Solution:
    log.debug("careful factor")
    solution = solve_factored(compressed, objective, source, polish)
    return updated(solution, rank=None, involved=None, statistics=None, residual=None)


@kernel
def _by_kernel(compressed: Compressed, objective: Objective) -> tuple[Solution, Array]:
    """Solve `(A Aᵀ + l2) dual = y`, for `A = X / metric`. Also says where the result is rough."""
    backend, problem = compressed.backend, small_problem(compressed, objective)
    span = (problem.X / problem.metric if problem.penalty.scaled else problem.X).mT
    kernel = backend.inner(span, span)
    gram = cholesky(kernel, backend.diagonal(kernel) + problem.penalty.l2)
    step = partial(_correct, problem, span, gram, COEF_ERROR[compressed.single])
    dual = gram.solve(problem.y)
    found = backend.loop(lambda found: found.rough, step, step(_Dual(dual, span @ dual, None)), 2)
    coef = backend.xp.where(problem.constant.mT, 0.0, found.coef / problem.metric.mT)
    line = coef, best_intercept(compressed, coef, objective.intercept)
    solution = solution_of(compressed, line, problem.y_size(), intercept=objective.intercept)
    return solution, found.rough & compressed.usable


def _correct(
    problem: SmallProblem, span: Array, gram: Cholesky, allowed: float, last: _Dual
) -> _Dual:
    """A step of iterative refinement, whose size tells the error."""
    backend, spread = problem.backend, (problem.spread / problem.metric).mT
    change = gram.solve(problem.y - span.mT @ last.coef - problem.penalty.l2 * last.dual)
    moved = span @ change
    dual, coef = last.dual + change, last.coef + moved
    # Rounding the rows or the dual leaves its mark outside the reach of any step.
    blur = epsilon(backend.wide) * backend.column_norms(dual) * backend.column_norms(spread**2)
    error = blur + backend.column_norms(moved * spread)
    return _Dual(dual, coef, ~(error <= allowed * backend.column_norms(coef * spread)))
