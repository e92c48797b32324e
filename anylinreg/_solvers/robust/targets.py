"""Start a robust fit from least squares, and join the results of its targets.

Each target weighs the rows in its own way, so they are solved one by one.
"""

import math
from functools import partial

from ..._backends import Array, Record, epsilon, kernel, maybe, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.totals import Line, Totals
from ..._errors import require_memory
from ..._matrix.rows import Rows
from ..._model.anchor import point_at
from ..._objective.losses import Squared
from ..._objective.penalty import Objective, Penalty
from ..._tolerances import (
    ITERATION_ERROR,
    NOISE_ROUNDINGS,
    REFINABLE_ERROR,
    ROBUST_FACTOR_ERROR,
    ByDtype,
)
from ..direct.inverse import Inverse, invert
from ..small import SmallProblem
from ..solution import Solution, solution_of
from .newton import Target

_COLLINEAR = ByDtype(1e6, 1e3)
"""The squared condition number beyond which X is whitened, by the widest float."""


class Start(Record):
    """All targets, and their least-squares fit."""

    compressed: Compressed
    targets: Target
    line: Line
    """Its intercept is the value at the mean of X."""
    inverse: Inverse
    y_size: Array
    offset: Array
    """The mean that is left in the centred X."""
    basis: Array | None = None
    """If X has been whitened: what turns its coefficients into those of the caller's columns."""

    def target(self, j: int) -> tuple[Target, Line]:
        penalty = self.targets.penalty
        each = self.targets.y, penalty.l1, penalty.l2, self.line
        y, l1, l2, line = tree_map(partial(column, j), each)
        return updated(self.targets, y=y, penalty=updated(penalty, l1=l1, l2=l2)), line


def column(j: int, values: Array) -> Array:
    """Of target j, from values for each target or for all."""
    return values if values.shape[-1] == 1 else values[..., j : j + 1]


def least_squares_start(rows: Rows, objective: Objective, vectors: int) -> Start:
    """`vectors` is how many columns of n values the solver holds at its peak, beside X and y."""
    backend, (n, p, k) = rows.backend, rows.sizes
    m, width = min(n, p), 2 * int(rows.X.width) if rows.X.is_sparse else p
    vectors = max(vectors, width + k + 4) if rows.deletes else vectors  # a second copy
    values = n * (width + k + vectors) + m * (
        6 * (p + k) + 20 * m
    )  # as measured on collinear columns
    size = math.prod(rows.batch) * values * backend.kind(backend.widest_float)[1] // 8
    remedy = "Fit a sample, or use squared loss on all rows at once."
    require_memory(backend, size, f"A fit with {objective.loss._name} loss", remedy)
    compressed = compress_strictly(rows, ROBUST_FACTOR_ERROR)
    problem, inverse = invert(compressed, updated(objective, loss=Squared()), REFINABLE_ERROR)
    targets, line, y_size = _centre(
        rows, compressed, problem, inverse, intercept=objective.intercept
    )
    start = Start(compressed, targets, line, inverse, y_size, compressed.x_mean[1])
    plain = objective.penalty.l2 is None and not objective.penalty.kinked
    collinear = (inverse.amplification > _COLLINEAR[backend.widest_float == backend.xp.float32]) | (
        inverse.rank < p
    )
    return _whitened(start) if plain and targets.sparse is None and maybe(collinear) else start


@kernel
def _whitened(start: Start) -> Start:
    """On orthonormal columns. Otherwise each reweighting would meet the weak directions anew, and
    might judge the rank differently; and coefficients that cancel would round every residual."""
    backend, old, basis = start.backend, start.targets, start.inverse.explicit_basis()
    spread = backend.cast(backend.xp.any(basis != 0, axis=-2, keepdims=True), basis.dtype)
    targets = updated(
        old,
        X=old.X @ basis,
        penalty=Penalty(),
        spread=spread,
        rounding=epsilon(basis.dtype) + 0 * spread,
    )
    ridge = updated(start.inverse.ridge, basis=backend.eye(basis.shape[-1], basis.dtype) * spread)
    inverse = updated(start.inverse, ridge=ridge, span=None, span_scale=None)
    level, offset = start.line[1], start.offset @ basis
    line = inverse.coef(), level
    return updated(start, targets=targets, line=line, inverse=inverse, offset=offset, basis=basis)


@kernel
def _centre(
    rows: Rows, totals: Totals, problem: SmallProblem, inverse: Inverse, *, intercept: bool
) -> tuple[Target, Line, Array]:
    backend, coef = rows.backend, inverse.coef()
    origin = totals.x_mean[0] if intercept else None
    X, y, weights = block = rows.for_products().load((origin, None))
    level = (totals.y_mean[0] + (totals.y_mean[1] - totals.x_mean[1] @ coef)) * float(intercept)
    shares = block.weights_or_ones() / backend.safe_divisor(block.weight())
    rounding = problem.noise / backend.safe_divisor(problem.spread) / (1 + NOISE_ROUNDINGS)
    rounding, tolerance = (
        backend.xp.where(problem.constant, 1.0, rounding),
        ITERATION_ERROR[
            (backend.widest_float if problem.penalty.kinked else rows.dtype) == backend.xp.float32
        ],
    )
    targets = Target(
        y,
        X,
        shares,
        problem.penalty,
        problem.spread,
        rounding,
        intercept,
        weights is not None,
        tolerance,
    )
    if rows.X.is_sparse:
        targets = updated(targets, sparse=rows.X, origin=origin)
    return targets, (coef, level), problem.y_size()


@kernel
def robust_solution(start: Start, line: Line, converged: Array) -> Solution:
    totals, (coef, level) = start.compressed, line
    coef = coef if start.basis is None else start.basis @ coef
    x_mean, intercept = totals.x_mean[0], start.targets.intercept
    line = coef, (level - x_mean @ coef) * float(intercept)
    solution = solution_of(
        totals, line, start.y_size, point_at(x_mean, 0 * level, level), intercept=intercept
    )
    return updated(
        solution, rank=start.inverse.rank, involved=start.inverse.involved, converged=converged
    )
