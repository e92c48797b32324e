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
from .wide_target import WideTarget

_MOST_PULL = 2.0
"""The mean pinball loss pulls on the coefficient of a column of unit spread with less than 1."""


def require_room_for_penalty(rows: Rows, objective: Objective) -> None:
    (n, p, _), penalty = rows.sizes, objective.penalty
    added = p * ((penalty.l1 is not None) + 2 * (penalty.bounds is not None))
    height = 8 * n if n < p else 3 * (n + added) + 20 * p
    size = 8 * math.prod(rows.batch) * (p + 1) * height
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
    backend, (n, p) = target.backend, target.X.shape[-2:]
    xp, one, ones = backend.xp, backend.xp.ones_like(line[1]), backend.xp.ones_like(target.y)
    varies = target.rounding < 1
    spread = xp.where(varies, backend.column_norms(target.X * xp.sqrt(target.shares)), 1.0)
    penalty, unit = target.penalty.in_units(1 / spread, one), xp.ones_like(spread.mT)

    added = []  # the target, the weight and the quantile of a row for each column
    if penalty.l1 is not None:
        added.append((0 * unit, 2 * clamp(penalty.l1, _MOST_PULL), unit / 2))
    for bound, level in zip(penalty.bounds or (), (1, 0), strict=False):
        weight = backend.cast(xp.isfinite(bound), bound.dtype) * (2 * _MOST_PULL)
        added.append((finite_part(bound), weight, level * unit))
    X = joined([xp.where(varies, target.X / spread, 0.0), ones * float(target.intercept)], -1)
    # Each set gets a last row of weight 0, for the intercept.
    ys, weights, levels = (
        [joined([v, 0 * one], -2) for v in sets] for sets in zip(*added, strict=True)
    )
    # The method wants equal shares that sum to 1, so each weight goes into the size of its row.
    all_weights = joined([target.shares, *weights], -2)
    shares = backend.cast(all_weights > 0, X.dtype)
    count = xp.sum(shares, axis=-2, keepdims=True)
    X, y = X * (count * target.shares), joined([target.y, *ys], -2) * (count * all_weights)
    sizes, shares, levels = (
        [count * w for w in weights],
        shares / count,
        joined([q * ones, *levels], -2),
    )

    # A close fit sets the scale of the gap, unless there are so few rows that it means nothing.
    floor, typical = (
        target.floor(),
        typical_size(target.y - target.median(target.y), target.weights),
    )
    misses = target.median(xp.abs(target.residual(line)))
    gap = allowed_gap(
        target, xp.where(misses > 1000 * floor, xp.minimum(misses, typical), typical), floor, q
    )
    rounding = xp.full_like(X[..., :1, :], epsilon(X.dtype))
    facts = shares, Penalty(), 1 + 0 * rounding, rounding, False, True, target.tolerance, levels
    longer: Target
    if n < p:
        longer = WideTarget(
            y, X, *facts, sizes=joined(sizes, -1), has_l1=(sizes[0] > 0) & (penalty.l1 is not None)
        )
    else:
        identity = backend.eye(p + 1, X.dtype)
        longer = Target(y, joined([X, *(identity * size for size in sizes)], -2), *facts)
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
