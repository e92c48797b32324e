"""The rows of a fit in whitened coordinates, with their leverage and influence."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, epsilon, kernel, tree_map
from .._compress.totals import Line
from .._errors import require_memory
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem
from .._matrix.elementary import count_true
from .._matrix.precision import Pair
from .._matrix.rows import Arrays, Block, Rows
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
    origins = x_mean[0], y_mean[0]
    z, residual, length, weights = rows.map(
        partial(_whiten_block, basis, corner, (coef, level), unit), origins
    )
    total = backend.safe_divisor(xp.sum(weights, axis=-2, keepdims=True))
    share = weights / total
    x_offset = rows.total(lambda block: (block.sum(block.X),), origins)[0] / total
    count = count_true(weights > 0, axis=-2)
    moments = [xp.sum(share * v, axis=-2, keepdims=True) for v in (residual, residual * residual)]
    if robust:  # what rounding the coefficients left in the residuals would pass for a score
        residual = residual - backend.times(z, backend.inner(share * residual, z).mT)
    return Whitened(z, residual, share, share * length), (count, x_offset, *moments)


def _whiten_block(basis: Array, corner: Array, line: Line, unit: Array, block: Block) -> Arrays:
    """z, the residuals in their unit, the squared length of z, and the weights."""
    z = block.X @ basis
    z += corner
    residual = (block.y - line[1] - block.times(line[0])) / unit
    return z, residual, backend_of(z).column_dots(z.mT, z.mT).mT, block.weights_or_ones()


def pinned_rows(rows: Whitened, whitening: Whitening) -> Array:
    """The rows of leverage 1, which the fit passes through whatever they hold."""
    backend = backend_of(rows.z)
    blur = np.clip(16 * whitening.inverse.error, 64 * epsilon(backend.wide), 1e-3)
    return 1 - rows.leverage < backend.from_host(blur, backend.wide)


def cooks_distance(rows: Whitened, whitening: Whitening) -> Array:
    backend = backend_of(rows.z)
    scale = np.where(whitening.exact, np.nan, whitening.df / (whitening.rank + whitening.intercept))
    scale = backend.from_host(scale, backend.wide)
    gap = backend.xp.where(pinned_rows(rows, whitening), backend.xp.nan, 1 - rows.leverage)
    return rows.residual * rows.residual * (scale * rows.share * rows.leverage / (gap * gap))
