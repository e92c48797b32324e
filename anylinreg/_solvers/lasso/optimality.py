"""Where the fits are, and how far that is from the optimality conditions."""

from ..._backends import Array, Record, epsilon
from .batch import LassoBatch, norms, times


class ActiveSet(Record):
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
    rounds_left: Array
    """How many more rounds may be taken."""

    @property
    def rounding(self) -> Array:
        """Of an entry of the gradient."""
        return 2 * epsilon(self.coef.dtype) * norms(self.residual)

    def moving(self, use_svd: bool) -> Array:
        able = self.running & (self.rounds_left > 0)
        return able if use_svd else able & ~self.weak


class Gradient(Record):
    """What the gradient says of each column."""

    sides: Array
    """The sign that it has, or would take if it joined."""
    pull: Array
    """Minus the gradient of the quadratic that those signs give."""
    excess: Array
    """By how much it beats its penalty; -inf if it is active."""
    joining: Array
    """Whether that is by more than an error."""


def gradient_at(batch: LassoBatch, state: ActiveSet) -> Gradient:
    xp, coef, outside = batch.backend.xp, state.coef, state.signs == 0
    slope = times(state.residual, batch.columns.mT)
    if batch.l2 is not None:
        slope = slope - batch.l2 * coef
    leaning = slope if batch.bounds is None else xp.where(coef == 0, slope, coef)
    sides = xp.where(outside, xp.sign(leaning), state.signs)
    pull, excess = slope - batch.l1 * sides, xp.abs(slope) - batch.l1
    if batch.bounds is not None:
        excess = xp.where(coef == 0, excess, xp.abs(pull))
        rising = xp.where(coef == 0, slope, pull) > 0
        free = xp.where(rising, coef < batch.bounds[1], coef > batch.bounds[0])
        # One that is pressed against a bound is as far from joining as it is pressed hard.
        excess = xp.where(free, excess, -xp.abs(excess))
    # A copy of an active column shares its error, and must not join for that.
    error = xp.max(xp.where(outside, 0.0, xp.abs(pull)), axis=-1, keepdims=True)
    bar = state.rounding + xp.where(state.amplification > 0, 2 * error, 0.0)
    excess = xp.where(outside, excess, -xp.inf)
    return Gradient(sides, pull, excess, excess > bar)


def is_optimal(batch: LassoBatch, state: ActiveSet, gradient: Gradient, trusted: Array) -> Array:
    """Whether the gradient is 0 on the active columns, and within l1 on the others.

    That holds to the tolerance; or to rounding, if the amplification is not `trusted`.
    """
    xp, active = batch.backend.xp, (state.signs != 0) | gradient.joining
    gradient_norm, coef_norm = norms(xp.where(active, gradient.pull, 0.0)), norms(state.coef)
    # Close: the error is small, and cannot hide a column that should join.
    close = trusted & (gradient_norm * state.amplification <= batch.tolerance * coef_norm)
    largest_excess = xp.max(gradient.excess, axis=-1, keepdims=True)
    close = close & (largest_excess < -gradient_norm * xp.sqrt(state.amplification))
    # Where values repeat, as in dummies, the rounding of a long sum leans one way.
    terms = (
        4 * norms(batch.backend.cast(active, gradient_norm.dtype)) + 2 * batch.y.shape[-1] ** 0.5
    )
    floor = terms * _gradient_noise_floor(state, coef_norm)
    return close | (gradient_norm <= floor) | ~xp.isfinite(gradient_norm + floor)


def _gradient_noise_floor(state: ActiveSet, coef_norm: Array) -> Array:
    """Below this, steps do not lower an entry of the gradient.

    The gradient's rounding error causes a step, whose own rounding error moves the gradient again.
    That is at most the effect of rounding the coefficients, which is all that is left in an exact
    fit.
    """
    xp, eps = state.backend.xp, epsilon(coef_norm.dtype)
    rounding, most = state.rounding, eps * (1 + coef_norm)
    driven = xp.minimum(eps * state.amplification * rounding, most)
    return xp.where(norms(state.residual) <= most, most, xp.maximum(rounding, driven))
