"""Choosing a ridge's penalty: estimators, probes, many targets, bands and classifiers."""

from functools import partial

import numpy as np
from sklearn import linear_model

import anylinreg as alr

from . import networks
from .closed_form import coef_of
from .data import bands, table, tables
from .harness import error_of_fit

ALPHAS = np.logspace(-3, 3, 13)


def namesakes(bench, title, name, X, y, **options):
    ours, theirs = (getattr(module, name) for module in (alr.sklearn, linear_model))
    right = error_of_fit(X, coef_of(theirs, X.astype(float), y, **options))
    peers = {name: partial(coef_of, theirs, X, y, **options)}
    bench.compare(title, partial(coef_of, ours, X, y, **options), peers, right=right, tol=1e-4)


def estimators(bench):
    names = "diabetes", "digits", "King County squared", "King County one-hot", "MiniLM"
    names += "distilgpt2's last layer", "four layers of distilgpt2"
    for title, X, y in tables(bench, "leave-one-out", *names):
        namesakes(bench, title, "RidgeCV", X, y, alphas=ALPHAS)
    for title, X, y in tables(bench, "5 folds", "diabetes", "401ksubs squared", "MiniLM"):
        namesakes(bench, title, "RidgeCV", X, y, cv=5)


def by_hand(layers, y, grid):
    """The 5-fold errors of a ridge on each layer: Gram matrices in float64, and `eigh`."""
    errors = np.zeros((len(grid), len(layers)))
    for j, X in enumerate(layers):
        for test in np.array_split(np.arange(len(y)), 5):
            A, b = (np.delete(values, test, axis=0).astype(float) for values in (X, y))
            mean, level = A.mean(axis=0), b.mean()
            A -= mean
            values, vectors = np.linalg.eigh(A.T @ A / len(b))
            rotated = vectors.T @ (A.T @ (b - level)) / len(b)
            coef = vectors @ (rotated[:, None] / (values[:, None] + grid))
            errors[:, j] += (((X[test] - mean) @ coef + level - y[test, None]) ** 2).sum(axis=0)
    return errors / len(y)


def probes(bench):
    if not bench.wants(title := "5 folds, each of 3 layers of distilgpt2, 4,608 × 768"):
        return
    layers, y = networks.layers()[0][::3], networks.layers()[1]
    found = alr.fit_cv(layers, y[None])

    def ours(X, y):
        return alr.fit_cv(X, y[None]).errors

    ways = {"numpy": partial(ours, layers, y), "torch": bench.within("torch", ours, layers, y)}
    right = by_hand(layers, y, found.grid).min(axis=0)
    peers = {"a loop with eigh": partial(by_hand, layers, y, found.grid)}
    bench.compare(
        title, ways, peers, right=lambda e: abs(e.min(axis=0) / right - 1).max(), tol=1e-4
    )


def himalaya(backend, X, Y, alphas, width=None):
    from himalaya.backend import set_backend
    from himalaya.ridge import GroupRidgeCV, RidgeCV

    set_backend(backend)
    if width is None:
        return RidgeCV(alphas, fit_intercept=True, cv=5).fit(X, Y).coef_
    search = {"n_iter": 20, "alphas": alphas, "progress_bar": False}
    model = GroupRidgeCV("input", fit_intercept=True, cv=5, random_state=0, solver_params=search)
    return model.fit(np.split(X, 3, axis=1), Y).coef_


def held_out_shortfall(X, Y, rows, ours):
    """A function of coefficients: by how much their held-out R² falls short of that of ours."""

    def r2(coef):
        predicted = (X[rows:] - X[:rows].mean(axis=0)) @ coef + Y[:rows].mean(axis=0)
        return float(alr.r2(Y[rows:], predicted).mean())

    best = r2(ours)
    return lambda coef: max(best - r2(coef), 0)


def many_targets(bench, rows, width, banded):
    task = "banded" if banded else "5 folds"
    if not bench.wants(title := f"{task}, 300 targets, distilgpt2, {rows:,} × {3 * width:,}"):
        return
    X, Y = bands(rows + 1000, width)
    data, alphas = (X[:rows], Y[:rows]), np.logspace(-2, 7, 19)
    options = {"bands": np.repeat(range(3), width)} if banded else {"l2": alphas / (0.8 * rows)}

    def ours():
        return alr.fit_cv(*data, per_target=True, **options).model.coef

    peers = {
        f"himalaya on {xp}": partial(himalaya, xp, *data, alphas, width if banded else None)
        for xp in ("numpy", "torch")[banded:]
    }
    bench.compare(title, ours, peers, right=held_out_shortfall(X, Y, rows, ours()), tol=1e-6)


def classifiers(bench):
    for name in "digits", "MiniLM", "distilgpt2's last layer":
        X, y = table(name)
        classes = np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))
        for kind, options in ("", {}), ("CV", {}), ("CV", {"cv": 5}):
            task = f"RidgeClassifier{kind}{', 5 folds' * bool(options)}"
            for title, *_ in tables(bench, task, name):
                namesakes(bench, title, f"RidgeClassifier{kind}", X, classes, **options)


def run(bench):
    if not bench.cpu:
        return
    bench.feature = "Ridge cross-validation"
    estimators(bench)
    probes(bench)
    many_targets(bench, 3000, 128, banded=False)
    bench.feature = "Banded ridge"
    many_targets(bench, 1500, 96, banded=True)
    many_targets(bench, 300, 256, banded=True)
    bench.feature = "Classifiers"
    classifiers(bench)
