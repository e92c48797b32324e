"""The closed form of least squares and of a ridge: `(XᵀX / n + l2 I) coef = Xᵀy / n`.

X and y are centred, and the intercept is then `mean(y) - mean(X) @ coef`.
"""

from contextlib import nullcontext

from ..._backends import updated
from ..._compress.compressed import Compressed
from ..._compress.moments import Moments
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..solution import Solution
from .adjoint import hessian_of
from .factorize import factorize
from .refine import refine
from .residuals import Source
from .ridge import Found, by_band
from .system import Estimate, System, as_solution, solve


def least_squares(
    data: Rows | Compressed, objective: Objective, source: Source | None, moments: Moments | None
) -> tuple[System, Estimate]:
    """Factor the normal equations, solve them, and refine the solution until it is accurate.

    Refinement needs a `source`: the rows, or precise sums of them.
    """
    system = factorize(data, objective, source, moments=moments)  # of XᵀX / n + l2 I
    estimate = solve(system)  # the coefficients, and whether rounding may have spoilt them
    if source is None:
        return system, estimate
    return refine(system, estimate, source)  # Newton steps on the true residuals


def solve_least_squares(
    data: Rows | Compressed,
    objective: Objective,
    source: Source | None = None,
    *,
    moments: Moments | None = None,
    watched: bool = False,
) -> Solution:
    """`least_squares`, for penalties that may differ by target. Those that are close enough to
    share a factor form a band.

    A `Compressed` may come with the `source` of its rows, and rows with their `moments`. If it is
    `watched` by autodiff, the solution keeps the factor for its gradient.
    """
    source, l2 = data if isinstance(data, Rows) else source, objective.penalty.l2

    def of_band(band: Objective) -> Found:
        system, estimate = least_squares(data, band, source, moments)
        return (estimate,), (system,)

    one_band = l2 is None or (l2.shape[-1] == 1 and data is source)
    with source.sharing() if source is not data and isinstance(source, Rows) else nullcontext():
        (estimate,), (system,) = of_band(objective) if one_band else by_band(of_band, objective)
    solution = as_solution(system, estimate)
    if watched and one_band and system.inverse.span is None:
        return updated(solution, hessian=hessian_of(system.inverse))
    return solution
