"""What `LinearRegression` and `Ridge` keep of the rows of `fit`, for `partial_fit` to add to."""

import copy
from functools import partial

from .._backends import Array, Record, surely, updated
from .._compress.attempt import Goal, factor_moments
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly, improved, out_of_range, strict_goal
from .._compress.moments import Moments, inflation
from .._compress.preconditioning import first_pass
from .._matrix.batches import in_chunks
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._solvers.choose import ITERATIVE, LASSO, NORMAL, Route, solve_squared
from .._solvers.direct.adjoint import KnownHessian
from .._solvers.direct.least_squares import solve_least_squares
from .._solvers.solution import Solution
from .._tolerances import FACTOR_ERROR


class Unfactored(Record):
    """The moments of a ridge fit. Only their sum with the penalty has been factored."""

    moments: Moments
    lightest: Array
    """The share of that penalty which is sure to outweigh their rounding."""


type Statistics = Compressed | Unfactored | Rows
"""The rows are those of a sparse X that iteration has solved, which is quicker than factoring."""


def solve_and_keep(route: Route, rows: Rows, objective: Objective) -> Solution:
    """With `Statistics`; or None, for a sparse X of too many columns to factor."""
    assert route.solve is not None
    if route is LASSO:
        compressed = compress_strictly(rows)
        return updated(solve_squared(compressed, objective, rows), statistics=compressed)
    if route.solve is NORMAL.solve and objective.penalty.l2 is not None:
        return in_chunks(_ridge, rows, objective)
    solution = route.solve(rows, objective)
    if route is ITERATIVE or isinstance(solution.statistics, Compressed):
        return solution
    return updated(solution, statistics=copy.deepcopy(rows))  # the caller may change its own


def _ridge(rows: Rows, objective: Objective) -> Solution:
    """The moments serve, unless the penalty leaves their rounding to show."""
    allowed = FACTOR_ERROR[rows.single]
    moments = first_pass(rows, Goal(allowed))
    extreme = out_of_range(rows, moments.out_of_range, moments.totals)
    moments = updated(moments, out_of_range=extreme)
    solution = solve_least_squares(rows, objective, moments=moments, watched=True)
    if isinstance(solution.hessian, KnownHessian):
        inflated = inflation(moments, moments.y_variance)
        error = moments.error(solution.hessian.amplification, inflated)
        if not surely(~(error <= allowed) | extreme):
            return updated(solution, statistics=Unfactored(moments, error / allowed))
    goal = strict_goal(rows)
    return updated(solution, statistics=improved(rows, factor_moments(moments, goal=goal), goal))


def resume(statistics: Statistics) -> tuple[Compressed, float]:
    """The rows of the fit, and the least share of its penalty that they are accurate enough for."""
    backend = statistics.backend
    if isinstance(statistics, Compressed):
        return statistics, 0.0
    if isinstance(statistics, Rows):
        return backend.call(compress_strictly, statistics), 0.0
    factor = partial(factor_moments, goal=Goal(FACTOR_ERROR[statistics.moments.totals.single]))
    attempt = backend.call(factor, statistics.moments)
    lightest = backend.to_host(statistics.lightest).item() if surely(attempt.failed) else 0.0
    return attempt.compressed, lightest
