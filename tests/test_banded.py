"""Banded ridge, and `penalty_weights` for each target."""

import itertools

import numpy as np
import pytest
from oracle import exact, problem
from scipy import sparse

import anylinreg as alr

pd = pytest.importorskip("pandas")

WEIGHTS = np.array([[1, 0, 1], [2, 1, 2], [0.5, 30, 0.5], [1, 4, 1]])


def banded(n=150, width=6):
    """Target j is made from band j. The bands are in different units."""
    rng, bands = np.random.default_rng(0), np.arange(3 * width) % 3
    X = rng.normal(size=(n, 3 * width))
    coef = rng.normal(size=(3 * width, 3)) * (bands[:, None] == np.arange(3)) / width**0.5
    return X * np.array([1, 30, 0.1])[bands] + 2, X @ coef + rng.normal(size=(n, 3)) / 2, bands


@pytest.mark.parametrize("shape", [(150, 6), (45, 20)], ids=["tall", "wide"])
def test_each_target_finds_its_band(xp, shape):
    X, y, bands = banded(*shape)
    result = alr.fit_cv(xp(X), xp(y), bands=bands, per_target=True)
    best, grid, errors = map(xp.host, (result.best, result.grid, result.errors))
    assert best.shape == (3, 3)
    assert (best.T / [1, 900, 0.01]).argmin(axis=1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(grid[errors.argmin(axis=0)].T, best, rtol=1e-5)
    for j in range(3):
        options = {"penalty_weights": best[bands, j]}
        right = alr.fit(xp.stored(X), xp.stored(y)[:, j], l2=1, **options)
        xp.close(result.model.predict(xp(X))[:, j], right.predict(xp.stored(X)), 10 * xp.tol)
    with pytest.warns(UserWarning, match="edge"):
        again = alr.fit_cv(xp.stored(X), xp.stored(y)[:, 2], l2=[1, 1 + 1e-9], **options)
    assert errors[:, 2].min() == pytest.approx(again.errors[0], rel=1e-3 if xp.single else 1e-6)


@pytest.mark.parametrize("per_target", [True, False])
@pytest.mark.filterwarnings("ignore:The best")
def test_the_search_is_as_good_as_a_full_grid(per_target):
    X, y, bands = banded()
    decades = itertools.product(10.0 ** np.arange(-4, 5), repeat=2)
    weights = (np.array([1, 900 * a, 0.01 * b])[bands] for a, b in decades)
    errors = np.concatenate([alr.fit_cv(X, y, penalty_weights=w).errors for w in weights])
    found = alr.fit_cv(X, y, bands=bands, per_target=per_target)
    least, ours = (
        v.min(axis=0) if per_target else v.mean(axis=1).min() for v in (errors, found.errors)
    )
    assert np.all(ours < 1.01 * least)
    assert found.best.shape == ((3, 3) if per_target else (3,))


def test_every_way_in(tmp_path):
    X, y, bands = banded()
    right = alr.fit_cv(X, y, bands=bands, per_target=True)
    frame = pd.DataFrame(X).add_prefix("x")
    names = {band: list(frame.columns[bands == j]) for j, band in enumerate("cab")}
    stream = alr.compress_stream(zip(np.split(X, 5), np.split(y, 5), strict=True), folds=5)
    for data, given in [
        ((frame, y), names),
        ((sparse.csr_array(X), y), np.array(list("abc"))[bands]),
        ((stream,), list(bands)),
    ]:
        found = alr.fit_cv(*data, bands=given, per_target=True)
        np.testing.assert_allclose(found.best, right.best, rtol=1e-6)
        np.testing.assert_allclose(found.model.coef, right.model.coef, atol=1e-9)
    layers = alr.fit_cv(np.stack([X[::-1], X]), y[None], bands=bands, per_target=True)
    assert layers.best.shape == (3, 2, 3)
    alr.save(layers.model, tmp_path / "model.npz")
    model = alr.load(tmp_path / "model.npz")[1]
    again = alr.fit(X, y, l2=model.l2, penalty_weights=model.penalty_weights)
    np.testing.assert_allclose(again.predict(X), model.predict(X), atol=1e-9)
    assert str(again)
    plain = alr.fit_cv(X, y, folds="loo").errors.min(axis=0)
    assert (alr.fit_cv(X, y, bands=bands, folds="loo", per_target=True).errors.min(0) < plain).all()


def test_the_lightest_band_takes_a_value_of_the_grid():
    X, y, bands = banded()
    grid = np.geomspace(1e-6, 1e3, 10)
    best = alr.fit_cv(X, y, l2=grid, bands=bands, per_target=True).best
    assert np.isin(best.min(axis=0), grid).all()


def test_the_picture():
    plt, (X, y, bands) = pytest.importorskip("matplotlib.pyplot"), banded()
    result = alr.fit_cv(X, y, bands=bands, per_target=True)
    ax = alr.plot.cross_validation(result)
    least = [line.get_ydata().min() for line in ax.lines]
    assert least == pytest.approx(result.errors.min(axis=0))
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": [0, 1]}, "label for each of 4 columns"),
        ({"bands": {"a": [0, 1], "b": [1, 2, 3]}}, "repeats or omits column 1"),
        ({"bands": {"a": ["typo"]}}, "typo"),
        ({"bands": [0, 0, 1, 1], "l1": "auto"}, "Leave l1 out"),
        ({"bands": [0, 0, 1, 1], "l2": [0, 1]}, "positive"),
        ({"penalty_weights": WEIGHTS}, "pass bands"),
        ({"penalty_weights": WEIGHTS.T}, r"\(4, 3\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        alr.fit_cv(*problem(k=3), **options)


def test_weights_for_each_target(xp):
    X, y = map(xp.stored, problem(k=3))
    l2 = [0.1, 1, 5]
    model = alr.fit(xp(X), xp(y), l2=l2, penalty_weights=WEIGHTS)
    xp.close(model.penalty_weights, WEIGHTS)
    for j in range(3):
        coef, intercept = exact(X, y[:, j], l2=l2[j], metric=WEIGHTS[:, j] ** 0.5)
        xp.close(model.coef[:, j], coef)
        xp.close(model.predict(xp(X))[:, j], X @ coef + intercept)


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (alr.fit, {"l1": 0.3, "fit_intercept": False}),
        (alr.fit, {"l2": 0.3, "loss": alr.Huber()}),
        (alr.fit, {"l2": 0.3, "absorb": np.arange(60) % 5}),
        (alr.fit, {}),
        (alr.fit_path, {"l1": [0.1, 1]}),
    ],
)
def test_each_target_is_a_fit_of_its_own(fit, options):
    X, y = problem(k=3)
    y[7, 1] = np.nan
    found = fit(X, y, penalty_weights=WEIGHTS, missing="drop", **options)
    for j in range(3):
        right = fit(
            X, y[:, j], weights=np.arange(60) != 7, penalty_weights=WEIGHTS[:, j], **options
        )
        np.testing.assert_allclose(found.coef[..., j], right.coef, atol=1e-9)
        np.testing.assert_allclose(found.intercept[..., j], right.intercept, atol=1e-9)


def test_weights_for_each_target_have_a_gradient():
    torch = pytest.importorskip("torch")
    X, y, weights = map(torch.asarray, (*problem(20, k=3), WEIGHTS + 1))
    weights.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda w: alr.fit(X, y, l2=0.5, penalty_weights=w).coef, weights
    )


@pytest.mark.xp("numpy-cpu-float64", "torch-cpu-float64")
def test_a_constant_target_and_a_dead_band(xp):
    X, y, bands = banded()
    X, y = X * (bands < 2), np.c_[y[:, 0], np.ones(150)]
    model = alr.fit_cv(xp(X), xp(y), bands=bands, per_target=True).model
    xp.close(model.predict(xp(X))[:, 1], y[:, 1])
    assert not xp.host(model.coef)[bands == 2].any()
