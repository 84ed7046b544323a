"""Inductor's wrapper calls the native entry itself, where it would go through torch's dispatcher and our operator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import torch

from ..._dispatch.computing import call_for
from . import library


def resolve(text: str, dtype: str) -> Callable[..., object]:
    """Generated code calls this as it is loaded, so it must keep its name."""
    return call_for(library.computation_in(text), dtype)


def _register() -> None:
    from torch._inductor import ir, lowering
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.virtualized import V
    from torch.utils._pytree import tree_map

    class DirectCall(ir.FallbackKernel):  # type: ignore[misc,unused-ignore]
        def codegen(self, wrapper: PythonWrapperCodegen) -> None:
            if V.graph.cpp_wrapper or getattr(V.graph, "fx_wrapper", False):
                super().codegen(wrapper)
                return
            (text, dtype, _), _ = self.unflatten_args(self.inputs, self.constant_args)
            name, outermost = f"smallmat_{V.graph.qualify_name(self.get_name())}", wrapper
            while hasattr(outermost, "parent_wrapper"):
                outermost = outermost.parent_wrapper
            outermost.add_import_once(f"import {__name__}")
            outermost.header.writeline(f"{name} = {__name__}.resolve({text!r}, {dtype!r})")
            call = f"{name}({', '.join(x.codegen_reference() for x in self.inputs)})"
            wrapper.writeline(f"{self.get_name()} = {call}{',' * (len(library.computation_in(text).results) == 1)}")

    operator = torch.ops.smallmat.apply.default

    @lowering.register_lowering(operator, type_promotion_kind=None)
    def _lower(*args: object) -> object:
        results = DirectCall.create(operator, *args)
        return tree_map(lambda x: ir.TensorBox.create(x) if isinstance(x, ir.IRNode) else x, results)


with contextlib.suppress(AttributeError, ImportError):  # then Inductor calls the operator like any other
    _register()
