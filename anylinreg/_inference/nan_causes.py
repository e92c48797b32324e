"""Why some values of a result are NaN: as warnings, and in words for its table."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._backends import NUMPY
from .._errors import listed, warn
from .._inputs.nonfinite import row_name
from .errors import Errors

_MOST_NAMES = 6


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


def why_nan(inference: Any, at: tuple[int, ...], lacks_f: bool) -> list[str]:
    """A sentence for each cause. `at` is the problem, and then the target."""
    whitening, errors = inference._whitening, inference._errors

    def column(values: np.ndarray) -> np.ndarray:
        """A value for each parameter, or one for them all."""
        *batch, _, k = inference._params.shape
        return np.broadcast_to(values, (*batch, values.shape[-2], k)).mT[at]

    def names(mask: np.ndarray) -> str:
        return listed([str(inference.names[i]) for i in np.flatnonzero(mask)], _MOST_NAMES)

    if np.isnan(inference._line[1].mT[at]).all():
        return ["NaN: this fit has no solution, as it has too few usable rows."]
    identified, known = column(whitening.identified), column(errors.known)
    reasons = []
    undetermined = ~identified & ~np.isin(np.arange(len(identified)), list(inference._dropped))
    if undetermined.any():
        effects = ", given the effects" if whitening.absorbed else ""
        reasons.append(f"NaN for {names(undetermined)}: collinear or constant{effects}.")
    if not column(whitening.df_resid).any():
        return [*reasons, "NaN: there are no more rows than parameters, so no noise is seen."]
    if column(whitening.exact).any():
        return [
            *reasons,
            "NaN for t and p: the fit is exact, so there is no noise to test against.",
        ]
    if np.isnan(column(errors.df)).any():
        return [*reasons, "NaN: the rows are all in one cluster."]
    if (identified & ~known).any():
        reasons.append(f"NaN for {names(identified & ~known)}: resting on a row of leverage 1.")
    if (lost := known & ~column(inference._has_error)).any():
        source = "clusters" if errors.kind == "cluster" else "residuals"
        reasons.append(f"NaN for {names(lost)}: the {source} give no positive variance.")
    if lacks_f and column(whitening.slopes).any():
        few = ", as with too few clusters" if errors.kind == "cluster" else ""
        reasons.append(f"No F test: some combination of the slopes has no variance{few}.")
    return reasons
