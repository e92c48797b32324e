"""Cross-validation without the rows, and automatic paths: the same as with the rows in memory."""

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

pd, pl = map(pytest.importorskip, ["pandas", "polars"])

FOLD = np.arange(120) // 10 % 4


def chunks(*arrays, size=10, axis=0):
    for start in range(0, arrays[0].shape[axis], size):
        yield tuple(v[(*[slice(None)] * axis, slice(start, start + size), ...)] for v in arrays)


def activations(n=120, p=8, k=3, batch=()):
    """As after a LayerNorm, with a dead feature."""
    X, y = problem(n, p, k, batch=batch)
    X -= X.mean(axis=-1, keepdims=True)
    return np.concatenate([X, 0 * X[..., :1]], axis=-1), y


def assert_same(xp, X, found, right):
    tol = 1e-4 if xp.single else 1e-7
    xp.close(found.grid, xp.host(right.grid), tol)
    xp.close(found.errors, xp.host(right.errors), tol)
    xp.close(found.model.predict(X), xp.host(right.model.predict(X)), tol)
    xp.close(found.model.n_rows, xp.host(right.model.n_rows))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_target": True, "fit_intercept": False},
        {"l1": "auto"},
    ],
    ids=str,
)
def test_a_stream_has_the_errors_of_its_folds(xp, options):
    X, y, weights = map(xp, (*activations(), np.arange(120) % 3))
    parts = alr.compress_stream(chunks(X, y, weights), folds=4)
    assert parts.batch == (4,)
    assert_same(
        xp,
        X,
        alr.fit_cv(parts, **options),
        alr.fit_cv(X, y, weights=weights, folds=FOLD, **options),
    )


@pytest.mark.xp("numpy-cpu-float64", "torch-cpu-float32")
@pytest.mark.parametrize("p", [8, 50, 200])
@pytest.mark.parametrize("options", [{"per_target": True}, {"l1": [0.1, 1, 10]}], ids=str)
@pytest.mark.filterwarnings("ignore:The best")
def test_layers_that_share_their_targets(xp, p, options):
    X, y = map(xp, activations(p=p, batch=(2,)))
    parts = alr.compress_stream(chunks(X, y[:1], axis=1), folds=4)
    assert parts.batch == (4, 2)
    assert_same(xp, X, alr.fit_cv(parts, **options), alr.fit_cv(X, y[:1], folds=FOLD, **options))


def test_a_list_of_folds_with_levels_that_some_lack():
    X, y = problem(120)
    levels = pd.Categorical(np.where(FOLD == 2, "c", np.where(X[:, 0] > 0, "b", "d")), list("abcd"))
    frame, y = pd.DataFrame({"x": X[:, 1], "g": levels}), pd.Series(y)
    right = alr.fit_cv(frame, y, folds=FOLD)
    listed = [
        alr.compress(frame[fold == FOLD], y[fold == FOLD]) for fold in range(5)
    ]  # the last is empty
    streamed = alr.compress_stream(
        ((frame[i : i + 10], y[i : i + 10]) for i in range(0, 120, 10)), folds=4
    )
    for parts in listed, streamed:
        found = alr.fit_cv(parts)
        assert found.model.feature_names == right.model.feature_names
        np.testing.assert_allclose(found.errors, right.errors, rtol=1e-8)
        np.testing.assert_allclose(found.model.predict(frame), right.model.predict(frame))


def test_a_failed_stream_keeps_its_folds():
    X, y = problem(120)
    X[95] = np.nan
    with pytest.raises(ValueError, match="In chunk 9") as caught:
        alr.compress_stream(chunks(X[:100], y[:100]), folds=4)
    assert caught.value.partial.n_rows.tolist() == [30, 20, 20, 20]
    assert alr.compress_stream(chunks(X[:20], y[:20]), folds=3).n_rows.tolist() == [10, 10, 0]


def test_refusals():
    X, y = problem(120)
    parts = alr.compress_stream(chunks(X, y), folds=4)
    for call, message in [
        (lambda: alr.fit_cv(parts.sum()), "folds=5"),
        (lambda: alr.fit_cv(parts, folds="loo"), "already in 4 folds"),
        (lambda: alr.fit_cv(parts, shuffle=True), "already in 4 folds"),
        (lambda: alr.fit_cv(alr.compress_stream([(X, y)], folds=4)), "Fewer than two folds"),
        (lambda: alr.compress_stream([(X, y)], folds=1), "at least 2"),
        (lambda: alr.fit_cv([parts[0], alr.compress(X[:, :2], y)]), "different shapes"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_empty_parts_add_nothing(xp):
    X, y = map(xp, problem())
    whole = alr.compress(X, y)
    for empty in alr.compress(X[:0, :], y[:0]), alr.compress(X, y, xp(np.zeros(60))):
        assert int(empty.n_rows) == 0
        xp.close(alr.fit(empty + whole + empty).coef, xp.host(alr.fit(whole).coef))
        with pytest.raises(ValueError, match="rows"):
            alr.fit(empty + empty)


@pytest.mark.parametrize("library", [pd, pl])
def test_an_empty_frame_adds_nothing(library):
    frame = library.DataFrame({"x": [1.0, 2, 4, 5], "g": list("abab"), "y": [1.0, 3, 4, 9]})
    for parts in [(frame[["x"]], frame["y"]), ("y ~ x + g", frame)]:
        whole = alr.compress(*parts)
        empty = alr.compress(*(v if isinstance(v, str) else v[:0] for v in parts))
        assert alr.fit(empty + whole).coef == pytest.approx(alr.fit(*parts).coef)


def test_chunks_with_other_levels_are_told_the_way_out():
    def chunk(levels, kind):
        return pl.DataFrame({"g": pl.Series(list(levels), dtype=kind)}), [1.0, 2, 4]

    with pytest.raises(ValueError, match=r"pl\.Enum"):
        alr.compress_stream(chunk(levels, pl.Categorical) for levels in ("aab", "bcc"))
    declared = alr.compress_stream(chunk(levels, pl.Enum(list("abc"))) for levels in ("aab", "bcc"))
    assert alr.fit(declared).coef == pytest.approx([1, 1.5])


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_an_automatic_path(xp, name):
    X, y = map(xp, problem())
    path = alr.fit_path(X, y, **{name: "auto"})
    grid, coef = xp.host(getattr(path, name)), xp.host(path.coef)
    assert (np.diff(grid) > 0).all()
    assert coef[0] == pytest.approx(xp.host(alr.fit(X, y).coef), rel=0.01)
    assert abs(coef[-1] / coef[0]).max() < 0.01
    xp.close(path.coef[20, :], xp.host(alr.fit(X, y, **{name: float(grid[20])}).coef))
    xp.close(alr.fit_path(alr.compress(X, y), **{name: "auto"}).coef, coef)


def test_layers_do_not_pass_for_folds():
    X, y = activations(batch=(3,))
    with pytest.raises(ValueError, match="folds=5"):
        alr.fit_cv(alr.compress_stream(chunks(X, y, axis=1)))
    halves = [alr.compress_stream(chunks(X[:, i::2], y[:, i::2], axis=1)) for i in (0, 1)]
    assert alr.fit_cv(halves).best.shape == (3,)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + C(g)", "y ~ x:g"])
def test_a_formula_keeps_the_levels_that_its_first_chunk_lacks(formula):
    X, y = problem(120)
    g = pd.Categorical(list("uv") * 20 + list("uvww") * 20, list("uvw"))
    frame = pd.DataFrame({"x": X[:, 0], "g": g, "y": y})
    model = alr.fit(alr.compress_stream((formula, frame[i : i + 40]) for i in (0, 40, 80)))
    assert model.coef == pytest.approx(alr.fit(formula, frame).coef)
    assert model.predict(frame) == pytest.approx(alr.fit(formula, frame).predict(frame))


def test_a_level_of_a_formula_that_never_occurs():
    frame = pd.DataFrame({"g": pd.Categorical(list("bcbc"), list("abcd")), "y": [1.0, 3, 2, 6]})
    model = alr.fit(alr.compress("y ~ g", frame))
    assert model.feature_names == ("g[c]",)
    assert model.predict(frame) == pytest.approx([1.5, 4.5, 1.5, 4.5])
