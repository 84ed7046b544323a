"""The wheel is pure, typed and complete, and programs that use it can be frozen."""

import subprocess
import zipfile

import pytest
from helpers import ROOT, python_environment, run_python
from packaging.requirements import Requirement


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
        if line.startswith("Requires-Dist") and ";" not in line
    ]
    assert sorted(need[:5] for need in needs) == ["lxml>", "numba", "numpy", "scipy"]

    monkeypatch.chdir(tmp_path)
    code = "import smallmat; print(smallmat.__file__, smallmat.cross([1, 0, 0], [0, 1, 0]))"
    assert run_python(code, PYTHONPATH=str(tmp_path / "site")) == f"{tmp_path}/site/smallmat/__init__.py [0. 0. 1.]\n"


@pytest.mark.parametrize(
    ("system", "machine", "is_allowed"),
    [("darwin", "x86_64", False), ("darwin", "arm64", True), ("linux", "x86_64", True)],
)
def test_only_intel_macs_are_held_to_an_old_numba(system, machine, is_allowed):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    where = {"sys_platform": system, "platform_machine": machine}
    needs = [x for x in map(Requirement, project["dependencies"]) if not x.marker or x.marker.evaluate(where)]
    assert all("0.62.1" in x.specifier for x in needs if x.name == "numba")
    assert all("0.63.0" in x.specifier for x in needs if x.name == "numba") == is_allowed


APP = """
import sys

import numpy as np

import smallmat as sm


@sm.fuse
def speed(T: sm.Pose, p: sm.Vec3) -> sm.Scalar:
    return np.linalg.norm(sm.transform_points(T, p) - p)


for _ in range(2):
    speeds = speed(sm.make_pose(np.eye(3), [3, 4, 0]), np.ones((100, 3)))
print(speeds.sum(), "native" if speed._plans else "Python", "compiled" if "llvmlite.ir" in sys.modules else "cached")
"""


@pytest.mark.slow
def test_a_frozen_program_fuses_and_compiles_only_at_its_first_launch(tmp_path):
    pytest.importorskip("PyInstaller")
    (tmp_path / "app.py").write_text(APP)
    unused = ("torch", "triton", "jax", "dask", "scipy", "matplotlib", "pandas", "pytest", "setuptools", "IPython")
    options = [f"--{name}path={tmp_path / name}" for name in ("dist", "work", "spec")] + [f"--paths={ROOT}"]
    options += [f"--exclude-module={name}" for name in unused]
    run_python("from PyInstaller.__main__ import run; run()", *options, tmp_path / "app.py", timeout=900)
    variables = python_environment(SMALLMAT_CACHE_DIR=str(tmp_path / "cache"), PYTHONPATH="")
    for expected in ("500.0 native compiled", "500.0 native cached"):
        done = subprocess.run([tmp_path / "dist/app/app"], env=variables, capture_output=True, text=True, timeout=300)
        assert (done.stdout.strip(), done.stderr) == (expected, "")
