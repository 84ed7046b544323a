"""One JAX primitive for every computation. Its derivatives and its batching are further computations."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..._batch.computation import Computation, Result
from ..._batch.scan import Scan
from . import ffi, plain

primitive = Primitive("smallmat")
primitive.multiple_results = True


class _Named:
    """Keeps a printed jaxpr short."""

    def __init__(self, computation: Computation, dtype: str) -> None:
        self.computation, self.dtype = computation, dtype

    def __hash__(self) -> int:
        return hash((self.computation, self.dtype))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Named) and (self.computation, self.dtype) == (other.computation, other.dtype)

    def __repr__(self) -> str:
        return self.computation.name


def _varying(x: jax.Array) -> frozenset[str]:
    """The axes of a `shard_map` along which it differs from one device to the next."""
    aval = jax.typeof(x)
    return frozenset(aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma)


def _placed_alike(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Whole on each device, and varying along the same axes. JAX transposes these steps into the sums over devices."""
    whole = [jax.sharding.reshard(x, jax.P()) if any(jax.typeof(x).sharding.spec) else x for x in arrays]
    every = frozenset().union(*map(_varying, whole))
    return [jax.lax.pcast(x, tuple(every - _varying(x)), to="varying") if every - _varying(x) else x for x in whole]


def apply(computation: Computation, dtype: str, operands: Sequence[Any]) -> list[jax.Array]:
    return list(primitive.bind(*_placed_alike([jnp.asarray(x) for x in operands]), call=_Named(computation, dtype)))


def _results(*operands: Any, call: _Named) -> list[Any]:
    computation = call.computation
    shapes = computation.result_shapes(computation.sizes([x.shape for x in operands]))
    dtypes = computation.result_dtypes(call.dtype, [x.dtype.name for x in operands])
    like = max(
        (x if isinstance(x, jax.core.ShapedArray) else jax.typeof(x) for x in operands),
        key=lambda x: x.sharding.mesh.size,
    )
    whole = like.sharding.update(spec=jax.P())
    return [
        like.update(shape=shape, dtype=jax.dtypes.canonicalize_dtype(jnp.dtype(x)), weak_type=False, sharding=whole)
        for shape, x in zip(shapes, dtypes)
    ]


@functools.lru_cache(1024)
def _jitted(call: _Named) -> Any:
    return jax.jit(functools.partial(primitive.bind, call=call))


def _in_rounds(scan: Scan, dtype: str, *operands: jax.Array) -> list[jax.Array]:
    """A scan as maps, whose tangents are linear computations that JAX can transpose."""
    every = tuple(range(scan.rank))
    own = Computation(scan.routine, scan.rank, scan.inputs, (Result(every, "working"),), scan.lookups, scan.supplied)
    joining = Computation(scan.combine, scan.rank, (every, every), (Result(every, "working"),))
    (links,) = apply(own, dtype, operands)
    return [plain.doubled(scan, links, lambda *pair: apply(joining, dtype, pair)[0]).astype(dtype)]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: _Named) -> tuple[list[Any], list[Any]]:
    computation, results = call.computation, primitive.bind(*primals, call=call)
    wrt = tuple(k for k, t in enumerate(tangents) if type(t) is not ad.Zero and t.dtype != jax.dtypes.float0)
    moved, changes = [tangents[k] for k in wrt], []
    if isinstance(computation, Scan):

        def scan(*own: jax.Array) -> list[jax.Array]:
            return _in_rounds(
                computation, call.dtype, *(own[wrt.index(k)] if k in wrt else x for k, x in enumerate(primals))
            )

        changes = jax.jvp(scan, [primals[k] for k in wrt], moved)[1]
    elif computation.floats:
        changes = apply(computation.jvp(wrt, computation.floats), call.dtype, [*primals, *moved])
    found = dict(zip(computation.floats, changes))
    return results, [
        found[k] if k in found else ad.Zero(jax.typeof(y).to_tangent_aval()) for k, y in enumerate(results)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: _Named) -> list[Any]:
    wrt = tuple(k for k, x in enumerate(operands) if ad.is_undefined_primal(x))
    given = {k: g for k, g in enumerate(cotangents) if type(g) is not ad.Zero}
    if not given:
        return [None] * len(operands)
    known = {(x.shape, x.dtype): x for k, x in enumerate(operands) if k not in wrt}

    def stand_in(aval: Any) -> Any:
        """The transpose of a linear map does not read that map's input, so anything of its shape will do."""
        return known[aval.shape, aval.dtype] if (aval.shape, aval.dtype) in known else jnp.zeros(aval.shape, aval.dtype)

    inputs = [stand_in(x.aval) if k in wrt else x for k, x in enumerate(operands)]
    found = dict(zip(wrt, apply(call.computation.vjp(wrt, tuple(given)), call.dtype, [*inputs, *given.values()])))
    return [found.get(k) for k in range(len(operands))]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: _Named) -> tuple[list[Any], list[int]]:
    inputs = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    results = apply(call.computation.batched([axis is not None for axis in axes]), call.dtype, inputs)
    return results, [0] * len(results)


def _as_plain(*operands: Any, call: _Named) -> list[Any]:
    found = plain.run(call.computation, call.dtype, operands)
    return [x.astype(wanted.dtype) for x, wanted in zip(found, _results(*operands, call=call))]


def _as_kernel(*operands: Any, call: _Named) -> list[Any]:
    results = _results(*operands, call=call)
    if not ffi.is_known() or any(0 in x.shape for x in (*operands, *results)):
        return _as_plain(*operands, call=call)
    return ffi.call(call.computation, call.dtype, operands, results)


primitive.def_abstract_eval(_results)
primitive.def_impl(lambda *operands, call: _jitted(call)(*operands))
ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = _jvp, _transpose
batching.primitive_batchers[primitive] = _batch
mlir.register_lowering(primitive, mlir.lower_fun(_as_plain, multiple_results=True))
mlir.register_lowering(primitive, mlir.lower_fun(_as_kernel, multiple_results=True), platform="cpu")
