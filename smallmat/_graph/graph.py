"""A traced formula, frozen into a flat list of instructions that any back end can evaluate."""

from __future__ import annotations

import hashlib
import typing
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from .._core.dtypes import EXACT_INTEGERS
from .._core.locking import cached_property
from .nodes import Detail, Node, Real, build, cast, condition, lift, number
from .opcodes import COMMUTATIVE, Gives, Opcode, Type

Value = TypeVar("Value")
Element: TypeAlias = tuple[int, int]
"""An operand's number, and a position in its record."""
Elements: TypeAlias = Sequence[Value] | Mapping[int, Value]
"""An operand's elements in row order: all of them, or those that are read."""
READS = (Opcode.INPUT, Opcode.LOAD)


class Loop(NamedTuple):
    """`body` maps the operands (state, captured) to the outputs (state, finished); it runs at most `limit` times."""

    body: Graph
    limit: int


class Derivative(NamedTuple):
    """A rule for differentiating y by x. Its node takes the `inputs` elements of x, and then y.

    `body` maps the operands (x, y, dx) to dy. Reverse mode transposes that, unless `backward` maps (x, y, gy) to gx.
    A user's `backward` that is not linear has an `occurrence` of its own, so that it is never merged with its equal.
    """

    body: Graph
    inputs: int
    backward: Graph | None = None
    occurrence: int = 0


MatrixKind: TypeAlias = Literal["product", "solve", "definite", "adjugate"]


class MatrixOperation(NamedTuple):
    """Its arguments are a matrix of `rows` by `inner`, and one of `inner` by `columns`, each in row order.

    The first results are their product, or the solution of their linear system, which is found with exchanges of rows
    unless the first matrix is symmetric and "definite". For an "adjugate" that solution is multiplied by the pivots.
    After a solution come the rows of the triangular factor, each from its diagonal on, and the sign of the exchanges.
    """

    kind: MatrixKind
    rows: int
    inner: int
    columns: int

    @property
    def results(self) -> int:
        return self.rows * self.columns + (self.kind != "product") * (self.rows * (self.rows + 1) // 2 + 1)

    @property
    def elements(self) -> int:
        """Of both matrices and the result."""
        return self.rows * self.inner + (self.inner + self.rows) * self.columns

    @property
    def work(self) -> int:
        """How many multiplications it takes."""
        factoring = {"product": 0, "definite": self.rows**3 // 6}.get(self.kind, self.rows**3 // 3)
        return factoring + self.rows * self.inner * self.columns

    @property
    def cost(self) -> int:
        return 2 * self.work


class Instruction(NamedTuple):
    """`args` are the positions of earlier instructions. The properties give `detail` for the opcodes that have each."""

    opcode: Opcode
    args: tuple[int, ...]
    detail: Detail
    type: Type

    @property
    def element(self) -> Element:
        return typing.cast(Element, self.detail)

    @property
    def value(self) -> float:
        return typing.cast(float, self.detail)

    @property
    def item(self) -> int:
        return typing.cast(int, self.detail)

    @property
    def loop(self) -> Loop:
        return typing.cast(Loop, self.detail)

    @property
    def matrix(self) -> MatrixOperation:
        return MatrixOperation._make(typing.cast(tuple[object, ...], self.detail))

    @property
    def cost(self) -> int:
        if self.opcode is Opcode.LOOP:
            return 4 * self.loop.body.cost
        return self.matrix.cost if self.opcode is Opcode.MATRIX else self.opcode.cost

    @property
    def derivative(self) -> Derivative:
        return typing.cast(Derivative, self.detail)


Rule: TypeAlias = Callable[[Instruction, list[Value]], Value]
"""What gives an instruction's value from those of its arguments. A back end is mostly one of these."""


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
        return self.cost_of(range(len(self.instructions)))

    def cost_of(self, positions: Iterable[int]) -> int:
        return sum(self.instructions[i].cost for i in positions)

    @cached_property
    def matrices(self) -> list[MatrixOperation]:
        return [x.matrix for x in self.everywhere() if x.opcode is Opcode.MATRIX]

    @cached_property
    def _reads(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for operand, element in sorted({x.element for x in self.instructions if x.opcode in READS}):
            found[operand].append(element)
        return dict(found)

    def reads(self, operand: int) -> list[int]:
        """The elements of an operand that the formula uses."""
        return self._reads.get(operand, [])

    def everywhere(self) -> Iterable[Instruction]:
        """The instructions, and those inside its loops."""
        for instruction in self.instructions:
            yield from instruction.loop.body.everywhere() if instruction.opcode is Opcode.LOOP else ()
            yield instruction

    def depending_on(self, operands: Collection[int]) -> set[int]:
        """The instructions whose values change with these operands."""
        found: set[int] = set()
        for i, instruction in enumerate(self.instructions):
            reads_one = instruction.opcode in READS and instruction.element[0] in operands
            if reads_one or not found.isdisjoint(instruction.args):
                found.add(i)
        return found

    def values(self, inputs: Sequence[Elements[Value]] | None, rule: Rule[Value]) -> list[Value]:
        """Every instruction's value, from `inputs[operand][element]` and the rule, or else from the rule alone."""
        values: list[Value] = []
        for instruction in self.instructions:
            if instruction.opcode is Opcode.INPUT and inputs is not None:
                operand, element = instruction.element
                values.append(inputs[operand][element])
            else:
                values.append(rule(instruction, [values[i] for i in instruction.args]))
        return values

    def evaluate(self, inputs: Sequence[Elements[Value]] | None, rule: Rule[Value]) -> list[list[Value]]:
        values = self.values(inputs, rule)
        return [[values[i] for i in output] for output in self.outputs]

    def rewrite(self, rule: Rule[Node]) -> Graph:
        """The graph that results from tracing every instruction again through `rule`."""
        return freeze(self.evaluate(None, rule))


def replay(instruction: Instruction, args: list[Node]) -> Node:
    """The rule that turns instructions back into nodes."""
    opcode, _, detail, type = instruction
    return Node(opcode, (), detail, type) if opcode is Opcode.INPUT else build(opcode, *args, detail=detail, type=type)


def verbatim(instruction: Instruction, args: list[Node]) -> Node:
    """The same, with nothing folded."""
    return Node(instruction.opcode, tuple(args), instruction.detail, instruction.type)


def placeholders(operand: int, count: int, type: Type = Type.REAL) -> list[Node]:
    return [Node(Opcode.INPUT, (), (operand, element), type) for element in range(count)]


def placeholders_like(operand: int, nodes: Iterable[Node]) -> list[Node]:
    return [Node(Opcode.INPUT, (), (operand, element), node.type) for element, node in enumerate(nodes)]


def _ancestors(roots: Iterable[Node], is_leaf: Callable[[Node], bool]) -> list[Node]:
    seen: dict[int, Node] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node.serial not in seen:
            seen[node.serial] = node
            if not is_leaf(node):
                pending.extend(node.args)
    return [seen[serial] for serial in sorted(seen)]


def freeze(outputs: Sequence[Iterable[Real]], inputs: Sequence[Sequence[Node]] | None = None) -> Graph:
    """Keep what the outputs need, with each repeated expression once. `inputs` names the nodes to cut at."""
    roots = [[lift(value) for value in output] for output in outputs]
    leaves = {node.serial: (k, e) for k, operand in enumerate(inputs or ()) for e, node in enumerate(operand)}
    instructions: list[Instruction] = []
    known: dict[tuple[Opcode, tuple[int, ...], str, Type], int] = {}
    position: dict[int, int] = {}  # by serial, since a node is slow to hash
    for node in _ancestors((node for output in roots for node in output), lambda node: node.serial in leaves):
        opcode, args, detail = node.opcode, tuple[int, ...](), node.detail
        if node.serial in leaves:
            opcode, detail = Opcode.INPUT, leaves[node.serial]
        elif opcode is Opcode.INPUT and inputs is not None:
            raise TypeError("a traced value escaped from another fused function; pass it as an argument")
        elif opcode is Opcode.CONST:  # an integer that no float holds may be a time stamp, so it keeps its digits
            detail = node.value if abs(node.value) < EXACT_INTEGERS else detail
        else:
            args = tuple([position[arg.serial] for arg in node.args])
        key = opcode, args[::-1] if opcode in COMMUTATIVE and args[0] > args[1] else args, repr(detail), node.type
        position[node.serial] = place = known.setdefault(key, len(instructions))
        if place == len(instructions):
            instructions.append(Instruction(opcode, args, detail, node.type))
    return Graph(instructions, [[position[node.serial] for node in output] for output in roots])


def closure(outputs: Sequence[Sequence[Node]], own: Sequence[Node], hoists: bool = False) -> tuple[Graph, list[Node]]:
    """The graph of what was traced from the placeholders `own`, and the outside values that are its second operand.

    Those are the values that are older than the placeholders. If it `hoists`, they are all that do not depend on them.
    """
    roots, first = [node for output in outputs for node in output], own[0].serial
    inside = set(own)
    for node in _ancestors(roots, lambda node: node.serial < first):
        if node.serial > first and (not hoists or any(arg in inside for arg in node.args)):
            inside.add(node)
    used = roots + [arg for node in sorted(inside, key=lambda node: node.serial) for arg in node.args]
    captured = list(dict.fromkeys(x for x in used if x not in inside and x.opcode not in (Opcode.CONST, Opcode.FLAG)))
    return freeze(outputs, [own, captured]), captured


def items(several: Node, like: Iterable[Node]) -> list[Node]:
    assert several.opcode.gives is Gives.SEVERAL
    return [build(Opcode.ITEM, several, detail=k, type=node.type) for k, node in enumerate(like)]


def iterate(
    step: Callable[..., tuple[Iterable[object], object]], start: Iterable[object], limit: int, hoists: bool = False
) -> list[Node]:
    """Repeat `state, finished = step(*state)` until each record has finished. The state keeps the start's types.

    Only lowering `hoists` work out of the loop: before that, it would escape the masks on the loop's gradients.
    """
    first = [lift(value) for value in start]
    state = placeholders_like(0, first)
    following, finished = step(*state)
    outputs = [[cast(new, old.type) for new, old in zip(following, state, strict=True)], [condition(finished)]]
    body, captured = closure(outputs, state, hoists)
    return items(build(Opcode.LOOP, *first, *captured, detail=Loop(body, limit), type=Type.REAL), state)


NodeRule: TypeAlias = Callable[[list[Node], list[Node], list[Node]], Iterable[object]]


def with_tangents(
    x: Sequence[Node], y: Sequence[Node], rule: NodeRule, backward: NodeRule | None = None, occurrence: int = 0
) -> list[Node]:
    """`y`, whose derivative is not that of the steps that found it, but `dy = rule(x, y, dx)`, which is linear in dx.

    The rule is differentiated in turn, so derivatives of every order follow from it. Where it is not linear, as where
    it gives NaN for a derivative that does not exist, reverse mode needs its own `gx = backward(x, y, gy)`.
    """

    def traced(own: NodeRule, given: Sequence[Node], found: Sequence[Node]) -> Graph:
        operands = [placeholders_like(k, like) for k, like in enumerate((x, y, given))]
        return freeze([[cast(number(a), b.type) for a, b in zip(own(*operands), found, strict=True)]], operands)

    derivative = Derivative(
        traced(rule, x, y), len(x), None if backward is None else traced(backward, y, x), occurrence
    )
    return items(build(Opcode.RULED, *x, *(build(Opcode.STOP, v) for v in y), detail=derivative, type=Type.REAL), y)
