"""Streams and Dask. The floor of a stream is the fit of the same rows in memory."""

import itertools

import numpy as np
import psutil

import anylinreg as alr

from .harness import planted


def chunked(X, y, size):
    return ((X[start : start + size], y[start : start + size]) for start in range(0, len(y), size))


def stream(bench, n, p, size):
    if bench.wants(name := f"{n:,} × {p} in chunks of {size:,}"):
        X, y, coef = planted(n, p)
        bench.compare(
            name,
            lambda: alr.fit(alr.compress_stream(chunked(X, y, size))).coef,
            {},
            right=coef,
            tol=1e-11,
            floor=lambda: alr.fit(X, y),
        )


def beyond_memory(bench):
    """The same chunk again and again, up to more bytes than the machine has."""
    X, y, coef = planted(10_000, 100)
    count = round(1.25 * psutil.virtual_memory().total / X.nbytes / 100) * 100
    for repeats in (count // 10, count):
        bench.compare(
            f"a stream of {repeats * X.nbytes / 1e9:.1f} GB",
            lambda repeats=repeats: (
                alr.fit(alr.compress_stream(itertools.repeat((X, y), repeats))).coef
            ),
            {},
            right=coef,
            tol=1e-11,
        )


def on_dask(bench):
    if not bench.wants(name := "Dask, 4,000,000 × 50 in 40 blocks"):
        return
    import dask.array as da
    from dask_ml.linear_model import LinearRegression

    X, y, coef = planted(4 * 10**6, 50)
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
        for n, p, size in [(10**6, 100, 10_000), (2 * 10**6, 20, 10_000), (200_000, 512, 256)]:
            stream(bench, n, p, size)
        beyond_memory(bench)
        on_dask(bench)
