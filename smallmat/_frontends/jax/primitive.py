"""One JAX primitive for every computation. Its derivatives and its batching are further computations."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..._arrays import evaluation
from ..._batch.computation import Computation
from . import ffi
from .fallback import Jax

primitive = Primitive("smallmat")
primitive.multiple_results = True


@dataclasses.dataclass(frozen=True)
class _Named:
    """A tangent's `origin` is the computation that it differentiates, and the inputs that it differentiates by."""

    computation: Computation
    dtype: str
    origin: tuple[Computation, tuple[int, ...]] | None = None

    def __repr__(self) -> str:
        return self.computation.name  # which keeps a printed jaxpr short


def allowing_float64(dtypes: Iterable[object]) -> contextlib.AbstractContextManager[object]:
    """By default JAX rounds float64 to float32 wherever it meets it, but a fit needs its moments whole."""
    return jax.enable_x64(True) if "float64" in map(str, dtypes) else contextlib.nullcontext()


def _varying(x: jax.Array) -> frozenset[str]:
    """The axes of a `shard_map` along which it differs from one device to the next."""
    aval = jax.typeof(x)
    return frozenset(aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma)


def _placed_alike(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Whole on each device, and varying along the same axes. JAX transposes these steps into the sums over devices."""
    whole = [jax.sharding.reshard(x, jax.P()) if any(jax.typeof(x).sharding.spec) else x for x in arrays]
    every = frozenset().union(*map(_varying, whole))
    return [jax.lax.pcast(x, tuple(every - _varying(x)), to="varying") if every - _varying(x) else x for x in whole]


def _bind(call: _Named, operands: Sequence[jax.Array]) -> list[jax.Array]:
    with allowing_float64(x.dtype for x in operands):
        return list(primitive.bind(*_placed_alike([jnp.asarray(x) for x in operands]), call=call))


def apply(dtype: str, computation: Computation, operands: Sequence[jax.Array]) -> list[jax.Array]:
    return _bind(_Named(computation, dtype), operands)


def _results(*operands: jax.Array | jax.core.ShapedArray, call: _Named) -> list[jax.core.ShapedArray]:
    computation = call.computation
    shapes = computation.result_shapes(computation.sizes([x.shape for x in operands]))
    dtypes = computation.result_dtypes(call.dtype, [x.dtype.name for x in operands])
    like = max(
        (x if isinstance(x, jax.core.ShapedArray) else jax.typeof(x) for x in operands),
        key=lambda x: x.sharding.mesh.size,
    )
    whole = like.sharding.update(spec=jax.P())
    own = [jnp.dtype(x) if x == "float64" else jax.dtypes.canonicalize_dtype(jnp.dtype(x)) for x in dtypes]
    return [like.update(shape=shape, dtype=x, weak_type=False, sharding=whole) for shape, x in zip(shapes, own)]


@functools.lru_cache(1024)
def _jitted(call: _Named) -> Callable[..., list[jax.Array]]:
    return jax.jit(functools.partial(primitive.bind, call=call))


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[jax.Array], *, call: _Named) -> tuple[list[jax.Array], ...]:
    computation, results = call.computation, primitive.bind(*primals, call=call)
    wrt = tuple(k for k, t in enumerate(tangents) if type(t) is not ad.Zero and t.dtype != jax.dtypes.float0)
    found = {}
    if computation.floats:
        tangent = _Named(computation.jvp(wrt), call.dtype, (computation, wrt))
        found = dict(zip(computation.floats, _bind(tangent, [*primals, *(tangents[k] for k in wrt)])))
    return results, [
        found[k] if k in found else ad.Zero(jax.typeof(y).to_tangent_aval()) for k, y in enumerate(results)
    ]


def _transpose(cotangents: Sequence[jax.Array], *operands: jax.Array, call: _Named) -> list[jax.Array | None]:
    """A tangent's transpose is its origin's gradient, which may exist where the tangent itself is NaN."""
    linear = [k for k, x in enumerate(operands) if ad.is_undefined_primal(x)]
    computation, moved = call.origin or (call.computation, ())
    count, places = len(computation.inputs), computation.floats if call.origin else range(len(cotangents))
    given = {k: g for k, g in zip(places, cotangents) if type(g) is not ad.Zero}
    if not given:
        return [None] * len(operands)
    # The transpose of a linear map does not read that map's input, so zeros will do.
    with allowing_float64(operands[k].aval.dtype for k in linear):
        saved = [jnp.zeros(x.aval.shape, x.aval.dtype) if k in linear else x for k, x in enumerate(operands[:count])]
    run, wrt = functools.partial(apply, call.dtype), tuple(moved[k - count] if call.origin else k for k in linear)
    saved += run(computation, saved) if computation.needs_results else ()
    found = dict(zip(linear, computation.pull_back(run, saved, wrt, given)))
    return [found.get(k) for k in range(len(operands))]


def _batch(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, call: _Named
) -> tuple[list[jax.Array], list[int]]:
    with allowing_float64(x.dtype for x in operands):
        inputs = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    results = apply(call.dtype, call.computation.batched(tuple(axis is not None for axis in axes)), inputs)
    return results, [0] * len(results)


def _lowered(has_kernels: bool, *operands: jax.Array, call: _Named) -> Sequence[jax.Array]:
    def run(computation: Computation, inputs: Sequence[jax.Array]) -> list[jax.Array]:
        results = _results(*inputs, call=_Named(computation, call.dtype))
        if has_kernels and ffi.is_known() and not any(0 in x.shape for x in (*inputs, *results)):
            return ffi.call(computation, call.dtype, inputs, results)
        return evaluation.run(Jax(), computation, call.dtype, inputs)

    with allowing_float64(x.dtype for x in (*operands, *_results(*operands, call=call))):
        return call.computation.run_leniently(run, operands)


primitive.def_abstract_eval(_results)
primitive.def_impl(lambda *operands, call: _jitted(call)(*operands))
ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = _jvp, _transpose
batching.primitive_batchers[primitive] = _batch
for _platform in (None, "cpu"):
    _rule = mlir.lower_fun(functools.partial(_lowered, _platform == "cpu"), multiple_results=True)
    mlir.register_lowering(primitive, _rule, platform=_platform)
