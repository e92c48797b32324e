"""A loss of the caller's own, and the textbooks' rule for stopping."""

import dataclasses

import numpy as np
import pytest
import scipy.optimize
from oracle import exact, normwise, problem

import anylinreg as alr
from anylinreg import GradientDescent


@dataclasses.dataclass
class PseudoHuber:
    """Written with operators alone, so that it serves every library."""

    scale: float = 1.0

    @property
    def curvature(self):
        return self.scale

    def value(self, r):
        return self.scale * ((1 + r * r) ** 0.5 - 1)

    def derivative(self, r):
        return self.scale * r / (1 + r * r) ** 0.5


def minimum(loss, X, y, l2):
    def gradient(point):
        slope = loss.derivative(y - X @ point[:-1] - point[-1])
        return np.r_[2 * l2 * point[:-1] - slope @ X / len(y), -slope.mean()]

    return scipy.optimize.root(gradient, np.r_[exact(X, y, l2=l2)], tol=1e-14).x


@pytest.mark.parametrize("solver", [None, GradientDescent(batch_size=16)], ids=["all", "batches"])
def test_any_such_object_is_fitted_by_descent(xp, solver):
    (X, y), loss = map(xp.stored, problem()), PseudoHuber()
    model = alr.fit(xp(X), xp(y), loss=loss, l2=0.01, solver=solver)
    assert isinstance(loss, alr.Loss)
    assert model.loss is model.to(np).loss is loss
    assert xp.host(model.converged)
    assert normwise(xp.host(model.coef), minimum(loss, X, y, 0.01)[:-1], X) < max(xp.tol, 1e-8)


@pytest.mark.parametrize("scale", [1e-3, 50])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"l1": 0.1}], ids=str)
def test_the_step_follows_the_curvature(scale, options):
    X, y = problem(k=2, batch=(2,))
    right = alr.fit(X, y, loss=PseudoHuber(), l2=0.01, **options)
    options = options | {"l1": scale * options.get("l1", 0), "l2": scale * 0.01}
    model = alr.fit(X, y, loss=PseudoHuber(scale), **options)
    np.testing.assert_allclose(model.coef, right.coef, atol=1e-7)
    np.testing.assert_allclose(model[1].history.loss[-1], scale * right[1].history.loss[-1])


def test_a_subclass_of_squared_gets_its_own_loss():
    class Expectile(alr.Squared):
        def value(self, r):
            return np.where(r > 0, 0.9, 0.1) * r * r

        def derivative(self, r):
            return np.where(r > 0, 1.8, 0.2) * r

    X, y = problem()
    model = alr.fit(X, y, loss=Expectile())
    np.testing.assert_allclose(
        np.r_[model.coef, model.intercept], minimum(Expectile(), X, y, 0), 1e-7
    )


@pytest.mark.xp("jax-cpux32")
def test_a_changed_loss_is_compiled_anew_and_runs_under_jit(xp):
    (X, y), loss = map(xp.stored, problem()), PseudoHuber()
    alr.fit(xp(X), xp(y), loss=loss, l2=0.1)
    loss.scale = 0.5
    solver = GradientDescent(max_epochs=500)
    model = __import__("jax").jit(lambda X, y: alr.fit(X, y, loss=loss, l2=0.1, solver=solver))(
        xp(X), xp(y)
    )
    xp.close(model.coef, minimum(loss, X, y, 0.1)[:-1])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda r: -r / (1 + r * r) ** 0.5,
        lambda r: 1.1 * r / (1 + r * r) ** 0.5,
        lambda r: r / (1 + r * r),
        lambda r: abs(r) / (1 + r * r) ** 0.5,
    ],
    ids=["sign", "factor", "power", "one side"],
)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.xp("numpy", "torch-cpu-float32", "jax-cpux32")
def test_a_wrong_derivative_is_named(xp, mistake, unit):
    (X, y), loss = problem(), PseudoHuber()
    loss.derivative = mistake
    with pytest.raises(
        ValueError, match=r"PseudoHuber\.derivative disagrees with PseudoHuber\.value"
    ):
        alr.fit(xp(X), xp(y * unit), loss=loss)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("value", "derivative"),
    [
        (np.abs, np.sign),
        (lambda r: np.log(np.cosh(r)), np.tanh),
        (lambda r: np.log1p(r * r), lambda r: 2 * r / (1 + r * r)),
        (lambda r: np.maximum(abs(r) - 1, 0), lambda r: np.sign(r) * (abs(r) > 1)),
        (
            lambda r: 1 - np.maximum(1 - r * r, 0) ** 3,
            lambda r: 6 * r * np.maximum(1 - r * r, 0) ** 2,
        ),
        (lambda r: 1 - np.exp(-r * r), lambda r: 2 * r * np.exp(-r * r)),
    ],
    ids=["kink", "overflow", "Cauchy", "dead zone", "Tukey", "Welsch"],
)
def test_a_right_derivative_is_accepted(value, derivative, unit, dtype):
    loss = type("Mine", (), {"curvature": None})()
    loss.value, loss.derivative = value, derivative
    X, y = (values.astype(dtype) for values in problem())
    y[:] = unit * y / 1e7 if unit > 1 and value(np.float64(5)) > 4.2 else unit * y
    solver = GradientDescent(learning_rate=1e-3, max_epochs=3, standardize=True)
    assert alr.fit(X, y, loss=loss, solver=solver).history.n_epochs == 3


def test_what_cannot_work_says_so(tmp_path):
    X, y = problem()
    model = alr.fit(X, y, loss=PseudoHuber())
    with pytest.raises(TypeError, match="cannot hold the loss PseudoHuber"):
        alr.save(model, tmp_path / "model.npz")
    with pytest.raises(ValueError, match="PseudoHuber loss"):
        alr.infer(model)
    with pytest.raises(ValueError, match="PseudoHuber loss needs the rows"):
        alr.fit(alr.compress(X, y), loss=PseudoHuber())
    for not_one in (PseudoHuber, "huber", np.abs):
        with pytest.raises(TypeError, match=r"value\(r\), derivative\(r\) and a curvature"):
            alr.fit(X, y, loss=not_one)
    with pytest.raises(ValueError, match="curvature must be a positive"):
        alr.fit(X, y, loss=PseudoHuber(-1))
    mean = PseudoHuber()
    mean.value = lambda r: PseudoHuber().value(r).mean()
    with pytest.raises(ValueError, match="an entry for each residual"):
        alr.fit(X, y, loss=mean)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("settings", [{}, {"tol": 0}, {"batch_size": 60}], ids=str)
def test_loss_tol_is_the_textbooks_rule(xp, settings):
    x = xp.stored(np.linspace(0, 10, 60))
    y, line, losses = xp.stored(3 * x + 7 + np.sin(7 * x)), np.zeros(2), [np.inf]
    while True:
        residual = y - line[0] * x - line[1]
        losses.append(np.mean(residual**2))
        if abs(losses[-1] - losses[-2]) < 0.01:
            break
        line += 0.02 * np.array([np.mean(residual * x), residual.mean()])
    model = alr.fit(xp(x), xp(y), solver=GradientDescent(0.01, loss_tol=0.01, **settings))
    assert (model.history.n_epochs, bool(model.converged)) == (len(losses) - 2, False)
    xp.close(model.intercept, line[1])


def test_loss_tol_is_in_the_units_of_the_loss_and_stops_each_target():
    X, y = problem(k=2)
    model = alr.fit(X, y * [1e3, 1], solver=GradientDescent(loss_tol=1e-3))
    for changes in abs(np.diff(model.history.loss, axis=0)).T:
        moving = changes[changes > 0]
        assert moving[-1] < 1e-3 <= moving[:-1].min()


def test_loss_tol_does_not_hide_running_out_of_epochs():
    with pytest.warns(alr.ConvergenceWarning, match="3 epochs"):
        alr.fit(*problem(), solver=GradientDescent(loss_tol=1e-9, max_epochs=3))


@pytest.mark.xp("numpy", "torch-cpu-float32", "jax-cpux32")
@pytest.mark.parametrize(
    "scale", [1e2, 1e4, pytest.param(1e5, marks=pytest.mark.every_case), 1e6, 1e12]
)
def test_a_loss_that_is_flat_far_out_does_not_pass_for_converged(xp, scale, recwarn):
    """With y in large units, each step of Huber(1) is below the rounding of y."""
    X, y, _ = alr.data.simulate(200, coef=[3, -2], intercept=7)
    X, y, loss = xp.stored(X), xp.stored(y * scale), alr.Huber(1.0)
    model = alr.fit(
        xp(X), xp(y), loss=loss, solver=alr.GradientDescent(max_epochs=6000 if scale < 1e6 else 500)
    )
    assert model.converged or scale > 1e2
    if model.converged:
        xp.close(model.coef, alr.fit(X, y, loss=loss).coef, max(xp.tol, 1e-8))
    else:
        assert recwarn.pop(alr.ConvergenceWarning)
