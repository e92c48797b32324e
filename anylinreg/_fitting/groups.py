"""`fit_groups`: one fit for each label."""

from typing import Any

import numpy as np

from .._backends import public, updated
from .._errors import require_memory
from .._inputs.frames import pandas_index
from .._inputs.labels import Padded, factorize, padded_groups
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._model.penalty import Options
from .._progress import progress_bar
from .._solvers.choose import solve_squared
from .._solvers.solution import Solution, gather_solutions, keeps_evidence
from .request import read_request


@public
def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = 0,
    scale_penalty: bool = False,
    missing: str = "raise",
    progress: bool = False,
) -> tuple[np.ndarray, LinearModel]:
    """Fit the rows of each group on their own. The options are those of `fit`.

    `groups` has a label for each row, in any order. Returns the sorted labels, and a model
    whose first axis follows them. A group that is too small or degenerate shows in `rank`.
    """
    request = read_request(X, y, weights, fit_intercept, l1, l2, scale_penalty, missing)
    rows = request.require_single("fit_groups")
    backend, (_, p, k) = rows.backend, rows.sizes
    labels = factorize(groups, "groups", rows, pandas_index(X, y))
    order, sizes = labels.members()
    purpose = f"A fit of {len(sizes):,} groups"
    require_memory(backend, 24 * len(sizes) * p * k, purpose, "Fit fewer groups at a time.")
    # Inference needs a square factor of every group, so short ones are padded to be tall.
    tall = sizes.max() >= p + fit_intercept and keeps_evidence(rows, len(sizes))
    most = backend.batch_bytes // (8 * (p + k))
    # On few rows, padding costs less than the Python of more batches would.
    growth = max(backend.size_growth, 2.5 if rows.values < 1 << 20 else 1)
    batches = list(padded_groups(order, sizes, p + 2 if tall else 1, most, growth))

    def solve(rows: Rows, options: Options) -> Solution:
        def solve_batch(batch: Padded) -> Solution:
            solution = solve_squared(rows.gather(batch.rows, batch.present), options)
            bar.update(len(batch.groups))
            return solution if tall else updated(solution, evidence=None)

        with rows.sharing(), progress_bar(progress, total=len(sizes), unit="group") as bar:
            solutions = tuple(backend.map(solve_batch, batches))
        places = np.argsort(np.concatenate([batch.groups for batch in batches]))
        return gather_solutions(backend.from_host(places), solutions)

    solution = backend.call_opaque(solve, rows, request.options, gradient="fit_groups")
    return labels.values, request.iterated_model(solution, "group")
