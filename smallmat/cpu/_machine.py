"""Compiling LLVM IR for this processor, and loading object code into this process. Hold `building` to call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import itertools
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import llvmlite
import numpy as np

from .._core.locking import importing, uninterrupted
from . import _cache as cache
from ._linking import mapped

if TYPE_CHECKING:
    from llvmlite.binding import ExecutionEngine, TargetMachine

# Code stays mapped while someone holds its lease, an array of its address. The garbage collector does not track arrays,
# so a weak reference to one outlasts every finaliser that could still call the code.
_leases: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()
_memories: dict[ExecutionEngine | mmap.mmap, weakref.ref[np.ndarray]] = {}
_permanent: dict[str, np.ndarray] = {}
_kept_at_exit = ctypes.py_object((_memories, _permanent))  # Daemon threads may still be running code then.
ctypes.pythonapi.Py_IncRef(_kept_at_exit)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        return 32 if "+avx" in self.features.split(",") else 16

    @property
    def has_wider_vectors(self) -> bool:
        """They cross more lanes to transpose, and slow some clocks, so only long formulas use them."""
        return "+avx512f" in self.features.split(",")

    @property
    def has_halves(self) -> bool:
        return "+f16c" in self.features.split(",") or self.triple.startswith(("aarch64", "arm64"))


@functools.cache
def _llvm() -> ModuleType:
    with importing():
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def host() -> Target:
    """This processor, or the one named by Numba's own variables for portable code."""
    llvm, cpu, features = _llvm(), os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on some systems
            features = ""
    return Target(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features)


def _target_machine(target: Target) -> TargetMachine:
    family = _llvm().Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True)


def compile_ir(text: str, target: Target, *, assembly: bool = False) -> bytes:
    """Object code, or assembly. Kernels are emitted in their final form, so no IR pass runs."""
    with uninterrupted():  # llvmlite's lock is not released if Ctrl-C arrives just as it is taken
        machine, module = _target_machine(target), _llvm().parse_assembly(text)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        code = machine.emit_assembly(module).encode() if assembly else machine.emit_object(module)
        del machine, module  # Python would drop a Ctrl-C that arrived in their finalisers
    return bytes(code)


def optimised(text: str, name: str) -> str:
    """IR that holds only the function `name`, with its callees inlined."""
    llvm = _llvm()
    module = llvm.parse_assembly(text)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != name:
            value.linkage = "internal"
    builder = llvm.create_pass_builder(_target_machine(host()), llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return str(module)


def _processor() -> object:
    """What decides `host()`. Linux can tell that without LLVM, which is slow to load."""
    chosen = cpu, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        if cpu == "generic" or (cpu and features is not None):
            return chosen
        with contextlib.suppress(OSError, KeyError, AttributeError), open("/proc/cpuinfo") as file:
            lines = (line.partition(":") for line in itertools.takewhile(str.strip, file))
            first = {name.strip(): value for name, _, value in lines}
            # NumPy asks the processor itself, so it knows what an emulator such as Valgrind leaves out.
            seen = numpy_core().__cpu_features__
            return chosen, [first[name] for name in ("vendor_id", "cpu family", "model", "flags")], seen
    return host()


def numpy_core() -> ModuleType:
    return sys.modules[f"numpy.{'core' if np.__version__.startswith('1.') else '_core'}._multiarray_umath"]


@functools.cache
def _toolchain() -> bytes | None:
    """Everything but the graph that decides what code is generated, or None if our own source cannot be read."""
    source = cache.source_digest()
    with uninterrupted():
        return source and source + repr((llvmlite.__version__, sys.version, _processor())).encode()


def symbol_for(key: str) -> str:
    return "smallmat_" + hashlib.sha256((_toolchain() or b"") + key.encode()).hexdigest()[:40]


def cached_code(key: str) -> bytes | None:
    return cache.read(symbol_for(key)) if _toolchain() else None


def compile_and_keep(key: str, text: str) -> bytes:
    code = compile_ir(text, host())
    if _toolchain():
        cache.write(symbol_for(key), code)
    return code


def _unmap_unused() -> None:
    """This waits for the next `link`, since a finaliser could run at any moment, in a thread that must take no lock."""
    for memory, lease in list(_memories.items()):
        if lease() is None:
            del _memories[memory]
            memory.close()


def _mapped_by_llvm(code: bytes, name: str, python_symbols: Iterable[str]) -> tuple[ExecutionEngine, int]:
    """An engine can only free all its code at once, so each function gets its own."""
    llvm = _llvm()
    for symbol in python_symbols:
        llvm.add_symbol(symbol, ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value)
    nothing = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(nothing, _target_machine(host()))
    engine.remove_module(nothing)  # Or else it would be compiled.
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, engine.get_function_address(name)


def _keep(key: str, lease: np.ndarray, owner: object) -> int:
    (_permanent if owner is None else vars(owner).setdefault("_leases", {}))[key] = lease
    return int(lease)


def link(key: str, code: bytes, python_symbols: Iterable[str] = (), owner: object = None) -> int:
    """The address of the function in this object code, which is valid while `owner` lives, or with none for good."""
    with uninterrupted():
        lease = _leases.get(key)
        if lease is None:
            _unmap_unused()
            name = symbol_for(key)
            own = mapped(code, name) if sys.platform == "linux" else None
            memory, address = own or _mapped_by_llvm(code, name, python_symbols)
            lease = _leases[key] = np.array(address, np.uint64)
            _memories[memory] = weakref.ref(lease)
        return _keep(key, lease, owner)


def load(key: str, emit: Callable[[str], str] | None, owner: object = None) -> int | None:
    """As `link`, for a function that is already loaded, is in the cache, or else has the IR `emit(its name)`."""
    if (lease := _leases.get(key)) is not None:
        return _keep(key, lease, owner)
    code = cached_code(key) or (emit and compile_and_keep(key, emit(symbol_for(key))))
    return link(key, code, owner=owner) if code else None
