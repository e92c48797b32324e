"""`fit_groups`: one fit for each label."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .._backends import ArrayLike, public, updated
from .._errors import require_memory
from .._fitting.request import Options, read_request
from .._inputs.by_feature import Bounds, ByFeature
from .._inputs.frames import pandas_index
from .._inputs.labels import by_column, factorize, require_clean_text
from .._inputs.options import Missing
from .._inputs.padding import Padded, padded_groups
from .._inputs.problem import named_columns, names_in
from .._matrix.elementary import gather
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._model.origin import Origin
from .._objective.penalty import Objective
from .._progress import progress_bar
from .._solvers.choose import solve_squared
from .._solvers.solution import Solution, keeps_statistics


@public
def fit_groups(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike = 0,
    l2: ArrayLike = 0,
    scale_penalty: bool = False,
    penalty_weights: ByFeature | None = None,
    bounds: Bounds | None = None,
    missing: Missing = "raise",
    progress: bool = False,
) -> tuple[np.ndarray, LinearModel]:
    """Fit the rows of each group on their own.

    Parameters
    ----------
    X : array or frame of shape (n,) or (n, p), or str
        The features; or a formula, with the frame as y.
    y : array, series or frame of shape (n,) or (n, k)
    groups : array, list or series of shape (n,), or str
        A label for each row, in any order: numbers, text or dates; or the name of their column.
        With several columns, as a frame, list or tuple, each combination that occurs is a group.
    weights, fit_intercept, l1, l2, scale_penalty, penalty_weights, bounds, missing
        As for `fit`.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    labels : ndarray of shape (g,)
        The distinct labels, sorted. Those of several columns are tuples.
    model : LinearModel
        Its first axis follows the labels.

    Raises
    ------
    ValueError, TypeError
        If the input is bad, or a row has no label. A dropped or zero-weight row needs none.

    Warns
    -----
    RankWarning
        Once, if some groups are too small or degenerate. `model.rank` shows which.

    Examples
    --------
    >>> labels, model = alr.fit_groups([0, 1, 0, 1], [0, 2, 5, 4], ["a", "a", "b", "b"])
    >>> print(labels, model.coef)
    ['a' 'b'] [ 2. -1.]
    """
    options = Options(weights, fit_intercept, 0, 0, scale_penalty, penalty_weights, bounds, missing)
    reserved = names_in(y, groups)
    X, (groups,) = named_columns(X, y, groups=groups)
    request = read_request(X, y, options, reserved=reserved)
    rows = request.require_single("fit_groups")
    backend, (_, p, k) = rows.backend, rows.sizes
    labels = factorize(groups, "groups", rows, pandas_index(X, y))
    require_clean_text(groups, labels, "groups", rows)
    order, sizes = labels.members()
    request = request.for_each_of(len(sizes), l1, l2)
    purpose = f"A fit of {len(sizes):,} groups"
    require_memory(backend, 24 * len(sizes) * p * k, purpose, "Fit fewer groups at a time.")
    # Inference needs a square factor of every group, so short ones are padded to be tall.
    tall = sizes.max() >= p + request.objective.intercept and keeps_statistics(rows, len(sizes))
    most = backend.batch_bytes // (8 * (p + k))
    # On few rows, padding costs less than the Python of more batches would.
    growth = max(backend.size_growth, 2.5 if rows.values < 1 << 20 else 1)
    batches = list(padded_groups(order, sizes, p + 2 if tall else 1, most, growth))
    solve = partial(_solve_groups, batches=batches, tall=tall, progress=progress)
    solution = backend.call_opaque(solve, rows, request.objective, gradient="fit_groups")
    origin = Origin("group", *by_column(groups, labels))
    return labels.values, updated(request.model(solution, "group"), _origin=origin)


def _solve_groups(
    rows: Rows, objective: Objective, batches: list[Padded], tall: bool, progress: bool
) -> Solution:
    groups = np.concatenate([batch.groups for batch in batches])
    with rows.sharing(), progress_bar(progress, total=len(groups), unit="group") as bar:
        solutions = tuple(
            rows.backend.map(partial(_solve_batch, rows, objective, tall, bar), batches)
        )
    return gather(rows.backend.from_host(np.argsort(groups)), solutions)


def _solve_batch(rows: Rows, objective: Objective, tall: bool, bar: Any, batch: Padded) -> Solution:
    solution = solve_squared(
        rows.gather(batch.rows, batch.present), objective.of_problems(batch.groups)
    )
    bar.update(len(batch.groups))
    return solution.trimmed(objective.penalty, keep_factor=tall)
