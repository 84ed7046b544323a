"""Choosing, and keeping, the kernel for a spec."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

from .._core.dtypes import FLOATS, POSITION
from .._core.locking import building, importing, warming
from .._graph.routines import Routine
from . import _machine as machine
from ._spec import Access, Spec


class Kernel(NamedTuple):
    address: int
    run: Callable[[bytes], int]  # takes a frame, and releases the GIL


@dataclasses.dataclass(frozen=True, eq=False)
class Finisher:
    """`run(result, sums, count, parts)` reduces the parts' totals, and casts them into the result."""

    address: int
    run: Callable[[int, int, int, int], int]


_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
_FINISHER = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
_settled: weakref.WeakValueDictionary[str, Routine] = weakref.WeakValueDictionary()  # by their generic kernels' keys
stand_ins: set[int] = set()  # the addresses of generic kernels that were given in place of another


def generic(spec: Spec) -> Spec:
    """The scalar kernel that takes any strides, and any dtype of number."""

    exact = {lookup.operand for lookup in spec.step.lookups}

    def loosened(k: int, access: Access) -> Access:
        is_number = (
            access.dtype != POSITION and k not in exact and (k < spec.step.first_result or access.dtype in FLOATS)
        )
        if access.reduction:
            return Access(access.dtype, reduction=access.reduction)
        return Access(None if is_number else access.dtype, over_rows=access.over_rows)

    return spec._replace(
        accesses=tuple(loosened(*item) for item in enumerate(spec.accesses)), loop="scalar", per_row=(), crosswise=()
    )


def settle(spec: Spec) -> None:
    """From now on the generic kernel stands in for every one of this routine that would need compiling.

    That is not so for sums, which it would add in another order.
    """
    kernel_for(generic(spec))
    if not any(access.reduction or access.over_rows for access in spec.accesses):
        _settled[generic(spec).key] = spec.step.routine


def source_of(spec: Spec, name: str = "kernel") -> str:
    with importing():
        from ._emit import kernel_module
    return str(kernel_module(spec, name, machine.host()))


def kernel_for(spec: Spec) -> Kernel:
    """Its code lasts as long as the spec's routine, so whoever may run it must keep the spec."""
    with building:
        may_compile = warming.is_on or not _settled or generic(spec).key not in _settled
        emit = functools.partial(source_of, spec) if may_compile else None
        address = machine.load(spec.key, emit, owner=spec.step.routine)
    if address is not None:
        return Kernel(address, _KERNEL(address))
    stand_ins.add(kernel_for(generic(spec)).address)
    return kernel_for(generic(spec))


@functools.cache
def finisher_for(dtype: str, reduction: str) -> Finisher:
    def source(name: str) -> str:
        with importing():
            from ._emit import finishing_module
        return str(finishing_module(dtype, reduction, name, machine.host()))

    with building:
        address = machine.load(f"finish {dtype} {reduction}", source)
    assert address is not None
    return Finisher(address, _FINISHER(address))
