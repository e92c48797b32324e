"""The `xp` fixture: every array library, device and dtype that the package supports."""

import os
from importlib.util import find_spec

# Each core has a worker already. The libraries read this when they are imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings
from libraries import CASES, Library

# One GPU serves several libraries here, and JAX would reserve most of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Most of the suite's time is XLA generating CPU code. Its rewrites of the arithmetic stay on.
_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--every-case",
        action="store_true",
        help="run every test on JAX, and every solver on all the real tables (slow)",
    )


def pytest_configure(config):
    for marker in (
        "xp(*words): run on the cases whose name has one of these words",
        "jax_by_default(*words): run on these cases of JAX even without --every-case",
        "slow_on_jax: run on JAX only with --every-case, even if jax_by_default",
        "every_case: run only with --every-case",
    ):
        config.addinivalue_line("markers", marker)
    if os.environ.get("CI"):
        missing = [name for name in ("torch", "jax", "array_api_strict") if not find_spec(name)]
        if missing:
            raise pytest.UsageError(f"CI must test every backend, but lacks {missing}.")


def pytest_generate_tests(metafunc):
    if "xp" not in metafunc.fixturenames:
        return
    wanted, by_default = map(metafunc.definition.get_closest_marker, ("xp", "jax_by_default"))
    cases = []
    for name in CASES():
        marks = []
        if name.startswith("jax"):  # it takes far longer to compile a test than to run it
            marks = [pytest.mark.xdist_group(name)]  # one worker compiles each program once
            marks += [] if by_default and _matches(name, by_default) else [pytest.mark.every_case]
        if not wanted or _matches(name, wanted):
            cases.append(pytest.param(name, marks=marks))
    metafunc.parametrize("xp", cases, indirect=True, scope="module")


def _matches(case, marker):
    return any(word in case for word in marker.args)


def _is_slow(item):
    marks = {mark.name for mark in item.iter_markers()}
    return "every_case" in marks or ("slow_on_jax" in marks and "[jax" in item.name)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--every-case"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]


@pytest.fixture(scope="module")
def xp(request):
    library = Library(request.param)
    with library.scope():
        yield library
