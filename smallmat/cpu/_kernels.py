"""Choosing, and keeping, the kernel for an op and the layout of its operands."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import NamedTuple

from .._core.locking import building, lazy
from ._spec import Layout, Spec


class Kernel(NamedTuple):
    spec: Spec
    offsets: list[int]  # the spec's, kept at hand
    address: int
    run: Callable[[bytes], None]  # takes a frame, and releases the GIL


_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_by_spec: dict[Spec, Kernel] = {}
_addresses: dict[str, int] = {}
_settled: set[str] = set()


def generic(spec: Spec) -> Spec:
    """The scalar kernel that takes any strides and either float dtype."""
    layouts = tuple(
        layout if layout.dtype == "i8" else
        Layout("b1" if layout.dtype == "b1" else None, adds=layout.adds, parent_in=layout.parent_in)
        for layout in spec.layouts
    )  # fmt: skip
    return Spec(spec.op, spec.single, layouts, "scalar")


def settle(spec: Spec) -> None:
    """From now on the generic kernel stands in for every one of this op that would need compiling."""
    _settled.add(kernel_for(generic(spec)).spec.key)


def kernel_for(spec: Spec, *, even_if_settled: bool = False) -> Kernel:
    kernel = _by_spec.get(spec)
    if kernel is not None and (kernel.spec == spec or not even_if_settled):
        return kernel
    with building:
        may_compile = even_if_settled or generic(spec).key not in _settled
        address = _addresses.get(spec.key) or _load(spec, may_compile)
        if address is None:
            kernel = kernel_for(generic(spec))
        else:
            _addresses[spec.key] = address
            kernel = Kernel(spec, spec.offsets, address, _SIGNATURE(address))
        _by_spec[spec] = kernel
    return kernel


def _load(spec: Spec, may_compile: bool) -> int | None:
    machine = lazy("cpu._machine")

    def emit(name: str) -> str:
        return str(lazy("cpu._emit").emit_module(spec, name, machine.host().vector_bytes))

    return machine.load(spec.key, emit if may_compile else None)
