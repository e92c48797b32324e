"""The closed form: compress the rows, solve the small problem, and refine if need be."""

import math

from .._backends import Array, kernel
from .._core.compressed import Compressed, best_intercept
from .._core.factor import compress_rows, in_chunks
from .._core.model import Evidence
from .._core.moments import Goal
from .._core.options import Options
from .._core.rows import Rows
from .inverse import Inverse, invert
from .refine import first_estimate, refine, tolerance
from .ridge import Found, by_band
from .solution import Solution, census

_SMALL = 1 << 13
"""Up to this many values, the last digits cost almost nothing."""


def solve_exact(rows: Rows, options: Options) -> Solution:
    """Least squares, with a ridge penalty if there is one."""
    small = rows.values <= _SMALL and rows.dtype != rows.backend.xp.float32
    # Refinement repairs the coefficients, but standard errors are read from the factor.
    factor = 1e-3 if rows.dtype == rows.backend.xp.float32 else 1e-11 if small else 1e-6
    goal = Goal(factor, math.inf if small or options.l2 is not None else factor)

    def solve(rows: Rows) -> Solution:
        return solve_compressed(compress_rows(rows, goal), options, rows, small)

    return in_chunks(solve, rows)


def solve_compressed(
    compressed: Compressed, options: Options, rows: Rows | None = None, polish: bool = False
) -> Solution:
    """Solve the small problem and, if the rows are at hand, refine on them."""

    def solve(options: Options) -> Found:
        problem, inverse = invert(
            compressed, options, tolerance(compressed.single) if rows is None else 1e-4
        )
        estimate = first_estimate(compressed, problem, inverse, options, polish=polish)
        if rows is not None:
            estimate = refine(rows, (compressed, problem, inverse, options), estimate, polish)
        return (estimate.coef, estimate.intercept, estimate.residual), (
            inverse.rank,
            inverse.involved,
        )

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
