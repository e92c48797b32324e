"""Iterative refinement: repair coefficients from their true residual, reusing the factor.

At the solution, Xᵀr cancels to nothing, so its rounding is what limits accuracy. Each operand
is therefore cut into slices on power-of-two grids, coarse enough that an ordinary matrix
product of the leading slices is exact.
"""

import math

from .._backends import Array, Backend, backend_of, kernel, record
from .._core.compressed import Compressed, best_intercept
from .._core.moments import summation_noise
from .._core.options import Options
from .._core.precision import (
    accurate_sum,
    root,
    sliced_product,
    slices,
    snap,
    two_product,
    two_sum,
)
from .._core.rows import Block, Plan, Rows
from .inverse import Inverse
from .small import SmallProblem


@record
class Estimate:
    """A solution in the widest float."""

    coef: Array
    intercept: Array
    residual: Array
    """(..., 1, k): the root mean square of the residuals of the unpenalised fit."""
    rough: Array
    """(..., 1, k): whether the coefficients may be further off than the tolerance."""
    needs: Array
    """(..., 1, k): by what factor the products of a refinement must beat ordinary ones."""

    @property
    def backend(self) -> Backend:
        return backend_of(self.coef)


def tolerance(single: bool) -> float:
    """The normwise error that estimates must stay below: a margin under the promised one."""
    return 5e-5 if single else 4e-12


def coef_size(problem: SmallProblem, coef: Array) -> tuple[Array, Array]:
    """The norms of y, and of the coefficients of columns with unit spread."""
    backend = problem.backend
    y_size = problem.y_size()
    return y_size, backend.column_norms(coef * problem.spread.mT) + backend.eps(coef.dtype) * y_size


@kernel
def first_estimate(
    compressed: Compressed,
    problem: SmallProblem,
    inverse: Inverse,
    options: Options,
    *,
    polish: bool,
) -> Estimate:
    """The solution of the small problem, judged by first-order perturbation theory.

    With `polish` it is rough unless each number in it has all but its last digits.
    """
    backend = compressed.backend
    xp = backend.xp
    coef = inverse.coef(options.l2)
    intercept = best_intercept(compressed, coef, options.intercept)
    y_size, size = coef_size(problem, coef)
    residual = xp.hypot(problem.leftover, backend.column_norms(problem.y - problem.X @ coef))
    allowed = tolerance(compressed.single) * size
    cancellation = backend.eps(backend.wide) * inverse.amplification
    rough = inverse.error * (size + residual / 8) + cancellation * residual > allowed
    if polish:
        blur = cancellation / 3e-14 * y_size
        rough = rough | xp.any(blur > xp.abs(coef * problem.spread.mT), axis=-2, keepdims=True)
        rough = rough | (y_size > 30 * residual)
        if options.intercept:
            rough = rough | (
                xp.abs(compressed.y_mean[0])
                + xp.abs(compressed.x_mean[0]) @ xp.abs(coef)
                + y_size / 8
                > 100 / inverse.amplification * xp.abs(intercept)
            )
    needs = (
        cancellation * (residual + size / xp.sqrt(inverse.amplification)) / backend.nonzero(allowed)
    )
    return Estimate(coef, intercept, residual, rough, needs)


def refine(
    rows: Rows,
    compressed: Compressed,
    problem: SmallProblem,
    inverse: Inverse,
    options: Options,
    estimate: Estimate,
    polish: bool,
) -> Estimate:
    """Refine while the estimate is rough."""
    backend = rows.backend
    if not backend.maybe(estimate.rough):
        return estimate
    parts = max(_parts(rows, backend.read(estimate.needs)), 1 + polish)

    def step(estimate: Estimate) -> Estimate:
        return _step(rows, compressed, problem, inverse, options, estimate, parts=parts)

    return backend.loop(lambda e: e.rough, step, estimate, 4)


def _plan(rows: Rows) -> tuple[Plan, int]:
    """Blocks small enough for their slices to stay in cache, and the bits of a slice."""
    backend = rows.backend
    plan = rows.plan(backend.wide, shrink=2, leaves=True)
    n, p, _ = rows.sizes
    # Leave room for one leaf to hold the whole sum. float32 can spare that for a few leaves only.
    room = min(n, 8 * plan.leaf_rows) if backend.wide == backend.xp.float32 else n
    return plan, max(3, int(-math.log2(backend.eps(backend.wide) * max(room, p)) / 2))


def _parts(rows: Rows, needs: Array | None) -> int:
    """How many slices to cut each operand into."""
    backend = rows.backend
    plan, bits = _plan(rows)
    if needs is None:
        return 1 if rows.dtype != backend.wide else 3 if bits > 6 else 4
    most = float(needs[needs < math.inf].max(initial=0))
    if most * summation_noise(backend, backend.wide, plan.leaf_rows) <= backend.eps(backend.wide):
        return 1
    return min(4, 1 + math.ceil(math.log2(max(most, 2)) / bits))


@kernel
def _step(
    rows: Rows,
    compressed: Compressed,
    problem: SmallProblem,
    inverse: Inverse,
    options: Options,
    estimate: Estimate,
    *,
    parts: int,
) -> Estimate:
    """One Newton step from the gradient on the rows."""
    backend = rows.backend
    xp = backend.xp
    y_size, size = coef_size(problem, estimate.coef)
    unit = backend.power_of_two(y_size)
    coef = estimate.coef / unit  # from here on, y is in this unit
    # A residual far below y is known only roughly, from a difference of squares.
    residual_size = (estimate.residual + 16 * math.sqrt(backend.eps(coef.dtype)) * y_size) / unit
    slope, square, intercept, centre = _gradient(
        rows, compressed, problem, coef, residual_size, unit, options.intercept, parts
    )
    if options.l2 is not None:
        slope = slope - options.l2 * inverse.metric.mT * (inverse.metric.mT * coef)
    change = inverse.apply(slope, options.l2)
    moved = backend.column_norms(change * problem.spread.mT) * unit
    usable = xp.isfinite(moved) & (inverse.error < 0.5)
    residual = root(backend, square - backend.column_dots(slope, change))
    return Estimate(
        xp.where(usable, (coef + change) * unit, estimate.coef),
        xp.where(usable, (intercept - centre @ change) * unit, estimate.intercept),
        xp.where(usable, residual * unit, estimate.residual),
        usable & (inverse.error * moved > tolerance(compressed.single) / 8 * size),
        estimate.needs,
    )


def _gradient(
    rows: Rows,
    compressed: Compressed,
    problem: SmallProblem,
    coef: Array,
    residual_size: Array,
    unit: Array,
    centred: bool,
    parts: int,
) -> tuple[Array, Array, Array, Array]:
    """At `coef` and its best intercept: the means of x r and r², that intercept, and the centre."""
    backend = rows.backend
    xp, wide = backend.xp, backend.wide
    plan, bits = _plan(rows) if parts > 1 else (rows.plan(wide, leaves=True), 0)
    # Snapping to `first * u` leaves a multiple of u / 2**(bits - 1), for a power of two u.
    first = 3 * 2.0**-bits / backend.eps(wide)

    def grids(size: Array) -> list[Array]:
        return [size * (first * 2.0 ** (-bits * i)) for i in range(parts - 1)]

    # X is measured from a shift near its mean that lies on its grid, which is exact.
    (x_mean, x_low), (y_mean, y_low) = (
        mean if centred else (xp.zeros_like(mean[0]),) * 2
        for mean in (compressed.x_mean, compressed.y_mean)
    )
    x_large, y_large = rows.large_integers
    x_unit = backend.power_of_two(problem.spread + xp.abs(x_mean) * (0 if x_large else 8 / first))
    x_grids = grids(x_unit)
    shift = x_mean if x_large or parts == 1 else snap(x_mean, x_grids[0])
    offset = (x_mean - shift) + x_low
    origins = shift if x_large or parts == 1 else None, y_mean if y_large else None
    y_origin = y_mean / unit if y_large else xp.zeros_like(y_mean)
    level = (y_mean / unit - y_origin) + (y_low / unit - offset @ coef)

    fit_unit = backend.power_of_two(x_unit @ xp.abs(coef))
    coef_slices, coef_tails = slices(coef, grids(fit_unit / x_unit.mT))
    if parts > 1:
        to_grid, from_grid = (x_grids[0], None) if x_large else (x_grids[0] - shift, shift)
    if rows.weight_unit is not None:
        residual_size = residual_size * (
            compressed.weight / rows.weight_unit / backend.nonzero(compressed.count[0])
        )
    residual_grids = grids(backend.power_of_two(residual_size))

    def sums(block: Block) -> tuple[Array, ...]:
        X, y, weights = block
        x_slices = [X]
        if parts > 1:
            leading = backend.subtract_row(X, -to_grid) - x_grids[0]
            rest = X - (leading if from_grid is None else backend.subtract_row(leading, -from_grid))
            x_slices = [leading, *slices(rest, x_grids[1:])[0]]
        *exact, last = sliced_product(backend.times, x_slices, coef_slices, coef_tails)
        if parts == 1:
            residual = high = (y / unit - level) - last
            r_slices = r_tails = [residual if weights is None else residual * weights]
        else:
            high, low = two_sum(y / unit, -level)
            for term in (*exact, last):
                high, error = two_sum(high, -term)
                low = low + error
            residual = high + low
            if weights is not None:
                high, error = two_product(backend, high, weights)
                low = low * weights + error
            r_slices, r_tails = slices(high, residual_grids)
            r_slices, r_tails = [*r_slices[:-1], None], [tail + low for tail in r_tails]
        ones = backend.full((*y.shape[:-1], 1), 1.0, wide)
        return (
            backend.inner(ones, ones if weights is None else weights),
            backend.column_dots(residual, r_tails[0]),
            *(backend.inner(ones, piece) for piece in (*r_slices[: parts - 1], r_tails[-1])),
            *sliced_product(lambda x, r: backend.inner(r, x).mT, x_slices, r_slices, r_tails),
        )

    weight, square, *terms = rows.total(sums, wide, plan, origins, exact=parts > 1)
    weight = backend.nonzero(weight)
    mean, slope = (sum(some[1:], some[0]) / weight for some in (terms[:parts], terms[parts:]))
    if not centred:
        return slope, square / weight, xp.zeros_like(mean), shift
    high, low = two_product(backend, shift.mT, coef)
    high, rest = accurate_sum(backend, high, -2)
    intercept = ((y_origin - high) + level) + (mean - rest - xp.sum(low, axis=-2, keepdims=True))
    return slope - offset.mT * mean, square / weight - mean * mean, intercept, x_mean
