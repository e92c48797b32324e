"""Everything public has a numpydoc docstring, whose example runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import anylinreg as alr

plt = pytest.importorskip("matplotlib.pyplot")
pytest.importorskip("sklearn")


def public_objects():
    found = {}
    for module in (alr, alr.data, alr.plot, alr.sklearn):
        for name in module.__all__:
            found[name] = thing = getattr(module, name)
            members = inspect.getmembers(thing, inspect.isroutine) if inspect.isclass(thing) else ()
            for member, method in members:
                ours = getattr(method, "__module__", None) or ""
                if member[0] != "_" and callable(method) and ours.startswith("anylinreg"):
                    found[method.__qualname__] = method
    return {name: thing for name, thing in found.items() if not inspect.ismodule(thing)}


PUBLIC = public_objects()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"alr": alr, "np": np}
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    result = doctest.DocTestRunner().run(test)
    plt.close("all")
    assert result.attempted > 0 == result.failed


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isroutine(PUBLIC[name])])
def test_each_parameter_is_described_and_typed(name):
    doc, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    described = " ".join(re.findall(r"^[\w*, ]+(?= :|$)", doc, re.MULTILINE))
    assert set(signature.parameters) - {"self"} <= set(re.findall(r"\w+", described))
    assert "Returns\n-------" in doc or signature.return_annotation in (None, "None")
    assert not re.search(r"(?<!\*\*style): '?Any\b", str(signature))


def test_help_explains_the_fields_of_results():
    for result in (alr.CrossValidation, alr.Sweep, alr.History):
        assert all(name in result.__doc__ for name in result.__dataclass_fields__ if name[0] != "_")
