"""The residual of each row, from a ridge on all the others."""

import numpy as np

from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .refits import path_residuals
from .scores import Scores, Tuning, score_grid


def score_each_row(search: Tuning, rows: Rows, objective: Objective) -> Scores:
    """Of one problem. The errors are the residuals, (g, n, k), on the host."""
    to_host, deleted = rows.backend.to_host, rows.deleted()
    counted = rows.gather(np.flatnonzero(~deleted)) if deleted.any() else rows
    grid, found, solve, _ = score_grid(search._replace(unpooled=True), counted, objective)
    if not deleted.any():
        return Scores(grid, to_host(found), solve)
    errors, idle = np.empty((len(grid), *rows.y.shape)), rows.gather(np.flatnonzero(deleted))
    errors[:, ~deleted] = to_host(found)
    errors[:, deleted] = to_host(path_residuals(counted, idle, objective, grid))
    return Scores(grid, errors, solve)
