"""Sparse X: as its dense equivalent where it can be factored, and by iteration where it cannot."""

import logging
import tracemalloc

import numpy as np
import pytest
from oracle import exact, normwise
from scipy import sparse
from test_by_feature import violation

import anylinreg as alr
from anylinreg._backends import backend_of

pd = pytest.importorskip("pandas")
DESCENT, GRID = alr.GradientDescent(), [1e-9, 1e-3, 1]


def design(n=400, p=60, k=None, seed=0, density=0.04):
    """Sparse columns in mixed units, one that is empty, and a year and a price that are filled."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 2, (n, p)) * (rng.random((n, p)) < density) * np.resize([1, 100, 0.01], p)
    X[:, 3], X[:, 7] = rng.integers(2000, 2020, n), rng.normal(3e5, 1e3, n)
    y = X @ (rng.normal(size=(p, k or 1)) / (X.std(axis=0)[:, None] + 1e-3)) + rng.normal(
        size=(n, k or 1)
    )
    return X, y if k else y[:, 0]


@pytest.fixture(params=["scipy", "torch"])
def as_sparse(request):
    """X as a sparse matrix, and y in the same library."""
    if request.param == "scipy":
        return lambda X, y: (sparse.csr_array(X), y)
    torch = pytest.importorskip("torch")
    return lambda X, y: (torch.asarray(X).to_sparse(), torch.asarray(y))


@pytest.fixture
def iterative(monkeypatch, caplog):
    """Lower the width from which a sparse X is not factored."""
    monkeypatch.setattr("anylinreg._solvers.iterative.centred.DIRECT_COLUMNS", 10)
    caplog.set_level(logging.DEBUG, "anylinreg")
    return caplog


@pytest.mark.parametrize(
    "kind",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_array,
        sparse.dok_array,
        sparse.bsr_array,
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "?"])
def test_every_format_and_dtype(kind, dtype):
    X, y = design(100, 20, density=0.2)
    X, y = (X * 100).astype(dtype), y.astype("f4")
    ours, dense = (alr.fit(v, y, l2=0.1, scale_penalty=True) for v in (kind(X), X))
    assert ours.coef.dtype == dense.coef.dtype
    np.testing.assert_allclose(
        ours.predict(kind(X)), dense.predict(X), rtol=1e-6 if dtype == "f4" else 1e-12
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_torch_gives_tensors(layout):
    torch = pytest.importorskip("torch")
    X, y = (torch.asarray(v) for v in design())
    given = X.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    model = alr.fit(given, y)
    torch.testing.assert_close(model.predict(given), alr.fit(X, y).predict(X))
    with pytest.raises(NotImplementedError, match="sparse X"):
        alr.fit(given, y.requires_grad_()).coef.sum().backward()


def test_untidy_entries_are_read_and_left_as_they_are():
    parts = (
        np.array([1.0, 2, 3, 0, 5, 4, 1]),
        np.array([1, 0, 1, 0, 1, 0, 0]),
        np.array([0, 3, 3, 5, 7]),
    )
    X, y = sparse.csr_array(tuple(part.copy() for part in parts), shape=(4, 3)), [1, 2, 4, 8]
    dense = [[2, 4, 0], [0, 0, 0], [0, 5, 0], [5, 0, 0]]
    np.testing.assert_allclose(alr.fit(X, y, l2=1).coef, alr.fit(dense, y, l2=1).coef)
    np.testing.assert_equal((X.data, X.indices, X.indptr), parts)


CALLS = {
    "least squares": lambda X, y: alr.fit(X, y).coef,
    "through zero": lambda X, y: alr.fit(X, y, fit_intercept=False).coef,
    "weights": lambda X, y: alr.fit(X, y, weights=(np.arange(400) % 5).tolist(), l2=0.1).coef,
    "lasso": lambda X, y: alr.fit(X, y, l1=0.1, bounds=(0, None)).coef,
    "Huber": lambda X, y: alr.fit(X, y, loss=alr.Huber()).coef,
    "quantile": lambda X, y: alr.fit(X, y, loss=alr.Quantile(0.3)).score(X, y),
    "quantile, l1": lambda X, y: alr.fit(X, y, loss=alr.Quantile(0.3), l1=0.01).score(X, y),
    "descent": lambda X, y: alr.fit(X, y, solver=DESCENT).coef,
    "batches": lambda X, y: (
        alr.fit(X, y, solver=alr.GradientDescent(batch_size=150, max_epochs=9, tol=0)).coef
    ),
    "path": lambda X, y: alr.fit_path(X, y, l2=[0.1, 1]).predict(X),
    "folds": lambda X, y: alr.fit_cv(X, y, l2=GRID, shuffle=True, per_target=True).errors,
    "leave-one-out": lambda X, y: alr.fit_cv(X, y, l2=GRID, folds="loo", per_target=True).errors,
    "groups": lambda X, y: alr.fit_groups(X, y, np.arange(400) % 2, l2=0.1)[1].coef,
    "windows": lambda X, y: alr.fit_rolling(X, y, 390, l2=0.1).coef[-1],
    "stream": lambda X, y: alr.fit(alr.compress_stream([(X, y), (X, y)])).coef,
    "HC1": lambda X, y: alr.infer(alr.fit(X, y), X, y, cov="HC1").stderr,
    "interval": lambda X, y: alr.infer(alr.fit(X, y)).interval(X),
    "absorb": lambda X, y: alr.fit(X, y, absorb=np.arange(400) % 7).coef,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_everything_works_as_on_dense_data(as_sparse, name):
    X, y = design()
    np.testing.assert_allclose(
        CALLS[name](*as_sparse(X, y)), CALLS[name](X, y), rtol=1e-7, atol=1e-9
    )


def test_dependent_and_collinear_columns_keep_the_promise(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "anylinreg")
    rng = np.random.default_rng(0)
    X = np.c_[
        np.eye(24)[rng.integers(0, 24, 300)], rng.integers(2000, 2020, 300), rng.normal(size=300)
    ]
    X, y = np.c_[X, X[:, -1] + 1e-5 * rng.normal(size=300)], rng.normal(size=300) + X[:, 0]
    monkeypatch.setattr("anylinreg._compress.moments.is_worth_it", lambda _: True)
    with pytest.warns(alr.RankWarning, match="rank 26 of 27"):
        model = alr.fit(sparse.csr_array(X), y)
    assert {"weak directions", "refinement"} <= set(caplog.messages)
    assert normwise(model.coef, exact(X, y, l2=1e-200)[0], X) <= 1e-11


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("column", [5, 3])
def test_nan_is_named_or_dropped(as_sparse, column, wide, request):
    if wide:
        request.getfixturevalue("iterative")
    X, y = design()
    X[[9, 20], column] = np.nan
    with pytest.raises(
        ValueError, match=rf"X has NaN in column {column} \(2 rows, first at row 9\)"
    ):
        alr.fit(*as_sparse(X, y), l2=0.1)
    model, right = (alr.fit(*data, l2=0.1, missing="drop") for data in (as_sparse(X, y), (X, y)))
    np.testing.assert_allclose(model.predict(as_sparse(X, y)[0]), right.predict(X), rtol=1e-8)
    assert float(model.score(*as_sparse(X, y))) == pytest.approx(right.score(X, y))


def test_sparse_and_categorical_columns_of_a_frame():
    X, y = design(p=80)
    town = pd.Categorical(np.random.default_rng(1).choice([*range(40), None], 400))
    dense = pd.DataFrame(X).add_prefix("x").assign(town=town)
    frame = dense.astype({f"x{j}": pd.SparseDtype(float, 0) for j in range(80)})
    with pytest.raises(ValueError, match="NaN in column 'town'"):
        alr.fit(frame, y)
    model, kept = alr.fit(frame, y, missing="drop"), town.codes >= 0
    right = alr.fit(np.c_[X, np.eye(40)[town.codes, 1:]][kept], y[kept])
    np.testing.assert_allclose(model.coef, right.coef, rtol=1e-8)
    np.testing.assert_allclose(model.predict(frame), model.predict(dense))
    assert (np.isnan(model.predict(frame)) == ~kept).all()
    np.testing.assert_allclose(alr.fit(frame.iloc[:, :5], y).coef, alr.fit(X[:, :5], y).coef)


ITERATIVE = [
    {},
    {"l2": 0.01},
    {"l2": [0.01, 1], "scale_penalty": True, "penalty_weights": {3: 0}},
    {"l2": 0.01, "fit_intercept": False, "weights": (np.arange(400) % 5).tolist()},
    {"l1": 0.1},
    {"l1": [0.01, 0.2], "l2": 0.01, "scale_penalty": True},
    {"bounds": (0, 3)},
]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("options", ITERATIVE, ids=lambda options: " ".join(options))
def test_the_iterative_solver_reaches_its_accuracy(as_sparse, iterative, options, dtype):
    X, y = (v.astype(dtype) for v in design(k=2))
    model, right = (
        alr.fit(*as_sparse(X, y), **options).to(np),
        alr.fit(X.astype(float), y, **options),
    )
    assert "solver: iterative" in iterative.messages
    assert (model.converged, model.coef.dtype) == (True, dtype)
    assert ((model.coef == 0) == (right.coef == 0)).all()
    for j in range(2):
        assert normwise(model.coef[:, j], right.coef[:, j], X) <= (1e-8 if dtype == "f8" else 1e-4)


@pytest.mark.parametrize(
    "options",
    [{"l1": 0.02}, {"l1": 1e-3, "l2": 1e-3}, {"l2": 0.01, "bounds": (0, np.inf)}],
    ids=str,
)
def test_more_columns_than_rows_with_copies_among_them(iterative, options):
    X, y = design(150, 900, density=0.01)
    X = X[:, X.any(axis=0)] / np.maximum(X[:, X.any(axis=0)].std(axis=0), 1)
    model = alr.fit(sparse.csr_array(X), y, **options)
    assert model.converged
    assert violation(X, y, model.coef, **options) <= 1e-8
    with pytest.warns(alr.RankWarning, match="150 rows cannot determine"):
        alr.fit(sparse.csr_array(X), y)


@pytest.mark.parametrize("name", ["l1", "l2"])
@pytest.mark.filterwarnings("ignore:The best .* targets")
def test_iterative_paths_and_folds(as_sparse, iterative, name):
    X, y = design(k=2)
    data, options = as_sparse(X, y), {name: [1e-4, 1, 0.01], "scale_penalty": True}
    np.testing.assert_allclose(
        alr.fit_path(*data, **options).predict(data[0]),
        alr.fit_path(X, y, **options).predict(X),
        rtol=1e-7,
    )
    ours, right = (
        alr.fit_cv(*each, **options, folds=3, per_target=True) for each in (data, (X, y))
    )
    np.testing.assert_allclose(ours.errors, right.errors, rtol=1e-5)
    np.testing.assert_allclose(ours.model.predict(data[0]), right.model.predict(X), rtol=1e-7)
    automatic = alr.fit_cv(*data, **{name: "auto"}, folds=3, scale_penalty=True)
    assert float(automatic.errors.mean(-1).min()) < 1.1 * right.errors.mean(axis=1).min()
    with pytest.raises(ValueError, match="Use folds=5"):
        alr.fit_cv(*data, l1="auto", folds="loo")


@pytest.mark.parametrize(
    "options",
    [{}, {"l2": 0.1}, {"l1": 0.1, "bounds": (-1, 1)}, {"loss": alr.Huber(1.0), "l2": 0.01}],
    ids=lambda options: " ".join(options),
)
def test_descent_needs_no_factor(as_sparse, iterative, options):
    X, y = design()
    model = alr.fit(*as_sparse(X, y), solver=DESCENT, **options).to(np)
    assert "Nesterov on the rows" in iterative.messages
    assert normwise(model.coef, alr.fit(X, y, **options).coef, X) <= 1e-8
    with pytest.raises(alr.DivergenceError, match="stable below"):
        alr.fit(*as_sparse(X, y), solver=alr.GradientDescent(learning_rate=1))


def test_falling_short_is_said_with_its_cause(iterative, monkeypatch, capsys):
    monkeypatch.setattr("anylinreg._solvers.iterative.quadratic.KRYLOV_STEPS", 3)
    X, y = design()
    with pytest.warns(alr.ConvergenceWarning, match="ran out of iterations"):
        assert not alr.fit(sparse.csr_array(X), y, progress=True).converged
    assert "product" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::anylinreg.ConvergenceWarning", "ignore::anylinreg.RankWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_iteration_does_not_diverge_on_dependent_columns(iterative, dtype):
    """As in text: fewer directions than rows or columns, some faint, and no exact fit."""
    rng = np.random.default_rng(0)
    left = np.linalg.qr(np.c_[np.ones(120), rng.normal(size=(120, 60))])[0]
    X = left[:, 1:] * np.geomspace(1, 3e-5, 60) @ rng.normal(size=(60, 200))
    y = rng.normal(size=120)
    model = alr.fit(sparse.csr_array(X.astype(dtype)), y.astype(dtype))
    error = X @ model.coef + model.intercept - left @ (left.T @ y)
    # The normal equations have a condition number near 1e10, which leaves float64 six digits.
    assert abs(error).max() < (1e-5 if dtype == np.float64 else 1e-2)


def test_a_ridge_on_50_000_levels_just_works():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 50_000, 200_000), rng.normal(2000, 5, 200_000)
    frame, y = pd.DataFrame({"x": x, "user": pd.Categorical(codes)}), 3 * x + np.sin(codes)
    tracemalloc.start()
    model = alr.fit(frame, y, l2=1e-7)
    residual = y - model.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    sums = np.bincount(frame["user"].cat.codes, residual)[1:]
    np.testing.assert_allclose(sums / len(y), 1e-7 * model.coef[1:], atol=1e-13)
    for refused in (lambda: alr.compress(frame, y), lambda: alr.fit(frame, y, loss=alr.Huber())):
        with pytest.raises(MemoryError, match="do without a factor"):
            refused()


def many_columns():
    rng = np.random.default_rng(0)
    X = sparse.random_array((900, 700), density=0.01, random_state=rng, format="csr")
    return X, X @ rng.normal(size=(700, 2)) + rng.normal(size=(900, 2))


@pytest.mark.parametrize(
    ("options", "falls_short"),
    [({"l2": 1e-3}, False), ({"l1": 1e-2}, False), ({"l2": 1e-10}, True)],
)
def test_iteration_comes_before_a_costly_factor(options, falls_short, caplog):
    X, y = many_columns()
    with caplog.at_level("DEBUG", "anylinreg"):
        model = alr.fit(X, y, **options)
    assert caplog.messages[0].startswith("solver: iterative, or else")
    assert ("iteration fell short" in caplog.messages) == falls_short
    right = alr.fit(X.toarray(), y, **options)
    np.testing.assert_allclose(model.coef, right.coef, atol=1e-10 * abs(right.coef).max())
    assert (model.rank, model.converged) == (right.rank, right.converged)


@pytest.mark.parametrize("l2", [1e-6, 1e-10, 1e-20])
def test_iteration_does_not_overlook_a_faint_ridge(l2):
    X, y = many_columns()
    X = sparse.hstack([X[:, :400], 2 * X[:, :400]])
    coef = alr.fit(X, y, l2=l2).coef
    np.testing.assert_allclose(coef[400:], 2 * coef[:400], atol=1e-10)


def test_a_short_path_by_iteration_is_as_accurate(caplog):
    X, y = many_columns()
    with caplog.at_level("DEBUG", "anylinreg"):
        path = alr.fit_path(X, y, l2=[1e-3, 1])
    assert not caplog.messages
    np.testing.assert_allclose(
        path.coef, alr.fit_path(X.toarray(), y, l2=[1e-3, 1]).coef, atol=1e-10
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("n", "p", "route"), [(30, 60, "the sparse kernel"), (60, 30, "leverages")]
)
def test_leave_one_out_of_too_many_columns(as_sparse, iterative, n, p, route, intercept):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.3), rng.normal(size=(n, 2))
    X[:, 0], X[:, 1] = 5 + rng.normal(size=n), 0
    options = {"l2": [1e-3, 1], "fit_intercept": intercept, "per_target": True}
    errors = alr.fit_cv(*as_sparse(X, y), folds="loo", **options).errors
    assert f"errors from {route}" in iterative.messages
    np.testing.assert_allclose(errors, alr.fit_cv(X, y, folds=n, **options).errors, rtol=1e-9)


@pytest.mark.xp("torch-gpulike", "torch-cuda-float32")
def test_a_dense_copy_on_the_host_is_checked_wherever_the_tensor_is(xp, monkeypatch):
    X = sparse.random_array((3000, 4000), density=1e-3, rng=0, dtype=np.float32, format="csr")
    y = xp(np.arange(3000))
    monkeypatch.setattr("anylinreg._errors.free_memory", lambda: 1 << 24)
    with pytest.raises(MemoryError, match="GB is free"):
        alr.fit(backend_of(y).sparse_from_host(X), y, absorb=np.arange(3000) % 7)
