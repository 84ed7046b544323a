"""The Triton code that addresses, loads and stores one operand."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._core.dtypes import ITEMSIZE, POSITION
from .._graph.opcodes import Type
from ._arithmetic import Writer, named
from ._spec import BLOCK, Spec

_WIDEST_TILE = 128  # bytes of each record, which is a cache line; more would only cost registers and shared memory


class OperandCode:
    """Where a lookup reaches the operand, `found` names its position and whether that is present.

    A host record that is only read as float32 `is_narrowed` on the host, since many cards are slow at float64.
    """

    def __init__(self, code: Writer, spec: Spec, k: int, read_as: set[Type]) -> None:
        self.code, self.spec, self.k, self.access = code, spec, k, spec.accesses[k]
        self.is_narrowed = self.access.hosted and self.access.dtype == "float64" and read_as <= {Type.FLOAT32}
        self.shape, self._is_looked_up = spec.step.shapes[k], spec.step.through[k] is not None
        self.size, self.found = math.prod(self.shape), list[str]()
        levels = [level for level, moves in enumerate(self.access.moves) if moves]
        self._moves_with_lanes = self.access.dense or any(spec.spaces[level] == "lane" for level in levels)
        self._levels = [level for level in levels if not (self.access.dense and spec.spaces[level] == "lane")]
        self._is_atomic = self._is_looked_up and k >= spec.step.first_result

    @property
    def per_lane(self) -> bool:
        return self._moves_with_lanes or self._is_atomic or not self.code.per_lane.isdisjoint(self.found)

    def integers(self) -> list[str]:
        names = [f"stride{self.k}_{level}" for level in self._levels] + [f"apart{self.k}"] * self.access.summed
        names += [f"through{self.k}"] * self._is_looked_up
        return names + [f"within{self.k}_{axis}" for axis in range(0 if self.access.packed else len(self.shape))]

    def _offset(self, at_parent: bool = False) -> str:
        rows = ["parent" if at_parent and self.spec.spaces[level] == "turn" else f"at{level}" for level in self._levels]
        terms = [f"{row} * stride{self.k}_{level}" for row, level in zip(rows, self._levels)]
        terms += [f"block * apart{self.k}"] * self.access.summed
        terms += [f"{self.found[0]} * through{self.k}"] if self.found else []
        return " + ".join(terms + ["lane * 0"] * self._is_atomic)

    def _address(self, at_parent: bool) -> str:
        address = f"p{self.k}"
        if offset := self._offset(at_parent):
            unit = 16 // ITEMSIZE[self.access.dtype]
            address += f" + tl.multiple_of({offset}, {unit})" if self.access.aligned else f" + ({offset})"
        return self.code.let(address + (f" + first * {self.size} + lane * {self.size}" if self.access.dense else ""))

    def _mask(self) -> str | None:
        tests = ["live"] * self.per_lane + self.found[1:]
        return self.code.let(" & ".join(tests)) if len(tests) > 1 else next(iter(tests), None)

    def _element(self, address: str, element: int) -> str:
        if self.access.packed:
            return f"{address} + {element}"
        index = np.unravel_index(element, self.shape)
        return " + ".join([address, *(f"{i} * within{self.k}_{axis}" for axis, i in enumerate(index) if i)])

    def _width(self, style: str, count: int) -> int:
        """How many of a record's elements move together."""
        if style == "scalar" or not (self.per_lane and self.access.packed):
            return 1
        if style == "tile":
            return min(1 << (count - 1).bit_length(), _WIDEST_TILE // max(4, ITEMSIZE[self.access.dtype]))
        return 16 // ITEMSIZE[self.access.dtype] if self.access.aligned else 1

    def _tile(self, address: str, mask: str | None, start: int, width: int, end: int) -> str:
        columns = f"({start} + tl.arange(0, {width}))[None, :]"
        return f"{address}[:, None] + {columns}, mask={mask}[:, None]" + (
            f" & ({columns} < {end})" if start + width > end else ""
        )

    def load(self, elements: Sequence[int], type: Type, *, at_parent: bool = False) -> dict[int, str]:
        code = self.code
        if self.access.hosted:
            given = "tl.float32" if self.is_narrowed else f"tl.{self.access.dtype}"
            return {e: code.let(f"tl.full((), p{self.k}_{e}, {given}).to({named(type)})") for e in elements}
        if self.access.dtype == POSITION:
            return {0: code.let(f"({self._address(False)} + zero).to({named(type)})", per_lane=self.per_lane)}
        address, mask, values = self._address(at_parent), self._mask(), dict[int, str]()
        width = self._width(self.spec.style.load, max(elements) + 1)
        for start in sorted({element - element % width for element in elements}):
            if width == 1:
                place = self._element(address, start) + (f", mask={mask}" if mask else "")
            else:
                place = self._tile(address, mask, start, width, min(self.size, -(-(max(elements) + 1) // 4) * 4))
            loaded = code.let(f"tl.load({place}).to({named(type)})", per_lane=self.per_lane)
            values.update(enumerate(self._split(loaded, width), start))
        return values

    def _split(self, tile: str, width: int) -> list[str]:
        if width == 1:
            return [tile]
        halves = self.code.let(
            f"tl.split(tl.reshape({tile}, [{BLOCK}, {width // 2}, 2]))" if width > 2 else f"tl.split({tile})"
        )
        even, odd = (self._split(self.code.let(f"{halves}[{k}]", per_lane=True), width // 2) for k in (0, 1))
        return [value for pair in zip(even, odd) for value in pair]

    def _join(self, values: Sequence[str]) -> str:
        if len(values) == 1:
            return values[0]
        joined = f"tl.join({self._join(values[::2])}, {self._join(values[1::2])})"
        return self.code.let(f"tl.reshape({joined}, [{BLOCK}, {len(values)}])")

    def store(self, values: Sequence[str], *, adds_to_parent: bool = False) -> None:
        code, address, mask, dtype = self.code, self._address(adds_to_parent), self._mask(), self.access.dtype
        cast = f"{'.to(tl.float32)' if dtype == 'bfloat16' else ''}.to(tl.{'uint8' if dtype == 'bool' else dtype})"
        if self._is_atomic:  # Sorted indices would otherwise put a whole warp on one address.
            key = code.let(f"tl.where({mask}, {self._offset()}, -1 - lane)", per_lane=True)
            ends, totals = code.add_up_runs(key, values)
            mask = code.let(f"{mask} & {ends}")
            for element, total in enumerate(totals):
                code.line(f"tl.atomic_add({self._element(address, element)}, {total}{cast}, {mask}, sem='relaxed')")
            return
        masked, start = f", mask={mask}" if mask else "", 0
        while start < self.size:
            width = 1 if adds_to_parent else self._width(self.spec.style.store, self.size - start)
            if width == 1:
                place = self._element(address, start)
                value = f"(tl.load({place}{masked}) + {values[start]})" if adds_to_parent else values[start]
                code.line(f"tl.store({place}, {value}{cast}{masked})")
            else:
                padded = [code.spread(values[min(start + k, self.size - 1)]) for k in range(width)]
                code.line(
                    f"tl.store({self._tile(address, mask, start, width, self.size)}, value={self._join(padded)}{cast})"
                )
            start += width
