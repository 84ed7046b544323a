"""A traced formula, frozen into a flat list of instructions that any back end can evaluate."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from .._core.locking import cached_property
from .nodes import Detail, Node, Real, build, condition, lift, number
from .opcodes import COMMUTATIVE, LOGICAL, Gives, Opcode

Value = TypeVar("Value")
Elements: TypeAlias = Sequence[Value] | Mapping[int, Value]
"""An operand's elements in row order: all of them, or those that are read."""


class Instruction(NamedTuple):
    """`args` are the positions of earlier instructions."""

    opcode: Opcode
    args: tuple[int, ...]
    detail: Detail


class Loop(NamedTuple):
    """`body` maps the operands (state, captured) to the outputs (state, finished); it runs at most `limit` times."""

    body: Graph
    limit: int


class Tangents(NamedTuple):
    """A derivative rule: `body` maps the operands (x, y, dx) to dy. Its node takes the `inputs` of x, and then y."""

    body: Graph
    inputs: int


class Graph:
    def __init__(self, instructions: Sequence[Instruction], outputs: Sequence[Sequence[int]]) -> None:
        self.instructions = tuple(instructions)
        self.outputs = tuple(map(tuple, outputs))

    def __reduce__(self) -> tuple[object, ...]:
        return Graph, (self.instructions, self.outputs)

    def __repr__(self) -> str:
        return f"Graph({self.digest})"

    @cached_property
    def digest(self) -> str:
        text = repr(([tuple(instruction) for instruction in self.instructions], self.outputs))
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @cached_property
    def cost(self) -> int:
        """Roughly how many arithmetic instructions one record takes."""
        return sum(
            4 * detail.body.cost if opcode is Opcode.LOOP else opcode.cost for opcode, _, detail in self.instructions
        )

    @cached_property
    def _reads(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for operand, element in sorted(i.detail for i in self.instructions if i.opcode is Opcode.INPUT):
            found[operand].append(element)
        return dict(found)

    def reads(self, operand: int) -> list[int]:
        """The elements of an operand that the formula uses."""
        return self._reads.get(operand, [])

    def depending_on(self, operands: Collection[int]) -> set[int]:
        """The instructions whose values change with these operands."""
        found: set[int] = set()
        for i, (opcode, args, detail) in enumerate(self.instructions):
            if detail[0] in operands if opcode is Opcode.INPUT else not found.isdisjoint(args):
                found.add(i)
        return found

    def values(
        self, inputs: Sequence[Elements[Value]], rule: Callable[[Instruction, list[Value]], Value]
    ) -> list[Value]:
        """Every instruction's value, given `inputs[operand][element]` and a rule for all the others."""
        values: list[Value] = []
        for instruction in self.instructions:
            if instruction.opcode is Opcode.INPUT:
                operand, element = instruction.detail
                values.append(inputs[operand][element])
            else:
                values.append(rule(instruction, [values[i] for i in instruction.args]))
        return values

    def evaluate(
        self, inputs: Sequence[Elements[Value]], rule: Callable[[Instruction, list[Value]], Value]
    ) -> list[list[Value]]:
        values = self.values(inputs, rule)
        return [[values[i] for i in output] for output in self.outputs]

    def rewrite(self, rule: Callable[[Instruction, list[Node]], Node]) -> Graph:
        """The graph that results from recording every instruction again through `rule`."""
        operands = range(max(self._reads, default=0) + 1)
        inputs = [{e: Node(Opcode.INPUT, detail=(k, e)) for e in self.reads(k)} for k in operands]
        return freeze(self.evaluate(inputs, rule))

    def validate(self, allowed: Collection[Opcode] = frozenset(Opcode)) -> None:
        """Raise unless every instruction is `allowed`, and has earlier arguments of the right number and type."""
        for i, (opcode, args, detail) in enumerate(self.instructions):
            if opcode not in allowed or opcode.arity not in (None, len(args)) or not all(0 <= arg < i for arg in args):
                raise ValueError(f"instruction {i} is a misplaced {opcode.value} of {args}")
            for k, arg in enumerate(args):
                tests = opcode in LOGICAL or (k == 0 and opcode in (Opcode.SELECT, Opcode.LIBM, Opcode.GATE))
                wanted = (
                    [Gives.BOOLEAN]
                    if tests
                    else [Gives.SEVERAL]
                    if opcode is Opcode.ITEM
                    else [Gives.NUMBER, Gives.STEP]
                )
                if self.instructions[arg].opcode.gives not in wanted:
                    raise ValueError(f"instruction {i} is a {opcode.value} whose argument {k} has the wrong type")
            if opcode.gives is Gives.SEVERAL:
                detail.body.validate(allowed)


def replay(instruction: Instruction, args: list[Node]) -> Node:
    """The rule that turns instructions back into nodes."""
    return build(instruction.opcode, *args, detail=instruction.detail)


def placeholders(operand: int, count: int) -> list[Node]:
    return [Node(Opcode.INPUT, detail=(operand, element)) for element in range(count)]


def _ancestors(roots: Iterable[Node], leaves: Collection[Node]) -> list[Node]:
    seen: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if node not in leaves:
                pending.extend(node.args)
    return sorted(seen, key=lambda node: node.serial)


def freeze(outputs: Sequence[Iterable[Real]], inputs: Sequence[Sequence[Node]] | None = None) -> Graph:
    """Keep what the outputs need, with each repeated expression once. `inputs` names the nodes to cut at."""
    roots = [[lift(value) for value in output] for output in outputs]
    leaves = {node: (k, e) for k, operand in enumerate(inputs or ()) for e, node in enumerate(operand)}
    instructions: list[Instruction] = []
    known: dict[tuple[Opcode, tuple[int, ...], str], int] = {}
    position: dict[Node, int] = {}
    for node in _ancestors((node for output in roots for node in output), leaves):
        if node in leaves:
            instruction = Instruction(Opcode.INPUT, (), leaves[node])
        elif node.opcode is Opcode.INPUT and inputs is not None:
            raise TypeError("a traced value escaped from another fused function; pass it as an argument")
        else:
            instruction = Instruction(node.opcode, tuple([position[arg] for arg in node.args]), node.detail)
        opcode, args, detail = instruction
        key = opcode, tuple(sorted(args)) if opcode in COMMUTATIVE else args, repr(detail)
        if key not in known:
            known[key] = len(instructions)
            instructions.append(instruction)
        position[node] = known[key]
    return Graph(instructions, [[position[node] for node in output] for output in roots])


def items(several: Node, count: int) -> list[Node]:
    return [build(Opcode.ITEM, several, detail=k) for k in range(count)]


def iterate(step: Callable[..., tuple[Iterable[object], object]], start: Iterable[object], limit: int) -> list[Node]:
    """Repeat `state, finished = step(*state)` until each record has finished. The result has no gradient."""
    first = [number(value) for value in start]
    state = placeholders(0, len(first))
    following, finished = step(*state)
    outputs = [[number(value) for value in following], [condition(finished)]]
    roots = [node for output in outputs for node in output]

    # Whatever does not depend on the state is computed once, outside the loop.
    varying = set(state)
    for node in _ancestors(roots, ()):
        if any(arg in varying for arg in node.args):
            varying.add(node)
    used = roots + [arg for node in sorted(varying, key=lambda node: node.serial) for arg in node.args]
    captured = list(dict.fromkeys(n for n in used if n not in varying and n.opcode not in (Opcode.CONST, Opcode.FLAG)))

    body = freeze(outputs, [state, captured]).rewrite(replay)  # captured conditions arrive as numbers
    return items(build(Opcode.LOOP, *first, *map(number, captured), detail=Loop(body, limit)), len(state))


def with_tangents(
    x: Sequence[Node], y: Sequence[Node], rule: Callable[[list[Node], list[Node], list[Node]], Iterable[object]]
) -> list[Node]:
    """`y`, whose derivative is not that of the steps that found it, but `dy = rule(x, y, dx)`, which is linear in dx.

    The rule is differentiated in turn, so derivatives of every order follow from it.
    """
    operands = [placeholders(0, len(x)), placeholders(1, len(y)), placeholders(2, len(x))]
    body = freeze([map(number, rule(*operands))], operands)
    return items(build(Opcode.RULED, *x, *(build(Opcode.STOP, v) for v in y), detail=Tangents(body, len(x))), len(y))
