"""Tells the dispatcher how to load each front end. No library is imported before one of its arrays is met."""

from __future__ import annotations

from types import ModuleType
from typing import Protocol

from .._dispatch import frontends
from .._dispatch.public import Public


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


class _Keyed(Protocol):
    _key: str


def call_while_compiling(self: _Keyed, /, *args: object, **kwargs: object) -> object:
    """What `torch.compile` traces in place of a public function's own call."""
    import smallmat._frontends.torch.dynamo as dynamo  # Dynamo runs imports for real, which registers our operator

    return dynamo.call(self._key, args, kwargs)


frontends.loaders.append(_load)
Public.__call__._torchdynamo_inline = call_while_compiling  # type: ignore[attr-defined]
