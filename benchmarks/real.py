"""Public tables, text and activations: collinear, dead in places, and in mixed units.

Each estimator runs beside its namesake in scikit-learn, with their defaults. The error is that of
the fitted values, from scikit-learn's fit in float64 at a tight tolerance.
"""

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer

import anylinreg as alr

from . import networks, tables
from .harness import relative_error

ALPHAS = np.logspace(-3, 3, 13)


def estimator(bench, title, X, y, name, tight=None, **options):
    """`tight` holds the settings with which scikit-learn's is accurate."""
    title = f"{name}{', 5 folds' * ('cv' in options)}, {title}, {X.shape[0]:,} × {X.shape[1]:,}"
    if not bench.wants(title):
        return
    wide, theirs = X.astype(float), getattr(linear_model, name)

    def fitted(coef):
        return (values := wide @ coef) - values.mean()

    def call(kind, **more):
        return lambda: kind(**options, **more).fit(X, y).coef_

    # Its cutoff for singular values would drop the narrow columns, which are real.
    unpenalised = name == "LinearRegression" and not sparse.issparse(X)
    unit = np.where(wide.std(axis=0) > 0, wide.std(axis=0), 1) if unpenalised else 1
    reference = theirs(**options, **tight or {}).fit(wide / unit, y.astype(float))
    right = fitted(reference.coef_ / unit)
    bench.compare(
        title,
        call(getattr(alr.sklearn, name)),
        {name: call(theirs)},
        right=lambda coef: relative_error(right, fitted(coef)),
        tol=1e-3,
    )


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
    if not bench.wants(title := "a probe of each of 7 layers of distilgpt2, 4,608 × 768"):
        return
    layers, y = networks.layers()
    grid = alr.fit_cv(layers, y[None]).grid
    bench.compare(
        title,
        lambda: alr.fit_cv(layers, y[None]).errors.min(axis=0),
        {"a loop with eigh": lambda: by_hand(layers, y, grid).min(axis=0)},
        right=by_hand(layers, y, grid).min(axis=0),
        tol=1e-4,
    )


def activations(bench):
    layers, y = networks.layers()
    cases = {
        "distilgpt2's last layer": (layers[-1], y),
        "distilgpt2's middle layer": (layers[3], y),
        "MiniLM's embeddings": networks.embeddings(),
    }
    for title, data in cases.items():
        estimator(bench, title, *data, "Ridge")
        estimator(bench, title, *data, "RidgeCV", alphas=ALPHAS)
        estimator(bench, title, *data, "LinearRegression", {"tol": 1e-7})
    tight = {"tol": 1e-10, "precompute": True, "max_iter": 100_000}
    estimator(bench, "distilgpt2's last layer", layers[-1], y, "Lasso", tight, alpha=0.01)
    probes(bench)


def public_tables(bench):
    for title, data in tables.raw().items():
        estimator(bench, title, *data, "Ridge")
    for title, data in tables.quadratic_expansions().items():
        estimator(bench, f"{title} squared", *data, "LinearRegression", {"tol": 1e-11})
        estimator(bench, f"{title} squared", *data, "RidgeCV", cv=5)
    for title, data in tables.one_hot().items():
        estimator(bench, f"{title} one-hot", *data, "LinearRegression", {"tol": 1e-12})
    X, y = load_digits(return_X_y=True)
    for name in ("Ridge", "RidgeCV"):
        estimator(bench, "digits", X, 1.0 * y, name)
    for name in ("Lasso", "LassoCV"):
        estimator(bench, "digits", X, 1.0 * y, name, {"tol": 1e-10, "max_iter": 100_000})


def text(bench):
    sentences = networks.sentences()[:10_000]
    X = sparse.csr_array(TfidfVectorizer(ngram_range=(1, 2)).fit_transform(sentences))
    y = np.log(list(map(len, sentences)))
    for name in ("Ridge", "LinearRegression"):
        estimator(bench, "TF-IDF bigrams", X, y, name, {"tol": 1e-12})


def run(bench):
    if not bench.cpu:
        return
    bench.feature = "A network's activations"
    activations(bench)
    bench.feature = "Public tables and text"
    public_tables(bench)
    text(bench)
