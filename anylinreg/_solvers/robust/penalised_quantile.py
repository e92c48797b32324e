"""Quantile regression with l1 or bounds, as plain quantile regression on a few more rows.

`l1 * |c|` is the pinball loss, at the median, of a row that sees only c and has a target of 0. A
bound is such a row at the quantile 0 or 1, which costs nothing on one side. It holds exactly if
its weight is more than the rest of the objective can pull with.
"""

import math

from ..._backends import Array, epsilon, kernel, updated
from ..._compress.totals import Line
from ..._errors import require_memory
from ..._matrix.elementary import clamp, finite_part, joined
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective, Penalty
from ..._objective.scale import typical_size
from .interior_point import allowed_gap, interior_point
from .newton import Target

_MOST_PULL = 2.0
"""The mean pinball loss pulls on the coefficient of a column of unit spread with less than 1."""


def require_room_for_penalty(rows: Rows, objective: Objective) -> None:
    (n, p, _), penalty = rows.sizes, objective.penalty
    added = p * ((penalty.l1 is not None) + 2 * (penalty.bounds is not None))
    size = 8 * math.prod(rows.batch) * (p + 1) * (3 * (n + added) + 20 * p)
    purpose = f"Quantile loss with l1 or bounds on {p:,} columns"
    require_memory(rows.backend, size, purpose, "Use fewer columns.")


def solve_penalised(target: Target, line: Line, q: float) -> tuple[Line, Array]:
    """The line, and whether it converged."""
    if target.sparse is not None:
        X = target.sparse.dense().load(target.origin, target.y.dtype)
        target = updated(
            target, X=target.backend.clear_rows(X, target.shares == 0), sparse=None, origin=None
        )
    longer, start, spread, gap = _with_penalty_rows(target, line, q=q)
    (found, _), converged = interior_point(longer, (start, 0 * line[1]), q, gap)
    return _exact_line(target, found, spread, gap), converged


@kernel
def _with_penalty_rows(
    target: Target, line: Line, *, q: float
) -> tuple[Target, Array, Array, Array]:
    """On columns of unit spread, the last of which is the intercept's. Also returns the start,
    those spreads, and the gap to stop at."""
    backend, p = target.backend, target.X.shape[-1]
    xp, one = backend.xp, backend.xp.ones_like(line[1])
    varies = target.rounding < 1
    spread = xp.where(varies, backend.column_norms(target.X * xp.sqrt(target.shares)), 1.0)
    penalty, unit = target.penalty.in_units(1 / spread, one), xp.ones_like(spread.mT)

    added = []  # the target, the weight and the quantile of a row for each column
    if penalty.l1 is not None:
        added.append((0 * unit, 2 * clamp(penalty.l1, _MOST_PULL), unit / 2))
    for bound, level in zip(penalty.bounds or (), (1, 0), strict=False):
        weight = backend.cast(xp.isfinite(bound), bound.dtype) * (2 * _MOST_PULL)
        added.append((finite_part(bound), weight, level * unit))
    # The method wants rows of like shares, so a weight goes into the size of its row.
    ones, share = xp.ones_like(target.y), target.mean(target.shares)
    X = joined([xp.where(varies, target.X / spread, 0.0), ones * float(target.intercept)], -1)
    rows, identity = [(X, target.y, target.shares, q * ones)], backend.eye(p + 1, X.dtype)[:p, :]
    for y, weight, level in added:
        size = weight / share
        rows.append((identity * size, y * size, share * backend.cast(size > 0, size.dtype), level))
    X, y, shares, levels = joined(rows, -2)

    # A close fit sets the scale of the gap, unless there are so few rows that it means nothing.
    floor, sizes = target.floor(), typical_size(target.y - target.median(target.y), target.weights)
    misses = target.median(xp.abs(target.residual(line)))
    gap = allowed_gap(
        target, xp.where(misses > 1000 * floor, xp.minimum(misses, sizes), sizes), floor, q
    )
    rounding = xp.full_like(X[..., :1, :], epsilon(X.dtype))
    longer = Target(
        y, X, shares, Penalty(), 1 + 0 * rounding, rounding, False, True, target.tolerance, levels
    )
    return longer, joined([penalty.clipped(line[0] * spread.mT), line[1]], -2), spread, gap


@kernel
def _exact_line(target: Target, found: Array, spread: Array, gap: Array) -> Line:
    """An interior point only nears a zero or a bound, so what is very near is put there."""
    xp, penalty = target.backend.xp, target.penalty
    coef, near = found[..., :-1, :] / spread.mT, gap * target.tolerance**-0.25 / spread.mT
    if penalty.l1 is not None:
        coef = xp.where((xp.abs(coef) <= near) & (penalty.l1 * penalty.l1_metric.mT > 0), 0.0, coef)
    for bound in penalty.bounds or ():
        coef = xp.where(xp.abs(coef - bound) <= near, bound, coef)
    return penalty.clipped(coef), found[..., -1:, :]
