"""jit, vmap and compile, and the gradient of a fit."""

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem

import anylinreg as alr

on_jax = pytest.mark.xp("jax")
differentiable = pytest.mark.xp(
    "jax-cpu-float64", "torch-cpu-float64", "jax-cuda-float64", "torch-cuda-float64"
)


def transforms(xp):
    """vmap, grad and, for JAX, jit."""
    if xp.name == "jax":
        jax = __import__("jax")
        return jax.vmap, jax.grad, jax.jit
    return xp.module.vmap, xp.module.func.grad, lambda fn: fn


@pytest.mark.xp("jax")
@pytest.mark.parametrize("l2", [0, 0.1])
def test_a_traced_fit_of_several_targets(xp, l2):
    X, y = map(xp.stored, problem(30, 3, k=2))
    coef = transforms(xp)[2](lambda X, y: alr.fit(X, y, l2=l2).coef)(xp(X), xp(y))
    xp.close(coef, alr.fit(X, y, l2=l2).coef)


@pytest.mark.xp("jax", "torch")
@pytest.mark.jax_by_default("x32")
def test_a_mapped_fit_is_as_accurate_as_an_eager_one(xp):
    vmap, _, jit = transforms(xp)
    X, y = (np.stack([xp.stored(v)] * 5) for v in conditioned(1e3 if xp.single else 1e6))
    X[1], y[1] = map(xp.stored, problem(200, 6))
    X[2], X[3], X[4, 7, 0] = (
        xp.stored(X[1] + 1000),
        X[1] * 2.0 ** (70 if xp.single else 600),
        np.nan,
    )
    X[1, :, 2] = 4 * X[1, :, 0]
    model = jit(vmap(alr.fit))(xp(X), xp(y))
    assert xp.host(model.converged).tolist() == [True, True, True, True, False]
    assert xp.host(model.rank)[:4].tolist() == [6, 5, 6, 6]
    assert np.isnan(xp.host(model.coef)[4]).all()
    for i in range(3):
        assert normwise(xp.host(model[i].coef), exact(X[i], y[i], l2=1e-200)[0], X[i]) <= xp.tol
    xp.close(model[3].coef, exact(X[3], y[3])[0])


@pytest.mark.xp("jax-cpux32", "jax-cudax32")
def test_a_program_under_nested_transforms(xp):
    vmap, _, jit = transforms(xp)
    X, y = map(xp.stored, problem(batch=(2, 3)))
    weights = np.ones((2, 3, 60))
    weights[1, 2, 0] = -1

    def program(X, y, weights, l2):
        model = alr.fit(alr.compress(X, y, weights), l2=l2)
        return model, alr.r2(y, model.predict(X))

    model, score = vmap(jit(vmap(program, (0, 0, 0, None))), (0, 0, 0, None))(
        xp(X), xp(y), xp(weights), xp(0.1)
    )
    coef = exact(X[0, 1], y[0, 1], l2=0.1)[0]
    xp.close(model[0, 1].coef, coef)
    xp.close(score[0, 1], 1 - np.var(y[0, 1] - X[0, 1] @ coef) / np.var(y[0, 1]))
    assert xp.host(model.converged).sum() == 5
    xp.close(
        jit(vmap(lambda m, X: m.predict(X)))(model[0], xp(X[0])),
        xp.host(model[0].predict(xp(X[0]))),
    )


@pytest.mark.xp("jax-cpux32", "jax-cudax32")
@pytest.mark.parametrize("batch_size", [None, 16])
def test_descent_under_jit_and_vmap(xp, batch_size):
    vmap, _, jit = transforms(xp)
    X, y = map(xp.stored, problem(batch=(2,)))
    X[1, 0, 0] = np.nan
    solver = alr.GradientDescent(batch_size=batch_size, max_epochs=300)
    model = jit(vmap(lambda X, y: alr.fit(X, y, solver=solver)))(xp(X), xp(y))
    assert xp.host(model.converged).tolist() == [True, False]
    xp.close(model.coef, [exact(X[0], y[0])[0], [np.nan] * 4])


@pytest.mark.xp("torch-cpu-float32")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torch's own, on import
def test_inside_torch_compile(xp):
    X, y = map(xp.stored, problem())
    compiled = xp.module.compile(lambda X, y: alr.fit(2 * X, y).predict(2 * X) + 1, backend="eager")
    coef, intercept = exact(X, y)
    xp.close(compiled(xp(X), xp(y)), X @ coef + intercept + 1)


@pytest.mark.xp("jax", "torch")
@pytest.mark.jax_by_default("x32")
@pytest.mark.slow_on_jax
def test_the_gradient_on_an_orthogonal_design(xp):
    _, grad, _ = transforms(xp)
    X, y = xp([[1, 1], [1, -1], [-1, 1], [-1, -1]]), xp([3, 1, 0, 2])
    xp.close(grad(lambda X: alr.fit(X, y, fit_intercept=False).coef.sum())(X)[0, 0], 0.375)


@differentiable
@pytest.mark.parametrize(
    ("n", "options"),
    [(12, {}), (12, {"scale_penalty": True}), (12, {"fit_intercept": False}), (4, {})],
)
def test_gradients_against_finite_differences(xp, n, options):
    rng = np.random.default_rng(0)
    values = [*problem(n, 5, 2), rng.uniform(0.5, 2, n), np.array([0.1, 0.02])]
    mix = rng.normal(size=(6, 2))

    def outcome(convert, X, y, weights, l2):
        model = alr.fit(X, y, weights=weights, l2=l2, **options)
        return (model.coef * convert(mix[:5])).sum() + (model.intercept * convert(mix[5])).sum()

    found = transforms(xp)[1](lambda *args: outcome(xp, *args), argnums=(0, 1, 2, 3))(
        *map(xp, values)
    )
    for i, gradient in enumerate(found):
        direction = rng.normal(size=values[i].shape) * 1e-6
        up, down = (
            outcome(np.asarray, *values[:i], values[i] + step, *values[i + 1 :])
            for step in (direction, -direction)
        )
        assert (xp.host(gradient) * direction).sum() == pytest.approx((up - down) / 2, rel=1e-6)


@differentiable
@pytest.mark.parametrize("l2", [[0.1], [0.1, 1.0], [1e-7, 1e-6]])
def test_a_dead_column_has_a_gradient_under_a_ridge(xp, l2):
    X, y = problem(40, 5, k=len(l2))
    X[:, 2] = 0
    found = transforms(xp)[1](lambda X: alr.fit(X, xp(y), l2=l2).coef[2].sum())(xp(X))
    residuals = alr.fit(X, y, l2=l2).residuals(X, y)
    xp.close(found[:, 2], (residuals / l2).sum(axis=1) / 40, 1e-9)


@pytest.mark.xp("torch-cpu-float64", "torch-cuda-float64")
def test_backward_with_deleted_rows(xp):
    X, y = problem(12, 2)
    X[0, 0], weights = np.nan, np.r_[1, 0, np.ones(10)]
    tensors = [xp(v).requires_grad_() for v in (X, y, weights)]
    alr.fit(*tensors[:2], weights=tensors[2], missing="drop").coef.sum().backward()
    assert not any(t.grad[0].any() or t.grad.isnan().any() for t in tensors)
    raised = [exact(X[1:], y[1:], weights[1:] + np.eye(11)[0] * h)[0].sum() for h in (1e-7, 0)]
    xp.close(tensors[2].grad[1], (raised[0] - raised[1]) / 1e-7, 1e-5)


@differentiable
def test_no_gradient_is_silently_wrong(xp):
    _, grad, jit = transforms(xp)
    X, y = problem(12, 5)

    def total(scale, X=X, **options):
        return alr.fit(xp(X), xp(y) * scale, **options).coef.sum()

    with pytest.raises(NotImplementedError, match="first order"):
        grad(grad(total))(xp(1))
    with pytest.raises(NotImplementedError, match="gradient descent"):
        grad(lambda scale: total(scale, solver=alr.GradientDescent()))(xp(1))
    with pytest.raises(NotImplementedError, match="grid of l2"):
        grad(lambda grid: alr.fit_path(xp(X), xp(y), l2=grid).coef.sum())(xp([1, 2]))
    with pytest.raises(TypeError, match="stream cannot be traced"):
        grad(lambda y: alr.fit(alr.compress_stream([(xp(X), y)])).coef.sum())(xp(y))
    X[:, 1] = X[:, 0]
    with pytest.raises(ValueError, match="rank-deficient"):
        grad(total)(xp(1))
    if xp.name == "jax":
        assert np.isnan(xp.host(jit(grad(total))(xp(1))))


def test_the_gradient_of_a_zero_weight_in_wide_ridge():
    torch = pytest.importorskip("torch")
    X, y = problem(6, 10)
    w = torch.asarray(np.arange(6.0), requires_grad=True)
    alr.fit(torch.asarray(X), torch.asarray(y), weights=w, l2=0.1).coef.sum().backward()
    ends = [exact(X, y, np.r_[step, 1:6], l2=0.1)[0].sum() for step in (0, 1e-8)]
    assert w.grad[0].item() == pytest.approx((ends[1] - ends[0]) / 1e-8, rel=1e-5)


@pytest.mark.xp("jax-cpux32", "torch-cpu-float32")
@pytest.mark.parametrize(
    "call", [alr.fit_cv, alr.sweep_learning_rates, lambda X, y: alr.fit_rolling(X, y, 10)]
)
def test_what_must_see_the_values_says_so(xp, call):
    with pytest.raises(TypeError, match="does not run under jit, vmap or grad"):
        transforms(xp)[0](call)(*map(xp, problem(batch=(2,))))


@pytest.mark.xp("torch-cpu-float64", "torch-cuda-float64")
def test_constant_tensors_under_torch_func(xp):
    torch, (X, y) = xp.module, map(xp, problem())
    options = {"l2": xp(0.1), "penalty_weights": xp([1, 2, 0, 1]), "weights": xp(np.ones(60))}

    def total(X):
        return alr.fit(X, y, **options).coef.sum()

    (right,) = torch.autograd.grad(total(watched := X.clone().requires_grad_()), watched)
    mapped = torch.vmap(torch.func.grad(total))(X[None])[0]
    for found in (torch.func.grad(total)(X), torch.func.jacrev(total)(X), mapped):
        xp.close(found, xp.host(right))
