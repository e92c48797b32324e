"""A ridge for every penalty at once, from the principal components of the covariance.

With `XᵀX / n = V diag(variances) Vᵀ`, the ridge is `V diag(1 / (variances + l2)) Vᵀ Xᵀy / n`.
"""

from functools import partial

from ..._backends import Array, Record, epsilon, kernel, updated
from ..._compress.moments import summation_noise
from ..._compress.pooling import Unions
from ..._compress.totals import column_noise
from ..._matrix.gram_schmidt import Accuracy, Orthogonal, Products, orthogonalize, principal_axes
from ..._objective.penalty import Objective
from .normal import about_zero
from .ridge import RidgeBasis


class Spectrum(Record):
    ridge: RidgeBasis
    error: Array
    """(..., 1, 1): the relative error of the penalised covariance, in any direction."""
    dropped_coef: Array
    """(..., p, k): the coefficients that the null directions would add at the least penalty."""
    unresolved: Array
    """(..., p, 1): the coefficients that rounding may add along directions that hold little else,
    for a y of unit size."""


class _Scaled(Record):
    """The columns `X * scale` have a penalty of `l2 / unit²` each, and variances that sum to 1."""

    scale: Array
    unit: Array
    cross: Array
    noise: Array


def spectrum(
    unions: Unions, objective: Objective, least: Array, multiplier: Array, tolerance: float
) -> Spectrum:
    """Of some training sets, for penalties from `least` up, times the `multiplier` of each set.

    Eigenvalues that are too small for the covariance to resolve are found from the folds' factors,
    unless even the lightest penalty outweighs their error.
    """
    scaled, axes = _components(unions, objective, least, multiplier, tolerance=tolerance)
    axes = orthogonalize(axes, partial(_products, unions, scaled, centred=objective.intercept))
    return _as_ridge(scaled, axes, least)


@kernel
def _components(
    unions: Unions, objective: Objective, least: Array, multiplier: Array, *, tolerance: float
) -> tuple[_Scaled, Orthogonal]:
    backend, moments = unions.backend, unions.moments
    xp, plain = backend.xp, moments if objective.intercept else about_zero(moments)
    spread, eps = xp.sqrt(plain.x_variance), epsilon(backend.widest_float)
    noise, constant = column_noise(moments.totals, spread, objective.intercept)
    scale = xp.where(constant, 0.0, 1 / objective.penalty.resolved(spread, constant).metric)
    scale = scale / xp.sqrt(multiplier)
    unit = backend.safe_divisor(backend.column_norms((spread * scale).mT))
    scale = scale / unit

    gram, accuracy = plain.covariance * scale * scale.mT, Accuracy(tolerance, 4 * eps)
    axes = principal_axes(gram, xp.full_like(unit, 16 * eps), xp.zeros_like(scale), accuracy)
    needed = _error(axes, least / unit / unit) > tolerance
    scaled = _Scaled(scale, unit, plain.cross * scale.mT, noise * scale)
    return scaled, updated(axes, weak=axes.weak & needed)


@kernel
def _products(unions: Unions, scaled: _Scaled, V: Array, mean: Array, *, centred: bool) -> Products:
    across, within = unions.products(V * scaled.scale.mT, centred)
    noise = unions.backend.full((1, 1), summation_noise(V.dtype, unions.factors.shape[-2]), V.dtype)
    return Products(across * scaled.scale.mT, within, mean @ V, noise)


def _error(axes: Orthogonal, l2: Array, ignored: Array | None = None) -> Array:
    xp, variances = axes.backend.xp, axes.lengths**2
    errors = axes.errors * variances / (variances + l2)
    errors = errors if ignored is None else xp.where(ignored, 0.0, errors)
    return xp.max(errors, axis=-1, keepdims=True)


@kernel
def _as_ridge(scaled: _Scaled, axes: Orthogonal, least: Array) -> Spectrum:
    """A null direction gets no coefficient: a light penalty would magnify its rounding."""
    backend, V, l2 = axes.backend, axes.directions, least / scaled.unit / scaled.unit
    xp, rounding = backend.xp, axes.accuracy.rounding
    null = (axes.lengths <= backend.column_norms(V * scaled.noise.mT)) & ~axes.weak
    shrink = 1 / xp.sqrt(axes.lengths**2 + l2)
    basis, rotated = V * shrink * scaled.scale.mT, (V.mT @ scaled.cross) * shrink.mT
    ridge = RidgeBasis(basis, xp.where(null.mT, 0.0, rotated), (shrink / scaled.unit).mT, least)
    unresolved = xp.where((axes.lengths <= 4 * rounding) & ~null, rounding * shrink, 0.0)
    dropped_coef = basis @ (rotated - ridge.rotated)
    return Spectrum(ridge, _error(axes, l2, null), dropped_coef, basis @ unresolved.mT)
