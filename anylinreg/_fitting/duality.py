"""The duality gap of an elastic net: a proof of how near a fit is to the minimum."""

from functools import partial

from .._backends import Array, kernel
from .._compress.totals import Line
from .._matrix.operator import pull
from .._matrix.rows import Arrays, Block, Rows
from .._model.anchor import Anchor, from_anchor
from .._model.model import LinearModel
from .._objective.penalty import Penalty
from .request import Request


def duality_gap(request: Request, model: LinearModel) -> Array:
    """(1, k): the objective less that of its dual, at a feasible point made from the residuals.

    It is for squared loss and a plain penalty, with no bounds or with `(0, None)`. A target with
    no penalty has no such point, and gets the square of its gradient instead.
    """
    rows = request.require_single("The duality gap").for_products()
    gap = partial(_gap, intercept=request.objective.intercept)
    with rows.sharing():
        return rows.backend.call(gap, rows, model._line, model._anchor, request.objective.penalty)


@kernel
def _gap(
    rows: Rows, line: Line, anchor: Anchor | None, penalty: Penalty, *, intercept: bool
) -> Array:
    backend, coef = rows.backend, rows.backend.cast(line[0], rows.backend.widest_float)
    xp = backend.xp
    x, y, offset = from_anchor(line, anchor if intercept else None, backend.widest_float)
    weight, *sums = rows.total(partial(_sums, coef, offset), (x, y), rows.blocking(tall=False))
    mse, cross = (total / weight for total in sums)
    l1, l2 = (0 * mse if each is None else each + 0 * mse for each in (penalty.l1, penalty.l2))

    def total(values: Array) -> Array:
        return xp.sum(values, axis=-2, keepdims=True)

    def felt(slopes: Array) -> Array:
        """A bound takes up any pull below zero."""
        return xp.abs(slopes) if penalty.bounds is None else xp.clip(slopes, 0.0, None)

    # With l1, the residuals are shrunk until no column's slope is steeper than the penalty.
    slopes, ridge = cross - l2 * coef, l2 * total(coef * coef)
    steepest = 2 * xp.max(felt(slopes), axis=-2, keepdims=True)
    shrink = xp.where(steepest > l1, l1 / backend.safe_divisor(steepest), 1.0)
    kinked = (mse + ridge) * (1 - shrink) ** 2 + total(
        l1 * xp.abs(coef) - 2 * shrink * slopes * coef
    )
    # Without it they are feasible as they are.
    unbounded = xp.where(coef == 0, felt(slopes), slopes)
    smooth = total(unbounded * unbounded) / backend.safe_divisor(l2)
    return backend.cast(xp.clip(xp.where(l1 > 0, kinked, smooth), 0.0, None), rows.dtype)


def _sums(coef: Array, offset: Array, block: Block) -> Arrays:
    """Of the weights, of the squared residuals, and of the residuals times each column."""
    residual = block.y - offset - block.times(coef)
    weighted = residual if block.weights is None else residual * block.weights
    return block.weight(), block.squares(residual), pull(block.X, weighted)
