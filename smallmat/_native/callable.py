"""Objects whose calls go straight to the native entry, keywords and all, once they are connected to it."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import structs
from .capi import Owner, keep_forever, python_function

_IS_BASE, _HAS_VECTORCALL = 1 << 10, 1 << 11
REQUIRED = object()
"""The default of a parameter that has none."""

IS_SUPPORTED = (
    sys.implementation.name == "cpython"
    and ctypes.sizeof(ctypes.c_void_p) == 8
    and object.__basicsize__ == structs.HEADER_BYTES
)


def _with_room_for_pointers() -> type:
    """A base class with two words that Python leaves alone."""
    name, no_slots = keep_forever((ctypes.create_string_buffer(b"smallmat.native"), (ctypes.c_int64 * 2)()))
    spec = structs.PyTypeSpec(
        ctypes.addressof(name), ctypes.sizeof(structs.Callable), 0, _IS_BASE, ctypes.addressof(no_slots)
    )
    return python_function("PyType_FromSpec", ctypes.py_object, ctypes.c_void_p)(ctypes.addressof(spec))


if TYPE_CHECKING:
    _Base = object
else:
    _Base = _with_room_for_pointers() if IS_SUPPORTED else object


class NativeCallable(_Base):
    """Until it is connected, and whenever `torch.compile` traces it, a subclass's own `__call__` is used."""

    _can_connect = False

    def __init_subclass__(cls) -> None:
        """Python drops the vectorcall flag from a class that has a `__call__`, so it is set afterwards."""
        if IS_SUPPORTED:
            fields = structs.PyType.from_address(id(cls))
            cls._can_connect = (fields.basicsize, fields.flags) == (cls.__basicsize__, cls.__flags__)
            if cls._can_connect:
                fields.vectorcall_offset = structs.Callable.vectorcall.offset
                fields.flags |= _HAS_VECTORCALL

    def _connect(
        self,
        entry: int,
        runtime: structs.Runtime,
        holder: list[object],
        parameters: Sequence[tuple[str | None, object]],
        positional: int,
    ) -> None:
        """`parameters` are (keyword, default)."""
        owner = Owner([holder, parameters])
        signature = structs.Signature(
            runtime=ctypes.addressof(runtime),
            count=len(parameters),
            positional=positional,
            names=owner.array([owner.pointer(name and sys.intern(name)) for name, _ in parameters]),
            defaults=owner.array([0 if default is REQUIRED else id(default) for _, default in parameters]),
            holder=id(holder),
        )
        signature, _ = vars(self).setdefault("_native", (signature, owner))  # another thread may have been first
        fields = structs.Callable.from_address(id(self))
        fields.signature, fields.vectorcall = ctypes.addressof(signature), entry
        if structs.IS_FREE_THREADED and sys.version_info >= (3, 14):  # Or every call would count a shared reference.
            python_function("PyUnstable_Object_EnableDeferredRefcount", ctypes.c_int, ctypes.py_object)(self)
