"""A computation as `jax.numpy`, for platforms other than the CPU. JAX never differentiates this."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ..._arrays.library import Arrays, Library, common_rules
from ..._graph.opcodes import Opcode


class Jax(Library):
    xp, is_differentiated = jnp, False
    rules = common_rules(jnp) | {
        Opcode.QUOTIENT: lambda a, b: (a - jnp.fmod(a, b)) // b,
        Opcode.STOP: operator.pos,
        Opcode.POW2: lambda x: jnp.ldexp(jnp.ones_like(x), x.astype(np.int32)),
        Opcode.EXPONENT: lambda x: (jnp.frexp(x)[1] - 1).astype(x.dtype),
    }

    def constant(self, value: float | np.ndarray, dtype: str) -> jax.Array:
        own = jax.dtypes.canonicalize_dtype(dtype)
        with np.errstate(over="ignore"):
            array = np.asarray(np.clip(value, np.iinfo(own).min, np.iinfo(own).max) if dtype == "int64" else value, own)
        # XLA would reorder arithmetic on constants that it can see, and so undo scaling and exact rounding.
        return jax.lax.optimization_barrier(jnp.asarray(array))

    def cast(self, array: jax.Array, dtype: str) -> jax.Array:
        return array.astype(jax.dtypes.canonicalize_dtype(jnp.dtype(dtype)))

    def arange(self, length: int) -> jax.Array:
        return jnp.arange(length)

    def expand(self, array: jax.Array, shape: Sequence[int]) -> jax.Array:
        return jnp.broadcast_to(array, shape)

    def unsqueeze(self, array: jax.Array, axis: int) -> jax.Array:
        return jnp.expand_dims(array, axis)

    def move_axis(self, array: jax.Array, source: int, destination: int) -> jax.Array:
        return jnp.moveaxis(array, source, destination)

    def unbind(self, array: jax.Array, axis: int) -> Sequence[jax.Array]:
        return jnp.unstack(array, axis=axis)

    def add_at(self, rows: int, positions: jax.Array, values: jax.Array) -> jax.Array:
        return jnp.zeros((rows, *values.shape[1:]), values.dtype).at[positions].add(values)

    def repeat(
        self, step: Callable[[jax.Array, Arrays], tuple[jax.Array, Arrays]], done: jax.Array, values: Arrays, limit: int
    ) -> Arrays:
        return jax.lax.while_loop(
            lambda x: (x[0] < limit) & ~x[1].all(), lambda x: (x[0] + 1, *step(*x[1:])), (0, done, values)
        )[2]

    def scan(
        self, step: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]], carried: Arrays, rows: Arrays, reverse: bool
    ) -> Arrays:
        return jax.lax.scan(step, carried, rows, reverse=reverse)[1]
