"""The examples in docstrings and in the manual run."""

import doctest
import re

import numpy as np
import pytest
from helpers import ROOT

import smallmat

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.mark.parametrize("name", [name for name in smallmat.__all__ if name.islower() or name in ("Robot", "Shape")])
def test_docstring_example(name):
    example = doctest.DocTestParser().get_doctest(
        getattr(smallmat, name).__doc__, {"np": np, "smallmat": smallmat}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    for module in {"torch", "dask", "jax"} & set(re.findall(r"import (\w+)", code)):
        pytest.importorskip(module)
    assert "assert" in code
    exec(compile(code, page, "exec"), {"__name__": "manual"})


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    entries = re.findall(r"^::: smallmat\.(.+)", text, re.M)
    annotations = [name for name in re.findall(r"`(\w+)`", text) if name[0].isupper()]
    assert sorted(entries + annotations) == sorted([*smallmat.__all__, "cpu.source", "cuda.source"])
