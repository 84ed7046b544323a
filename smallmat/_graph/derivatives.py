"""Reverse-mode derivatives of a graph.

The unused arm of a select often holds inf or NaN, and zero times that is NaN. So each value carries the
condition under which it reaches an output, and a gradient is masked wherever it leaves that condition.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .graph import Graph, record
from .nodes import BOOLEAN_KINDS, Node, build, lift, number, select

# An OR of ANDs of (test, wanted value). A test is an instruction's position or, if negative, a named condition.
Condition = frozenset[frozenset[tuple[int, bool]]]
_ALWAYS: Condition = frozenset({frozenset()})
_MOST_TERMS = 6


def _either(conditions: Iterable[Condition]) -> Condition:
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


class _Liveness:
    """Under which condition each differentiable value matters."""

    def __init__(self, graph: Graph, values: list[Node], wrt: Collection[int], roots: Iterable[int]) -> None:
        self._graph, self._values = graph, values
        self._masks: dict[Condition, Node] = {}
        self._names: dict[Condition, int] = {}
        self.active: set[int] = set()
        for i, (kind, args, detail) in enumerate(graph.instructions):
            passes_on = kind not in BOOLEAN_KINDS and kind not in ("stop", "loop") and self.active.intersection(args)
            if passes_on or (kind == "input" and detail[0] in wrt):
                self.active.add(i)

        uses: dict[int, set[Condition]] = defaultdict(set, {root: {_ALWAYS} for root in roots if root in self.active})
        self.of: dict[int, Condition] = {}
        for i in reversed(range(len(graph.instructions))):
            if i in uses:
                self.of[i] = _ALWAYS if graph.instructions[i].kind == "input" else self._short(uses[i])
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

    def edges(self, i: int) -> Iterable[tuple[int, int, Condition]]:
        kind, args, _ = self._graph.instructions[i]
        for k, arg in enumerate(args):
            if arg not in self.active:
                continue
            if kind == "select" and self._graph.instructions[args[0]].kind != "single":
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


def _partial(kind: str, k: int, g: Node, args: list[Node], y: Node) -> Node:
    """The share of the gradient `g` of `y = kind(*args)` that goes to argument `k`."""
    x = args[0]
    match kind:
        case "add":
            return g
        case "select":
            return select(x, *((g, 0) if k == 1 else (0, g))) if x.kind == "single" else g
        case "sub":
            return -g if k else g
        case "neg":
            return -g
        case "mul":
            return g * args[1 - k]
        case "div":
            return -(g / args[1]) * y if k else g / args[1]
        case "abs":
            return select(x > 0, g, select(x < 0, -g, 0))
        case "sqrt":
            return g * (0.5 / y)
        case "sin":
            return g * build("cos", x)
        case "cos":
            return -(g * build("sin", x))
        case "exp":
            return g * y
        case "log":
            return g / x
        case "series":
            return g * build("series", x, detail=tuple(tuple(n * c for n, c in enumerate(cs))[1:] for cs in y.detail))
        case "atan2":
            squared = x * x + args[1] * args[1]
            return select(squared == 0, 0, g / squared * (-x if k else args[1]))
    raise NotImplementedError(f"no derivative rule for {kind}")


def pull_back(
    graph: Graph, values: list[Node], cotangents: Iterable[tuple[int, Any]], wrt: Collection[int]
) -> dict[tuple[int, int], Node]:
    """The gradient of each (operand, element), given the graph's `values` and (instruction, cotangent) pairs."""
    seeds = [(i, number(g)) for i, g in cotangents]
    seeds = [(i, g) for i, g in seeds if not (g.kind == "const" and g.detail == 0)]
    live = _Liveness(graph, values, wrt, [i for i, _ in seeds])
    shares: dict[int, dict[Condition, Node]] = defaultdict(dict)

    def contribute(i: int, condition: Condition, share: Node) -> None:
        shares[i][condition] = shares[i].get(condition, 0) + share

    for i, g in seeds:
        contribute(i, _ALWAYS, g)
    gradients: dict[tuple[int, int], Node] = defaultdict(lambda: number(0))
    for i, own in live.of.items():
        kind, args, detail = graph.instructions[i]
        g = number(sum(s if c == own else select(live.mask(c), s, 0) for c, s in shares[i].items()))
        if kind == "input":
            gradients[detail] = g
        for k, arg, condition in live.edges(i):
            contribute(arg, condition, _partial(kind, k, g, [values[a] for a in args], values[i]))
    return gradients


def with_gates(graph: Graph, inputs: Sequence[Sequence[Node]]) -> list[list[Node]]:
    """The graph's outputs, with `gate(condition, x)` nodes that let another autodiff mask as `pull_back` does."""
    ungated = graph.values(inputs, record)  # a condition may depend on the very values that it masks
    live = _Liveness(graph, ungated, range(len(inputs)), [i for output in graph.outputs for i in output])
    values = list(ungated)
    for i in sorted(live.of):
        instruction = graph.instructions[i]
        args = [values[arg] for arg in instruction.args]
        for k, arg, condition in live.edges(i):
            masks_itself = instruction.kind == "select" and live.of[i] == _ALWAYS
            if condition != live.of[arg] and not masks_itself:
                args[k] = Node("gate", (live.mask(condition), args[k]))
        if instruction.kind != "input":
            values[i] = record(instruction, args)
    return [[values[i] for i in output] for output in graph.outputs]
