"""Tuning many targets at once, batches of large problems, and bounds."""

from functools import partial

import numpy as np
from scipy.optimize import nnls
from sklearn.linear_model import Ridge

import anylinreg as alr

SPECTRA = {"Gaussian": 0, "decaying": 1}
GRID = np.geomspace(1e-4, 1e2, 20)


def activations(n, p, k, decay, dtype="float32", seed=0):
    """The variance along axis j falls as j ** -decay. Each target has its own share of noise."""
    rng, rank = np.random.default_rng(seed), min(n, p)
    X = rng.normal(size=(n, p))
    if decay:
        axes = np.linalg.qr(rng.normal(size=(p, rank)))[0]
        X = (X[:, :rank] * np.arange(1, rank + 1) ** (-decay / 2)) @ axes.T
        X = X / X.std() + rng.normal(size=p) / 2
    y = X @ rng.normal(size=(p, k)) / p**0.5 + rng.normal(size=(n, k)) * rng.lognormal(size=k)
    return X.astype(dtype), y.astype(dtype)


def himalaya(backend, X, y):
    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV

    set_backend(backend)
    alphas = GRID * len(X) * 0.8
    if X.shape[0] > X.shape[1]:
        return RidgeCV(alphas, fit_intercept=True, cv=5).fit(X, y).coef_
    return KernelRidgeCV(alphas, fit_intercept=True, cv=5).fit(X, y).get_primal_coef()


def searches(bench):
    """The peers scale their penalties a little differently, so their errors are not zero."""
    shapes = [
        (3000, 768, 1000, "decaying"),
        (6000, 200, 300, "Gaussian"),
        (1000, 4000, 1000, "decaying"),
    ]
    for n, p, k, spectrum in shapes:
        if not bench.wants(name := f"{n:,} × {p:,} float32, {k:,} targets, 5 folds, {spectrum}"):
            continue
        X, y = activations(n, p, k, SPECTRA[spectrum])
        search = partial(alr.fit_cv, X, y, l2=GRID, per_target=True)
        peers = {f"himalaya on {xp}": partial(himalaya, xp, X, y) for xp in ("numpy", "torch")}
        right = alr.fit(X.astype(float), y, l2=search().best).coef
        bench.compare(name, lambda s=search: s().model.coef, peers, right=right, tol=1e-4)


def layers(bench):
    for spectrum, decay in SPECTRA.items():
        if not bench.wants(name := f"7 × (3,072 × 768), 10 targets, one ridge, {spectrum}"):
            continue
        X, y = map(
            np.stack,
            zip(*(activations(3072, 768, 10, decay, seed=i) for i in range(7)), strict=True),
        )
        peers = {
            "Ridge in a loop": lambda X=X, y=y: [
                Ridge(30.72).fit(*layer).coef_.T for layer in zip(X, y, strict=True)
            ],
        }
        right = alr.fit(X.astype(float), y, l2=0.01).coef
        bench.compare(
            name, lambda X=X, y=y: alr.fit(X, y, l2=0.01).coef, peers, right=right, tol=1e-4
        )


def non_negative(bench):
    for spectrum, decay in SPECTRA.items():
        if not bench.wants(name := f"100,000 × 200, not negative, {spectrum}"):
            continue
        X, y = activations(100_000, 200, 1, decay, "float64")
        bench.compare(
            name,
            lambda X=X, y=y: alr.fit(X, y, bounds=(0, None), fit_intercept=False).coef,
            {"nnls": lambda X=X, y=y: nnls(X, y[:, 0])[0]},
            right=nnls(X, y[:, 0])[0],
            tol=1e-9,
        )


def run(bench):
    bench.feature = "Ridge cross-validation"
    searches(bench)
    bench.feature = "Batches and groups"
    layers(bench)
    bench.feature = "Lasso and bounds"
    non_negative(bench)
