"""`sweep_learning_rates`: many rates in one batched descent."""

import dataclasses
from typing import Any

import numpy as np

from .._backends import Array, backend_of, public, record
from .._inputs.arrays import as_array
from .._model.losses import Squared
from .._solvers.choose import stacked
from .._solvers.descent.settings import GradientDescent, settings_of
from .descent import Descent
from .request import read_request


@record
class Sweep:
    """How descent fared at each rate."""

    rates: Array
    loss: Array
    """The objective by epoch and rate, then by problem and target. Infinite once it ran away."""
    diverged: Array
    """By rate, then by problem."""
    best_rate: Array
    """For each problem, the rate with the least final loss; NaN if all diverged."""


@public
def sweep_learning_rates(
    X: Any,
    y: Any = None,
    rates: Any = None,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = 0,
    scale_penalty: bool = False,
    missing: str = "raise",
    solver: GradientDescent | None = None,
    progress: bool = False,
) -> Sweep:
    """Run the same descent at several learning rates. Rates that diverge are marked.

    By default the rates span four decades up to just past the largest stable one. `solver`
    gives the other settings; unless it says otherwise, each rate runs 100 epochs. The options
    are those of `fit`.
    """
    solver = settings_of(solver)
    request = read_request(X, y, weights, fit_intercept, l1, l2, scale_penalty, missing)
    request.require_values("sweep_learning_rates")
    backend, dtype = request.backend, request.data.dtype
    epochs = 100 if solver.max_epochs is None else solver.max_epochs
    solver = dataclasses.replace(solver, learning_rate=1.0, max_epochs=epochs, tol=solver.tol or 0)
    if rates is None:
        stable = Descent(request, Squared(), solver).stable_rate
        thirds = round(3 * np.log10(stable.max() / stable.min()))  # a batch spans more
        rates = 0.9 * stable.min() * 10 ** (np.arange(-11, 2 + thirds) / 3)
    rates = as_array(rates, "rates")
    rates = backend_of(rates).to_host(rates).astype(np.float64)
    if rates.ndim != 1 or not (rates.size and np.isfinite(rates).all() and (rates > 0).all()):
        raise ValueError(f"rates must be a list of positive numbers; got {rates}.")

    descent = Descent(request, Squared(), solver, stacked(rates, request.data))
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
        backend.from_host(rates, backend.wide),
        request.layout.per_target(backend.from_host(loss, dtype)),
        backend.from_host(diverged),
        backend.from_host(best, backend.wide)[()],
    )
