"""`fit` and `compress`."""

from typing import Any

from .._core.compressed import Compressed
from .._core.model import LinearModel
from .._solvers.exact import solve_compressed, solve_exact
from .request import read_request


def fit(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l2: Any = 0,
    scale_penalty: bool = False,
    missing: str = "raise",
) -> LinearModel:
    """Fit `y = X @ coef + intercept`, in the library and on the device of the data.

    With residual r, this minimises `sum(w * r**2) / sum(w) + l2 * sum(coef**2)`.
    """
    request = read_request(X, y, weights, fit_intercept, 0, l2, scale_penalty, missing)
    solver = solve_compressed if isinstance(request.data, Compressed) else solve_exact
    return request.model(
        request.backend.solve(solver, request.data, request.options, gradient=None)
    )
