"""Tells the dispatcher how to load each front end. No library is imported before one of its arrays is met."""

from __future__ import annotations

from types import ModuleType
from typing import Protocol, TypeVar, cast

from .._core.live import Live
from .._dispatch import frontends
from .._dispatch.public import Public

_Values = TypeVar("_Values")


def _load(kind: str) -> ModuleType:
    match kind:
        case "numpy":
            from . import host as module
        case "traced":
            from . import traced as module  # type: ignore[no-redef]
        case "torch":
            from .torch import calls as module  # type: ignore[no-redef]
        case "jax":
            from .jax import calls as module  # type: ignore[no-redef]
        case "dask":
            from . import dask as module  # type: ignore[no-redef]
        case "dlpack":
            from . import dlpack as module  # type: ignore[no-redef]
        case "numba":
            from .numba import overloads as module  # type: ignore[no-redef]
    return module


def is_constant(array: object) -> bool:
    """Whether no derivative can be asked of a result."""
    kind = frontends.kind_of(array)
    if kind == "torch":
        from .torch import state

        return state.route_for([array]) is state.Route.DIRECT and not state.in_forward_mode()
    return not frontends.is_instance(array, "jax.core", "Tracer")


def beside(values: _Values, array: object) -> _Values:
    """Host values that are to be used with an array. Beside a CUDA tensor they become one, with no upload if few."""
    if frontends.kind_of(array) != "torch":
        return values
    from .torch import device_memory

    return cast(_Values, device_memory.beside(values, array))


class _Keyed(Protocol):
    _key: str
    _hidden: tuple[tuple[str, Live], ...]


def call_while_compiling(self: _Keyed, /, *args: object, **kwargs: object) -> object:
    """What `torch.compile` traces in place of a public function's own call."""
    import smallmat._frontends.torch.dynamo as dynamo  # Dynamo runs imports for real, which registers our operator

    watch = getattr(self, "_watch", None)
    if watch is not None and watch.complaint:
        raise ValueError(watch.complaint)
    return dynamo.call(self._key, args, {**kwargs, **{name: x.holder[x.key] for name, x in self._hidden}})


is_constant._torchdynamo_inline = lambda array: False  # type: ignore[attr-defined]
beside._torchdynamo_inline = lambda values, array: values  # type: ignore[attr-defined]
frontends.loaders.append(_load)
Public.__call__._torchdynamo_inline = call_while_compiling  # type: ignore[attr-defined]
