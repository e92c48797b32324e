"""Where the lanes are, and how far that is from the optimality conditions."""

from ..._backends import Array, Record, epsilon
from .batch import Lanes, norms, times


class State(Record):
    coef: Array
    residual: Array
    """Carried from step to step. Found anew, its rounding would swamp weak directions."""
    signs: Array
    """The side of zero that each coefficient is on, or is going to; 0 outside the active set."""
    running: Array
    amplification: Array
    """About the norm of the inverse Hessian; 0 before the first step."""
    weak: Array
    """Whether the Gram matrix has proved too ill-conditioned for the steps."""
    patience: Array
    """How many more rounds may be taken."""

    @property
    def rounding(self) -> Array:
        """Of an entry of the gradient."""
        return 2 * epsilon(self.coef.dtype) * norms(self.residual)

    def moving(self, careful: bool) -> Array:
        able = self.running & (self.patience > 0)
        return able if careful else able & ~self.weak


class Survey(Record):
    """What the gradient says of each column."""

    sides: Array
    """The sign that it has, or would take if it joined."""
    pull: Array
    """Minus the gradient of the quadratic that those signs give."""
    excess: Array
    """By how much it beats its penalty; -inf if it is active."""
    joining: Array
    """Whether that is by more than an error."""


def survey(lanes: Lanes, state: State) -> Survey:
    xp, coef, outside = lanes.backend.xp, state.coef, state.signs == 0
    slope = times(state.residual, lanes.columns.mT)
    if lanes.l2 is not None:
        slope = slope - lanes.l2 * coef
    leaning = slope if lanes.bounds is None else xp.where(coef == 0, slope, coef)
    sides = xp.where(outside, xp.sign(leaning), state.signs)
    pull, excess = slope - lanes.l1 * sides, xp.abs(slope) - lanes.l1
    if lanes.bounds is not None:
        excess = xp.where(coef == 0, excess, xp.abs(pull))
        rising = xp.where(coef == 0, slope, pull) > 0
        free = xp.where(rising, coef < lanes.bounds[1], coef > lanes.bounds[0])
        # One that is pressed against a bound is as far from joining as it is pressed hard.
        excess = xp.where(free, excess, -xp.abs(excess))
    # A copy of an active column shares its error, and must not join for that.
    error = xp.max(xp.where(outside, 0.0, xp.abs(pull)), axis=-1, keepdims=True)
    bar = state.rounding + xp.where(state.amplification > 0, 2 * error, 0.0)
    excess = xp.where(outside, excess, -xp.inf)
    return Survey(sides, pull, excess, excess > bar)


def is_optimal(lanes: Lanes, state: State, seen: Survey, trusted: Array) -> Array:
    """For each lane. If its amplification is not `trusted`, only rounding may be left."""
    xp, active = lanes.backend.xp, (state.signs != 0) | seen.joining
    left, reach = norms(xp.where(active, seen.pull, 0.0)), norms(state.coef)
    # Close: the error is small, and cannot hide a column that should join.
    close = trusted & (left * state.amplification <= lanes.tolerance * reach)
    nearest = xp.max(seen.excess, axis=-1, keepdims=True)
    close = close & (nearest < -left * xp.sqrt(state.amplification))
    # Where values repeat, as in dummies, the rounding of a long sum leans one way.
    terms = 4 * norms(lanes.backend.cast(active, left.dtype)) + 2 * lanes.y.shape[-1] ** 0.5
    floor = terms * _least_pull(state, reach)
    return close | (left <= floor) | ~xp.isfinite(left + floor)


def _least_pull(state: State, reach: Array) -> Array:
    """Below this, steps do not lower an entry of the gradient.

    Its rounding drives a step, which is rounded in turn. That counts up to what the rounding of the
    coefficients does, which is also all that is left once y is fitted exactly.
    """
    xp, eps = state.backend.xp, epsilon(reach.dtype)
    rounding, most = state.rounding, eps * (1 + reach)
    driven = xp.minimum(eps * state.amplification * rounding, most)
    return xp.where(norms(state.residual) <= most, most, xp.maximum(rounding, driven))
