"""JAX: what it compiles and keeps, and arrays on several devices."""

import collections
import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem

import anylinreg as alr

jax = pytest.importorskip("jax")
from anylinreg._backends import jax_programs  # noqa: E402

P = jax.P
on_host_devices = pytest.mark.xp("jax-cpux32")
both_meshes = pytest.mark.parametrize("kind", ["Auto", "Explicit"])


@contextlib.contextmanager
def compiled():
    """The names of the programs that are compiled meanwhile."""
    names = []

    def listen(event, seconds, **details):
        if "backend_compile" in event:
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@on_host_devices
@pytest.mark.parametrize(
    "call",
    [alr.fit, alr.fit_cv, alr.compress, lambda X, y: alr.fit(X, y, solver=alr.GradientDescent())],
    ids=["fit", "fit_cv", "compress", "descent"],
)
def test_one_more_row_compiles_no_solver(xp, call, monkeypatch):
    monkeypatch.setattr(jax_programs, "_programs", collections.OrderedDict())
    X, y, _ = alr.data.simulate(201, 4)
    call(xp(X[:200]), xp(y[:200]))
    data = xp(X), xp(y)
    with compiled() as names:
        call(*data)
    small = ("as_column", "_padded", "_gathered", "_first", "_history", "_shape_history")
    assert set(names) <= {f"jit({name})" for name in small}


@on_host_devices
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts Linux's mappings")
def test_many_shapes_hold_a_bounded_number_of_programs(xp, monkeypatch):
    monkeypatch.setattr(jax_programs, "_programs", collections.OrderedDict())
    monkeypatch.setattr(jax_programs, "MOST_PROGRAMS", 20)
    X, y = map(xp.stored, problem(200))
    mappings = []
    for n in range(100, 180):
        model = alr.fit(xp(X[:n]), xp(y[:n]))
        assert int(model.n_rows) == n
        mappings.append(len(Path("/proc/self/maps").read_text().splitlines()))
    xp.close(model.coef, exact(X[:179], y[:179])[0])
    assert min(mappings[-20:]) < max(mappings[:20]) + 100  # without a bound, 400 more


@on_host_devices
def test_a_stream_of_many_lengths_compiles_a_few_programs(xp):
    X, y = map(xp.stored, problem(2190))
    edges = np.cumsum(range(100, 119))
    chunks = [(xp(a), xp(b)) for a, b in zip(np.split(X, edges), np.split(y, edges), strict=True)]
    with compiled() as names:
        total = alr.compress_stream(chunks)
    assert len(names) <= 6
    xp.close(alr.fit(total).coef, np.linalg.lstsq(X - X.mean(axis=0), y)[0])

    chunks[7] = (chunks[7][0] * np.nan, chunks[7][1])
    with pytest.raises(ValueError, match="In chunk 7: X has NaN") as error:
        alr.compress_stream(chunks)
    assert int(error.value.partial.n_rows) == edges[6]


@on_host_devices
def test_a_second_eager_vmap_compiles_nothing(xp):
    X, y = map(xp.stored, problem(batch=(3,)))
    jax.vmap(lambda X, y: alr.fit(X, y, l2=0.5))(xp(X + 1), xp(y))
    with compiled() as names:
        model = jax.vmap(lambda X, y: alr.fit(X, y, l2=0.1))(xp(X), xp(y))
    assert names == []
    xp.close(model.coef[2], exact(X[2], y[2], l2=0.1)[0])


@on_host_devices
@pytest.mark.parametrize("transform", [jax.jit, lambda fn: fn], ids=["jit", "eager"])
def test_only_the_rough_problems_of_a_large_batch_are_solved_again(xp, transform):
    X, y = map(xp.stored, problem(40, batch=(200,)))
    for i in (*range(0, 200, 3), 199):
        X[i], y[i] = map(xp.stored, conditioned(1e3, n=40, p=4, seed=i))
    coef = xp.host(transform(alr.fit)(xp(X), xp(y)).coef)
    for i in (0, 1, 195, 198, 199):
        assert normwise(coef[i], exact(X[i], y[i])[0], X[i]) <= xp.tol


# Several devices


def spread(kind, spec, *arrays):
    mesh = jax.make_mesh(
        (4,), ("d",), (getattr(jax.sharding.AxisType, kind),), devices=jax.devices("cpu")
    )
    return [
        jax.device_put(v.astype("f4"), jax.NamedSharding(mesh, P(*spec[: v.ndim]))) for v in arrays
    ]


def text_of(fn, *arrays):
    program = jax.jit(fn).lower(*arrays).compile()
    return program, program.as_text().partition("\n")[2]


@on_host_devices
@both_meshes
def test_sharded_rows_are_not_gathered(xp, kind):
    plain = tuple(map(xp.stored, problem(240)))
    (X, y), right = spread(kind, ["d"], *plain), alr.fit(*plain)
    model = alr.fit(X, y)
    np.testing.assert_allclose(model.coef, right.coef, rtol=1e-4)
    np.testing.assert_allclose(alr.fit(alr.compress(X, y)).coef, right.coef, rtol=1e-4)
    assert model.predict(X).sharding.shard_shape((240,)) == (60,)
    assert model.score(X, y) == pytest.approx(right.score(*plain), rel=1e-5)
    assert alr.infer(model).stderr.devices() == X.devices()
    with pytest.raises(ValueError, match="X has NaN"):
        alr.fit(X * np.nan, y)
    with pytest.raises(ValueError, match="on one device"):
        alr.fit(X, y, loss=alr.Huber())

    scaler = alr.data.Standardizer.fit(X)
    np.testing.assert_allclose(scaler.scale, plain[0].std(axis=0), rtol=1e-5)
    assert scaler.transform(X).sharding.shard_shape(X.shape) == (60, 4)


@on_host_devices
@both_meshes
def test_sharded_rows_under_jit(xp, kind):
    plain = tuple(map(xp.stored, problem(4000)))
    X, y = spread(kind, ["d"], *plain)
    program, text = text_of(alr.fit, X, y)
    assert "f32[4000,4]" not in text
    np.testing.assert_allclose(program(X, y).coef, alr.fit(*plain).coef, rtol=1e-4)


@on_host_devices
@both_meshes
def test_a_sharded_batch_stays_where_it_is(xp, kind):
    plain = tuple(map(xp.stored, problem(batch=(8,))))
    (X, y), right = spread(kind, ["d"], *plain), alr.fit(*plain, l2=0.1)
    model = alr.fit(X, y, l2=0.1)
    program, text = text_of(lambda X, y: alr.fit(X, y, l2=0.1), X, y)
    assert not re.search("all-gather|all-to-all", text)
    for found in (model, program(X, y)):
        assert found.coef.sharding.shard_shape((8, 4)) == (2, 4)
        np.testing.assert_allclose(found.coef, right.coef, rtol=1e-4)
    assert model.predict(X).sharding.shard_shape((8, 60)) == (2, 60)
    np.testing.assert_allclose(model.score(X, y), right.score(*plain), rtol=1e-4)


@on_host_devices
@both_meshes
def test_sharded_columns(xp, kind):
    plain = tuple(map(xp.stored, problem()))
    X, y = spread(kind, [None, "d"], *plain)
    np.testing.assert_allclose(alr.fit(X, y).coef, alr.fit(*plain).coef, rtol=1e-4)
    np.testing.assert_allclose(alr.data.Standardizer.fit(X).mean, plain[0].mean(axis=0), rtol=1e-5)


@on_host_devices
def test_a_replicated_trace_is_not_taken_for_sharded(xp):
    plain = tuple(map(xp.stored, problem()))
    X, y = spread("Auto", [], *plain)
    by_y = jax.grad(lambda X, y: alr.fit(X, y).coef.sum(), (0, 1))(X, y)[1]
    right = np.linalg.pinv(plain[0] - plain[0].mean(axis=0)).sum(axis=0)
    np.testing.assert_allclose(by_y, right, atol=1e-5)
    huber = jax.jit(lambda X, y: alr.fit(X, y, loss=alr.Huber(1.0)).coef)(X, y)
    np.testing.assert_allclose(huber, alr.fit(*plain, loss=alr.Huber(1.0)).coef, rtol=1e-3)


@on_host_devices
def test_results_are_on_the_device_of_the_data(xp):
    device = jax.devices("cpu")[2]
    X, y = (jax.device_put(v.astype("f4"), device) for v in problem())
    model = alr.fit(X, y)
    result = alr.infer(model, X, y, cov="HC3")
    arrays = [*jax.tree.leaves(model), result.interval(X), result.covariance, result.test("x0").p]
    arrays += [value for value in vars(result).values() if isinstance(value, jax.Array)]
    assert {array.device for array in arrays} == {device}
