"""The examples in docstrings and in the manual run."""

import doctest
import re

import numpy as np
import pytest
from helpers import ROOT

import smallmat
from docs.draw import DOCS, PICTURES, draw, run_page

PAGES = [page for page in (ROOT / "README.md", *sorted(DOCS.rglob("*.md"))) if "```python" in page.read_text()]
PICTURE_OF = {DOCS / page: picture for page, picture in PICTURES.items()}


@pytest.mark.parametrize(
    "name",
    [name for name in smallmat.__all__ if name.islower() or name in ("Robot", "Shape", "Solution", "Term", "Unknown")],
)
def test_docstring_example(name):
    example = doctest.DocTestParser().get_doctest(
        getattr(smallmat, name).__doc__, {"np": np, "smallmat": smallmat}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    text = page.read_text()
    for module in {"torch", "dask", "jax"} & set(re.findall(r"^import (\w+)", text, re.M)):
        pytest.importorskip(module)
    assert re.search(r"^assert ", text, re.M)
    names = run_page(page)
    if page in PICTURE_OF:
        draw(PICTURE_OF[page], names, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == re.findall(r"pictures/(\w+\.png)", text)


@pytest.mark.parametrize("shape", [(3, 1), (3, 2), (5, 3, 1)])
def test_solve_points_to_solve_matrix(shape):
    with pytest.raises(ValueError, match=r"solve: v .* use solve_matrix$"):
        smallmat.solve(np.eye(3), np.ones(shape))


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        *((name, [2]) for name in ("cholesky", "covariance", "det", "eigh", "inv")),
        *((name, [2, 2]) for name in ("matmul", "solve_matrix", "transform_covariance")),
        *((name, [2, 1]) for name in ("matvec", "solve")),
        *((name, [1, 1]) for name in ("dot", "outer")),
        *((name, [1]) for name in ("norm", "normalize")),
    ],
)
def test_a_docstring_gives_the_size_limit(name, ranks):
    f = getattr(smallmat, name)
    least, most = map(int, re.search(r"from (\d+) to (\d+)", f.__doc__).groups())
    with pytest.raises(ValueError, match=rf"from {least} to {most};|N, {least}\) or .*N, {most}\)$"):
        f(*(np.ones((most + 1,) * rank) for rank in ranks))


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    entries = re.findall(r"^::: smallmat\.(.+)", text, re.M)
    annotations = re.findall(r"^\| `(\w+)` \|", text, re.M)
    assert sorted(entries + annotations) == sorted([*smallmat.__all__, "cpu.source", "cuda.source"])
