"""Derivatives of a graph, in reverse and in forward mode, from one table of rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from .graph import Graph, Instruction, Tangents, items, replay
from .liveness import ALWAYS, Condition, Liveness, active_in
from .nodes import Node, Real, build, number, select
from .opcodes import Opcode

Element = tuple[int, int]  # (operand, position in its record)


def _signed_like(g: Node, x: Node) -> Node:
    return select(x > 0, g, select(x < 0, -g, 0))


def _series(g: Node, y: Node, x: Node) -> Node:
    return g * build(Opcode.SERIES, x, detail=tuple(tuple(n * c for n, c in enumerate(cs))[1:] for cs in y.detail))


def _over_squares(g: Node, a: Node, b: Node, factor: Node) -> Node:
    squared = a * a + b * b
    return select(squared == 0, 0, g / squared * factor)


PARTIALS: dict[Opcode, tuple[Callable[..., Real], ...]] = {
    Opcode.ADD: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    Opcode.SUB: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    Opcode.MUL: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    Opcode.DIV: (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    Opcode.FMOD: (lambda g, y, a, b: g, lambda g, y, a, b: g * build(Opcode.FLOOR, (y - a) / b + 0.5)),
    Opcode.NEG: (lambda g, y, x: -g,),
    Opcode.ABS: (lambda g, y, x: _signed_like(g, x),),
    Opcode.SQRT: (lambda g, y, x: g * (0.5 / y),),
    Opcode.SIN: (lambda g, y, x: g * build(Opcode.COS, x),),
    Opcode.COS: (lambda g, y, x: -(g * build(Opcode.SIN, x)),),
    Opcode.ATAN2: (lambda g, y, a, b: _over_squares(g, a, b, b), lambda g, y, a, b: _over_squares(g, a, b, -a)),
    Opcode.EXP: (lambda g, y, x: g * y,),
    Opcode.LOG: (lambda g, y, x: g / x,),
    Opcode.SERIES: (_series,),
    Opcode.COPYSIGN: (lambda g, y, a, b: _signed_like(_signed_like(g, a), y), lambda g, y, a, b: 0),
}
"""For each argument of `y = opcode(*args)`: `g` times the derivative by it, from `(g, y, *args)`."""


def _operands_of(ruled: Node) -> list[Sequence[Node]]:
    """(x, y) for a node's rule. This y is the node's own result, so that it can be differentiated again."""
    inputs = ruled.detail.inputs
    return [ruled.args[:inputs], items(ruled, len(ruled.args) - inputs)]


def _shares(instruction: Instruction, y: Node, args: list[Node], g: Mapping[int, Node]) -> Callable[[int], Real]:
    """The share of each argument, given the cotangent of each item of `y`, where a plain number is its own item 0."""
    opcode, _, detail = instruction
    if opcode is Opcode.RULED:
        values = detail.body.values([*_operands_of(y), [number(0)] * detail.inputs], replay)
        shares = pull_back(detail.body, values, [(detail.body.outputs[0][k], x) for k, x in g.items()], [2])
        return lambda k: shares[2, k]
    if opcode is Opcode.SELECT and args[0].opcode is Opcode.SINGLE:
        return lambda k: select(args[0], *((g[0], 0) if k == 1 else (0, g[0])))
    if opcode is Opcode.SELECT or opcode is Opcode.ITEM:
        return lambda k: g[0]
    return lambda k: PARTIALS[opcode][k](g[0], y, *args)


def pull_back(
    graph: Graph, values: list[Node], cotangents: Iterable[tuple[int, Real]], wrt: Collection[int]
) -> dict[Element, Node]:
    """The gradient of each element of the operands `wrt`, given `values` and (instruction, cotangent) pairs."""
    seeds = [(i, g) for i, given in cotangents if not (g := number(given)).equals(0)]
    live = Liveness(graph, values, wrt, [i for i, _ in seeds])
    received: dict[int, dict[tuple[int, Condition], Real]] = defaultdict(dict)

    def contribute(i: int, item: int, condition: Condition, share: Real) -> None:
        received[i][item, condition] = received[i].get((item, condition), 0) + share

    for i, g in seeds:
        contribute(i, 0, ALWAYS, g)
    gradients: dict[Element, Node] = defaultdict(lambda: number(0))
    for i, own in live.of.items():
        opcode, args, detail = instruction = graph.instructions[i]
        totals: dict[int, Node] = defaultdict(lambda: number(0))
        for (item, condition), share in received[i].items():
            totals[item] += share if condition == own else select(live.mask(condition), share, 0)
        if opcode is Opcode.INPUT:
            gradients[detail] = totals[0]
            continue
        share_of = _shares(instruction, values[i], [values[arg] for arg in args], totals)
        for k, arg, condition in live.edges(i):
            contribute(arg, detail if opcode is Opcode.ITEM else 0, condition, share_of(k))
    return gradients


def push_forward(graph: Graph, values: list[Node], tangents: Mapping[Element, Real]) -> list[list[Node]]:
    """How the outputs change, given the graph's `values` and how some of its inputs' elements change."""
    zero = number(0)
    changes: dict[int, Node] = defaultdict(lambda: zero)
    several: dict[int, list[Node]] = {}
    for i in sorted(active_in(graph, {operand for operand, _ in tangents})):
        opcode, args, detail = graph.instructions[i]
        own, moved = [values[arg] for arg in args], [changes[arg] for arg in args]
        if opcode is Opcode.INPUT:
            changes[i] = number(tangents.get(detail, 0))
        elif opcode is Opcode.RULED:
            (several[i],) = detail.body.evaluate([*_operands_of(values[i]), moved], replay)
        elif opcode is Opcode.ITEM:
            changes[i] = several[args[0]][detail]
        elif opcode is Opcode.SELECT:
            changes[i] = select(own[0], moved[1], moved[2])
        else:
            terms = [rule(t, values[i], *own) for rule, t in zip(PARTIALS[opcode], moved) if not t.equals(0)]
            changes[i] = number(sum(terms))
    return [[changes[i] for i in output] for output in graph.outputs]


def _integrated(rule: Tangents, x: Sequence[Node], y: Sequence[Node]) -> list[Node]:
    """y, by a Runge-Kutta step of length zero along its rule, which has the rule's first three derivatives."""
    start = [build(Opcode.STOP, v) for v in x]
    dx = [select(a - a == 0, b - a, 0) for a, b in zip(start, x)]

    def slope(fraction: float, change: Iterable[Node]) -> list[Node]:
        there = [[a + fraction * d for a, d in zip(start, dx)], [a + d for a, d in zip(y, change)]]
        return rule.body.evaluate([*there, dx], replay)[0]

    first = slope(0, [number(0)] * len(y))
    second = slope(0.5, [0.5 * a for a in first])
    third = slope(1, [2 * b - a for a, b in zip(first, second)])
    changes = [(a + 4 * b + c) * (1 / 6) for a, b, c in zip(first, second, third)]
    return [select(change == 0, v + change, v) for v, change in zip(y, changes)]


def without_rules(graph: Graph) -> Graph:
    """The graph with its derivative rules spelt out as arithmetic, for an autodiff that cannot be given them."""
    results: dict[Node, list[Node]] = {}

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        if instruction.opcode is Opcode.ITEM and args[0] in results:
            return results[args[0]][instruction.detail]
        node = replay(instruction, args)
        if instruction.opcode is Opcode.RULED:
            count = instruction.detail.inputs
            results[node] = _integrated(instruction.detail, args[:count], args[count:])
        return node

    while any(instruction.opcode is Opcode.RULED for instruction in graph.instructions):  # a rule may use another
        graph = graph.rewrite(rule)
    return graph


def with_gates(graph: Graph, inputs: Sequence[Sequence[Node]]) -> list[list[Node]]:
    """The graph's outputs, with gates that let another autodiff mask as `pull_back` does."""
    ungated = graph.values(inputs, replay)  # a condition may depend on the very values that it masks
    live = Liveness(graph, ungated, range(len(inputs)), [i for output in graph.outputs for i in output])
    values = list(ungated)
    for i in sorted(live.of):
        instruction = graph.instructions[i]
        args = [values[arg] for arg in instruction.args]
        for k, arg, condition in live.edges(i):
            masks_itself = instruction.opcode is Opcode.SELECT and live.of[i] == ALWAYS
            if condition != live.of[arg] and not masks_itself:
                args[k] = build(Opcode.GATE, live.mask(condition), args[k])
        if instruction.opcode is not Opcode.INPUT:
            values[i] = replay(instruction, args)
    return [[values[i] for i in output] for output in graph.outputs]
