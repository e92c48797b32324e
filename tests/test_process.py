"""A fit shares its process: it must not hang it, exhaust it, or leave it changed."""

import os
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import problem
from threadpoolctl import ThreadpoolController, threadpool_limits

import anylinreg as alr
from anylinreg._backends.blas import blas_threads, borrow_threads
from anylinreg._backends.threads import thread_count, thread_map
from anylinreg._memory import free_memory
from anylinreg._windows import solve as windows

PATIENCE = 120
"""Seconds after which a wait counts as a hang."""


def python(script, **environment):
    """The words that a script prints, in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=os.environ | {"OMP_NUM_THREADS": "2"} | environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


# XLA's pool of threads


@pytest.mark.every_case
def test_independent_batched_solves_return_on_two_cores():
    pytest.importorskip("jax")
    script = """
        import os
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        import jax, jax.numpy as jnp
        from anylinreg._backends import backend_of
        stacks = [jnp.tile(jnp.eye(64), (16, 1, 1))] * 8
        invert = jax.vmap(backend_of(stacks[0]).invert_upper)
        program = jax.jit(lambda stacks: sum(map(invert, stacks)))
        print(all(program(stacks).sum() == 8 * 16 * 64 for _ in range(100)))
    """
    assert python(script, JAX_NUM_CPU_DEVICES="1", JAX_PLATFORMS="cpu") == ["True"]


# Our threads, and BLAS's


def limits():
    return {lib["num_threads"] for lib in ThreadpoolController().select(user_api="blas").info()}


@pytest.fixture
def two_threads():
    """BLAS at two threads, with threadpoolctl free to obey any thread."""
    before = blas_threads()
    with ThreadPoolExecutor(1) as other:
        other.submit(threadpool_limits, 2, "blas").result()
    if limits() != {2}:
        pytest.skip("this BLAS cannot run two threads")
    yield
    with ThreadPoolExecutor(1) as other:
        other.submit(threadpool_limits, before, "blas").result()


def test_fits_outlive_the_main_thread():
    script = """
        import atexit, threading, numpy as np, anylinreg as alr
        X = np.random.default_rng(0).normal(size=(50_000, 20))

        def fit():
            print(np.allclose(alr.fit(X, X.sum(axis=1)).coef, 1))

        atexit.register(fit)
        threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
    """
    assert python(script) == ["True", "True"]


@pytest.mark.usefixtures("two_threads")
def test_each_worker_has_one_blas_thread():
    both = threading.Barrier(2, timeout=PATIENCE)

    def look(_):
        both.wait()
        return blas_threads(), thread_count()

    with borrow_threads():
        assert list(thread_map(look, range(2))) == [(1, 1), (1, 1)]
    assert limits() == {2}


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize("shape", [(60_000, 20), (500, 300, 10)], ids=str)
def test_threads_change_no_result(shape, request):
    X, y = problem(*shape[-2:], batch=shape[:-2])
    X[..., 0] = X[..., 1] + X[..., 2]
    alone = alr.fit(X, y).coef
    request.getfixturevalue("two_threads")
    np.testing.assert_array_equal(alr.fit(X, y).coef, alone)


@pytest.mark.usefixtures("two_threads")
def test_a_helper_reports_its_failure():
    both, caller = threading.Barrier(2, timeout=PATIENCE), threading.get_ident()

    def fail_in_helper(_):
        both.wait()
        return 1 / (threading.get_ident() == caller)

    with pytest.raises(ZeroDivisionError), borrow_threads():
        thread_map(fail_in_helper, range(2))


@pytest.mark.usefixtures("two_threads")
def test_the_work_is_done_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch, borrow_threads():
        patch.setattr(threading.Thread, "start", refuse)
        patch.setattr(os, "getpid", lambda: 0)  # a new pool
        assert list(thread_map(abs, [-1, -2, -3])) == [1, 2, 3]


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("order", ["<(>)", "<()>", "()<>"])
def test_limits_of_another_thread_hold_and_then_lapse(order, limit):
    """Round brackets are a fit, and angle brackets the other thread's `threadpool_limits`."""
    with ThreadPoolExecutor(1) as other:
        fit, scope = borrow_threads(), None
        for event in order:
            if event == "(":
                fit.__enter__()
                assert thread_count() == (1 if scope else 2)
            elif event == ")":
                fit.__exit__(None, None, None)
            elif event == "<":
                scope = other.submit(lambda: threadpool_limits(limit, "blas").__enter__()).result()
            else:
                scope = other.submit(scope.__exit__, None, None, None).result()
            assert not scope or other.submit(limits).result() == {limit}
        assert limits() == other.submit(limits).result() == {2}


def test_a_fit_leaves_threadpoolctl_as_it_is():
    script = """
        import numpy as np, threadpoolctl, anylinreg as alr
        classes = [each for each in vars(threadpoolctl).values() if isinstance(each, type)]
        methods = lambda: [[v for v in vars(each).values() if callable(v)] for each in classes]
        before, X = methods(), np.random.default_rng(0).normal(size=(50_000, 20))
        alr.fit(X, X.sum(axis=1))
        print(methods() == before)
    """
    assert python(script) == ["True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_during_a_fit_keeps_its_threads():
    script = """
        import os, threading
        from anylinreg._backends.blas import blas_threads, borrow_threads
        from anylinreg._backends.threads import thread_count, thread_map

        def fork():
            if os.fork() == 0:
                print(blas_threads() == before)
                with borrow_threads():
                    print(thread_count() == count, *thread_map(abs, [-1, -2]), flush=True)
                os._exit(0)
            os.wait()

        before = blas_threads()
        with borrow_threads():
            count, other = thread_count(), threading.Thread(target=fork)
            thread_map(abs, [-1, -2])
            other.start()
            other.join()
    """
    assert python(script) == ["True", "True", "1", "2"]


def test_an_interrupt_at_any_call_leaves_blas_and_the_helpers_well():
    script = """
        import itertools, sys, threading
        from anylinreg._backends.blas import blas_threads, borrow_threads
        from anylinreg._backends.threads import thread_count, thread_map

        def job(fn):
            with borrow_threads():
                return list(thread_map(fn, range(thread_count())))

        def interrupt(frame, event, argument):  # Python looks for signals around calls
            if event == "c_return" and frame.f_globals["__name__"] == "threadpoolctl":
                return  # it would be left holding a lock of its own
            if event in ("call", "c_return") and next(events) == moment:
                raise KeyboardInterrupt

        before, count = blas_threads(), len(job(abs))
        everyone = threading.Barrier(count)
        for moment in itertools.count():
            events = itertools.count()
            try:
                sys.setprofile(interrupt)
                job(abs)
                sys.setprofile(None)
                break
            except KeyboardInterrupt:
                pass
            assert blas_threads() == before, moment
            job(lambda _: everyone.wait())
        print(moment)
    """
    assert int(*python(script)) > 10


# Memory

MB = 1 << 20
V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


def version_1(folder, limit):
    return {
        f"{folder}/memory.limit_in_bytes": limit,
        f"{folder}/memory.usage_in_bytes": 9 * MB,
        f"{folder}/memory.stat": f"inactive_file 0\ntotal_inactive_file {3 * MB}\n"
        f"total_active_file {MB}\ntotal_shmem {MB}",
    }


def version_2(folder, limit):
    return {
        f"{folder}/memory.max": limit,
        f"{folder}/memory.current": 9 * MB,
        f"{folder}/memory.stat": f"file {5 * MB}\ninactive_file {3 * MB}\nactive_file {MB}",
    }


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", version_2(V2, 10 * MB)),
        ("0::/pod/job", version_2(f"{V2}/pod", 10 * MB) | version_2(f"{V2}/pod/job", "max")),
        ("5:cpu,cpuacct:/\n4:memory:/docker/1f\n0::/", version_1(V1, 10 * MB)),
        ("4:memory:/a:b", version_1(f"{V1}/a:b", 10 * MB) | version_1(V1, 2**63 - 4096)),
    ],
    ids=["v2", "v2 parent", "v1 container", "v1 host"],
)
def test_a_cgroup_bounds_free_memory_and_its_cache_is_free(tmp_path, groups, files):
    assert free_memory(tmp_path) > 10 * MB
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert free_memory(tmp_path) == 5 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not enforce it")
@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_work_beyond_a_ulimit_is_refused(limit, used):
    script = f"""
        import resource, numpy as np, psutil, anylinreg as alr
        X = np.random.default_rng(0).normal(size=(200_000, 30))
        alr.fit(X, X[:, 0])
        room = psutil.Process().memory_info().{used} + (200 << 20)
        resource.setrlimit(resource.{limit}, (room, room))
        try:
            alr.fit_rolling(X, X[:, 0], None)
        except MemoryError as error:
            print(error)
    """
    assert " ".join(python(script)).startswith("A fit of 200,000 windows needs about")


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize(
    ("n", "p", "k", "window"),
    [(4000, 8, 1, None), (4000, 8, 1, 3999), (20_000, 2, 1, 500), (1500, 3, 40, 5)],
)
def test_rolling_fits_stay_within_their_estimates(monkeypatch, n, p, k, window):
    X, y = problem(n, p, k)
    X[:, -1] = X[:, 0]
    allowed = []

    def allow(backend, size, *words):
        allowed.append(tracemalloc.get_traced_memory()[0] + size)

    monkeypatch.setattr(windows, "require_memory", allow)
    alr.fit_rolling(X[:50], y[:50], None)  # imports take memory too
    allowed.clear()
    tracemalloc.start()
    try:
        alr.fit_rolling(X, y, window)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= max(allowed) <= 4 * peak


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize("window", [3, 8, 15, 16, 29, 119, None])
def test_scattered_ill_conditioned_windows_equal_fresh_fits(window):
    X, y = problem(120, 3)
    weights = np.arange(120.0) % 5
    X[:45, 2], X[60:, 2] = X[:45, 0], X[60:, 0]
    X[::10] = np.nan  # in rows of weight 0
    model = alr.fit_rolling(X, y, window, weights=weights, min_rows=2)
    for end in range(2, 120):
        rows = slice(max(0, end + 1 - (window or 120)), end + 1)
        fresh = alr.fit(X[rows], y[rows], weights=weights[rows])
        np.testing.assert_allclose(model.coef[end], fresh.coef, rtol=1e-7)
        assert (model.rank[end], model.n_rows[end]) == (fresh.rank, fresh.n_rows)
