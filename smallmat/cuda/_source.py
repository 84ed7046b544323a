"""Triton source for a spec: the indexing, the loads and stores, and the formula between them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._graph.graph import Graph
from ._arithmetic import Writer, lowered
from ._spec import BLOCK, SPACES, Access, Spec

_TYPES = {"fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}


def _type(name: str) -> str:
    kind = name.rstrip("0123456789")
    return f"tl.{_TYPES[kind]}{name.removeprefix(kind)}"


def item_bytes(name: str) -> int:
    return int(name.lstrip("fpbiu")) // 8


class _Operand:
    """The code that addresses, loads and stores one operand."""

    def __init__(self, code: Writer, spec: Spec, k: int) -> None:
        self.code, self.spec, self.k = code, spec, k
        self.access: Access = spec.accesses[k]
        self.shape, self.size = spec.shapes[k], math.prod(spec.shapes[k])
        levels = [level for level, moves in enumerate(self.access.moves) if moves]
        self.per_lane = self.access.dense or any(spec.spaces[level] == "lane" for level in levels)
        self.levels = [level for level in levels if not (self.access.dense and spec.spaces[level] == "lane")]

    def integers(self) -> list[str]:
        names = [f"stride{self.k}_{level}" for level in self.levels] + [f"apart{self.k}"] * self.access.summed
        return names + [f"within{self.k}_{axis}" for axis in range(0 if self.access.packed else len(self.shape))]

    def address(self) -> str:
        terms = []
        for level in self.levels:
            at_parent = self.access.at_parent and self.spec.spaces[level] == "turn"
            terms.append(f"{'parent' if at_parent else f'at{level}'} * stride{self.k}_{level}")
        terms += [f"block * apart{self.k}"] * self.access.summed
        address = f"p{self.k}"
        if terms:
            offset = " + ".join(terms)
            unit = 16 // item_bytes(self.access.dtype)
            address += f" + tl.multiple_of({offset}, {unit})" if self.access.aligned else f" + ({offset})"
        return self.code.let(address + (f" + first * {self.size} + lane * {self.size}" if self.access.dense else ""))

    def _element(self, address: str, element: int) -> str:
        if self.access.packed:
            return f"{address} + {element}"
        index = np.unravel_index(element, self.shape)
        return " + ".join([address, *(f"{i} * within{self.k}_{axis}" for axis, i in enumerate(index) if i)])

    def _width(self, style: str, count: int) -> int:
        """How many of a record's elements move together."""
        if style == "scalar" or not (self.per_lane and self.access.packed) or self.access.adds:
            return 1
        if style == "tile":
            return min(1 << (count - 1).bit_length(), 64)
        unit = 16 // item_bytes(self.access.dtype)
        return unit if self.access.aligned else 1

    def _tile(self, address: str, start: int, width: int, end: int) -> str:
        columns = f"({start} + tl.arange(0, {width}))[None, :]"
        return f"{address}[:, None] + {columns}, mask=live[:, None]" + (
            f" & ({columns} < {end})" if start + width > end else ""
        )

    def load(self, elements: Sequence[int]) -> dict[int, str]:
        code = self.code
        if self.access.dtype == "value":
            return {e: code.let(f"tl.full((), p{self.k}_{e}, {code.real})") for e in elements}
        if not elements:
            return {}
        address, values = self.address(), dict[int, str]()
        width = self._width(self.spec.style.load, max(elements) + 1)
        for start in sorted({element - element % width for element in elements}):
            if width == 1:
                place = self._element(address, start) + (", mask=live" if self.per_lane else "")
            else:
                end = min(self.size, -(-(max(elements) + 1) // 4) * 4)
                place = self._tile(address, start, width, end)
            loaded = code.let(f"tl.load({place}).to({code.real})", per_lane=self.per_lane)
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

    def store(self, values: Sequence[str]) -> None:
        code, address = self.code, self.address()
        cast = f"{'.to(tl.float32)' if self.access.dtype == 'bf16' else ''}.to({_type(self.access.dtype)})"
        width, mask = self._width(self.spec.style.store, self.size), ", mask=live" if self.per_lane else ""
        for start in range(0, self.size, width):
            if width == 1:
                place = self._element(address, start)
                value = f"(tl.load({place}{mask}) + {values[start]})" if self.access.adds else values[start]
                code.line(f"tl.store({place}, {value}{cast}{mask})")
            else:
                padded = [code.spread(values[min(start + k, self.size - 1)]) for k in range(width)]
                code.line(f"tl.store({self._tile(address, start, width, self.size)}, value={self._join(padded)}{cast})")


class Source:
    """`text` defines `kernel`, whose parameters and their types are `signature`."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._code = spec, Writer(spec.single)
        self._graph: Graph = lowered(spec.op.graph, spec.single)
        self._operands = [_Operand(self._code, spec, k) for k in range(len(spec.accesses))]
        self._outputs = self._operands[len(spec.op.inputs) :]
        self.signature: dict[str, str] = {}
        for k, operand in enumerate(self._operands):
            if operand.access.dtype == "value":
                self.signature.update({f"p{k}_{element}": "fp64" for element in range(operand.size)})
            else:
                self.signature[f"p{k}"] = "*" + operand.access.dtype
        self.aligned = [list(self.signature).index(f"p{x.k}") for x in self._operands if x.access.aligned]
        integers = ["lanes", "blocks", "turns", *(f"size{level}" for level in range(len(spec.spaces)))]
        self.signature.update(dict.fromkeys(integers + [n for x in self._operands for n in x.integers()], "i64"))
        self._body()
        self.text = f"def kernel({', '.join(self.signature)}):\n" + "\n".join(self._code.lines) + "\n"

    def _coordinates(self, space: str, index: str) -> None:
        levels = [level for level, own in enumerate(self._spec.spaces) if own == space]
        narrow = ".to(tl.int32)" if space == SPACES[1] and not self._spec.long_lanes and len(levels) > 1 else ""
        index += narrow
        for level in reversed(levels[1:]):
            self._code.line(f"at{level} = ({index} % size{level}{narrow}).to(tl.int64)")
            index = self._code.let(f"{index} // size{level}{narrow}")
        if levels:
            self._code.line(f"at{levels[0]} = {index}.to(tl.int64)")

    def _lanes(self, block: str) -> None:
        self._code.line(f"first = {block} * {BLOCK}")
        self._code.line("live = first + lane < lanes")
        self._coordinates("lane", "(first + lane)")

    def _body(self) -> None:
        code, mode = self._code, self._spec.mode
        code.line("block = tl.program_id(0).to(tl.int64)")
        code.line(f"lane = tl.arange(0, {BLOCK})")
        if "group" in self._spec.spaces:
            self._coordinates("group", "(block // blocks)")
            code.line("block = block % blocks")
        if mode != "sum_lanes":
            self._lanes("block")
        if mode == "map":
            self._records({})
            return

        wide = "tl.float64" if mode == "sum_turns" else code.real  # a lane's share of a block sum is short
        totals = {
            x.k: [code.let(f"tl.full([{BLOCK}], 0, {wide})", per_lane=True) for _ in range(x.size)]
            for x in self._outputs
            if x.access.summed and mode.startswith("sum")
        }
        code.line("turn = tl.full((), 0, tl.int64)")
        with code.block("while turn < turns"):
            if mode == "sum_lanes":
                self._lanes("(block * turns + turn)")
            self._coordinates("turn", "(turns - 1 - turn)" if mode == "scan_backward" else "turn")
            self._records(totals)
            code.line("turn += 1")
        for k, values in totals.items():
            self._operands[k].store([code.let(f"tl.sum({v}, 0)") for v in values] if mode == "sum_lanes" else values)

    def _records(self, totals: dict[int, list[str]]) -> None:
        code, inputs = self._code, []
        is_scan = self._spec.mode.startswith("scan")
        if is_scan:
            own = f"at{self._spec.spaces.index('turn')}"
            code.line(f"parent = {own} + tl.load({self._operands[0].address()})")
            inputs.append({0: code.let(f"(parent < 0).to({code.real})")})
            code.line(f"parent = tl.where(parent < 0, {own}, parent)")  # the formula ignores a root's parent
        inputs += [x.load(self._graph.reads(x.k)) for x in self._operands[len(inputs) : len(self._spec.op.inputs)]]
        for output, values in zip(self._outputs, self._graph.evaluate(inputs, code)):
            if not output.access.summed:
                output.store(values)
            elif is_scan:
                output.store([code.let(f"tl.sum(tl.where(live, {value}, 0), 0)") for value in values])
            else:
                for total, value in zip(totals[output.k], values):
                    code.line(f"{total} += tl.where(live, {value}, 0).to({total}.dtype)")
        if is_scan:
            code.line("tl.debug_barrier()")  # the next step reads what other threads of the block stored
