"""Least squares and ridge, on dense and sparse X."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge

import anylinreg as alr

from .data import tables
from .harness import error_of_fit, with_tolerances
from .synthetic import planted

ACTIVATIONS = "MiniLM", "distilgpt2's middle layer", "distilgpt2's last layer"
ON_EVERY_LIBRARY = "King County squared", "distilgpt2's middle layer"


def coef_of(estimator, X, y, **options):
    return estimator(**options).fit(X, y).coef_.T


def least_squares_peers(X, y):
    peers = {"LinearRegression": partial(coef_of, LinearRegression, X, y)}
    peers["LinearRegression, tol=1e-12"] = partial(peers["LinearRegression"], tol=1e-12)
    peers = peers if np.size(X) < 10**7 else {}  # it is many times slower than the others there
    peers["Ridge, alpha=1e-10"] = partial(coef_of, Ridge, X, y, alpha=1e-10)
    if find_spec("sklearnex"):
        from sklearnex.linear_model import LinearRegression as Intel

        peers["intelex"] = partial(coef_of, Intel, X, y)
    if np.size(X) < 10**5:
        peers["statsmodels"] = lambda: sm.OLS(y, sm.add_constant(X)).fit().params[1:]
    return peers


def by_svd(X, y):
    """On columns of unit spread, so that its cutoff spares the narrow ones."""
    unit = np.where((spread := X.astype(float).std(axis=0)) > 0, spread, 1)
    tol = 1e-7 if X.itemsize == 4 else 1e-11
    return coef_of(LinearRegression, X / unit, y.astype(float), tol=tol) / unit


def lstsq(xp, X, y):
    return xp.linalg.lstsq(X - X.mean(0), (y - y.mean())[:, None])[0]


def normal_equations(xp, X, y):
    X = X - X.mean(0)
    return xp.linalg.solve(X.T @ X + xp.diag(xp.ones_like(X[0])), X.T @ (y - y.mean()))


def least_squares(bench):
    names = "diabetes", "King County", "King County squared", *ACTIVATIONS
    for title, X, y in tables(bench, "least squares", *names):
        checks = {"right": error_of_fit(X, by_svd(X, y)), "tol": 1e-3}
        ours = {"numpy": lambda X=X, y=y: alr.fit(X, y).coef}
        if "King County," in title:
            ours["estimator"] = partial(coef_of, alr.sklearn.LinearRegression, X, y)
            for name, frame in {"pandas": pd.DataFrame(X), "Polars": pl.DataFrame(X)}.items():
                ours[name] = lambda frame=frame, y=y: alr.fit(frame, y).coef
        if bench.cpu:
            bench.compare(
                title, ours, least_squares_peers(X, y), **checks, floor=lambda X=X: X.T @ X
            )
        if any(name in title for name in ON_EVERY_LIBRARY):
            bench.on_each_library(title, lambda X, y: alr.fit(X, y).coef, lstsq, X, y, **checks)


def tall(bench, n, p, dtype, condition, everywhere=False):
    kind = "correlated" if condition > 1 else "independent"
    if bench.wants(title := f"least squares, simulated, {n:,} × {p} {dtype}, {kind}"):
        X, y, coef = planted(n, p, dtype, condition=condition, offset=2.0)
        checks = {"right": coef, "tol": 1e-4 if X.itemsize == 4 else 1e-11}
        if everywhere:
            bench.on_each_library(title, lambda X, y: alr.fit(X, y).coef, lstsq, X, y, **checks)
        else:
            ours, peers = lambda: alr.fit(X, y).coef, least_squares_peers(X, y)
            bench.compare(title, ours, peers, **checks, floor=lambda: X.T @ X)


def ridge(bench):
    names = "diabetes", "digits", "King County", "King County squared", *ACTIVATIONS
    for title, X, y in tables(bench, "ridge", *names, "four layers of distilgpt2"):
        checks = {"right": error_of_fit(X, coef_of(Ridge, X.astype(float), y, solver="svd"))}
        checks["tol"] = 1e-4

        def ours(X, y):
            return alr.fit(X, y, l2=1 / len(y)).coef

        peers = {"Ridge": partial(coef_of, Ridge, X, y)}
        if X.itemsize == 4:
            peers["Ridge, float64"] = lambda X=X, y=y: coef_of(Ridge, X.astype(float), y)
        ways = {
            "numpy": partial(ours, X, y),
            "estimator": partial(coef_of, alr.sklearn.Ridge, X, y),
        }
        if bench.cpu:
            bench.compare(title, ways, peers, **checks)
        if any(name in title for name in ON_EVERY_LIBRARY):
            bench.on_each_library(title, ours, normal_equations, X, y, **checks)


def on_sparse(bench):
    for kind in (Ridge, LinearRegression):
        for title, X, y in tables(bench, kind.__name__, "King County one-hot", "TF-IDF"):
            peer = partial(coef_of, kind, sparse.csr_matrix(X), y)
            bench.compare(
                title,
                partial(coef_of, getattr(alr.sklearn, kind.__name__), X, y),
                with_tolerances(kind.__name__, peer),
                right=error_of_fit(X, peer(tol=1e-12)),
                tol=1e-4,
            )


def run(bench):
    bench.feature = "Least squares"
    least_squares(bench)
    if bench.cpu:
        tall(bench, 900_000, 110, "float64", 30)
        tall(bench, 900_000, 110, "float32", 30)
        tall(bench, 4_000_000, 12, "float64", 1)
    tall(bench, *((200_000, 100) if bench.cpu else (10**7, 256)), "float32", 1, everywhere=True)
    bench.feature = "Ridge"
    ridge(bench)
    bench.feature = "Sparse matrices"
    on_sparse(bench)
