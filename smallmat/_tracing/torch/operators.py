"""The dispatch mode: it sees each ATen operator that a traced function runs, beneath autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..._batch.computation import Computation
from ..._frontends import traced as inlining
from ..._frontends.torch import private
from ..._graph.arrays import Symbolic, elementwise, plain, stop_gradient, traced, where
from ..._graph.graph import with_tangents
from ..._graph.nodes import Node, building_with
from ..._graph.opcodes import Opcode
from ..._graph.session import Untraceable, current
from ..indexing import note_write
from ..ufuncs import unsupported
from .memory import Memory, address, name_of
from .picks import Picks
from .rules import MOVES, REDUCTIONS, RULES

if TYPE_CHECKING:
    from torch._ops import OpOverload as Operator

_Arguments: TypeAlias = tuple[Sequence[object], Mapping[str, object]]
_ABOUT_THE_RESULT = ("dtype", "layout", "device", "pin_memory", "memory_format")
_ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")  # torch does not declare these views.
_READS_NO_VALUES = ("empty_like", "zeros_like", "ones_like", "full_like", "is_same_size", "_linalg_check_errors")
_DIVIDES = ("div", "floor_divide", "remainder", "fmod")
_AUTOCAST = ("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv", "addbmm", "_prelu_kernel")
_COUNTS = ("sum", "prod", "cumsum", "cumprod")
_MAKES_INDICES = ("add", "sub", "rsub", "mul", "neg", "clone")


def mapped(function: Callable[[Tensor], object], value: object) -> object:
    """With `function` applied to each tensor in any nesting of lists, tuples and dictionaries."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple) and (type(value) in (list, tuple) or hasattr(value, "_make")):
        return getattr(value, "_make", type(value))([mapped(function, item) for item in value])
    return value


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, list | tuple | dict):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def _each(function: Callable[[Tensor], object], arguments: _Arguments) -> _Arguments:
    return [mapped(function, x) for x in arguments[0]], {key: mapped(function, x) for key, x in arguments[1].items()}


def _written_by(operator: Operator, arguments: _Arguments) -> list[Tensor]:
    """Batch normalisation updates its statistics just when it is training, whatever it declares."""
    parameters = private.schema_of(operator).arguments
    given = {**dict(zip((x.name for x in parameters), arguments[0])), **arguments[1]}
    if "running_mean" in given and "training" in given:
        return tensors_in(given["running_mean"]) if given["training"] else []
    return tensors_in([given.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write])


def _out_of_place(operator: Operator, arguments: _Arguments) -> tuple[Operator, _Arguments]:
    """The operator that returns what this one writes, such as `add` for `add_` or for `add` with `out=`."""
    name, parameters = operator.overloadpacket.__name__, private.schema_of(operator).arguments
    wanted = [(x.name, str(x.type)) for x in parameters if not x.is_out]
    packet = getattr(torch.ops.aten, name.replace("__i", "__", 1) if name.endswith("__") else name.rstrip("_"), None)
    for other in (getattr(packet, overload) for overload in packet.overloads()) if packet else ():
        own = [(x.name, str(x.type)) for x in private.schema_of(other).arguments if x.name not in _ABOUT_THE_RESULT]
        if own == [x for x in wanted if x[0] not in _ABOUT_THE_RESULT] and not private.schema_of(other).is_mutable:
            return other, (arguments[0], {key: x for key, x in arguments[1].items() if key in dict(wanted)})
    raise unsupported(f"torch's operator {operator.name()}", "use one that returns a new tensor")


def _decomposition_of(operator: Operator) -> Callable[..., object] | None:
    """Decompositions come down to torch's primitives, each of which knows the ATen operator that it stands for."""
    return private.DECOMPOSITIONS.get(operator) or getattr(operator, "impl_aten", None)


def _may_hide_differences(operator: Operator, inputs: Sequence[Tensor]) -> bool:
    """Whether it can give one result for all small numbers and another for large ones, as a comparison does."""
    name = operator.overloadpacket.__name__.rstrip("_")
    if name in ("_to_copy", "copy"):
        return inputs[-1].is_floating_point()
    return name in ("searchsorted", "bucketize") or (
        torch.Tag.pointwise in operator.tags and name not in _MAKES_INDICES
    )


def unrecorded(old: Node, new: Node) -> Node:
    """A write that autograd does not see changes a value, but its gradient still goes where it went."""
    if not old.type.is_float or old.opcode in (Opcode.CONST, Opcode.STOP):
        return new
    return with_tangents([old], [new], lambda x, y, dx: dx)[0]


class Operators:
    """`outside` gives what to use in place of a tensor, which differs only for one that the function did not make."""

    def __init__(self, dtype: torch.dtype, outside: Callable[[Tensor], Tensor]) -> None:
        self.dtype, self.outside = dtype, outside
        self.memory = Memory(dtype)
        self.picks = Picks(self.memory)
        self.seen: list[Tensor] = []  # every result, kept so that no address is used twice
        self.unrecorded: list[Tensor] = []  # those made with autograd off, which a custom function may then return
        self._unfinished: list[Operator] = []  # those whose decompositions are running
        self.is_busy = False
        self.obeys_autograd = True
        self.replacements: dict[int, tuple[Tensor, Tensor]] = {}  # by its id: a tensor from outside, and its stand-in
        self.nonlinear = 0  # how many backward passes so far were not linear

        # Each of these holds the addresses of storages.
        self.made: set[int] = set()
        self.weak: set[int] = set()  # constants whose dtype nobody chose
        self.held: set[int] = set()  # stand-ins that were made from nothing that needs a gradient
        self.untracked: set[int] = set()  # those of which `.data` was taken
        self.outdated: set[int] = set()  # rows that a traced index picked, whose gradients a later write has changed
        self.read_only: dict[int, str] = {}  # with what an error calls each

    @contextmanager
    def active(self) -> Iterator[None]:
        private.push_dispatch_mode(self)
        try:
            yield
        finally:
            private.pop_dispatch_mode(None)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Meanwhile torch's functions are called by us, and not by the user's code."""
        before, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = before

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Meanwhile code that runs above the dispatcher works on the real tensors."""
        private.pop_dispatch_mode(None)
        try:
            with self.busy():
                yield
        finally:
            private.push_dispatch_mode(self)

    @contextmanager
    def ignoring_autograd(self) -> Iterator[None]:
        before, self.obeys_autograd = self.obeys_autograd, False
        try:
            yield
        finally:
            self.obeys_autograd = before

    def read(self, tensor: Tensor) -> Symbolic:
        """Its nodes, which have derivatives only if autograd would pass a gradient back through the tensor."""
        if address(tensor) in self.outdated:
            raise unsupported("what a traced index picked, after a write to its tensor,", "clone it, or pick it again")
        nodes = self.memory.nodes(tensor)
        if not (self.obeys_autograd and tensor.is_floating_point() and tensor in self.memory):
            return nodes.copy()
        if tensor.grad_fn is None or not torch.is_grad_enabled():
            return plain(stop_gradient(nodes))
        if address(tensor) in self.held:
            raise unsupported(f"{tensor.grad_fn.name()}, whose backward pass is hidden,", "call its Python version")
        return nodes.copy()

    def note(self, result: object, inputs: Sequence[Tensor] = ()) -> None:
        """Keep the tensors that an operator gave, and note which are new and which autograd does not follow."""
        is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
        own = {address(x) for x in inputs}
        for tensor in tensors_in(result):
            self.seen.append(tensor)
            if not torch.is_grad_enabled():
                self.unrecorded.append(tensor)
            if address(tensor) not in own:
                self.made.add(address(tensor))
                if self.obeys_autograd and not is_recorded and tensor in self.memory:
                    self.held.add(address(tensor))

    def __torch_dispatch__(
        self, operator: Operator, types: object, args: Sequence[object] = (), kwargs: dict[str, object] | None = None
    ) -> object:
        options = {key: torch.device("cpu") if key == "device" else x for key, x in (kwargs or {}).items()}
        is_literal = operator is torch.ops.aten.lift_fresh.default  # Its argument is what `torch.tensor` has just made.
        with self.busy():
            arguments = (args, options) if is_literal else _each(self.outside, (args, options))
            inputs = tensors_in(arguments)
            self._note_tested(operator, arguments, inputs)
            result = self._dispatch(operator, arguments, inputs)
            self.note(result, () if is_literal else inputs)
        return result

    def _note_tested(self, operator: Operator, arguments: _Arguments, inputs: Sequence[Tensor]) -> None:
        """In a short batch, `arange(len(x)) > 50` is the same for every record. Only its operand shows the danger."""
        session = current.session
        if session is None or not (session.is_batched and _may_hide_differences(operator, inputs)):
            return
        if all(map(self.memory.is_constant, inputs)):
            numbers = [x for x in (*arguments[0], *arguments[1].values()) if isinstance(x, int | float)]
            numbers += [x for tensor in inputs for x in self.memory.concrete(tensor).flatten().tolist()]
            session.tested.add(frozenset(map(repr, numbers)))  # As text, NaN equals itself.

    def _dispatch(self, operator: Operator, arguments: _Arguments, inputs: list[Tensor]) -> object:
        name, (args, kwargs) = operator.overloadpacket.__name__, arguments
        if torch.Tag.nondeterministic_seeded in operator.tags:
            raise Untraceable(f"torch's {name} draws random numbers; draw them outside, and pass them as an argument")
        if current.session is not None and any(x in self.memory for x in inputs):
            if name in ("complex", "polar", "view_as_complex") or any(x.is_complex() for x in inputs):
                raise unsupported("a complex tensor", "keep its real and imaginary parts apart")
            if name in _AUTOCAST or (self.dtype.itemsize == 2 and name in REDUCTIONS):
                current.session.assume("no autocast")
        written = _written_by(operator, arguments)
        if any(address(x) not in self.made and x.numel() for x in written):
            raise Untraceable(f"{name} writes to a tensor from outside the function; return the new value instead")
        if operator.namespace == "aten" and operator.has_kernel_for_dispatch_key(private.COMPOSITE_KEY):
            with self.active():  # Autograd, which usually takes these apart, is already behind us.
                return operator.decompose(*args, **kwargs)
        if not any(x in self.memory for x in inputs) or name in _READS_NO_VALUES or name.startswith("new_"):
            return self.picks.carry(name, arguments[0], inputs, self._constant(name, operator, arguments))
        changes_shape = torch.Tag.inplace_view in operator.tags and not name.startswith(("resize", "set_"))
        if operator.is_view or changes_shape or name in _ALIASES:
            if operator is torch.ops.aten.view.dtype:
                raise unsupported(".view of another dtype", "use .to")
            return self.picks.carry(name, arguments[0], inputs, operator(*args, **kwargs))
        if name == "_local_scalar_dense":
            if not self.memory.is_constant(inputs[0]):
                raise Untraceable(
                    "a traced tensor cannot decide an `if`, `while` or `assert`, nor become a Python number; "
                    "use torch.where(condition, a, b), and torch's functions instead of the math module's"
                )
            return self.memory.concrete(inputs[0]).item()
        if not written:
            return self._computed(operator, arguments)
        results = tensors_in(self._computed(*_out_of_place(operator, arguments)))
        for target, result in zip(written, results):
            self._overwrite(name, target, result, inputs)
        return written[0] if len(written) == 1 else tuple(written)

    def _constant(self, name: str, operator: Operator, arguments: _Arguments) -> object:
        """The results of an operator that reads no traced value, which torch itself computes."""
        result, inputs = operator(*arguments[0], **arguments[1]), tensors_in(arguments)
        if name.removeprefix("new_").startswith("empty"):  # What was in the memory would become a constant.
            result.zero_()
        is_chosen = arguments[1].get("dtype") is not None or any(map(self._has_own_dtype, inputs))
        is_cast = name == "_to_copy" and address(inputs[0]) in self.made and address(inputs[0]) not in self.weak
        for x in (x for x in tensors_in(result) if x.is_floating_point()):
            if name == "lift_fresh" or not is_chosen:
                self.weak.add(address(x))
            elif x.dtype is not self.dtype and (is_cast or any(like in self.memory for like in inputs)):
                self.memory.write(x, self.memory.converted(self.memory.nodes(x), x.dtype))
                self.held.add(address(x))
        return result

    def _has_own_dtype(self, tensor: Tensor) -> bool:
        """Whether it is a float whose dtype the function chose, as opposed to one that takes the call's."""
        return tensor.is_floating_point() and address(tensor) in self.made and address(tensor) not in self.weak

    def _overwrite(self, name: str, target: Tensor, result: Tensor, inputs: Sequence[Tensor]) -> None:
        if address(target) in self.read_only:
            raise unsupported(f"a write to {self.read_only[address(target)]}", "write to a clone of it")
        if not torch.can_cast(result.dtype, target.dtype):
            raise RuntimeError(f"{name} cannot write {result.dtype} into a tensor of {target.dtype}")
        if target.shape != result.shape and not target.numel():
            self.made.add(address(target.resize_(result.shape).zero_()))
        self.picks.check_write(target, result)
        dtype = self.dtype if self.is_weak(target) and not self._has_own_dtype(target) else target.dtype
        values = self.memory.nodes(result)
        values = values if result.dtype is dtype and result in self.memory else self.memory.converted(values, dtype)
        if not self.obeys_autograd or (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
            self._refuse_detached_alias(target)
            self.held.discard(address(target))
        elif target in self.memory and address(target) not in self.held:
            values = elementwise(unrecorded, self.memory.nodes(target), values)
        self.memory.write(target, values)
        note_write()

    def _refuse_detached_alias(self, target: Tensor) -> None:
        """Autograd gives a tensor and its detached alias a history each, but here they share their nodes."""
        is_alias = not target.requires_grad and target in self.memory and address(target) not in self.held
        if self.obeys_autograd and target.is_floating_point() and (is_alias or address(target) in self.untracked):
            raise unsupported("a write with gradients to memory that .detach or .data shares", "clone the tensor first")

    def is_weak(self, tensor: Tensor) -> bool:
        """Whether it is a constant of floats, which takes the dtype of what it meets, as a Python number does."""
        return tensor.is_floating_point() and (tensor not in self.memory or address(tensor) in self.weak)

    def _common_float(self, inputs: Sequence[Tensor]) -> torch.dtype | None:
        """The dtype that constants take: that of the traced floats beside them."""
        floats = [x for x in inputs if x.is_floating_point() and not self.is_weak(x)]
        return max(floats, key=lambda x: (x.ndim > 0, x.itemsize)).dtype if floats else None

    def _computed(self, operator: Operator, arguments: _Arguments) -> object:
        """The results of an operator that writes to none of its arguments, as new stand-ins."""
        name, inputs = operator.overloadpacket.__name__, tensors_in(arguments)
        if operator.namespace == "smallmat":
            return self.picks.carry(name, arguments[0], inputs, self._inlined(*arguments[0]))
        if name in ("index", "index_put") and (mask := self.picks.mask_among(arguments[0][1])) is not None:
            return self._through_mask(operator, arguments, mask)
        if operator.namespace != "aten" or (name not in RULES and name not in MOVES) or "reduce" in arguments[1]:
            return self._decomposed(operator, arguments)
        shaped = self._shaped(name, operator, arguments)
        outputs = tensors_in(shaped)
        found: list[object]
        if name in MOVES:
            found = [self._moved(name, operator, arguments)]
        else:
            args, kwargs = _each(lambda x: self._operand(name, x, outputs[0]), arguments)
            returned = RULES[name](*args, **{key: x for key, x in kwargs.items() if key not in _ABOUT_THE_RESULT})
            found = list(returned) if isinstance(returned, tuple | list) else [returned]
        is_cast = name in ("_to_copy", "copy") and outputs[0].dtype is not inputs[-1].dtype
        for output, values in zip(outputs, found):
            if output.numel() and values is not None:
                values = self.memory.converted(values, output.dtype, is_cast).reshape(output.shape)
                self.memory.write(output, values, is_new=True)
        return self.picks.carry(name, arguments[0], inputs, shaped)

    def _operand(self, name: str, tensor: Tensor, output: Tensor) -> Symbolic:
        """A sum is formed in the type of its result."""
        nodes = self.read(tensor)
        if name in _COUNTS or (name in REDUCTIONS and output.is_floating_point()):
            nodes = self.memory.converted(nodes, self.dtype if self.is_weak(tensor) else output.dtype)
        return traced(nodes)

    def _shaped(self, name: str, operator: Operator, arguments: _Arguments) -> object:
        """What the operator gives on harmless values. So torch checks the call, and finds the shapes and dtypes."""
        common = self._common_float(tensors_in(arguments))
        dtype = common or self.dtype
        widens = "linalg" in name and dtype.itemsize == 2  # The CPU has no such kernels for half types.

        def harmless(tensor: Tensor) -> Tensor:
            own = dtype if self.is_weak(tensor) else tensor.dtype
            own = torch.float32 if widens and tensor.is_floating_point() else own
            if not tensor.is_floating_point() and self.memory.is_constant(tensor):
                return self.memory.concrete(tensor)
            if "linalg" in name and tensor.ndim > 1:
                return torch.eye(*tensor.shape[-2:], dtype=own, device="cpu").expand(tensor.shape)
            return torch.full_like(tensor, tensor.is_floating_point() or name in _DIVIDES, dtype=own)

        args, kwargs = _each(harmless, arguments)
        result = operator(*args, **kwargs)
        if (common is None or widens) and kwargs.get("dtype") is None:
            return mapped(lambda x: x.to(dtype) if x.is_floating_point() else x, result)
        return result

    def _moved(self, name: str, operator: Operator, arguments: _Arguments) -> Symbolic:
        """torch runs the operator on the positions of the nodes in a pool, where position 0 is what it fills in."""
        is_filled = name == "constant_pad_nd" and len(arguments[0]) > 2
        pool: list[object] = [arguments[0][2] if is_filled else 0]

        def numbered(tensor: Tensor) -> Tensor:
            pool.extend(self.read(tensor).flat)
            return torch.arange(len(pool) - tensor.numel(), len(pool), device="cpu").reshape(tensor.shape)

        args, kwargs = _each(numbered, arguments)
        return np.fromiter(pool, object, len(pool))[operator(*(args[:2] if is_filled else args), **kwargs).numpy()]

    def _through_mask(self, operator: Operator, arguments: _Arguments, at: int) -> Tensor:
        """`x[mask]` keeps every element, and `x[mask] = y` chooses between the old ones and the new."""
        x, indices, *rest = arguments[0]
        assert isinstance(x, Tensor) and isinstance(indices, list)
        mask = self.memory.nodes(indices[at])
        if mask.shape != x.shape[at : at + mask.ndim]:
            raise IndexError(f"the mask has shape {mask.shape}, but the tensor has {tuple(x.shape)}")
        old = self.read(x).reshape(*x.shape[:at], mask.size, *x.shape[at + mask.ndim :])
        dtype = self._common_float(tensors_in(arguments)) or self.dtype if self.is_weak(x) else x.dtype
        if not rest:
            return self.picks.pick(self.memory.new(self.memory.converted(old, dtype), dtype), mask, at)
        assert isinstance(rest[0], Tensor)
        self.picks.check_values(rest[0], mask, old.ndim - at)
        new = traced(self.read(rest[0])) + (traced(old) if rest[1:] == [True] else 0)
        chosen = where(mask.reshape(-1, *[1] * (old.ndim - at - 1)), np.broadcast_to(plain(new), old.shape), old)
        return self.memory.new(self.memory.converted(chosen, dtype).reshape(x.shape), dtype)

    def _decomposed(self, operator: Operator, arguments: _Arguments) -> object:
        """The results by torch's own definition of the operator in terms of simpler ones."""
        decomposition = _decomposition_of(operator)
        # A primitive may lead back to its operator.
        if decomposition is None or self._unfinished.count(operator) > 2:
            raise unsupported(f"torch's operator {operator.name()}", "write it with simpler ones, or call it outside")
        dtype = self._common_float(tensors_in(arguments)) or self.dtype

        def copied(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor
            copy = self.memory.new(self.read(tensor), dtype if self.is_weak(tensor) else tensor.dtype)
            self.note(copy)
            self.held.discard(address(copy))
            return self.picks.carry("clone", (), [tensor], copy)

        args, kwargs = _each(copied, arguments)
        self._unfinished.append(operator)
        try:
            with self.ignoring_autograd(), self.active():
                return decomposition(*args, **kwargs)
        finally:
            self._unfinished.pop()

    def inline(self, computation: Computation, tensors: Sequence[Tensor]) -> list[Symbolic]:
        indices = {lookup.operand for lookup in computation.lookups}
        if not all(self.memory.is_constant(tensors[k]) for k in indices):
            raise Untraceable(f"{computation.name}: take has traced indices; index the tensor itself, as in x[i]")
        values = [self.memory.concrete(x).numpy() if k in indices else self.read(x) for k, x in enumerate(tensors)]
        with building_with(None):
            return inlining.inline(computation, values)

    def _inlined(self, text: object, dtype: object, operands: object) -> list[Tensor]:
        """One of smallmat's own functions, which reaches the dispatcher as one operator."""
        from ..._frontends.torch.library import computation_in

        computation, tensors = computation_in(str(text)), tensors_in(operands)
        results = self.inline(computation, tensors)
        real = name_of(self._common_float(tensors) or self.dtype)
        dtypes = [getattr(torch, x) for x in computation.result_dtypes(real, [name_of(x.dtype) for x in tensors])]
        return [self.memory.new(self.memory.converted(x, own), own) for x, own in zip(results, dtypes)]
