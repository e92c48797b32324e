"""Huber and quantile fits, against optimality conditions and other solvers."""

import numpy as np
import pytest
import scipy.optimize
from oracle import problem

import anylinreg as alr
from anylinreg import GradientDescent, Huber, Quantile


def with_outliers(n=60, p=4, k=None):
    X, y = problem(n, p, k)
    y[::9] += 40
    return X, y


def linear_program(X, y, q, w):
    n, design = len(y), np.column_stack([X, np.ones(len(y))])
    cost, bounds = (
        np.r_[np.zeros(design.shape[1]), q * w, (1 - q) * w] / w.sum(),
        [(None, None)] * design.shape[1] + [(0, None)] * 2 * n,
    )
    return scipy.optimize.linprog(
        cost, A_eq=np.hstack([design, np.eye(n), -np.eye(n)]), b_eq=y, bounds=bounds
    ).fun


@pytest.mark.parametrize("solver", [None, GradientDescent()], ids=["newton", "descent"])
def test_huber_agrees_with_statsmodels(xp, solver):
    sm = pytest.importorskip("statsmodels.api")
    X, y = map(xp.stored, with_outliers(k=2))
    y[:, 1] *= 2.0**-20
    model = alr.fit(xp(X), xp(y), loss=Huber(), solver=solver)
    for j in range(2):
        peer = sm.RLM(y[:, j], sm.add_constant(X)).fit(
            conv="coefs", tol=1e-14 * y[:, j].std(), maxiter=500
        )
        xp.close(model.coef[:, j], peer.params[1:], max(xp.tol, 1e-8))
        xp.close(model.loss.delta[j], 1.345 * peer.scale, max(xp.tol, 1e-8))


@pytest.mark.parametrize(
    "options", [{}, {"l2": 0.1}, {"fit_intercept": False}, {"l2": 0.1, "scale_penalty": True}]
)
@pytest.mark.parametrize("delta", [1e-4, 1, 1e3])
def test_huber_with_a_given_delta(delta, options):
    (X, y), w = with_outliers(), np.linspace(0, 2, 60)
    X[1] *= 100
    model = alr.fit(X, y, weights=w, loss=Huber(delta), **options)
    spread = np.cov(X.T, aweights=w, ddof=0).diagonal() if options.get("scale_penalty") else 1
    pull = (
        np.average(X.T * np.clip(y - model.predict(X), -delta, delta), 1, w)
        - options.get("l2", 0) * spread * model.coef
    )
    assert model.loss == Huber(delta)
    assert abs(pull / X.std(axis=0)).max() < 1e-8 * min(delta, 1)


def test_integer_weights_repeat_rows_in_huber():
    (X, y), counts = with_outliers(), np.arange(60) % 3
    repeated = alr.fit(np.repeat(X, counts, 0), np.repeat(y, counts), loss=Huber())
    np.testing.assert_allclose(
        alr.fit(X, y, weights=counts, loss=Huber()).coef, repeated.coef, rtol=1e-8
    )


@pytest.mark.parametrize("q", [0.5, 0.05])
def test_quantile_matches_a_linear_program(xp, q):
    X, y = map(xp.stored, with_outliers())
    w = xp.stored(np.linspace(0, 2, 60))
    model = alr.fit(xp(X), xp(y), weights=xp(w), loss=Quantile(q)).to(np)
    reached = np.average(Quantile(q).value(y - X @ model.coef - model.intercept), weights=w)
    assert reached == pytest.approx(linear_program(X, y, q, w), rel=1e-5 if xp.single else 1e-9)


@pytest.mark.parametrize("loss", [Huber(), Quantile()])
@pytest.mark.parametrize(
    "kind", ["exact", "huge outlier", "offset", "batch", "constant y", "collinear"]
)
def test_robust_fits_on_degenerate_data(kind, loss, recwarn):
    X, _ = problem(61, 2)
    y = X @ [1, 2] + 3 if kind != "constant y" else np.full(61, 3.0)
    right = y.copy()
    y[::10] += {"exact": 0, "huge outlier": 1e12}.get(kind, 50)
    X = {"offset": X + 1e6, "collinear": X[:, [0, 1, 1]], "batch": np.stack([X, 2 * X])}.get(
        kind, X
    )
    model = alr.fit(X, np.stack([y, y]) if kind == "batch" else y, loss=loss)
    collapsed = isinstance(loss, Huber) and kind != "exact"  # the other rows lie on one plane
    expected = [alr.RankWarning] * (kind == "collinear") + [alr.ConvergenceWarning] * collapsed
    assert [w.category for w in recwarn] == expected
    assert abs(model.predict(X) - right).max() < 1e-7


def tied(kind, n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    level = X @ rng.normal(size=3) + rng.normal(size=n)
    return X, {
        "ratings": np.clip(np.round(level + 4), 1, 5),
        "counts": rng.poisson(np.exp(level / 3 - 0.3)).astype(float),
        "censored": np.maximum(level - 0.3, 0),
    }[kind]


@pytest.mark.filterwarnings("ignore:The scale of the residuals collapsed")
@pytest.mark.parametrize("kind", ["ratings", "counts", "censored"])
def test_huber_converges_on_ties(kind):
    for seed in range(25):
        X, y = tied(kind, 40 + 20 * seed, seed)
        model = alr.fit(X, y, loss=Huber())
        residual, delta = y - model.predict(X), model.loss.delta
        assert model.converged
        assert delta == pytest.approx(1.345 * np.median(abs(residual)) / 0.67448975, abs=1e-8)
        assert abs(np.clip(residual, -delta, delta) @ X).max() < 1e-8 * len(y)


@pytest.mark.xp("numpy", "torch-cpu")
@pytest.mark.parametrize("options", [{}, {"l1": 1e-3}, {"solver": GradientDescent()}], ids=str)
def test_a_collapsed_scale_warns_with_the_way_out(xp, options):
    x = np.arange(40.0)
    y = np.where(x % 8 == 3, x, 0)
    with pytest.warns(alr.ConvergenceWarning, match=r"collapsed.*Huber\(delta="):
        alr.fit(xp(x), xp(y), loss=Huber(), **options)
    assert xp.host(alr.fit(xp(x), xp(y), loss=Huber(5), **options).coef) > 0


@pytest.mark.parametrize("q", [0.001, 0.5, 0.999])
def test_quantiles_of_many_heavy_tailed_rows_are_optimal(q):
    """At the optimum the line passes through two rows, whose scores balance all the others'."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=500_000)
    y = x * rng.lognormal(size=500_000)
    model = alr.fit(x, y, loss=Quantile(q))
    residual, design = y - model.predict(x), np.column_stack([np.ones_like(x), x])
    order = np.argsort(abs(residual))
    on, off = order[:2], order[2:]
    scores = np.linalg.solve(design[on].T, -design[off].T @ (q - (residual[off] < 0)))
    assert abs(residual[on]).max() < 1e-7
    assert ((q - 1 <= scores) & (scores <= q)).all()


@pytest.mark.xp("numpy-cpu-float64", "torch-cpu-float32", "strict-device1-float64")
def test_merged_rows_give_the_fit_of_all_rows(xp):
    """Each row comes 400 times, which changes no quantile."""
    X, y = map(xp.stored, with_outliers())
    w = xp.stored(np.linspace(0, 2, 60))
    many = (xp(np.tile(v, (400, 1)[: v.ndim])) for v in (X, y, w))
    model = alr.fit(next(many), next(many), weights=next(many), loss=Quantile(0.3)).to(np)
    reached = np.average(Quantile(0.3).value(y - X @ model.coef - model.intercept), weights=w)
    assert reached == pytest.approx(linear_program(X, y, 0.3, w), rel=1e-5 if xp.single else 1e-9)


def test_subgradient_steps_approach_the_median():
    X, y = with_outliers()
    solver = GradientDescent(learning_rate=0.05, standardize=True, max_epochs=3000)
    assert alr.fit(X, y, loss=Quantile(), solver=solver).history.loss[-1] == pytest.approx(
        linear_program(X, y, 0.5, np.ones(60)), rel=1e-2
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: alr.fit(X, y, loss=Quantile(), l2=1), "Quantile loss takes no l2"),
        (lambda X, y: alr.fit(X, y, loss=Quantile(), solver=GradientDescent()), "learning_rate"),
        (lambda X, y: alr.fit(alr.compress(X, y), loss=Huber()), "needs the rows"),
        (lambda X, y: Quantile(1), "between 0 and 1"),
        (lambda X, y: Huber(0), "positive"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(*problem())


def test_the_automatic_lasso_grid_serves_targets_in_any_units():
    X, y = problem()
    errors = alr.fit_cv(X, np.column_stack([y, 1e-5 * y]), l1="auto", per_target=True).errors.min(
        axis=0
    )
    assert errors[1] * 1e10 == pytest.approx(errors[0], rel=0.01)


@pytest.mark.parametrize("tilt", [1e-10, 1e-8, 1e-6])
@pytest.mark.parametrize("delta", [None, 1.0])
def test_huber_follows_a_nearly_flat_valley(tilt, delta):
    """Two outliers that balance are all that a column holds."""
    rng = np.random.default_rng(0)
    X, column = rng.normal(size=(300, 4)), np.r_[1, 1 + tilt, tilt * rng.normal(size=298)]
    y = X.sum(axis=1) + rng.standard_t(3, size=300) + np.r_[20, -20, np.zeros(298)]
    model = alr.fit(X := np.column_stack([X, column]), y, loss=alr.Huber(delta))
    scores = np.clip(model.residuals(X, y) / model.loss.delta, -1, 1)
    assert model.converged
    np.testing.assert_allclose(scores @ X / 300, 0, atol=1e-10)
