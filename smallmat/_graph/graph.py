"""A traced formula, frozen into a flat list of instructions that any back end can evaluate."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from .nodes import Node, build, condition, lift, number


class Instruction(NamedTuple):
    """`detail` is a constant's value, an input's (operand, element), a loop's `Loop`, or an item's position."""

    kind: str
    args: tuple[int, ...]
    detail: Any


class Loop(NamedTuple):
    """`body` maps the operands (state, captured) to the outputs (state, finished); it runs at most `limit` times."""

    body: Graph
    limit: int


Rule = Callable[[Instruction, list[Any]], Any]


class Graph:
    def __init__(self, instructions: Sequence[Instruction], outputs: Sequence[Sequence[int]]) -> None:
        self.instructions = tuple(instructions)
        self.outputs = tuple(map(tuple, outputs))

    def __repr__(self) -> str:
        return f"Graph({self.digest})"

    @cached_property
    def digest(self) -> str:
        text = repr(([tuple(instruction) for instruction in self.instructions], self.outputs))
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @cached_property
    def cost(self) -> int:
        """Roughly how many arithmetic instructions one record takes."""
        weights = {"input": 0, "const": 0, "stop": 0, "series": 8, "div": 4, "sqrt": 6}
        weights.update(dict.fromkeys(("sin", "cos", "atan2", "exp", "log"), 25))
        return sum(4 * i.detail.body.cost if i.kind == "loop" else weights.get(i.kind, 1) for i in self.instructions)

    def reads(self, operand: int) -> list[int]:
        """The elements of an operand that the formula uses."""
        return sorted(i.detail[1] for i in self.instructions if i.kind == "input" and i.detail[0] == operand)

    def depending_on(self, operands: Collection[int]) -> set[int]:
        """The instructions whose values change with these operands."""
        found: set[int] = set()
        for i, (kind, args, detail) in enumerate(self.instructions):
            if detail[0] in operands if kind == "input" else found.intersection(args):
                found.add(i)
        return found

    def values(self, inputs: Sequence[Any], rule: Rule) -> list[Any]:
        """Every instruction's value, given `inputs[operand][element]` and a rule for all the others."""
        values: list[Any] = []
        for instruction in self.instructions:
            if instruction.kind == "input":
                operand, element = instruction.detail
                values.append(inputs[operand][element])
            else:
                values.append(rule(instruction, [values[i] for i in instruction.args]))
        return values

    def evaluate(self, inputs: Sequence[Any], rule: Rule) -> list[list[Any]]:
        values = self.values(inputs, rule)
        return [[values[i] for i in output] for output in self.outputs]

    def rewrite(self, rule: Rule) -> Graph:
        """The graph that results from recording every instruction again through `rule`."""
        inputs: dict[int, dict[int, Node]] = {}
        for kind, _, detail in self.instructions:
            if kind == "input":
                inputs.setdefault(detail[0], {})[detail[1]] = Node("input", detail=detail)
        operands = [inputs.get(k, {}) for k in range(max(inputs, default=0) + 1)]
        return freeze(self.evaluate(operands, rule))


def record(instruction: Instruction, args: list[Node]) -> Node:
    """The rule that turns instructions back into nodes."""
    return build(instruction.kind, *args, detail=instruction.detail)


def placeholders(operand: int, count: int) -> list[Node]:
    return [Node("input", detail=(operand, element)) for element in range(count)]


def _ancestors(roots: Iterable[Node], leaves: dict[Node, Any]) -> list[Node]:
    seen: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if node not in leaves:
                pending.extend(node.args)
    return sorted(seen, key=lambda node: node.serial)


def freeze(outputs: Sequence[Iterable[Any]], inputs: Sequence[Sequence[Node]] | None = None) -> Graph:
    """Keep what the outputs need, with each repeated expression once. `inputs` names the nodes to cut at."""
    roots = [[lift(value) for value in output] for output in outputs]
    leaves = {node: (k, e) for k, operand in enumerate(inputs or ()) for e, node in enumerate(operand)}
    instructions: list[Instruction] = []
    known: dict[Any, int] = {}
    position: dict[Node, int] = {}
    for node in _ancestors((node for output in roots for node in output), leaves):
        if node in leaves:
            instruction = Instruction("input", (), leaves[node])
        elif node.kind == "input" and inputs is not None:
            raise TypeError("a traced value escaped from another fused function; pass it as an argument")
        else:
            instruction = Instruction(node.kind, tuple(position[arg] for arg in node.args), node.detail)
        kind, args, detail = instruction
        key = kind, tuple(sorted(args)) if kind in ("add", "mul") else args, repr(detail)
        if key not in known:
            known[key] = len(instructions)
            instructions.append(instruction)
        position[node] = known[key]
    return Graph(instructions, [[position[node] for node in output] for output in roots])


def iterate(step: Callable[..., tuple[Sequence[Any], Any]], start: Sequence[Any], limit: int) -> list[Node]:
    """Repeat `state, finished = step(*state)` until each record has finished. The result has no gradient."""
    state = placeholders(0, len(start))
    following, finished = step(*state)
    outputs = [[number(value) for value in following], [condition(finished)]]
    roots = [node for output in outputs for node in output]

    # Whatever does not depend on the state is computed once, outside the loop.
    varying = set(state)
    for node in _ancestors(roots, {}):
        if any(arg in varying for arg in node.args):
            varying.add(node)
    used = roots + [arg for node in sorted(varying, key=lambda node: node.serial) for arg in node.args]
    captured = list(dict.fromkeys(n for n in used if n not in varying and n.kind not in ("const", "flag")))

    body = freeze(outputs, [state, captured]).rewrite(record)  # captured conditions arrive as numbers
    loop = Node("loop", tuple(map(number, [*start, *captured])), Loop(body, limit))
    return [Node("item", (loop,), k) for k in range(len(state))]
