"""Where the shortcuts of tracing would change what a user's own arithmetic means."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from .._graph.nodes import Node, Real, build, cast, constant, lift, make, number
from .._graph.opcodes import KEEP_WHOLE, LOGICAL, Gives, Opcode, Type
from .._graph.session import Session, Untraceable
from .elementary import are_whole, whole, wrapped

_Found = TypeVar("_Found")
_FOLDED = (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.NEG)
_BITWISE = {Opcode.AND: Opcode.BIT_AND, Opcode.OR: Opcode.BIT_OR, Opcode.NOT: Opcode.BIT_XOR}
_READS_SIGN = {Opcode.ATAN2: (0, 1), Opcode.DIV: (1,), Opcode.COPYSIGN: (1,)}


def _upward(
    root: Node, found: dict[Node, _Found], below: Callable[[Node], Sequence[Node]], rule: Callable[[Node], _Found]
) -> _Found:
    """`rule` of the root, after that of all below it, and without recursion."""
    pending = [root]
    while pending:
        missing = [] if pending[-1] in found else [node for node in below(pending[-1]) if node not in found]
        if missing:
            pending += missing
        elif (node := pending.pop()) not in found:
            found[node] = rule(node)
    return found[root]


class LiteralBuilder:
    """Builds the operations that a user's function spells out.

    Tracing turns `0 + x` into `x` and `0 * x` into `0`, which can change the sign of a zero. Only `arctan2`, a division
    and `copysign` can tell, so each shortcut is remembered, and undone for what reaches one of those.
    """

    def __init__(self, inputs: Iterable[Node], session: Session) -> None:
        self._session, self._narrow = session, session.narrow
        self._varies = dict.fromkeys(inputs, True)  # A built-in formula may be traced meanwhile, on other inputs.
        self._written: dict[Node, tuple[Opcode, Sequence[Node]]] = {}
        self._exact: dict[Node, Node] = {}

    def _is_users(self, node: Node) -> bool:
        """Whether it is computed from the inputs of the user's function."""
        return _upward(node, self._varies, lambda n: n.args, lambda n: any(self._varies[arg] for arg in n.args))

    def __call__(self, opcode: Opcode, *values: Real) -> Node:
        args = list(map(lift, values))
        if opcode in LOGICAL and any(arg.type is Type.INT64 for arg in args):
            if opcode is Opcode.NOT and self._is_users(args[0]):
                self._session.assume("signed")
            opcode, args = _BITWISE[opcode], [*args, whole(-1)][:2]
        if not any(map(self._is_users, args)):
            return build(opcode, *args)
        if opcode in KEEP_WHOLE and opcode.gives is not Gives.BOOLEAN and are_whole(*args):
            return self._as_narrow_as(args, build(opcode, *map(whole, args)))
        if opcode in LOGICAL and not all(self._is_mask(arg, opcode) for arg in args):
            raise Untraceable("& | ^ and ~ take conditions or whole numbers; compare first, as in x != 0")
        if opcode in _READS_SIGN:
            args = [self._undone(number(arg)) if k in _READS_SIGN[opcode] else arg for k, arg in enumerate(args)]
        node = build(opcode, *args)
        if node.is_boolean or opcode in (Opcode.EXP, Opcode.LOG, Opcode.COS):
            return node
        args = [cast(arg, node.type) for arg in args]
        if opcode in _FOLDED and (node.opcode is Opcode.CONST or any(arg.equals(0) for arg in args)):
            # The shortcut needs a node of its own to be remembered by. The next rewrite folds that away.
            if node.opcode is Opcode.CONST:
                node = Node(Opcode.CONST, (), node.value, node.type)
            else:
                node = Node(Opcode.MUL, (node, constant(1, node.type)))
            self._varies[node] = True
        if all(node is not arg for arg in args) and (node.opcode is opcode or node in self._varies):
            self._written.setdefault(node, (opcode, args))
        return node

    def _narrow_dtype(self, node: Node) -> str | None:
        if node.opcode is Opcode.SELECT and node.serial not in self._narrow:
            return self._common_dtype(node.args[1:])
        return self._narrow.get(node.args[0].serial if node.opcode is Opcode.ABS else node.serial)

    def _common_dtype(self, args: Sequence[Node]) -> str | None:
        dtypes = {self._narrow_dtype(arg) for arg in args if arg.opcode is not Opcode.CONST and not arg.is_boolean}
        return dtypes.pop() if len(dtypes) == 1 else None

    def _as_narrow_as(self, args: Sequence[Node], node: Node) -> Node:
        """Arithmetic on NumPy's int32 wraps round, which spatial hashes rely on."""
        if self._narrow and self._common_dtype(args) == "int32":
            node = wrapped(node, 32, True)
            self._narrow[node.serial] = "int32"
        return node

    @staticmethod
    def _is_mask(node: Node, opcode: Opcode) -> bool:
        """A condition, or one that came in as a number."""
        is_bit = node.opcode is Opcode.SELECT and all(arm.equals(0) or arm.equals(1) for arm in node.args[1:])
        is_bit = is_bit or node.equals(0) or node.equals(1)
        return node.is_boolean or node.opcode is Opcode.INPUT or (is_bit and opcode is not Opcode.NOT)

    def _operation(self, node: Node) -> tuple[Opcode, Sequence[Node]]:
        """The operation as it was written, but without arguments whose zeros cannot pass their sign on."""
        opcode, args = self._written.get(node, (node.opcode, node.args if node.opcode is Opcode.SELECT else ()))
        shifts = opcode in (Opcode.ADD, Opcode.SUB) and any(x.opcode is Opcode.CONST and x.detail != 0 for x in args)
        return opcode, () if shifts or _is_square(opcode, args) else args

    def _undone(self, root: Node) -> Node:
        """The same value without the shortcuts, so that a zero has the sign that NumPy would give it."""

        def exact(node: Node) -> Node:
            opcode, written = self._operation(node)
            args = [self._exact[arg] for arg in written]
            zero = next((arg for arg in args if arg.equals(0)), None)
            if opcode not in _FOLDED or zero is None or all(arg.opcode is Opcode.CONST for arg in args):
                return build(opcode, *args) if args else node
            other = args[-1] if args[0] is zero else args[0]
            if opcode is Opcode.MUL:
                return build(Opcode.COPYSIGN, 0.0, other if math.copysign(1, zero.value) > 0 else -other)
            if opcode is Opcode.DIV or (opcode is Opcode.SUB and zero is args[0]):
                return make(opcode, tuple(args))
            if (math.copysign(1, zero.value) > 0) != (opcode is Opcode.ADD) or _is_square(other.opcode, other.args):
                return other
            return build(Opcode.ADD, other, build(Opcode.COPYSIGN, 0.0, abs(other)))  # a zero that no rewrite folds

        return _upward(root, self._exact, lambda node: self._operation(node)[1], exact)


def _is_square(opcode: Opcode, args: Sequence[Node]) -> bool:
    return opcode is Opcode.MUL and len(args) == 2 and args[0] is args[1]
