"""Warnings that say why some errors are NaN."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._backends import NUMPY
from .._errors import listed, warn
from .._inputs.nonfinite import row_name
from .errors import Errors


def warn_if_exact(exact: np.ndarray) -> None:
    if NUMPY.any(exact):
        subject = "The fit is" if exact.size == 1 else f"{exact.sum()} of {exact.size} fits are"
        warn(
            f"{subject} exact: the residuals are only rounding, so there is no noise to test "
            "against, and t, p and F are NaN. See whether y was computed from the columns of X.",
            RuntimeWarning,
        )


def warn_of_lost_errors(
    errors: Errors, variances: np.ndarray, wanted: np.ndarray, names: tuple[Hashable, ...]
) -> None:
    """Say why a sandwich has no variance for parameters that the data do identify."""
    variances = np.where((errors.known & wanted).mT, variances, np.nan)
    if (variances < -errors.floor).any():
        warn(
            "Two-way clustering gave a negative variance in some direction, so errors and "
            "tests that depend on it are NaN. It needs many clusters each way; try one way.",
            RuntimeWarning,
        )
    lost = (abs(variances) <= errors.floor).reshape(-1, len(names)).any(axis=0)
    if not lost.any():
        return
    subject, cause = f"{errors.kind} cannot", "every row that they rest on is fitted exactly"
    remedy = "Merge such rows' category with another, or use classical errors."
    if errors.kind == "cluster":
        subject, cause = "These clusters cannot", "the residuals behind them cancel in each cluster"
        remedy = "Each compared group needs several clusters: use finer ones, or HC3."
    warn(
        f"{subject} estimate the errors of {listed([names[i] for i in np.flatnonzero(lost)])}, so "
        f"those are NaN: {cause}. {remedy}",
        RuntimeWarning,
    )


def warn_of_leverage(kind: str, rows: np.ndarray, index: Any) -> None:
    """`rows` holds the positions of those with leverage 1, if any."""
    if rows.size:
        where = np.unique(rows).tolist()
        names = ", ".join(row_name(row, index) for row in where[:12]) + " ..." * (len(where) > 12)
        warn(
            f"{kind} is undefined for the parameters that rest on a row of leverage 1, so their "
            f"errors are NaN: see {names}. Leave such rows out, or merge their category with "
            "another.",
            RuntimeWarning,
        )
