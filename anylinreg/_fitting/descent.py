"""Fit by gradient descent, and explain a run that went wrong."""

import functools

import numpy as np

from .._backends import Array, DType, backend_of, kernel, tree_map, updated
from .._core.compressed import Compressed
from .._core.errors import ConvergenceWarning, DivergenceError, warn
from .._core.layout import Layout
from .._core.losses import Loss, Squared
from .._core.metrics import Line
from .._core.model import History, LinearModel
from .._solvers.descent.plan import Choices, Knobs, Plan, choose
from .._solvers.descent.settings import GradientDescent
from .._solvers.descent.solve import Outcome, descend, make_plan, survey
from .request import Request


class Descent:
    """A finished run on a request. Its curvature is worked out only if trouble needs it."""

    def __init__(
        self,
        request: Request,
        loss: Loss,
        settings: GradientDescent,
        progress: bool,
        rates: Array | None = None,
    ) -> None:
        if loss.curvature is None and settings.learning_rate is None and rates is None:
            raise ValueError(
                "Quantile loss has no curvature to take a step from. Give GradientDescent a "
                "learning_rate, or leave solver unset for the exact solver."
            )
        if isinstance(request.data, Compressed) and settings.batch_size is not None:
            raise ValueError(
                "Mini-batches need the rows, which a Compressed does not keep. Leave batch_size unset, or pass X and y."
            )
        self.request, self.loss, self.settings = request, loss, settings
        self.choices, self.knobs = choose(settings, request.data, loss, rates)
        request.require_copies(2 * (self.choices.on_rows and self.choices.standardize))
        solver = functools.partial(
            descend, choices=self.choices, keep_path=settings.keep_path, progress=progress
        )
        arguments = request.data, request.options, loss, self.knobs, _start(request, settings.init)
        self.outcome: Outcome = request.backend.solve(
            solver, *arguments, gradient="gradient descent"
        )
        request.require_valid(self.outcome.solution.valid)
        history = self.outcome.history
        shape = functools.partial(_shape_history, layout=request.layout, dtype=request.data.dtype)
        self.history = updated(
            request.backend.call(shape, history.loss, history.coef, history.intercept),
            n_epochs=history.n_epochs,
        )

    @functools.cached_property
    def plan(self) -> Plan:
        return surveyed_plan(self.request, self.loss, self.knobs, self.choices)

    def host(self, values: Array) -> np.ndarray:
        return self.request.backend.to_host(values)

    def diverged(self) -> np.ndarray | None:
        """Where the loss ran away or is on its way to, (..., 1, k); None under a transform."""
        loss = self.request.backend.read(self.outcome.history.loss)
        if loss is None:
            return None
        blown = self.host(self.outcome.blown) & (self.host(self.outcome.solution.n_rows) > 0)
        # Steps on mini-batches or on another loss may rise for a while, and still come back.
        steady = self.choices.batch_size is None and isinstance(self.loss, Squared)
        rising = loss[-1] > (1.001 * loss.min(axis=0) + 1e-12 * loss[0] if steady else 10 * loss[0])
        if self.knobs.rate is None or not rising.any():
            return blown
        return blown | (rising & (self.host(self.knobs.rate) > self.host(self.plan.stable_rate)))


def surveyed_plan(request: Request, loss: Loss, knobs: Knobs, choices: Choices) -> Plan:
    """The plan with its curvature, for explaining a run or choosing rates to try."""
    backend = request.backend
    data, options = tree_map(backend.detach, (request.data, request.options))
    return backend.call(
        lambda: make_plan(data, options, loss, knobs, choices, survey(data, options.intercept))
    )


def fit_by_descent(
    request: Request, loss: Loss, settings: GradientDescent, progress: bool
) -> LinearModel:
    run = Descent(request, loss, settings, progress)
    diverged = run.diverged()
    if diverged is not None and diverged.any():
        _raise_divergence(run)
    solution = run.outcome.solution
    if not run.choices.stop_early:
        solution = updated(solution, involved=None)  # a fixed number of epochs never warns
    model = request.model(solution)
    if run.choices.stop_early and request.backend.surely(
        ~solution.converged & (solution.n_rows > 0)
    ):
        warn(
            f"Descent did not converge in {run.history.n_epochs} epochs: {_cause(run)}",
            ConvergenceWarning,
        )
    return updated(model, history=run.history)


def _raise_divergence(run: Descent) -> None:
    stable, rate = float(run.host(run.plan.stable_rate).min()), run.settings.learning_rate
    message = f"the loss grew at learning_rate={rate}; this data is stable below {stable:.3g}. Lower it, or leave it unset."
    if rate is None or rate <= stable:
        message = "the loss grew out of range. Lower the momentum, raise the batch_size, or leave both unset."
    elif run.loss.curvature is None:
        message = f"the loss grew at learning_rate={rate}. Lower it."
    raise DivergenceError(message, run.history, stable)


def _cause(run: Descent) -> str:
    """Name whichever of three things slowed the descent the most."""
    rate, plan = run.settings.learning_rate, run.plan
    assert plan.condition is not None
    seen, standard = (float(run.host(condition).max()) for condition in plan.condition)
    stable = float(run.host(plan.stable_rate).min())
    causes = {
        f"the columns are nearly collinear (condition number {standard**0.5:.2g} once standardised). "
        "Remove one, add l2, or use the closed form.": standard,
        "the features are unscaled or off centre, so one step cannot suit them all. Pass "
        "standardize=True, or leave learning_rate unset.": seen / standard,
        f"learning_rate={rate} is too small; this data is stable below {stable:.3g}. Raise it, "
        "or leave it unset.": 0 if rate is None else stable / rate,
    }
    cause = max(causes, key=causes.__getitem__)
    if rate is not None and run.choices.batch_size is not None:
        steps = run.history.n_epochs * plan.objective.count / run.choices.batch_size
        if steps * rate / stable > 5 * seen or causes[cause] < 10:
            return (
                "mini-batches at a fixed learning_rate hover around the minimum. Leave "
                "learning_rate unset to converge, or pass tol=0 to accept that."
            )
    return cause if causes[cause] >= 10 else "nothing is amiss but max_epochs. Raise it."


def _start(request: Request, init: LinearModel | None) -> Line | None:
    """The line to start from, in the library of the data."""
    if init is None:
        return None
    backend, source = request.backend, backend_of(init.coef)
    mine, theirs = request.layout.feature_names, init.feature_names
    if mine and theirs and mine != theirs:
        raise ValueError(
            f"init does not match X: {init._layout.difference(request.layout)}. Pass the same columns, in the same order."
        )
    coef, intercept = (backend.receive(source.detach(part), source) for part in init._line)
    batch, (p, k) = request.data.batch, request.sizes
    if (
        coef.shape[-2] != p
        or coef.shape[-1] not in (1, k)
        or tuple(coef.shape[:-2]) not in ((), batch)
    ):
        raise ValueError(
            f"init has coef of shape {tuple(init.coef.shape)}, but these data have {p} features, "
            f"{k} targets and leading axes {batch}. Start from a model of the same shape."
        )
    return coef, intercept


@kernel
def _shape_history(
    loss: Array, coef: Array | None, intercept: Array | None, *, layout: Layout, dtype: DType
) -> History:
    loss, coef, intercept = tree_map(
        lambda values: backend_of(loss).cast(values, dtype), (loss, coef, intercept)
    )
    return History(
        layout.per_target(loss),
        None,
        tree_map(layout.coef, coef),
        tree_map(layout.per_target, intercept),
    )
