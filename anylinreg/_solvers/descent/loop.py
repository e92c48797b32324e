"""The loop of a descent: forward, gradient, update, stop.

X and y need not be the caller's rows. The mean squared error depends on them only through their
means and covariances, so the few rows of the compressed problem give it the same value and the
same gradient at every point. Full-batch descent on that loss runs on those: its steps are the
same, and an epoch costs p² and not n p. Any other loss, and mini-batches, need the rows.
"""

from functools import partial
from typing import Any

from ..._backends import Array, Record, kernel
from ..._matrix.rows import Arrays
from ..._objective.losses import AnyLoss
from .batches import Epoch
from .plan import Plan
from .stopping import Status


class DescentState(Record):
    """A point and what is known there. A point is the coefficients, and then the intercept."""

    point: Array
    value: Array
    gradient: Array
    loss: AnyLoss
    next_point: Array
    memory: Any
    """What the update rule keeps from step to step."""
    status: Status


def epoch(plan: Plan, last: DescentState) -> DescentState:
    objective, point, loss = plan.scaled, last.next_point, last.loss

    # Forward
    residual = objective.residual(point)
    if plan.tunes_loss:
        loss = loss._tuned(residual, objective.weights, plan.stop.floor, last.status.epoch < 0)
    value = objective.value(point, residual, loss)

    # Gradient
    gradient = last.gradient
    if plan.needs_gradient:  # plain mini-batches take their own
        gradient = objective.gradient(point, loss.derivative(residual))
    # The direction is the gradient itself, unless there is an l1 or bounds.
    direction = objective.penalty.gradient_mapping(point, gradient, plan.rate)

    # Update. In plain descent that is `point - rate * direction`; rules.py has the others.
    here = Epoch(objective, loss, value, gradient, last.status.epoch, plan.stop.max_epochs)
    moved, memory = plan.rule.update(point, direction, last.memory, here)

    # Stop. A problem that has stopped stays put, while the rest of its batch goes on.
    curvature = None if loss._quadratic else partial(objective.bend, residual, loss)
    status = plan.stop.check(last.status, point, direction, (value, last.value), curvature)
    next_point = objective.backend.xp.where(status.running, moved, point)
    return DescentState(point, value, gradient, loss, next_point, memory, status)


@kernel
def run(
    plan: Plan, state: DescentState, *, epochs: int, keep_path: bool
) -> tuple[DescentState, Arrays]:
    """Up to so many epochs, with the objective and perhaps the point of each."""
    return plan.backend.iterate(
        lambda state: state.status.running,
        partial(epoch, plan),
        state,
        epochs,
        lambda state: (state.value, state.point if keep_path else None),
    )
