"""Other processors, and interpreters in which the native entry cannot be used."""

import platform
import re

import llvmlite.binding
import numpy as np
import pytest
from cpu.test_cache import COMPOSE
from helpers import both_dtypes, run_python, some_calls

import smallmat as sm
from call_table import CALLS
from smallmat.cpu import _machine as machine

NEON = machine.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
AVX_512 = machine.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+fma,+f16c,+avx512f")
MAIN_CALLS = {
    **{name: CALLS[name] for name in ("compose", "matmul-3x3", "matmul-4x4", "transform_points", "project")},
    **{name: CALLS[name] for name in ("unproject", "so3_exp", "se3_log", "eigh", "forward_kinematics", "elementary")},
    "sum": CALLS["transform_points"]._replace(function=sm.summed(sm.transform_points)),
}


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="runs x86-64 code")
@pytest.mark.parametrize(("cpu", "features"), [("x86-64", ""), ("haswell", "+avx,+avx2,+fma")], ids=["sse2", "avx2"])
@pytest.mark.parametrize("rows", ["some", pytest.param("all", marks=pytest.mark.slow)])
def test_kernels_for_older_processors(cpu, features, rows):
    if features and "+avx2" not in machine.host().features:
        pytest.skip("this processor cannot run AVX2")
    printed = run_python(
        """
        import sys, numpy as np, oracles
        from call_table import CALLS
        from helpers import SAMPLE, assert_close
        from smallmat._native.loading import entry_address
        from smallmat.cpu._machine import host
        print(host().cpu, host().vector_bytes, bool(entry_address(wait=True)))
        for call in CALLS.values() if sys.argv[1] == 'all' else map(CALLS.get, SAMPLE):
            for dtype in (np.float32, np.float64):
                arrays = call.arguments(43, dtype)
                expected = oracles.expected(call, arrays)
                for _ in range(2):  # the native entry takes the second call
                    assert_close(call(*arrays), expected, dtype)
        """,
        rows,
        timeout=900,
        NUMBA_CPU_NAME=cpu,
        NUMBA_CPU_FEATURES=features,
        SMALLMAT_NATIVE="1" if rows == "all" else "0",  # it takes seconds to compile for each processor
    )
    assert printed == f"{cpu} {32 if features else 16} {rows == 'all'}\n"


def ir_and_assembly(call, dtype, target, monkeypatch):
    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    try:
        llvmlite.binding.Target.from_triple(target.triple)
    except RuntimeError:
        pytest.skip(f"this build of llvmlite cannot compile for {target.triple}")
    monkeypatch.setattr(machine, "host", lambda: target)
    named = dict(zip(call.makers, call.arguments(40, dtype)))
    arrays, named = (named.values(), {}) if call.function is sm.compose else ((), named)
    text = sm.cpu.source(call.function, *arrays, **named, **call.options)
    return text, machine.compile_ir(text, target, assembly=True).decode()


@some_calls
def test_kernels_compile_for_avx_512(call, monkeypatch):
    assert re.search(r"%[xyz]mm", ir_and_assembly(call, np.float32, AVX_512, monkeypatch)[1])


@both_dtypes
@pytest.mark.parametrize(("name", "is_long"), [("se3_log", True), ("transform_points", False)])
def test_only_long_formulas_take_512_bits(name, is_long, dtype, monkeypatch):
    assert ("%zmm" in ir_and_assembly(CALLS[name], dtype, AVX_512, monkeypatch)[1]) == is_long


@both_dtypes
@pytest.mark.parametrize("call", MAIN_CALLS.values(), ids=MAIN_CALLS)
def test_neon_code_has_no_scalar_fallback(call, dtype, monkeypatch):
    """A kernel has a vector loop and may have a scalar one for the last records. LLVM must not split any vector."""
    text, assembly = ir_and_assembly(call, dtype, NEON, monkeypatch)
    asked_as_scalars = re.findall(r'= (?:fmul|fdiv) (?:float|double) |= call \w+ @"llvm\.(?:fmuladd|sqrt)\.f', text)
    registers = re.findall(r"^\tf(?:n?mul|n?madd|n?msub|ml[as]|div|sqrt)\t([vsd])\d", assembly, re.MULTILINE)
    vectors, scalars = registers.count("v"), len(registers) - registers.count("v")
    assert scalars <= len(asked_as_scalars)
    assert vectors > 0.8 * scalars
    # The C library reduces huge angles, in a branch that other angles never take.
    assert set(re.findall(r"^\tblr?\t(\w+)", assembly, re.MULTILINE)) <= {"sin", "sinf", "cos", "cosf"}


def test_time_stamps_do_not_rely_on_the_default_integer(monkeypatch):
    """It has 32 bits in NumPy 1 on Windows."""
    times, T = np.array([0, 3, 6], np.int64) << 30, sm.make_pose(np.eye(3), [[0, 0, 0], [3, 0, 0], [0, 0, 0]])
    asarray = np.asarray
    monkeypatch.setattr(np, "asarray", lambda x, *a, **k: asarray(np.int32(x) if type(x) is int else x, *a, **k))
    assert sm.interpolate_trajectory(times, T, np.array([1, 2, 5], np.int64) << 30)[:, 0, 3].tolist() == [1, 2, 1]


def test_an_unknown_object_layout_takes_the_python_path():
    grown = """
import ctypes
from smallmat._native import structs
class Grown(ctypes.Structure):
    _fields_ = [("owner", ctypes.c_int64), *structs.PyObject._fields_]
structs.PyObject = Grown
"""
    run_python(grown + COMPOSE + "assert not sm.matmul._plans")
