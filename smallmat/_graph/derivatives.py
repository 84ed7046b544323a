"""Derivatives of a graph, in reverse and in forward mode, from one table of rules."""

from __future__ import annotations

import math
import typing
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from . import matrices
from .graph import Element, Graph, Instruction, Loop, items, iterate, replay
from .liveness import ALWAYS, Condition, Liveness, active_in, closed, reaching
from .nodes import Node, Real, Series, build, cast, constant, lift, number, select
from .opcodes import Opcode, Type


def _signed_like(g: Node, x: Node) -> Node:
    return select(x > 0, g, select(x < 0, -g, 0))


def _series(g: Node, y: Node, x: Node) -> Node:
    slopes = tuple(tuple(n * c for n, c in enumerate(own))[1:] for own in typing.cast(Series, y.detail))
    return g * build(Opcode.SERIES, x, detail=slopes)


def _over_squares(g: Node, a: Node, b: Node, factor: Node) -> Node:
    squared = a * a + b * b
    return select(squared == 0, 0, g / squared * factor)


PARTIALS: dict[Opcode, tuple[Callable[..., Real], ...]] = {
    Opcode.ADD: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    Opcode.SUB: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    Opcode.MUL: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    Opcode.DIV: (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    Opcode.FMOD: (lambda g, y, a, b: g, lambda g, y, a, b: g * build(Opcode.FLOOR, (y - a) / b + 0.5)),
    Opcode.CAST: (lambda g, y, x: g,),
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


def _operands_of(instruction: Instruction, ruled: Node) -> list[Sequence[Node]]:
    """(x, y) for a node's rule. This y is the node's own result, so that it can be differentiated again."""
    count = instruction.derivative.inputs
    return [ruled.args[:count], items(ruled, ruled.args[count:])]


def _rule_shares(instruction: Instruction, ruled: Node, g: Mapping[int, Node]) -> Mapping[int, Node]:
    (body, _, backward, _), (x, y) = instruction.derivative, _operands_of(instruction, ruled)
    if backward is not None:
        return dict(
            enumerate(backward.evaluate([x, y, [cast(g.get(k, 0), v.type) for k, v in enumerate(y)]], replay)[0])
        )
    values = body.values([x, y, [constant(0, v.type) for v in x]], replay)
    shares = pull_back(body, values, [(body.outputs[0][k], own) for k, own in g.items()], [2])
    return {k: shares[2, k] for k in range(len(x))}


def _loop_shares(loop: Loop, args: list[Node], g: Mapping[int, Node], wanted: Collection[int]) -> Mapping[int, Node]:
    """A kernel has no tape, so each step back runs the loop again from its start to find the state before that step."""
    body, (outputs, _) = loop.body, loop.body.outputs
    start, captured, active = args[: len(outputs)], args[len(outputs) :], active_in(body, (0, 1))

    def read_by(elements: set[int]) -> Iterable[int]:
        reached = (body.instructions[i] for i in reaching(body, active, (outputs[e] for e in elements)))
        return (x.element[1] for x in reached if x.opcode is Opcode.INPUT and x.element[0] == 0)

    carried, summed = closed(g, read_by), [k for k in wanted if k >= len(start)]

    def after(steps: Real) -> list[Node]:
        """The number of steps taken, which is at most `steps`, and the state then."""

        def step(count: Node, *state: Node) -> tuple[list[Node], Node]:
            following, (finished,) = body.evaluate([state, captured], replay)
            kept = [select(count < steps, new, old) for new, old in zip([count + 1, *following], [count, *state])]
            return kept, finished | (count + 1 >= steps)

        return iterate(step, [constant(0, Type.INT64), *start], loop.limit)

    def step_back(left: Node, *rest: Node) -> tuple[list[Node], Node]:
        values = body.values([after(left - 1)[1:], captured], replay)
        found = pull_back(body, values, zip((outputs[e] for e in carried), rest), (0, 1))
        totals = [total + found[1, k - len(start)] for k, total in zip(summed, rest[len(carried) :])]
        return [left - 1, *(found[0, e] for e in carried), *totals], left <= 1

    first = [cast(g.get(k, 0), args[k].type) for k in (*carried, *summed)]
    return dict(zip((*carried, *summed), iterate(step_back, [after(loop.limit)[0], *first], loop.limit)[1:]))


def _loop_changes(loop: Loop, args: list[Node], moved: list[Node]) -> list[Node]:
    """The same loop, with the tangents as further state."""
    body, (outputs, _) = loop.body, loop.body.outputs
    size, moving = len(outputs), [k for k, change in enumerate(moved) if not change.equals(0)]
    outside = {(1, k - size): moved[k] for k in moving if k >= size}

    def moved_by(elements: set[int]) -> Iterable[int]:
        active = active_in(body, {*outside, *((0, e) for e in elements)})
        return (e for e, i in enumerate(outputs) if i in active)

    carried = closed((k for k in moving if k < size), moved_by)

    def step(*state: Node) -> tuple[list[Node], Node]:
        values = body.values([state[:size], args[size:]], replay)
        changes, _ = push_forward(body, values, outside | {(0, e): t for e, t in zip(carried, state[size:])})
        return [*(values[i] for i in outputs), *(changes[e] for e in carried)], values[body.outputs[1][0]]

    last = iterate(step, [*args[:size], *(cast(moved[e], args[e].type) for e in carried)], loop.limit)
    return [last[size + carried.index(e)] if e in carried else number(0) for e in range(size)]


def _shares(
    instruction: Instruction, y: Node, args: list[Node], g: Mapping[int, Node], wanted: Collection[int]
) -> Mapping[int, Real]:
    """The `wanted` arguments' shares, given the cotangent of each item of `y`. A plain number is its own item 0."""
    opcode = instruction.opcode
    if opcode is Opcode.RULED:
        return _rule_shares(instruction, y, g)
    if opcode is Opcode.LOOP:
        return _loop_shares(instruction.loop, args, g, wanted)
    if opcode is Opcode.SELECT and args[0].opcode is Opcode.SINGLE:
        return {1: select(args[0], g[0], 0), 2: select(args[0], 0, g[0])}
    is_passed_on = opcode is Opcode.SELECT or opcode is Opcode.ITEM
    return {k: g[0] if is_passed_on else PARTIALS[opcode][k](g[0], y, *args) for k in wanted}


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
        contribute(i, 0, ALWAYS, cast(g, graph.instructions[i].type))
    gradients: dict[Element, Node] = defaultdict(lambda: number(0))
    for i, own in live.of.items():
        instruction, edges = graph.instructions[i], list(live.edges(i))
        totals: dict[int, Node] = defaultdict(lambda: number(0))
        for (item, condition), share in received[i].items():
            totals[item] += share if condition == own else select(live.mask(condition), share, 0)
        if instruction.opcode is Opcode.INPUT:
            gradients[instruction.element] = totals[0]
            continue
        wanted = [k for k, _, _ in edges]
        shares: Mapping[int, Real]
        if instruction.opcode is Opcode.MATRIX:
            is_used: dict[int, Node] = defaultdict(lambda: lift(False))
            for item, condition in received[i]:
                is_used[item] |= condition == own or live.mask(condition)
            shares = matrices.shares(instruction.matrix, values[i], totals, is_used, wanted)
        else:
            shares = _shares(instruction, values[i], [values[arg] for arg in instruction.args], totals, wanted)
        for k, arg, condition in edges:
            if instruction.opcode is Opcode.ITEM:
                contribute(arg, instruction.item, condition, shares[k])
            else:
                contribute(arg, 0, condition, cast(shares.get(k, 0), graph.instructions[arg].type))
    return gradients


def push_forward(graph: Graph, values: list[Node], tangents: Mapping[Element, Real]) -> list[list[Node]]:
    """How the outputs change, given the graph's `values` and how some of its inputs' elements change."""
    zero = number(0)
    changes: dict[int, Node] = defaultdict(lambda: zero)
    several: dict[int, list[Node]] = {}
    for i in reaching(graph, active_in(graph, tangents), (i for output in graph.outputs for i in output)):
        opcode, args, _, type = instruction = graph.instructions[i]
        own, moved = [values[arg] for arg in args], [changes[arg] for arg in args]
        if opcode is Opcode.INPUT:
            changes[i] = cast(tangents[instruction.element], type)
        elif opcode is Opcode.RULED:
            moved = [cast(change, x.type) for change, x in zip(moved, own)]
            (several[i],) = instruction.derivative.body.evaluate([*_operands_of(instruction, values[i]), moved], replay)
        elif opcode is Opcode.LOOP:
            several[i] = _loop_changes(instruction.loop, own, moved)
        elif opcode is Opcode.MATRIX:
            several[i] = matrices.changes(instruction.matrix, values[i], moved)
        elif opcode is Opcode.ITEM:
            changes[i] = several[args[0]][instruction.item]
        elif opcode is Opcode.SELECT:
            changes[i] = select(own[0], moved[1], moved[2])
        else:
            terms = [rule(t, values[i], *own) for rule, t in zip(PARTIALS[opcode], moved) if not t.equals(0)]
            changes[i] = cast(sum(terms), type)
    return [[changes[i] for i in output] for output in graph.outputs]


def undefined(is_so: Node, change: Node) -> Node:
    """NaN where a derivative that does not exist is needed: where `is_so` and the change is not zero. Otherwise 0."""
    return select(is_so & (change != 0), change * math.nan, 0)
