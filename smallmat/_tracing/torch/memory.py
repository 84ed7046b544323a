"""Which node each element of a tensor stands for.

A stand-in is an ordinary tensor whose storage has a shadow: an array with a node for each element. A view reads the
shadow through its own strides, so aliasing and writes in place are torch's own. A tensor with no shadow is a constant.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from ..._core.dtypes import working
from ..._graph.arrays import Symbolic, elementwise, plain
from ..._graph.nodes import Node, cast, constant
from ..._graph.opcodes import Opcode, Type
from ..._graph.session import Untraceable
from .. import elementary

# A NaN that arithmetic passes on unchanged. It fills the real memory of stand-ins, and betrays code that reads that.
_MARKED_BITS = np.array(0x7FC5A5A5, np.uint32)
_MARKED = float(_MARKED_BITS.view(np.float32))
_HALVES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


class Shadow(NamedTuple):
    storage: torch.UntypedStorage  # It is kept so that no other takes its address.
    nodes: np.ndarray


def address(tensor: torch.Tensor) -> int:
    """The same for all views of a tensor."""
    return tensor.untyped_storage().data_ptr()


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Memory:
    def __init__(self, dtype: torch.dtype) -> None:
        self._real = getattr(torch, working(name_of(dtype)))
        self._shadows: dict[int, Shadow] = {}

    def __contains__(self, tensor: object) -> bool:
        return isinstance(tensor, torch.Tensor) and address(tensor) in self._shadows

    def type_of(self, dtype: torch.dtype) -> Type:
        """The type in which a tensor's elements are held. Half types compute in float32, as all kernels do."""
        is_wide_unsigned = not dtype.is_signed and dtype.itemsize > 1
        if dtype.is_complex or is_wide_unsigned or (dtype.is_floating_point and dtype.itemsize < 2):
            raise Untraceable(f"{dtype} cannot be traced; use a real float, a signed integer or bool")
        if not dtype.is_floating_point:
            return Type.BOOL if dtype is torch.bool else Type.INT64
        own = torch.float32 if dtype in _HALVES else dtype
        return Type.REAL if own is self._real else Type(name_of(own))

    def converted(self, values: object, dtype: torch.dtype, is_cast: bool = False) -> np.ndarray:
        """As a tensor of this dtype holds them. Only an explicit cast rounds to a half type."""
        type = self.type_of(dtype)

        def convert(node: Node) -> Node:
            if type is Type.INT64 and dtype is not torch.int64 and not node.is_boolean:
                return elementary.wrapped(node, 8 * dtype.itemsize, dtype.is_signed)
            node = cast(node, type)
            return elementary.narrowed(node, _HALVES[dtype]) if is_cast and dtype in _HALVES else node

        return plain(elementwise(convert, values))

    def _constants(self, tensor: torch.Tensor) -> np.ndarray:
        """Floats are weak, as the numbers that a function captures are."""
        type = Type.REAL if self.type_of(tensor.dtype).is_float else self.type_of(tensor.dtype)
        values = np.array(tensor.tolist(), object).reshape(tensor.shape)
        if type is Type.REAL and any(x != x and np.float32(x).view(np.uint32) == _MARKED_BITS for x in values.flat):
            raise Untraceable("a tensor was computed outside torch's operators, as by an extension; use torch's own")
        return plain(np.frompyfunc(lambda value: constant(value, type), 1, 1)(values))

    def nodes(self, tensor: torch.Tensor) -> np.ndarray:
        """For a stand-in, this is a view of its shadow."""
        shadow = self._shadows.get(address(tensor))
        if shadow is None or not tensor.numel():
            return self._constants(tensor)
        strides = [stride * shadow.nodes.itemsize for stride in tensor.stride()]
        return as_strided(shadow.nodes[tensor.storage_offset() :], tuple(tensor.shape), strides)

    def is_constant(self, tensor: torch.Tensor) -> bool:
        return tensor not in self or all(x.opcode in (Opcode.CONST, Opcode.FLAG) for x in self.nodes(tensor).flat)

    def concrete(self, tensor: torch.Tensor) -> torch.Tensor:
        """A real tensor with the values of one that is constant."""
        if tensor not in self:
            return tensor
        values = [node.detail for node in self.nodes(tensor).flat]
        return torch.tensor(values, dtype=tensor.dtype, device="cpu").reshape(tensor.shape)

    def write(self, tensor: torch.Tensor, values: Symbolic, is_new: bool = False) -> torch.Tensor:
        """A constant becomes a stand-in, and the rest of its storage keeps its values unless it `is_new`."""
        if not tensor.numel():
            return tensor
        if tensor not in self:
            storage = tensor.untyped_storage()
            whole = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(storage)
            nodes = np.full(len(whole), constant(0, Type.REAL)) if is_new else self._constants(whole)
            self._shadows[storage.data_ptr()] = Shadow(storage, nodes)
            whole.fill_(_MARKED if whole.is_floating_point() else 0)
        self.nodes(tensor)[...] = plain(values)
        return tensor

    def new(self, values: Symbolic, dtype: torch.dtype) -> torch.Tensor:
        return self.write(torch.empty(np.shape(values), dtype=dtype, device="cpu"), values, is_new=True)
