"""The closed form: compress the rows, solve the small problem, and refine if need be."""

import math

from .._backends import Array, kernel
from .._core.compressed import Compressed, best_intercept
from .._core.factor import compress_rows, factor_rows, in_chunks, is_wide
from .._core.model import Evidence
from .._core.moments import Goal
from .._core.options import Options
from .._core.rows import Rows
from .inverse import Inverse, invert
from .one_penalty import solve_one_penalty, solve_wide_ridge
from .refine import first_estimate, refine, tolerance
from .ridge import Found, by_band
from .solution import Solution, census

_SMALL = 1 << 13
"""Up to this many values, the last digits cost almost nothing."""


def solve_exact(
    data: Rows | Compressed, options: Options, known: Array | None = None, *, lasting: bool = False
) -> Solution:
    """Least squares, with a ridge penalty if there is one.

    `known` is the `inverse` from the pass that made a `Compressed`, if it is at hand.

    Refinement repairs the coefficients, but not the factor. That must be good by itself if
    standard errors may be read from it, or if it is `lasting`: more rows may join it.
    """
    if isinstance(data, Compressed):
        return solve_wide_ridge(data, options) or _solve(data, options, known, None, False)
    single = data.dtype == data.backend.xp.float32
    small = data.values <= _SMALL and not single
    error = 1e-3 if single else 1e-11 if small else 1e-6
    # A pass to refine costs about as much as wide products would, until there are many columns.
    _, p, k = data.sizes
    narrow = math.inf if p > 200 + 12 * k else tolerance(single)
    goal = Goal(error, math.inf if small or options.l2 is not None else error, narrow)

    def solve(rows: Rows) -> Solution:
        if is_wide(rows):
            return _solve(compress_rows(rows, goal), options, None, rows, small)
        found = factor_rows(rows, goal)
        return _solve(found.compressed, options, found.inverse, rows, small)

    penalised = Goal(error if lasting else 0.1, math.inf, narrow)
    return solve_one_penalty(data, options, penalised) or in_chunks(solve, data)


def _solve(
    compressed: Compressed, options: Options, known: Array | None, rows: Rows | None, polish: bool
) -> Solution:
    """Solve the small problem and, if the rows are at hand, refine on them."""
    allowed = tolerance(compressed.single) if rows is None else 1e-4

    def solve(options: Options) -> Found:
        problem, inverse = invert(compressed, options, allowed, known)
        estimate = first_estimate(compressed, problem, inverse, options, polish=polish)
        if rows is not None:
            estimate = refine(rows, (compressed, problem, inverse, options), estimate, polish)
        line = estimate.coef, estimate.intercept, estimate.residual
        return line, (inverse.rank, inverse.involved)

    (coef, intercept, residual), (rank, involved) = by_band(solve, options, compressed.backend)
    evidence = Evidence(compressed, residual)
    return Solution(coef, intercept, *census(compressed), rank, involved, evidence)


def ridge_path(compressed: Compressed, options: Options) -> Solution:
    """The solutions for a stack of penalties `options.l2`, along a new first axis."""
    stack = options.l2

    def solve(options: Options) -> Found:
        _, inverse = invert(compressed, options, tolerance(compressed.single))
        return _stacked_line(compressed, inverse, options, stack), (inverse.rank, inverse.involved)

    (coef, intercept), (rank, involved) = by_band(solve, options, compressed.backend)
    return Solution(coef, intercept, *census(compressed), rank, involved)


@kernel
def _stacked_line(
    compressed: Compressed, inverse: Inverse, options: Options, stack: Array
) -> tuple[Array, Array]:
    coef = inverse.coef(options.l2)
    coef = compressed.backend.xp.broadcast_to(
        coef, (stack.shape[0], *compressed.batch, *coef.shape[-2:])
    )
    return coef, best_intercept(compressed, coef, options.intercept)
