"""Each picture holds the numbers that it claims to."""

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

plt, plot, pd = map(pytest.importorskip, ["matplotlib.pyplot", "anylinreg.plot", "pandas"])

X, y = problem()
x = X[:, 0]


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
    stable, diverged = plot.learning_rates(sweep).lines
    assert (stable.get_xdata().tolist(), diverged.get_xdata().tolist()) == ([0.01, 0.1], [9])
    assert len(plot.loss_curves(sweep).lines) == 3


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
