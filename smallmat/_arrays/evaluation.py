"""Evaluating a computation's body with an axis for each loop, along which its values broadcast.

No size is spelt out where that can be helped, so that a traced program runs at other sizes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from .._batch.body import array_body
from .._batch.computation import Computation, Labels, Result, Supplied
from .._batch.reductions import REDUCTIONS
from .._batch.scan import Scan
from .._core.dtypes import POSITION, working
from .._graph import rows as by_rows
from .._graph.graph import READS, Instruction, Loop, MatrixOperation
from .._graph.opcodes import Opcode, Type
from .library import Array, Arrays, Library

_Step: TypeAlias = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]


def _dtype_of(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


class Evaluation:
    def __init__(self, library: Library, computation: Computation, dtype: str, inputs: Sequence[Array]) -> None:
        self._library, self._computation, self._rank = library, computation, computation.rank
        self._sizes = computation.sizes([x.shape for x in inputs])
        self._operands = [*inputs, *map(self._supplied, computation.parameters)]
        step, dtypes = computation.step, (*map(_dtype_of, inputs), *[POSITION] * len(computation.parameters))
        self._body = array_body(step.routine, step, Type(working(dtype)), dtypes, library.is_differentiated)
        self._records: dict[tuple[int, Type], Arrays] = {}
        own = zip(self._operands, computation.operands, step.through)
        shapes = [self._aligned(x, labels).shape[: self._ndim(labels)] for x, labels, lookup in own if lookup is None]
        self._batch = tuple(library.xp.broadcast_shapes((1,) * self._rank, *shapes))

    def _supplied(self, supplied: Supplied) -> Array:
        if isinstance(supplied.source, tuple):
            return self._library.constant(table := supplied.array(()), table.dtype.name)
        assert supplied.label is not None
        length = self._sizes[supplied.label]
        if supplied.source == "length":
            return self._library.constant(0, "int64") + length
        return self._library.arange(length) - int(supplied.source == "previous")

    def _ndim(self, labels: Labels) -> int:
        """How many batch axes an operand has once it is aligned."""
        return self._rank - min((label for label in labels if label is not None), default=self._rank)

    def _aligned(self, array: Array, labels: Labels) -> Array:
        for axis in reversed([axis for axis, label in enumerate(labels) if label is None]):
            array = self._library.xp.squeeze(array, axis)
        for axis, label in enumerate(range(self._rank - self._ndim(labels), self._rank)):
            array = array if label in labels else self._library.unsqueeze(array, axis)
        return array

    def _places(self, labels: Labels, position: Array) -> tuple[Array, ...]:
        """An index for each batch axis of an operand that a lookup reaches."""
        return tuple(
            position
            if label is not None and label >= self._rank
            else self._aligned(self._library.arange(1 if label is None else self._sizes[label]), (label,))
            for label in labels
        )

    def _gathered(self, array: Array, places: Sequence[Array]) -> Array:
        """torch reads the value of an index that has no axes, which waits for a device and cannot be exported."""
        found = array[tuple(x if x.ndim else self._library.unsqueeze(x, 0) for x in places)]
        return found if any(x.ndim for x in places) else self._library.xp.squeeze(found, 0)

    def _elements(self, array: Array, ndim: int) -> Arrays:
        rows = self._library.unbind(array, array.ndim - ndim) if ndim else ()
        return [x for row in rows for x in self._elements(row, ndim - 1)] if ndim else [array]

    def _read(self, instruction: Instruction, args: Arrays) -> Array:
        (k, element), type, computation = instruction.element, instruction.type, self._computation
        if (k, type) not in self._records:
            array, labels = self._operands[k], computation.operands[k]
            if args:
                axis = labels.index(self._rank + (computation.step.through[k] or 0))
                if array.shape[axis] == 0:  # absent records are read from position 0
                    array = self._library.unsqueeze(array.sum(axis), axis)
            array = self._gathered(array, self._places(labels, args[0])) if args else self._aligned(array, labels)
            self._records[k, type] = self._elements(self._library.cast(array, type.value), len(computation.records[k]))
        return self._records[k, type][element]

    def _rule(self, instruction: Instruction, args: Arrays) -> Array:
        opcode, library = instruction.opcode, self._library
        if opcode in (Opcode.CONST, Opcode.FLAG):
            return library.constant(instruction.value, instruction.type.value)
        if opcode is Opcode.CAST:
            return library.cast(args[0], instruction.type.value)
        if opcode is Opcode.LOOP:
            return self._loop(instruction.loop, args)
        if opcode is Opcode.MATRIX:
            return self._matrix(instruction.matrix, args)
        return args[0][instruction.item] if opcode is Opcode.ITEM else library.rules[opcode](*args)

    def _matrix(self, operation: MatrixOperation, args: Arrays) -> Arrays:
        """The libraries' own products may round to fewer bits, and their solves raise, or cannot be exported."""
        library, (kind, height, inner, width) = self._library, operation
        shape, first = library.xp.broadcast_shapes(*(x.shape for x in args)), args[: height * inner]

        def stacked(rows: Iterable[Arrays]) -> Arrays:
            return [library.xp.stack([library.expand(x, shape) for x in row]) for row in rows if row]

        b = stacked(args[len(first) + k * width :][:width] for k in range(inner))
        if kind == "product":
            found = by_rows.product(stacked(first[k::inner] for k in range(inner)), b)
            return [x for row in library.unbind(found, 0) for x in library.unbind(row, 0)]
        a = stacked(first[k * inner :][:inner] for k in range(height))
        done = by_rows.Elimination(kind, a, b, library.xp.where, by_rows.by_dividing)
        sign = library.cast(done.sign, _dtype_of(a[0]))
        return [*(x for row in (*done.substituted(), *done.upper) for x in library.unbind(row, 0)), sign]

    def _loop(self, loop: Loop, args: Arrays) -> Arrays:
        library, size, select = self._library, len(loop.body.outputs[0]), self._library.rules[Opcode.SELECT]
        shape = library.xp.broadcast_shapes(*(x.shape for x in args))

        def step(done: Array, state: Arrays) -> tuple[Array, Arrays]:
            given = state + args[size:]
            if library.is_differentiated:  # the steps after a record is done may give NaN
                given = [select(done, library.rules[Opcode.STOP](x), x) for x in given]
            following, (finished,) = loop.body.evaluate([given[:size], given[size:]], self._rule)
            return done | finished, [select(done, old, new) for old, new in zip(state, following)]

        done, *start = (library.expand(x, shape) for x in [library.constant(False, "bool"), *args[:size]])
        return library.repeat(step, done, start, loop.limit)

    def _values(
        self, positions: Iterable[int], known: Mapping[int, Array], carried: Mapping[int, Arrays]
    ) -> dict[int, Array]:
        values = dict(known)
        for i in positions:
            instruction = self._body.graph.instructions[i]
            args = [values[arg] for arg in instruction.args]
            if instruction.opcode not in READS:
                values[i] = self._rule(instruction, args)
            else:
                k, element = instruction.element
                values[i] = carried[k][element] if k in carried else self._read(instruction, args)
        return values

    def _scanned(self, scan: Scan, known: dict[int, Array], varying: list[int]) -> dict[int, Array]:
        """The results' values, given all that does not depend on what is carried."""
        library, body, batch = self._library, self._body, self._batch[: scan.label] + self._batch[scan.label + 1 :]
        handed = [i for output in body.carries.values() for i in output]
        wanted = list(dict.fromkeys(i for output in body.results.values() for i in output))
        used = {*handed, *wanted, *(arg for i in varying for arg in body.graph.instructions[i].args)}
        moving = [i for i in sorted(used & known.keys()) if known[i].ndim]
        parents = self._aligned(self._operands[scan.step.first_length - 1], (scan.label,))
        rows = [
            library.move_axis(library.expand(x, self._batch), scan.label, 0) for x in [*map(known.get, moving), parents]
        ]

        def step(carried: Arrays, row: Arrays) -> tuple[Arrays, Arrays]:
            given = iter(carried)
            by_operand = {k: [next(given) for _ in output] for k, output in body.carries.items()}
            values = self._values(varying, known | dict(zip(moving, row)), by_operand)
            return [library.expand(values[i], batch) for i in handed], [
                library.expand(values[i], batch) for i in wanted
            ]

        start = [library.expand(library.constant(0, body.graph.instructions[i].type.value), batch) for i in handed]
        if scan.parents is None:
            rows[-1], _ = library.length_of(rows[-1], 0)
            found = library.scan(step, start, rows, scan.reverse)
        else:
            found = self._over_tree(step, start, rows, scan)
        return known | {i: library.move_axis(x, 0, scan.label) for i, x in zip(wanted, found)}

    def _over_tree(self, step: _Step, start: Arrays, rows: Arrays, scan: Scan) -> Arrays:
        given, parents = list(zip(*(self._library.unbind(x, 0) for x in rows))), list(enumerate(scan.parents or ()))
        waiting, found = dict[int, Arrays](), dict[int, Arrays]()
        for position, parent in parents[::-1] if scan.reverse else parents:
            handed, found[position] = step(
                waiting.get(position if scan.reverse else parent, start), list(given[position])
            )
            if scan.reverse:
                waiting[parent] = [a + b for a, b in zip(waiting.get(parent, start), handed)]
            else:
                waiting[position] = handed
        return [self._library.xp.stack(own) for own in zip(*(found[position] for position, _ in parents))]

    def reduced(self, k: int, each: Array, values: Mapping[int, Array] | None = None) -> Array:
        """Result k, from its record at every position of the loops."""
        library, computation, labels = self._library, self._computation, self._computation.results[k].labels
        lookup = computation.lookup_of(labels)
        if lookup is None:
            along = tuple(label for label in range(self._rank) if label not in labels)
            if isinstance(computation, Scan) and computation.last:
                each = each[(*[slice(None)] * computation.label, -1)]
            elif along:
                total = getattr(library.xp, REDUCTIONS[computation.reduction].in_libraries)(each, along)
                if computation.reduction != "sum" and computation.routine.outputs[k].type.is_float:
                    # ONNX Runtime's least and greatest pass over NaN.
                    total = total + library.xp.sum(library.xp.where(each != each, each, 0), along)
                each = total
            return functools.reduce(library.unsqueeze, [axis for axis, x in enumerate(labels) if x is None], each)
        position = self._body.found[lookup].position
        values = self._values(range(position + 1), {}, {}) if values is None else values
        shape, record = [1 if label is None else self._sizes[label] for label in labels], each.shape[self._rank :]
        flat = sum(x * math.prod(shape[axis + 1 :]) for axis, x in enumerate(self._places(labels, values[position])))
        rows = math.prod(shape)
        total = library.add_at(max(rows, 1), library.expand(flat, self._batch).reshape(-1), each.reshape((-1, *record)))
        return (total if rows else total[:0]).reshape((*shape, *record))

    def results(self) -> Arrays:
        library, computation, graph = self._library, self._computation, self._body.graph
        varying = graph.depending_on(self._body.carries)
        values = self._values((i for i in range(len(graph.instructions)) if i not in varying), {}, {})
        if isinstance(computation, Scan):
            values = self._scanned(computation, values, sorted(varying))
        found = []
        for k, (output, (shape, _)) in enumerate(zip(self._body.results.values(), computation.routine.outputs)):
            each = library.xp.stack([library.expand(values[i], self._batch) for i in output], -1)
            found.append(self.reduced(k, each.reshape((*self._batch, *shape)), values))
        return found


def _doubled(library: Library, scan: Scan, dtype: str, inputs: Sequence[Array]) -> Arrays:
    """At each round, every position takes in the product of as many ancestors again."""
    assert scan.doubling is not None
    every = tuple(range(scan.rank))
    own = Computation(scan.doubling[0], scan.rank, scan.inputs, (Result(every),), scan.lookups, scan.supplied[:-1])
    joining = Computation(scan.doubling[1], scan.rank, (every, every), (Result(every),))
    links, length = library.length_of(Evaluation(library, own, dtype, inputs).results()[0], scan.label)
    ancestors = scan.parent_of(length)
    while (ancestors >= 0).any():
        index = library.constant(ancestors.clip(0), "int64")
        (joined,) = Evaluation(library, joining, dtype, [links[(*[slice(None)] * scan.label, index)], links]).results()
        has_one = library.constant((ancestors >= 0).reshape(-1, *[1] * (links.ndim - scan.label - 1)), "bool")
        links, ancestors = library.xp.where(has_one, joined, links), np.where(ancestors >= 0, ancestors[ancestors], -1)
    return [links]


def run(library: Library, computation: Computation, dtype: str, inputs: Sequence[Array]) -> Arrays:
    dtypes = computation.result_dtypes(dtype, list(map(_dtype_of, inputs)))
    sizes = computation.sizes([x.shape for x in inputs])
    if isinstance(computation, Scan) and computation.doubling:
        found = _doubled(library, computation, dtype, inputs)
    elif isinstance(computation, Scan) and sizes[computation.label] == 0:
        found = [library.expand(library.constant(0, "bool"), shape) for shape in computation.result_shapes(sizes)]
    else:
        found = Evaluation(library, computation, dtype, inputs).results()
    return list(map(library.cast, found, dtypes))
