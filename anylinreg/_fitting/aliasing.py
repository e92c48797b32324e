"""In a formula, drop each column that the earlier ones explain. R calls those aliased."""

import numpy as np

from .._backends import maybe, tree_map, updated
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._errors import RankWarning, listed, warn
from .._inputs.layout import Layout
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._solvers.direct.rank import null_space
from .._solvers.iterative.centred import is_too_wide
from .._solvers.small import small_problem
from .request import Request

_PREFERENCE = 100.0
"""Of each column over the one before it, as a logarithm. No ratio of entries outweighs that."""


def drops_aliased(request: Request) -> bool:
    """A penalty or bounds settle the coefficients in their own way."""
    penalty, data = request.objective.penalty, request.data
    plain = penalty.l2 is None and not penalty.kinked
    factored = not (isinstance(data, Rows) and is_too_wide(data))
    return request.layout.formula is not None and plain and factored and request.sizes[0] > 0


def without_aliased(request: Request, known: Compressed | None = None) -> Request:
    """With zeros in those columns. `known` is a factor of the first columns, or of all."""
    data, backend = request.data, request.backend
    if known is None:
        known = data if isinstance(data, Compressed) else backend.call(compress_strictly, data)
    aliased = backend.call(_aliased, known, request.objective.intercept, request.layout)
    if not aliased:
        return request
    flags = np.isin(np.arange(request.sizes[0]), aliased)
    if isinstance(data, Rows):
        data = updated(data, X=data.X.without(flags))
    else:
        factor, mean = tree_map(lambda v: v * backend.from_host(~flags), (data.factor, data.x_mean))
        data = updated(data, factor=factor, x_mean=mean)
    return request._replace(data=data, aliased=aliased)


def _aliased(compressed: Compressed, intercept: bool, layout: Layout) -> tuple[int, ...]:
    backend, problem = compressed.backend, small_problem(compressed, Objective(intercept=intercept))
    m, p = problem.X.shape
    if m < p or maybe(~compressed.usable):
        return ()
    order = np.arange(p, dtype=float)
    for j in layout.reference_columns():  # it counts as the last of its term
        order[j] = max(columns[-1] for _, columns in layout.groups() if j in columns) + 0.5
    null = null_space(problem, backend.from_host(_PREFERENCE * order[None], backend.widest_float))
    return tuple(np.flatnonzero(backend.to_host(null.is_pivot() | problem.constant)).tolist())


def warn_of_aliased(request: Request) -> None:
    if not request.aliased:
        return
    labels, expected = request.layout.column_labels(0), request.layout.reference_columns()
    if names := [labels[j] for j in request.aliased if j not in expected]:
        others = (
            "absorbed effects or the earlier columns" if request.absorbed else "earlier columns"
        )
        subject = f"Columns {listed(names)} are" if names[1:] else f"Column {listed(names)} is"
        warn(
            f"{subject} constant, or explained by the {others}, and so dropped as collinear, with "
            "a coefficient of 0. To drop other columns instead, write those later in the formula; "
            "main effects come before interactions.",
            RankWarning,
        )
