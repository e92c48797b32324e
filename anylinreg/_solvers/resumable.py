"""A closed form that keeps statistics which more rows can join, perhaps under another penalty."""

from functools import partial

from .._backends import surely, updated
from .._compress.attempt import Goal, factor_moments
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._matrix.batches import in_chunks
from .._matrix.rows import Rows
from .._matrix.sparse import Sparse
from .._model.penalty import Objective
from .._tolerances import FACTOR_ERROR
from .choose import ITERATIVE, LASSO, NORMAL, choose, solve_squared
from .direct.tall import Unfactored, solve_tall
from .iterative.centred import is_too_wide
from .iterative.first import try_least_norm
from .solution import Solution


def solve_resumably(rows: Rows, objective: Objective) -> Solution:
    """The `statistics` of the solution are a `Compressed`, or `Unfactored`; or None for a sparse X
    that is solved by iteration."""
    route, penalty = choose(rows, objective), objective.penalty
    plain = isinstance(rows.X, Sparse) and penalty.l2 is None and not penalty.kinked
    if plain and not is_too_wide(rows, objective) and (found := try_least_norm(rows, objective)):
        return found
    if route is LASSO:
        compressed = compress_strictly(rows)
        return updated(solve_squared(compressed, objective, rows), statistics=compressed)
    if route.name.startswith(ITERATIVE.name):
        return updated(solve_squared(rows, objective), statistics=None)
    if route is not NORMAL:
        return solve_squared(rows, objective)
    solution = in_chunks(partial(solve_tall, resumable=True), rows, objective)
    if isinstance(solution.statistics, Compressed | Unfactored):
        return solution
    return updated(solution, statistics=compress_strictly(rows))


def resume(statistics: Compressed | Unfactored) -> tuple[Compressed, float]:
    """The rows of the fit, and the least share of its penalty that they are accurate enough for."""
    if isinstance(statistics, Compressed):
        return statistics, 0.0
    backend, moments = statistics.backend, statistics.moments
    factor = partial(factor_moments, goal=Goal(FACTOR_ERROR[moments.totals.single]))
    attempt = backend.call(factor, moments)
    lightest = backend.to_host(statistics.lightest).item() if surely(attempt.failed) else 0.0
    return attempt.compressed, lightest
