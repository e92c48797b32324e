"""Check that the rows given to `infer` are those of the fit."""

import numpy as np

from .._backends import NUMPY, Array
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem
from .._matrix.rows import Rows
from .influence import RowTotals, Whitened, whiten_rows
from .whitening import Whitening

Faults = dict[str, np.ndarray]
"""What may be wrong with the rows, and where it is."""


def fitted_rows(rows: Rows, whitening: Whitening, coef: Array, source: Problem) -> Whitened:
    """Whiten the rows of a least-squares fit. They came from `source`, which errors refer to."""
    whitened, found = whiten_rows(rows, whitening, coef)
    require_finite(found, whitening, source)
    require_same_rows(found, whitening, rows.backend.to_host(coef))
    return whitened


def require_finite(found: RowTotals, whitening: Whitening, source: Problem) -> None:
    if NUMPY.any(~np.isfinite(found.square) & np.isfinite(whitening.unit) & (whitening.n > 0.0)):
        raise_bad_values(*source)


def require_same_rows(found: RowTotals, whitening: Whitening, coef: np.ndarray) -> None:
    compressed, unit = whitening.compressed, whitening.unit
    eps, x_mean = whitening.stored_eps, compressed.x_mean[0]
    reach = (whitening.problem.spread + abs(whitening.mean)) @ abs(coef)
    reach = reach + abs(compressed.y_mean[0]) * whitening.intercept
    slack = max(1e-6, 4 * eps**0.5) * whitening.residual + 64 * eps * reach
    rms = found.square**0.5 * unit
    other_total = abs(found.weight - whitening.n) > compressed.eps**0.5 * whitening.n
    require_none(
        count_fault(found.n_rows, whitening.n_rows)
        | {"the sum of the weights differs": other_total & whitening.counts}
        | mean_fault(found.x_offset + (whitening.mean - x_mean), whitening)
        | {"the mean of y differs": (abs(found.bias) * unit > slack) & whitening.intercept}
        | {"the residual sum of squares differs": abs(rms - whitening.residual) > slack}
    )


def count_fault(count: np.ndarray, fitted: np.ndarray) -> Faults:
    if not NUMPY.any(differs := count != fitted):
        return {}
    first = np.argmax(differs)
    text = f"there are {count.flat[first]:.0f} usable, and the fit had {fitted.flat[first]:.0f}"
    return {text: differs}


def mean_fault(gap: np.ndarray, whitening: Whitening) -> Faults:
    """`gap` is between the means of X in the rows and in the fit."""
    eps, mean = whitening.stored_eps, whitening.compressed.x_mean[0]
    slack = eps**0.5 * whitening.problem.spread + 4 * eps * abs(mean)
    return {"the means of X differ": abs(gap) > slack}


def require_none(faults: Faults) -> None:
    for fault, found in faults.items():
        if NUMPY.any(found):
            raise ValueError(
                f"These are not the rows that the model was fitted on: {fault}. Pass the same X, "
                "y and weights as to fit."
            )
