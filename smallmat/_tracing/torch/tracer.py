"""Running a function on stand-in tensors. This mode sees its Python calls, for the few that bypass the dispatcher."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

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

_CONSTRUCTORS = {"tensor": 0, "as_tensor": 0, "asarray": 0, "new_tensor": 1}  # with the position of the data
_READS_MEMORY = ("data_ptr", "untyped_storage", "storage", "__dlpack__", "__reduce_ex__", "apply_", "map_")
_READS_LENGTH = ("shape", "size", "numel", "nelement", "__len__", "__iter__")
_READS_DTYPE = ("dtype", "is_floating_point", "element_size", "itemsize", "is_signed")
_SEVERAL_VIEWS = ("unbind", "split", "chunk", "tensor_split")  # Autograd forbids writes to these, but not to one view.
_current: ContextVar[Tracer] = ContextVar("tracer")


class NeedsNumpy(Untraceable):
    """A tensor was given to NumPy."""


def current_tracer() -> Tracer | None:
    return _current.get(None)


def is_undisturbed() -> bool:
    """Whether this thread is inside none of torch's modes and transforms."""
    modes = private.dispatch_modes, private.has_function_mode, private.are_transforms_active, private.is_tracing
    return private.has("kernels") and not any(is_active() for is_active in modes)


def _name_of(function: Callable[..., object]) -> str:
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


class Onlooker(TorchFunctionMode):
    """While a function runs on NumPy's stand-ins, `meet` is told of each real tensor whose values it reads."""

    def __init__(self, meet: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._meet = meet

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if _name_of(function) not in (*_READS_LENGTH, *_READS_DTYPE, "device", "ndim", "dim"):
            for tensor in tensors_in((args, kwargs)):
                self._meet(tensor)
        return function(*args, **(kwargs or {}))


class Tracer(TorchFunctionMode):
    """`meet` is told of each tensor that the function did not make, which then counts as a constant."""

    def __init__(self, dtype: str, meet: Callable[[Tensor], None], kind: type[Tensor] | None = None) -> None:
        super().__init__()
        if not (private.has("tracing") and private.has("kernels")):
            raise RuntimeError(f"torch {torch.__version__} lacks what tracing its code needs; upgrade smallmat")
        self._operators = Operators(getattr(torch, dtype), self._own)
        self._meet, self._kind = meet, kind
        self._memory = self._operators.memory
        self._replacements = self._operators.replacements
        self._inputs: dict[torch.autograd.graph.Node | None, int] = {}
        self.frozen: dict[int, Tensor] = {}  # those from outside that need no gradient, and go to a custom function
        self.denies_gradients = False  # whether to answer that none is needed
        self._constants: set[int] = set()  # the addresses of those that it has met

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = _current.set(self)
        assert current.session is not None
        current.session.as_traced, current.session.as_stand_in = self.as_traced, self.as_stand_in
        current.session.is_stand_in = self._memory.__contains__
        try:
            with (
                torch.inference_mode(False),
                torch.set_grad_enabled(not self.denies_gradients),
                torch.autocast("cpu", enabled=False),
                torch.jit.optimized_execution(False),
                self._operators.active(),
                self,
            ):
                yield
        finally:
            _current.reset(token)

    def _stand_in(self, values: Symbolic, dtype: torch.dtype | None = None) -> Tensor:
        """One that autograd takes for the result of an earlier step, so that it follows what becomes of it."""
        own = plain(traced(values))
        if dtype is None:
            type = own.flat[0].type.value if own.size else "real"
            dtype = self._operators.dtype if type == "real" else getattr(torch, type)
        with torch.enable_grad():
            tensor = torch.empty(own.shape, dtype=dtype, device="cpu", requires_grad=dtype.is_floating_point).clone()
        self._operators.seen.append(self._memory.write(tensor, own, is_new=True))
        self._operators.made.add(address(tensor))
        return tensor

    def tensor(self, values: Symbolic, dtype: str | None = None) -> Tensor:
        """The stand-in for a traced array."""
        with self._operators.suspended():
            tensor = self._stand_in(values, dtype and getattr(torch, dtype))
        return tensor if self._kind is None else tensor.as_subclass(self._kind)

    def argument(self, k: int, values: Symbolic, dtype: str | None, is_read_only: bool) -> Tensor:
        """The stand-in for input k."""
        with self._operators.suspended():
            tensor = self._stand_in(values, getattr(torch, dtype) if dtype else None)
            self._inputs[tensor.grad_fn] = k
            if is_read_only:
                self._operators.read_only[address(tensor)] = "an argument, which the caller would not see,"
        return tensor if self._kind is None else tensor.as_subclass(self._kind)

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

    def replace(self, tensor: object, k: int, values: Symbolic, dtype: str | None) -> None:
        """Wherever the function uses this tensor from outside, it gets the stand-in for input k."""
        with self._operators.suspended():
            own = self._stand_in(values, getattr(torch, dtype) if dtype else None)
            self._replacements[id(tensor)], self._inputs[own.grad_fn] = (cast(Tensor, tensor), own), k
            self._operators.read_only[address(own)] = "a module's own tensor"

    def _own(self, tensor: Tensor) -> Tensor:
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
        if self._operators.unrecorded and torch.is_grad_enabled():
            was_busy, self._operators.is_busy = self._operators.is_busy, True
            try:
                custom.settle(self._operators)
            finally:
                self._operators.is_busy = was_busy

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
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
        if name in ("to", "cuda") and is_traced:  # a record has no device: it is wherever the call's arguments are
            function, kwargs = Tensor.to, {key: x for key, x in kwargs.items() if key != "device"}
            args = [args[0], "cpu", *(x for x in args[1:] if isinstance(x, torch.dtype | Tensor))]
            args = [args[0], args[2]] if isinstance(args[-1], Tensor) else args
        return self._on_stand_ins(name, function, args, kwargs) if is_traced else function(*args, **kwargs)

    def _on_stand_ins(
        self, name: str, function: Callable[..., object], args: list[object], kwargs: dict[str, object]
    ) -> object:
        if name in _CONSTRUCTORS:
            return self._constructed(name, function, args, kwargs)
        if name in _READS_MEMORY or "hook" in name:
            raise unsupported(f"Tensor.{name}", "use torch's operators, or a torch.autograd.Function")
        if name in ("numpy", "__array__"):
            raise NeedsNumpy("a traced tensor cannot become a NumPy array; use torch's functions on it")
        first = args[0] if args else None
        if isinstance(first, Tensor):
            if name in (*_READS_DTYPE, "requires_grad") and current.session is not None and _is_called_by_user():
                if name != "requires_grad":
                    current.session.assume("floats" if first.is_floating_point() else "int64")
                elif self.denies_gradients:
                    return False
                else:
                    current.session.assume("gradients")
            if name in ("item", "tolist"):
                return self._as_numbers(first.reshape(()) if name == "item" else first)
            if name in ("__repr__", "__format__"):
                return f"<traced tensor of shape {tuple(first.shape)}>"
            if name == "__deepcopy__":
                return first.detach().clone()
            if name in ("__getitem__", "__setitem__"):
                return self._indexed(function, first, *args[1:])
            if name in ("requires_grad_", "requires_grad=") and first.grad_fn is None and first.is_floating_point():
                self._cut_off(first)
            if name in _SEVERAL_VIEWS and not self._is_picked(first):
                parts = cast("Sequence[Tensor]", function(*args, **kwargs))
                return tuple(first.as_strided(x.shape, x.stride(), x.storage_offset()) for x in parts)
            if name in ("batch_norm", "instance_norm"):  # They refuse statistics that need gradients.
                at = slice(3, 5) if function in (torch.batch_norm, torch.instance_norm) else slice(1, 3)
                args[at] = [mapped(Tensor.detach, x) for x in args[at]]
                kwargs |= {key: mapped(Tensor.detach, x) for key, x in kwargs.items() if key.startswith("running")}
            if name == "one_hot" and isinstance(count := kwargs.get("num_classes", args[-1]), int) and count > 0:
                return (first[..., None] == torch.arange(count)).long()  # torch would read the values to check them.
            if name == "data":
                with self._operators.suspended():
                    self._operators.untracked.add(address(first))
            if name == "data=":
                raise unsupported("assigning to .data", "write x.data.copy_(y), or x + (y - x).detach()")
        if name in ("clamp", "clip", "clamp_", "clip_") and len(tensors_in((args, kwargs))) == 2:
            # Beside a number, torch would read a bound of no axes as a number too.
            args = [torch.tensor(x, dtype=torch.float64) if isinstance(x, int | float) else x for x in args]
            kwargs = {
                k: torch.tensor(x, dtype=torch.float64) if isinstance(x, int | float) else x for k, x in kwargs.items()
            }
        return function(*args, **kwargs)

    def _as_numbers(self, tensor: Tensor) -> object:
        """Python's numbers have no gradients. Each is a tensor of no axes here, which arithmetic treats alike."""
        with self._operators.suspended():
            if self._memory.is_constant(tensor):
                return self._memory.concrete(tensor).tolist()
        return [self._as_numbers(row) for row in tensor] if tensor.ndim else tensor.detach().clone()

    def _constructed(
        self, name: str, function: Callable[..., object], args: list[object], kwargs: dict[str, object]
    ) -> object:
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

    def _cut_off(self, tensor: Tensor) -> Tensor:
        """A new leaf of autograd, whose gradient must not reach the tensor whose memory it shares."""
        with self._operators.suspended():
            tensor.data = self._memory.new(stop_gradient(self._memory.nodes(tensor)), tensor.dtype)
            self._operators.made.add(address(tensor))
        return tensor

    def _indexed(self, function: Callable[..., object], x: Tensor, key: object, *value: object) -> object:
        """torch would read an index of no axes, or a list of them, as Python integers."""
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(
            self._constructed("tensor", torch.tensor, [p], {}) if type(p) is list and tensors_in(p) else p
            for p in parts
        )
        value = tuple(
            self._constructed("tensor", torch.tensor, [v], {}) if isinstance(v, list | tuple) else v for v in value
        )
        with self._operators.suspended():
            scalars = [p for p in tensors_in(parts) if not p.ndim and not self._memory.is_constant(p)]
        if not scalars:
            return function(x, parts if isinstance(key, tuple) else parts[0], *value)
        if scalars[0].dtype is torch.bool:
            lifted = (parts[0][None], *parts[1:]) if parts[0] is scalars[0] else None
            if lifted is None or len(scalars) > 1:
                raise picks.refusal()
            return function(x[None], lifted, *value)
        if any(p.ndim for p in tensors_in(parts)):
            raise unsupported("a traced index beside a tensor of indices", "index in two steps")
        flat = indexing.positions(tuple(x.shape), tuple(self.array(p) if isinstance(p, Tensor) else p for p in parts))
        positions = self.tensor(flat, "int64")
        if value:
            return x.put_(positions, torch.as_tensor(value[0], dtype=x.dtype).expand(positions.shape))
        result = x.take(positions)
        with self._operators.suspended():
            self._operators.read_only[address(result)] = "what a traced index picked"
        return result
