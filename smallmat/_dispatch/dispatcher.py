"""The general path, which is the specification: it takes every call, and writes every error message."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from .._core.locking import lazy
from .._native import loading as native
from .._native.structs import NEWEST_PLAN, NO_PLAN
from . import checking, host, inline, shortcut
from .arguments import Argument, promote, read, result_kind, weak_array
from .request import Binding, Request
from .signature import ArgumentError, Parameter

_RUNNERS = {"torch": "_frontends.torch.calls", "dlpack": "_frontends.dlpack", "dask": "_frontends.dask"}
_SEQUENCES = (list, tuple)


@functools.cache
def _forwarding_code(count: int) -> types.CodeType:
    args = ", ".join(f"arg{k}" for k in range(count))
    return compile(f"lambda {args}: entry({args})", "<smallmat>", "eval").co_consts[0]


def dynamo_twin(key: str) -> Callable[..., Any]:
    """What torch.compile traces in place of a call to the native entry."""

    def twin(*args: Any) -> Any:
        import smallmat._frontends.torch.dynamo as dynamo  # Dynamo runs imports for real, which registers our op

        return dynamo.call(key, args)

    return twin


class Dispatcher:
    """`call(*arguments, out)` tries the native entry, which hands whatever it has not learnt to `general`."""

    def __init__(self, name: str, parameters: Sequence[Parameter]) -> None:
        self.name, self.parameters = name, parameters
        self.names = [parameter.name for parameter in parameters]
        self._array_positions = [k for k, parameter in enumerate(parameters) if parameter.record is not None]
        self.plans: list[Any] = [NO_PLAN, self._unknown, self._declined]
        self.namespace: dict[str, Any] = {"entry": self._first_call}
        self.home: dict[str, Any] = {}  # the globals of the public function
        code = _forwarding_code(len(parameters) + 1).replace(co_name=name)  # a copy, with inline caches of its own
        self.call: Any = types.FunctionType(code, self.namespace)

    def bind(self, args: Sequence[Any], arguments: dict[int, Argument]) -> Binding:
        raise NotImplementedError

    def prepare(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Work that must come before any cast. The native entry learns no call for which this does something."""
        return args

    def dtype(self, arguments: dict[int, Argument]) -> str | None:
        return promote(arguments.values())

    def install(self) -> None:
        entry = None if checking.ENABLED else native.make_entry(self.plans)
        self.namespace["entry"] = entry or (lambda *args: self.general(args, learn=False))
        shortcut.take(self.home, self.call, self.namespace["entry"])

    def forget(self) -> None:
        """Drop what the native entry has learnt."""
        self.plans[NEWEST_PLAN] = NO_PLAN

    def _first_call(self, *args: Any) -> Any:
        self.install()
        return self.namespace["entry"](*args)

    def _unknown(self, *args: Any) -> Any:
        """Lists go back to the entry as arrays."""
        arrays = None
        for k in self._array_positions:
            if type(args[k]) in _SEQUENCES and (array := weak_array(args[k])) is not None:
                arrays = arrays or list(args)
                arrays[k] = array
        if arrays and self.prepare(args) is args:
            return self.namespace["entry"](*arrays)
        return self.general(args, learn=True)

    def _declined(self, *args: Any) -> Any:
        if native.knows_torch():
            state = lazy("_frontends.torch.state")
            if state.has_default_device_only():
                return state.without_default_device(self.namespace["entry"], *args)
        return self.general(args, learn=False)

    def general(self, args: tuple[Any, ...], *, learn: bool) -> Any:
        prepared = self.prepare(args)
        arguments = {
            k: read(f"{self.name}: {parameter.name}", value)
            for k, (parameter, value) in enumerate(zip(self.parameters, prepared))
            if parameter.record is not None and not (parameter.optional and value is None)
        }
        try:
            binding = self.bind(prepared, arguments)
        except ArgumentError as error:
            raise ValueError(f"{self.name}: {error}") from None
        if args[-1] is not None and len(binding.computation.outputs) > 1:
            raise TypeError(f"{self.name}: out was given, but this call returns several arrays")
        if checking.ENABLED:
            for k, argument in arguments.items():
                if getattr(self.parameters[k].record, "rigid", False):
                    checking.check_rigid(f"{self.name}: {self.names[k]}", argument)

        plans = self.plans if learn and prepared is args else None
        request = Request(self.name, binding, prepared, arguments, self.names, self.dtype(arguments), plans)
        kind = result_kind(self.name, arguments.values())
        runner = host if kind == "numpy" else inline if kind == "traced" else lazy(_RUNNERS[kind])
        return runner.run(request)
