"""Take the effects of categories out of X and y. What is left has the coefficients that a fit with
their dummies would, by the theorem of Frisch, Waugh and Lovell."""

import operator
from typing import NamedTuple

import numpy as np

from .._backends import NUMPY, Array, Backend, backend_of, epsilon, kernel, updated
from .._errors import NO_ROWS, ConvergenceWarning, require_memory, warn
from .._inputs.absorb import Given
from .._inputs.labels import Labels, factorize, with_nulls
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem
from .._matrix.elementary import joined
from .._matrix.matrix import Dense
from .._matrix.precision import Pair, two_sum
from .._matrix.rows import Arrays, Block, Rows
from .._tolerances import LEVELS_ERROR, NOISE_ROUNDINGS, SAMPLE_ROWS
from .levels import Levels
from .singletons import singletons


class Within(NamedTuple):
    """The residuals of X and y on the dummies, and what was taken out."""

    rows: Rows
    labels: list[Labels]
    levels: Levels
    tables: list[Array]
    """For each category, its effects on the columns of X and then of y."""
    means: Pair
    """Likewise side by side."""
    spread: Array
    """Of X, before. It is 1 for a constant column."""
    singletons: np.ndarray
    y_spread: Array
    """Over the rows that are not singletons."""


def demeaned(problem: Problem, given: list[Given]) -> Within:
    rows, labels = _with_labels(problem.rows, given)
    backend, p = rows.backend, rows.sizes[1]
    remedy = "Absorb the categories that make X so wide too, or use fewer columns."
    require_memory(backend, 16 * rows.values, f"Absorbing effects from {p:,} columns", remedy)
    with rows.sharing():
        Z, weights, shift, mean, squares = _centred(rows)
        if not np.isfinite(backend.to_host(squares)).all():
            raise_bad_values(rows, problem.layout)
        on_host = backend.to_host(weights)[:, 0].astype(np.float64, copy=False)
        if not on_host.any():
            raise ValueError(NO_ROWS)
        codes, counts = [each.codes for each in labels], [len(each.values) for each in labels]
        levels = Levels(codes, counts, on_host, _solving_backend(backend))
        raw = backend.map(
            lambda each: backend.sum_by_label(Z, weights, each.codes, len(each.values)), labels
        )
        centre, sizes = backend.to_host(mean), np.sqrt(backend.to_host(squares) * on_host.sum())
        sums = [
            backend.to_host(s) - total[:, None] * centre
            for s, total in zip(raw, levels.totals, strict=True)
        ]
        tables, converged = levels.solve(
            sums, max(LEVELS_ERROR, 8 * epsilon(backend.widest_float)) * sizes
        )
        if not converged:
            warn(
                "The absorbed effects did not converge. Their levels may be linked by weights "
                "near 0.",
                ConvergenceWarning,
            )
        alone = singletons(codes, counts, on_host > 0)
        y_spread = _spread(
            Z[:, p:], weights, backend.from_host(~alone[:, None], backend.widest_float)
        )
        tables = [backend.from_host(table, backend.widest_float) for table in tables]
        Z, left = _without_effects(Z, weights, mean, tables, labels)

    # What is left of a column is judged against its size before.
    spread = np.sqrt(np.maximum(backend.to_host(squares) - centre**2, 0))[:, :p]
    stored = np.multiply(
        rows.X.rounding, np.hypot(spread, (backend.to_host(shift) + centre)[:, :p])
    )
    noise = (
        stored
        + max(
            NOISE_ROUNDINGS * epsilon(backend.widest_float), 10 * LEVELS_ERROR * bool(levels.minors)
        )
        * spread
    )
    left = np.sqrt(backend.to_host(left) / on_host.sum())[:, :p]
    explained = left <= 2 * noise
    rounding = np.where(explained, 1.0, noise / NUMPY.safe_divisor(left) / NOISE_ROUNDINGS)
    X = Z[:, :p] * backend.from_host(~explained, Z.dtype) if explained.any() else Z[:, :p]
    residuals = updated(
        rows, X=Dense(X, tuple(rounding[0].tolist())), y=Dense(Z[:, p:]), drop_missing=False
    )
    if rows.drop_missing:  # the weights now leave those rows out
        residuals = updated(residuals, weights=weights * rows.weight_unit)
    spread = backend.from_host(np.where(spread > stored, spread, 1.0), backend.widest_float)
    return Within(residuals, labels, levels, tables, two_sum(shift, mean), spread, alone, y_spread)


def _solving_backend(backend: Backend) -> Backend:
    """That of the data, if it has the sparse products and the float64 that the levels need."""
    return backend if backend.fits_sparse and backend.widest_float != backend.xp.float32 else NUMPY


def _with_labels(rows: Rows, given: list[Given]) -> tuple[Rows, list[Labels]]:
    """Where missing values are dropped, so are the rows without a label."""
    backend, n, index = rows.backend, rows.sizes[0], rows.X.index
    names = [f"absorb {each.name!r}" for each in given]
    if not rows.drop_missing:
        return rows, [
            factorize(each.labels, name, rows, index)
            for each, name in zip(given, names, strict=True)
        ]
    labels, nulls = zip(
        *(with_nulls(each.labels, name, n, index) for each, name in zip(given, names, strict=True)),
        strict=True,
    )
    labelled = backend.from_host(~np.any(nulls, axis=0)[:, None], backend.widest_float)
    return rows.keeping(labelled), list(labels)


@kernel
def _centred(rows: Rows) -> Arrays:
    """X and y side by side from a shift, and the weights. Then the shift, and from there the means
    and the mean squares."""
    backend, sample = rows.backend, rows.sample(SAMPLE_ROWS)
    first = backend.xp.argmax(sample.weights_or_ones(), axis=-2)  # exact for a constant column
    shifts = backend.take_rows(sample.X, first), backend.take_rows(sample.y, first)
    Z, weights = rows.map(_side_by_side, shifts, rows.blocking(tall=False))
    shares = weights / backend.safe_divisor(backend.xp.sum(weights))
    squares = backend.column_dots(
        Z, Z if rows.weights is None and not rows.drop_missing else Z * weights
    )
    return (
        Z,
        weights,
        joined(shifts, -1),
        backend.inner(shares, Z),
        squares / backend.safe_divisor(backend.xp.sum(weights)),
    )


def _side_by_side(block: Block) -> Pair:
    return joined(block[:2], -1), block.weights_or_ones()


def _spread(y: Array, weights: Array, kept: Array) -> Array:
    """Of the kept rows about their mean, but over the weight of all, as the residuals are."""
    backend, own = backend_of(y), weights * kept
    y = y - backend.inner(own, y) / backend.safe_divisor(backend.xp.sum(own))
    return (backend.inner(own, y * y) / backend.xp.sum(weights)) ** 0.5


def _without_effects(
    Z: Array, weights: Array, mean: Array, tables: list[Array], labels: list[Labels]
) -> Pair:
    """The residuals, and the weighted sums of their squares."""
    backend, tables = backend_of(Z), [tables[0] + mean, *tables[1:]]

    def on_block(Z: Array, *codes: Array) -> Array:
        for table, code in zip(tables, codes, strict=True):
            Z = Z - backend.take_rows(table, code[:, 0])
        return Z

    codes = [backend.from_host(each.codes[:, None]) for each in labels]
    rows = max(1, backend.block_bytes // (32 * Z.shape[-1]))
    Z = backend.map_rows(on_block, [Z, *codes], rows)
    return Z, backend.fold_rows(
        lambda Z, w: backend.inner(w, Z * Z), operator.add, [Z, weights], rows
    )
