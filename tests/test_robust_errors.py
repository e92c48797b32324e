"""Errors of Huber and quantile fits, of repeated rows, of every group, and of a sparse X."""

import tracemalloc

import numpy as np
import pytest
from oracle import problem
from scipy import sparse, stats

import anylinreg as alr

pd, sm = map(pytest.importorskip, ["pandas", "statsmodels.api"])

LOSSES = [alr.Quantile(0.7), alr.Huber()]
FIRM, YEAR = np.arange(60) // 4, np.arange(60) % 7
REPEATS = np.arange(60) % 4
FIGURES = "params stderr t p conf_int covariance df_resid sigma r2 adj_r2 f f_p aic bic vif".split()  # noqa: SIM905
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=["quantile", "Huber"])


def errors(X, y, w=None, *, cov="classical", clusters=None, counts=False, **options):
    return alr.infer(alr.fit(X, y, weights=w, **options), X, y, w, cov, clusters, counts=counts)


def assert_same(result, right, rtol=1e-8):
    for name in FIGURES:
        np.testing.assert_allclose(getattr(result, name), getattr(right, name), rtol, err_msg=name)


# Huber and quantile fits


@pytest.mark.parametrize("unequal", [False, True])
@pytest.mark.parametrize("q", [0.1, 0.5, 0.75, None])
def test_intervals_cover(q, unequal):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2, (500, 400, 2))
    scale = np.array([0.3, 1, 0] if unequal else [1, 0, 0])
    y = X.sum(axis=-1) + (scale[0] + X @ scale[1:]) * rng.normal(size=(500, 400))
    truth = [0, 1, 1] + scale * stats.norm.ppf(q or 0.5)
    result = errors(X, y, loss=alr.Quantile(q) if q else alr.Huber())
    covered = (result.conf_int[..., 0] < truth) & (truth < result.conf_int[..., 1])
    assert abs(covered.mean() - 0.95) < 0.025
    np.testing.assert_allclose(result.stderr.mean(axis=0), result.params.std(axis=0), rtol=0.2)


@each_loss
def test_clustered_intervals_cover(loss):
    rng, firm = np.random.default_rng(0), np.arange(400) // 5
    x, noise = rng.normal(size=(2, 400, 80))[..., firm] + 0.5 * rng.normal(size=(2, 400, 400))
    plain = errors(x[..., None], x + noise, loss=loss)
    result = errors(x[..., None], x + noise, loss=loss, cov="cluster", clusters=firm)
    covered = [
        (abs(r.params[:, 1] - 1) < np.ptp(r.conf_int[:, 1], axis=1) / 2) for r in (plain, result)
    ]
    assert covered[0].mean() < 0.85
    assert abs(covered[1].mean() - 0.95) < 0.035


def test_large_samples_agree_with_statsmodels():
    X, y, _ = alr.data.simulate(20_000, coef=[2, 0], intercept=1, seed=1)
    design = sm.add_constant(X)
    peer = sm.QuantReg(y, design).fit(0.5)
    np.testing.assert_allclose(errors(X, y, loss=alr.Quantile()).stderr, peer.bse, rtol=0.05)
    peer = sm.RLM(y, design).fit()
    np.testing.assert_allclose(errors(X, y, loss=alr.Huber()).stderr, peer.bse, rtol=0.03)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("clusters", [None, FIRM], ids=["rows", "clusters"])
def test_huber_against_the_formula(clusters, intercept):
    X, y = problem()
    w, cov = 1 + REPEATS, "classical" if clusters is None else "cluster"
    model = alr.fit(X, y, weights=w, loss=alr.Huber(), fit_intercept=intercept)
    design, r, delta = (
        sm.add_constant(X) if intercept else X,
        y - model.predict(X),
        model.loss.delta,
    )
    bread = np.linalg.inv(design.T @ (design * (w * (abs(r) <= delta))[:, None]))
    scores, factor = design * (w * r.clip(-delta, delta))[:, None], 60 / (60 - len(bread))
    if clusters is not None:
        scores, factor = scores.reshape(15, 4, -1).sum(axis=1), factor * 59 / 60 * 15 / 14
    right = factor * bread @ scores.T @ scores @ bread
    result = alr.infer(model, X, y, w, cov, clusters)
    np.testing.assert_allclose(result.covariance, right, rtol=1e-7)
    np.testing.assert_allclose(
        result.f, model.coef @ np.linalg.solve(right[-4:, -4:], model.coef) / 4
    )
    np.testing.assert_allclose(result.interval(X[:3]).mean(axis=-1), model.predict(X[:3]))


@each_loss
@pytest.mark.parametrize("clusters", [None, FIRM], ids=["rows", "clusters"])
def test_every_backend_target_and_problem(xp, loss, clusters):
    X, y = map(xp.stored, problem(k=2, batch=(2,)))
    w, cov = xp.stored(np.linspace(0, 4, 60)), "classical" if clusters is None else "cluster"
    y[1, 7, 0] = np.nan
    result = errors(xp(X), xp(y), xp(w), loss=loss, missing="drop", cov=cov, clusters=clusters)
    for i, kept in enumerate([w > 0, (w > 0) & (np.arange(60) != 7)]):
        own = None if clusters is None else clusters[kept]
        right = errors(X[i, kept], y[i, kept, 1], w[kept], loss=loss, cov=cov, clusters=own)
        xp.close(result.stderr[i, :, 1], right.stderr, 1e-3 if xp.single else 1e-7)


@each_loss
def test_figures_of_least_squares_are_absent(loss):
    result = errors(*problem(), loss=loss)
    assert np.isnan([result.sigma, result.r2, result.adj_r2, result.aic, result.bic]).all()
    assert (result.leverage, result.cooks, result.df_resid) == (None, None, 55)
    assert result.cov.endswith("sandwich")
    assert result._errors.method in ("Quantile regression at 0.7", "Huber regression")
    with pytest.raises(ValueError, match="prediction interval needs"):
        result.interval(np.zeros((1, 4)), "prediction")


@each_loss
def test_units_offsets_and_outliers_do_not_matter(loss):
    X, y = problem()
    y[0] = 1e3
    right = errors(X, y, loss=loss).stderr
    np.testing.assert_allclose(
        errors(X + 1e6, y * 1e-9, loss=loss).stderr[1:], right[1:] * 1e-9, 1e-6
    )
    y[0] = 1e9
    np.testing.assert_allclose(errors(X, y, loss=loss).stderr, right, 1e-4)


@each_loss
@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
def test_collinear_columns_alone_lose_their_errors(loss):
    X, y = problem()
    full = errors(X, y, loss=loss).stderr
    result = errors(np.column_stack([X, X[:, 0] + X[:, 1]]), y, loss=loss)
    np.testing.assert_allclose(result.stderr, [full[0], np.nan, np.nan, *full[3:], np.nan], 1e-6)


@each_loss
@pytest.mark.filterwarnings("ignore::anylinreg.ConvergenceWarning")
def test_no_false_confidence(loss):
    X, y = problem()
    with pytest.warns(RuntimeWarning, match="exactly on the line"):
        assert np.isnan(errors(X, np.where(np.arange(60) < 56, 0, y), loss=loss).stderr).all()
    with pytest.warns(RuntimeWarning, match="exact"):
        assert np.isnan(errors(X, X.sum(axis=1), loss=loss).p).all()
    with pytest.warns(RuntimeWarning, match="cancel in each cluster"):
        result = errors(FIRM < 7, y, loss=loss, cov="cluster", clusters=FIRM < 7)
    assert np.isnan(result.stderr).all()
    assert np.isnan(errors(X[:5], y[:5], loss=loss).stderr).all()


def test_a_rare_category_does_not_look_precise():
    rng = np.random.default_rng(0)
    X = np.broadcast_to(np.arange(1000)[:, None] < 3, (200, 1000, 1))
    result = errors(X, rng.normal(size=(200, 1000)), loss=alr.Quantile())
    assert np.median(result.stderr[:, 1]) > 0.8 * result.params[:, 1].std()


@pytest.mark.parametrize("members", [1, 2])
def test_a_parameter_that_rests_on_one_row_or_on_outliers_has_no_error(members):
    X, y = problem()
    X[:, 3], y[:2] = np.arange(60) < members, [1e3, -1e3]
    model = alr.fit(X, y, loss=alr.Huber(1.0))
    with pytest.warns(RuntimeWarning, match="far from the line"):
        assert np.isnan(alr.infer(model, X, y).stderr).tolist() == [False] * 4 + [True]


@each_loss
def test_refusals_of_robust_fits(loss):
    X, y = problem()
    model = alr.fit(X, y, loss=loss)
    for arguments, message in [
        ((model,), "need the rows"),
        ((model, X, y, None, "HC1"), "is for least squares"),
        ((model, X, y, None, "HAC"), "is for least squares"),
        ((model, X[1:], y[1:]), "there are 59"),
        ((model, X, y, REPEATS + 1), "means of X"),
        ((model, X, y + 1), "not their best fit"),
        ((model, X, y[::-1]), "not their best fit"),
        ((model, X, np.r_[np.nan, y[1:]]), "y has NaN"),
        ((alr.fit(X, y, loss=loss, l1=0.01), X, y), "penalty"),
        ((alr.fit(X, y, loss=loss, bounds=(-9, 9)), X, y), "bound"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.infer(*arguments)


def test_a_descended_and_a_loaded_huber_fit(tmp_path):
    X, y = problem()
    model = alr.fit(X, y, loss=alr.Huber(1.0))
    alr.save(model, tmp_path / "model.npz")
    descended = alr.fit(X, y, loss=alr.Huber(1.0), solver=alr.GradientDescent())
    for other in (alr.load(tmp_path / "model.npz"), descended):
        assert_same(alr.infer(other, X, y), alr.infer(model, X, y), 1e-4)


# Weights that count repeats


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_counts_equal_repeated_rows(xp, cov):
    X, y = map(xp.stored, problem(k=2))
    rows = np.repeat(np.arange(60), REPEATS)
    clusters = [(FIRM[r], YEAR[r]) if cov == "cluster" else None for r in (slice(None), rows)]
    result = errors(xp(X), xp(y), xp(REPEATS), cov=cov, clusters=clusters[0], counts=True)
    right = errors(X[rows], y[rows], cov=cov, clusters=clusters[1])
    for name in FIGURES:
        xp.close(getattr(result, name), getattr(right, name), 100 * xp.tol)
    for name in ("leverage", "cooks"):
        np.testing.assert_allclose(
            xp.host(getattr(result, name))[rows], getattr(right, name), 100 * xp.tol
        )
    xp.close(result.interval(xp(X), "prediction"), right.interval(X, "prediction"))


def test_counts_from_the_model_alone_and_with_effects():
    X, y = problem()
    rows = np.repeat(np.arange(60), REPEATS)
    assert_same(alr.infer(alr.fit(X, y, weights=REPEATS), counts=True), errors(X[rows], y[rows]))
    model, long = alr.fit(X, y, weights=REPEATS, absorb=YEAR), (X[rows], y[rows])
    assert_same(
        alr.infer(model, X, y, REPEATS, "cluster", FIRM, absorb=YEAR, counts=True),
        alr.infer(
            alr.fit(*long, absorb=YEAR[rows]), *long, None, "cluster", FIRM[rows], absorb=YEAR[rows]
        ),
    )


@each_loss
def test_counts_of_robust_fits(loss):
    X, y = problem()
    rows = np.repeat(np.arange(60), REPEATS)
    assert_same(
        errors(X, y, REPEATS, loss=loss, counts=True), errors(X[rows], y[rows], loss=loss), 1e-5
    )


def test_refusals_of_counts():
    X, y = problem()
    model, halves = alr.fit(X, y, weights=REPEATS), REPEATS + 1.5
    for arguments, message in [
        ((alr.fit(X, y, weights=np.linspace(1, 2.01, 60)),), "not whole numbers"),
        ((alr.fit(X, y, weights=halves / halves.mean()),), "not whole numbers"),
        ((alr.fit(X, y, weights=halves), X, y, halves), "not whole numbers"),
        ((model, X, y, 2 * REPEATS), "sum of the weights"),
        ((model, X, y, REPEATS, "HAC"), "time of every row"),
        ((alr.fit(X, y, weights=REPEATS + 1, absorb=np.r_[99, YEAR[1:]]),), "singleton"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.infer(*arguments, counts=True)


# Every group in one call

GROUPS = np.random.default_rng(0).permutation(np.repeat(list("dbca"), [12, 20, 23, 95]))


@pytest.mark.parametrize(
    ("cov", "counts"),
    [("classical", False), ("HC0", False), ("HC1", True), ("HC2", False), ("HC3", False)],
)
def test_groups_against_a_loop(xp, cov, counts):
    X, y = map(xp.stored, problem(150, 2, k=2))
    X[3, 0], w = np.nan, np.arange(150) % 5
    labels, model = alr.fit_groups(xp(X), xp(y), GROUPS, weights=xp(w), missing="drop")
    result = alr.infer(model, xp(X), xp(y), xp(w), cov, groups=GROUPS, counts=counts)
    for i, label in enumerate(labels):
        own = label == GROUPS
        right = errors(X[own], y[own], w[own], cov=cov, counts=counts, missing="drop")
        xp.close(result.stderr[i, ...], right.stderr, 10 * xp.tol)
        xp.close(result.f[i, ...], right.f, 10 * xp.tol)


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize("intercept", [True, False])
def test_degenerate_groups_harm_no_others(intercept):
    X, y = problem(150, 2)
    groups, w = np.r_[["e", "f"], GROUPS[2:]], np.r_[0, np.ones(149)]
    lone = np.flatnonzero(groups == "b")[3]
    X[groups == "b", 1], X[groups == "c", 1] = 0, 0
    X[lone, 1] = 1
    model = alr.fit_groups(X, y, groups, weights=w, fit_intercept=intercept)[1]
    with pytest.warns(RuntimeWarning, match=f"leverage 1.*row {lone}"):
        stderr = alr.infer(model, X, y, w, "HC3", groups=groups).stderr
    assert np.isnan(stderr[:, -2:]).sum(axis=1).tolist() == [0, 1, 1, 0, 2, 2]
    own = groups == "a"
    np.testing.assert_allclose(
        stderr[0], errors(X[own], y[own], cov="HC3", fit_intercept=intercept).stderr
    )


def test_refusals_of_groups():
    X, y = problem(150, 2)
    model = alr.fit_groups(X, y, GROUPS)[1]
    for arguments, groups, message in [
        ((model, X, y, None, "HC1"), None, "groups="),
        ((model,), GROUPS, "groups go with them"),
        ((model, X, y, None, "HAC"), GROUPS, "HC0 to HC3"),
        ((model, X, y), GROUPS[::-1], "not the rows"),
        ((model, X, y), GROUPS == "a", "has 2 labels"),
        ((model[0], X, y), GROUPS, "has 4 labels"),
        ((model, X, np.where(np.arange(150) == 140, np.nan, y)), GROUPS, "first at row 140"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.infer(*arguments, groups=groups)


# Clusters, and a sparse X


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_clusters_keep_their_names(library):
    X, y = problem()
    frames = pytest.importorskip(library)
    frame = frames.DataFrame({"firm": FIRM, "year": YEAR})
    for clusters, right in [
        (FIRM, ((None, 15),)),
        (frames.Series(FIRM), ((None, 15),)),
        (frame, (("firm", 15), ("year", 7))),
        ((YEAR, frame["firm"]), ((None, 7), ("firm", 15))),
    ]:
        assert errors(X, y, cov="cluster", clusters=clusters)._errors.clusters == right


def with_a_category(n):
    X, y = problem(n, 2)
    levels = np.random.default_rng(0).integers(0, 50, n)
    return pd.DataFrame({"a": X[:, 0] + 1e4, "g": pd.Categorical(levels), "b": X[:, 1]}), y


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC3"},
        {"cov": "HAC"},
        {"cov": "cluster", "clusters": np.arange(2000) % 30},
        {"cov": "cluster", "clusters": (np.arange(2000) // 7, np.arange(2000) % 211)},
        {"loss": alr.Huber()},
    ],
    ids=["HC3", "HAC", "cluster", "two-way", "Huber"],
)
def test_sparse_rows_equal_dense_ones(options):
    frame, y = with_a_category(2000)
    frame.loc[5, "b"], w = np.nan, np.arange(2000) % 7
    dense = np.column_stack([frame["a"], pd.get_dummies(frame["g"], drop_first=True), frame["b"]])
    result, right = (errors(X, y, w, missing="drop", **options) for X in (frame, dense))
    np.testing.assert_allclose(result.stderr, right.stderr, rtol=1e-7)
    if "loss" not in options:
        np.testing.assert_allclose(result.leverage, right.leverage, rtol=1e-7)
        np.testing.assert_allclose(result.cooks, right.cooks, rtol=1e-6)


def test_leverage_does_not_follow_later_changes_to_a_sparse_x():
    X, y = problem()
    X[np.median(X, axis=0) > X] = 0
    matrix = sparse.csr_array(X)
    result = errors(matrix, y, fit_intercept=False)
    matrix.data[:] = 0
    np.testing.assert_allclose(result.leverage, errors(X, y, fit_intercept=False).leverage)


def test_clustered_errors_of_a_category_need_no_dense_copy():
    frame, y = with_a_category(100_000)
    model, firm = alr.fit(frame, y), np.arange(100_000) // 100
    tracemalloc.start()
    alr.infer(model, frame, y, cov="cluster", clusters=firm)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 51 * 8 / 2
