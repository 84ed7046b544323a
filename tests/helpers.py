import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from asv_bench.benchmarks.calls import CALLS

ROOT = Path(__file__).parent.parent
DTYPES = (np.float32, np.float64)
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
differentiable_calls = pytest.mark.parametrize(
    "call", [pytest.param(call, id=name) for name, call in CALLS.items() if name != "is_pose"]
)
both_dtypes = pytest.mark.parametrize("dtype", DTYPES)


def several(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(actual, expected, dtype=np.float64, epsilons=200):
    """Within a multiple of `dtype`'s rounding, relative to the largest value."""
    for a, e in zip(several(actual), several(expected), strict=True):
        a, e = np.asarray(a), np.asarray(e)
        assert a.shape == e.shape
        scale = np.abs(e[np.isfinite(e)].astype(float)).max(initial=1)
        np.testing.assert_allclose(a.astype(float), e, rtol=0, atol=epsilons * float(np.finfo(dtype).eps) * scale)


def assert_same(actual, expected):
    for a, e in zip(several(actual), several(expected), strict=True):
        np.testing.assert_array_equal(a, e, strict=True)


def general_path(call, *arrays, **more):
    """The call as the Python path alone makes it."""
    functions = call.function._functions
    saved = [dict(function.namespace) for function in functions]
    for function in functions:
        for name in function.entry_names:
            function.namespace[name] = lambda *args, function=function: function.general(args, learn=False)
    try:
        return call(*arrays, **more)
    finally:
        for function, namespace in zip(functions, saved):
            function.namespace.update(namespace)


def python_environment(**variables):
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), **variables}


def run_python(code, *args, timeout=300, **variables):
    """Run a script or, given a Path, a file in a new process, and return what it printed."""
    command = [str(code)] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    done = subprocess.run(
        [sys.executable, *command, *map(str, args)],
        env=python_environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
