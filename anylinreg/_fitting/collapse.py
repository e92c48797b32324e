"""Warn of a Huber fit whose estimated scale fell to zero."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import Array, kernel, surely, tree_map
from .._compress.totals import Line
from .._errors import ConvergenceWarning, warn
from .._matrix.rows import Arrays, Block, Rows
from .._model.model import LinearModel
from .._objective.scale import typical_size, weighted_median
from .._tolerances import ByDtype
from .request import Request

_ROUNDING = ByDtype(2.0**-45, 2.0**-20)
"""How much of its terms a residual of 0 may keep: 128 and 8 spacings."""
_DESCENT_ERROR = ByDtype(1e-7, 1e-4)
"""How much of y's spread a descent may leave in a residual that is on its way to 0."""
_CLEARLY = 100
"""A row whose residual is this many times what a 0 may keep is not fitted exactly."""


class _Errors(NamedTuple):
    rounding: float
    solver: float


def warn_if_collapsed(request: Request, model: LinearModel, descended: bool) -> None:
    """Warn if a Huber fit found a delta of 0, up to rounding, though some rows are off the fit."""
    backend, rows = request.backend, request.require_rows("Huber loss")
    if backend.is_traced(model.coef):
        return
    errors = _Errors(_ROUNDING[rows.single], _DESCENT_ERROR[rows.single] if descended else 0.0)
    fit = backend.detached((rows, model._line, vars(model.loss)["delta"]))
    if not surely(backend.call(partial(_is_small, errors=errors), *fit)):
        return
    collapsed = backend.to_host(backend.call(partial(_has_collapsed, errors=errors), *fit))
    if not collapsed.any():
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
def _is_small(rows: Rows, line: Line, delta: Array, *, errors: _Errors) -> Array:
    """A generous test that does not read X, and spares ordinary fits the full one."""
    backend = rows.backend
    xp = backend.xp
    largest = xp.max(xp.abs(backend.cast(rows.y.values, delta.dtype)), axis=-2, keepdims=True)
    limit = math.sqrt(sum(errors)) * (largest + xp.abs(line[1]))
    return ~(xp.reshape(delta, limit.shape) > limit)  # a deleted row's NaN rules nothing out


@kernel
def _has_collapsed(rows: Rows, line: Line, delta: Array, *, errors: _Errors) -> Array:
    backend = rows.backend
    xp = backend.xp
    line, delta = tree_map(partial(backend.cast, dtype=backend.widest_float), (line, delta))
    y, size, terms, weights = rows.map(partial(_sizes, *line))
    zero = errors.rounding * (terms + typical_size(y, weights))
    if errors.solver:
        zero = zero + errors.solver * typical_size(y - weighted_median(y, weights), weights)
    off = size > _CLEARLY * zero
    off = xp.any(off if weights is None else off & (weights > 0), axis=-2, keepdims=True)
    return off & (xp.reshape(delta, off.shape) <= weighted_median(zero, weights))


def _sizes(coef: Array, intercept: Array, block: Block) -> Arrays:
    """y, the size of each residual and that of its terms, and the weights."""
    residual = block.y - block.times(coef) - intercept
    return block.y, abs(residual), abs(block.X) @ abs(coef) + abs(intercept), block.weights
