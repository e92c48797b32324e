"""The closed form, beside the least-squares solvers that people use."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, Ridge

import anylinreg as alr

from .harness import planted

TOL = {"float64": 1e-11, "float32": 1e-4}


def sklearn_peers(X, y, weights=None):
    """`LinearRegression` is many times slower than `Ridge` on large data, and is left out there."""
    peers = {"Ridge": lambda: Ridge(1e-10, solver="cholesky").fit(X, y, weights).coef_}
    if X.shape[0] * X.shape[1] < 10**7:
        peers["LinearRegression"] = lambda: LinearRegression().fit(X, y, weights).coef_
    if find_spec("sklearnex"):
        from sklearnex.linear_model import LinearRegression as Intel

        peers["intelex"] = lambda: Intel().fit(X, y, weights).coef_
    return peers


def lstsq(library):
    """The library's own solver and Gram matrix. It is spared the intercept."""
    if library == "torch":
        import torch

        return (
            lambda X, y: torch.linalg.lstsq(X, y[..., None], driver="gels").solution,
            lambda X: X.mT @ X,
        )
    import jax

    def solve(X, y):
        return jax.vmap(solve)(X, y) if X.ndim > 2 else jax.numpy.linalg.lstsq(X, y)[0]

    return jax.jit(solve), jax.jit(lambda X: X.mT @ X)


def tall(bench, n, p, dtype, condition=1, offset=0.0, order="C"):
    name = f"{n:,} × {p} {dtype}" + ", off centre" * bool(offset) + ", correlated" * (condition > 1)
    if bench.wants(name := name + ", Fortran order" * (order == "F")):
        X, y, coef = planted(n, p, dtype, condition=condition, offset=offset)
        X = np.asarray(X, order=order)
        bench.compare(
            name,
            lambda: alr.fit(X, y).coef,
            sklearn_peers(X, y),
            right=coef,
            tol=TOL[dtype],
            floor=lambda: X.T @ X,
        )


def wide(bench):
    """The coefficients are those of least norm."""
    X, y, _ = planted(600, 4000)
    X, y = X[:300].copy(), y[:300]
    for interface, data in {"numpy": X, "pandas": pd.DataFrame(X).add_prefix("x")}.items():
        peers = {"LinearRegression": lambda data=data: LinearRegression().fit(data, y).coef_}
        ours = {interface: lambda data=data: alr.fit(data, y).coef}
        bench.compare(
            "300 × 4,000 float64", ours, peers, right=peers["LinearRegression"](), tol=1e-10
        )


def native(bench, library, n, p, dtype, batch=None, condition=1):
    name = f"{f'{batch:,} of ' if batch else ''}{n:,} × {p} {dtype}"
    if not bench.wants(name := name + f", condition {condition:.0e}" * (condition > 1)):
        return
    X, y, coef = planted(n * (batch or 1), p, dtype, condition=condition)
    if batch:  # each problem keeps both copies of its rows
        X, y = (
            np.concatenate(np.split(v.reshape(2 * batch, n // 2, *v.shape[1:]), 2), axis=1)
            for v in (X, y)
        )
        coef = np.tile(coef, (batch, 1))
    rivals = ("torch", "jax") if library == "numpy" else (library,)
    bench.compare(
        name,
        {library: bench.within(library, lambda X, y: alr.fit(X, y).coef, X, y)},
        {f"{peer} lstsq": bench.within(peer, lstsq(peer)[0], X, y - 3) for peer in rivals},
        right=coef,
        tol=TOL[dtype],
        floor=bench.within(library, lstsq("torch" if library == "numpy" else library)[1], X),
    )


def hard(bench, condition):
    """Beside the SVD, as the normal equations lose twice as many digits here."""
    name = f"500,000 × 80 float64, {f'condition {condition:.0e}' if condition else 'rank 79'}"
    if not bench.wants(name):
        return
    X, y, coef = planted(500_000, 80, condition=condition or 1)
    if not condition:
        y += coef[1] * (X[:, 0] - X[:, 1])
        X[:, 1], coef[:2] = X[:, 0], coef[:2].mean()
    bench.compare(
        name,
        lambda: alr.fit(X, y).coef,
        {"numpy lstsq": lambda: np.linalg.lstsq(X, y - 3)[0]},
        right=coef,
        tol=1e-11,
        floor=lambda: X.T @ X,
    )


def run(bench):
    bench.feature = "Least squares"
    if not bench.cpu:
        for library in bench.libraries():
            native(bench, library, 10**7, 256, "float32")
            native(bench, library, 128, 16, "float32", batch=100_000)
            native(bench, library, 10**6, 100, "float32", condition=1e3)
            native(bench, library, 10**6, 100, "float64")
        return
    for dtype in TOL:
        for n, p in [(900_000, 110), (4_000_000, 12)]:
            tall(bench, n, p, dtype)
            tall(bench, n, p, dtype, condition=30, offset=5.0)
    tall(bench, 30_000, 1000, "float64")
    tall(bench, 10**7, 1, "float64", offset=5.0)
    tall(bench, 2500, 700, "float32", order="F")
    wide(bench)
    for library in ("torch", "jax"):
        for dtype in TOL:
            native(bench, library, 400_000, 100, dtype)
    for condition in (1e4, 1e6, None):
        hard(bench, condition)
    bench.feature = "Batches and groups"
    for library in bench.libraries():
        native(bench, library, 100, 8, "float64", batch=20_000)
        native(bench, library, 700, 40, "float32", batch=300, condition=30)
