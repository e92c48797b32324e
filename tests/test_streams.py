"""Streams, Dask and processes: the same answer however the rows are cut."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from oracle import NIST, digits, exact, nist, parameters, problem

import anylinreg as alr

X, y = problem()
RIGHT = exact(X, y)[0]


def test_uneven_chunks(xp):
    X, y = map(xp.stored, problem())
    X[:, 0], X[:, 1], w = (
        np.arange(60) // 20,
        xp.stored(np.sort(X[:, 1]) + 1000),
        xp.stored(np.linspace(0, 1, 60)),
    )
    chunks = [
        (xp(X[rows]), xp(y[rows]), xp(w[rows])) for rows in np.split(np.arange(60), [1, 1, 20, 40])
    ]
    xp.close(alr.fit(alr.compress_stream(chunks)).coef, exact(X, y, w)[0])


@pytest.mark.parametrize(
    ("name", "required"),
    list(zip(NIST, [11, 11, 14, 14.5, 6, 12, 8, 11.5, 8, 6.5, 4.5], strict=True)),
)
def test_nist_one_row_at_a_time(name, required):
    X, y, intercept, certified = nist(name)
    chunks = [(X[i : i + 1], y[i : i + 1]) for i in range(len(y))]
    for total in (alr.compress_stream(chunks), sum(alr.compress(*chunk) for chunk in chunks)):
        assert (
            digits(
                parameters(alr.fit(total, fit_intercept=intercept), intercept),
                certified["coefficients"],
            )
            >= required
        )


def test_a_long_stream_from_a_reused_buffer_in_constant_memory():
    def chunks():
        buffer = np.empty((6000, 5))
        for i in range(1500):
            buffer[:] = np.column_stack([X, y])[i % 60] + [1.8e9, 0, 0, 0, 0]
            yield buffer[:, :4], buffer[:, 4]

    tracemalloc.start()
    total = alr.compress_stream(chunks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total.n_rows, peak < 48e6) == (9_000_000, True)
    np.testing.assert_allclose(
        alr.fit(total).coef, exact(X + np.array([1.8e9, 0, 0, 0]), y)[0], rtol=1e-11
    )


@pytest.mark.xp("x32")
def test_counts_beyond_int32(xp):
    total = alr.compress(xp(X), xp(y))
    for _ in range(26):
        total = total + total
    total = total + alr.compress(xp(X), xp(y))
    model = alr.fit(total)
    assert int(total.n_rows) == 60 * 2**26 + 60
    xp.close(model.coef, RIGHT)
    assert int(model.n_rows) == int(total.n_rows)


def test_a_dataloader_leaves_no_graph():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.asarray(X).requires_grad_(), torch.asarray(y)), 7
    )
    model = alr.fit(alr.compress_stream(loader))
    assert not model.coef.requires_grad
    np.testing.assert_allclose(model.coef, RIGHT)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ((X[:5] * np.nan, y[:5]), "NaN in column 0"),
        ((X[:5, :3], y[:5]), "same columns"),
        (X, "must be"),
    ],
)
def test_an_error_names_its_chunk_and_keeps_what_came_before(bad, message):
    with pytest.raises((ValueError, TypeError), match=f"In chunk 2: .*{message}") as caught:
        alr.compress_stream([(X[:30], y[:30]), (X[30:], y[30:]), bad, (X, y), None])
    np.testing.assert_allclose(alr.fit(caught.value.partial).coef, RIGHT)


def test_chunks_of_frames():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": X[:, 0].round(), "town": pd.Categorical(np.repeat(list("abc"), 20))})
    later = (
        frame[30:][["town", "x"]]
        .astype({"x": int})
        .assign(town=lambda f: f.town.cat.reorder_categories(list("cba")))
    )
    total = alr.compress_stream(
        [(frame[:30], y[:30]), (frame[:0].astype(object), y[:0]), (later, y[30:])]
    )
    np.testing.assert_allclose(alr.fit(total).coef, alr.fit(frame, y).coef)
    with pytest.raises(ValueError, match="In chunk 1: the levels of 'town'"):
        alr.compress_stream(
            [(frame, y), (frame.assign(town=frame.town.cat.add_categories("d")), y)]
        )
    with pytest.raises(ValueError, match="no rows"):
        alr.compress_stream(iter([]))


def test_dask_reads_each_block_once():
    da, dd, pd = map(pytest.importorskip, ["dask.array", "dask.dataframe", "pandas"])
    reads, frame = [], pd.DataFrame(X, columns=list("abcd")).assign(y=y)

    def read(start):
        reads.append(start)
        return frame[start : start + 6]

    table = dd.from_map(read, range(0, 66, 6), meta=frame[:0])
    model = alr.fit(table[list("abcd")], table["y"])
    prediction = model.predict(table)
    assert sorted(reads) == list(range(0, 66, 6))
    np.testing.assert_allclose(prediction.compute(), model.predict(X))

    array = da.from_array(np.column_stack([X, y]), chunks=(7, 2))
    unknown = array[array[:, 0] < np.inf]
    for data in (
        (array[:, :4], y),
        (array[:, :4], da.from_array(y, 25)),
        (unknown[:, :4], unknown[:, 4]),
    ):
        np.testing.assert_allclose(alr.fit(*data).coef, RIGHT)
        assert model.score(*data) == pytest.approx(model.score(X, y))
        np.testing.assert_allclose(model.predict(data[0]).compute(), model.predict(X))
    with pytest.raises(ValueError, match="In block 0: X has NaN"):
        alr.fit(array[:7, :4] * np.nan, y[:7])
    with pytest.raises(ValueError, match="needs the rows"):
        alr.fit(array[:, :4], y, loss=alr.Huber())


def read_or_die(block, marker, block_id=None):
    if block_id[0] == 5 and not marker.exists():
        marker.touch()
        os._exit(1)
    return block


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.every_case
def test_a_fit_survives_the_death_of_a_worker(tmp_path):
    da, distributed = map(pytest.importorskip, ["dask.array", "distributed"])
    marker = tmp_path / "died"
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        cluster.get_client(),
    ):
        model = alr.fit(da.from_array(X, (6, 4)).map_blocks(read_or_die, marker, meta=X[:0]), y)
    assert marker.exists()
    np.testing.assert_allclose(model.coef, RIGHT)


@pytest.mark.every_case
def test_the_recipe_for_torch_distributed(tmp_path):
    pytest.importorskip("torch")
    page = (Path(__file__).parents[1] / "docs" / "big-data.md").read_text()
    recipe = page.partition("<!-- on each rank -->\n```python\n")[2].partition("```")[0]
    np.savez(tmp_path / "data.npz", X=X, y=y)
    script = f"""
import sys, numpy as np, torch, torch.distributed as dist, anylinreg as alr
rank, rendezvous = int(sys.argv[1]), {(tmp_path / "rendezvous").as_uri()!r}
dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
data = np.load({str(tmp_path / "data.npz")!r})
X, y = (torch.asarray(np.split(values, [2])[rank]) for values in data.values())
{recipe}
print(*model.coef.tolist())
dist.destroy_process_group()
"""
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", script, str(i)], stdout=subprocess.PIPE, text=True, env=loopback
        )
        for i in range(2)
    ]
    for rank in ranks:
        np.testing.assert_allclose(
            np.array(rank.communicate(timeout=120)[0].split(), dtype=float), RIGHT
        )
