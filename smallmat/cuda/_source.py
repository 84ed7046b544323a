"""Triton source for a spec: the loops, with the computation's body inside them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from .._batch.body import kernel_body
from .._batch.describing import describe
from .._batch.reductions import REDUCTIONS
from .._core.dtypes import POSITION
from .._core.views import View, contiguous_view
from .._graph.graph import READS, Instruction
from .._graph.opcodes import Type
from ._arithmetic import EXPANDED, Writer, named, number
from ._hosted import dtype_as_arguments
from ._operand import OperandCode
from ._schedule import Schedule
from ._spec import BLOCK, Spec

_POINTEES = {"float": "fp", "bfloat": "bf", "int": "i", "uint": "u", "bool": "u8"}


def _parameter_type(dtype: str) -> str:
    kind = dtype.rstrip("0123456789")
    return "i64" if dtype == POSITION else f"*{_POINTEES[kind]}{dtype.removeprefix(kind)}"


class Source(NamedTuple):
    """`text` defines `kernel`, whose parameters and their types are `signature`. Some are `aligned` on 16 bytes."""

    text: str
    signature: dict[str, str]
    aligned: list[str]


def source_of(specs: Sequence[Spec]) -> Source:
    """The kernel of a job, which has one of these specs for each of its launches."""
    parts, program = list(map(_Loops, specs)), "tl.program_id(0).to(tl.int64)"
    if len(parts) == 1:
        signature, aligned, lines = parts[0].signature, parts[0].aligned, [f"    block = {program}", *parts[0].lines]
    else:
        signature, aligned, lines = {}, [], [f"    program = {program}"]
        for k, part in enumerate(parts):
            start, parameter = f"end{k - 1}" if k else 0, re.compile(rf"\b({'|'.join(part.signature)})\b")
            lines += [f"    if (program >= {start}) & (program < end{k}):", f"        block = program - {start}"]
            lines += ["    " + parameter.sub(rf"\1_of{k}", line) for line in part.lines]
            signature |= {f"{name}_of{k}": type for name, type in part.signature.items()} | {f"end{k}": "i64"}
            aligned += [f"{name}_of{k}" for name in part.aligned]
    return Source("\n".join([f"def kernel({', '.join(signature)}):", *lines, ""]), signature, aligned)


def listing(f: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> str:
    """The kernels of a call as text, planned on memory that does not exist."""
    call = describe(f, args, kwargs)
    inputs = [
        np.zeros(view.shape, dtype)
        if k in call.constants and (dtype := dtype_as_arguments(call.computation, k, view.shape, view.dtype))
        else view
        for k, view in enumerate(call.inputs)
    ]
    schedule = Schedule(call.computation, call.real, inputs, call.results, call.sizes, _imagined)
    return "\n\n".join(source_of(job.specs).text for job in schedule.jobs)


def _imagined(values: tuple[float, ...], dtype: str) -> View:
    return contiguous_view((len(values),), dtype)


class _Loops:
    """The `lines` that the program numbered `block` runs."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._code = spec, Writer()
        self._body = kernel_body(spec.step, spec.real, [access.dtype for access in spec.accesses], EXPANDED)
        self._types = [instruction.type for instruction in self._body.graph.instructions]
        reads = [x for x in self._body.graph.instructions if x.opcode in READS]
        self._operands = [
            OperandCode(self._code, spec, k, {x.type for x in reads if x.element[0] == k})
            for k in range(len(spec.accesses))
        ]
        self.signature = {
            f"p{x.k}_{element}": "fp32" if x.is_narrowed else _parameter_type(x.access.dtype).lstrip("*")
            for x in self._operands
            for element in range(x.size * x.access.hosted)
        }
        self.signature |= {f"p{x.k}": _parameter_type(x.access.dtype) for x in self._operands if not x.access.hosted}
        self.aligned = [f"p{x.k}" for x in self._operands if x.access.aligned]
        sizes = ["lanes", "blocks_per_program", "turns", *(f"size{level}" for level in range(len(spec.spaces)))]
        self.signature |= dict.fromkeys(sizes + [name for x in self._operands for name in x.integers()], "i64")
        self._loops()
        self.lines = self._code.lines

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

    def _loops(self) -> None:
        code, mode = self._code, self._spec.mode
        code.line(f"lane = tl.arange(0, {BLOCK})")
        code.line("zero = tl.full((), 0, tl.int64)")
        if "group" in self._spec.spaces:
            code.line(f"blocks = (lanes - 1) // ({BLOCK}{' * blocks_per_program' * (mode == 'sum_lanes')}) + 1")
            self._coordinates("group", "(block // blocks)")
            code.line("block = block % blocks")
        if mode != "sum_lanes":
            self._lanes("block")
        if mode == "map":
            self._record({})
        elif mode.startswith("sum"):
            self._reduce()
        else:
            self._scan()

    @contextmanager
    def _turns(self) -> Iterator[None]:
        code = self._code
        code.line("turn = zero")
        with code.block("while turn < turns"):
            if self._spec.mode == "sum_lanes":
                self._lanes("(block * turns + turn)")
            self._coordinates("turn", "(turns - 1 - turn)" if self._spec.mode == "reverse_scan" else "turn")
            yield
            code.line("turn += 1")

    def _start(self, value: float, type: Type) -> str:
        return self._code.spread(self._code.let(number(value, type)))

    def _reduce(self) -> None:
        code, name, across = self._code, self._spec.step.reduction, self._spec.mode == "sum_lanes"
        summed = {k: output for k, output in self._body.results.items() if self._spec.accesses[k].summed}
        # A lane's share of a block's total is short. A symmetric matrix has each total twice, and keeps it once.
        types = {i: self._types[i] for output in summed.values() for i in output}
        if not (across or self._spec.short_sum):
            types = {i: REDUCTIONS[name].running_type(type) for i, type in types.items()}
        totals = {i: self._start(REDUCTIONS[name].start_for(type), type) for i, type in types.items()}
        with self._turns():
            values = self._record({})
            for i, total in totals.items():
                own = code.let(f"{values[i]}.to({named(types[i])})")
                own = code.only_live(name, types[i], own) if across else own
                code.line(f"{total} = {code.combined(name, types[i], total, own)}")
        totals = {i: code.across_lanes(name, types[i], total) for i, total in totals.items()} if across else totals
        for k, output in summed.items():
            self._operands[k].store([totals[i] for i in output])

    def _scan(self) -> None:
        code, spec, carries = self._code, self._spec, self._body.carries
        carried = {k: {e: self._start(0, self._types[i]) for e, i in enumerate(own)} for k, own in carries.items()}
        # A register holds an instruction's sum over all the turns so far, or else its latest value.
        held = {
            (how, i): REDUCTIONS["sum"].running_type(self._types[i]) if how == "sum" else self._types[i]
            for k, output in self._body.results.items()
            if (how := spec.accesses[k].held)
            for i in output
        }
        registers = {key: self._start(0, type) for key, type in held.items()}
        with self._turns():
            if spec.kept_in:
                own = f"at{spec.spaces.index('turn')}"
                (parent,) = self._operands[spec.step.first_length - 1].load([0], Type.INT64).values()
                # A root reads its own place, and the routine ignores what it finds there.
                code.line(f"parent = tl.where({parent} < 0, {own}, {parent})")
                carried = {
                    k: self._operands[kept].load(
                        range(len(output)), self._types[output[0]], at_parent=spec.mode == "scan"
                    )
                    for (k, output), kept in zip(carries.items(), spec.kept_in)
                }
            values = self._record(carried)
            for k, output in self._body.results.items():
                if spec.accesses[k].summed and not spec.accesses[k].held:
                    self._store_from_lanes(k, [(self._types[i], values[i]) for i in output])
            for (how, i), name in registers.items():
                own = code.spread(values[i])
                code.line(f"{name} = {f'{name} + {own}.to({named(held[how, i])})' if how == 'sum' else own}")
            if spec.kept_in:
                code.line("tl.debug_barrier()")  # the next step reads what other threads of the block stored
            elif carries:
                names = [name for own in carried.values() for name in own.values()]
                following = [code.spread(values[i]) for output in carries.values() for i in output]
                code.line(f"{', '.join(names)} = {', '.join(following)}")
        for k, output in self._body.results.items():
            if how := spec.accesses[k].held:
                self._store_from_lanes(k, [(held[how, i], registers[how, i]) for i in output])

    def _store_from_lanes(self, k: int, values: list[tuple[Type, str]]) -> None:
        """Store each lane's own values, or their sum if that is the result."""
        code, operand = self._code, self._operands[k]
        if operand.access.summed:
            operand.store([code.across_lanes("sum", type, code.only_live("sum", type, x)) for type, x in values])
        else:
            operand.store([x for _, x in values])

    def _record(self, carried: dict[int, dict[int, str]]) -> list[str]:
        """Evaluate the body, and store the results that are not reduced."""
        spec, graph = self._spec, self._body.graph
        loaded: dict[tuple[int, Type], dict[int, str]] = {}

        def rule(instruction: Instruction, args: list[str]) -> str:
            if instruction.opcode not in READS:
                return self._code(instruction, args)
            (k, element), type = instruction.element, instruction.type
            if k not in carried and (k, type) not in loaded:
                self._operands[k].found = args
                loaded[k, type] = self._operands[k].load(graph.reads(k), type)
            return (carried[k] if k in carried else loaded[k, type])[element]

        values = graph.values(None, rule)
        for k, output in self._body.results.items():
            operand, lookup = self._operands[k], spec.step.through[k]
            operand.found = [] if lookup is None else [values[i] for i in self._body.found[lookup]]
            if not (operand.access.summed or operand.access.held):
                operand.store([values[i] for i in output], adds_to_parent=spec.mode != "scan" and k in spec.kept_in)
        return values
