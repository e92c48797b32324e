"""`compress`: reduce rows to statistics that merge."""

from typing import Any

from .._backends import public, updated
from .._core.compressed import Compressed
from .._core.factor import compress_strictly
from .._core.faults import raise_bad_values
from .._core.problem import read_problem
from .._solvers.solution import census
from .request import require_room


@public
def compress(X: Any, y: Any, weights: Any = None, missing: str = "raise") -> Compressed:
    """Reduce the rows to p × (p + k) numbers that `fit` and `score` accept in their place.

    The result is as accurate as a QR decomposition of the rows. Results add, so data can be
    compressed piece by piece.
    """
    rows, layout = read_problem(X, y, weights, missing)
    require_room(rows)
    backend = rows.backend
    compressed = backend.solve(compress_strictly, rows, gradient="compress")
    valid = backend.read(census(compressed)[1])
    if valid is not None and not valid.all():
        raise_bad_values(rows, layout)
    return updated(compressed, layout=layout)
