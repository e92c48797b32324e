"""Each way of calling the package, on tiny, medium and large data, beside scikit-learn."""

import functools
import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
from sklearn import linear_model, metrics

import anylinreg as alr
from anylinreg import sklearn as estimators

from .exact import TOL
from .harness import planted

SHAPES = [(150, 4), (7000, 23), (340_000, 71)]


def peers_of(X, y, weights=None):
    return {
        "LinearRegression": lambda: linear_model.LinearRegression().fit(X, y, weights).coef_,
        "Ridge": lambda: linear_model.Ridge(1e-10).fit(X, y, weights).coef_,
    }


def fits(bench, n, p, dtype):
    """Correlated columns that are off centre, as real ones are."""
    X, y, coef = planted(n, p, dtype, condition=30, offset=2.0)
    weights = np.tile(np.random.default_rng(0).uniform(0.5, 2, n // 2), 2).astype(dtype)
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(p)])
    compare = functools.partial(bench.compare, right=coef, tol=TOL[dtype])
    size = f"{n:,} × {p} {dtype}"
    inputs = {
        "C order": X,
        "Fortran order": np.asfortranarray(X),
        "pandas": frame,
        "Polars": pl.DataFrame(frame),
    }
    for name, data in inputs.items():
        compare(f"{size}, {name}", lambda data=data: alr.fit(data, y).coef, peers_of(data, y))
    compare(
        f"{size}, weights", lambda: alr.fit(X, y, weights=weights).coef, peers_of(X, y, weights)
    )
    compare(
        f"{size}, estimator", lambda: estimators.LinearRegression().fit(X, y).coef_, peers_of(X, y)
    )
    for library in ("torch", "jax"):
        with bench.on(library, dtype) as move:
            data = move(X), move(y)
            compare(f"{size}, {library}", lambda data=data: alr.fit(*data).coef, peers_of(X, y))


def uses(bench, n, p):
    X, y, coef = planted(n, p)
    model, peer, right = alr.fit(X, y), linear_model.LinearRegression().fit(X, y), X @ coef + 3
    compare, size = functools.partial(bench.compare, tol=1e-11), f"{n:,} × {p} float64"
    compare(
        f"{size}, predict",
        lambda: model.predict(X),
        {"predict": lambda: peer.predict(X)},
        right=right,
        floor=lambda: X @ coef,
    )
    compare(
        f"{size}, score",
        lambda: model.score(X, y),
        {"score": lambda: peer.score(X, y)},
        right=peer.score(X, y),
    )
    for ours, theirs in ((alr.mse, metrics.mean_squared_error), (alr.r2, metrics.r2_score)):
        peers = {theirs.__name__: functools.partial(theirs, y, right)}
        compare(
            f"{n:,} rows, {ours.__name__}",
            functools.partial(ours, y, right),
            peers,
            right=theirs(y, right),
        )


def other_backends(bench):
    """Every other feature on torch and JAX. The floor is the same call on NumPy."""
    X, y, _ = planted(120_000, 17, condition=30, offset=2.0)
    labels = np.arange(len(y)) % 701
    calls = {
        "predict": lambda X, y: alr.LinearModel(X[0, :], 1).predict(X),
        "descent": lambda X, y: alr.fit(X, y, solver=alr.GradientDescent()).coef,
        "lasso": lambda X, y: alr.fit(X, y, l1=0.01).coef,
        "Huber": lambda X, y: alr.fit(X, y, loss=alr.Huber()).coef,
        "quantile": lambda X, y: alr.fit(X, y, loss=alr.Quantile(0.8)).coef,
        "fit_cv": lambda X, y: alr.fit_cv(X, y).errors,
        "fit_groups": lambda X, y: alr.fit_groups(X, y, labels)[1].coef,
        "fit_rolling": lambda X, y: alr.fit_rolling(X[:, :3], y, 90).coef[89:],
        "HC3": lambda X, y: alr.infer(alr.fit(X, y), X, y, cov="HC3").stderr,
    }
    for (name, call), library in itertools.product(calls.items(), ("torch", "jax")):
        if bench.wants(name := f"120,000 × 17 float64, {library}, {name}"):
            with bench.on(library) as move:
                ours, on_numpy = (
                    functools.partial(call, move(X), move(y)),
                    functools.partial(call, X, y),
                )
                bench.compare(name, ours, {}, right=on_numpy(), tol=1e-7, floor=on_numpy)


def growth(bench):
    for n in (700_000, 7_000_000):
        if bench.wants(name := f"growth, {n:,} × 37 float64"):
            X, y, coef = planted(n, 37, condition=30, offset=2.0)
            bench.compare(
                name,
                lambda X=X, y=y: alr.fit(X, y).coef,
                {},
                right=coef,
                tol=1e-11,
                floor=lambda X=X: X.T @ X,
            )


def importing(module):
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"]).returncode


def run(bench):
    other_backends(bench)
    if not bench.cpu:
        return
    for (n, p), dtype in itertools.product(SHAPES, TOL):
        fits(bench, n, p, dtype)
    for n, p in SHAPES:
        uses(bench, n, p)
    growth(bench)
    peers = {"sklearn.linear_model": importing("sklearn.linear_model")}
    bench.compare(
        "import", importing("anylinreg"), peers, right=float, tol=0, floor=importing("numpy")
    )
