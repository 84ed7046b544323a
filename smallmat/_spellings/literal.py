"""Where the shortcuts of tracing would change what a user's own arithmetic means."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from .._graph.kinds import LOGICAL, Kind
from .._graph.nodes import Node, Real, build, lift, make, number

_Found = TypeVar("_Found")
_FOLDED = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.NEG)
_READS_SIGN = {Kind.ATAN2: (0, 1), Kind.DIV: (1,), Kind.COPYSIGN: (1,)}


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

    def __init__(self, inputs: Iterable[Node]) -> None:
        self._varies = dict.fromkeys(inputs, True)  # a built-in formula may be traced meanwhile, on inputs of its own
        self._written: dict[Node, tuple[Kind, Sequence[Node]]] = {}
        self._exact: dict[Node, Node] = {}

    def _is_users(self, node: Node) -> bool:
        return _upward(node, self._varies, lambda n: n.args, lambda n: any(self._varies[arg] for arg in n.args))

    def __call__(self, kind: Kind, *values: Real) -> Node:
        args = list(map(lift, values))
        if not any(map(self._is_users, args)):
            return build(kind, *args)
        if kind in LOGICAL and not all(self._is_mask(arg, kind) for arg in args):
            raise TypeError(
                "& | ^ and ~ take conditions, and not the bits of whole numbers; compare first, as in x != 0"
            )
        if kind in _READS_SIGN:
            args = [self._undone(number(arg)) if k in _READS_SIGN[kind] else arg for k, arg in enumerate(args)]
        node = build(kind, *args)
        if node.is_boolean or kind in (Kind.EXP, Kind.LOG, Kind.COS):
            return node
        args = list(map(number, args))
        if kind in _FOLDED and (node.kind is Kind.CONST or any(arg.equals(0) for arg in args)):
            # A node of its own, which the next rewrite folds away.
            node = Node(Kind.CONST, (), node.detail) if node.kind is Kind.CONST else Node(Kind.MUL, (node, number(1)))
            self._varies[node] = True
        if all(node is not arg for arg in args) and (node.kind is kind or node in self._varies):
            self._written.setdefault(node, (kind, args))
        return node

    @staticmethod
    def _is_mask(node: Node, kind: Kind) -> bool:
        """A condition, or one that came in as a number."""
        is_bit = node.kind is Kind.SELECT and all(arm.equals(0) or arm.equals(1) for arm in node.args[1:])
        is_bit = is_bit or node.equals(0) or node.equals(1)
        return node.is_boolean or node.kind is Kind.INPUT or (is_bit and kind is not Kind.NOT)

    def _operation(self, node: Node) -> tuple[Kind, Sequence[Node]]:
        """With no arguments if the signs of their zeros cannot reach its own."""
        kind, args = self._written.get(node, (node.kind, node.args if node.kind is Kind.SELECT else ()))
        shifts = kind in (Kind.ADD, Kind.SUB) and any(arg.kind is Kind.CONST and arg.detail != 0 for arg in args)
        return kind, () if shifts or _is_square(kind, args) else args

    def _undone(self, root: Node) -> Node:
        def exact(node: Node) -> Node:
            kind, written = self._operation(node)
            args = [self._exact[arg] for arg in written]
            zero = next((arg for arg in args if arg.equals(0)), None)
            if kind not in _FOLDED or zero is None or all(arg.kind is Kind.CONST for arg in args):
                return build(kind, *args) if args else node
            other = args[-1] if args[0] is zero else args[0]
            if kind is Kind.MUL:
                return build(Kind.COPYSIGN, 0.0, other if math.copysign(1, zero.detail) > 0 else -other)
            if kind is Kind.DIV or (kind is Kind.SUB and zero is args[0]):
                return make(kind, tuple(args))
            if (math.copysign(1, zero.detail) > 0) != (kind is Kind.ADD) or _is_square(other.kind, other.args):
                return other
            return build(Kind.ADD, other, build(Kind.COPYSIGN, 0.0, abs(other)))  # a zero that no rewrite folds

        return _upward(root, self._exact, lambda node: self._operation(node)[1], exact)


def _is_square(kind: Kind, args: Sequence[Node]) -> bool:
    return kind is Kind.MUL and len(args) == 2 and args[0] is args[1]
