"""One parameter by name, linear hypotheses and `anova`, against statsmodels."""

import sys

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

pd, sm, _ = map(pytest.importorskip, ["pandas", "statsmodels.api", "formulaic"])

FIRM, YEAR = np.arange(60) // 4, np.arange(60) % 7
R, Q = np.array([[0, 1, -1, 0, 0], [0.5, 0, 0, 2, 0]]), np.array([0, 1])


def named(*names):
    X, y = problem(p=len(names))
    return alr.infer(alr.fit(pd.DataFrame(X, columns=list(names)), y))


def towns():
    X, y = problem(p=2)
    frame = pd.DataFrame(X, columns=["wt", "hp"])
    return frame.assign(town=pd.Categorical(["bath", "ely", "st ives"] * 20)), y


def test_one_parameter(xp):
    X, y = problem(k=2, batch=(3,))
    result = alr.infer(alr.fit(xp(X), xp(y)))
    for field, whole in zip(result["x1"], ["params", "stderr", "t", "p", "conf_int"], strict=True):
        np.testing.assert_array_equal(xp.host(field), xp.host(getattr(result, whole))[:, 2])
    single = alr.infer(alr.fit(xp(X[0]), xp(y[0, :, 0])))
    assert xp.host(single["x1"].conf_int).shape == (2,)
    assert repr(single["x1"]).startswith(f"Parameter(estimate={float(single.params[2]):.6g}, ")
    for shown in (result["x1"], single["x1"], result.test("x1"), single.test("x1")):
        assert not any(word in repr(shown).lower() for word in ("float", "array", "tensor"))


def test_an_unknown_parameter_lists_the_names():
    frame, y = towns()
    result = alr.infer(alr.fit(frame.assign(odd=pd.Categorical(["no", "yes"] * 30)), y))
    for name in ("weight", 0, ["wt"]):
        with pytest.raises(KeyError, match="Pick from 'intercept', 'wt', 'hp'"):
            result[name]
    with pytest.raises(KeyError, match=r"2 dummies.*town\[ely\]"):
        result["town"]
    assert result["odd"].estimate == result["odd[yes]"].estimate
    assert ("wt" in result, "weight" in result) == (True, False)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        *[({"cov": f"HC{i}"}, {"cov_type": f"HC{i}"}) for i in range(4)],
        ({"cov": "HAC", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        (
            {"cov": "cluster", "clusters": FIRM},
            {"cov_type": "cluster", "cov_kwds": {"groups": FIRM}},
        ),
    ],
)
def test_linear_hypotheses_match_statsmodels(ours, theirs):
    X, y = problem()
    result = alr.infer(alr.fit(X, y), X, y, **ours)
    peer = sm.OLS(y, sm.add_constant(X)).fit(use_t=True, **theirs).f_test((R, Q))
    for test in (result.test(R, Q), result.test("x0 = x1, intercept / 2 + 2 * x2 = 1")):
        np.testing.assert_allclose(test, [peer.fvalue, peer.pvalue, 2, peer.df_denom], rtol=1e-9)


def test_tests_serve_every_problem_and_target(xp):
    X, y = problem(k=2, batch=(3,))
    fits = [[sm.OLS(t, sm.add_constant(x)).fit() for t in ys.T] for x, ys in zip(X, y, strict=True)]
    big = alr.fit(xp(X), xp(y))
    expected = [[fit.f_test((R, Q)).fvalue for fit in row] for row in fits]
    xp.close(alr.infer(big).test(xp(R), xp(Q)).f, expected, 10 * xp.tol)
    expected = [[fit.f_test(np.eye(5)[3:]).fvalue for fit in row] for row in fits]
    xp.close(alr.anova(alr.fit(xp(X[..., :2]), xp(y)), big).f, expected, 10 * xp.tol)


@pytest.mark.parametrize(
    ("text", "rows", "values"),
    [
        ("log(x) = a:b", [[0, 1, -1, 0, 0, 0]], 0),
        ("`log(x)`=-`a:b`", [[0, 1, 1, 0, 0, 0]], 0),
        ("floor area - floor = -1e-3", [[0, 0, 0, 1, -1, 0]], -1e-3),
        ("-floor + floor area * -2 = .5", [[0, 0, 0, -2, -1, 0]], 0.5),
        ("2*(floor + 1) - 3 = poly(z, k=2)[1]/4", [[0, 0, 0, 0, 2, -0.25]], 1),
        ("floor - -a:b = 1 - 2 - 3", [[0, 0, 1, 0, 1, 0]], -4),
        ("floor / -2 * 3 = 1", [[0, 0, 0, 0, -1.5, 0]], 1),
        ("floor = a:b = 1", [[0, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0, 0]], 1),
        (["floor", "a:b = 1"], [[0, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0, 0]], [0, 1]),
    ],
)
def test_equations(text, rows, values):
    result = named("log(x)", "a:b", "floor area", "floor", "poly(z, k=2)[1]")
    np.testing.assert_allclose(result.test(text), result.test(rows, values), rtol=1e-9)


def test_dummies_in_equations():
    result = alr.infer(alr.fit(*towns()))
    np.testing.assert_allclose(result.test("town[ely] = town[st ives] = 0"), result.test("town"))
    with pytest.raises(ValueError, match="2 dummies"):
        result.test("town = 1")
    with pytest.raises(ValueError, match=r"got 'town\[york\]'"):
        result.test("town[york] = 1")


def test_a_name_that_reads_as_arithmetic_needs_backticks():
    result = named("a", "b", "a-b", 1, "a = b")
    for name, i in (("a-b", 3), (1, 4), ("a = b", 5)):
        assert result.test(name).f == pytest.approx(result.t[i] ** 2)
    for text in ("a-b = 0", "a = 1"):
        with pytest.raises(ValueError, match="backticks"):
            result.test(text)
    assert result.test("`a-b` + `1` = 1.0") == result.test([0, 0, 0, 1, 1, 0], 1)


def test_redundant_equations_count_once():
    result = named("a", "b", "c")
    once = result.test("a = 0.1, b = 0.2")
    for text in ("a = 0.1, b = 0.2, a + b = 0.3, c = c", "1e-30 * a = 1e-31, 3*a = 0.3, b = 2*a"):
        np.testing.assert_allclose(result.test(text), once, rtol=1e-9)
    np.testing.assert_allclose(result.test("a = 0, a + 1e-20 * b = 0"), result.test(["a", "b"]))


@pytest.mark.parametrize("seed", range(5))
def test_a_dense_matrix_counts_by_its_rank(seed):
    rng, result = np.random.default_rng(seed), alr.infer(alr.fit(*problem(200, 39)))
    rows, values, mix = (rng.normal(size=shape) for shape in ((25, 40), 25, (35, 25)))
    gap = rows @ result.params - values
    f = gap @ np.linalg.solve(rows @ result.covariance @ rows.T, gap) / 25
    test = result.test(mix @ rows, mix @ values)
    assert (test.df_num, test.f) == (25, pytest.approx(f, rel=1e-9))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a = 1, a = 2"], "contradict"),
        (["a = b, b = c, c = a + 1"], "contradict"),
        (["a = 1, b = b + 1"], "contradict"),
        (["a = 1e20, b = 1, b = 2"], "contradict"),
        (["a = a"], "says nothing"),
        (["1 = 2"], "says nothing"),
        (["a = d"], "takes names from.*got 'd'"),
        (["ab"], "takes names from"),
        *[([text], "two sides") for text in ("a + b", "a, b", "a =", "a == b", "")],
        *[
            ([text], "not a set of linear")
            for text in ("a * b = 1", "1 / a = 1", "a / 0 = 1", "2 a = 1", "(a = 1", "a**2 = 1")
        ],
        ([[1, 0, 0], 0], "each of the 4 parameters"),
        ([np.eye(4), [1, 2]], "each of the 4 rows"),
        ([np.eye(4), np.nan], "NaN"),
        ([np.eye(4)], r"test\(R, 0\)"),
    ],
)
def test_bad_hypotheses(arguments, message):
    with pytest.raises(ValueError, match=message):
        named("a", "b", "c").test(*arguments)


def test_only_equations_need_formulaic(monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic.utils.constraints", None)
    result = named("a", "b")
    assert result.test("a") == result.test([0, 1, 0], 0)
    with pytest.raises(ImportError, match=r"pip install anylinreg\[formula\]"):
        result.test("a = b")


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
def test_a_hypothesis_on_an_unidentified_parameter_is_nan():
    X, y = problem()
    result = alr.infer(alr.fit(np.column_stack([X, X[:, 0]]), y))
    assert np.isnan(result.test("x0 = x1").p)
    np.testing.assert_allclose(result.test("x1 = x2"), alr.infer(alr.fit(X, y)).test("x1 = x2"))


@pytest.mark.parametrize("weights", [None, np.linspace(1, 4, 60)])
@pytest.mark.parametrize("intercept", [True, False])
def test_anova_matches_statsmodels(weights, intercept):
    X, y = problem()
    w = 1.0 if weights is None else weights
    first = sm.add_constant(X[:, :2]) if intercept else X[:, :2]
    peer = sm.stats.anova_lm(sm.WLS(y, first, w).fit(), sm.WLS(y, sm.add_constant(X), w).fit())
    small = alr.fit(X[:, :2], y, weights=weights, fit_intercept=intercept)
    big = alr.fit(X, y, weights=weights)
    for test in (alr.anova(small, big), alr.anova(alr.infer(small), alr.infer(big))):
        np.testing.assert_allclose(test, peer.loc[1, ["F", "Pr(>F)", "df_diff", "df_resid"]], 1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_anova_with_absorbed_effects(intercept):
    X, y = problem()
    firm = np.r_[99, FIRM[1:]]  # with a singleton
    by_firm, by_year = pd.get_dummies(firm, dtype=float), pd.get_dummies(YEAR, dtype=float)
    both = np.c_[X, by_firm, by_year.iloc[:, 1:]]
    steps = [
        (alr.fit(X[:, :2], y), sm.add_constant(X[:, :2])),
        (alr.fit(X[:, :2], y, absorb=firm, fit_intercept=intercept), np.c_[X[:, :2], by_firm]),
        (alr.fit(X, y, absorb=[firm, YEAR]), both),
    ]
    for (small, less), (big, more) in (steps[:2], steps[1:]):
        peer = sm.stats.anova_lm(sm.OLS(y, less).fit(), sm.OLS(y, more).fit())
        expected = peer.loc[1, ["F", "Pr(>F)", "df_diff", "df_resid"]]
        np.testing.assert_allclose(alr.anova(small, big), expected, 1e-8)


def test_anova_refusals():
    X, y = problem()
    small, big = alr.fit(X[:, :2], y), alr.fit(X, y)
    noise = np.random.default_rng(1).normal(size=(60, 5))
    for first, second, message in [
        (small, alr.fit(X[1:], y[1:]), "number of rows is 60 in small and 59 in big"),
        (small, alr.fit(X, y, weights=np.linspace(1, 2, 60)), "sum of the weights"),
        (small, alr.fit(X, y + 1), "mean of y"),
        (small, alr.fit(X, y + 1, absorb=FIRM), "mean of y"),
        (small, alr.fit(X, 2 * y - y.mean()), "spread of y"),
        (small, alr.fit(X, np.c_[y, y]), "same problems and targets"),
        (big, small, "fewer"),
        (big, big, "as many"),
        (big, alr.fit(noise, y), "not nested"),
        (small, alr.fit(X, y, l2=1), "cannot use big.*penalty"),
        (alr.fit(X[:, :2], y, loss=alr.Huber()), big, "small minimised the Huber"),
        (small, alr.infer(big, X, y, cov="HC1"), r"big\.test"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.anova(first, second)
    with pytest.raises(TypeError, match="small must be"):
        alr.anova(X, big)


def test_anova_warns_of_a_column_that_big_lacks():
    frame, y = towns()
    big = alr.fit(frame[["wt", "hp"]], y)
    with pytest.warns(RuntimeWarning, match="small has 'total'"):
        test = alr.anova(alr.fit(pd.DataFrame({"total": frame.wt + frame.hp}), y), big)
    np.testing.assert_allclose(test, alr.infer(big).test("wt = hp"), 1e-9)


def test_anova_of_an_exact_fit_is_nan():
    X, _ = problem()
    y = X.sum(axis=1)
    with pytest.warns(RuntimeWarning, match="exact"):
        assert np.isnan(alr.anova(alr.fit(X[:, :2], y), alr.fit(X, y)).p)
