import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from call_table import CALLS
from smallmat._dispatch.dispatcher import Dispatcher
from smallmat._dispatch.public import by_key
from smallmat._native.table import Table

ROOT = Path(__file__).parent.parent
DTYPES = (np.float32, np.float64)
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
DIFFERENTIABLE = [name for name in CALLS if name != "is_pose"]
# Between them, these have every kind of loop, operand, result and operation.
SAMPLE = (
    "compose", "matmul-3x3", "transform_points", "project-radtan", "pixel_rays-fisheye", "reproject_depth", "se3_log",
    "pose_to_quat", "orthonormalize", "accumulate", "forward_kinematics-tree", "deskew", "where", "elementary",
)  # fmt: skip
both_dtypes = pytest.mark.parametrize("dtype", DTYPES)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs forks, signals or file modes")


def sampled_calls(*quick, among=CALLS):
    """Every row of the table, of which only those named are in the quick suite."""
    assert set(quick) <= set(among)
    rows = [pytest.param(CALLS[name], id=name, marks=[] if name in quick else pytest.mark.slow) for name in among]
    return pytest.mark.parametrize("call", rows)


some_calls = sampled_calls(*SAMPLE, "is_pose")
some_differentiable_calls = sampled_calls(*SAMPLE, among=DIFFERENTIABLE)


def several(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(actual, expected, dtype=np.float64, epsilons=200):
    """Each entry within a multiple of `dtype`'s rounding, relative to 1, to itself or to its usual size in the batch.

    The last of these is for entries that happen to cancel. No large entry widens the tolerance of another.
    """
    for a, e in zip(several(actual), several(expected), strict=True):
        a, e = np.asarray(a).astype(float), np.asarray(e).astype(float)
        assert a.shape == e.shape
        size = np.where(np.isfinite(e), abs(e), 0)
        usual = np.quantile(size, 0.5, axis=0, method="lower") if size.ndim and size.size else 0
        scale = np.maximum(np.maximum(size, usual), 1)
        np.testing.assert_allclose(a / scale, e / scale, rtol=0, atol=epsilons * float(np.finfo(dtype).eps))


def assert_same(actual, expected):
    for a, e in zip(several(actual), several(expected), strict=True):
        np.testing.assert_array_equal(a, e, strict=True)


def _tables():
    return [f._plans for group in list(by_key.values()) for f in group]


def forget_plans():
    for table in _tables():
        table.clear()


@contextlib.contextmanager
def python_path_only():
    """Within this, no call that the native entry has learnt is recognised, and it learns none."""
    saved = {table: table._plans for table in _tables()}
    forget_plans()
    try:
        with mock.patch.object(Table, "add", lambda *args: None):
            yield
    finally:
        for table, plans in saved.items():
            table._replace(plans)


@contextlib.contextmanager
def native_entry_only():
    """Within this, a call that reaches the Python path fails."""

    def read(self, args):
        raise AssertionError(f"{self.name} took the Python path")

    with mock.patch.object(Dispatcher, "read", read):
        yield


def native_torch():
    """torch, for a test that needs the native entry to read tensors."""
    torch = pytest.importorskip("torch")
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this torch has no DLPack exchange table")
    return torch


def python_environment(**variables):
    path = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), **variables}


def run_python(code, *args, timeout=300, **variables):
    """Run a script or, given a Path, a file in a new process, and return what it printed.

    One that overruns is aborted, which makes it print where each of its threads was.
    """
    command = [str(code)] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    with subprocess.Popen(
        [sys.executable, "-X", "faulthandler", *command, *map(str, args)],
        env=python_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            printed, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGABRT if os.name == "posix" else signal.SIGTERM)
            raise TimeoutError(f"not done in {timeout} s:\n" + "".join(process.communicate(timeout=30))) from None
        finally:
            process.kill()
    assert process.returncode == 0, printed + errors
    return printed
