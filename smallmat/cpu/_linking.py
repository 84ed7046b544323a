"""Mapping our own object code into memory on x86-64 Linux, so that a process that compiles nothing never loads LLVM.

The layouts are those of the System V ABI's ELF64 format. In LLVM's large code model, our code needs only one kind of
relocation, which adds a symbol's address to eight bytes.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from typing import NamedTuple

_X86_64, _ABSOLUTE_64 = 62, 1  # a machine, and a kind of relocation
_BITS, _SYMBOLS, _RELOCATIONS = 1, 2, 4  # kinds of section
_IS_WRITTEN, _IS_LOADED = 1, 2  # their flags


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int


def mapped(code: bytes, name: str) -> tuple[mmap.mmap, int] | None:
    """The memory, and the address in it of the function `name`. None for any code that LLVM must load itself."""
    magic, machine, first, count = struct.unpack_from("<6s12xH20xQ12xH", code)
    if (magic, machine) != (b"\x7fELF\x02\x01", _X86_64):
        return None
    sections = [_Section(*struct.unpack_from("<4xIQ8xQQIIQ", code, first + 64 * k)) for k in range(count)]
    if any(section.flags & _IS_WRITTEN and section.size for section in sections):
        return None

    def contents(section: _Section) -> bytes:
        return code[section.offset : section.offset + section.size]

    image, starts = bytearray(), dict[int, int]()
    for k, section in enumerate(sections):
        if section.kind == _BITS and section.flags & _IS_LOADED:  # That leaves out the tables for unwinding.
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[k] = len(image)
            image += contents(section)
    memory, process = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE), ctypes.CDLL(None)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))

    (table,) = (section for section in sections if section.kind == _SYMBOLS)
    text = contents(sections[table.link])
    symbols = [
        (text[start : text.index(0, start)].decode(), section, value)
        for start, section, value in struct.iter_unpack("<I2xHQ8x", contents(table))
    ]

    def address_of(symbol: str, section: int, value: int) -> int | None:
        if section in starts:
            return base + starts[section] + value
        return None if section else ctypes.cast(getattr(process, symbol, 0), ctypes.c_void_p).value

    for section in sections:
        if section.kind == _RELOCATIONS and section.target in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", contents(section)):
                if kind != _ABSOLUTE_64 or (address := address_of(*symbols[symbol])) is None:
                    return None
                struct.pack_into("<Q", image, starts[section.target] + offset, address + addend)
    memory.write(image)
    if process.mprotect(ctypes.c_void_p(base), ctypes.c_size_t(len(image)), mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    return next((memory, base + starts[section] + value) for symbol, section, value in symbols if symbol == name)
