"""What the printed table says, labels of groups and windows, and fits side by side."""

import doctest
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr
from anylinreg._backends import updated
from anylinreg._inference import formats
from anylinreg._model.display import model_html
from anylinreg._model.origin import Origin

pd, pl = map(pytest.importorskip, ["pandas", "polars"])

FIRM = np.arange(60) // 4
NAMES = ["<b>x</b>", "a|b", "*c* _d_", "$e$ & 5%", r"f\|g", "[h](i)", "j^k~", "l\nm", "1.50", "007"]
SHOWN = [name.replace("\n", r"\n") for name in NAMES]


def cells(markup):
    rows = list(ElementTree.fromstring(f"<div>{markup}</div>").iter("tr"))
    assert all(len(cell) == 0 for row in rows for cell in row)  # no markup inside
    return [[(cell.text or "").strip() for cell in row] for row in rows]


def clustered():
    X, y = problem()
    result = alr.infer(alr.fit(X, y), X, y, cov="cluster", clusters=FIRM)
    result._errors = result._errors._replace(clusters=(("firm", 15),))
    return result


def towns(count=3, n=60):
    X, y = problem(n, 2)
    town = pd.Categorical([f"t{i % count:03}" for i in range(n)])
    return pd.DataFrame({"wt": X[:, 0], "town": town, "hp": X[:, 1]}), y


def test_clusters_and_their_degrees_of_freedom():
    result = clustered()
    for shown in (str(result), result._repr_html_()):
        assert "60 rows, errors clustered by firm (15 clusters)" in shown
        assert "tests and intervals use 14 degrees of freedom" in shown


def test_dropped_rows():
    model = alr.fit(*problem(batch=(2,)))
    shown = str(alr.infer(updated(model, _dropped=np.array([0, 1200]))))
    assert "problem 0: 60 rows, classical" in shown
    assert "problem 1: 60 rows (1,200 dropped), classical" in shown


@pytest.mark.filterwarnings("ignore")
def test_each_nan_has_its_reason():
    X, y = problem()
    lone = np.c_[X, np.arange(60) == 17]
    halves, model = np.arange(60) // 30, alr.fit(X, y)
    gaps = np.stack([y, np.nan * y])
    for result, reason in [
        (alr.infer(alr.fit(np.c_[X, X[:, 1]], y)), "NaN for 'x1', 'x4': collinear"),
        (alr.infer(alr.fit(np.c_[X, FIRM], y, absorb=FIRM)), "'x4': collinear.*given the effects"),
        (alr.infer(alr.fit([0, 1], [1, 3])), "no more rows than parameters"),
        (alr.infer(alr.fit(X, X[:, 0])), "the fit is exact"),
        (alr.infer(alr.fit(lone, y), lone, y, cov="HC3"), "'x4': resting on a row of leverage 1"),
        (alr.infer(alr.fit(halves, y), halves, y, None, "cluster", halves), "'x': the clusters"),
        (alr.infer(model, X, y, None, "cluster", halves), "No F test.*too few clusters"),
        (alr.infer(alr.fit(np.stack([X, X]), gaps, missing="drop")), "no solution"),
    ]:
        assert re.search(reason, str(result))
    assert "NaN" not in str(alr.infer(model))


def test_no_p_value_prints_as_zero(xp):
    X, y, _ = alr.data.simulate(2000, coef=[100.0])
    result = alr.infer(alr.fit(xp(X), xp(y)))
    bound = "<1e-37" if xp.single else "<1e-300"
    assert str(result).count(bound) == 2
    assert f"p={bound}" in repr(result["x0"])
    assert f"p={bound}" in repr(result.test("x0"))


def test_long_tables_are_cut():
    shown = str(alr.infer(alr.fit(*towns(501, 1100)))).splitlines()
    first = [line.split()[0] for line in shown[2:9]]
    assert first == ["intercept", "wt", "town[t001]", "town[t002]", "town[t003]", "...", "hp"]
    assert (shown[7], shown[-1]) == ("... 497 more", "to_dict() has all 503 parameters")
    shown = str(alr.infer(alr.fit(*problem(200, 100)))).splitlines()
    assert (len(shown), shown[42]) == (46, "... 61 more")


def test_figures_that_a_fit_lacks_are_left_out():
    result = alr.infer(alr.fit(*problem()))
    result._errors = result._errors._replace(method="Huber fit")
    result.sigma = result.r2 = np.float64("nan")
    result.adj_r2 = result.aic = result.bic = None
    assert str(result).startswith("Huber fit of y")
    assert str(result).endswith(")\ntests and intervals use 55 degrees of freedom")
    for shown in (str(result), str(alr.table([result]))):
        assert "Huber fit" in shown
        assert not re.search(r"\bnan\b|R²|AIC", shown)


def test_a_model_in_a_notebook():
    X, y = problem(p=len(NAMES))
    model = alr.fit(pd.DataFrame(X, columns=NAMES), y)
    expected = [[name, f"{value:.6g}"] for name, value in zip(SHOWN, model.coef, strict=True)]
    assert cells(model_html(model))[2:] == expected
    assert "batch=(2,)" in model_html(alr.fit(*problem(batch=(2,))))


@pytest.mark.parametrize("library", [pd, pl])
def test_groups_and_windows_carry_their_labels(library):
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[s]")
    origin = Origin("window", ("stock", "t"), (np.array(["A", "B"], object), days))
    model = updated(alr.fit(*problem(p=1, batch=(2,))), _origin=origin)
    for result in (alr.infer(model), alr.infer(model[1])):
        assert "of y, stock=B, t=2020-01-02: 60 rows" in str(result)
        assert "(1), stock=B, t=2020-01-02" in str(alr.table(result))
        frame = library.DataFrame(result.to_dict())
        assert list(frame.columns[:3]) == ["stock", "window_t", "name"]
        assert list(frame["stock"])[-2:] == ["B", "B"]
        assert list(frame["window_t"])[-1].day == 2
    assert "stock=B" in repr(model[1])
    assert alr.infer(model).to_dict()["stock"] == ["A", "A", "B", "B"]


def test_fits_side_by_side():
    frame, y = towns()
    simple = alr.infer(alr.fit(frame[["wt"]], y))
    full = alr.infer(alr.fit(frame, y, absorb="town"), frame, y, cov="HC1")
    header, *rows = cells(alr.table({"simple": simple, "full": full})._repr_html_())
    assert header == ["", "simple", "full"]
    assert [row[0] for row in rows[:6]] == ["intercept", "", "wt", "", "hp", ""]
    assert (rows[0][2], rows[4][1]) == ("", "")
    assert float(rows[4][2].rstrip("*")) == pytest.approx(full["hp"].estimate, rel=5e-4)
    assert float(rows[5][2].strip("()")) == pytest.approx(full["hp"].stderr, rel=5e-4)
    assert rows[6:] == [
        ["target", "y", "y"],
        ["rows", "60", "60"],
        ["R²", f"{simple.r2:.3f}", f"{full.r2:.3f}"],
        ["within R²", "", f"{full.within_r2:.3f}"],
        ["effects of town", "no", "yes"],
        ["errors", "classical", "HC1"],
    ]
    assert cells(alr.table([clustered()])._repr_html_())[-1][1] == "firm (15 clusters)"


def test_stars():
    result = alr.infer(alr.fit(*problem()))
    result.p = np.array([0.05, 0.049, 0.009, 0.0009, np.nan])
    rows = cells(alr.table([result])._repr_html_())
    assert [row[1].count("*") for row in rows[1:11:2]] == [0, 1, 2, 3, 0]


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
def test_a_table_shows_no_estimate_that_the_data_do_not_determine():
    X, y = problem()
    assert str(alr.table([alr.infer(alr.fit(np.c_[X, X[:, 0]], y))])).count("collinear") == 2


def test_each_target_and_problem_is_a_column(xp):
    X, y = problem(k=2, batch=(2,))
    rows = cells(alr.table([alr.infer(alr.fit(xp(X), xp(y)))])._repr_html_())
    assert rows[0] == ["", *["(1), problem 0"] * 2, *["(1), problem 1"] * 2]
    assert ["target", "y0", "y1", "y0", "y1"] in rows


def test_keep():
    plt = pytest.importorskip("matplotlib.pyplot")
    frame, y = towns()
    simple, full = (alr.infer(alr.fit(X, y)) for X in (frame[["wt"]], frame))
    keep, expected = ["hp", "town", "town[t001]"], ["hp", "town[t001]", "town[t002]"]
    rows = cells(alr.table([simple, full], keep)._repr_html_())
    assert [row[0] for row in rows[1:8:2]] == [*expected, "target"]
    ax = alr.plot.coefficients(full, keep=keep)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == expected
    assert ax.lines[-1].get_xdata().tolist() == [full[name].estimate for name in expected]
    plt.close("all")
    for call in (alr.table, alr.plot.coefficients):
        with pytest.raises(ValueError, match=r"keep takes names from.*got \['weight'\]"):
            call(full, keep=["wt", "weight"])


def test_a_table_takes_results():
    model = alr.fit(*problem())
    for results in (model, [model], {"a": model}):
        with pytest.raises(TypeError, match=r"Pass infer\(model\)"):
            alr.table(results)
    with pytest.raises(ValueError, match="at least one"):
        alr.table([])


def test_the_examples_of_the_formats_run():
    assert tuple(doctest.testmod(formats, extraglobs={"alr": alr})) == (0, 4)


@pytest.fixture
def awkward():
    X, y = problem(p=len(NAMES))
    return alr.table(dict.fromkeys(NAMES, alr.infer(alr.fit(pd.DataFrame(X, columns=NAMES), y))))


def test_names_stay_text_in_html_and_markdown(awkward):
    rows = cells(awkward._repr_html_())
    assert rows[0][1:] == [row[0] for row in rows[3:23:2]] == SHOWN
    assert all(name in str(awkward) for name in SHOWN)
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    assert cells(parser.render(awkward.to_markdown())) == rows


def test_names_stay_text_in_latex(awkward):
    rows = [line.split(" & ") for line in awkward.to_latex().splitlines() if " & " in line]
    assert {len(row) for row in rows} == {11}
    assert [row[0].strip() for row in rows[3:23:2]] == [
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}",
        r"a\textbar{}b",
        r"{*}c{*} \_d\_",
        r"\$e\$ \& 5\%",
        r"f\textbackslash{}\textbar{}g",
        r"{[}h](i)",
        r"j\textasciicircum{}k\textasciitilde{}",
        r"l\textbackslash{}nm",
        "1.50",
        "007",
    ]


def shops():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x", "z", "y"])
    return data.assign(g=rng.choice(["a", "b", "c"], 60))


def lines_of(*given, **options):
    results = [alr.infer(alr.fit(formula, data)) for formula, data in given]
    return [line.split() for line in str(alr.table(results, **options)).splitlines()]


def test_two_results_must_come_as_a_list():
    result = alr.infer(alr.fit("y ~ x", shops()))
    with pytest.raises(TypeError, match=r"table\(\[a, b\]\)"):
        alr.table(result, result)


@pytest.mark.parametrize("keep", [None, ["x:z", "x:g[b]"]])
def test_an_interaction_has_one_row_in_any_order(keep):
    lines = lines_of(("y ~ x * z + x * g", shops()), ("y ~ z * x + g * x", shops()), keep=keep)
    rows = [line for line in lines if ":" in line[0]]
    assert [row[0] for row in rows] == ["x:z", "x:g[b]", "x:g[c]"][: 2 if keep else 3]
    assert all(first == second for _, first, second in rows)


def test_references_that_differ_are_shown():
    data = shops()
    fits = ("y ~ x + g", data), ("y ~ x + g", data[data["g"] != "a"]), ("y ~ g - 1", data)
    assert ["reference", "of", "g", "a", "b", "none"] in lines_of(*fits)
    assert "reference" not in str(lines_of(*fits, keep="x") + lines_of(fits[0], fits[0]))


def test_options_of_a_table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=50), "b": rng.normal(size=50), "g": list("pq") * 25})
    data["y"] = 0.4 * data.a + rng.normal(size=50)
    results = [alr.infer("y ~ a", data), alr.infer("y ~ a + b + g", data)]
    options = {"labels": {"a": "Cost in $ & <b>", "g": "Group", "y": "Sales"}, "digits": 2}
    options |= {"rows": {"Controls_1": ["no", "yes"]}, "caption": r"50% \of <i>"}
    found = alr.table(results, drop=["intercept", "b"], stars=(0.5, 1e-9), **options)
    lines = [line.split() for line in str(found).splitlines()]
    assert lines[0] == ["50%", r"\of", "<i>"]
    assert [
        *["Cost", "in", "$", "&", "<b>"],
        *(f"{r['a'].estimate:.2f}*" for r in results),
    ] in lines
    assert ["Controls_1", "no", "yes"] in lines
    assert ["target", "Sales", "Sales"] in lines
    assert {"intercept", "b", "Group[q]"} & {line[0] for line in lines} == {"Group[q]"}
    assert str(found).endswith("* p < 0.5, ** p < 1e-09")
    assert r"\caption{50\% \textbackslash{}of \textless{}i\textgreater{}}" in found.to_latex()
    assert r"Cost in \$ \& \textless{}b" in found.to_latex()
    assert r"Cost in \$ \& \<b\>" in found.to_markdown()
    assert not any(tag in found._repr_html_() for tag in ("<b>", "<i>"))
    assert "*" not in str(alr.table(results, stars=None))
    for wrong, message in [
        ({"rows": {"x": ["a"]}}, "2 columns"),
        ({"stars": (5, 1)}, "between 0 and 1"),
        ({"digits": -1}, "whole number"),
        ({"drop": "c"}, "drop"),
    ]:
        with pytest.raises(ValueError, match=message):
            alr.table(results, **wrong)
