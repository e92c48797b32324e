"""Factored normal equations, their solution, and how far that can be trusted."""

from dataclasses import field

from ..._backends import STATIC, Array, Record, epsilon, kernel, updated
from ..._compress.totals import Totals, best_intercept
from ..._matrix.elementary import clamp
from ..._tolerances import COEF_ERROR, COMPRESS_ERROR
from ..solution import Solution, solution_of
from .inverse import Inverse

_POLISH_FIT, _POLISH_AMPLIFICATION = 30.0, 500.0
"""The last digits are at stake if y is so many times its residuals, or X so collinear."""


class System(Record):
    """A problem and its factorisation."""

    spread: Array
    """(..., 1, p): the units in which errors of the coefficients are measured."""
    y_size: Array
    residual: Array
    """(..., 1, k): the root mean square of the residuals; with a ridge, perhaps a bound on that."""
    totals: Totals
    """Without a penalty, a whole `Compressed`."""
    inverse: Inverse
    residual_lost: Array
    """(..., 1, 1): where cancellation has taken the digits of `residual`, until it is refined."""
    rank_in_doubt: Array
    intercept: bool = field(metadata=STATIC)
    polish: bool = field(metadata=STATIC)
    """Whether to refine also where only the last digits are at stake."""

    def size_of(self, coef: Array) -> Array:
        """(..., 1, k): the norm of the coefficients of columns with unit spread. Never quite 0."""
        norm = self.backend.column_norms(coef * self.spread.mT)
        return norm + epsilon(coef.dtype) * self.y_size


class Estimate(Record):
    """A solution in the widest float."""

    coef: Array
    intercept: Array
    residual: Array
    """(..., 1, k): the root mean square of the residuals, if there is no penalty."""
    needs_refinement: Array
    """(..., 1, k): whether the coefficients may be further off than the tolerance."""
    amplification: Array
    """How much the solve magnifies rounding: about 1 / the least eigenvalue of `XᵀX / n + l2 I`,
    for columns of unit spread."""


@kernel
def solve(system: System) -> Estimate:
    coef = system.inverse.coef()  # (XᵀX / n + l2 I)⁻¹ Xᵀy / n
    intercept = best_intercept(system.totals, coef, system.intercept)  # mean(y) - mean(X) @ coef
    needs_refinement, amplification = _check_accuracy(system, coef)
    amplification = system.backend.xp.broadcast_to(amplification, needs_refinement.shape)
    return Estimate(
        coef, intercept, system.residual, needs_refinement | system.residual_lost, amplification
    )


def _check_accuracy(system: System, coef: Array) -> tuple[Array, Array]:
    """Where `coef` may be too far off, by first-order perturbation theory; and the amplification
    of errors at each penalty."""
    backend, inverse, tolerance = system.backend, system.inverse, COEF_ERROR[system.totals.single]
    xp, amplification, error = backend.xp, inverse.amplification, inverse.error
    if inverse.ridge.stiffness is not None:  # those two are of the lightest penalty
        share = _share_of_amplification(system)
        # A penalty damps the error of a Gram matrix. A larger error may be one of y's.
        damped = clamp(error - inverse.ridge.error, COMPRESS_ERROR[system.totals.single])
        amplification, error = amplification * share, error - damped * (1 - xp.sqrt(share))
    from_residual = (error / 8.0 + epsilon(backend.widest_float) * amplification) * system.residual
    needs_refinement = from_residual > (tolerance - error) * system.size_of(coef)
    if system.polish:
        close = system.y_size > _POLISH_FIT * system.residual
        needs_refinement = needs_refinement | close | (amplification > _POLISH_AMPLIFICATION)
    return needs_refinement, amplification


def _share_of_amplification(system: System) -> Array:
    """How much of the norm of the inverse at the lightest penalty is left at each heavier one."""
    backend, inverse = system.backend, system.inverse
    lengths = inverse.ridge.stiffness
    if inverse.span is None:
        lengths = backend.column_norms(inverse.ridge.basis * system.spread.mT).mT
    squares = (lengths / backend.safe_divisor(backend.column_norms(lengths))) ** 2
    return backend.xp.sum(inverse.ridge.shrunk(squares, inverse.penalty.l2), axis=-2, keepdims=True)


@kernel
def as_solution(system: System, estimate: Estimate) -> Solution:
    inverse, line = system.inverse, (estimate.coef, estimate.intercept)
    solution = solution_of(system.totals, line, system.y_size, intercept=system.intercept)
    facts = {"rank": inverse.rank, "involved": inverse.involved, "residual": estimate.residual}
    return updated(solution, statistics=system.totals, **facts)
