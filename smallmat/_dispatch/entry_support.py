"""What the native entry needs beyond Numba's own language: pointers, structs and CPython's C API."""

from __future__ import annotations

import ctypes
import types as python_types
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.registry import cpu_target
from numba.extending import intrinsic

WORD = types.int64
_FIELD_TYPES = {
    ctypes.c_int64: WORD,
    ctypes.c_int32: types.int32,
    ctypes.c_uint16: types.uint16,
    ctypes.c_uint8: types.uint8,
}


def _intrinsic(signature: Any, codegen: Callable[..., Any]) -> Any:
    names = ", ".join(f"a{k}" for k in range(len(signature.args)))  # Numba reads the arity off the typing function
    return intrinsic(eval(f"lambda _, {names}: typed", {"typed": (signature, codegen)}))


def _primitive(result: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """A function of words, given `emit(builder, LLVM result type, *arguments)`."""
    signature = result(*[WORD] * arity)
    return _intrinsic(signature, lambda context, builder, _, args: emit(builder, context.get_value_type(result), *args))


def _pointer_to(result: Any, size: int) -> Any:
    def emit(builder: Any, kind: Any, address: Any, index: Any) -> Any:
        return builder.inttoptr(builder.add(address, builder.mul(index, index.type(size))), kind)

    return _primitive(result, 2, emit)


def struct_at(struct: Any) -> Any:
    """`(address, index)` -> that element of an array of structs, with its fields as attributes."""
    fields = [(n, {"type": _FIELD_TYPES[t], "offset": getattr(struct, n).offset}) for n, t in struct._fields_]
    return _pointer_to(types.Record(fields, ctypes.sizeof(struct), True), ctypes.sizeof(struct))


def stack_space(size: int) -> Any:
    """`()` -> the address of `size` bytes that live as long as the calling function."""

    def emit(builder: Any, word: Any) -> Any:
        with builder.goto_entry_block():
            return builder.ptrtoint(builder.alloca(word, -(-size // 8)), word)

    return _primitive(WORD, 0, emit)


def calling(arity: int, result: Any = WORD) -> Any:
    """`(address, *words)` -> what the C function there returns."""

    def emit(builder: Any, kind: Any, address: Any, *args: Any) -> Any:
        return builder.call(builder.inttoptr(address, ir.FunctionType(kind, [a.type for a in args]).as_pointer()), args)

    return _primitive(result, arity + 1, emit)


def python_api(name: str, arity: int, result: Any = WORD) -> Any:
    return types.ExternalFunction(name, result(*[WORD] * arity))


def _copy_words(builder: Any, word: Any, target: Any, source: Any, count: Any) -> Any:
    target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in (target, source))
    cgutils.raw_memcpy(builder, target, source, count, 8)
    return word(0)


words = _primitive(types.CPointer(WORD), 1, lambda builder, kind, address: builder.inttoptr(address, kind))
doubles = _primitive(types.CPointer(types.float64), 1, lambda builder, kind, address: builder.inttoptr(address, kind))
copy_words = _primitive(WORD, 3, _copy_words)


def _call_of(compiled: Any) -> Callable[..., Any]:
    """Nothing here raises, so Numba's status code is ignored."""
    description, signature = compiled.fndesc, compiled.signature
    return lambda context, builder, _, args: context.call_internal_no_propagate(builder, description, signature, args)[
        1
    ]


def as_c_function(functions: Sequence[Any], name: str) -> str:
    """LLVM IR in which the last function is the C function `name`. Each may call those before it.

    `numba.cfunc` would optimise each callee again in every caller, and link to Numba's runtime for errors.
    """
    context, namespace = cpu_target.target_context, dict(functions[0].__globals__)
    library = context.codegen().create_library(name)
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", True
    for function in functions:
        *args, result = ({"int": WORD, "bool": types.boolean}[kind] for kind in function.__annotations__.values())
        copy = python_types.FunctionType(function.__code__, namespace, function.__name__)
        compiled = compiler.compile_extra(cpu_target.typing_context, context, copy, args, result, flags, {}, library)
        namespace[function.__name__] = _intrinsic(compiled.signature, _call_of(compiled))

    module = context.create_module(name)
    wrapper = ir.Function(module, ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * len(args)), name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    builder.ret(_call_of(compiled)(context, builder, None, wrapper.args))
    library.add_ir_module(module)
    return str(library.get_llvm_str())
