"""Turning the entry's Python functions into one C function."""

from __future__ import annotations

import inspect
import types as python_types
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.registry import cpu_target

from . import matching, reading, running, search
from .primitives import WORD, typed_intrinsic


def _call_of(compiled: Any) -> Callable[..., Any]:
    """Nothing here raises, so Numba's status code is ignored."""
    description, signature = compiled.fndesc, compiled.signature

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.call_internal_no_propagate(builder, description, signature, args)[1]

    return emit


def _as_c_function(functions: Sequence[Any], name: str) -> str:
    """LLVM IR in which the last function is the C function `name`. Each may call those before it.

    `numba.cfunc` would optimise each callee again in every caller, and link to Numba's runtime for errors.
    """
    context, callees = cpu_target.target_context, dict[str, Any]()
    library = context.codegen().create_library(name)
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", True
    for function in functions:
        *args, result = ({"int": WORD, "bool": types.boolean}[kind] for kind in function.__annotations__.values())
        copy = python_types.FunctionType(function.__code__, function.__globals__ | callees, function.__name__)
        compiled = compiler.compile_extra(cpu_target.typing_context, context, copy, args, result, flags, {}, library)
        callees[function.__name__] = typed_intrinsic(compiled.signature, _call_of(compiled))

    module = context.create_module(name)
    wrapper = ir.Function(module, ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * len(args)), name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    builder.ret(_call_of(compiled)(context, builder, None, wrapper.args))
    library.add_ir_module(module)
    return str(library.get_llvm_str())


def llvm_ir(name: str) -> str:
    """Every function of these modules, in the order of their definitions."""
    modules = reading, matching, running, search
    functions = [f for m in modules for f in vars(m).values() if inspect.isfunction(f) and f.__module__ == m.__name__]
    return _as_c_function(functions, name)
