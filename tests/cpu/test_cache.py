"""Start-up, the disk cache, warm-up and the command line."""

import io
import os
import platform
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import posix_only, python_environment, run_python

import smallmat as sm
from smallmat.cpu import _cache as cache
from smallmat.cpu import _machine as machine

COMPOSE = """
import numpy as np, smallmat as sm
a = np.arange(16.0).reshape(4, 4)
for _ in range(2):
    assert (sm.matmul(a, a) == a @ a).all()
"""
WITHOUT_ENTRY = {"SMALLMAT_NATIVE": "0"}  # which is slow to compile, and is cached like any kernel


def test_a_warm_process_loads_neither_numba_nor_torch():
    run_python(COMPOSE)
    loaded = set(run_python(COMPOSE + "import sys; print(*sys.modules)").split())
    assert not {"numba", "torch", "smallmat.cpu._emit"} & loaded
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        assert not {"llvmlite.binding", "llvmlite.ir"} & loaded
    run_python(
        "import sys, smallmat; assert not {'numba', 'llvmlite.binding', 'torch', 'smallmat._fuse'} & set(sys.modules)"
    )


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:200] + b"\xff" * 50 + b[250:]]
)
def test_a_damaged_entry_is_rebuilt(damage, tmp_path):
    run_python(COMPOSE, SMALLMAT_CACHE_DIR=str(tmp_path), **WITHOUT_ENTRY)
    (entry,) = tmp_path.iterdir()
    good = entry.read_bytes()
    entry.write_bytes(damage(good))
    run_python(COMPOSE, SMALLMAT_CACHE_DIR=str(tmp_path), **WITHOUT_ENTRY)
    assert entry.read_bytes() == good


def test_another_processor_or_source_never_shares_an_entry(tmp_path):
    variables = {"SMALLMAT_CACHE_DIR": str(tmp_path / "cache"), **WITHOUT_ENTRY}
    run_python(COMPOSE, **variables)
    run_python(COMPOSE, NUMBA_CPU_NAME="generic", **variables)
    shutil.copytree(sm.__path__[0], tmp_path / "smallmat")
    with open(tmp_path / "smallmat/cpu/_emit.py", "a") as file:
        file.write("# edited\n")
    run_python(f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + COMPOSE, **variables)
    assert len(list((tmp_path / "cache").iterdir())) == 3


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="LLVM names other processors")
def test_a_processor_is_known_by_its_model_and_features_unless_one_is_chosen(monkeypatch):
    def identity(model=85, flags="avx2", speed=2000):
        text = (
            f"vendor_id\t: A\ncpu family\t: 6\nmodel\t\t: {model}\ncpu MHz\t: {speed}\nflags\t: {flags}\n\nmodel: 1\n"
        )
        monkeypatch.setattr(machine, "open", lambda path: io.StringIO(text), raising=False)
        return repr(machine._processor())

    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    plain = identity()
    assert plain == identity(speed=3000) and plain not in (identity(model=86), identity(flags="avx2 avx512f"))
    monkeypatch.setattr(machine.numpy_core(), "__cpu_features__", {"AVX2": False})
    assert identity() != plain
    monkeypatch.setenv("NUMBA_CPU_NAME", "haswell")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx2")
    assert identity() == identity(model=86, flags="avx2 avx512f")


def test_an_edit_in_a_renamed_folder_is_noticed(tmp_path):
    shutil.copytree(sm.__path__[0], tmp_path / "smallmat")
    (tmp_path / "smallmat/_renamed").mkdir()
    for text in ("", "# edited"):
        (tmp_path / "smallmat/_renamed/emit.py").write_text(text)
        code = f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + COMPOSE
        run_python(code, SMALLMAT_CACHE_DIR=str(tmp_path / "cache"), **WITHOUT_ENTRY)
    assert len(list((tmp_path / "cache").iterdir())) == 2


@pytest.mark.slow
def test_a_zipped_build_has_entries_of_its_own_until_it_is_replaced(tmp_path):
    code = f"import sys; sys.path.insert(0, {str(tmp_path / 'app.zip')!r})" + COMPOSE + "assert '.zip' in sm.__file__"
    for is_new, count in ((True, 1), (False, 1), (True, 2)):
        if is_new:
            shutil.make_archive(tmp_path / "app", "zip", os.path.dirname(sm.__path__[0]), "smallmat")
        run_python(code, SMALLMAT_CACHE_DIR=str(tmp_path / "cache"), **WITHOUT_ENTRY)
        assert len(list((tmp_path / "cache").iterdir())) == count


def test_entries_that_are_misnamed_or_writable_by_others_are_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALLMAT_CACHE_DIR", str(tmp_path))
    cache.write("one", b"code")
    shutil.copy(tmp_path / "one.smallmat", tmp_path / "two.smallmat")
    assert (cache.read("one"), cache.read("two")) == (b"code", None)
    if os.name == "posix":
        (tmp_path / "one.smallmat").chmod(0o666)
        assert cache.read("one") is None


@posix_only
def test_other_users_may_read_the_cache_but_not_write_to_it(tmp_path):
    run_python("import os; os.umask(0)" + COMPOSE, SMALLMAT_CACHE_DIR="", XDG_CACHE_HOME=str(tmp_path), **WITHOUT_ENTRY)
    assert [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))] == [0o755, 0o644]


def test_eight_processes_at_once_and_one_killed_while_writing(tmp_path):
    dies = "import os; os.replace = lambda *_: os._exit(9)" + COMPOSE
    environment = python_environment(SMALLMAT_CACHE_DIR=str(tmp_path), **WITHOUT_ENTRY)
    assert subprocess.run([sys.executable, "-c", dies], env=environment).returncode == 9
    processes = [subprocess.Popen([sys.executable, "-c", COMPOSE], env=environment) for _ in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(list(tmp_path.glob("*.smallmat"))) == 1


def test_an_unwriteable_folder(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder under it
    run_python(COMPOSE, SMALLMAT_CACHE_DIR=str(tmp_path / "file/cache"), **WITHOUT_ENTRY)


@posix_only
def test_a_full_disk(tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))" + COMPOSE
    run_python(full, SMALLMAT_CACHE_DIR=str(tmp_path / "full"), PYTHONDONTWRITEBYTECODE="1", **WITHOUT_ENTRY)
    assert not list((tmp_path / "full").iterdir())


def test_the_cache_is_bounded_and_keeps_to_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALLMAT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    (tmp_path / "notes.txt").write_text("mine")
    for k in range(6):
        cache.write(f"entry{k}", bytes(1000))
        os.utime(tmp_path / f"entry{k}.smallmat", (time.time() - 100 + k,) * 2)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["entry3", "entry4", "entry5", "notes"]
    cache.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    "functions",
    [
        "sm.transform_points, sm.accumulate",
        pytest.param("sm.compose, sm.forward_kinematics, sm.reproject_depth, residual", marks=pytest.mark.slow),
    ],
)
def test_nothing_compiles_after_warmup(functions, tmp_path):
    run_python(
        f"""
        import numpy as np, oracles, smallmat as sm
        from call_table import CALLS
        from call_table.fused import residual
        from helpers import assert_close
        from smallmat.cpu import _machine as machine
        from api.test_conformance import strided

        functions = {functions}
        sm.warmup(*functions)
        machine.compile_ir = None
        if sm.transform_points in functions:
            assert sm.transform_points(np.eye(4, dtype='f4'), [0, 5000000.2, 0])[1] == 5e6
            sm.accumulate(np.stack([np.eye(4)] * 3), parents=(-1, 0, 0))
        for call in (call for call in CALLS.values() if call.function in functions):
            for count in (1, 5, 500):
                arrays = call.arguments(count)
                for layout in (np.asarray, strided, lambda x: x[::-1].astype("f4")[::-1], lambda x: x.astype(">f8")):
                    assert_close(call(layout(arrays[0]), *arrays[1:]), oracles.expected(call, arrays), np.float32)
                    assert_close(call(*map(layout, arrays)), oracles.expected(call, arrays), np.float32)
        """,
        SMALLMAT_CACHE_DIR=str(tmp_path),
    )


def test_warmup_refuses_what_it_cannot_warm():
    for error, args, options in (
        (TypeError, [np.dot], {}),
        (TypeError, [], {"dtypes": [int]}),
        (ValueError, [], {"device": "tpu"}),
    ):
        with pytest.raises(error, match="warmup: "):
            sm.warmup(*args, **options)


def test_the_command_line_prints_a_path_that_its_pipe_cannot_encode(tmp_path):
    variables = {"SMALLMAT_CACHE_DIR": str(tmp_path / "\u7f13\u5b58"), "PYTHONIOENCODING": "cp1252"}
    assert "\\u7f13\\u5b58" in run_python("from smallmat.__main__ import main; main()", "clear", **variables)


def test_the_command_line(tmp_path):
    def command(*args):
        code = "from smallmat.__main__ import main; main()"
        return run_python(code, *args, SMALLMAT_CACHE_DIR=str(tmp_path), **WITHOUT_ENTRY)

    assert "[2/2] cross" in command("warmup", "adjoint", "cross", "--dtypes", "float32")
    assert list(tmp_path.iterdir())
    assert "NumPy calls  Python path" in command()
    assert "0 entries" in command("clear")
