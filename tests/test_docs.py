"""Run every example in the manual, and compare what it prints with the page.

With REWRITE_DOCS=1, write the outputs and the pictures into the pages instead.
"""

import contextlib
import importlib
import io
import os
import re
from pathlib import Path

import pytest

import anylinreg as alr

plt = pytest.importorskip("matplotlib.pyplot")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"(?<!-->\n)```python\n(?P<code>.*?)```\n"
    r"(\n```text\n(?P<output>.*?)```\n)?"
    r"(\n!\[[^\]]*\]\((?P<picture>[^)]*)\))?",
    re.DOTALL,
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    if "jax" in page.read_text():
        pytest.importorskip("jax").config.update("jax_enable_x64", False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: None)
    rewrite, names = os.environ.get("REWRITE_DOCS"), {}

    def run(example):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], names)
        if example["picture"]:
            assert plt.get_fignums()
            plt.savefig(page.parent / example["picture"] if rewrite else io.BytesIO(), dpi=80)
        plt.close("all")
        if not rewrite:
            assert printed.getvalue() == (example["output"] or "")
        if example["output"] is None:
            return example[0]
        start, end = (place - example.start() for place in example.span("output"))
        return example[0][:start] + printed.getvalue() + example[0][end:]

    text = EXAMPLE.sub(run, page.read_text())
    if rewrite:
        page.write_text(text)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    modules = [
        alr,
        *(importlib.import_module(f"anylinreg.{m}") for m in ("data", "plot", "sklearn")),
    ]
    assert [
        name for module in modules for name in module.__all__ if f"`{name}" not in reference
    ] == []
