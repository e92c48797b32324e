"""What every solver returns."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, ClassVar

from .._backends import STATIC, Array, Record, kernel, updated
from .._compress.totals import Line, Totals
from .._matrix.precision import Pair
from .._matrix.rows import Rows
from .._model.anchor import Anchor
from .._objective.losses import AnyLoss
from .._objective.penalty import Penalty

STATISTICS_VALUES, STATISTICS_COPIES = 1 << 26, 4
"""Groups keep their factors for inference up to 512 MB, or so many times the rows."""


class Solution(Record):
    """What a solver found, in canonical shapes."""

    differentiable: ClassVar[tuple[str, ...]] = "coef", "intercept"

    coef: Array
    intercept: Array
    anchor: Anchor
    n_rows: Array
    valid: Array
    """(..., 1, 1): false where the data held NaN or infinity."""
    attempted: Array
    """(..., 1, 1): false for a problem with too few rows, which is left without a solution."""
    rank: Array | None = None
    involved: Array | None = None
    """(..., 1, p): the columns whose coefficients the data do not determine."""
    converged: Array | None = None
    """(..., 1, k), from an iterative solver."""
    condition: float | None = field(default=None, metadata=STATIC)
    """Of the normal equations of standardised columns, if it is why that solver may be slow."""
    tuned_loss: AnyLoss | None = None
    """The loss, if the solver found its parameters."""
    statistics: Any = None
    """What the solver knows of the rows: their `Compressed`, if it made one."""
    residual: Array | None = None
    """(..., 1, k): with `statistics`, the root mean square of the residuals."""
    hessian: Record | None = None
    """For the gradient: the factor that the solver has made."""

    def trimmed(self, penalty: Penalty, keep_factor: bool = True, held: bool = False) -> "Solution":
        """Without what some routes find on the way, and a model of this penalty has no use for.

        It may be known that the penalty has `held` every target, without asking a device.
        """
        solution = self if self.hessian is None else updated(self, hessian=None)
        if penalty.l1 is not None or penalty.l2 is not None or penalty.bounds or not keep_factor:
            solution = updated(solution, statistics=None, residual=None)
            if held or penalty.bounds or penalty.holds_every_target():
                solution = updated(solution, rank=None, involved=None)
        return solution


@kernel
def solution_of(
    totals: Totals,
    line: Line,
    y_size: Array,
    point: tuple[Pair, Pair] | None = None,
    *,
    intercept: bool,
) -> Solution:
    """This line, which has the best intercept unless a `point` (x, y) on it is given."""
    backend, (high, low) = totals.backend, totals.count
    if backend.index == backend.xp.int32:  # the count stops short of overflowing
        high = backend.xp.where(high < 2.0**31, high, 2.0**31 - 2.0**24)
    n_rows = backend.cast(high, backend.index)
    if backend.widest_float == backend.xp.float32:
        n_rows = n_rows + backend.cast(low, backend.index)
    x, y = (totals.x_mean, totals.y_mean) if point is None else point
    if not intercept:
        y = x[0] @ line[0], x[1] @ line[0]
    return Solution(*line, Anchor(y_size, x, y), n_rows, totals.usable, n_rows > 0)


def with_targets(
    solutions: Sequence[Solution], combine: Callable[[Sequence[Any]], Any]
) -> Solution:
    """The first of some penalised fits of one X, with what each has for its targets combined."""
    first = solutions[0]
    true = first.backend.xp.ones_like
    own = [
        (s.coef, s.intercept, s.anchor.spread, s.anchor.y, s.tuned_loss, s.converged)
        for s in solutions
    ]
    if any(s.converged is not None for s in solutions):
        own = [(*each[:-1], true(each[1] > 0) if each[-1] is None else each[-1]) for each in own]
    coef, intercept, spread, y, loss, converged = combine(own)
    anchor = updated(first.anchor, spread=spread, y=y)
    found = {"tuned_loss": loss, "converged": converged, "statistics": None, "hessian": None}
    return updated(first, coef=coef, intercept=intercept, anchor=anchor, residual=None, **found)


def keeps_statistics(rows: Rows, fits: int) -> bool:
    """Whether to keep a factor for each of many fits."""
    _, p, k = rows.sizes
    return fits * p * (p + k) <= max(STATISTICS_VALUES, STATISTICS_COPIES * rows.values)
