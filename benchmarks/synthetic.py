"""Simulated data, for sizes that the public data do not reach."""

import numpy as np
import pandas as pd
from scipy import sparse


def planted(n, p, dtype="float64", *, k=None, condition=1, offset=0.0, seed=0):
    """Noisy data whose least-squares coefficients are known exactly.

    Each row comes twice, with opposite noise. Values lie on a grid, so y is stored exactly.
    """
    rng = np.random.default_rng(seed)
    X = np.empty((n, p), dtype)
    half, grid = X[: n // 2], 2.0 ** (-12 if X.itemsize == 4 else -38)
    rng.standard_normal(out=half, dtype=dtype)
    if condition > 1:
        half[:] = half @ (
            np.geomspace(1, 1 / condition, p)[:, None] * np.linalg.qr(rng.normal(size=(p, p)))[0]
        ).astype(dtype)
    half[:] = np.round((half + offset) / grid) * grid
    X[n // 2 :] = half
    coef = rng.choice([-2, -1, 1, 2], (p, k) if k else p).astype(dtype)
    noise = (np.round(rng.normal(size=(n // 2, *coef.shape[1:])) / grid) * grid).astype(dtype)
    return X, X @ coef + 3 + np.concatenate([noise, -noise]), coef


def correlated(n, p):
    """Each column has correlation 0.7 with the next, and at most about twenty matter."""
    rng = np.random.default_rng(n + p)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = 0.7 * X[:, j - 1] + 0.51**0.5 * X[:, j]
    coef = rng.normal(size=p) * (rng.random(p) < min(0.7, 20 / p))
    return X + rng.normal(size=p), X @ coef + 3 + 2 * rng.normal(size=n)


def one_hot(n, sizes=(50_000, 9000, 1000)):
    """Every level of three categories, beside a year, a price and a share in their own units."""
    rng = np.random.default_rng(0)
    rows = np.arange(n + 1, dtype=np.int32)
    blocks = [
        sparse.csr_array((np.ones(n), rng.integers(0, p, n, np.int32), rows), (n, p)) for p in sizes
    ]
    raw = np.c_[rng.integers(1950, 2020, n), rng.lognormal(12, 0.5, n), rng.random(n)]
    X = sparse.hstack([*blocks, sparse.csr_array(raw)], format="csr")
    coef = np.r_[rng.normal(size=sum(sizes)), 1 / raw.std(axis=0)]
    return X, (X @ coef + rng.normal(size=n))[:, None]


def panel(workers, moves):
    """Ten years of each worker, 23 workers to a firm, and five features."""
    rng, firms = np.random.default_rng(0), workers // 23
    share, reach = moves
    jumps = (
        rng.choice([-3, -2, -1, 1, 2, 3], (workers, 10))
        if reach
        else rng.integers(0, firms, (workers, 10))
    )
    firm = rng.integers(0, firms, (workers, 1)) + (
        jumps * (rng.random((workers, 10)) < share)
    ).cumsum(axis=1)
    worker, year = np.divmod(np.arange(10 * workers), 10)
    frame = pd.DataFrame({"worker": worker, "year": year, "firm": firm.ravel() % firms})
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms)[frame["firm"]] + year / 5
    X = rng.normal(size=(len(frame), 5)) + effects[:, None] / 2
    y = X @ np.arange(1, 6) + effects + rng.normal(size=len(frame))
    return frame.assign(**{f"x{j}": X[:, j] for j in range(5)}, y=y)


def ratings(n=1_000_000, users=50_000, items=25_000):
    """Two markets that hardly meet. The activity of users and of items has a Pareto tail."""
    rng = np.random.default_rng(0)
    market = rng.integers(0, 2, n)

    def draw(count, market):
        activity = 1 + rng.pareto(1.2, count // 2)
        return rng.choice(count // 2, n, p=activity / activity.sum()) + market * (count // 2)

    user, item = draw(users, market), draw(items, market ^ (rng.random(n) < 1e-4))
    effects = rng.normal(size=users)[user] + rng.normal(size=items)[item]
    x = rng.normal(size=n) + effects / 2
    return pd.DataFrame(
        {"user": user, "item": item, "x0": x, "y": x + effects + rng.normal(size=n)}
    )


def firms(n=1_000_000):
    """`price` is endogenous, and `cost` and `tax` move it."""
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, n // 100, n), rng.integers(2000, 2020, n)
    frame = pd.DataFrame(rng.normal(size=(n, 5)), columns=["a", "b", "c", "cost", "tax"])
    shock = rng.normal(size=n) + np.sin(firm) + year / 9
    price = shock + frame.a + frame.cost / 4 + frame.tax / 9 + rng.normal(size=n)
    y = frame.a + frame.b - price + shock
    return frame.assign(firm=firm, year=year, treated=firm % 2, price=price, y=y)
