"""Our own loader of object code, and the code that it leaves to LLVM."""

import ctypes
import math
import platform
import sys

import pytest

from smallmat._core.locking import building
from smallmat.cpu import _machine as machine
from smallmat.cpu._linking import mapped

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for x86-64 Linux")
OF_A_NUMBER = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)


def compiled(body, name="f"):
    text = f"""
        @table = private constant [3 x double] [double 0.5, double 1.5, double 2.5], align 64
        declare double @cos(double)
        declare double @smallmat_has_no_such_function(double)
        define double @{name}(double %x) {{ {body} }}
    """
    if "@total" in body:
        text += "@total = global double 0.0"
    with building:
        return machine.compile_ir(text, machine.host())


def test_constants_tables_and_the_c_library_are_found():
    code = compiled("""
        %k = fptosi double %x to i64
        %at = getelementptr [3 x double], [3 x double]* @table, i64 0, i64 %k
        %entry = load double, double* %at
        %cosine = call double @cos(double %entry)
        %y = fadd double %cosine, 0.25
        ret double %y
    """)
    memory, address = mapped(code, "f")
    with memory:
        assert [OF_A_NUMBER(address)(k) for k in range(3)] == [math.cos(k + 0.5) + 0.25 for k in range(3)]


def test_an_unknown_symbol_or_format_is_declined():
    assert mapped(compiled("%y = call double @smallmat_has_no_such_function(double %x) ret double %y"), "f") is None
    assert mapped(b"\xcf\xfa\xed\xfe" + bytes(100), "f") is None


def test_code_with_variables_is_left_to_llvm():
    body = "%old = load double, double* @total  store double %x, double* @total  ret double %old"
    code = compiled(body, machine.symbol_for("exchange"))
    assert mapped(code, machine.symbol_for("exchange")) is None
    with building:
        exchange = OF_A_NUMBER(machine.link("exchange", code))
    assert [exchange(3), exchange(4)] == [0, 3]
