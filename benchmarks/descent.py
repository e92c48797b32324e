"""Descent, on standardised columns, beside loops written by hand."""

import numpy as np
from sklearn.preprocessing import scale

import anylinreg as alr

from .data import tables
from .harness import host


def by_hand(X, y, orders, size, rate):
    """The loop that a tutorial would write, in NumPy or torch."""
    coef, intercept = 0 * X[0], 0.0
    for order in orders:
        for start in range(0, len(X), size):
            rows = slice(None) if order is None else order[start : start + size]
            batch = X[rows]
            error = batch @ coef + intercept - y[rows]
            coef = coef - rate * 2 * (batch.T @ error) / len(batch)
            intercept = intercept - rate * 2 * error.mean()
    return coef


def by_hand_in_jax(size, rate):
    import jax

    @jax.jit
    def epoch(line, X, y, order):
        def step(line, rows):
            error = X[rows] @ line[0] + line[1] - y[rows]
            return (
                line[0] - rate * 2 * (X[rows].T @ error) / size,
                line[1] - rate * 2 * error.mean(),
            ), None

        return jax.lax.scan(step, line, order.reshape(-1, size))[0]

    def run(X, y, orders, *_):
        line = 0 * X[0], 0 * y[0]
        for order in orders:
            line = epoch(line, X, y, order)
        return line[0]

    return run


def mini_batches(bench, library, title, X, y, size):
    with bench.on(library) as move:
        data, loop = (move(X), move(y)), by_hand_in_jax(size, 0.01) if library == "jax" else by_hand

        def theirs():
            orders = (np.random.default_rng([0, epoch]).permutation(len(y)) for epoch in range(5))
            if library == "torch":
                orders = (data[0].new_tensor(order, dtype=int) for order in orders)
            return loop(*data, orders, size, 0.01)

        solver = alr.GradientDescent(0.01, batch_size=size, max_epochs=5, tol=0)
        bench.compare(
            title,
            {library: lambda: alr.fit(*data, solver=solver).coef},
            {"by hand": theirs},
            right=host(theirs()),
            tol=1e-10,
        )


def whole_batches(bench, title, X, y):
    fixed = alr.GradientDescent(0.01, max_epochs=200, tol=0)
    peers = {"by hand": lambda: by_hand(X, y, [None] * 200, len(X), 0.01)}
    bench.compare(
        title, lambda: alr.fit(X, y, solver=fixed).coef, peers, right=peers["by hand"](), tol=1e-10
    )


def run(bench):
    bench.feature = "Gradient descent"
    for title, X, y in tables(bench, "200 epochs", "diabetes", "King County"):
        whole_batches(bench, title, scale(X), y)
    for title, X, y in tables(bench, "5 epochs in batches of 100", "King County"):
        for library in bench.libraries():
            mini_batches(bench, library, title, scale(X)[:21_600], y[:21_600], 100)
