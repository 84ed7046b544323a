"""A computation as `jax.numpy`, for platforms other than the CPU. JAX never differentiates this."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._batch.computation import Computation, Labels
from ..._batch.guards import with_gap_inputs
from ..._batch.scan import Scan
from ..._core.dtypes import is_wider, working
from ..._graph.graph import Graph, Instruction, Loop
from ..._graph.lowering import for_precision
from ..._graph.opcodes import Opcode
from ..._graph.routines import Routine

RULES: dict[str, Callable[..., Any]] = {
    **{opcode: getattr(operator, opcode) for opcode in ("add", "sub", "mul", "neg", "lt", "le", "eq")},
    **{
        opcode: getattr(jnp, opcode)
        for opcode in ("abs", "sqrt", "sin", "cos", "atan2", "exp", "log", "floor", "fmod", "copysign")
    },
    **{opcode: getattr(jnp, f"logical_{opcode}") for opcode in ("and", "or", "not")},
    "div": operator.truediv,
    "select": jnp.where,
    "stop": operator.pos,
    "pow2": lambda x: jnp.ldexp(jnp.ones_like(x), x.astype(np.int32)),
    "exponent": lambda x: (jnp.frexp(x)[1] - 1).astype(x.dtype),
}


def _evaluate(graph: Graph, inputs: Sequence[Sequence[jax.Array]], real: str) -> list[list[jax.Array]]:
    def iterate(loop: Loop, args: list[jax.Array]) -> list[jax.Array]:
        size, shape = len(loop.body.outputs[0]), jnp.broadcast_shapes(*(x.shape for x in args))

        def step(carried: Any) -> Any:
            turn, done, state = carried
            following, (finished,) = _evaluate(loop.body, [state, args[size:]], real)
            return turn + 1, done | finished, [jnp.where(done, old, new) for old, new in zip(state, following)]

        start = 0, jnp.zeros(shape, bool), [jnp.broadcast_to(x, shape) for x in args[:size]]
        return list(jax.lax.while_loop(lambda x: (x[0] < loop.limit) & ~x[1].all(), step, start)[2])

    def rule(instruction: Instruction, args: list[Any]) -> Any:
        opcode, _, detail = instruction
        if opcode in (Opcode.CONST, Opcode.FLAG):
            # XLA would reorder arithmetic on constants that it can see, and so undo scaling and exact rounding.
            with np.errstate(over="ignore"):
                return jax.lax.optimization_barrier(
                    jnp.asarray(np.asarray(detail, real if opcode is Opcode.CONST else bool))
                )
        return (
            iterate(detail, args)
            if opcode is Opcode.LOOP
            else args[0][detail]
            if opcode is Opcode.ITEM
            else RULES[opcode](*args)
        )

    return graph.evaluate(inputs, rule)


def _map(routine: Routine, arrays: Sequence[jax.Array], batch: Sequence[int], real: str) -> list[jax.Array]:
    """Each array has an axis for every loop."""
    inputs = [[x[(..., *index)] for index in np.ndindex(*record)] for x, record in zip(arrays, routine.inputs)]
    return [
        jnp.stack([jnp.broadcast_to(value, batch) for value in values], -1).reshape(*batch, *output.shape)
        for values, output in zip(
            _evaluate(for_precision(routine.graph, real == "float32"), inputs, real), routine.outputs
        )
    ]


def doubled(scan: Scan, links: jax.Array, combine: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
    for ancestors in scan.rounds(links.shape[scan.label]):
        joined = combine(jnp.take(links, ancestors.clip(0), scan.label), links)
        links = jnp.where(np.expand_dims(ancestors >= 0, tuple(range(1, links.ndim - scan.label))), joined, links)
    return links


def run(computation: Computation, dtype: str, operands: Sequence[jax.Array]) -> list[jax.Array]:
    real, rank, sizes = working(dtype), computation.rank, computation.sizes([x.shape for x in operands])
    arrays = [*operands, *(jnp.asarray(x.array(sizes), real) for x in computation.supplied)]

    def aligned(x: jax.Array, labels: Labels) -> jax.Array:
        return x.reshape(*(sizes[label] if label in labels else 1 for label in range(rank)), *x.shape[len(labels) :])

    positions = [aligned(jnp.arange(size), (label,)) for label, size in enumerate(sizes[:rank])]
    for lookup, length in zip(computation.lookups, sizes[rank:]):
        index, missing = (
            aligned(arrays[lookup.operand], computation.inputs[lookup.operand]),
            lookup.missing_index(length),
        )
        index = index.astype(jax.dtypes.canonicalize_dtype(np.int64))
        present = (index >= -length * lookup.wraps) & (index < length) & (True if missing is None else index != missing)
        positions.append(jnp.where(present, index % max(length, 1), length))  # which JAX fills in, or drops

    def place(labels: Labels) -> tuple[Any, ...]:
        return tuple(jnp.broadcast_to(0 if label is None else positions[label], sizes[:rank]) for label in labels)

    def gathered(x: jax.Array, labels: Labels, own: Any) -> jax.Array:
        if computation.lookup_of(labels) is None:
            return aligned(x, labels).astype(own)
        if 0 in x.shape:
            return jnp.full((*sizes[:rank], *x.shape[len(labels) :]), math.nan, own)
        return x.astype(own).at[place(labels)].get(mode="fill")

    def gap(a: int, b: int) -> jax.Array:
        own = jax.dtypes.canonicalize_dtype(np.result_type(arrays[a].dtype, arrays[b].dtype, np.int64))
        difference = gathered(arrays[a], computation.inputs[a], own) - gathered(arrays[b], computation.inputs[b], own)
        return jnp.where(jnp.isnan(records[a]) | jnp.isnan(records[b]), math.nan, difference.astype(real))

    records = [gathered(x, labels, real) for x, labels in zip(arrays, computation.operands)]
    for lookup, position, length in zip(computation.lookups, positions[rank:], sizes[rank:]):
        records[lookup.operand] = (position < length).astype(real)
    scalars = tuple(k for k in range(len(operands)) if not computation.records[k])
    routine, pairs = with_gap_inputs(
        computation.routine, tuple(k for k in scalars if is_wider(arrays[k].dtype.name, real)), scalars
    )
    values = _map(routine, records + [gap(*pair) for pair in pairs], sizes[:rank], real)
    if isinstance(computation, Scan):
        return [doubled(computation, values[0], lambda *pair: _map(computation.combine, pair, sizes[:rank], real)[0])]
    results = []
    for value, (labels, own), shape in zip(values, computation.results, computation.result_shapes(sizes)):
        value = value.astype(int) if own == "int64" else value
        if computation.lookup_of(labels) is not None:
            results.append(jnp.zeros(shape, value.dtype).at[place(labels)].add(value, mode="drop"))
        else:
            summed = [label for label in range(rank) if label not in labels]
            results.append((value.sum(summed) if summed else value).reshape(shape))
    return results
