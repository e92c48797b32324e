"""The closed form, beside the least-squares solvers that people use."""

from importlib.util import find_spec

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge

import anylinreg as alr

from .harness import planted, relative_error

TOL = {"float64": 1e-11, "float32": 1e-4}


def sklearn_peers(X, y, weights=None):
    X = X[:, None] if X.ndim == 1 else X
    peers = {
        "scikit-learn": lambda: LinearRegression().fit(X, y, weights).coef_,
        "its Ridge": lambda: Ridge(1e-10, solver="cholesky").fit(X, y, weights).coef_,
    }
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


def tall(bench, n, p, dtype, offset=0.0):
    name = f"numpy {n:,} × {p} {dtype}" + ", off centre" * bool(offset)
    if bench.wants(name):
        X, y, coef = planted(n, p, dtype, offset=offset)
        bench.compare(
            name,
            lambda: alr.fit(X, y).coef,
            sklearn_peers(X, y),
            right=coef,
            tol=TOL[dtype],
            floor=lambda: X.T @ X,
        )


def native(bench, library, n, p, dtype, batch=None, condition=1):
    name = (
        f"{library} {f'{batch:,} of ' if batch else ''}{n:,} × {p} {dtype}"
        + f", condition {condition:.0e}" * (condition > 1)
    )
    if not bench.wants(name):
        return
    X, y, coef = planted(n * (batch or 1), p, dtype, condition=condition)
    if batch:  # each problem keeps both copies of its rows
        X, y = (
            np.concatenate(np.split(v.reshape(2 * batch, n // 2, *v.shape[1:]), 2), axis=1)
            for v in (X, y)
        )
        coef = np.tile(coef, (batch, 1))
    with bench.on(library, dtype) as move:
        data, peers = (move(X), move(y)), {}
        for peer in ("torch", "jax") if library == "numpy" else (library,):
            with bench.on(peer, dtype) as theirs:
                (solve, gram), given = lstsq(peer), (theirs(X), theirs(y - 3))

            def call(peer=peer, solve=solve, given=given):
                with bench.on(peer, dtype):
                    return solve(*given)

            peers[f"{peer} lstsq"] = call
        floor = (lambda: data[0].mT @ data[0]) if library == "numpy" else lambda: gram(data[0])
        bench.compare(
            name, lambda: alr.fit(*data).coef, peers, right=coef, tol=TOL[dtype], floor=floor
        )


def hard(bench, condition):
    """The floor here is our own time on well-conditioned data."""
    name = (
        f"numpy 1,000,000 × 100 float64, {f'condition {condition:.0e}' if condition else 'rank 99'}"
    )
    if not bench.wants(name):
        return
    easy = planted(10**6, 100)[:2]
    X, y, coef = planted(10**6, 100, condition=condition or 1)
    if not condition:
        y += coef[1] * (X[:, 0] - X[:, 1])
        X[:, 1], coef[:2] = X[:, 0], coef[:2].mean()
    peers = {"numpy lstsq": lambda: np.linalg.lstsq(X, y - 3)[0]}
    bench.compare(
        name,
        lambda: alr.fit(X, y).coef,
        peers,
        right=lambda c: relative_error(coef, c),
        tol=1e-11,
        floor=lambda: alr.fit(*easy).coef,
    )


def run(bench):
    if not bench.cpu:
        for library in bench.libraries():
            native(bench, library, 10**7, 256, "float32")
            native(bench, library, 128, 16, "float32", batch=100_000)
            native(bench, library, 10**6, 100, "float32", condition=1e3)
            native(bench, library, 10**6, 100, "float64")
        return
    for dtype in TOL:
        tall(bench, 10**6, 100, dtype)
        tall(bench, 10**6, 100, dtype, offset=5.0)
    for n, p in [(50_000, 1000), (5 * 10**6, 10), (2 * 10**7, 1), (60, 1)]:
        tall(bench, n, p, "float64")
    for library in ("torch", "jax"):
        for dtype in TOL:
            native(bench, library, 10**6, 100, dtype)
    for library in bench.libraries():
        native(bench, library, 100, 8, "float64", batch=20_000)
    for condition in (1e4, 1e6, None):
        hard(bench, condition)
