"""Standard errors, against certified values, published tables and statsmodels."""

import numpy as np
import pytest
from oracle import NIST, conditioned, digits, nist, problem, rational, table

import anylinreg as alr

pd, sm = map(pytest.importorskip, ["pandas", "statsmodels.api"])

W = np.linspace(0, 4, 60)
FIRM, YEAR = np.arange(60) // 4, np.arange(60) % 7


@pytest.mark.xp("numpy-cpu-float64", "torch-cpu-float64", "torch-cuda-float64")
@pytest.mark.parametrize("name", NIST)
def test_nist(xp, name, recwarn):
    X, y, intercept, certified = nist(name)
    result = alr.infer(alr.fit(xp(X), xp(y), fit_intercept=intercept))
    assert len(recwarn) == (name in ("Wampler1", "Wampler2"))  # which fit exactly
    required = 7 if name == "Filip" else 10
    assert digits(xp.host(result.r2), certified["r_squared"]) >= required
    if name in ("Wampler1", "Wampler2"):
        assert xp.host(result.sigma) < 1e-15 * abs(y).max()
    else:
        assert digits(xp.host(result.stderr), certified["standard_errors"]) >= required
        assert digits(xp.host(result.sigma), certified["residual_sd"]) >= required


def test_published_tables():
    data = table("advertising")
    result = alr.infer(alr.fit(data[["TV", "Radio", "Newspaper"]], data["Sales"]))
    assert result.stderr.round(4).tolist() == [0.3119, 0.0014, 0.0086, 0.0059]
    assert (result.p[3].round(4), result.sigma.round(2), result.r2.round(3), result.f.round()) == (
        0.8599,
        1.69,
        0.897,
        570,
    )
    data = table("mtcars")
    result = alr.infer(alr.fit(data[["wt", "hp"]], data["mpg"]))
    assert result.stderr.round(5).tolist() == [1.59879, 0.63273, 0.00903]
    assert (result.df_resid, result.adj_r2.round(4), result.f.round(2)) == (29, 0.8148, 69.21)
    data = table("petersen")
    model = alr.fit(data["x"], data["y"])
    for clusters, errors in [
        ("firm", [0.0670, 0.0506]),
        ("year", [0.0234, 0.0334]),
        (["firm", "year"], [0.0651, 0.0536]),
    ]:
        assert (
            alr.infer(model, data["x"], data["y"], cov="cluster", clusters=data[clusters])
            .stderr.round(4)
            .tolist()
            == errors
        )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        *(({"cov": f"HC{i}"}, {"cov_type": f"HC{i}"}) for i in range(4)),
        ({"cov": "HAC", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        (
            {"cov": "cluster", "clusters": FIRM},
            {"cov_type": "cluster", "cov_kwds": {"groups": FIRM[1:]}},
        ),
    ],
    ids=["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"],
)
def test_against_statsmodels(xp, ours, theirs, intercept):
    X, y = map(xp.stored, problem(k=2))
    w = xp.stored(W)
    result = alr.infer(
        alr.fit(xp(X), xp(y), weights=xp(w), fit_intercept=intercept),
        xp(X),
        xp(y),
        xp(w),
        level=0.9,
        **ours,
    )
    design, w = (sm.add_constant(X) if intercept else X)[1:], w[1:] / w[1:].mean()
    peer = sm.WLS(y[1:, 1], design, w).fit(use_t=True, **theirs)
    for name, other in {
        "params": "params",
        "stderr": "bse",
        "t": "tvalues",
        "p": "pvalues",
    }.items():
        xp.close(getattr(result, name)[:, 1], getattr(peer, other), 10 * xp.tol)
    for name, other in {
        "r2": "rsquared",
        "adj_r2": "rsquared_adj",
        "f": "fvalue",
        "aic": "aic",
        "bic": "bic",
    }.items():
        xp.close(getattr(result, name)[1], getattr(peer, other), 10 * xp.tol)
    xp.close(result.sigma[1], peer.scale**0.5)
    xp.close(result.covariance[1, ...], peer.cov_params())
    xp.close(result.conf_int[:, 1, :], peer.conf_int(0.1))
    test = peer.f_test(np.eye(design.shape[1])[-2:])
    xp.close(result.test(["x2", "x3"]).f[1], test.fvalue, 10 * xp.tol)
    xp.close(result.test(["x2", "x3"]).p[1], test.pvalue, 100 * xp.tol)
    band, ends = peer.get_prediction(design[:7]), np.array([-1, 1])
    critical = (peer.conf_int(0.1)[0, 1] - peer.params[0]) / peer.bse[0]
    noise = {"mean": 0, "prediction": peer.scale * W[1:].mean() / 3}
    for kind, variance in noise.items():
        reach = critical * np.sqrt(band.var_pred_mean + variance)
        right = band.predicted_mean[:, None] + reach[:, None] * ends
        xp.close(result.interval(xp(X[1:8]), kind, [3] * 7)[:, 1, :], right)
    influence = sm.OLS(y[1:, 1] * w**0.5, design * w[:, None] ** 0.5).fit().get_influence()
    xp.close(result.leverage, np.r_[0, influence.hat_matrix_diag])
    xp.close(result.cooks[:, 1], np.r_[0, influence.cooks_distance[0]])


def test_two_way_clusters_and_vif():
    X, y = problem()
    result = alr.infer(alr.fit(X, y), X, y, cov="cluster", clusters=(FIRM, YEAR.astype(str)))
    peer = sm.OLS(y, sm.add_constant(X)).fit(
        cov_type="cluster", cov_kwds={"groups": np.column_stack([FIRM, YEAR])}, use_t=True
    )
    np.testing.assert_allclose(result.p, peer.pvalues)
    np.testing.assert_allclose(result.vif, np.linalg.inv(np.corrcoef(X.T)).diagonal())


@pytest.mark.parametrize(("condition", "noise"), [(1, 1e-4), (1e3, 1), (1e7, 1)])
def test_errors_on_hard_data(xp, condition, noise):
    X, y = map(xp.stored, conditioned(min(condition, 1e3) if xp.single else condition, noise=noise))
    design = rational(np.column_stack([np.ones(200), X, y]))
    swept = design.T @ design
    for j in range(7):  # leaves the inverse, and the residual sum of squares in the corner
        pivot, row = swept[j, j], swept[j].copy()
        swept -= np.outer(row, row) / pivot
        swept[j], swept[:, j], swept[j, j] = row / pivot, row / pivot, -1 / pivot
    rows = np.tile(np.arange(200), 701)
    right = np.sqrt((-swept.diagonal()[:7] * swept[7, 7] / (len(rows) - 7)).astype(float))
    stderr = xp.host(alr.infer(alr.fit(xp(X[rows]), xp(y[rows]))).stderr)
    np.testing.assert_allclose(stderr, right, rtol=1e-3 if xp.single else 1e-7)


def test_every_kind_of_fit():
    X, y = problem()
    right = alr.infer(alr.fit(X[:30], y[:30])).stderr
    batch = X.reshape(2, 30, 4), y.reshape(2, 30)
    for stderr in (
        alr.infer(alr.fit(*batch)).stderr[0],
        alr.infer(alr.fit(*batch)[0]).stderr,
        alr.infer(alr.fit_groups(X, y, np.arange(60) // 30)[1]).stderr[0],
        alr.infer(alr.fit_rolling(X, y, 30)).stderr[29],
        alr.infer(alr.fit(alr.compress_stream([(X[:9], y[:9]), (X[9:30], y[9:30])]))).stderr,
        alr.infer(alr.fit(X[:30], y[:30], solver=alr.GradientDescent())).stderr,
    ):
        np.testing.assert_allclose(stderr, right)
    assert np.isnan(alr.infer(alr.fit_rolling(X, y, 30)).stderr[:29]).all()
    for options in ({"cov": "HC3"}, {"cov": "HAC"}, {"cov": "cluster", "clusters": FIRM[:30]}):
        single = alr.infer(alr.fit(X[30:], y[30:]), X[30:], y[30:], **options)
        both = alr.infer(alr.fit(*batch), *batch, **options)
        np.testing.assert_allclose([*both.p[1], both.f[1]], [*single.p, single.f])


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("offset", [0, 273.15])
def test_only_unidentified_parameters_lose_their_errors(cov, offset):
    X, y = problem()
    full = alr.infer(alr.fit(X, y), X, y, cov=cov)
    X = np.column_stack([X, X[:, 0] + X[:, 1] + offset])
    result = alr.infer(alr.fit(X, y), X, y, cov=cov)
    np.testing.assert_allclose(
        result.stderr,
        [np.nan if offset else full.stderr[0], np.nan, np.nan, *full.stderr[3:], np.nan],
    )
    np.testing.assert_allclose([result.f, result.aic], [full.f, full.aic])
    assert np.isnan(result.test("x0").p)
    assert np.isnan(result.interval(np.stack([X[0], X[0] + np.eye(5)[0]]))).tolist() == [
        [False, False],
        [True, True],
    ]


def test_no_degrees_of_freedom():
    result = alr.infer(alr.fit([0, 1], [1, 3]))
    assert result.df_resid == 0
    assert np.isnan([*result.stderr, *result.p, result.sigma, result.f]).all()


def test_a_row_of_leverage_one():
    X, y = problem()
    X[:, 3] = np.arange(60) == 17
    with pytest.warns(RuntimeWarning, match="leverage 1.*row 17"):
        result = alr.infer(alr.fit(X, y), X, y, cov="HC3")
    X, y = np.delete(X[:, :3], 17, 0), np.delete(y, 17)
    np.testing.assert_allclose(
        result.stderr, [*alr.infer(alr.fit(X, y), X, y, cov="HC3").stderr, np.nan]
    )


def test_refusals():
    X, y = problem()
    model = alr.fit(X, y)
    for arguments, message in [
        ((alr.fit(X, y, l2=1),), "penalty"),
        ((alr.fit(X, y, loss=alr.Huber()),), "Huber fit need the rows"),
        ((alr.LinearModel(1, 2),), "by hand"),
        ((alr.fit(X, y, solver=alr.GradientDescent(max_epochs=1, tol=0)),), "did not converge"),
        ((model, None, None, None, "HC1"), "needs the rows"),
        ((model, X[1:], y[1:]), "there are 59"),
        ((model, X, y, W + 1), "means of X"),
        ((model, X, y + 1), "mean of y"),
        ((model, X, y[::-1]), "residual sum of squares"),
        ((model, X, y, None, "cluster", np.zeros(60)), "single label"),
        ((model, X, y, None, "HC1", FIRM), "go together"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.infer(*arguments)


def test_tables_keep_names_as_text():
    X, y = problem(k=2)
    names = ["<script>", "$a$ & $b$", "line\nbreak", "{sigma}"]
    result = alr.infer(
        alr.fit(pd.DataFrame(X, columns=names), pd.DataFrame(y, columns=["<b>", "v"]))
    )
    assert "<script>" not in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert r"line\nbreak" in str(result)
    assert f"{result.params[1, 1]:.6g}" in str(result)
    for library in (pd, pytest.importorskip("polars")):
        frame = library.DataFrame(result.to_dict())
        assert (frame["target"][6], frame["name"][6], frame["stderr"][6]) == (
            "v",
            "<script>",
            result.stderr[1, 1],
        )


def test_dropped_rows_stay_dropped():
    X, y = problem()
    X[0, 0], firms = np.nan, np.r_[np.nan, FIRM[1:]]
    result = alr.infer(
        alr.fit(alr.compress(X, y, missing="drop")), X, y, cov="cluster", clusters=firms
    )
    clean = alr.infer(alr.fit(X[1:], y[1:]), X[1:], y[1:], cov="cluster", clusters=firms[1:])
    np.testing.assert_allclose(result.p, clean.p)


def test_an_ambiguous_name_is_an_error():
    X, y = problem(p=2)
    with pytest.raises(ValueError, match="Several parameters"):
        alr.infer(alr.fit(pd.DataFrame(X, columns=["intercept", "b"]), y)).test("intercept")


def test_each_problem_of_a_batch_has_its_own_default_lags():
    X, y = problem(400, 2, batch=(2,))
    w = np.stack([np.ones(400), np.arange(400) < 40])
    together = alr.infer(alr.fit(X, y, weights=w), X, y, w, cov="HAC").stderr
    for i, n in enumerate((400, 40)):
        alone = alr.infer(alr.fit(X[i, :n], y[i, :n]), X[i, :n], y[i, :n], cov="HAC").stderr
        np.testing.assert_allclose(together[i], alone, rtol=1e-10)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_figures_that_are_read_later_are_those_of_the_call(cov):
    X, y, _ = alr.data.simulate(50, coef=[2, 0, 1])
    model = alr.fit(X, y)
    now, later = (alr.infer(model, X, y, cov=cov) for _ in range(2))
    names = "params", "stderr", "t", "p", "conf_int", "sigma", "r2", "f", "aic", "vif", "cooks"
    figures = [getattr(now, name) for name in names]
    X[:], y[:], model.coef[:], later.params[:] = 0, 0, 0, 0
    for name, figure in zip(names[1:], figures[1:], strict=True):
        np.testing.assert_array_equal(getattr(later, name), figure)
