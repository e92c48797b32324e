"""Each way of calling the package, on tiny, medium and large data, beside scikit-learn."""

import functools
import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
from array_api_compat import array_namespace
from sklearn import linear_model, metrics

import anylinreg as alr

from .exact import TOL, sklearn_peers
from .harness import planted

SHAPES = [(150, 4), (7000, 23), (340_000, 71)]


def fits(bench, n, p, dtype):
    """Correlated columns that are off centre, as real ones are."""
    X, y, coef = planted(n, p, dtype, condition=30, offset=2.0)
    weights = np.tile(np.random.default_rng(0).uniform(0.5, 2, n // 2), 2).astype(dtype)
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(p)])
    compare = functools.partial(bench.compare, right=coef, tol=TOL[dtype])
    name = f"{n:,} × {p} {dtype}, off centre, correlated"

    def fit(X, y, weights=None):
        return alr.fit(X, y, weights=weights).coef

    compare(name, bench.everywhere(fit, X, y), sklearn_peers(X, y))
    compare(f"{name}, weights", lambda: fit(X, y, weights), sklearn_peers(X, y, weights))
    for interface, data in {"pandas": frame, "Polars": pl.DataFrame(frame)}.items():
        compare(name, {interface: functools.partial(fit, data, y)}, sklearn_peers(data, y))


def predict(model, moved, X):
    """The model goes to each library once."""
    if type(X) not in moved:
        moved[type(X)] = model.to(array_namespace(X))
    return moved[type(X)].predict(X)


def uses(bench, n, p):
    X, y, coef = planted(n, p)
    model, peer, right = alr.fit(X, y), linear_model.LinearRegression().fit(X, y), X @ coef + 3
    compare, size = functools.partial(bench.compare, tol=1e-11), f"{n:,} × {p} float64"
    compare(
        f"{size}, predict",
        bench.everywhere(functools.partial(predict, model, {}), X),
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


def importing(module):
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"]).returncode


def run(bench):
    if not bench.cpu:
        return
    bench.feature = "Least squares"
    for (n, p), dtype in itertools.product(SHAPES, TOL):
        fits(bench, n, p, dtype)
    bench.feature = "Predictions and scores"
    for n, p in SHAPES:
        uses(bench, n, p)
    bench.feature, peers = "Import", {"sklearn.linear_model": importing("sklearn.linear_model")}
    bench.compare(
        "import", importing("anylinreg"), peers, right=float, tol=0, floor=importing("numpy")
    )
