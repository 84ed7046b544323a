"""The backward pass of a `torch.autograd.Function`, traced as the derivative rule of what its forward pass gave."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..._graph.arrays import elementwise, plain
from ..._graph.derivatives import pull_back
from ..._graph.graph import Instruction, closure, placeholders_like, replay, with_tangents
from ..._graph.nodes import Node, Real, build, building_with, lift
from ..._graph.opcodes import Opcode
from ..._graph.session import current
from ..ufuncs import unsupported
from .memory import address
from .operators import Operators, unrecorded


class _Finished(Exception):
    """Stops autograd once the one function's backward pass has run."""


def settle(operators: Operators) -> None:
    """Give the results of each custom function that has just returned the derivatives that its `backward` defines."""
    pending, operators.unrecorded = operators.unrecorded, []
    results: dict[torch.autograd.graph.Node, dict[int, Tensor]] = {}
    for tensor in pending:
        if tensor.requires_grad and isinstance(function := tensor.grad_fn, BackwardCFunction):
            results.setdefault(function, {})[tensor.output_nr] = tensor
    for function, outputs in results.items():
        if function.name() == "BackwardHookFunctionBackward":
            raise unsupported("a module's backward hook", "remove it, or use a torch.autograd.Function")
        if function.name().startswith("GeneratedBackwardFor_smallmat_apply"):
            _inline_again(operators, function, outputs)
        else:
            _define_derivatives(operators, function, list(outputs.values()))


def _inline_again(operators: Operators, function: BackwardCFunction, outputs: dict[int, Tensor]) -> None:
    """One of smallmat's own functions, now with derivatives. A rule would hide which arm of a `where` is unused."""
    computation, _ = function.call
    with operators.suspended():
        inputs = list(map(operators.outside, function.saved_tensors[: len(computation.inputs)]))
        results = operators.inline(computation, inputs)
        for k, tensor in outputs.items():
            nodes = operators.memory.converted(results[k], tensor.dtype)
            if tensor._version:  # It has been written to since, with gradients off.
                nodes = elementwise(unrecorded, nodes, operators.memory.nodes(tensor))
            operators.memory.write(tensor, nodes)
            operators.held.discard(address(tensor))


def is_source_of(tensor: Tensor, source: torch.autograd.graph.Node, number: int) -> bool:
    return getattr(source, "variable", None) is tensor or (tensor.grad_fn is source and tensor.output_nr == number)


def _inputs_of(operators: Operators, function: torch.autograd.graph.Node) -> dict[int, Tensor]:
    """The tensors that its gradients go to, by their place among those gradients.

    No mode sees `apply`, so a module's tensor is there itself, and not its stand-in.
    """
    inputs = {}
    for k, (source, number) in enumerate(function.next_functions):
        if source is None:
            continue
        if outside := [x for x, _ in operators.replacements.values() if is_source_of(x, source, number)]:
            inputs[k] = outside[0]
        elif source.next_functions:  # a leaf here is a constant, or was cut off by `detach`
            found = (x for x in reversed(operators.seen) if x.grad_fn is source and x.output_nr == number)
            if (tensor := next(found, None)) is None:
                raise unsupported(f"{function.name()}, which changes an argument in place,", "return a new tensor")
            inputs[k] = tensor
    return inputs


def _fill(operators: Operators, tensors: Sequence[Tensor], nodes: Sequence[Node]) -> None:
    rest = iter(nodes)
    for tensor in tensors:
        operators.memory.write(tensor, np.fromiter(rest, object, tensor.numel()).reshape(tensor.shape))


def _gradients(
    operators: Operators,
    function: torch.autograd.graph.Node,
    inputs: dict[int, Tensor],
    outputs: list[Tensor],
    cotangents: list[Tensor],
) -> list[Real]:
    found: list[Tensor | None] = []

    def finish(gradients: Sequence[Tensor | None], _: object) -> None:
        found.extend(gradients)
        raise _Finished

    with function.register_hook(finish), operators.ignoring_autograd():
        try:
            torch.autograd.grad(outputs, list(inputs.values()), cotangents, retain_graph=True, allow_unused=True)
        except _Finished:
            operators.unrecorded.clear()
    with operators.suspended():
        arrays = (
            np.zeros(x.shape) if (g := found[k]) is None else operators.memory.nodes(g) for k, x in inputs.items()
        )
        return [item for array in arrays for item in plain(array).flat]


def _define_derivatives(operators: Operators, function: torch.autograd.graph.Node, outputs: list[Tensor]) -> None:
    memory = operators.memory
    with operators.suspended():
        inputs = _inputs_of(operators, function)
        x = [node for tensor in inputs.values() for node in operators.read(operators.outside(tensor)).flat]
        y = [node for tensor in outputs for node in memory.converted(memory.nodes(tensor), tensor.dtype).flat]
        for tensor in outputs:
            if address(tensor) not in operators.held:  # it is an argument, which must keep its own derivatives
                tensor.data = memory.new(memory.nodes(tensor), tensor.dtype)
                operators.made.add(address(tensor))
            operators.held.discard(address(tensor))
        if not (x and y):
            return
        own = placeholders_like(0, [*y, *y])
        cotangents = [torch.zeros_like(tensor) for tensor in outputs]
        operators.made.update(map(address, cotangents))
        _fill(operators, [*outputs, *cotangents], own)
    gradients = list(map(lift, _gradients(operators, function, inputs, outputs, cotangents)))
    with operators.suspended(), building_with(None):
        ruled = [build(Opcode.STOP, node) for node in y]
        repeats = Counter[tuple[Node, ...]]()
        is_linear = _is_linear(gradients, own)
        if not is_linear and current.session is not None:
            current.session.assume("own records")
            operators.nonlinear += 1
        for rows, columns in _independent_parts(gradients, own):
            repeats[given := tuple(x[i] for i in rows)] += 1
            occurrence = 0 if is_linear else operators.nonlinear << 16 | repeats[given]
            stand_ins = [own[half + j] for half in (0, len(y)) for j in columns]
            part = _ruled([*given], [y[j] for j in columns], [gradients[i] for i in rows], stand_ins, occurrence)
            for j, node in zip(columns, part):
                ruled[j] = node
        _fill(operators, outputs, ruled)


def _is_linear(gradients: list[Node], own: list[Node]) -> bool:
    """Whether they are linear in the cotangents, which are the second half of `own`."""

    def degree(instruction: Instruction, args: list[int | None]) -> int | None:
        """It is None for a zero, and 2 for anything that is not linear."""
        opcode, known = instruction.opcode, [x or 0 for x in args]
        if opcode is Opcode.INPUT:
            return int(not instruction.element[0] and instruction.element[1] >= len(own) // 2)
        if not any(known):
            return None if opcode is Opcode.CONST and not instruction.value else 0
        if opcode is Opcode.MUL or (opcode is Opcode.DIV and not known[1]):
            return min(sum(known), 2)
        is_choice = opcode is Opcode.SELECT and not known[0]
        is_sum = opcode in (Opcode.ADD, Opcode.SUB, Opcode.NEG, Opcode.CAST) and instruction.type.is_float
        return 1 if (is_sum or is_choice) and {*args[is_choice:]} <= {1, None} else 2

    return {*closure([gradients], own, hoists=True)[0].evaluate(None, degree)[0]} <= {1, None}


def _independent_parts(gradients: list[Node], own: list[Node]) -> list[tuple[list[int], list[int]]]:
    """Groups of inputs, each with the outputs that their gradients come from. So the records of a batch stay apart."""
    count = len(own) // 2

    def sources(instruction: Instruction, args: list[frozenset[int]]) -> frozenset[int]:
        is_own = instruction.opcode is Opcode.INPUT and not instruction.element[0]
        return frozenset([instruction.element[1] % count]) if is_own else frozenset().union(*args)

    parts: list[tuple[list[int], frozenset[int]]] = []
    for i, found in enumerate(closure([gradients], own, hoists=True)[0].evaluate(None, sources)[0]):
        if not gradients[i].equals(0):
            found = found or frozenset(range(count))
            joined = [part for part in parts if part[1] & found]
            parts = [part for part in parts if not part[1] & found]
            parts.append(([i, *(k for rows, _ in joined for k in rows)], found.union(*(part[1] for part in joined))))
    return [(sorted(rows), sorted(columns)) for rows, columns in parts]


def _ruled(x: list[Node], y: list[Node], gradients: list[Node], own: list[Node], occurrence: int) -> list[Node]:
    """`y` with a rule that gives `x` these gradients. They were traced from `own`, for y and its cotangents."""
    backward, saved = closure([gradients], own, hoists=True)

    def pulled(given: list[Node], y: list[Node], cotangents: list[Node]) -> list[Real]:
        return [*backward.evaluate([[*y, *cotangents], given[len(x) :]], replay)[0], *[0] * len(saved)]

    def pushed(given: list[Node], y: list[Node], changes: list[Node]) -> list[Node]:
        """The backward pass is linear in the cotangents, so forward mode is its transpose."""
        values = backward.values([[*y, *(0 * item for item in y)], given[len(x) :]], replay)
        transposed = pull_back(backward, values, zip(backward.outputs[0], changes), [0])
        return [transposed[0, len(y) + k] for k in range(len(y))]

    return with_tangents([*x, *saved], y, pushed, pulled, occurrence)
