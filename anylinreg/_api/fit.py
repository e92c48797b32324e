"""`fit`: check the call, choose a solver, and report."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from .._backends import NUMPY, ArrayLike, leaves, public, surely
from .._compress.compressed import Compressed
from .._effects.absorb import Removed, has_effects, remove_effects, with_effects
from .._fitting.aliasing import drops_aliased, warn_of_aliased, without_aliased
from .._fitting.by_target import solve_by_target
from .._fitting.collapse import warn_if_collapsed
from .._fitting.descent import fit_by_descent
from .._fitting.request import BY_TARGET, Options, Request, read_request
from .._inputs.by_feature import Bounds, ByFeature
from .._inputs.options import Missing, RowLabels
from .._instruments.read import has_instruments, read_instrumented
from .._instruments.solve import fit_instrumented
from .._model.model import LinearModel
from .._objective.losses import Huber, Loss, Quantile, Squared
from .._solvers.choose import ITERATIVE, choose
from .._solvers.descent.settings import GradientDescent, require_solver
from .spellings import naming_our_keywords


@public
@naming_our_keywords
def fit(
    X: ArrayLike | Compressed,
    y: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike = 0,
    l2: ArrayLike = 0,
    scale_penalty: bool = False,
    penalty_weights: ByFeature | None = None,
    bounds: Bounds | None = None,
    missing: Missing = "raise",
    absorb: RowLabels | None = None,
    endogenous: Hashable | Iterable[Hashable] | None = None,
    instruments: ArrayLike | Iterable[Hashable] | None = None,
    loss: Loss = Squared(),
    solver: GradientDescent | None = None,
    progress: bool = False,
) -> LinearModel:
    """Fit `y = X @ coef + intercept`, in the library and on the device of the data.

    With the residual `r = y - X @ coef - intercept`, this minimises

        sum(w * loss(r)) / sum(w)  +  l1 * sum(f * |coef|)  +  l2 * sum(f * coef**2)

    within the `bounds`, where f is `penalty_weights`.

    Parameters
    ----------
    X : array, sparse matrix, list or frame of shape (n,) or (..., n, p), or Compressed, or str
        The features; or a formula such as `"log(price) ~ area * town | year"`, with the frame as y.
        Leading axes are independent problems, and an axis of size 1 broadcasts. You can pass the
        result of `compress(X, y)` in place of both X and y.
    y : array, list, series or frame of shape (..., n) or (..., n, k)
        The target, or k of them.
    weights : array of shape (n,) or (..., n), or str, optional
        Sample weights, or the name of their column. Only their ratios matter, and a row of weight 0
        is left out.
    fit_intercept : bool, default True
        If false, nothing is centred and the intercept is 0.
    l1 : float or array, default 0
        The lasso penalty. An array broadcasts against the intercept, so each problem and target
        may have its own. scikit-learn's Lasso `alpha` is `l1 / 2`.
    l2 : float or array, default 0
        The ridge penalty, likewise. scikit-learn's Ridge `alpha` is `l2 * sum(weights)`.
    scale_penalty : bool, default False
        Penalise the coefficients of standardised columns. Results stay in your units.
    penalty_weights : array of shape (p,) or (p, k), or dict, optional
        A factor on `l1` and `l2` for each feature, and perhaps each target. 0 leaves it
        unpenalised. The keys of a dict are column names, and other columns get 1. The name of a
        category or a term covers all its columns.
    bounds : pair, optional
        `(lower, upper)` for the coefficients, in your units. Each is None, a number, an array of
        shape (p,) or a dict by column name. `(0, None)` is non-negative least squares.
    missing : {"raise", "drop"}, default "raise"
        What to do with a row that has a NaN or null in X or y.
    absorb : name, labels, or a list of those, optional
        Categories whose fixed effects are fitted without dummies. Each is a label for each row, or
        the name of a column of X, which is then not used as a feature. See `model.effects`.
    endogenous : name, position or list of those, optional
        For two-stage least squares: the columns of X that are correlated with the noise. In a
        formula, write `"y ~ x | educ ~ near"` instead.
    instruments : array or frame of shape (n,) or (n, m), or names, optional
        The excluded instruments for those. Columns of X that it names are not used as features.
    loss : Loss, default Squared()
        `Squared()`, `Huber()`, `Quantile()`, or a `Loss` of your own, which descent fits.
    solver : GradientDescent, optional
        Fit by gradient descent. By default, `fit` picks a solver: for least squares and ridge, the
        closed form.
    progress : bool, default False
        Show a bar while a descent, or the iterative solver of a wide sparse X, runs.

    Returns
    -------
    LinearModel
        Its `coef` is (..., p) or (..., p, k), without the p axis if X is 1-D.

    Raises
    ------
    ValueError, TypeError
        If the input is bad. The message names the cause and the way out.
    DivergenceError
        If a descent blows up.
    MemoryError
        If the work cannot fit in memory.

    Warns
    -----
    RankWarning
        If the columns are dependent and there is no penalty. The closed form then gives the
        coefficients of least norm. A formula drops each column that the earlier ones explain.
    ConvergenceWarning
        If an iterative solver stops short of the minimum, or Huber's scale collapses.

    Examples
    --------
    >>> model = alr.fit([0, 1, 2, 3], [1, 3, 5, 7])
    >>> print(model.coef, model.intercept, model.predict(10))
    2.0 1.0 21.0
    """
    settings = None if solver is None else require_solver(solver)
    options = Options(
        weights, fit_intercept, l1, l2, scale_penalty, penalty_weights, bounds, missing, loss
    )
    request, effects = read_fit(X, y, options, absorb, endogenous, instruments, solver is not None)
    model = fit_request(request, settings, progress)
    return model if effects is None else with_effects(model, effects)


def read_fit(
    X: Any,
    y: Any,
    options: Options,
    absorb: Any = None,
    endogenous: Any = None,
    instruments: Any = None,
    descend: bool = False,
    reserved: Sequence[Hashable] = (),
) -> tuple[Request, Removed | None]:
    """The problem to solve, and any effects that were removed to get it."""
    read: Callable[..., Request] = partial(read_request, by_target=True)
    if has_instruments(X, y, endogenous, instruments):
        if descend:
            raise ValueError("Instruments need the closed form. Leave solver out.")
        read = partial(read_instrumented, endogenous, instruments)
    if has_effects(X, y, absorb):
        return remove_effects(X, y, absorb, options, read, reserved)
    share = not descend and type(options.loss) is Squared
    iterative = descend or type(options.loss) not in (Huber, Quantile)
    return read(X, y, options, share=share, iterative=iterative, reserved=reserved), None


def fit_request(
    request: Request, settings: GradientDescent | None = None, progress: bool = False
) -> LinearModel:
    data, objective, backend = request.data, request.objective, request.backend
    if request.roles is not None:
        return fit_instrumented(request)
    if not objective.loss._quadratic:
        request.require_rows(f"{objective.loss._name} loss")
    watched = backend is not NUMPY and any(map(backend.is_watched, leaves((data, objective))))
    route, drops = choose(data, objective, settings is not None, watched), drops_aliased(request)
    if route.solve is None:
        if objective.penalty.by_target:
            raise ValueError(BY_TARGET)
        request = without_aliased(request) if drops else request
        warn_of_aliased(request)
        return fit_by_descent(request, settings or GradientDescent(), progress)
    solve = partial(route.solve, progress=True) if progress and route is ITERATIVE else route.solve
    solve = partial(backend.call_opaque, solve, gradient=route.gradient)
    solution = solve_by_target(solve, data, objective)
    if drops and solution.rank is not None and surely(solution.rank < request.sizes[0]):
        request = without_aliased(request, solution.statistics)
        if request.aliased:
            solution = solve_by_target(solve, request.data, objective)
            warn_of_aliased(request)
    model = request.model(solution)
    if solution.tuned_loss is not None:
        warn_if_collapsed(request, model, descended=False)
    return model
