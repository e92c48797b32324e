"""Why some values in the table of a fit are NaN, in words."""

from typing import Any

import numpy as np

from .._errors import listed

_MOST_NAMES = 6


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
    if not identified.all():
        effects = ", given the effects" if whitening.absorbed else ""
        reasons.append(f"NaN for {names(~identified)}: collinear or constant{effects}.")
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
