"""Factor `XᵀX / n + l2 I`, with no more work than the accuracy of the answer needs.

1. One pass over the rows gives their Gram matrix, and its Cholesky factor an estimate of its error.
   That serves most data.
2. If float32 products were too coarse, the pass is repeated in float64.
3. If the columns are still too collinear, the rows are compressed along their weak directions.
4. If the rank is in doubt, the null space is found.
"""

import math
from functools import partial

from ..._backends import Array, is_eager, kernel, maybe, surely, updated
from ..._compress.attempt import Goal, factor_moments
from ..._compress.compressed import Compressed
from ..._compress.factor import by_qr, compress_rows, improved, out_of_range, strict_goal
from ..._compress.moments import Moments
from ..._compress.preconditioning import first_pass
from ..._compress.totals import only_totals
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._progress import log
from ..._tolerances import COEF_ERROR, COMPRESS_ERROR, FACTOR_ERROR, REFINABLE_ERROR, ByDtype
from ..small import SmallProblem
from .inverse import Inverse, invert
from .normal import factor_normal_equations
from .residuals import Source
from .system import System

_RIDGE_ERROR = ByDtype(1e-3, 0.1)
"""That allowed in the factor of a ridge. No standard errors are read from it, so it need only be
good enough for refinement to converge."""
_POLISH_VALUES = 1 << 13
"""Up to this many values in X and y, the last digits of a float64 fit cost almost nothing."""
_REFINE_COLUMNS, _REFINE_COLUMNS_PER_TARGET = 200, 12
"""Beyond so many columns, a pass to refine costs less than float64 products would."""


def factorize(
    data: Rows | Compressed,
    objective: Objective,
    source: Source | None = None,
    *,
    moments: Moments | None = None,
    error: float | None = None,
) -> System:
    """Factor `XᵀX / n + l2 I`. Rows are read once less if their `moments` are known.

    `error` is the relative error allowed in the factor. By default that is what refinement on the
    rows or the `source` can repair, or without either what is promised of the coefficients.
    """
    if isinstance(data, Compressed):
        error = error or (COEF_ERROR[data.single] if source is None else REFINABLE_ERROR)
        return _of_compressed(data, objective, source, error, polish=False)
    goal = goal_of(data, objective) if error is None else strict_goal(data, leftover=False)
    if not suits_normal_equations(data, objective):
        compressed = compress_rows(data, goal)
        return _of_compressed(compressed, objective, data, error or REFINABLE_ERROR, goal.polish)

    backend, is_ridge = data.backend, objective.penalty.l2 is not None
    first = goal._replace(factor=error or (_RIDGE_ERROR[data.single] if is_ridge else goal.factor))
    moments = moments or first_pass(data, first)
    system, inaccurate, doubtful = factor_normal_equations(moments, objective, goal=first)
    if not maybe(doubtful):
        return system
    if moments.dtype != backend.widest_float and surely(inaccurate):
        log.debug("float64 products")
        moments = first_pass(data, first, narrow=False)
        system, inaccurate, doubtful = factor_normal_equations(moments, objective, goal=first)
    extreme = out_of_range(data, moments.out_of_range, moments.totals)
    moments, inaccurate = updated(moments, out_of_range=extreme), inaccurate | extreme
    careful = partial(_carefully, goal=goal, error=error or REFINABLE_ERROR)
    given = data, moments, objective, system, inaccurate
    return backend.apply_where(inaccurate | system.rank_in_doubt, careful, system, *given)


def suits_normal_equations(rows: Rows, objective: Objective) -> bool:
    """Not if there are too few rows. Nor with neither an intercept nor a ridge, since standard
    errors need a factor of the centred X. Nor for several ridges under jit or vmap, which cannot
    branch to several factors."""
    (n, p, _), l2 = rows.sizes, objective.penalty.l2
    if n - 1 <= p or l2 is None:  # once they are centred, n rows span n - 1 directions
        return n - 1 > p and objective.intercept
    return l2.shape[-1] == 1 or is_eager(rows, objective)


def goal_of(rows: Rows, objective: Objective) -> Goal:
    """What a factor of these rows must reach, if its solution can be refined on them."""
    (_, p, k), polish = rows.sizes, not rows.single and rows.values <= _POLISH_VALUES
    error = (COMPRESS_ERROR if polish else FACTOR_ERROR)[rows.single]
    leftover = error if objective.penalty.l2 is None and not polish else math.inf
    refining_pays = p > _REFINE_COLUMNS + _REFINE_COLUMNS_PER_TARGET * k
    narrow = math.inf if refining_pays else COEF_ERROR[rows.single]
    return Goal(factor=error, leftover=leftover, narrow=narrow, polish=polish)


def _carefully(
    rows: Rows,
    moments: Moments,
    objective: Objective,
    first: System,
    inaccurate: Array,
    goal: Goal,
    error: float,
) -> System:
    """The `first` factor will do if only the rank is in doubt."""
    is_ridge, compressed = objective.penalty.l2 is not None, first.totals
    if not isinstance(compressed, Compressed) or maybe(inaccurate | first.residual_lost):
        log.debug("careful factor")
        compressed = by_qr(rows, moments.totals, moments.out_of_range) or improved(
            rows, factor_moments(moments, goal=goal), goal
        )
    system = _of_compressed(compressed, objective, rows, error, goal.polish)
    return updated(system, totals=only_totals(compressed)) if is_ridge else system


def _of_compressed(
    compressed: Compressed, objective: Objective, source: Source | None, error: float, polish: bool
) -> System:
    problem, inverse = invert(compressed, objective, error, source)
    return _system(compressed, problem, inverse, intercept=objective.intercept, polish=polish)


@kernel
def _system(
    compressed: Compressed,
    problem: SmallProblem,
    inverse: Inverse,
    *,
    intercept: bool,
    polish: bool,
) -> System:
    false = compressed.backend.xp.zeros_like(compressed.weight > 0)
    sizes = problem.spread, problem.y_size(), problem.residual(inverse.coef())
    return System(*sizes, compressed, inverse, false, false, intercept, polish)
