"""Where a problem's arrays live while it is solved: as tensors on one device if it has any, and else in NumPy."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import TypeAlias, cast

import numpy as np

from ..._core.locking import importing
from ..._dispatch.arguments import read
from ..._dispatch.call import Argument
from ..._dispatch.errors import ArgumentError, ArgumentTypeError, named
from ..._dispatch.frontends import kind_of

Local: TypeAlias = np.ndarray
"""An array in a workspace. A tensor passes for one, since the solver uses only what the two libraries share."""


def argument(caller: str, name: str, value: object) -> Argument:
    try:
        return read(name, value)
    except (ArgumentError, ArgumentTypeError) as error:
        raise named(caller, error) from None


def in_memory(x: Argument) -> Local:
    """A NumPy array or a tensor with the same values, on the same device and with no gradient."""
    if x.kind == "torch":
        return cast(Local, x.value.detach())
    if x.kind == "dlpack":
        with importing():
            from ..._frontends import dlpack
        return cast(Local, (dlpack.to_numpy if dlpack.is_on_host(x.value) else dlpack.to_torch)(x.value))
    return np.asarray(x.value)


def on_host(x: object) -> np.ndarray:
    """An array of any kind as a NumPy array, which may share its memory."""
    if isinstance(x, np.ndarray):
        return x
    local = x if kind_of(x) is None and not hasattr(x, "__dlpack__") else in_memory(read("array", x))
    if kind_of(local) != "torch":
        return np.asarray(local)
    tensor = sys.modules["torch"].as_tensor(local).cpu()
    return cast(np.ndarray, (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True))


def refuse_gradient(name: str, x: object) -> None:
    if kind_of(x) != "torch":
        return
    torch = sys.modules["torch"]
    is_dual = torch.autograd.forward_ad.unpack_dual(x).tangent is not None
    if is_dual or (torch.is_grad_enabled() and torch.as_tensor(x).requires_grad):
        raise ValueError(
            f"least_squares: {name} needs a gradient, but the solver gives none; solve under `torch.no_grad()`, and "
            'see the recipe "Differentiating through a solution"'
        )


class Workspace:
    """`xp` is NumPy or torch. Dask arrays stay lazy, and only what is made of them is brought here."""

    def __init__(self, arrays: Iterable[Argument]) -> None:
        arrays = list(arrays)
        local = [in_memory(x) for x in arrays if x.kind in ("torch", "dlpack")]
        devices = {str(x.device) for x in local if kind_of(x) == "torch"}
        cards = sorted(device for device in devices if device.startswith("cuda"))
        if len(cards) > 1:
            raise ValueError(f"least_squares: the arrays are on {' and '.join(cards)}, but it takes one device")
        self._is_lazy = any(x.kind == "dask" for x in arrays)
        # The arithmetic is in float64, which other devices than CUDA's may lack.
        self._device = None if self._is_lazy or not devices else (*cards, "cpu")[0]
        self.xp: ModuleType = np if self._device is None else sys.modules["torch"]

    def array(self, x: object) -> Local:
        """Bring an array of any kind into the workspace."""
        if self._device is None:
            return on_host(x)
        if kind_of(x) != "torch" and (isinstance(x, np.ndarray) or not hasattr(x, "__cuda_array_interface__")):
            return cast(Local, self.xp.from_numpy(np.array(on_host(x), order="C")).to(self._device))
        return cast(Local, self.xp.as_tensor(in_memory(read("array", x))).to(self._device))

    def data(self, x: object) -> object:
        return x if kind_of(x) == "dask" else self.array(x)

    def full(self, shape: tuple[int, ...], fill: float) -> Local:
        dtype = getattr(self.xp, {bool: "bool" if self._device else "bool_", int: "int64"}.get(type(fill), "float64"))
        return cast(Local, self.xp.full(shape, fill, dtype=dtype, **{"device": self._device} if self._device else {}))

    def computed(self, results: Sequence[object]) -> list[Local]:
        """Bring what kernels returned into the workspace. Dask computes them all in one pass over the data."""
        if self._is_lazy:
            results = sys.modules["dask"].compute(*results)
        for x in results:
            if not isinstance(x, np.ndarray | np.generic):
                refuse_gradient("something that a residual captures", x)
        return [self.array(x) for x in results]


def like(start: Argument, x: Local, *, is_answer: bool) -> object:
    """`x` as the kind of array that `start` is. An answer also takes its dtype, if that is a float."""
    own, is_cast = start.value, is_answer and "float" in start.dtype
    if start.kind == "torch":
        torch = sys.modules["torch"]
        dtype = own.dtype if is_cast else torch.get_default_dtype() if is_answer else None
        tensor = torch.as_tensor(x, dtype=dtype)
        return (tensor.float() if own.is_mps and tensor.dtype == torch.float64 else tensor).to(own.device)
    if start.kind == "dlpack" and kind_of(x) == "torch" and kind_of(in_memory(start)) == "torch":
        tensor = sys.modules["torch"].as_tensor(x, dtype=in_memory(start).dtype if is_cast else None)
        return sys.modules[type(own).__module__.partition(".")[0]].from_dlpack(tensor)
    host = on_host(x)
    if start.kind == "dlpack":
        return own.__array_namespace__().asarray(host, dtype=own.dtype if is_cast else None, device=own.device)
    host = host.astype(np.dtype(getattr(own, "dtype", float))) if is_cast else host
    if start.kind == "dask":
        return sys.modules["dask.array"].from_array(host, chunks=own.chunks if is_answer else -1)
    if start.kind == "jax":
        return sys.modules["jax"].device_put(host, own.sharding if is_answer else None)
    return host[()]
