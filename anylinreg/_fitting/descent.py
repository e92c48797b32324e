"""Fit by gradient descent, and raise or warn if the run went wrong."""

import functools

import numpy as np

from .._backends import Array, DType, backend_of, kernel, tree_map, updated
from .._compress.compressed import Compressed, Line
from .._errors import ConvergenceWarning, DivergenceError, warn
from .._inputs.layout import Layout
from .._model.losses import Loss, Squared
from .._model.model import History, LinearModel
from .._solvers.descent.curvature import Curvature
from .._solvers.descent.plan import choose, make_plan
from .._solvers.descent.settings import GradientDescent
from .._solvers.descent.solve import Outcome, descend, survey
from .diagnose import why_it_diverged, why_it_was_slow
from .report import unconverged
from .request import Request


class Descent:
    """A descent on a request. The curvature is read only if an explanation needs it."""

    def __init__(
        self, request: Request, loss: Loss, settings: GradientDescent, rates: Array | None = None
    ) -> None:
        if loss.curvature is None and settings.learning_rate is None:
            raise ValueError(
                "Quantile loss has no curvature to take a step from. Give GradientDescent a "
                "learning_rate, or leave solver unset for the exact solver."
            )
        if settings.batch_size is not None:
            request.require_rows("Descent in mini-batches")
        self.request, self.loss, self.settings = request, loss, settings
        self.choices, self.knobs = choose(settings, request.data, loss, rates)
        self.batches_per_epoch: float | None = None
        if self.choices.on_rows and not isinstance(request.data, Compressed):
            if self.choices.batch_size is not None:
                self.batches_per_epoch = request.data.sizes[0] / self.choices.batch_size
            clean = request.data.is_clean(request.data.dtype) and not self.choices.standardize
            request.require_copies(0 if clean else 2)

    def run(self, progress: bool) -> Outcome:
        request, settings = self.request, self.settings
        solver = functools.partial(
            descend, choices=self.choices, keep_path=settings.keep_path, progress=progress
        )
        start = _start(request, settings.init)
        arguments = request.data, request.options, self.loss, self.knobs, start
        outcome = request.backend.call_opaque(solver, *arguments, gradient="gradient descent")
        request.require_valid(outcome.solution.valid)
        return outcome

    @functools.cached_property
    def curvature(self) -> Curvature:
        """On the host."""
        backend = self.request.backend
        data, options = tree_map(backend.detach, (self.request.data, self.request.options))
        found = backend.call(survey, data, options)
        plan = backend.call(make_plan, data, options, self.loss, self.knobs, self.choices, found)
        assert plan.curvature is not None
        return tree_map(backend.to_host, plan.curvature)

    @property
    def stable_rate(self) -> np.ndarray:
        """The largest rate that is sure not to diverge. Momentum piles up the noise of batches."""
        momentum = self.settings.momentum or 0
        room = 1 - momentum if self.choices.batch_size else 1 + momentum
        return 2 * room / self.curvature.steepest

    def diverged(self, outcome: Outcome) -> np.ndarray | None:
        """Where the loss ran away or is on its way to, (..., 1, k); None under a transform."""
        backend = self.request.backend
        loss = backend.read(outcome.history.loss)
        if loss is None:
            return None
        blown = backend.to_host(outcome.blown) & (backend.to_host(outcome.solution.n_rows) > 0)
        # Steps on mini-batches or on another loss may rise for a while, and still come back.
        steady = self.choices.batch_size is None and isinstance(self.loss, Squared)
        rising = loss[-1] > (1.001 * loss.min(axis=0) + 1e-12 * loss[0] if steady else 10 * loss[0])
        if self.knobs.rate is None or not rising.any():
            return blown
        return blown | (rising & (backend.to_host(self.knobs.rate) > self.stable_rate))


def fit_by_descent(
    request: Request, loss: Loss, settings: GradientDescent, progress: bool
) -> LinearModel:
    backend, descent = request.backend, Descent(request, loss, settings)
    outcome = descent.run(progress)
    solution, raw = outcome.solution, outcome.history
    shape = functools.partial(_shape_history, layout=request.layout, dtype=request.data.dtype)
    history = updated(backend.call(shape, raw.loss, raw.coef, raw.intercept), n_epochs=raw.n_epochs)
    diverged = descent.diverged(outcome)
    if diverged is not None and diverged.any():
        stable = float(descent.stable_rate.min())
        raise DivergenceError(why_it_diverged(settings, loss, stable), history, stable)
    if not descent.choices.stop_early:  # a fixed number of epochs never warns
        return updated(request.model(updated(solution, involved=None)), history=history)
    model = request.model(solution)
    if unconverged(solution):
        batches = descent.batches_per_epoch and descent.batches_per_epoch * history.n_epochs
        stable = float(descent.stable_rate.min())
        flatness = float(backend.to_host(outcome.flatness).max())
        cause = why_it_was_slow(settings, descent.curvature, flatness, stable, batches)
        warn(f"Descent did not converge in {history.n_epochs} epochs: {cause}", ConvergenceWarning)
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
    if backend.surely(~backend.xp.isfinite(coef + intercept)):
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
