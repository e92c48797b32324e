"""`compress`: reduce rows to statistics that merge."""

from typing import Any

from .._backends import updated
from .._core.compressed import Compressed
from .._core.factor import compress_rows, in_chunks, strict_goal
from .._core.faults import raise_bad_values
from .._core.problem import read_problem
from .._core.rows import Rows
from .._solvers.exact import census
from .request import require_room


def compress(X: Any, y: Any, weights: Any = None, missing: str = "raise") -> Compressed:
    """Reduce the rows to p × (p + k) numbers that `fit` and `score` accept in their place.

    The result is as accurate as a QR decomposition of the rows. Results add, so data can be
    compressed piece by piece.
    """
    rows, layout = read_problem(X, y, weights, missing)
    require_room(rows)
    backend = rows.backend
    compressed = backend.solve(compress_strictly, rows, gradient=None)
    valid = backend.read(census(compressed)[1])
    if valid is not None and not valid.all():
        raise_bad_values(rows, layout)
    return updated(compressed, layout=layout)


def compress_strictly(rows: Rows) -> Compressed:
    return in_chunks(lambda some: compress_rows(some, strict_goal(some)), rows)
