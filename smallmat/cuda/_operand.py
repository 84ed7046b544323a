"""The Triton code that addresses, loads and stores one operand."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from .._core.dtypes import ITEMSIZE, POSITION
from .._graph.opcodes import Type
from ._arithmetic import Writer, named
from ._spec import BLOCK, Spec


class OperandCode:
    """Where a lookup reaches the operand, `found` names its position and whether that is present."""

    def __init__(self, code: Writer, spec: Spec, k: int) -> None:
        self.code, self.spec, self.k, self.access = code, spec, k, spec.accesses[k]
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

    def _address(self, at_parent: bool) -> str:
        rows = ["parent" if at_parent and self.spec.spaces[level] == "turn" else f"at{level}" for level in self._levels]
        terms = [f"{row} * stride{self.k}_{level}" for row, level in zip(rows, self._levels)]
        terms += [f"block * apart{self.k}"] * self.access.summed
        terms += [f"{self.found[0]} * through{self.k}"] if self.found else []
        terms += ["lane * 0"] * self._is_atomic
        address = f"p{self.k}"
        if terms:
            offset, unit = " + ".join(terms), 16 // ITEMSIZE[self.access.dtype]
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
            return min(1 << (count - 1).bit_length(), 64)
        return 16 // ITEMSIZE[self.access.dtype] if self.access.aligned else 1

    def _tile(self, address: str, mask: str | None, start: int, width: int, end: int) -> str:
        columns = f"({start} + tl.arange(0, {width}))[None, :]"
        return f"{address}[:, None] + {columns}, mask={mask}[:, None]" + (
            f" & ({columns} < {end})" if start + width > end else ""
        )

    def load(self, elements: Sequence[int], type: Type, *, at_parent: bool = False) -> dict[int, str]:
        code = self.code
        if self.access.dtype == "value":
            return {e: code.let(f"tl.full((), p{self.k}_{e}, tl.float64).to({named(type)})") for e in elements}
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

    def store(self, values: Sequence[str], zeros: Collection[int] = (), *, adds_to_parent: bool = False) -> None:
        """The elements that are `zeros` need not be added."""
        code, address, mask, dtype = self.code, self._address(adds_to_parent), self._mask(), self.access.dtype
        cast = f"{'.to(tl.float32)' if dtype == 'bfloat16' else ''}.to(tl.{'uint8' if dtype == 'bool' else dtype})"
        width = 1 if adds_to_parent or self._is_atomic else self._width(self.spec.style.store, self.size)
        masked = f", mask={mask}" if mask else ""
        for start in (start for start in range(0, self.size, width) if not (self._is_atomic and start in zeros)):
            place, value = self._element(address, start), values[start]
            if self._is_atomic:
                code.line(f"tl.atomic_add({place}, {code.spread(value)}{cast}{masked}, sem='relaxed')")
            elif width == 1:
                value = f"(tl.load({place}{masked}) + {value})" if adds_to_parent else value
                code.line(f"tl.store({place}, {value}{cast}{masked})")
            else:
                padded = [code.spread(values[min(start + k, self.size - 1)]) for k in range(width)]
                code.line(
                    f"tl.store({self._tile(address, mask, start, width, self.size)}, value={self._join(padded)}{cast})"
                )
