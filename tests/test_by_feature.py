"""`penalty_weights` and `bounds`, in every solver and entry point."""

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem
from scipy import optimize

import anylinreg as alr

pd = pytest.importorskip("pandas")
FACTORS = np.array([0, 2.0, 1, 0.25])
DESCENT = alr.GradientDescent()
few = pytest.mark.xp("numpy", "torch-cpu-float64", "gpulike", "strict-x32", "jax-cpux32", "cuda")


def violation(X, y, coef, l1=0, l2=0, factors=1, bounds=(-np.inf, np.inf), loss=None):
    """By how much the optimality conditions fail, on standardised data."""
    residual = y - X @ coef
    if loss is None:
        slope = 2 * (residual - residual.mean())
    else:
        level = optimize.brentq(lambda b: loss.derivative(residual - b).sum(), -1e4, 1e4)
        slope = loss.derivative(residual - level)
    gradient = -(X - X.mean(axis=0)).T @ slope / len(y) + 2 * l2 * factors * coef
    up, down = (
        -way * gradient - l1 * factors * np.where(way * coef >= 0, 1, -1) for way in (1, -1)
    )
    assert (coef >= bounds[0]).all()
    assert (coef <= bounds[1]).all()
    gain = np.maximum(up * (coef < bounds[1]), down * (coef > bounds[0]))
    return (gain / X.std(axis=0)).max() / y.std()


@few
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("shape", [(40, 4), (6, 8)], ids=["tall", "wide"])
def test_a_ridge_with_factors_by_every_way_in(xp, shape, scaled):
    X, y = map(xp.stored, problem(*shape))
    factors = np.resize(FACTORS, shape[1])
    options = {"penalty_weights": factors, "scale_penalty": scaled}
    right = exact(X, y, l2=0.5, metric=factors**0.5 * (X.std(axis=0) if scaled else 1))[0]
    data, twice = (xp(X), xp(y)), xp(np.c_[y, y])
    found = [
        alr.fit(*data, l2=0.5, **options).coef,
        alr.fit(data[0], twice, l2=[0.5, 3], **options).coef[:, 0],
        alr.fit(alr.compress(*data), l2=0.5, **options).coef,
        alr.fit_path(*data, l2=[0.5, 100], **options).coef[0, :],
        alr.fit_cv(*data, l2=[0.5], folds=3, **options).model.coef,
    ]
    if xp.name == "numpy":
        found += [
            alr.fit_groups(*data, np.zeros(len(y)), l2=0.5, **options)[1].coef[0],
            alr.fit_rolling(*data, len(y), l2=0.5, **options).coef[-1],
        ]
    for coef in found:
        assert normwise(xp.host(coef), right, X) <= xp.tol
    for more in ({"loss": alr.Huber(1e4)}, {"solver": DESCENT}):
        coef = xp.host(alr.fit(*data, l2=0.5, **options, **more).coef)
        assert normwise(coef, right, X) <= max(xp.tol, 1e-8)


def test_dependent_controls_get_the_least_norm():
    X, y = problem()
    X = np.c_[X, 2 * X[:, 0], X[:, 1]]
    model = alr.fit(X, y, l2=0.5, penalty_weights=[0, 1, 1, 1, 0, 3])
    right = exact(X, y, l2=0.5, metric=np.sqrt([1e-100, 1, 1, 1, 1e-100, 3]))[0]
    np.testing.assert_allclose(model.coef, right, rtol=1e-10)
    np.testing.assert_allclose(
        alr.fit(X[:, :4], y, l2=9, penalty_weights=0).coef, exact(X[:, :4], y)[0]
    )


@pytest.mark.parametrize("folds", [3, "loo"])
@pytest.mark.parametrize("shape", [(20, 4), (8, 12)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [{"penalty_weights": {0: 0, 2: 4}}, {"penalty_weights": {1: 9}}, {"bounds": (0, 1)}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_cross_validation_equals_refits(shape, folds, options):
    X, y = problem(*shape)
    tests = np.array_split(np.arange(len(y)), len(y) if folds == "loo" else folds)
    paths = [
        alr.fit_path(np.delete(X, t, 0), np.delete(y, t), l2=[0.01, 2], **options) for t in tests
    ]
    misses = np.hstack([path.predict(X[t]) - y[t] for path, t in zip(paths, tests, strict=True)])
    result = alr.fit_cv(X, y[:, None], l2=[0.01, 2], folds=folds, per_target=True, **options)
    np.testing.assert_allclose(result.errors[:, 0], (misses**2).mean(axis=1), rtol=1e-8)
    assert np.isfinite(alr.fit_cv(X, y, folds=folds, **options).errors).all()


LOWER, UPPER = np.array([0, -np.inf, 0.25, 1]), np.array([np.inf, 0.0625, 0.25, 1.5])
KINKED = [
    {"bounds": (0, np.inf)},
    {"l1": 0.2, "penalty_weights": FACTORS},
    {"l1": 0.2, "l2": 0.1, "penalty_weights": FACTORS, "bounds": (LOWER, UPPER)},
]


def resized(options, p):
    each = {name: np.resize(v, p) for name, v in options.items() if name == "penalty_weights"}
    bounds = tuple(np.resize(side, p) for side in options.get("bounds", (-np.inf, np.inf)))
    conditions = {name: options.get(name, 0) for name in ("l1", "l2")} | {"bounds": bounds}
    return conditions | each, conditions | {"factors": each.get("penalty_weights", 1)}


@few
@pytest.mark.parametrize("shape", [(60, 20), (12, 20)], ids=["tall", "wide"])
@pytest.mark.parametrize("options", KINKED, ids=["non-negative", "lasso", "all"])
def test_the_optimality_conditions(xp, shape, options):
    X, y = map(xp.stored, problem(*shape))
    options, conditions = resized(options, 20)
    for data in [(xp(X), xp(y)), (alr.compress(xp(X), xp(y)),)]:
        model = alr.fit(*data, **options)
        assert xp.host(model.converged)
        assert violation(X, y, xp.host(model.coef).astype(float), **conditions) <= xp.tol


@few
@pytest.mark.parametrize("options", KINKED, ids=["non-negative", "lasso", "all"])
def test_descent_finds_the_same_zeros_and_bounds(xp, options):
    X, y = map(xp.stored, problem(60, 8))
    options, conditions = resized(options, 8)
    settings = [{"solver": DESCENT}, {"solver": alr.GradientDescent(batch_size=20)}]
    for more in [*settings, {"loss": alr.Huber(1.0)}][: 1 if xp.name == "jax" else 3]:
        coef = xp.host(alr.fit(xp(X), xp(y), **options, **more).coef).astype(float)
        assert violation(X, y, coef, **conditions, loss=more.get("loss")) <= max(xp.tol, 1e-8)


@pytest.mark.parametrize("seed", range(40))
def test_random_boxes(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(3, 50, 2)
    X, y = problem(n, p, seed=seed)
    X = X + (seed % 3) * 5 * X[:, :1]
    X[:, -1] = X[:, 0] if seed % 2 else X[:, -1]
    lower, upper = np.sort(rng.choice([-np.inf, -1, -0.1, 0, 0, 0.3, 2], (2, p)), axis=0)
    options = {"l1": rng.choice([0, 0.01, 1]), "l2": rng.choice([0, 0, 0.1])}
    options["bounds"], factors = (
        (lower, np.where(upper < -9, np.inf, upper)),
        rng.choice([0, 1, 1, 3], p),
    )
    model = alr.fit(X, y, penalty_weights=factors, **options)
    assert model.converged
    assert violation(X, y, model.coef, factors=factors, **options) <= 1e-9


def test_non_negative_least_squares_agrees_with_scipy():
    X, y = conditioned(1e4, p=30)
    coef = alr.fit(X, y, bounds=(0, None), fit_intercept=False).coef
    right = optimize.nnls(X, y)[0]
    assert ((coef == 0) == (right == 0)).all()
    assert normwise(coef, right, X) <= 1e-8


def test_bounds_in_every_entry_point():
    X, y = problem(30, 4)
    X[:, 3] = 7  # a constant column, whose bounds leave out 0
    options = {"bounds": (LOWER, UPPER), "penalty_weights": FACTORS, "l2": 0.1}
    model = alr.fit(X, y, l1=0.2, **options)
    assert (model.coef[2:].tolist(), model.rank) == ([0.25, 1], None)
    found = [
        alr.fit(X, y, l1=0.2, solver=DESCENT, **options),
        alr.fit_path(X, y, l1=[9, 0.2, 0], **options)[1],
        alr.fit_path(X, y, l1=0.2, **options | {"l2": [0.1, 1]})[0],
        alr.fit_cv(X, y, l1=[0.2], **options).model,
        alr.fit_groups(X, y, np.zeros(30), l1=0.2, **options)[1][0],
        alr.fit_rolling(X, y, 30, l1=0.2, **options)[-1],
    ]
    for other in found:
        np.testing.assert_allclose(other.predict(X), model.predict(X), rtol=1e-7)
        np.testing.assert_equal((other.bounds, other.penalty_weights), ((LOWER, UPPER), FACTORS))
    solver = alr.GradientDescent(standardize=True, max_epochs=500)
    sweep = alr.sweep_learning_rates(X, y, [0.02], l1=0.2, solver=solver, **options)
    assert sweep.loss[-1, 0] == pytest.approx(found[0].history.loss[-1])
    with pytest.raises(ValueError, match="near its bound"):
        alr.infer(alr.fit(X, y, bounds=(0, None)))


def pinball_program(X, y, q, l1, lower, upper):
    n, p = X.shape
    costs = np.r_[np.zeros(p + 1), np.full(n, q / n), np.full(n, (1 - q) / n), l1, l1]
    fits = np.c_[X, np.ones(n), np.eye(n), -np.eye(n), np.zeros((n, 2 * p))]
    sizes = np.c_[np.eye(p), np.zeros((p, 2 * n + 1)), -np.eye(p), np.eye(p)]
    limits = [*zip(lower, upper, strict=True), (None, None), *[(0, None)] * (2 * n + 2 * p)]
    found = optimize.linprog(
        costs, A_eq=np.r_[fits, sizes], b_eq=np.r_[y, np.zeros(p)], bounds=limits
    )
    return found.fun, found.x[:p]


@few
@pytest.mark.parametrize(("n", "q"), [(60, 0.5), (10, 0.8)], ids=["tall", "wide"])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_quantile_with_l1_matches_a_linear_program(xp, n, q, bounded):
    X, y = map(xp.stored, problem(n, 12))
    factors, loss = np.resize(FACTORS, 12), alr.Quantile(q)
    bounds = [np.resize(side, 12) for side in ((LOWER, UPPER) if bounded else (-np.inf, np.inf))]
    least, right = pinball_program(X, y, q, 0.05 * factors, *bounds)
    model = alr.fit(xp(X), xp(y), loss=loss, l1=0.05, penalty_weights=factors, bounds=bounds).to(np)
    assert model.converged
    value = loss.value(y - model.predict(X)).mean() + 0.05 * factors @ abs(model.coef)
    assert value == pytest.approx(least, rel=max(xp.tol, 1e-8))
    assert (right == 0).any()
    if xp.has_float64:
        assert ((model.coef == 0) == (right == 0)).all()


def test_values_by_name():
    X, y = problem(60, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "town": pd.Categorical(list("xyz") * 20)})
    for factors in (
        {"town[z]": 5, "town": 0, "b": 2},
        pd.Series({"b": 2, "town[y]": 0, "town[z]": 5}),
    ):
        model = alr.fit(frame, y, l2=1, penalty_weights=factors, bounds=({"town": 0}, {"a": 0.5}))
        assert model.penalty_weights.tolist() == [1, 2, 0, 5]
        np.testing.assert_equal(model.bounds, ([-np.inf, -np.inf, 0, 0], [0.5, *[np.inf] * 3]))
    assert alr.fit(frame, y, bounds=(None, None)).bounds is None

    errors = {
        "names 'c', but X has no such column. Its columns are 'a'": {"penalty_weights": {"c": 0}},
        "is -1.0 for column 'b'": {"penalty_weights": {"b": -1}},
        r"no value for columns 'town\[y\]', 'town\[z\]': \(2.0, 1": {"bounds": ({"town": 2}, 1)},
        "no value for column 'a'": {"bounds": ([np.nan, 0, 0, 0], None)},
        "each of 4 features, dummies included": {"bounds": ([0, 0, 0], None)},
        "must be a pair": {"bounds": 0},
    }
    for message, options in errors.items():
        with pytest.raises((ValueError, TypeError), match=message):
            alr.fit(frame, y, l2=1, **options)


@pytest.mark.xp("torch-cpu-float64", "jax-cpu-float64", "cuda-float64")
@pytest.mark.parametrize(("n", "scaled"), [(12, False), (12, True), (4, False)])
def test_the_factors_can_be_learnt(xp, n, scaled):
    values = [*problem(n, 5), np.array([0, 2, 1, 0.25, 3])]
    grad = __import__("jax").grad if xp.name == "jax" else xp.module.func.grad

    def outcome(X, y, factors):
        return (
            alr.fit(X, y, l2=0.3, penalty_weights=factors, scale_penalty=scaled).coef ** 3
        ).sum()

    for i, gradient in enumerate(grad(outcome, argnums=(0, 1, 2))(*map(xp, values))):
        step = np.random.default_rng(i).uniform(size=values[i].shape) * 1e-6
        ends = [outcome(*values[:i], values[i] + t * step, *values[i + 1 :]) for t in range(3)]
        assert (xp.host(gradient) * step).sum() == pytest.approx(
            np.dot([-1.5, 2, -0.5], ends), rel=1e-5
        )
