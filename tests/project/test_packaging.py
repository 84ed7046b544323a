"""The wheel is pure, typed and complete."""

import zipfile

import pytest
from helpers import ROOT, run_python


def test_the_wheel_runs_outside_the_checkout(tmp_path, monkeypatch):
    build = pytest.importorskip("hatchling.build")
    monkeypatch.chdir(ROOT)
    name = build.build_wheel(str(tmp_path))
    assert name.endswith("-py3-none-any.whl")
    zipfile.ZipFile(tmp_path / name).extractall(tmp_path / "site")
    assert (tmp_path / "site/smallmat/py.typed").exists()
    (metadata,) = tmp_path.glob("site/*.dist-info/METADATA")
    needs = [
        line.split()[1]
        for line in metadata.read_text().splitlines()
        if line.startswith("Requires-Dist") and "extra" not in line
    ]
    assert sorted(need[:5] for need in needs) == ["numba", "numpy"]

    monkeypatch.chdir(tmp_path)
    code = "import smallmat; print(smallmat.__file__, smallmat.cross([1, 0, 0], [0, 1, 0]))"
    assert run_python(code, PYTHONPATH=str(tmp_path / "site")) == f"{tmp_path}/site/smallmat/__init__.py [0. 0. 1.]\n"
