"""Streams and Dask. The floor of a stream is the fit of the same rows in memory."""

import operator

import numpy as np

import anylinreg as alr

from .harness import planted


def chunked(X, y, size):
    return ((X[start : start + size], y[start : start + size]) for start in range(0, len(y), size))


def by_hand(chunks):
    """The normal equations, summed over the chunks."""
    sums = [0] * 5
    for X, y in chunks:
        sums = list(map(operator.iadd, sums, (X.T @ X, X.T @ y, X.sum(axis=0), y.sum(), len(y))))
    xx, xy, x, y, n = sums
    return np.linalg.solve(xx - np.outer(x, x) / n, xy - x * y / n)


def stream(bench, n, p, size):
    if bench.wants(name := f"{n:,} × {p} in chunks of {size:,}"):
        X, y, coef = planted(n, p, offset=2.0)
        bench.compare(
            name,
            lambda: alr.fit(alr.compress_stream(chunked(X, y, size))).coef,
            {"by hand": lambda: by_hand(chunked(X, y, size))},
            right=coef,
            tol=1e-11,
            floor=lambda: alr.fit(X, y),
        )


def on_dask(bench):
    if not bench.wants(name := "Dask, 2,000,000 × 50 in 20 blocks"):
        return
    import dask.array as da
    from dask_ml.linear_model import LinearRegression

    X, y, coef = planted(2 * 10**6, 50)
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


def run(bench):
    if bench.cpu:
        bench.feature = "Streams and Dask"
        for n, p, size in [(10**6, 100, 10_000), (2 * 10**6, 20, 10_000), (100_000, 512, 256)]:
            stream(bench, n, p, size)
        on_dask(bench)
