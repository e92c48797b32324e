"""`fit`: choose the solver that the objective calls for."""

import functools
from typing import Any

from .._backends import public
from .._compress.compressed import Compressed
from .._model.losses import Huber, Loss, Quantile, Squared
from .._model.model import LinearModel
from .._solvers.choose import solve_squared
from .._solvers.descent.settings import GradientDescent, settings_of
from .._solvers.exact.adjoint import exact_gradient
from .._solvers.exact.solve import solve_exact
from .._solvers.solution import Solution
from .descent import fit_by_descent
from .request import Request, read_request
from .robust import fit_robust, warn_if_collapsed


@public
def fit(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = 0,
    scale_penalty: bool = False,
    missing: str = "raise",
    loss: Loss = Squared(),
    solver: GradientDescent | None = None,
    progress: bool = False,
) -> LinearModel:
    """Fit `y = X @ coef + intercept`, in the library and on the device of the data.

    With residual `r = y - X @ coef - intercept`, this minimises

        sum(w * loss(r)) / sum(w)  +  l1 * sum(|coef|)  +  l2 * sum(coef**2)

    Args:
        X: (n,) or (..., n, p): an array, a list or a frame; or a `Compressed`, without y.
            Leading axes are independent problems.
        y: (..., n), or (..., n, k) for k targets.
        weights: (n,) or (..., n): relative precisions. A row of weight 0 is deleted.
        fit_intercept: If false, nothing is centred and the intercept is 0.
        l1: A number, or one for each target. scikit-learn's Lasso `alpha` is `l1 / 2`.
        l2: A number, or one for each target. scikit-learn's Ridge `alpha` is `l2 * sum(w)`.
        scale_penalty: Penalise the coefficients of standardised columns, not of the given ones.
        missing: "raise", or "drop" to delete each row with a NaN or null in X or y.
        loss: `Squared()`, `Huber()` or `Quantile()`.
        solver: None for the best solver of this objective, or a `GradientDescent`.
        progress: Show a bar while a descent runs.

    Returns:
        A `LinearModel`. If the columns of X are dependent and there is no penalty, the
        closed form gives the coefficients of least norm, with a `RankWarning`.

    >>> model = fit([0, 1, 2, 3], [1, 3, 5, 7])
    >>> float(model.coef), float(model.intercept)
    (2.0, 1.0)
    """
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be Squared(), Huber() or Quantile(); got {loss!r}.")
    settings = settings_of(solver)
    request = read_request(X, y, weights, fit_intercept, l1, l2, scale_penalty, missing)
    data, options, backend = request.data, request.options, request.backend
    if isinstance(loss, Squared) and solver is None:
        if options.l1 is None:
            return request.model(closed_form(request))
        solution = backend.call_opaque(solve_squared, data, options, gradient="a fit with l1")
        return request.iterated_model(solution)

    if isinstance(loss, Squared):
        return fit_by_descent(request, loss, settings, progress)
    request.require_rows(f"{type(loss).__name__} loss")
    penalised = options.l1 is not None or options.l2 is not None
    if isinstance(loss, Quantile) and penalised and solver is None:
        raise ValueError(
            "The exact solver of Quantile loss takes no l1 or l2 penalty. Drop the penalty, or "
            "pass solver=GradientDescent(learning_rate=...) for subgradient steps."
        )
    descends = solver is not None or options.l1 is not None
    if descends:
        model = fit_by_descent(request, loss, settings, progress)
    else:
        model = fit_robust(request, loss)
    # A fixed number of epochs never warns.
    if isinstance(loss, Huber) and loss.delta is None and settings.tol != 0:
        warn_if_collapsed(request, model, descends)
    return model


def closed_form(request: Request, lasting: bool = False) -> Solution:
    """With `lasting`, the solution's factor is good enough for more rows to join it."""
    solver = functools.partial(solve_exact, lasting=lasting)
    gradient = "a fit of a Compressed" if isinstance(request.data, Compressed) else exact_gradient
    return request.backend.call_opaque(solver, request.data, request.options, gradient=gradient)
