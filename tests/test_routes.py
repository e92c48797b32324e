"""Every solver and route, on every backend and dtype, against the exact oracle.

Each case names the steps that it is there to cover, and fails if the log shows that they did not
run. So a threshold cannot move without this file's knowing.
"""

import itertools
import logging
import types

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem

import anylinreg as alr
from anylinreg import GradientDescent

pytestmark = pytest.mark.jax_by_default("x32")


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow_on_jax)


def plain(xp):
    return problem(40, 4)


def wide(xp):
    X, y = problem(6, 9)
    return X / X.std(axis=0), y


def collinear(xp):
    return conditioned(1e3 if xp.single else 1e6, n=40, p=4)


def dependent(xp):
    X, y = plain(xp)
    return X[:, [0, 1, 2, 0]], y


def wide_with_repeats(xp):
    X, y = wide(xp)
    return X[[0, 1, 2, 3, 4, 0]], y


def close(xp):
    X, _ = plain(xp)
    return X, X @ [1, 2, 3, 4] + 1e-5 * np.sin(np.arange(40))


def huge(xp):
    return tuple(values * 2.0 ** (70 if xp.single else 600) for values in plain(xp))


def fit(**options):
    return lambda X, y: alr.fit(X, y, **options), options


def descend(**settings):
    return fit(l2=0.1, solver=GradientDescent(**settings))


def compressed(**options):
    return lambda X, y: alr.fit(alr.compress(X, y), **options), options


def path(X, y):
    return alr.fit_path(X, y, l2=[1, 0.1])[1]


def last_window(X, y):
    return alr.fit_rolling(X, y, None)[39]


def ridge_window(X, y):
    return alr.fit_rolling(X, y, None, l2=0.1)[39]


NORMAL, FACTOR, KERNEL = "solver: normal equations", "solver: factor", "solver: kernel"
ROUTES = {
    "least squares": (plain, fit(), [NORMAL]),
    "one ridge": (plain, fit(l2=0.1), [NORMAL]),
    "one ridge through zero": (plain, fit(l2=0.1, fit_intercept=False), [NORMAL]),
    "through zero": (plain, fit(fit_intercept=False), [FACTOR]),
    "compressed": (plain, compressed(l2=0.1), [FACTOR]),
    "path": (plain, (path, {"l2": 0.1}), []),
    "collinear": (collinear, fit(), [NORMAL, "refinement"]),
    "dependent": (dependent, fit(), [NORMAL, "careful factor", "weak directions", "null space"]),
    "faint ridge": (dependent, fit(l2=1e-20), [NORMAL, "careful factor", "null space"]),
    "close fit": (close, compressed(), [FACTOR]),
    "huge": (huge, fit(), []),
    "wide ridge": (wide, fit(l2=0.1), [KERNEL]),
    "wide, faint ridge": (wide_with_repeats, fit(l2=1e-20), [KERNEL, "careful factor"]),
    "wide": (wide, fit(), [FACTOR]),
    "wide and dependent": (wide_with_repeats, fit(), [FACTOR, "null space"]),
    "windows": (plain, (last_window, {}), []),
    "ridge windows": (plain, (ridge_window, {"l2": 0.1}), ["solver: windows, by normal equations"]),
    "merged windows": (dependent, (last_window, {}), ["merged windows"]),
    "Huber": (plain, fit(l2=0.1, loss=alr.Huber(1e3)), ["solver: Huber"]),
    "Nesterov": (plain, descend(), ["solver: descent", "Nesterov on a factor"]),
    "plain descent": (plain, descend(learning_rate=0.05, standardize=True), ["Plain on a factor"]),
    "momentum": (plain, descend(momentum=0.5, batch_size=40), ["Momentum on the rows"]),
    "SVRG": (plain, descend(momentum=0.1, batch_size=16), ["VarianceReduced on the rows"]),
    "fast SVRG": (plain, descend(batch_size=16), ["AcceleratedBatches on the rows"]),
}
SLOW_TO_COMPILE = {
    "merged windows",
    "ridge windows",
    "faint ridge",
    "wide, faint ridge",
    "close fit",
    "collinear",
    "fast SVRG",
    "compressed",
    "one ridge through zero",
    "wide and dependent",
}
WHERE_PRECISION_IS_SHORT = {
    "collinear": ["careful factor", "weak directions"],
    "close fit": ["recentred pass"],
    "huge": ["rescaled pass"],
}
"""Steps that float32 data take only on a device without float64."""


@pytest.fixture
def steps(caplog):
    caplog.set_level(logging.DEBUG, "anylinreg")
    return caplog


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize(
    "name", [slow(name) if name in SLOW_TO_COMPILE else name for name in ROUTES]
)
def test_least_squares_by_every_route(xp, name, steps):
    data, (solve, options), expected = ROUTES[name]
    X, y = map(xp.stored, data(xp))
    coef = xp.host(solve(xp(X), xp(y)).coef)
    if not (xp.single and xp.has_float64):
        expected = expected + WHERE_PRECISION_IS_SHORT.get(name, [])
    elif name in ("collinear", "wide, faint ridge"):
        expected = expected[:1]
    elif name == "dependent":  # float64 products resolve all that float32 holds
        expected = [NORMAL, "null space"]
    if xp.name == "numpy" and name != "huge":  # so few rows get no further pass
        further = "recentred pass", "weak directions"
        expected = ["QR decomposition" if step in further else step for step in expected]
    if xp.name == "numpy" and name == "windows":
        expected = ["solver: windows, by batched Cholesky"]
    assert set(expected) <= set(steps.messages)
    l2, intercept = options.get("l2", 1e-200), options.get("fit_intercept", True)
    tol = max(xp.tol, 1e-8) if "solver" in options else xp.tol
    assert normwise(coef, exact(X, y, l2=l2, intercept=intercept)[0], X / X.max()) <= tol


@pytest.mark.parametrize(
    ("name", "step"),
    [("collinear", "weak directions"), ("close fit", "recentred pass")],
)
def test_more_rows_of_numpy_get_further_passes(name, step, steps):
    data, (solve, _), _ = ROUTES[name]
    X, y = data(types.SimpleNamespace(single=False))
    coef = solve(np.tile(X, (50, 1)), np.tile(y, 50)).coef
    assert step in steps.messages
    assert normwise(coef, exact(X, y)[0], X / X.max()) <= 1e-11


@pytest.mark.parametrize("n", [37, 101, 333])
def test_constants_stay_exact_in_a_qr_decomposition(n, steps):
    X, y = conditioned(1e4, n=n, p=3)
    X = np.c_[np.round(X * 1e7).astype(int), np.full(n, 2019)]
    with pytest.warns(alr.RankWarning, match="column 3 is constant"):
        model = alr.fit(X, np.c_[y, np.full(n, 0.3)])
    assert "QR decomposition" in steps.messages
    assert not model.coef[:, 1].any()
    assert normwise(model.coef[:3, 0], exact(X[:, :3], y)[0], X[:, :3]) <= 1e-11


@pytest.mark.xp("numpy", "torch-cpu", "strict-x32", "cuda")
@pytest.mark.parametrize("noise", [1e-4, 1e-6])
def test_a_close_fit_of_many_columns_is_factored_once(xp, noise, steps):
    rng = np.random.default_rng(0)
    X = xp.stored(rng.normal(size=(1000, 150)) + rng.normal(size=(1000, 1)) / 4)
    y = xp.stored(X @ rng.normal(size=150) + noise ** (0.5 if xp.single else 1) * np.sin(X[:, 0]))
    model = alr.fit(xp(X), xp(y))
    assert steps.messages in ([NORMAL], [NORMAL, "refinement"])
    A = np.c_[np.ones(1000), X]
    size = np.linalg.norm(y - A @ np.linalg.lstsq(A, y)[0])
    xp.close(alr.infer(model).sigma, size / (1000 - 151) ** 0.5, 1e-3 if xp.single else 1e-8)
    xp.close(model._statistics.compressed.leftover[0, 0], size / 1000**0.5, 1e-3)


@pytest.mark.parametrize("solver", [None, GradientDescent()], ids=["lasso", "descent"])
@pytest.mark.parametrize("data", [plain, slow(wide)])
def test_the_lasso_by_every_route(xp, data, solver, steps):
    """With its signs known, the lasso is least squares on a shifted y."""
    X, y = map(xp.stored, data(xp))
    coef = xp.host(alr.fit(xp(X), xp(y), l1=0.3, solver=solver).coef).astype(float)
    assert f"solver: {'descent' if solver else 'lasso'}" in steps.messages
    centred, kept = X - X.mean(axis=0), coef != 0
    shift = np.linalg.pinv(centred[:, kept].T) @ np.sign(coef[kept]) * len(y) * 0.15
    tol = max(xp.tol, 1e-8 if solver else 0)
    assert 0 < kept.sum() < len(coef)
    assert normwise(coef[kept], exact(X[:, kept], y - shift)[0], X[:, kept]) <= tol
    assert (abs((y - X @ coef) @ centred)[~kept] <= len(y) * 0.15).all()


@pytest.mark.parametrize("copies", [1, slow(1000)])
def test_a_quantile_by_every_route(xp, copies, steps):
    """The best line passes through two of the points."""
    x, y = (xp.stored(values).ravel() for values in problem(15, 1))
    lines = [exact(x[[i, j]], y[[i, j]]) for i, j in itertools.combinations(range(15), 2)]
    slope, _ = min(lines, key=lambda line: alr.Quantile(0.3).value(y - line[0] * x - line[1]).sum())
    model = alr.fit(xp(np.tile(x, copies)), xp(np.tile(y, copies)), loss=alr.Quantile(0.3))
    assert "solver: quantile" in steps.messages
    assert ("merged rows" in steps.messages) == (copies > 1)
    xp.close(model.coef, slope[0], max(xp.tol, 1e-9))


@pytest.mark.parametrize("shape", [(90, 3), (90, 31), (90, 32), (31, 60), (33, 60), (3, 90, 40)])
@pytest.mark.parametrize(
    "options",
    [{"l2": 0.1}, {"l2": 1e-20}, {"l2": [0.1, 1]}, {"l1": 0.1}, {"l2": 1, "loss": alr.Huber(1.0)}],
    ids=str,
)
def test_no_penalised_fit_has_a_rank(shape, options):
    model = alr.fit(*problem(*shape[-2:], k=2, batch=shape[:-2]), **options)
    assert (model.rank, model.history) == (None, None)
    assert model.converged.shape == model.n_rows.shape == shape[:-2]
