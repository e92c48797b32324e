"""The rows of a fit in whitened coordinates, with their leverage and influence."""

from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, kernel, tree_map
from .._errors import require_memory
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem
from .._matrix.precision import Pair
from .._matrix.rows import Block, Rows
from .whitening import Whitening


class Whitened(NamedTuple):
    """The rows of a fit, on their own device."""

    z: Array
    residual: Array
    """(..., n, k), in units of the root mean square of the residuals."""
    share: Array
    """(..., n, 1): the weights, summing to 1."""
    leverage: Array


def whiten_rows(problem: Problem, whitening: Whitening, coef: Array, robust: bool) -> Whitened:
    """Whiten the rows, having checked that they are the ones that were fitted."""
    rows, layout = problem
    backend, compressed = rows.backend, whitening.compressed
    remedy = "Classical errors need no rows: call infer(model)."
    require_memory(backend, 24 * rows.values, "Inference on the rows", remedy)
    centres = tree_map(lambda m: m * whitening.intercept, (compressed.x_mean, compressed.y_mean))
    unit = whitening.residual + (whitening.residual == 0)
    known = tree_map(
        lambda v: backend.from_host(v, backend.wide), (*centres, whitening.basis, unit)
    )
    with rows.sharing():
        whitened, summary = _whiten(
            rows, coef, *known, intercept=whitening.intercept, robust=robust
        )
    count, x_offset, bias, square = (backend.to_host(v).astype(np.float64) for v in summary)
    if not np.isfinite(square[np.isfinite(unit) & (whitening.n > 0)]).all():
        raise_bad_values(rows, layout)

    eps, spread = 2.0 ** (-23 if compressed.single else -52), whitening.problem.spread
    x_mean, y_mean = compressed.x_mean[0], centres[1][0]
    reach = (spread + abs(centres[0][0])) @ abs(backend.to_host(coef)) + abs(y_mean)
    slack = max(1e-6, 4 * eps**0.5) * whitening.residual + 64 * eps * reach
    x_offset = x_offset + (centres[0][0] - x_mean)
    counts = f"there are {count.max():.0f} that count, and the fit had {whitening.n.max():.0f}"
    faults = {
        counts: count != whitening.n,
        "the means of X differ": abs(x_offset) > eps**0.5 * spread + 4 * eps * abs(x_mean),
        "the mean of y differs": (abs(bias) * unit > slack) & whitening.intercept,
        "the residual sum of squares differs": abs(square**0.5 * unit - whitening.residual) > slack,
    }
    for fault, found in faults.items():
        if found.any():
            raise ValueError(
                f"These are not the rows that the model was fitted on: {fault}. Pass the same X, "
                "y and weights as to fit."
            )
    return whitened


@kernel
def _whiten(
    rows: Rows,
    coef: Array,
    x_mean: Pair,
    y_mean: Pair,
    basis: Array,
    unit: Array,
    *,
    intercept: bool,
    robust: bool,
) -> tuple[Whitened, tuple[Array, ...]]:
    """The rows; and their count, the mean of X from its centre, and moments of the residuals."""
    backend = rows.backend
    xp, wide = backend.xp, backend.wide
    coef, corner = backend.cast(coef, wide), -x_mean[1] @ basis
    if intercept:  # z = X @ basis + corner then starts with a 1
        basis = xp.concat([xp.zeros_like(basis[..., :1]), basis], axis=-1)
        corner = xp.concat([xp.ones_like(corner[..., :1]), corner], axis=-1)
    level = y_mean[1] - x_mean[1] @ coef

    def on_block(X: Array, y: Array, weights: Array | None) -> tuple[Array, ...]:
        block = rows.load(X, y, weights, wide, (x_mean[0], y_mean[0]))
        z = block.X @ basis
        z += corner
        residual = (block.y - level - backend.times(block.X, coef)) / unit
        return z, residual, backend.column_dots(z.mT, z.mT).mT, block.weights_or_ones()

    def x_sum(block: Block) -> tuple[Array, ...]:
        return (block.sum(block.X),)

    arrays = rows.X, rows.y, rows.weights
    z, residual, length, weights = backend.map_rows(on_block, arrays, rows.blocking(wide).rows)
    total = backend.safe_divisor(xp.sum(weights, axis=-2, keepdims=True))
    share = weights / total
    x_offset = rows.total(x_sum, wide, rows.blocking(wide, leaves=1), (x_mean[0], None))[0] / total
    count = backend.count(weights > 0, axis=-2)
    moments = [xp.sum(share * v, axis=-2, keepdims=True) for v in (residual, residual * residual)]
    if robust:  # what rounding the coefficients left in the residuals would pass for a score
        residual = residual - backend.times(z, backend.inner(share * residual, z).mT)
    return Whitened(z, residual, share, share * length), (count, x_offset, *moments)


def pinned_rows(rows: Whitened, whitening: Whitening) -> Array:
    """The rows of leverage 1, which the fit passes through whatever they hold."""
    backend = backend_of(rows.z)
    blur = np.clip(16 * whitening.inverse.error, 64 * backend.eps(backend.wide), 1e-3)
    return 1 - rows.leverage < backend.from_host(blur, backend.wide)


def cooks_distance(rows: Whitened, whitening: Whitening) -> Array:
    backend = backend_of(rows.z)
    scale = np.where(whitening.exact, np.nan, whitening.df / (whitening.rank + whitening.intercept))
    scale = backend.from_host(scale, backend.wide)
    gap = backend.xp.where(pinned_rows(rows, whitening), backend.xp.nan, 1 - rows.leverage)
    return rows.residual * rows.residual * (scale * rows.share * rows.leverage / (gap * gap))
