"""Under which condition each value of a graph matters to its outputs.

The unused arm of a select often holds inf or NaN, and zero times that is NaN. So a gradient must be masked wherever
it leaves the condition under which its value was used.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from .graph import READS, Element, Graph
from .nodes import Node, lift
from .opcodes import Gives, Opcode

# An OR of ANDs of (test, wanted value). A test is an instruction's position or, if negative, a named condition.
Condition = frozenset[frozenset[tuple[int, bool]]]
ALWAYS: Condition = frozenset({frozenset()})
_MOST_TERMS = 6


def _either(conditions: Collection[Condition]) -> Condition:
    if ALWAYS in conditions:
        return ALWAYS
    terms = {term for condition in conditions for term in condition}
    while True:
        merged = {
            term - {(test, wanted)}
            for term in terms
            for test, wanted in term
            if any(other <= term - {(test, wanted)} | {(test, not wanted)} for other in terms)
        }
        if not merged:
            break
        terms = {term for term in terms | merged if not any(other < term for other in terms | merged)}
    return frozenset(term for term in terms if not any(other < term for other in terms))


def active_in(graph: Graph, wrt: Collection[int | Element]) -> set[int]:
    """The instructions that have a derivative with respect to these operands or elements."""
    active: set[int] = set()
    for i, instruction in enumerate(graph.instructions):
        opcode, args, _, type = instruction
        if opcode in READS:
            is_moved = instruction.element[0] in wrt or instruction.element in wrt
        else:
            is_moved = opcode.gives in (Gives.NUMBER, Gives.SEVERAL) and not active.isdisjoint(args)
        if is_moved and type.is_float:
            active.add(i)
    return active


def reaching(graph: Graph, active: Collection[int], roots: Iterable[int]) -> list[int]:
    """The active instructions whose derivatives reach the roots, in order."""
    found = {root for root in roots if root in active}
    for i in reversed(range(len(graph.instructions))):
        if i in found:
            found.update(arg for arg in graph.instructions[i].args if arg in active)
    return sorted(found)


def closed(start: Iterable[int], following: Callable[[set[int]], Iterable[int]]) -> list[int]:
    """The least set that holds `start` and whatever follows from it."""
    found = set(start)
    while more := set(following(found)) - found:
        found |= more
    return sorted(found)


class Liveness:
    """`of` has the condition of each active value that reaches the `roots`, from the last instruction to the first."""

    def __init__(self, graph: Graph, values: list[Node], wrt: Collection[int], roots: Iterable[int]) -> None:
        self._graph, self._values, self._active = graph, values, active_in(graph, wrt)
        self._masks: dict[Condition, Node] = {}
        self._names: dict[Condition, int] = {}
        uses: dict[int, set[Condition]] = defaultdict(set, {root: {ALWAYS} for root in roots if root in self._active})
        self.of: dict[int, Condition] = {}
        for i in reversed(range(len(graph.instructions))):
            if i in uses:
                self.of[i] = ALWAYS if graph.instructions[i].opcode in READS else self._short(uses[i])
                for _, arg, condition in self.edges(i):
                    uses[arg].add(condition)

    def _short(self, uses: set[Condition]) -> Condition:
        """Their OR. A long one becomes a single test, so that conditions stay cheap to combine."""
        condition = _either(uses)
        if len(condition) <= _MOST_TERMS:
            return condition
        self.mask(condition)  # now, so that naming never recurses deeply
        name = self._names.setdefault(condition, -1 - len(self._names))
        return frozenset({frozenset({(name, True)})})

    def edges(self, i: int) -> Iterator[tuple[int, int, Condition]]:
        """For each active argument of an instruction: its place, its position, and when this use of it matters."""
        opcode, args, *_ = self._graph.instructions[i]
        for k, arg in enumerate(args):
            if arg not in self._active:
                continue
            if opcode is Opcode.SELECT and self._graph.instructions[args[0]].opcode is not Opcode.SINGLE:
                yield k, arg, frozenset(term | {(args[0], k == 1)} for term in self.of[i])
            else:
                yield k, arg, self.of[i]

    def mask(self, condition: Condition) -> Node:
        if condition not in self._masks:
            terms = [
                functools.reduce(operator.and_, map(self._literal, t), lift(True))
                for t in sorted(map(sorted, condition))
            ]
            self._masks[condition] = functools.reduce(operator.or_, terms, lift(False))
        return self._masks[condition]

    def _literal(self, literal: tuple[int, bool]) -> Node:
        test, wanted = literal
        node = self._values[test] if test >= 0 else self._masks[list(self._names)[-1 - test]]
        return node if wanted else ~node
