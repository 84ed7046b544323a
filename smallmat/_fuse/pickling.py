"""Fused functions as plain data, for pickles.

Format 2 adds operations to format 1. Format 3 gives each value a type, and holds a trace for each kind of array and
each set of options, with the tensors of modules.
"""

from __future__ import annotations

import contextlib
import inspect
import pickle
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

from .._core.dtypes import FLOATS
from .._core.live import Live
from .._core.records import Dims, Pattern, Record
from .._dispatch.signature import option_key
from .._graph.graph import Derivative, Graph, Instruction, Loop, replay
from .._graph.nodes import Node, build
from .._graph.opcodes import Gives, Opcode, Type
from .._graph.routines import Output, Routine
from .._graph.session import Arrays, Assumption, Place
from .._graph.zeros import Zeros
from .constants import StoredConstant
from .definition import CONDITION, Definition, traced_shape
from .modules import Hidden, ModuleTensors
from .results import ARRAY, Nesting, Trace, flat
from .source import Default, Source, with_hashable_default

PICKLE_FORMAT = 3
_WITH_GRAPHS = {Opcode.LOOP: Loop, Opcode.RULED: Derivative}  # each holds a graph, a count, and perhaps another graph

_Steps: TypeAlias = list[tuple[object, ...]]
_Outputs: TypeAlias = tuple[tuple[int, ...], ...]
_Group: TypeAlias = Literal["se2", "sim3"] | None
_Record: TypeAlias = tuple[tuple[Pattern, ...], bool, _Group, str]


def graph_as_data(graph: Graph) -> tuple[_Steps, _Outputs]:
    steps: _Steps = []
    for opcode, args, detail, type in graph.instructions:
        stored: object = detail
        if isinstance(detail, Loop | Derivative):
            stored = tuple(graph_as_data(x) if isinstance(x, Graph) else x for x in detail)
        steps.append((opcode.value, args, stored, type.value))
    return steps, graph.outputs


def graph_from_data(steps: list[tuple], outputs: _Outputs) -> Graph:
    """A step with no type is from a format in which every number is `REAL`, and a loop has no derivative."""
    instructions = []
    for name, args, detail, *typed in steps:
        opcode = Opcode(name)
        if opcode in _WITH_GRAPHS:
            detail = _WITH_GRAPHS[opcode](*(graph_from_data(*x) if isinstance(x, tuple) else x for x in detail))
        type = Type(*typed) if typed else Type.BOOL if opcode.gives is Gives.BOOLEAN else Type.REAL
        instructions.append(Instruction(opcode, args, detail, type))
    graph = Graph(instructions, outputs)
    return graph if all(len(step) > 3 for step in steps) else graph.rewrite(_with_loops_held)


def _with_loops_held(instruction: Instruction, args: list[Node]) -> Node:
    return replay(instruction, [build(Opcode.STOP, x) for x in args] if instruction.opcode is Opcode.LOOP else args)


class _StoredTrace(TypedDict):
    graph: tuple[_Steps, _Outputs]
    inputs: list[tuple[Dims, str]]
    outputs: list[tuple[Dims, str]]
    zeros: list[tuple]
    nesting: tuple
    dtypes: tuple[str | None, ...]
    links: tuple[tuple[int, ...], ...]
    uses: list[tuple[int, str, str]]  # each is a position in "options", a library, and a dtype or "" for any


class Stored(TypedDict, total=False):
    name: str
    parameters: list[tuple[str, str, tuple[object, ...]]]  # each has its kind, and its default if there is one

    # Formats 1 and 2 have one trace. Format 1 lacks the groups.
    graph: tuple[_Steps, _Outputs]
    inputs: list[tuple[tuple[Pattern, ...], bool]]
    outputs: list[tuple[Dims, bool, bool]]
    groups: list[_Group]

    # Format 3.
    records: dict[str, _Record]
    results: list[_Record | None]
    tensors: list[tuple[str, str, _Record, Mapping[Hashable, object], Hashable]]
    options: list[dict[str, object]]  # an option that is left out has a default that cannot be hashed
    traces: list[_StoredTrace]
    constants: list[StoredConstant]
    assumptions: dict[Assumption, list[tuple[str, int]]]
    place: tuple[str, int]
    keeps_dtypes: bool
    function: tuple[bytes, bool] | None  # the pickle of its name, and whether it is batched, for other options


def _record_as_data(record: Record) -> _Record:
    kind = "bool" if record.hint == CONDITION.hint else "int" if record.dtype is int else "float"
    return record.shapes, record.rigid, record.group, kind


def _record_from_data(shapes: tuple[Pattern, ...], rigid: bool, group: _Group, kind: str) -> Record:
    hint = CONDITION.hint * (kind == "bool")
    return Record(*shapes, rigid=rigid, group=group, dtype=int if kind == "int" else None, hint=hint)


def _trace_every_kind(source: Source) -> None:
    """The process that loads the pickle may not have the function. A kind that it does not run on is left out."""
    for options in list(source.values.values()):
        for library in ("numpy", "torch")[: 1 + ("torch" in sys.modules)]:
            for dtype in FLOATS:
                with contextlib.suppress(TypeError, ValueError, RuntimeError, AssertionError):
                    source.trace(options, Arrays(library, dtype))


def _traces_as_data(source: Source) -> list[_StoredTrace]:
    stored: dict[Hashable, _StoredTrace] = {}
    for (key, library, dtype), (routine, nesting, dtypes, *_, links) in source.traces.items():
        if (meaning := (routine.key, nesting, dtypes, links)) not in stored:
            stored[meaning] = _StoredTrace(
                graph=graph_as_data(routine.graph),
                inputs=[(shape, type.value) for shape, type in zip(routine.inputs, routine.types)],
                outputs=[(shape, type.value) for shape, type in routine.outputs],
                zeros=list(map(tuple, routine.zeros)),
                nesting=nesting.as_data(),
                dtypes=dtypes,
                links=links,
                uses=[],
            )
        stored[meaning]["uses"].append((list(source.values).index(key), library, dtype))
    return list(stored.values())


def _routine_from_data(name: str, x: _StoredTrace) -> Routine:
    shapes, types = [shape for shape, _ in x["inputs"]], [Type(type) for _, type in x["inputs"]]
    outputs, zeros = [Output(shape, Type(type)) for shape, type in x["outputs"]], [Zeros(*z) for z in x["zeros"]]
    return Routine(name, graph_from_data(*x["graph"]), shapes, outputs, types, zeros)


def _named_function(definition: Definition | None) -> tuple[bytes, bool] | None:
    if definition is not None and definition.options and inspect.isfunction(definition.f):
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            return pickle.dumps(definition.f), definition.batched
    return None


def as_data(
    source: Source, signature: inspect.Signature, records: Mapping[str, Record], results: Sequence[Record | None]
) -> Stored:
    """A module's dictionaries are stored themselves, so a function that is copied with its module follows the copy."""
    source.verify()
    if source.definition is not None:
        _trace_every_kind(source)
    parameters = signature.parameters.values()
    defaults = [() if p.default is p.empty else (Default.unwrap(p.default),) for p in parameters]
    return Stored(
        name=source.name,
        parameters=[(p.name, p.kind.name, default) for p, default in zip(parameters, defaults)],
        records={name: _record_as_data(record) for name, record in records.items()},
        results=[None if record is None else _record_as_data(record) for record in results],
        tensors=[(k, x.title, _record_as_data(x.record), *x.place) for k, x in source.tensors.items()],
        options=[{k: x for k, x in values.items() if not isinstance(x, Default)} for values in source.values.values()],
        traces=_traces_as_data(source),
        constants=source.constants.as_data(),
        assumptions={key: [(x.file, x.line) for x in places] for key, places in source.assumptions.items()},
        place=(source.place.file, source.place.line),
        keeps_dtypes=source.keeps_dtypes,
        function=_named_function(source.definition),
    )


def _as_format_3(stored: Stored) -> Stored:
    count = len(stored["inputs"])
    groups = stored.get("groups") or [None] * (count + len(stored["outputs"]))
    inputs = [(shapes, rigid, group, "float") for (shapes, rigid), group in zip(stored["inputs"], groups)]
    trace = _StoredTrace(
        graph=stored["graph"],
        inputs=[(traced_shape(_record_from_data(*record)), "real") for record in inputs],
        outputs=[(shape, "bool" if boolean else "real") for shape, boolean, _ in stored["outputs"]],
        zeros=[],
        nesting=(flat(len(stored["outputs"])) if len(stored["outputs"]) > 1 else ARRAY).as_data(),
        dtypes=(None,) * len(stored["outputs"]),
        links=(),
        uses=[(0, "numpy", "")],
    )
    return Stored(
        name=stored["name"],
        parameters=stored["parameters"],
        records={name: record for (name, _, _), record in zip(stored["parameters"], inputs)},
        results=[((x[0],), x[2], group, "float") for x, group in zip(stored["outputs"], groups[count:])],
        tensors=[],
        options=[{}],
        traces=[trace],
        function=None,
    )


def from_data(stored: Stored) -> tuple[Source, inspect.Signature, dict[str, Record], list[Record | None]]:
    stored = stored if "traces" in stored else _as_format_3(stored)
    records = {name: _record_from_data(*record) for name, record in stored["records"].items()}
    kinds, tensors = inspect.Parameter, ModuleTensors()
    parameters = [
        kinds(x, getattr(kinds, kind), default=(*own, kinds.empty)[0]) for x, kind, own in stored["parameters"]
    ]
    signature = inspect.Signature([p if p.name in records else with_hashable_default(p) for p in parameters])
    for name, title, record, holder, key in stored["tensors"]:
        tensors[name] = Hidden(title, _record_from_data(*record), Live(holder, key))
    source = Source(stored["name"], None, tensors)
    source.constants.stored, source.keeps_dtypes = stored.get("constants", ()), stored.get("keeps_dtypes", False)
    source.assumptions = {key: [Place(*x) for x in places] for key, places in stored.get("assumptions", {}).items()}
    source.place = Place(*stored.get("place", source.place))
    if (named := stored["function"]) and not tensors:
        with contextlib.suppress(ImportError, AttributeError):
            source.definition = Definition(pickle.loads(named[0]), records, named[1], None)
    options = [
        {p.name: x.get(p.name, p.default) for p in signature.parameters.values() if p.name not in records}
        for x in stored["options"]
    ]
    keys = [option_key(tuple(values.values())) for values in options]
    source.values = dict(zip(keys, options))
    for x in stored["traces"]:
        routine, nesting = _routine_from_data(stored["name"], x), Nesting.from_data(*x["nesting"])
        for k, library, dtype in x["uses"]:
            trace = Trace(routine, nesting, x["dtypes"], library, not dtype, x.get("links", ()))
            source.traces[keys[k], library, dtype] = trace
    return source, signature, records, [record and _record_from_data(*record) for record in stored["results"]]
