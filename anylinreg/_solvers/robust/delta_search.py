"""Find the Huber delta whose own fit calls for that same delta.

The error `wanted - delta` is piecewise linear in delta, and so is the fitted line. Ties in y can
make its slope near 0, or steep, and setting delta to the wanted one then crawls, or swings for
ever. Secants inside a bracket do neither.
"""

from ..._backends import Array, Record, backend_of
from ..._compress.totals import Line
from ..._matrix.elementary import within
from .newton import advance

_GROWTH = 3
"""A stride is at most this power of the last. A leap could pass over the nearest root."""
_LONGEST = 100.0
"""The largest stride. After a longer one, the line would be many deltas from its place."""
_STALE = 1e-3
"""A bracket this narrow, relative to the error, has an end whose sign was misjudged."""


class Bracket(Record):
    """The last trial, and the deltas known to lie below and above the root."""

    delta: Array
    error: Array
    line: Line
    low: Array
    high: Array


def start_search(line: Line) -> Bracket:
    """A search with no trial yet, which a delta of 0 stands for."""
    xp = backend_of(line[1]).xp
    zero = xp.zeros_like(line[1])
    return Bracket(zero, zero, line, zero, zero + xp.inf)


def next_trial(
    last: Bracket, delta: Array, wanted: Array, line: Line, floor: Array
) -> tuple[Bracket, Array, Line]:
    """Record that the fit at `delta` is `line`. Returns the next delta, and a guess at its line."""
    backend = backend_of(delta)
    xp = backend.xp
    error, begun = wanted - delta, last.delta > 0
    stale = last.high - last.low < _STALE * xp.abs(error)
    low = xp.where(error > 0, delta, xp.where(stale, 0.0, last.low))
    high = xp.where(error < 0, delta, xp.where(stale, xp.inf, last.high))

    run = backend.safe_divisor(delta - last.delta)
    fall = (last.error - error) / run
    # Where the error does not fall, the root is far off on the side that it points to.
    secant = delta + error * xp.where(fall > 0, 1 / fall, xp.inf)
    stride = xp.maximum(_ratio(delta, last.delta) ** _GROWTH, _ratio(delta, wanted))
    stride = xp.clip(stride, None, _LONGEST)
    trial = within(secant, delta / stride, delta * stride)
    trial = xp.where(begun & (error != 0), xp.maximum(trial, floor), wanted)
    outside = (trial < low) | (trial > high)
    trial = xp.where(outside, xp.sqrt(low) * xp.sqrt(high), trial)

    change = line[0] - last.line[0], line[1] - last.line[1]
    guess = advance(line, change, xp.where(begun, (trial - delta) / run, 0.0))
    return Bracket(delta, error, line, low, high), trial, guess


def _ratio(a: Array, b: Array) -> Array:
    """The larger over the smaller."""
    return backend_of(a).xp.maximum(a / b, b / a)
