import os
import tempfile
from pathlib import Path

import pytest

# Workers and subprocesses inherit this, so each kernel is compiled once per run and the user's caches are left alone.
if "SMALLMAT_TEST_FOLDER" not in os.environ:
    _folder = tempfile.TemporaryDirectory(prefix="smallmat-tests-")
    os.environ["SMALLMAT_TEST_FOLDER"] = _folder.name
    for _name in ("SMALLMAT_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ.setdefault(_name, f"{_folder.name}/{_name.lower()}")
# On busy cores, OpenBLAS's threads wait for each other at every small matrix, which slows an oracle a hundredfold.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytest.register_assert_rewrite("backends", "helpers")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Every row's values and gradients are checked on the CPU. The quick suite samples the further products."""
    from helpers import SAMPLE

    for item in items:
        chosen = getattr(getattr(item, "callspec", None), "params", {})
        is_costly = chosen.get("backend") in ("interpreter", "simulator") or chosen.get("shared") is True
        if is_costly and getattr(chosen.get("call"), "name", SAMPLE[0]) not in SAMPLE:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("triton"):
        pytest.importorskip("triton")


@pytest.fixture(scope="session", autouse=True)
def native_entry():
    """Otherwise the first tests would take the Python path while it is built."""
    from smallmat._native.loading import entry_address

    entry_address(wait=True)


@pytest.fixture
def data():
    if "SMALLMAT_DATA" not in os.environ:
        pytest.skip("set SMALLMAT_DATA to the folder of public data sets")
    return Path(os.environ["SMALLMAT_DATA"])


@pytest.fixture
def backend(request, monkeypatch):
    import backends

    chosen = backends.make(request.param, monkeypatch)
    yield chosen
    chosen.finish()


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    import smallmat

    before = smallmat.get_num_threads()
    yield smallmat.set_num_threads
    smallmat.set_num_threads(before)
