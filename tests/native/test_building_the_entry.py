"""Building the native entry when Numba is broken, when its compiler is killed, and in many processes at once."""

import os
import subprocess
import sys
import textwrap

import pytest
from helpers import python_environment, run_python

from smallmat.cpu import _cache as cache
from smallmat.cpu import _machine as machine

CALLING = """
import sys, time, warnings, numpy as np, smallmat as sm
from smallmat._native.loading import _loader

def call_until(condition):
    while not condition():
        assert sm.dot([1.0, 2], [3.0, 4]) == 11
        time.sleep(0.01)
"""
BROKEN = {
    "unimportable": (
        "raise ImportError('Numba needs NumPy 2.5 or less')",
        "ImportError: Numba needs NumPy 2.5 or less",
    ),
    "changed": ("", "cannot import name 'types' from 'numba'"),
}


def with_numba(source, folder):
    """Variables for a process that has an empty cache, and whose Numba is this source."""
    (folder / "numba.py").write_text(textwrap.dedent(source))
    path = os.pathsep.join([str(folder), python_environment()["PYTHONPATH"]])
    return {"PYTHONPATH": path, "SMALLMAT_CACHE_DIR": str(folder / "cache")}


@pytest.mark.parametrize(("fault", "is_frozen"), [("unimportable", False), ("changed", True)])
def test_a_broken_numba_costs_one_warning(fault, is_frozen, tmp_path):
    source, cause = BROKEN[fault]
    printed = run_python(
        CALLING
        + f"""
sys.frozen = {is_frozen}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    call_until(lambda: _loader.address == 0)
    sm.warmup(calls=[(sm.dot, ([1.0, 2], [3.0, 4]), {{}})])
    assert sm.dot([1.0, 2], [3.0, 4]) == 11
print(*[x.message for x in caught], sep="\\n")
""",
        **with_numba(source, tmp_path),
    )
    assert printed.count("\n") == 1 and cause in printed


def test_the_command_line_reports_a_broken_numba(tmp_path):
    source, cause = BROKEN["unimportable"]
    code = "import smallmat.__main__ as m, sys; sys.stderr = sys.stdout; m._torch_paths = lambda _: {}; m.main()"
    printed = run_python(code, **with_numba(source, tmp_path))
    assert "NumPy calls  Python path" in printed and cause in printed


def test_a_killed_compiler_is_replaced_and_its_work_is_never_done_in_a_call(tmp_path):
    printed = run_python(
        CALLING
        + """
with warnings.catch_warnings(record=True) as caught:
    child = None
    for _ in range(3):
        call_until(lambda: _loader._child not in (None, child))
        child = _loader._child
        child._process.kill()
    call_until(lambda: _loader.address == 0)
assert "numba" not in sys.modules
print(*[x.message for x in caught])
""",
        **with_numba("import time; time.sleep(60); raise SystemExit", tmp_path),
    )
    assert "was killed 3 times" in printed


def test_processes_that_start_together_share_one_compiler(tmp_path):
    """The compiler waits until each process has made a call, and then copies the real entry into the cache."""
    entry = cache.folder() / f"{machine.symbol_for('entry')}.smallmat"
    if not entry.exists():
        pytest.skip("there is no native entry")
    variables = with_numba(
        f"""
        import os, pathlib, shutil, time
        folder = pathlib.Path(__file__).parent
        (folder / f"compiler-{{os.getpid()}}").touch()
        for _ in range(1000):
            time.sleep(0.1 * (len(list(folder.glob("called-*"))) < 4))
        shutil.copy({str(entry)!r}, folder / "cache")
        os._exit(3)
        """,
        tmp_path,
    )
    code = CALLING + "sm.dot([1.0, 2], [3.0, 4]); open(sys.argv[1], 'w'); call_until(lambda: sm.dot._plans)"
    commands = [[sys.executable, "-c", code, tmp_path / f"called-{k}"] for k in range(4)]
    processes = [subprocess.Popen(command, env=python_environment(**variables)) for command in commands]
    try:
        assert [process.wait(200) for process in processes] == [0] * 4
    finally:
        for process in processes:
            process.kill()
    assert len(list(tmp_path.glob("compiler-*"))) == 1


def test_a_claim_ends_when_its_file_is_closed(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALLMAT_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        with cache.claim("entry") as first, cache.claim("entry") as second:
            assert first.file and not first.is_taken and second == (None, True)
