"""Right answers that owe nothing to the package: exact rational arithmetic, and test data."""

import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"
rational = np.vectorize(
    lambda value: Fraction(value.item() if hasattr(value, "item") else value), otypes=[object]
)


def exact(X, y, weights=None, *, intercept=True, l2=0.0, metric=None):
    """The minimiser of the documented objective for one target, rounded once at the end.

    A tiny `l2`, such as 1e-200, gives the minimum-norm solution of exactly dependent columns.
    """
    n = len(y)
    (data, unit), (w, _) = (
        _integers(np.column_stack([rational(np.asarray(X).reshape(n, -1)), rational(y)])),
        _integers(rational(np.ones(n) if weights is None else weights)),
    )
    total, p = w.sum(), data.shape[1] - 1
    mean = w @ data * Fraction(bool(intercept), total * unit)
    moments = (data.T * w) @ data * Fraction(1, total * unit**2) - np.outer(mean, mean)
    moments[range(p), range(p)] += (
        Fraction(float(l2)) * rational(np.ones(p) if metric is None else metric) ** 2
    )
    coef = _solve(_integers(moments[:p])[0])
    return coef.astype(float), float(mean[p] - mean[:p] @ coef)


def exact_two_stage(X, y, endogenous, Z):
    """The coefficients of two-stage least squares with an intercept."""
    p, columns = X.shape[1], rational(np.column_stack([X, Z, y]))
    centred = _integers(columns - columns.sum(axis=0) / len(y))[0]
    moments = centred.T @ centred
    given = [j for j in range(len(moments) - 1) if j not in endogenous]
    first = [_solve(moments[np.ix_(given, [*given, j])]) for j in range(p)]
    return _solve(_integers(np.array(first) @ moments[np.ix_(given, [*range(p), -1])])[0]).astype(
        float
    )


def _integers(fractions):
    """Whole numbers, and their common denominator."""
    unit = math.lcm(*(value.denominator for value in fractions.flat))
    return np.vectorize(int, otypes=[object])(fractions * unit), unit


def _solve(A):
    """Bareiss's elimination of [A | b], in which every division is exact."""
    previous, p = 1, len(A)
    for j in range(p):
        row, pivot = A[j, j + 1 :].copy(), A[j, j]
        A[:, j + 1 :] = (A[:, j + 1 :] * pivot - np.outer(A[:, j], row)) // previous
        A[j, j + 1 :], previous = row, pivot
    return np.array([Fraction(value, previous) for value in A[:, p]], dtype=object)


def normwise(coef, right, X):
    """The error of coefficients, with columns scaled to unit spread."""
    spread = np.std(np.reshape(X, (len(X), -1)), axis=0)
    return np.linalg.norm((coef - right) * spread) / np.linalg.norm(right * spread)


def problem(n=60, p=4, k=None, seed=0, batch=()):
    """Well-conditioned columns in mixed units, off centre, and noisy targets."""
    rng = np.random.default_rng(seed)
    scale = np.resize([1.0, 10.0, 0.1, 3.0], p)
    X = (rng.normal(size=(*batch, n, p)) + rng.normal(size=p)) * scale
    y = (
        X @ (rng.normal(size=(*batch, p, k or 1)) / scale[:, None])
        + 5
        + rng.normal(size=(*batch, n, k or 1))
    )
    return X, y if k else y[..., 0]


def conditioned(condition, n=200, p=6, noise=1.0, seed=0):
    """Columns with this condition number, and a residual orthogonal to them: the hard case."""
    rng = np.random.default_rng(seed)
    U = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, p + 1))]))[0][:, 1:] * n**0.5
    V = np.linalg.qr(rng.normal(size=(p, p)))[0]
    X = U[:, :p] * np.geomspace(1, 1 / condition, p) @ V
    y = X @ rng.normal(size=p) + noise * U[:, p] + 2
    return (X + rng.normal(size=p)) * 2.0 ** rng.integers(-8, 8, p), y


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the reference data {name} is not beside this checkout")
    return SHARED / name


def table(name, **options):
    return pytest.importorskip("pandas").read_csv(shared(f"tables/{name}.csv"), **options)


NIST = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{i}" for i in range(1, 6)),
]


def nist(name):
    """X, y, whether there is an intercept, and the certified values."""
    data = json.loads(shared("nist/strd.json").read_text())[name]
    X, model = np.array(data["x"], dtype=float).T, data["model"]
    if model["kind"] == "polynomial":
        X = np.column_stack([X[:, 0] ** power for power in range(1, model["degree"] + 1)])
    return X, np.array(data["y"], dtype=float), model["intercept"], data["certified"]


def digits(estimate, certified):
    """The correct digits of the worst entry."""
    return -np.log10(
        max(1e-15, np.abs(np.asarray(estimate) / np.array(certified, dtype=float) - 1).max())
    )


def parameters(model, intercept=True):
    model = model.to(np)
    return np.r_[[model.intercept] if intercept else [], model.coef]
