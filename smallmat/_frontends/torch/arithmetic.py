"""Graph instructions as ordinary torch operations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._graph.derivatives import with_gates, without_rules
from ..._graph.graph import Graph, Instruction, freeze, placeholders
from ..._graph.lowering import for_precision
from ..._graph.opcodes import Opcode
from ..._graph.routines import Routine


def _atan2(y: Any, x: Any) -> Any:
    """With derivative 0 at the origin, as in the kernels."""
    away = (x != 0) | (y != 0)
    return torch.where(away, torch.atan2(y, torch.where(away, x, 1)), torch.atan2(y.detach(), x.detach()))


RULES: dict[str, Callable[..., Any]] = {
    **{opcode: getattr(operator, opcode) for opcode in ("add", "sub", "mul", "neg", "lt", "le", "eq")},
    **{
        opcode: getattr(torch, opcode)
        for opcode in ("abs", "sqrt", "sin", "cos", "exp", "log", "div", "floor", "fmod", "copysign")
    },
    "atan2": _atan2,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "select": torch.where,
    "stop": torch.detach,
    "pow2": lambda x: torch.exp2(x.detach()),
    "exponent": lambda x: (torch.frexp(x.detach())[1] - 1).to(x.dtype),
    "gate": lambda live, x: torch.where(live, x, 1),
}


@functools.lru_cache(512)
def gated(routine: Routine, single: bool) -> Graph:
    inputs = [placeholders(k, math.prod(shape)) for k, shape in enumerate(routine.inputs)]
    return freeze(with_gates(for_precision(without_rules(routine.graph), single), inputs), inputs)


def evaluate(graph: Graph, inputs: Sequence[Sequence[Any]], real: Any, device: Any) -> list[list[Any]]:
    def rule(instruction: Instruction, args: list[Any]) -> Any:
        opcode, _, detail = instruction
        if opcode in ("const", "flag"):
            return torch.full((), detail, dtype=real if opcode is Opcode.CONST else torch.bool, device=device)
        if opcode is Opcode.ITEM:
            return args[0][detail]
        if opcode != "loop":
            return RULES[opcode](*args)
        # A traced loop cannot end early, so it runs to its limit.
        args, size = [arg.detach() for arg in args], len(detail.body.outputs[0])
        state, done = args[:size], torch.full((), False, device=device)
        for _ in range(detail.limit):
            following, (finished,) = evaluate(detail.body, [state, args[size:]], real, device)
            state, done = [torch.where(done, old, new) for old, new in zip(state, following)], done | finished
        return state

    return graph.evaluate(inputs, rule)
