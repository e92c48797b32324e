"""Go down a grid of penalties in runs, each of which starts where the last one ended.

Here the arrays of the fits are (penalties, ..., k, size), so that blocks of targets are rows.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._backends import (
    Array,
    Record,
    backend_of,
    is_eager,
    kernel,
    leaves,
    tiniest,
    tree_map,
    updated,
)
from ..._matrix.elementary import clamp
from ..._objective.penalty import Penalty
from .batch import LassoBatch
from .working_set import minimise

PATH_BATCH, PATH_WORK = 32, 4096
"""Small problems solve up to so many penalties at once, as Python takes most of their time. A step
then does about the square of `PATH_WORK` multiplications."""
SHARED_SPAN = 3.0, 2.0
"""Values of l1 within this factor share a factorisation, on tall data and on wide. Further apart,
their active sets differ too much."""

Run = tuple[Array, Array]
"""The coefficients of some fits, and whether each converged."""


class Units(Record):
    """Coefficients in the caller's units are `y_unit * coef * shrink`."""

    shrink: Array
    y_unit: Array
    y_size: Array
    penalty: Penalty


class _Method(NamedTuple):
    width: int
    """How many penalties it takes at once."""
    shared: bool
    """Whether those are fits of one target. If not, each is a problem of its own."""
    values: int
    """About how many numbers it holds for each target of a problem."""


def along_path(
    batch: LassoBatch, units: Units, grid: dict[str, np.ndarray], last: Array | None = None
) -> Iterator[Run]:
    """The runs, for a descending stack of l1 or of l2 by its name; with none, for the one penalty.

    They may go on from the coefficients of a `last` run. The final one is filled up with repeats,
    so that all have one shape.
    """
    backend, size = batch.backend, max(map(len, grid.values()), default=1)
    method = _method(batch, units, grid.get("l1"))
    width = math.ceil(size / math.ceil(size / method.width))
    for done in range(0, size, width):
        some = np.minimum(done + np.arange(width), size - 1)
        stacks = {
            name: backend.from_host(v[some], backend.widest_float) for name, v in grid.items()
        }
        run = _in_blocks(method, *_penalised(batch, units, stacks, last))
        last = run[0]
        yield run


def _method(batch: LassoBatch, units: Units, l1: np.ndarray | None) -> _Method:
    """For this grid of l1, if there is one."""
    backend, (p, m) = batch.backend, batch.columns.shape[-2:]
    targets, values = math.prod(batch.y.shape[:-1]), m * batch.capacity
    eager = is_eager(batch, units)
    # On a small problem Python takes most of the time, so more penalties share each step.
    width = max(1, round(PATH_WORK / (targets * values * p) ** 0.5))
    # A trace hides how many columns the fits have between them. A compiled loop of blocks is one.
    shared = eager and (8 * targets * values <= backend.batch_bytes or not backend.compiles)
    if l1 is not None and shared:
        width = max(width, _neighbours(l1, SHARED_SPAN[p > m]))
    return _Method(min(width, PATH_BATCH), shared and l1 is not None, values)


def _neighbours(grid: np.ndarray, span: float) -> int:
    """How many values of a descending grid typically lie within this factor."""
    values = grid.ravel()
    return int(np.median(np.searchsorted(-values, -values / span, "right") - np.arange(len(grid))))


@kernel
def _penalised(
    batch: LassoBatch, units: Units, stacks: dict[str, Array], last: Array | None
) -> tuple[LassoBatch, Array]:
    """The fits with their penalties, and a start from the end of the last run."""
    backend = batch.backend
    penalty = updated(units.penalty, **stacks).in_units(units.shrink, units.y_unit)
    most = tiniest(backend.widest_float) ** -0.5  # a heavier penalty does no more, and may overflow
    zero = backend.full((1, *batch.y.shape[:-1], units.shrink.shape[-1]), 0.0, backend.widest_float)
    l1 = zero if penalty.l1 is None else zero + clamp(penalty.l1.mT / 2, most)
    l2 = tree_map(lambda v: zero + clamp(v.mT, most), penalty.l2)
    bounds = tree_map(lambda v: zero + v.mT, penalty.bounds)
    start = zero if last is None else last[-1:, ...]
    return updated(batch, y=batch.y[None, ...], l1=l1, l2=l2, bounds=bounds), start


def _in_blocks(method: _Method, batch: LassoBatch, start: Array) -> Run:
    """Only so many targets run at once."""
    backend, arrays = batch.backend, (batch.y, batch.l1, batch.l2, start, *(batch.bounds or ()))
    size = backend.batch_bytes // (8 * math.prod(start.shape[:-2]) * method.values)
    return backend.map_rows(partial(_on_block, method, batch), arrays, max(1, size))


def _on_block(method: _Method, batch: LassoBatch, *arrays: Array) -> Run:
    y, l1, l2, start, *bounds = _side_by_side(*arrays, shared=method.shared)
    run = minimise(updated(batch, y=y, l1=l1, l2=l2, bounds=tuple(bounds) or None), start)
    return _stacked(*run, shared=method.shared)


@kernel
def _side_by_side(*arrays: Array, shared: bool) -> tuple[Array, ...]:
    """From a stack of penalties to the fits of a target, or else to problems of one fit."""
    xp = backend_of(arrays[0]).xp
    if shared:
        return tree_map(lambda v: xp.moveaxis(v, 0, -2), arrays)
    count = max(v.shape[0] for v in leaves(arrays))
    if count > 1:
        arrays = tree_map(lambda v: xp.broadcast_to(v, (count, *v.shape[1:])), arrays)
    return tree_map(lambda v: v[..., None, :], arrays)


@kernel
def _stacked(*run: Array, shared: bool) -> Run:
    xp = backend_of(run[0]).xp
    coef, converged = (xp.moveaxis(v, -2, 0) if shared else v[..., 0, :] for v in run)
    return coef, converged
