"""Fit each target by the solver of its loss."""

from ..._backends import Array, tree_map, updated
from ..._compress.factor import compress_strictly
from ..._matrix.rows import Rows
from ..._model.anchor import anchor_at, anchor_at_means
from ..._model.losses import Huber, Quantile
from ..._model.penalty import Options, read_penalty
from ..exact.inverse import invert
from ..solution import Solution, count_and_validity
from .huber import solve_huber
from .newton import prepare
from .quantile import solve_quantile


def solve_robust(rows: Rows, options: Options, loss: Huber | Quantile) -> Solution:
    """Each target weighs the rows in its own way, so they are solved one by one."""
    backend = rows.backend
    compressed = compress_strictly(rows, 1e-6)
    problem, inverse = invert(compressed, options, 1e-4)
    everything, start, scale, first = prepare(rows, compressed, problem, inverse, options)

    def solve(j: int) -> tuple[Array, ...]:
        def column(values: Array) -> Array:
            return values if values.shape[-1] == 1 else values[..., j : j + 1]

        target = updated(everything, y=column(everything.y), l2=tree_map(column, everything.l2))
        if isinstance(loss, Quantile):
            return solve_quantile(target, tree_map(column, start), inverse, loss.q)
        delta = loss.delta
        if delta is not None:
            delta = column(read_penalty(delta, "delta", rows.y))
        return solve_huber(target, tree_map(column, start), delta, first)

    coef, intercept, converged, *delta = tree_map(
        lambda *columns: backend.xp.concat(columns, axis=-1), *map(solve, range(rows.sizes[2]))
    )
    coef = coef / scale.mT
    anchor = anchor_at_means(compressed, coef, intercept=False)
    if options.intercept:
        anchor = anchor_at(compressed.x_mean[0], 0 * intercept, intercept, anchor.spread)
        intercept = intercept - compressed.x_mean[0] @ coef
    loss = updated(loss, delta=delta[0]) if isinstance(loss, Huber) and loss.delta is None else loss
    return Solution(
        coef,
        intercept,
        anchor,
        *count_and_validity(compressed),
        inverse.rank,
        inverse.involved,
        None,
        converged,
        loss,
    )
