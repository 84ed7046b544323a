"""How a scan's kernel reads what is carried.

A step chooses between its start and what it was handed. The kernel writes the start where the rest is handed, once, so
that no later step chooses. It then reads each value only where it is used, as a large state does not fit in registers.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import NamedTuple

from .._batch.body import Body
from .._graph.graph import READS
from .._graph.opcodes import Opcode
from ._arithmetic import Value
from ._deferred import loaded


class Carried(NamedTuple):
    """Instructions of a kernel's body. A place counts the carried values, through all of their elements."""

    places: dict[int, int]  # of those that only read one
    is_first: int | None  # the test that is true where the starts are taken
    starts: dict[int, int]  # by place


def carried_in(body: Body, varying: set[int]) -> Carried:
    graph, instructions = body.graph, body.graph.instructions
    elements = [(k, element) for k, output in body.carries.items() for element in range(len(output))]
    place_of, later = {element: place for place, element in enumerate(elements)}, graph.depending_on(body.carries)
    places = {i: place_of[x.element] for i, x in enumerate(instructions) if x.opcode in READS and x.element in place_of}
    uses = collections.Counter(i for own in (*(x.args for x in instructions), *graph.outputs) for i in own)
    is_first, starts = None, {}
    for i, x in enumerate(instructions):
        if x.opcode is Opcode.SELECT and x.args[2] in places and uses[x.args[2]] == 1:
            test, start, handed = x.args
            if test not in varying and start not in later and is_first in (None, test):
                is_first, places[i], starts[places[handed]] = test, places[handed], start
    return Carried(places, is_first, starts)


class Values(dict[int, Value]):
    """Each instruction's value. One that is carried, or is in a matrix, is loaded from its place at each use."""

    places: Mapping[int, int] = {}
    load: Callable[[int], Value]

    def carrying(self, places: Mapping[int, int], load: Callable[[int], Value]) -> Values:
        values = Values(self.items())
        values.places, values.load = places, load
        return values

    def unloaded(self, i: int) -> Value:
        return self.load(self.places[i]) if i in self.places else super().__getitem__(i)

    def __getitem__(self, i: int) -> Value:
        return loaded(self.unloaded(i))
