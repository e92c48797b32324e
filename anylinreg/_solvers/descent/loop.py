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
from .stopping import Verdict


class State(Record):
    """A point and what is known there. A point is the coefficients, and then the intercept."""

    point: Array
    value: Array
    gradient: Array
    loss: AnyLoss
    next_point: Array
    memory: Any
    """What the update rule keeps from step to step."""
    verdict: Verdict


def epoch(plan: Plan, last: State) -> State:
    landscape, point, loss = plan.landscape, last.next_point, last.loss

    # Forward
    residual = landscape.residual(point)
    if plan.tunes_loss:
        loss = loss._tuned(residual, landscape.weights, plan.stop.floor, last.verdict.epoch < 0)
    value = landscape.value(point, residual, loss)

    # Gradient
    gradient = last.gradient
    if plan.needs_gradient:  # plain mini-batches take their own
        gradient = landscape.gradient(point, loss.derivative(residual))
    direction = landscape.penalty.gradient_mapping(point, gradient, plan.rate)

    # Update
    here = Epoch(landscape, loss, value, gradient, last.verdict.epoch, plan.stop.max_epochs)
    moved, memory = plan.rule.update(point, direction, last.memory, here)

    # Stop. A problem that has stopped stays put, while the rest of its batch goes on.
    bend = None if loss._quadratic else partial(landscape.bend, residual, loss)
    verdict = plan.stop.check(last.verdict, point, direction, (value, last.value), bend)
    next_point = landscape.backend.xp.where(verdict.running, moved, point)
    return State(point, value, gradient, loss, next_point, memory, verdict)


@kernel
def run(plan: Plan, state: State, *, epochs: int, keep_path: bool) -> tuple[State, Arrays]:
    """Up to so many epochs, with the objective and perhaps the point of each."""
    return plan.backend.iterate(
        lambda state: state.verdict.running,
        partial(epoch, plan),
        state,
        epochs,
        lambda state: (state.value, state.point if keep_path else None),
    )
