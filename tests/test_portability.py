"""Other processors, and interpreters in which the native entry cannot be used."""

import platform

import llvmlite.binding
import numpy as np
import pytest
from helpers import run_python
from test_cache import COMPOSE

import smallmat as sm
from asv_bench.benchmarks.calls import CALLS
from smallmat.cpu import _machine as machine


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
@pytest.mark.parametrize(("cpu", "features"), [("x86-64", ""), ("haswell", "+avx,+avx2,+fma")])
@pytest.mark.parametrize("rows", ["some", pytest.param("all", marks=pytest.mark.slow)])
def test_kernels_for_older_processors(cpu, features, rows):
    if features and "+avx2" not in machine.host().features:
        pytest.skip("this processor cannot run AVX2")
    run_python(
        """
        import sys, numpy as np, oracles
        from asv_bench.benchmarks.calls import CALLS
        from helpers import SAMPLE, assert_close
        for call in CALLS.values() if sys.argv[1] == 'all' else map(CALLS.get, SAMPLE):
            for dtype in (np.float32, np.float64):
                arrays = call.arguments(43, dtype)
                assert_close(call(*arrays), oracles.expected(call, arrays), dtype)
        """,
        rows,
        timeout=900,
        NUMBA_CPU_NAME=cpu,
        NUMBA_CPU_FEATURES=features,
        SMALLMAT_NATIVE="0",
    )


def assembly(name, target, monkeypatch):
    call = CALLS[name]
    monkeypatch.setattr(machine, "host", lambda: target)
    text = sm.cpu.source(call.function, **dict(zip(call.makers, call.arguments(40, np.float32))), **call.options)
    return machine.compile_ir(text, target, assembly=True).decode()


@pytest.mark.parametrize(
    "name", ["compose", "transform_points", "se3_log", "unproject", "forward_kinematics", "elementary"]
)
def test_kernels_compile_to_neon(name, monkeypatch):
    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    try:
        text = assembly(name, machine.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), monkeypatch)
    except RuntimeError as error:
        if "No available targets" not in str(error):
            raise
        pytest.skip("this build of llvmlite has no AArch64 back end")
    assert "fmla\tv" in text


def test_an_unknown_object_layout_takes_the_python_path():
    grown = """
import ctypes
from smallmat._native import structs
class Grown(ctypes.Structure):
    _fields_ = [("owner", ctypes.c_int64), *structs.PyObject._fields_]
structs.PyObject = Grown
"""
    run_python(grown + COMPOSE + "assert not sm.matmul._plans")
