"""Compiling LLVM IR for this processor, and loading object code into this process. Hold `building` to call."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from . import _cache as cache


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        # AVX-512 processors also get 32: wider vectors cross more lanes to transpose, and slow some clocks.
        return 32 if "+avx" in self.features.split(",") else 16


@functools.cache
def host() -> Target:
    """This processor, or the one named by Numba's own variables for portable code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on some systems
            features = ""
    return Target(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features)


def _target_machine(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def compile_ir(text: str, target: Target, *, assembly: bool = False) -> Any:
    """Object code, or assembly text. Kernels are emitted in their final form, so no IR pass runs."""
    machine, module = _target_machine(target), llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    return machine.emit_assembly(module) if assembly else machine.emit_object(module)


def optimised(text: str, name: str) -> str:
    """IR that holds only the function `name`, with its callees inlined."""
    module = llvm.parse_assembly(text)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != name:
            value.linkage = "internal"
    builder = llvm.create_pass_builder(_target_machine(host()), llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return str(module)


@functools.cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(host()))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # daemon threads may run its code during exit
    return engine


@functools.cache
def _toolchain() -> bytes | None:
    """Everything but the graph that decides what code is generated, or None if our own source cannot be read."""
    source = cache.source_digest()
    return source and source + repr((llvmlite.__version__, sys.version, host())).encode()


def load(key: str, emit: Callable[[str], str] | None, python_symbols: Iterable[str] = ()) -> int | None:
    """The address of a function, from the cache or else from the IR that `emit(its name)` returns."""
    name = "smallmat_" + hashlib.sha256((_toolchain() or b"") + key.encode()).hexdigest()[:40]
    code = cache.read(name) if _toolchain() else None
    if code is None:
        if emit is None:
            return None
        code = compile_ir(emit(name), host())
        if _toolchain():
            cache.write(name, code)
    for symbol in python_symbols:
        llvm.add_symbol(symbol, ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(name))
