"""Streams and Dask. The floor of a stream is the fit of the same rows in memory."""

import operator

import numpy as np

import anylinreg as alr

from . import networks
from .data import has, table
from .harness import error_of_fit
from .synthetic import planted


def chunked(X, y, size):
    return ((X[start : start + size], y[start : start + size]) for start in range(0, len(y), size))


def by_hand(chunks, l2):
    """The normal equations, summed over the chunks in float64."""
    sums = [0] * 5
    for chunk in chunks:
        X, y = (values.astype(float, copy=False) for values in chunk)
        sums = list(map(operator.iadd, sums, (X.T @ X, X.T @ y, X.sum(axis=0), y.sum(), len(y))))
    xx, xy, x, y, n = sums
    return np.linalg.solve(xx - np.outer(x, x) / n + n * l2 * np.eye(len(x)), xy - x * y / n)


def stream(bench, name, X, y, size, l2):
    title = f"{name}, {len(y):,} × {X.shape[1]} in chunks of {size:,}"

    def ours():
        return alr.fit(alr.compress_stream(chunked(X, y, size)), l2=l2).coef

    peers = {"by hand": lambda: by_hand(chunked(X, y, size), l2)}
    checks = {"right": error_of_fit(X[:10_000], peers["by hand"]()), "tol": 1e-4}
    bench.compare(title, ours, peers, **checks, floor=lambda: alr.fit(X, y, l2=l2))


def folds(bench, X, y):
    """The floor is one streamed fit, and then the search on folds that are already compressed."""
    if not bench.wants(title := f"5 folds, distilgpt2, {len(y):,} × 768 in chunks of 256"):
        return
    parts = alr.compress_stream(chunked(X, y, 256), folds=5)
    bench.compare(
        title,
        lambda: alr.fit_cv(alr.compress_stream(chunked(X, y, 256), folds=5)).errors,
        {},
        right=alr.fit_cv(X, y, folds=np.arange(len(y)) // 256 % 5).errors,
        tol=1e-4,
        floor=lambda: (alr.fit(alr.compress_stream(chunked(X, y, 256)), l2=0.1), alr.fit_cv(parts)),
    )


def on_dask(bench):
    if not bench.wants(name := "Dask, simulated, 1,000,000 × 50 in 10 blocks"):
        return
    import dask.array as da
    from dask_ml.linear_model import LinearRegression

    X, y, coef = planted(10**6, 50)
    X, y = (
        da.from_array(v, chunks=(100_000, -1)[: v.ndim], name=False).persist() for v in (X, y - 3)
    )
    peers = {
        "dask lstsq": lambda: da.linalg.lstsq(X, y)[0].compute(),
        "dask-ml": lambda: np.asarray(
            LinearRegression(C=1e12, solver="newton", fit_intercept=False).fit(X, y).coef_
        ),
    }
    bench.compare(name, lambda: alr.fit(X, y).coef, peers, right=coef, tol=1e-11)
    model, rows = alr.fit(X, y), (X.compute(), y.compute())
    bench.compare(
        f"{name}, HC1 errors",
        lambda: alr.infer(model, X, y, cov="HC1").stderr,
        {},
        right=alr.infer(model, *rows, cov="HC1").stderr,
        tol=1e-9,
        floor=lambda: alr.infer(model, *rows, cov="HC1"),
    )


def run(bench):
    if bench.cpu:
        bench.feature = "Streams and Dask"
        layers, y = networks.layers()
        X, y = layers[1:].reshape(-1, 768), np.tile(y, 6)
        stream(bench, "distilgpt2", X, y, 256, 0.1)
        folds(bench, X, y)
        for X, y in [table("King County")] if has("King County") else []:
            stream(bench, "King County", X, y, 1000, 0.1)
        stream(bench, "simulated", *planted(10**6, 100, offset=2.0)[:2], 10_000, 0)
        on_dask(bench)
