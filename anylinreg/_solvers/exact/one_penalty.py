"""Ridge with a single penalty, which joins the Gram matrix before that is factored.

This takes one factorisation where the general route takes two or more, and dependent columns
need no care, since the penalty holds them. It does not find the rank. Where the penalty is too
light to make the matrix safe, it gives up.
"""

from ..._backends import Array, kernel, leaves, updated
from ..._compress.compressed import Compressed, best_intercept
from ..._compress.factor import compress_rows, factor_rows, is_wide
from ..._compress.moments import Goal
from ..._matrix.rows import Rows
from ..._model.model import Evidence
from ..._model.penalty import Options
from ..small import small_problem
from ..solution import Solution, through_means
from .inverse import quick_inverse
from .refine import first_estimate, refine, tolerance

_WORTHWHILE = 32
"""With fewer rows or columns than this, the general route costs little more."""


def solve_one_penalty(rows: Rows, options: Options, goal: Goal) -> Solution | None:
    """The solution, or None if this route will not do."""
    if not _suits(rows, options, min(rows.sizes[:2])):
        return None
    with rows.sharing():
        if not is_wide(rows):
            return _tall(rows, options, goal)
        compressed = compress_rows(rows, goal)
    return solve_wide_ridge(compressed, options)


def solve_wide_ridge(compressed: Compressed, options: Options) -> Solution | None:
    """The same for rows that are compressed already, which only wide ones gain from."""
    m, p = compressed.factor.shape[-2:]
    if m >= p or not _suits(compressed, options, m):
        return None
    solution, rough = _wide(compressed, options)
    return None if compressed.backend.surely(rough) else solution


def _suits(data: Rows | Compressed, options: Options, size: int) -> bool:
    if options.l2 is None or options.l2.shape[-1] > 1 or data.batch or size < _WORTHWHILE:
        return False
    hidden = any(map(data.backend.is_traced, leaves((data, options))))
    return not hidden and data.backend.surely(options.l2 > 0)


def _tall(rows: Rows, options: Options, goal: Goal) -> Solution | None:
    """With the penalty's rows in the factor, what is left is plain least squares."""
    backend, plain = rows.backend, updated(options, l2=None)
    if options.scale_penalty and not options.intercept:  # the means would weigh in the penalty
        return None
    found = factor_rows(rows, goal, options)
    if backend.surely(found.rotate | ~found.compressed.usable):
        return None
    compressed = found.compressed
    problem, inverse, doubtful = quick_inverse(compressed, plain, found.inverse, tolerance=0.0)
    if backend.surely(doubtful):
        return None
    if options.scale_penalty:
        inverse = updated(inverse, metric=problem.spread / (1 + options.l2) ** 0.5)  # type: ignore[operator]
    estimate = first_estimate(compressed, problem, inverse, plain, polish=False)
    estimate = refine(rows, (compressed, problem, inverse, options), estimate, polish=False)
    if backend.surely(estimate.rough):
        return None
    evidence = Evidence(compressed, estimate.residual, holds_penalty=True)
    facts = through_means(compressed, estimate.coef, intercept=options.intercept)
    return Solution(estimate.coef, estimate.intercept, *facts, evidence=evidence)


@kernel
def _wide(compressed: Compressed, options: Options) -> tuple[Solution, Array]:
    """Solve (A Aᵀ + l2) dual = y, for A = X / metric. Also says where the result is rough."""
    backend, problem = compressed.backend, small_problem(compressed, options.intercept)
    xp, metric, eps = backend.xp, problem.metric(options), backend.eps(backend.wide)
    A = problem.X / metric if options.scale_penalty else problem.X
    span, spread = A.mT, problem.spread / metric
    gram = backend.inner(span, span) + options.l2 * backend.eye(A.shape[-2], A.dtype)
    root = backend.invert_upper(backend.cholesky(gram))

    def step(at: tuple[Array, ...]) -> tuple[Array, ...]:
        dual, coef, _ = at
        change = root @ (root.mT @ (problem.y - A @ coef - options.l2 * dual))
        moved = span @ change
        allowed = tolerance(compressed.single) * backend.column_norms((coef + moved) * spread.mT)
        # Rounding the rows or the dual leaves its mark outside the reach of any step.
        blur = eps * backend.column_norms(dual + change) * backend.column_norms(spread.mT**2)
        rough = ~(blur + backend.column_norms(moved * spread.mT) <= allowed)
        return dual + change, coef + moved, rough

    dual = root @ (root.mT @ problem.y)
    _, coef, rough = backend.loop(lambda at: at[2], step, step((dual, span @ dual, None)), 2)
    coef = xp.where(problem.constant.mT, 0.0, coef / metric.mT)
    intercept = best_intercept(compressed, coef, options.intercept)
    evidence = Evidence(compressed, backend.column_norms(problem.y - problem.X @ coef))
    facts = through_means(compressed, coef, intercept=options.intercept)
    return Solution(coef, intercept, *facts, evidence=evidence), rough
