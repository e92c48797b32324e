"""Fit by gradient descent, and raise or warn if the run went wrong."""

import functools
import math
from functools import partial

import numpy as np

from .._backends import Array, DType, backend_of, kernel, read, surely, tree_map, updated
from .._compress.totals import Line
from .._errors import ConvergenceWarning, DivergenceError, require_memory, warn
from .._inputs.layout import Layout
from .._matrix.rows import Rows
from .._model.model import History, LinearModel
from .._solvers.choose import DESCENT
from .._solvers.descent.curvature import Curvature
from .._solvers.descent.plan import make_plan, summarize, uses_callers_rows
from .._solvers.descent.settings import GradientDescent, resolve
from .._solvers.descent.solve import Outcome, descend
from .collapse import warn_if_collapsed
from .diagnose import why_it_diverged, why_it_was_slow
from .request import Request


class Descent:
    """A descent on a request. The curvature is read only if an explanation needs it."""

    def __init__(
        self, request: Request, solver: GradientDescent, rates: Array | None = None
    ) -> None:
        """A stack of `rates` takes the place of the solver's own."""
        loss, data = request.objective.loss, request.data
        if loss.curvature is None and solver.learning_rate is None:
            raise ValueError(
                f"{loss._name} loss has no curvature to take a step from. Pass "
                "solver=GradientDescent(learning_rate=...)."
            )
        if solver.batch_size is not None:
            request.require_rows("Descent in mini-batches")
        self.request, self.solver = request, solver
        self.settings = resolve(solver, data, request.objective)
        if rates is not None:
            self.settings = updated(self.settings, rate=rates)
        if (
            isinstance(data, Rows)
            and self.settings.on_rows
            and not uses_callers_rows(self.settings, data)
        ):
            values = math.prod(data.batch) * data.sizes[0] * int(data.X.width + data.sizes[2])
            size = 2 * values * (4 if data.single else 8)
            remedy = "Fit a sample, or use squared loss on all rows at once."
            require_memory(data.backend, size, "This solver's copy of the rows", remedy)

    def run(self, progress: bool) -> Outcome:
        request, solve = self.request, partial(descend, progress=progress)
        arguments = (
            request.data,
            request.objective,
            self.settings,
            _start(request, self.solver.init),
        )
        outcome = request.backend.call_opaque(solve, *arguments, gradient=DESCENT.gradient)
        request.require_valid(outcome.solution.valid)
        return outcome

    @functools.cached_property
    def curvature(self) -> Curvature:
        """On the host."""
        backend = self.request.backend
        data, objective = tree_map(backend.detach, (self.request.data, self.request.objective))
        plan = backend.call(
            make_plan, self.settings, data, objective, backend.call(summarize, data, objective)
        )
        assert plan.curvature is not None
        return tree_map(backend.to_host, plan.curvature)

    @property
    def stable_rate(self) -> np.ndarray:
        """The largest rate that is sure not to diverge. Momentum piles up the noise of batches."""
        momentum = self.solver.momentum or 0
        room = 1 - momentum if self.settings.batch_size else 1 + momentum
        return 2 * room / self.curvature.steepest

    def diverged(self, outcome: Outcome) -> np.ndarray | None:
        """Where the loss ran away or is on its way to, (..., 1, k); None under a transform."""
        backend, loss = self.request.backend, read(outcome.history.loss)
        if loss is None:
            return None
        blown = backend.to_host(outcome.blown) & (backend.to_host(outcome.solution.n_rows) > 0)
        # Steps on mini-batches or on another loss may rise for a while, and still come back.
        steady = self.settings.batch_size is None and self.request.objective.loss._quadratic
        usual = 1.001 * loss.min(axis=0) + 1e-12 * loss[0] if steady else loss[0] + 9 * abs(loss[0])
        rising = loss[-1] > usual
        if self.settings.rate is None or not rising.any():
            return blown
        return blown | (rising & (backend.to_host(self.settings.rate) > self.stable_rate))

    def warn_if_short(self, outcome: Outcome) -> None:
        """Warn, with the cause, if the epochs ran out before the minimum."""
        status, epochs, data = outcome.status, outcome.history.n_epochs, self.request.data
        converged, flat, attempted = map(
            read, (status.converged, status.flat, outcome.solution.attempted)
        )
        if converged is None or not (~(converged | flat) & attempted).any():
            return
        batches = None
        if isinstance(data, Rows) and self.settings.batch_size:
            batches = epochs * data.sizes[0] / self.settings.batch_size
        flatness = float(data.backend.to_host(status.flatness).max())
        stable = float(self.stable_rate.min())
        cause = why_it_was_slow(self.solver, self.curvature, flatness, stable, batches)
        if cause is None and self.request.objective.loss._quadratic:
            cause = "nothing is amiss but max_epochs. Raise it."
        cause = (
            cause
            or "the columns are not the cause, but this loss may be flat here. Raise max_epochs."
        )
        warn(f"Descent did not converge in {epochs} epochs: {cause}", ConvergenceWarning)


def fit_by_descent(request: Request, solver: GradientDescent, progress: bool) -> LinearModel:
    request.require_features("Gradient descent")
    descent = Descent(request, solver)
    outcome = descent.run(progress)
    solution, raw = outcome.solution, outcome.history
    shape = partial(_shape_history, layout=request.layout, dtype=request.data.dtype)
    history = updated(
        request.backend.call(shape, raw.loss, raw.coef, raw.intercept), n_epochs=raw.n_epochs
    )
    diverged = descent.diverged(outcome)
    if diverged is not None and diverged.any():
        stable = float(descent.stable_rate.min())
        raise DivergenceError(
            why_it_diverged(solver, request.objective.loss, stable), history, stable
        )
    if descent.settings.tol is None:  # a fixed number of epochs never warns
        return updated(request.model(updated(solution, involved=None), quiet=True), history=history)
    model = request.model(solution, quiet=True)
    descent.warn_if_short(outcome)
    if solution.tuned_loss is not None:
        warn_if_collapsed(request, model, descended=True)
    return updated(model, history=history)


def _start(request: Request, init: LinearModel | None) -> Line | None:
    """The line to start from, in the library of the data."""
    if init is None:
        return None
    backend, source = request.backend, backend_of(init.coef)
    mine, theirs = request.layout.feature_names, init.feature_names
    if mine and theirs and mine != theirs:
        raise ValueError(
            f"init does not match X: {init._layout.difference(request.layout)}. Pass the same "
            "columns, in the same order."
        )
    coef, intercept = (backend.receive(source.detach(part), source) for part in init._line)
    batch, (p, k) = request.data.batch, request.sizes
    if coef.shape[-2] != p or coef.shape[-1] not in (1, k) or init._batch not in ((), batch):
        raise ValueError(
            f"init has coef of shape {tuple(init.coef.shape)}, but these data have {p} features, "
            f"{k} targets and leading axes {batch}. Start from a model of the same shape."
        )
    if surely(~backend.xp.isfinite(coef + intercept)):
        raise ValueError("init has NaN or infinity. Start from a finite model, or leave it unset.")
    return coef, intercept


@kernel
def _shape_history(
    loss: Array, coef: Array | None, intercept: Array | None, *, layout: Layout, dtype: DType
) -> History:
    backend = backend_of(loss)
    loss, coef, intercept = tree_map(lambda v: backend.cast(v, dtype), (loss, coef, intercept))
    path = tree_map(layout.coef, coef), tree_map(layout.per_target, intercept)
    return History(layout.per_target(loss), None, *path)
