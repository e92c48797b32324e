"""Inputs that are easy for a plain method, and once stalled or filled memory."""

import logging
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import anylinreg as alr
from anylinreg._effects.singletons import singletons

pd = pytest.importorskip("pandas")


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def ratings(n=60_000, users=4000, items=3000):
    """Heavy tails in two markets that hardly meet, and a long chain that hangs from them."""
    rng = np.random.default_rng(0)
    market, link = rng.integers(0, 2, n), np.arange(8000) // 2

    def draw(count, market):
        activity = 1 + rng.pareto(1.0, count // 2)
        return rng.choice(count // 2, n, p=activity / activity.sum()) + market * (count // 2)

    user, item = draw(users, market), draw(items, market ^ (rng.random(n) < 1e-3))
    return [np.r_[user, user.max() + link // 2], np.r_[item, item.max() + (link + 1) // 2]]


def lattice(side=40, workers=6000):
    """Workers move only to a neighbouring firm on a map."""
    rng = np.random.default_rng(0)
    steps = rng.integers(-1, 2, (workers, 4, 2)).cumsum(axis=1)
    places = (rng.integers(0, side, (workers, 1, 2)) + steps) % side
    return [np.arange(4 * workers) // 4, (places @ [side, 1]).ravel()]


def chain(n=40_000):
    link = np.arange(n) // 2
    return [link // 2, (link + 1) // 2]


@pytest.mark.parametrize("make", [ratings, lattice, chain])
def test_poorly_connected_levels(make, caplog):
    caplog.set_level(logging.DEBUG, "anylinreg")
    labels, rng = make(), np.random.default_rng(1)
    effects = sum(rng.normal(size=each.max() + 1)[each] for each in labels)
    x = effects + rng.normal(size=len(effects))
    y = 2 * x + effects + rng.normal(size=len(x))
    model, peak = peak_bytes(lambda: alr.fit(x, y, absorb=labels))
    assert "multilevel preconditioner" in caplog.messages
    assert peak < 600 * len(x)
    residuals = model.residuals(x, y, absorb=labels)  # the normal equations hold
    assert abs(residuals @ x) < 1e-9 * len(x)
    assert max(abs(np.bincount(each, residuals)).max() for each in labels) < 1e-7


@pytest.mark.xp("torch")
def test_torch_solves_for_the_levels_itself(xp, caplog):
    caplog.set_level(logging.DEBUG, "anylinreg")
    labels = lattice(20, 1000)
    x = xp.stored(np.sin(np.arange(4000.0) ** 2))
    y = xp.stored(x + np.cos(labels[1]) + np.cos(np.arange(4000.0) ** 2))
    model = alr.fit(xp(x), xp(y), absorb=labels)
    assert "multilevel preconditioner" in caplog.messages
    xp.close(model.coef, alr.fit(x, y, absorb=labels).coef, max(xp.tol, 1e-10))


@pytest.mark.parametrize("seed", range(5))
def test_singletons_are_those_that_repeated_passes_find(seed):
    rng = np.random.default_rng(seed)
    codes = [rng.integers(0, 130, 400) for _ in range(2 + seed % 2)]
    left = counted = rng.random(400) < 0.9
    for _ in range(400):
        left = left & np.all([np.bincount(c, left)[c] > 1 for c in codes], axis=0)
    assert (singletons(codes, [130] * len(codes), counted) == counted & ~left).all()


def test_a_chain_of_singletons():
    row = np.arange(80_000)
    assert singletons([row // 2, (row + 1) // 2], [40_000, 40_001], row >= 0).all()


def many_levels(levels, n):
    rng = np.random.default_rng(0)
    a, x = rng.permutation(n) % levels, rng.normal(size=n)
    return pd.DataFrame({"x": x, "a": pd.Categorical(a), "y": x + np.sin(a) + rng.normal(size=n)})


@pytest.mark.parametrize(("formula", "levels"), [("y ~ x + a", 16_000), ("y ~ a + x:a", 2500)])
def test_a_category_of_many_levels_needs_no_factor(formula, levels):
    frame = many_levels(levels, 5 * levels)
    model, peak = peak_bytes(lambda: alr.fit(formula, frame))
    assert peak < 1e8
    assert abs(np.bincount(frame["a"].cat.codes, model.residuals(frame))).max() < 1e-6


def test_infer_factors_the_rows_of_a_fit_by_iteration(monkeypatch):
    frame = many_levels(60, 500)
    right = alr.infer(alr.fit("y ~ x + a", frame), frame, cov="HC1")
    for module in ("_solvers.iterative.centred", "_inference.refusals"):
        monkeypatch.setattr(f"anylinreg.{module}.DIRECT_COLUMNS", 50)
    model = alr.fit("y ~ x + a", frame)
    np.testing.assert_allclose(alr.infer(model, frame, cov="HC1").stderr, right.stderr, rtol=1e-7)
    with pytest.raises(ValueError, match=r"Pass the rows.*absorb"):
        alr.infer(model)
    with pytest.raises(ValueError, match="not the rows"):
        alr.infer(model, frame.assign(y=frame["y"] + frame["x"]))


@pytest.mark.parametrize("wait", [600, 6])
@pytest.mark.parametrize("options", [{"l1": 1e-3}, {"l1": 1e-5}, {"bounds": (-1, 1)}], ids=str)
def test_a_sparse_lasso_beside_start_and_end_times(wait, options, monkeypatch):
    monkeypatch.setattr("anylinreg._solvers.iterative.centred.DIRECT_COLUMNS", 50)
    rng = np.random.default_rng(0)
    words = sparse.random_array((3000, 300), density=0.02, rng=rng)
    start, waits = 1.6e9 + rng.integers(0, 3e7, 3000), rng.exponential(wait, 3000).round()
    X = sparse.hstack([words, np.c_[start, start + waits]], format="csr")
    y = words @ rng.normal(size=300) + 2 * waits / wait + rng.normal(size=3000)
    ours, dense = (alr.fit(each, y, **options) for each in (X, X.toarray()))
    found, least = (
        np.mean(m.residuals(X, y) ** 2) + m.l1 * abs(m.coef).sum() for m in (ours, dense)
    )
    assert ours.converged
    assert found == pytest.approx(least, rel=1e-7)


def least_pinball(X, y, weights, q, l1, bounds):
    """By a linear program, in the positive and negative parts of the coefficients and residuals."""
    (n, p), shares, (lower, upper) = X.shape, weights / weights.sum(), bounds
    costs = np.r_[np.full(2 * p, l1), 0, q * shares, (1 - q) * shares]
    limits = [(0, upper)] * p + [(0, -lower)] * p + [(None, None)] + [(0, None)] * 2 * n
    equations = np.c_[X, -X, np.ones(n), np.eye(n), -np.eye(n)]
    return linprog(1e6 * costs, A_eq=equations, b_eq=y, bounds=limits).fun / 1e6


def pinball(model, X, y, weights):
    losses = model.loss.value(y - X @ model.coef - model.intercept)
    return np.average(losses, weights=weights) + model.l1 * abs(model.coef).sum()


@pytest.mark.parametrize("shape", [(200, 6), (30, 29), (20, 150)], ids=str)
@pytest.mark.parametrize(
    ("l1", "bounds"), [(0.05, (-np.inf, np.inf)), (0, (-0.02, 0.02)), (0.001, (0, np.inf))]
)
@pytest.mark.parametrize("q", [0.5, 0.9])
def test_penalised_quantiles_under_weights_of_six_decades(shape, l1, bounds, q):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=shape), 10 ** rng.uniform(0, 6, shape[0])
    y = X[:, :3].sum(axis=1) + rng.standard_t(2, shape[0])
    limits = None if bounds[0] == -np.inf else bounds
    model = alr.fit(X, y, weights=weights, loss=alr.Quantile(q), l1=l1, bounds=limits)
    least = least_pinball(X, y, weights, q, l1, bounds)
    assert pinball(model, X, y, weights) == pytest.approx(least, rel=1e-6)


def test_a_wide_quantile_lasso_on_every_backend(xp):
    rng = np.random.default_rng(0)
    X = xp.stored(rng.normal(size=(2, 15, 200)))
    y = xp.stored(X[..., :3].sum(axis=-1) + rng.normal(size=(2, 15)))
    model, ones = alr.fit(xp(X), xp(y), loss=alr.Quantile(0.4), l1=0.1).to(np), np.ones(15)
    for i in range(2):
        least = least_pinball(X[i], y[i], ones, 0.4, 0.1, (-np.inf, np.inf))
        assert pinball(model[i], X[i], y[i], ones) == pytest.approx(least, rel=max(xp.tol, 1e-8))


@pytest.mark.parametrize("kind", ["LeaveOneOut", "KFold", "pairs", "count"])
def test_any_folds_of_one_row_take_linear_memory(kind):
    selection = pytest.importorskip("sklearn.model_selection")
    X, y, _ = alr.data.simulate(2000, 5)
    folds = {
        "LeaveOneOut": selection.LeaveOneOut(),
        "KFold": selection.KFold(2000, shuffle=True),
        "pairs": selection.LeaveOneOut().split(X),
        "count": 2000,
    }[kind]
    right = alr.fit_cv(X, y, folds="loo")
    found, peak = peak_bytes(lambda: alr.fit_cv(X, y, folds=folds))
    assert peak < 4000 * len(y)
    np.testing.assert_array_equal(found.errors, right.errors)


SIXTY = " + ".join(f"v{j}" for j in range(60))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (f"({SIXTY})**3", "36,050 columns.*fewer terms"),
        (SIXTY.replace("+", "*"), "columns.*fewer terms"),
        ("bs(v0, df=20000)", r"bs\(v0, df=20000\), with 20,000 columns.*fewer knots"),
        ("poly(v0, 20000)", "lower degree"),
        ("a:b", r"a:b has 4,000,000 columns.*\| a\^b"),
    ],
    ids=range(5),
)
def test_a_formula_that_cannot_fit_is_refused_first(terms, message, monkeypatch):
    monkeypatch.setattr("anylinreg._errors.free_memory", lambda: 1e9)
    rows = np.arange(50_000)
    frame = pd.DataFrame({f"v{j}": np.sin(rows * (j + 1.0)) for j in range(60)})
    frame = frame.assign(y=rows, a=pd.Categorical(rows % 2000), b=pd.Categorical(rows // 25))

    def refused():
        with pytest.raises(MemoryError, match=message):
            alr.fit(f"y ~ {terms}", frame)

    assert peak_bytes(refused)[1] < 1e8


def test_a_stream_of_too_many_sparse_columns_is_refused_at_its_first_chunk():
    chunks = iter([(sparse.eye_array(20, 200_000, format="csr"), np.ones(20))] * 3)
    with pytest.raises(MemoryError, match=r"200,000 columns.*do without a factor"):
        alr.compress_stream(chunks)
    assert len(list(chunks)) == 2
