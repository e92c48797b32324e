"""Compress rows from wherever they are: one array, or the blocks of a Dask collection."""

import functools
import math
import operator
from typing import Any

import numpy as np

from .._backends import NUMPY, is_array, is_dask, read, updated
from .._backends.dask import reduce_blocks
from .._errors import NO_ROWS, UNCHECKED_BYTES, require_memory
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem, make_rows, read_problem
from .._matrix.matrix import Dense
from .._matrix.rows import Rows
from .compressed import Compressed, emptied
from .factor import compress_strictly


def require_room(rows: Rows, count: int | None = None) -> None:
    """Refuse a problem whose factor would not fit in memory, or that of `count` such rows."""
    n, p, k = count or rows.sizes[0], *rows.sizes[1:]
    size = 8 * min(n, p) * (p + k) * (6 + 2 * math.prod(rows.batch))
    if size >= UNCHECKED_BYTES:  # the words alone would show in the time of a small fit
        backend, remedy = rows.backend, "Use fewer columns, targets or problems at a time."
        if rows.X.is_sparse:
            backend = NUMPY  # its Gram matrix is formed on the host
            remedy = (
                "Pass a category of many levels to fit as absorb=. Or do without a factor: squared "
                "loss and descent in fit need none, nor do fit_path and fit_cv."
            )
        require_memory(backend, size, f"Factoring {n:,} rows of {p:,} columns", remedy)


def compress_problem(problem: Problem) -> Compressed:
    """Compress rows that are in memory, and name any bad value among them."""
    rows, layout = problem
    if not rows.sizes[0]:
        return updated(_of_no_rows(rows), layout=layout)
    require_room(rows)
    compressed = rows.backend.call_opaque(compress_strictly, rows, gradient="compress")
    means = read(compressed.y_mean[1])
    if means is not None and np.isnan(means).any():
        raise_bad_values(rows, layout)
    return updated(compressed, layout=layout)


def _of_no_rows(rows: Rows) -> Compressed:
    backend, (_, p, k) = rows.backend, rows.sizes
    X, y = (Dense(backend.full((*rows.batch, 1, size), 0.0, rows.dtype)) for size in (p, k))
    one = make_rows(updated(X, rounding=rows.X.rounding), y, None, rows.drop_missing)
    return emptied(backend.call(compress_strictly, one))


def as_compressed(X: Any, y: Any, weights: Any, missing: str) -> Compressed | None:
    """The statistics of data whose rows are not all in one place; None for data whose are."""
    if isinstance(X, Compressed):
        if y is not None or weights is not None:
            raise TypeError("A Compressed already holds y and the weights. Pass it alone.")
        return X
    if not are_blocks(X, y):
        return None
    return compress_blocks(X, y, weights, missing, 1)[0]


def are_blocks(X: Any, y: Any) -> bool:
    """Whether these are Dask data."""
    if (is_array(X) and is_array(y)) or y is None or not (is_dask(X) or is_dask(y)):
        return False
    if isinstance(X, str):
        raise TypeError(
            "A formula needs a frame in memory, and this is a Dask frame. Pass its columns, as in "
            "fit(frame[features].categorize(), frame[target]); or stream its partitions, as in "
            "fit(compress_stream((formula, part.compute()) for part in frame.partitions))."
        )
    return True


def compress_blocks(X: Any, y: Any, weights: Any, missing: str, runs: int) -> list[Compressed]:
    """For each of so many runs of the blocks of Dask data."""
    on_block = functools.partial(_compress_block, missing=missing)
    found = reduce_blocks(on_block, operator.add, {"X": X, "y": y, "weights": weights}, runs)
    if (first := next(filter(None, found), None)) is None:
        raise ValueError(NO_ROWS)
    return [part or emptied(first) for part in found]


def _compress_block(X: Any, y: Any, weights: Any, missing: str) -> Compressed:
    return compress_problem(read_problem(X, y, weights, missing, allow_empty=True, all_levels=True))
