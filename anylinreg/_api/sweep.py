"""`sweep_learning_rates`: many rates in one batched descent."""

from __future__ import annotations

import dataclasses

import numpy as np

from .._backends import Array, ArrayLike, backend_of, public, record
from .._compress.compressed import Compressed
from .._fitting.descent import Descent
from .._fitting.request import Options, read_request
from .._inputs.arrays import as_array
from .._inputs.by_feature import Bounds, ByFeature
from .._inputs.options import Missing
from .._solvers.choose import as_path
from .._solvers.descent.settings import GradientDescent, require_solver


@record
class Sweep:
    """How descent fared at each learning rate: the result of `sweep_learning_rates`.

    Attributes
    ----------
    rates : array of shape (r,)
    loss : array of shape (epochs + 1, r, ...)
        The objective by epoch and rate, and then by problem and target. It is infinite once a run
        has blown up.
    diverged : array of shape (r, ...)
        Whether each rate diverged, for each problem.
    best_rate : array of shape (...)
        For each problem, the rate with the least final loss; NaN if all diverged.

    Examples
    --------
    >>> alr.sweep_learning_rates([0, 1, 2, 3], [1, 3, 5, 7], [0.01, 0.1, 1]).diverged
    array([False, False,  True])
    """

    rates: Array
    loss: Array
    diverged: Array
    best_rate: Array


@public
def sweep_learning_rates(
    X: ArrayLike | Compressed,
    y: ArrayLike | None = None,
    rates: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike = 0,
    l2: ArrayLike = 0,
    scale_penalty: bool = False,
    penalty_weights: ByFeature | None = None,
    bounds: Bounds | None = None,
    missing: Missing = "raise",
    solver: GradientDescent | None = None,
    progress: bool = False,
) -> Sweep:
    """Run the same descent at several learning rates, all in one batch.

    Parameters
    ----------
    X, y
        As for `fit`. You can pass a `Compressed` in place of both.
    rates : list of shape (r,), optional
        By default they span four decades, up to just past the largest stable rate.
    weights, fit_intercept, l1, l2, scale_penalty, penalty_weights, bounds, missing
        As for `fit`.
    solver : GradientDescent, optional
        The other settings. Unless it says otherwise, each rate runs for 100 epochs.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    Sweep
        A rate that diverges is flagged in `diverged`, and raises no error.

    Raises
    ------
    ValueError, TypeError
        If the input is bad, or is traced by `jit` or `vmap`.

    Examples
    --------
    >>> print(alr.sweep_learning_rates([0, 1, 2, 3], [1, 3, 5, 7], [0.01, 0.1, 1]).best_rate)
    0.1
    """
    solver = require_solver(solver)
    options = Options(
        weights, fit_intercept, l1, l2, scale_penalty, penalty_weights, bounds, missing
    )
    request = read_request(X, y, options, iterative=True)
    request.require_values("sweep_learning_rates")
    backend, dtype = request.backend, request.data.dtype
    epochs = 100 if solver.max_epochs is None else solver.max_epochs
    solver = dataclasses.replace(solver, learning_rate=1.0, max_epochs=epochs, tol=solver.tol or 0)
    if rates is None:
        stable = Descent(request, solver).stable_rate
        thirds = round(3 * np.log10(stable.max() / stable.min()))  # a batch spans more
        rates = 0.9 * stable.min() * 10 ** (np.arange(-11, 2 + thirds) / 3)
    given = as_array(rates, "rates")
    rates = backend_of(given).to_host(given).astype(np.float64)
    if rates.ndim != 1 or not (rates.size and np.isfinite(rates).all() and (rates > 0).all()):
        raise ValueError(f"rates must be a list of positive numbers; got {rates}.")

    descent = Descent(request, solver, as_path(rates, request.data))
    outcome = descent.run(progress)
    failed, loss = descent.diverged(outcome), backend.to_host(outcome.history.loss)
    assert failed is not None
    # A run that blew up was halted there, and its loss repeats.
    halted = backend.to_host(outcome.blown) & ~(loss < loss[-1])
    loss = np.where(halted & (np.cumsum(halted, axis=0) > 1) | np.isnan(loss), np.inf, loss)
    diverged = failed.any(axis=(-2, -1))
    empty = backend.to_host(outcome.solution.n_rows)[..., 0, 0] == 0
    final = np.where(diverged, np.inf, loss[-1].sum(axis=(-2, -1)))
    best = np.where(diverged.all(axis=0) | empty, np.nan, rates[final.argmin(axis=0)])
    return Sweep(
        backend.from_host(rates, backend.widest_float),
        request.layout.per_target(backend.from_host(loss, dtype)),
        backend.from_host(diverged),
        backend.from_host(best, backend.widest_float)[()],
    )
