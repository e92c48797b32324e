"""Each feature at its usual size and at ten times that. Time and memory should grow no faster."""

import itertools
from functools import partial

import numpy as np
import pandas as pd

import anylinreg as alr

from .harness import ms
from .synthetic import correlated, firms, one_hot, panel


def dense(call, p=20):
    return lambda n: partial(call, *correlated(n, p))


def wide(call):
    return lambda p: partial(call, *correlated(300, p))


def errors(cov):
    def call(X, y):
        clusters = np.arange(len(y)) // 20 if cov == "cluster" else None
        return alr.infer(alr.fit(X, y), X, y, cov=cov, clusters=clusters).stderr

    return call


def lasso_path(X, y):
    return alr.fit_path(X, y, l1=np.geomspace(2, 0.1, 50))


def formula(n):
    X, y = correlated(n, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.arange(n) % 50, "y": y})
    return partial(alr.fit, "y ~ a * b + C(c)", frame)


def effects(n):
    data = panel(n // 10, (0.05, 0))
    return partial(alr.fit, data.drop(columns="y"), data["y"], absorb=["worker", "year", "firm"])


def stream(n, folds=None):
    chunk = correlated(10_000, 100)
    return lambda: alr.compress_stream(itertools.repeat(chunk, n // 10_000), folds=folds)


def on_dask(X, y):
    import dask.array as da

    blocks = da.from_array(X, (25_000, -1), name=False), da.from_array(y, 25_000, name=False)
    return alr.infer(alr.fit(*blocks), *blocks, cov="HC1").stderr


def paper(formula):
    return lambda n: partial(alr.infer, formula, firms(n), clusters="firm")


def batch(count):
    X, y = correlated(100 * count, 8)
    return partial(alr.fit, X.reshape(count, 100, 8), y.reshape(count, 100))


def targets(k, **options):
    return partial(
        alr.fit_cv, correlated(1000, 100)[0], correlated(1000, k)[0], l2=[1e-3, 1, 10], **options
    )


JOBS = {
    "least squares, rows": (200_000, dense(alr.fit)),
    "wide ridge, columns": (4000, wide(partial(alr.fit, l2=0.1))),
    "batch, problems": (4000, batch),
    "groups, rows": (100_000, dense(lambda X, y: alr.fit_groups(X, y, np.arange(len(y)) // 90), 5)),
    "windows, rows": (50_000, dense(partial(alr.fit_rolling, window=250), 5)),
    "5 folds, rows": (100_000, dense(alr.fit_cv)),
    "5 folds, targets": (2000, targets),
    "leave-one-out, rows": (50_000, dense(partial(alr.fit_cv, folds="loo"))),
    "lasso path, rows": (100_000, dense(lasso_path)),
    "lasso path, columns": (3000, wide(lasso_path)),
    "bounds, rows": (100_000, dense(partial(alr.fit, bounds=(0, None)))),
    "Huber, rows": (100_000, dense(partial(alr.fit, loss=alr.Huber()))),
    "quantile, rows": (100_000, dense(partial(alr.fit, loss=alr.Quantile(0.9)), 10)),
    "descent, rows": (100_000, dense(partial(alr.fit, solver=alr.GradientDescent()))),
    "HC3, rows": (100_000, dense(errors("HC3"))),
    "clustered errors, rows": (100_000, dense(errors("cluster"))),
    "HAC, rows": (100_000, dense(errors("HAC"))),
    "formula, rows": (100_000, formula),
    "sparse ridge, rows": (200_000, lambda n: partial(alr.fit, *one_hot(n), l2=1 / n)),
    "fixed effects, rows": (200_000, effects),
    "stream, rows": (200_000, stream),
    "folds of a stream, rows": (200_000, lambda n: lambda: alr.fit_cv(stream(n, 5)())),
    "Dask with HC1, rows": (100_000, dense(on_dask)),
    "bands, targets": (100, partial(targets, bands=np.arange(100) % 3, per_target=True)),
    "classifier, rows": (
        50_000,
        dense(lambda X, y: alr.sklearn.RidgeClassifierCV().fit(X, y > y.mean())),
    ),
    "2SLS, rows": (100_000, paper("y ~ a + b | firm + year | price ~ cost + tax")),
    "event study, rows": (100_000, paper("y ~ i(year, treated, ref=2010) | firm + year")),
}


def run(bench):
    if not bench.cpu:
        return
    print("| What grows | From | ms | peak MB | Time at 10x | Memory at 10x |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in filter(bench.wants, JOBS):
        size, make = JOBS[name]
        (time, peak), (more_time, more_peak) = (
            (bench.time(call)[0], bench.peak(call)) for call in map(make, (size, 10 * size))
        )
        ratios = f"{more_time / time:.1f}x | {more_peak / peak:.1f}x"
        print(f"| {name} | {size:,} | {ms(time)} | {peak / 1e6:.0f} | {ratios} |", flush=True)
