"""What back ends run: a graph with the shapes of its records, applied to each record or along a tree."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import as_numbers, plain, traced, where
from .derivatives import pull_back
from .graph import Graph, freeze, placeholders, record
from .nodes import number

Dims = tuple[int, ...]


class Output(NamedTuple):
    shape: Dims
    boolean: bool = False
    like: int | None = None  # a gradient has its input's shape and dtype, and is summed where that was broadcast


class Op:
    """A function from input records to output records."""

    reads_results = False

    def __init__(self, name: str, graph: Graph, inputs: Sequence[Dims], outputs: Sequence[Output]) -> None:
        self.name, self.graph, self.inputs, self.outputs = name, graph, tuple(inputs), tuple(outputs)
        self._derived: dict[Any, Op] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Op, (self.name, self.graph, self.inputs, self.outputs)

    @cached_property
    def key(self) -> str:
        """Equal for ops that compute the same, in any process."""
        return f"{self.graph.digest}{self.inputs}{[tuple(output) for output in self.outputs]}"

    def inline(self, *records: Any) -> list[Any]:
        """Apply the op to traced records."""
        outputs = self.graph.evaluate([list(plain(as_numbers(r)).flat) for r in records], record)
        return [traced(plain(values).reshape(output.shape)) for values, output in zip(outputs, self.outputs)]

    def vjp(self, wrt: tuple[int, ...], given: tuple[int, ...]) -> Op:
        """The op from (inputs, cotangents of the `given` outputs) to the gradients of the inputs `wrt`."""
        if (wrt, given) not in self._derived:
            shapes = [*self.inputs, *(self.outputs[k].shape for k in given)]
            nodes = [placeholders(k, math.prod(shape)) for k, shape in enumerate(shapes)]
            seeds = [pair for k, gs in zip(given, nodes[len(self.inputs) :]) for pair in zip(self.graph.outputs[k], gs)]
            gradients = pull_back(self.graph, self.graph.values(nodes, record), seeds, wrt)
            graph = freeze([[gradients[k, e] for e in range(len(nodes[k]))] for k in wrt], nodes)
            outputs = [Output(self.inputs[k], like=k) for k in wrt]
            self._derived[wrt, given] = Op(f"{self.name}_backward", graph, shapes, outputs)
        return self._derived[wrt, given]

    def only(self, kept: tuple[int, ...]) -> Op:
        """The op with just these outputs."""
        if kept not in self._derived:
            graph = Graph(self.graph.instructions, [self.graph.outputs[k] for k in kept]).rewrite(record)
            self._derived[kept] = Op(self.name, graph, self.inputs, [self.outputs[k] for k in kept])
        return self._derived[kept]


def trace(name: str, formula: Callable[..., Any], shapes: Sequence[Dims]) -> Op:
    """Record `formula`, which takes one array per shape and returns an array or a tuple of them."""
    nodes = [placeholders(k, math.prod(shape)) for k, shape in enumerate(shapes)]
    returned = formula(*(traced(plain(operand).reshape(shape)) for operand, shape in zip(nodes, shapes)))
    results = [plain(traced(result)) for result in (returned if isinstance(returned, tuple) else (returned,))]
    outputs = [Output(r.shape, all(node.is_boolean for node in r.flat)) for r in results]
    values = [r.flat if output.boolean else map(number, r.flat) for r, output in zip(results, outputs)]
    return Op(name, freeze(values, nodes), shapes, outputs)


class Chain:
    """The maths of a scan: `link = combine(parent's link, local(inputs))`, with `combine` associative."""

    def __init__(self, local: Op, combine: Callable[[Any, Any], Any]) -> None:
        shape = local.outputs[0].shape
        self.local = local
        self.combine = trace(local.name, combine, [shape, shape])

        def step(is_root: Any, parent: Any, *inputs: Any) -> Any:
            (own,) = local.inline(*inputs)
            return where(is_root, own, combine(parent, own))

        self.step = trace(local.name, step, [(), shape, *local.inputs])


class Scan:
    """A chain applied along one batch axis (counted from the last). No `parents` means each follows the one before.

    With `wrt`, the scan's backward pass: from (inputs, result, its cotangent) to the gradients of those inputs.
    """

    def __init__(self, chain: Chain, axis: int, parents: Dims | None, wrt: tuple[int, ...] = ()) -> None:
        self.chain, self.axis, self.parents, self.wrt = chain, axis, parents, wrt
        local = chain.local
        self.name = local.name + ("_backward" if wrt else "")
        self.inputs = local.inputs + (local.outputs[0].shape,) * (2 if wrt else 0)
        self.outputs = tuple(Output(local.inputs[k], like=k) for k in wrt) or local.outputs
        self.reads_results = not wrt  # so they must not be stored in less than the working precision
        self.key = f"{local.key}{axis}{parents}{wrt}"

    @property
    def step(self) -> Op:
        """Forward: (root?, parent, inputs) -> link. Backward: (the same, cotangent) -> (parent's share, gradients)."""
        return self.chain.step.vjp((1, *(k + 2 for k in self.wrt)), (0,)) if self.wrt else self.chain.step

    def vjp(self, wrt: tuple[int, ...], given: tuple[int, ...]) -> Scan:
        return Scan(self.chain, self.axis, self.parents, wrt)

    def parent_of(self, length: int) -> Sequence[int]:
        return range(-1, length - 1) if self.parents is None else self.parents

    @cached_property
    def links(self) -> np.ndarray:
        """How far along the axis each parent is. A link that leaves the axis marks a root."""
        return np.array([-1] if self.parents is None else [p - j for j, p in enumerate(self.parents)], np.int64)


Computation = Op | Scan
