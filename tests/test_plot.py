"""Each picture holds the numbers that it claims to."""

import itertools

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

plt, plot, pd = map(pytest.importorskip, ["matplotlib.pyplot", "anylinreg.plot", "pandas"])

X, y = problem()
x = X[:, 0]
to_hex = pytest.importorskip("matplotlib.colors").to_hex


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_pictures_of_a_descent(xp):
    data = xp(x), xp(y)
    model = alr.fit(*data, solver=alr.GradientDescent(0.01, max_epochs=500, tol=0, keep_path=True))
    ax = plt.subplots()[1]
    assert plot.fitted_line(model, *data, ax=ax) is ax
    xp.close(model.predict(xp(ax.lines[1].get_xdata())), ax.lines[1].get_ydata())
    xp.close(model.history.loss, plot.loss_curves(model).lines[0].get_ydata())
    xp.close(model.history.coef, plot.descent_path(model, *data).lines[0].get_xdata())
    xp.close(data[1] - model.predict(data[0]), plot.residuals(model, *data).lines[0].get_ydata())


def test_pictures_of_a_sweep():
    sweep = alr.sweep_learning_rates(x, y, [0.1, 9, 0.01])
    assert plot.learning_rates(sweep).lines[0].get_xdata().tolist() == [0.01, 0.1]
    ax = plot.loss_curves(sweep)
    assert legend_of(ax) == ["rate 0.1", "rate 9, diverged", "rate 0.01"]
    assert [line.get_linestyle() for line in ax.lines] == ["-", "--", "-"]


@pytest.mark.parametrize("rates", [[0.1, 9, 90], [9, 90]])
def test_a_diverged_rate_has_no_height(rates):
    sweep = alr.sweep_learning_rates(x, y, rates)
    ax = plot.learning_rates(sweep)
    marks = ax.collections[0]
    assert np.array_equal(marks.get_segments(), [[[9, 0], [9, 1]], [[90, 0], [90, 1]]])
    assert marks.get_transform() == ax.get_xaxis_transform()
    assert ax.get_xlim()[0] < rates[0] < rates[-1] < ax.get_xlim()[1]
    assert (len(ax.get_yticks()) > 0) == (0.1 in rates)
    assert plot.loss_curves(sweep).get_ylim()[1] <= 100 * sweep.loss[0].max()


def test_pictures_of_an_inference():
    influence = (
        pytest.importorskip("statsmodels.api")
        .OLS(y, np.column_stack([x, x * 0 + 1]))
        .fit()
        .get_influence()
    )
    model = alr.fit(x[:, None], y)
    _, quantiles, leverage = plot.diagnostics(model, x[:, None], y)
    np.testing.assert_allclose(
        quantiles.lines[0].get_ydata(), np.sort(influence.resid_studentized_internal)
    )
    np.testing.assert_allclose(leverage.lines[0].get_xdata(), influence.hat_matrix_diag)
    corners = plot.band(alr.infer(model), x, "prediction").collections[0].get_paths()[0].vertices
    assert corners[:, 1].max() == pytest.approx(
        alr.infer(model).interval(x[:, None], "prediction").max()
    )


def test_names_stay_text():
    frame = pd.DataFrame(X, columns=[r"$\nonsense$", "_private", "c", "d"])
    ax = plot.coefficients(alr.infer(alr.fit(frame, y)))
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(frame.columns)
    ax = plot.penalty_path(alr.fit_path(frame, y, l1=[1, 0, 0.1]))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(frame.columns)


def test_misuse():
    with pytest.raises(ValueError, match="one feature"):
        plot.fitted_line(alr.fit(X, y), x, y)
    with pytest.raises(ValueError, match="no history"):
        plot.loss_curves(alr.fit(X, y))
    with pytest.raises(ValueError, match="keep_path"):
        plot.descent_path(alr.fit(x, y, solver=alr.GradientDescent()), x, y)


def test_a_list_of_runs():
    runs = [alr.fit(x, y, solver=alr.GradientDescent(0.01, max_epochs=n, tol=0)) for n in (3, 5)]
    assert [len(line.get_ydata()) for line in plot.loss_curves(runs).lines] == [4, 6]


def test_influential_rows_are_labelled_by_the_index():
    frame = pd.DataFrame({"x": np.r_[30, x[1:]]}, index=[f"$row {59 - i}" for i in range(60)])
    assert plot.leverage(alr.fit(frame, y), frame, y).texts[-1].get_text() == "$row 59"


@pytest.mark.parametrize("size", [(3, 2.5), (9, 7)])
@pytest.mark.parametrize("gap", [0, 0.3])
def test_labels_of_neighbouring_outliers_stay_apart(size, gap):
    data = np.r_[5, 5, 5, x[3:]], np.r_[90, 90 + gap, 90 - gap, y[3:]]
    figure, ax = plt.subplots(figsize=size, layout="constrained")
    plot.leverage(alr.fit(*data), *data, ax=ax)
    figure.canvas.draw()
    assert sorted(text.get_text() for text in ax.texts) == ["0", "1", "2"]
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_each_fitted_line_has_its_own_colour_above_the_data():
    ax = plt.subplots()[1]
    for slope in range(14):
        plot.fitted_line(alr.LinearModel(slope), x, y, ax)
    assert len({to_hex(line.get_color()) for line in ax.lines}) == len(ax.lines) == 15
    plot.fitted_line(alr.LinearModel(-1), x, -y, ax)
    rows, line = ax.lines[-2:]
    assert len({to_hex(one.get_color()) for one in (ax.lines[0], rows, line)}) == 3
    assert rows.get_zorder() < ax.lines[1].get_zorder()


def test_a_band_has_the_colour_of_its_line():
    first, second = alr.fit(x, y), alr.fit(x, -y)
    ax = plot.fitted_line(first, x, y, color="purple")
    plot.band(alr.infer(second), x, ax=ax)
    plot.band(alr.infer(first), x, "prediction", ax)
    plot.fitted_line(second, x, y, ax)
    bands = [to_hex(band.get_facecolor()[0]) for band in ax.collections]
    assert bands == [to_hex(ax.lines[2].get_color()), to_hex("purple")]
    assert bands[0] != bands[1]


def test_matplotlib_keywords():
    model = alr.fit(x, y, solver=alr.GradientDescent(keep_path=True))
    style = {"c": "red", "lw": 3, "ls": ":", "label": "mine"}
    for ax in (
        plot.fitted_line(model, x, y, **style),
        plot.loss_curves(model, **style),
        plot.descent_path(model, x, y, **style),
        plot.learning_rates(alr.sweep_learning_rates(x, y, [0.1]), **style),
    ):
        (line,) = (line for line in ax.lines if line.get_label() == "mine")
        assert (line.get_color(), line.get_linewidth(), line.get_linestyle()) == ("red", 3, ":")
        assert "mine" in legend_of(ax)
    ax = plot.band(alr.infer(model), x, color="red", alpha=0.5, ls="--", label="mine")
    assert (ax.collections[0].get_facecolor().tolist(), legend_of(ax)) == (
        [[1, 0, 0, 0.5]],
        ["mine"],
    )
    assert plot.fitted_line(model, x, y, label=None).get_legend() is None
    with pytest.raises(ValueError, match="label names one curve"):
        plot.loss_curves([model, model], label="mine")
    with pytest.raises(ValueError, match="empty"):
        plot.loss_curves([])


@pytest.mark.parametrize("p", [13, 40, 50])
def test_a_path_of_many_features_has_a_legend(p):
    features, target, _ = alr.data.simulate(200, coef=np.arange(1, p + 1), noise=0)
    frame = pd.DataFrame(features, columns=[rf"_a long $\name$ {j}" for j in range(p)])
    ax = plot.penalty_path(alr.fit_path(frame, target, l2=[1e-6, 1e-3]))
    assert legend_of(ax) == list(frame.columns[-40:])
    assert len({(line.get_color(), line.get_ls()) for line in ax.lines[-40:]}) == min(p, 40)
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert not box.overlaps(ax.bbox)
    assert all(ax.figure.bbox.contains(*corner) for corner in box.corners())


def test_contours_are_whole_rings_of_equal_mse():
    run = alr.fit(x, y, solver=alr.GradientDescent(keep_path=True))
    ax = plot.descent_path(run, x, y)
    (contours,) = plot.descent_path(run, x, y, ax).collections
    for ring in contours.get_segments():
        errors = ((y - ring[:, :1] * x - ring[:, 1:]) ** 2).mean(axis=1)
        np.testing.assert_allclose(errors, errors[0])
        np.testing.assert_allclose(ring[0], ring[-1])


def test_cross_validation_marks_each_choice():
    X, y, _ = alr.data.simulate(60, 20, noise=5)
    result = alr.fit_cv(X, y, l1="auto")
    ax = plot.cross_validation(result, color="k")
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [result.grid, result.errors])
    assert ax.collections[0].get_offsets().tolist() == [[result.best, result.errors.min()]]
    assert (ax.get_xlabel(), ax.get_xscale()) == ("l1", "log")

    Y = np.stack([np.c_[y, y[::-1]]] * 2)
    names = {False: ["problem 0", "problem 1"], True: ["problem 0, y0", "problem 0, y1"]}
    for per_target, expected in names.items():
        result = alr.fit_cv(X[None], Y, per_target=per_target)
        ax = plot.cross_validation(result)
        assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == expected
        assert ax.collections[0].get_offsets()[:, 0].tolist() == result.best.ravel().tolist()


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
def test_an_estimate_that_is_not_identified_has_no_dot():
    X, y, _ = alr.data.simulate(50, 2)
    ax = plot.coefficients(alr.infer(alr.fit(X[:, [0, 1, 1]], y)))
    assert ax.lines[-1].get_ydata().tolist() == [0]
    assert [text.get_text().strip() for text in ax.texts] == ["collinear"] * 2
