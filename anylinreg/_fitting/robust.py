"""Huber and quantile fits: the memory that they need, and what they warn of."""

import functools
import math
from typing import Any

import numpy as np

from .._backends import Array, kernel, tree_map
from .._compress.compressed import Line
from .._errors import ConvergenceWarning, require_memory, warn
from .._matrix.rows import Rows
from .._model.losses import Huber, Quantile, typical_size, weighted_median
from .._model.model import LinearModel
from .._model.penalty import Options
from .._solvers.robust.solve import solve_robust
from .report import unconverged
from .request import Request

_VECTORS = {Huber: 14, Quantile: 34}
"""How many columns of n values each solver holds at its peak, as measured, beside X and y."""
_SPARE_VECTORS = 4
"""The same, while the rows are being copied."""
_FACTORS, _SQUARES = 6, 20
"""How many m × p and m × m matrices, with m = min(n, p), as measured on collinear columns."""
_ROUNDING = {32: 2.0**-20, 64: 2.0**-45}
"""By the bits of the data: how much of its terms a residual of 0 may keep. 8 and 128 spacings."""
_DESCENT_ERROR = {32: 1e-4, 64: 1e-7}
"""How much of y's spread a descent may leave in a residual that is on its way to 0."""
_CLEARLY = 100
"""A row whose residual is this many times what a 0 may keep is not fitted exactly."""


def fit_robust(request: Request, loss: Huber | Quantile) -> LinearModel:
    """Fit by the loss's default solver."""
    backend, name = request.backend, f"{type(loss).__name__} loss"
    rows = request.require_rows(name)
    remedy = "Fit a sample, or use squared loss on all rows at once."
    require_memory(backend, peak_bytes(rows, request.options, loss), f"A fit with {name}", remedy)
    solution = backend.call_opaque(
        solve_robust, rows, request.options, loss, gradient=f"a fit with {name}"
    )
    model = request.model(solution)
    if unconverged(solution):
        warn(
            f"The solver of {name} ran out of iterations, so the fit may not be the minimum; see "
            "model.converged.",
            ConvergenceWarning,
        )
    return model


def peak_bytes(rows: Rows, options: Options, loss: Huber | Quantile) -> int:
    """The most memory that the default solver takes. It works in the widest float.

    A quantile fit takes far less if it can merge rows, but that is not known beforehand.
    """
    backend, (n, p, k) = rows.backend, rows.sizes
    m, vectors = min(n, p), _VECTORS[type(loss)]
    if rows.drop_missing or rows.has_zero_weights or options.scale_penalty:
        vectors = max(vectors, p + k + _SPARE_VECTORS)  # the rows are copied a second time
    values = n * (p + k + vectors) + m * (_FACTORS * (p + k) + _SQUARES * m)
    return math.prod(rows.batch) * values * backend.kind(backend.wide)[1] // 8


def warn_if_collapsed(request: Request, model: LinearModel, descended: bool) -> None:
    """Warn if a Huber fit found a delta of 0, up to rounding, though some rows are off the fit."""
    backend, rows = request.backend, request.require_rows("Huber loss")
    assert isinstance(model.loss, Huber)
    if backend.is_traced(model.coef):
        return
    bits = backend.kind(rows.dtype)[1]
    errors: dict[str, Any] = {
        "rounding": _ROUNDING[bits],
        "error": _DESCENT_ERROR[bits] if descended else 0.0,
    }
    fit = tree_map(backend.detach, (rows, model._line, model.loss.delta))
    if not backend.surely(backend.call(functools.partial(_is_small, **errors), *fit)):
        return
    collapsed = backend.read(backend.call(functools.partial(_has_collapsed, **errors), *fit))
    if collapsed is None or not collapsed.any():
        return
    subject = "The scale of the residuals collapsed"
    if collapsed.size > 1:
        first = np.argwhere(collapsed.reshape(tuple(model.intercept.shape)))[0].tolist()
        subject += (
            f" in {collapsed.sum()} of {collapsed.size} fits (the first is model.loss.delta{first})"
        )
    warn(
        f"{subject}: over half of the rows lie on one plane, as when most of y is one value. The "
        "estimated delta fell to about 0, so the fit is that plane and ignores the other rows. "
        "Pass Huber(delta=...) with the size of an ordinary error in y, or use squared loss.",
        ConvergenceWarning,
    )


@kernel
def _is_small(rows: Rows, line: Line, delta: Array, *, rounding: float, error: float) -> Array:
    """A generous test that does not read X, and spares ordinary fits the full one."""
    backend = rows.backend
    xp = backend.xp
    largest = xp.max(xp.abs(backend.cast(rows.y, delta.dtype)), axis=-2, keepdims=True)
    limit = math.sqrt(rounding + error) * (largest + xp.abs(line[1]))
    return ~(xp.reshape(delta, limit.shape) > limit)  # a deleted row's NaN rules nothing out


@kernel
def _has_collapsed(rows: Rows, line: Line, delta: Array, *, rounding: float, error: float) -> Array:
    backend = rows.backend
    xp = backend.xp
    coef, intercept, delta = (backend.cast(part, backend.wide) for part in (*line, delta))

    def measure(X: Array, y: Array, weights: Array | None) -> tuple[Array | None, ...]:
        X, y, weights = rows.load(X, y, weights, backend.wide)
        terms = xp.abs(X) @ xp.abs(coef) + xp.abs(intercept)
        return y, xp.abs(y - X @ coef - intercept), terms, weights

    arrays = rows.X, rows.y, rows.weights
    y, size, terms, weights = backend.map_rows(measure, arrays, rows.blocking(backend.wide).rows)
    zero = rounding * (terms + typical_size(y, weights))
    if error:
        zero = zero + error * typical_size(y - weighted_median(y, weights), weights)
    off = size > _CLEARLY * zero
    off = xp.any(off if weights is None else off & (weights > 0), axis=-2, keepdims=True)
    return off & (xp.reshape(delta, off.shape) <= weighted_median(zero, weights))
