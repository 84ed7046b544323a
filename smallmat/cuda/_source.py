"""Triton source for a spec: the loops and the lookups, with the formula between the loads and the stores."""

from __future__ import annotations

from .._core.dtypes import POSITION, is_wider
from .._graph.lowering import with_gaps
from ._arithmetic import Writer, lowered
from ._operand import Found, OperandCode
from ._spec import BLOCK, Spec

_POINTEES = {"float": "fp", "bfloat": "bf", "int": "i", "uint": "u", "bool": "u8"}
_LOOKUP_WORDS = ("length", "missing", "has_missing", "wrap")


def _parameter_type(dtype: str) -> str:
    kind = dtype.rstrip("0123456789")
    return "i64" if dtype == POSITION else f"*{_POINTEES[kind]}{dtype.removeprefix(kind)}"


class Source:
    """`text` defines `kernel`, whose parameters and their types are `signature`."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._code, self._found = spec, Writer(spec.single), dict[int, Found]()
        self._operands = [OperandCode(self._code, spec, k, self._found) for k in range(len(spec.accesses))]
        self._outputs = self._operands[spec.inputs :]
        scalars = {
            x.k: x.access.dtype for x in self._operands[: spec.inputs] if not x.shape and x.access.dtype != POSITION
        }
        real = "float32" if spec.single else "float64"
        wide = [k for k, dtype in scalars.items() if is_wider("float64" if dtype == "value" else dtype, real)]
        self._graph, self._gaps = with_gaps(
            lowered(spec.routine.graph, spec.single), wide, scalars, len(spec.routine.inputs)
        )

        hosted = [x for x in self._operands if x.access.dtype == "value"]
        self.signature = {f"p{x.k}_{element}": "fp64" for x in hosted for element in range(x.size)}
        self.signature |= {f"p{x.k}": _parameter_type(x.access.dtype) for x in self._operands if x not in hosted}
        self.aligned = [list(self.signature).index(f"p{x.k}") for x in self._operands if x.access.aligned]
        sizes = ["lanes", "blocks_per_program", "turns", *(f"size{level}" for level in range(len(spec.spaces)))]
        self.signature |= dict.fromkeys(sizes, "i64") | (
            {"links": "*i64", "link_stride": "i64"} if spec.is_scan else {}
        )
        lookups = [f"{word}{lookup}" for lookup in range(len(spec.indices)) for word in _LOOKUP_WORDS]
        self.signature |= dict.fromkeys([name for x in self._operands for name in x.integers()] + lookups, "i64")
        self._body()
        self.text = f"def kernel({', '.join(self.signature)}):\n" + "\n".join(self._code.lines) + "\n"

    def _coordinates(self, space: str, index: str) -> None:
        levels = [level for level, own in enumerate(self._spec.spaces) if own == space]
        narrow = ".to(tl.int32)" if space == "lane" and not self._spec.long_lanes and len(levels) > 1 else ""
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
            code.line(f"blocks = (lanes - 1) // ({BLOCK}{' * blocks_per_program' * (mode == 'sum_lanes')}) + 1")
            self._coordinates("group", "(block // blocks)")
            code.line("block = block % blocks")
        if mode != "sum_lanes":
            self._lanes("block")
        if mode == "map":
            self._records({})
            return

        wide = "tl.float64" if mode == "sum_turns" else code.real  # a lane's share of a block sum is short
        summed = [
            (x, output)
            for x, output in zip(self._outputs, self._graph.outputs)
            if x.access.summed and mode.startswith("sum")
        ]
        distinct = dict.fromkeys(i for _, output in summed for i in output)  # a symmetric matrix has each sum twice
        totals = {i: code.let(f"tl.full([{BLOCK}], 0, {wide})", per_lane=True) for i in distinct}
        code.line("turn = tl.full((), 0, tl.int64)")
        with code.block("while turn < turns"):
            if mode == "sum_lanes":
                self._lanes("(block * turns + turn)")
            self._coordinates("turn", "(turns - 1 - turn)" if mode == "scan_backward" else "turn")
            self._records(totals)
            code.line("turn += 1")
        if mode == "sum_lanes":
            totals = {i: code.let(f"tl.sum({total}, 0)") for i, total in totals.items()}
        for operand, output in summed:
            operand.store([totals[i] for i in output])

    def _look_up(self, lookup: int, indices: OperandCode) -> None:
        """An index that is out of range counts as missing, since an error would have to wait for the device."""
        code, per_lane = self._code, indices.per_lane
        index = code.let(f"{indices.raw()}.to(tl.int64)")
        is_given = code.let(f"({index} != missing{lookup}) | (has_missing{lookup} == 0)")
        if not indices.access.dtype.startswith("u"):
            index = code.let(f"tl.where({index} < 0, {index} + wrap{lookup}, {index})")
        present = code.let(f"{is_given} & ({index} >= 0) & ({index} < length{lookup})", per_lane=per_lane)
        self._found[lookup] = Found(code.let(f"tl.where({present}, {index}, 0)", per_lane=per_lane), present)

    def _gap(self, a: OperandCode, b: OperandCode) -> str:
        """As on the CPU: each is two float64 values that add up to it exactly."""
        parts = []
        for operand in (a, b):
            raw, is_long = operand.raw(), operand.access.dtype.endswith("int64")
            high = self._code.let(f"({raw} >> 32) << 32") if is_long else raw
            parts.append((f"{high}.to(tl.float64)", f"({raw} - {high}).to(tl.float64)" if is_long else "0.0"))
        (high_a, low_a), (high_b, low_b) = parts
        gap = f"(({high_a} - {high_b}) - ({low_b} - {low_a})).to({self._code.real})"
        return a.or_nan(b.or_nan(self._code.let(gap, per_lane=a.per_lane or b.per_lane)))

    def _inputs(self) -> list[dict[int, str]]:
        code, spec, reads = self._code, self._spec, self._graph.reads
        if spec.is_scan:
            own = f"at{spec.spaces.index('turn')}"
            code.line(f"parent = {own} + tl.load(links + {own} * link_stride)")
            is_root = code.let(f"(parent < 0).to({code.real})")
            code.line(f"parent = tl.where(parent < 0, {own}, parent)")  # the formula ignores a root's parent
        for lookup, k in enumerate(spec.indices):
            self._look_up(lookup, self._operands[k])
        inputs = []
        for x in self._operands[: spec.inputs]:
            if x.k in spec.indices:
                inputs.append(
                    {
                        0: code.let(
                            f"{self._found[spec.indices.index(x.k)].present}.to({code.real})", per_lane=x.per_lane
                        )
                    }
                )
            else:
                inputs.append(x.load(reads(x.k), at_parent=x.k == spec.at_parent))
        if spec.is_scan:
            inputs += [{0: is_root}, self._outputs[-1].load(reads(spec.inputs + 1), at_parent=spec.mode == "scan")]
        return inputs + [{0: self._gap(self._operands[a], self._operands[b])} for a, b in self._gaps]

    def _records(self, totals: dict[int, str]) -> None:
        code, spec = self._code, self._spec
        values = self._graph.values(self._inputs(), code)
        for operand, output in zip(self._outputs, self._graph.outputs):
            if not operand.access.summed:
                is_share = spec.mode == "scan_backward" and operand is self._outputs[-1]
                operand.store([values[i] for i in output], adds_to_parent=is_share)
            elif spec.is_scan:
                operand.store([code.let(f"tl.sum(tl.where(live, {values[i]}, 0), 0)") for i in output])
        for i, total in totals.items():
            code.line(f"{total} += tl.where(live, {values[i]}, 0).to({total}.dtype)")
        if spec.is_scan:
            code.line("tl.debug_barrier()")  # the next step reads what other threads of the block stored
