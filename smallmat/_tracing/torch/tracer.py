"""Running a function on stand-in tensors. This mode sees its Python calls, for the few that bypass the dispatcher."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._frontends.torch import private
from ..._graph.arrays import Symbolic, is_traced, plain, stop_gradient, traced
from ..._graph.session import Untraceable, current, is_users
from .. import indexing
from ..ufuncs import converted, type_of, unsupported
from . import custom, picks
from .memory import address, name_of
from .operators import Operators, mapped, tensors_in

_Function: TypeAlias = Callable[..., object]
_Keywords: TypeAlias = dict[str, object]
_CONSTRUCTORS = {"tensor": 0, "as_tensor": 0, "asarray": 0, "new_tensor": 1}  # with the position of the data
_READS_MEMORY = ("data_ptr", "untyped_storage", "storage", "__dlpack__", "__reduce_ex__", "apply_", "map_")
_READS_LENGTH = ("shape", "size", "numel", "nelement", "__len__", "__iter__")
_READS_DTYPE = ("dtype", "is_floating_point", "element_size", "itemsize", "is_signed")
current_tracer: ContextVar[Tracer] = ContextVar("tracer")


class NeedsNumpy(Untraceable):
    """A tensor was given to NumPy."""


def is_undisturbed() -> bool:
    """Whether this thread is inside none of torch's modes and transforms."""
    modes = private.dispatch_modes, private.has_function_mode, private.are_transforms_active, private.is_tracing
    return private.has("kernels") and not any(is_active() for is_active in modes)


def _name_of(function: _Function) -> str:
    """A property arrives as the `__get__` or `__set__` of its descriptor."""
    name = getattr(function, "__name__", "")
    if name not in ("__get__", "__set__"):
        return name
    return getattr(getattr(function, "__self__", None), "__name__", "") + "=" * (name == "__set__")


def _applied_to() -> list[object]:
    """The arguments of the custom functions whose forward passes are running."""
    code = vars(torch.autograd.Function)["apply"].__func__.__code__
    return [
        x for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is code for x in frame.f_locals["args"]
    ]


def _is_called_by_user() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return is_users(
        next(x for x in frames if x.f_globals is not globals() and x.f_code.co_name != "__torch_function__")
    )


def _as_bound(x: object) -> object:
    return torch.tensor(x, dtype=torch.float64) if isinstance(x, int | float) else x


class Onlooker(TorchFunctionMode):
    """While a function runs on NumPy's stand-ins, `meet` is told of each real tensor whose values it reads."""

    def __init__(self, meet: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._meet = meet

    def __torch_function__(
        self, function: _Function, types: object, args: Sequence[object] = (), kwargs: _Keywords | None = None
    ) -> object:
        if _name_of(function) not in (*_READS_LENGTH, *_READS_DTYPE, "device", "ndim", "dim"):
            for tensor in tensors_in((args, kwargs)):
                self._meet(tensor)
        return function(*args, **(kwargs or {}))


class Tracer(TorchFunctionMode):
    """The stand-ins are of the class `kind`, if that is given.

    `meet` is told of each tensor that the function did not make, which then counts as a constant.
    """

    def __init__(
        self, dtype: str, meet: Callable[[Tensor], None], kind: type[Tensor] | None, denies_gradients: bool
    ) -> None:
        super().__init__()
        if not (private.has("tracing") and private.has("kernels")):
            raise RuntimeError(f"torch {torch.__version__} lacks what tracing its code needs; upgrade smallmat")
        self._operators = Operators(getattr(torch, dtype), self._own)
        self._meet, self._kind, self._denies_gradients = meet, kind, denies_gradients
        self._memory = self._operators.memory
        self._replacements = self._operators.replacements
        self._inputs: dict[torch.autograd.graph.Node | None, int] = {}
        self.frozen: dict[int, Tensor] = {}  # the modules' tensors that need no gradient, and go to a custom function
        self._constants: set[int] = set()  # the addresses of the constants that it has met

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = current_tracer.set(self)
        assert current.session is not None
        current.session.as_traced, current.session.as_stand_in = self.as_traced, self.as_stand_in
        current.session.is_stand_in = self._memory.__contains__
        try:
            with (
                torch.inference_mode(False),
                torch.set_grad_enabled(not self._denies_gradients),
                torch.autocast("cpu", enabled=False),
                torch.jit.optimized_execution(False),
                self._operators.active(),
                self,
            ):
                yield
        finally:
            current_tracer.reset(token)

    def _stand_in(self, values: Symbolic, name: str | None) -> Tensor:
        """A tensor that autograd takes for the result of an earlier step, so that it follows what becomes of it."""
        own = plain(traced(values))
        name = name or (own.flat[0].type.value if own.size else "real")
        dtype = self._operators.dtype if name == "real" else getattr(torch, name)
        with torch.enable_grad():
            tensor = torch.empty(own.shape, dtype=dtype, device="cpu", requires_grad=dtype.is_floating_point).clone()
        self._operators.seen.append(self._memory.write(tensor, own, is_new=True))
        self._operators.made.add(address(tensor))
        return tensor

    def tensor(self, values: Symbolic, dtype: str | None = None) -> Tensor:
        """The stand-in for a traced array."""
        with self._operators.suspended():
            tensor = self._stand_in(values, dtype)
        return tensor if self._kind is None else tensor.as_subclass(self._kind)

    def _input(self, k: int, values: Symbolic, dtype: str | None, read_only_as: str | None) -> Tensor:
        with self._operators.suspended():
            tensor = self._stand_in(values, dtype)
            self._inputs[tensor.grad_fn] = k
            if read_only_as:
                self._operators.read_only[address(tensor)] = read_only_as
        return tensor

    def argument(self, k: int, values: Symbolic, dtype: str | None, is_read_only: bool) -> Tensor:
        """The stand-in for input k."""
        tensor = self._input(k, values, dtype, "an argument, which the caller would not see," if is_read_only else None)
        return tensor if self._kind is None else tensor.as_subclass(self._kind)

    def replace(self, tensor: object, k: int, values: Symbolic, dtype: str | None) -> None:
        """Wherever the function uses this tensor from outside, it gets the stand-in for input k."""
        self._replacements[id(tensor)] = cast(Tensor, tensor), self._input(k, values, dtype, "a module's own tensor")

    def links(self, value: object) -> set[int]:
        """The inputs to which autograd would pass a gradient from what the function returned."""
        with self._operators.suspended():
            pending, seen = [self._own(x).grad_fn for x in tensors_in(value)], set[torch.autograd.graph.Node]()
        while pending:
            if (source := pending.pop()) is not None and source not in seen:
                seen.add(source)
                pending += [following for following, _ in source.next_functions]
        return {self._inputs[source] for source in seen if source in self._inputs}

    def array(self, tensor: Tensor) -> Symbolic:
        """The traced array for a stand-in or a constant."""
        self._settle()
        with self._operators.suspended():
            tensor = self._own(tensor)
            if tensor in self._operators.picks:
                raise picks.refusal()
            return traced(self._operators.read(tensor))

    def as_traced(self, value: object) -> object:
        """With a traced array for each tensor, in any nesting."""
        return mapped(self.array, value)

    def as_stand_in(self, value: object) -> object:
        """With a tensor for each traced array, in any nesting."""
        if isinstance(value, list | tuple):
            return getattr(value, "_make", value.__class__)(map(self.as_stand_in, value))
        return self.tensor(traced(value)) if is_traced(value) else value

    def result(self, value: object) -> tuple[Symbolic, str | None]:
        """The traced array for what the function returned, and its dtype unless that is the call's."""
        if not isinstance(value, Tensor):
            own = traced(mapped(self.array, value))
            return converted(own, type_of(own)), None
        values = self.array(value)
        with self._operators.suspended():
            own = self._own(value)
            dtype = self._operators.dtype if self._operators.is_weak(own) else own.dtype
        return traced(self._memory.converted(values, dtype)), None if dtype is self._operators.dtype else name_of(dtype)

    def _own(self, tensor: Tensor) -> Tensor:
        """What to use in place of a tensor: a stand-in for a module's, and a constant for any other from outside."""
        if id(tensor) in self._replacements:
            if not (torch.is_grad_enabled() or tensor.requires_grad) and any(x is tensor for x in _applied_to()):
                self.frozen[id(tensor)] = tensor
            return self._replacements[id(tensor)][1]
        if address(tensor) not in self._operators.made and address(tensor) not in self._constants:
            self._meet(tensor)
            self._replacements[id(tensor)] = tensor, (own := tensor.cpu())
            self._constants.add(address(own))
            return own
        return tensor

    def _is_picked(self, value: object) -> bool:
        with self._operators.suspended():
            return value in self._operators.picks

    def _settle(self) -> None:
        """No mode sees a custom function return, so this looks for one whenever gradients are on again."""
        if self._operators.unrecorded and torch.is_grad_enabled():
            with self._operators.busy():
                custom.settle(self._operators)

    def __torch_function__(
        self, function: _Function, types: object, args: Sequence[object] = (), kwargs: _Keywords | None = None
    ) -> object:
        if self._operators.is_busy:
            return function(*args, **(kwargs or {}))
        self._settle()
        name = _name_of(function)
        with self._operators.suspended():
            args = [mapped(self._own, x) for x in args]
            kwargs = {key: mapped(self._own, x) for key, x in (kwargs or {}).items()}
            is_traced = any(x in self._memory for x in tensors_in((args, kwargs)))
        if name in _READS_LENGTH and args and self._is_picked(args[0]):
            raise picks.refusal()
        if name in ("to", "cuda") and is_traced:  # A record has no device, but is wherever the call's arguments are.
            function, kwargs = Tensor.to, {key: x for key, x in kwargs.items() if key != "device"}
            args = [args[0], "cpu", *(x for x in args[1:] if isinstance(x, torch.dtype | Tensor))]
            args = [args[0], args[2]] if isinstance(args[-1], Tensor) else args
        return self._on_stand_ins(name, function, args, kwargs) if is_traced else function(*args, **kwargs)

    def _on_stand_ins(self, name: str, function: _Function, args: list[object], kwargs: _Keywords) -> object:
        if name in _CONSTRUCTORS:
            return self._constructed(name, function, args, kwargs)
        if name in _READS_MEMORY or "hook" in name:
            raise unsupported(f"Tensor.{name}", "use torch's operators, or a torch.autograd.Function")
        if name in ("numpy", "__array__"):
            raise NeedsNumpy("a traced tensor cannot become a NumPy array; use torch's functions on it")
        if name in ("clamp", "clip", "clamp_", "clip_") and len(tensors_in((args, kwargs))) == 2:
            # Beside a number, torch would read a bound of no axes as a number too.
            args, kwargs = list(map(_as_bound, args)), {key: _as_bound(x) for key, x in kwargs.items()}
        if args and isinstance(args[0], Tensor):
            return self._on_tensor(name, function, args[0], args, kwargs)
        return function(*args, **kwargs)

    def _on_tensor(self, name: str, function: _Function, x: Tensor, args: list[object], kwargs: _Keywords) -> object:
        """A call whose first argument is `x`."""
        if name in (*_READS_DTYPE, "requires_grad") and current.session is not None and _is_called_by_user():
            if name != "requires_grad":
                current.session.assume("floats" if x.is_floating_point() else "int64")
            elif self._denies_gradients:
                return False
            else:
                current.session.assume("gradients")
        match name:
            case "item" | "tolist":
                return self._as_numbers(x.reshape(()) if name == "item" else x)
            case "__repr__" | "__format__":
                return f"<traced tensor of shape {tuple(x.shape)}>"
            case "__deepcopy__":
                return x.detach().clone()
            case "__getitem__" | "__setitem__":
                return self._indexed(function, x, *args[1:])
            case "requires_grad_" | "requires_grad=" if x.grad_fn is None and x.is_floating_point():
                self._cut_off(x)
            case "unbind" | "split" | "chunk" | "tensor_split" if not self._is_picked(x):
                # Autograd forbids writes to views that were made together, but not to one that was made alone.
                parts = cast("Sequence[Tensor]", function(*args, **kwargs))
                return tuple(x.as_strided(part.shape, part.stride(), part.storage_offset()) for part in parts)
            case "batch_norm" | "instance_norm":  # They refuse statistics that need gradients.
                at = slice(3, 5) if function in (torch.batch_norm, torch.instance_norm) else slice(1, 3)
                args[at] = [mapped(Tensor.detach, y) for y in args[at]]
                kwargs |= {key: mapped(Tensor.detach, y) for key, y in kwargs.items() if key.startswith("running")}
            case "one_hot" if isinstance(count := kwargs.get("num_classes", args[-1]), int) and count > 0:
                return (x[..., None] == torch.arange(count)).long()  # torch would read the values to check them.
            case "data":
                with self._operators.suspended():
                    self._operators.untracked.add(address(x))
            case "data=":
                raise unsupported("assigning to .data", "write x.data.copy_(y), or x + (y - x).detach()")
        return function(*args, **kwargs)

    def _as_numbers(self, tensor: Tensor) -> object:
        """Python's numbers have no gradients. Each is a tensor of no axes here, which arithmetic treats alike."""
        with self._operators.suspended():
            if self._memory.is_constant(tensor):
                return self._memory.concrete(tensor).tolist()
        return [self._as_numbers(row) for row in tensor] if tensor.ndim else tensor.detach().clone()

    def _constructed(self, name: str, function: _Function, args: list[object], kwargs: _Keywords) -> object:
        """torch would copy the data straight from memory."""
        at = _CONSTRUCTORS[name]
        data = args[at] if len(args) > at else kwargs["data"]
        if not tensors_in(data) or (isinstance(data, Tensor) and name in ("as_tensor", "asarray")):
            return function(*args, **kwargs)

        def stacked(item: object) -> Tensor:
            if isinstance(item, list | tuple):
                return torch.stack([stacked(part) for part in item])
            if isinstance(item, Tensor):
                return item.reshape(()) if item.numel() == 1 and item is not data else item
            return torch.tensor(item, dtype=torch.float64 if isinstance(item, float) else None)

        dtype = kwargs.get("dtype") or (tensors_in(args)[0].dtype if at else (*args, None)[1])
        result = stacked(data).detach().to(dtype=dtype, copy=True)
        return self._cut_off(result).requires_grad_() if kwargs.get("requires_grad") else result

    def _from_list(self, items: object) -> object:
        return self._constructed("tensor", torch.tensor, [items], {})

    def _cut_off(self, tensor: Tensor) -> Tensor:
        """A new leaf of autograd, whose gradient must not reach the tensor whose memory it shares."""
        with self._operators.suspended():
            tensor.data = self._memory.new(stop_gradient(self._memory.nodes(tensor)), tensor.dtype)
            self._operators.made.add(address(tensor))
        return tensor

    def _indexed(self, function: _Function, x: Tensor, key: object, *value: object) -> object:
        """torch would read an index of no axes, or a list of them, as Python integers."""
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(self._from_list(p) if type(p) is list and tensors_in(p) else p for p in parts)
        value = tuple(self._from_list(v) if isinstance(v, list | tuple) else v for v in value)
        with self._operators.suspended():
            scalars = [p for p in tensors_in(parts) if not p.ndim and not self._memory.is_constant(p)]
        if not scalars:
            return function(x, parts if isinstance(key, tuple) else parts[0], *value)
        if scalars[0].dtype is torch.bool:
            if parts[0] is not scalars[0] or len(scalars) > 1:
                raise picks.refusal()
            return function(x[None], (scalars[0][None], *parts[1:]), *value)
        if any(p.ndim for p in tensors_in(parts)):
            raise unsupported("a traced index beside a tensor of indices", "index in two steps")
        flat = indexing.positions(tuple(x.shape), tuple(self.array(p) if isinstance(p, Tensor) else p for p in parts))
        positions = self.tensor(flat, "int64")
        if value:
            return x.put_(positions, torch.as_tensor(value[0], dtype=x.dtype).expand(positions.shape))
        return self._as_view(x.take(positions), x, flat)

    def _as_view(self, picked: Tensor, x: Tensor, flat: Symbolic) -> Tensor:
        """torch's row at an index of no axes is a view. Ours is a read-only copy, which follows later writes to `x`."""

        def refresh() -> None:
            self._memory.write(picked, indexing.take(self._memory.nodes(x), flat, None))
            if picked.is_floating_point() and not picked.requires_grad:
                self._operators.outdated.add(address(picked))

        with self._operators.suspended():
            self._operators.read_only[address(picked)] = "what a traced index picked"
            indexing.on_change(lambda: self._memory.nodes(x), refresh)
        return picked
