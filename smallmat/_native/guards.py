"""Quick tests that the constants of a fused function are as they were, which the native entry makes before each call.

A test that fails proves nothing. It only sends the call to the Python path, which compares the values themselves.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from .._core.views import View, view_of
from . import loading, structs
from .capi import Owner, words_at

_WORD = 8


class Guards(bytes):
    """The `structs.Guard`s, in order. The entry holds this during a call, so it owns all that they point to."""

    owner: Owner


class GuardList:
    def __init__(self) -> None:
        self._guards: dict[Hashable, bytes] = {}
        self._owner = Owner()

    def finished(self) -> Guards:
        guards = Guards(b"".join(self._guards.values()))
        guards.owner = self._owner
        return guards

    def _add(self, about: Hashable, *words: int) -> None:
        """Many names lead through the same object, but each thing is tested only once."""
        self._guards.setdefault(about, struct.pack("4q", *words))

    def item(self, holder: dict[Hashable, object], key: Hashable) -> None:
        """The dictionary still holds the same object, or still holds none."""
        self._owner += holder, key, holder.get(key)
        self._add((id(holder), key), structs.SAME_ITEM, id(holder), id(key), id(holder[key]) if key in holder else 0)

    def length(self, items: dict[Hashable, object]) -> None:
        self._owner.append(items)
        self._memory(id(items) + object.__basicsize__, _WORD)

    def pointers(self, owner: object, targets: Sequence[object]) -> None:
        """Each of the object's own fields that points to one of these still does."""
        self._owner += owner, *targets
        for k, word in enumerate(words_at(id(owner), type(owner).__basicsize__ // _WORD)):
            if any(word == id(target) for target in targets):
                self._memory(id(owner) + _WORD * k, _WORD)

    def asking(self, question: Callable[[], bool], answer: bool = True, about: Hashable = None) -> None:
        self._add((structs.ASKS, about or question), structs.ASKS, self._owner.pointer(question), 0, id(answer))

    def _memory(self, address: int, size: int) -> None:
        """An earlier guard must show that the memory is still there."""
        if size == _WORD and not address % _WORD:
            self._add(address, structs.SAME_WORD, address, 0, words_at(address, 1)[0])
        elif size > 0:
            copy = ctypes.create_string_buffer(ctypes.string_at(address, size), size)
            self._owner.append(copy)
            self._add((structs.SAME_BYTES, address, size), structs.SAME_BYTES, address, size, ctypes.addressof(copy))

    def cell(self, cell: object, contents: object) -> None:
        self._owner += cell, contents
        self._memory(id(cell) + object.__basicsize__, _WORD)

    def list(self, items: list[object]) -> None:
        """The list still holds the same objects."""
        self._owner += items, tuple(items)
        self._memory(id(items) + object.__basicsize__, 2 * _WORD)  # its length, and where its items are
        self._memory(words_at(id(items) + object.__basicsize__, 2)[1], _WORD * len(items))

    def _values(self, view: View) -> None:
        if 0 not in view.shape:
            low, high = view.extent
            self._memory(low, high - low)

    def array(self, array: np.ndarray) -> None:
        self._owner += array, array.dtype
        for field in (structs.NdArray.data, structs.NdArray.shape, structs.NdArray.descr):
            self._memory(id(array) + field.offset, _WORD)
        self._values(view_of(array))

    def tensor(self, tensor: object, storage: object, view: View) -> bool:
        """Guard a tensor in the host's memory, or give False if the entry has not learnt how torch lays those out."""
        runtime = loading.runtime
        if not runtime.export_tensor:
            return False
        self._owner += tensor, storage
        address = id(tensor)
        for word in (runtime.impl_word, runtime.storage_word):
            self._memory(address + _WORD * word, _WORD)
            address = words_at(address + _WORD * word, 1)[0]
        for word in (runtime.data_word, runtime.bytes_word):
            self._memory(address + _WORD * word, _WORD)
        self._values(view)
        return True
