"""The parameters and buffers of the torch modules that a function uses. Each becomes a hidden parameter of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

from .._core.live import Live
from .._core.records import Record
from .._graph.session import Untraceable
from .captured import Captured
from .definition import CONDITION
from .paths import Path, Step, every_module

if TYPE_CHECKING:
    from torch import Tensor

_MOST_TENSORS = 40  # Together with the function's own arrays, this is what the native entry takes.
_MOST_ELEMENTS = 20_000


class Hidden(NamedTuple):
    title: str  # what errors call it
    record: Record
    place: Live  # where each call reads it


def _path_in_module(tensor: Tensor, captured: Captured) -> Path | None:
    """A tensor that the function reaches in some roundabout way is searched for among all modules."""
    if path := captured.path_to(tensor):
        return path
    tables = (vars(module).get(name) for module in every_module() for name in ("_parameters", "_buffers"))
    found = ((table, key) for table in tables if type(table) is dict for key, x in table.items() if x is tensor)
    return next((Path(key, table, (Step(key, False),)) for table, key in found), None)


def refuse_if_in_module(tensor: Tensor, captured: Captured) -> None:
    """A trace on NumPy's stand-ins would freeze a module's tensor."""
    if path := _path_in_module(tensor, captured):
        raise Untraceable(f"{path.name} is a module's tensor, which NumPy would read only once; use torch's functions")


class ModuleTensors(dict[str, Hidden]):
    """The hidden parameters by name. Once a signature has them, no more can be added."""

    is_fixed = False

    def _add(self, path: Path, tensor: Tensor) -> None:
        hint = CONDITION.hint if str(tensor.dtype) == "torch.bool" else ""
        record = Record(tuple(tensor.shape), dtype=None if hint or tensor.is_floating_point() else int, hint=hint)
        self[f"_tensor_{len(self)}"] = Hidden(path.name, record, path.place or Live({"tensor": tensor}, "tensor"))

    def add_all_named(self, captured: Captured) -> None:
        """Other values of a function's options may use tensors that no trace has met so far."""
        for path in captured.tensors.values():
            tensor = cast("Tensor", path.value)
            is_known = any(x.place.fetch() is tensor for x in self.values())
            if not is_known and len(self) < _MOST_TENSORS and 0 < tensor.numel() <= _MOST_ELEMENTS:
                self._add(path, tensor)

    def meet(self, tensor: Tensor, captured: Captured) -> None:
        """A tensor from outside is a constant, unless it is a module's or needs a gradient."""
        in_module = _path_in_module(tensor, captured)
        if not tensor.numel() or (in_module is None and not tensor.requires_grad):
            return
        named = next((path for path in captured.constants.values() if path.value is tensor), None)
        path = captured.path_to(tensor) or named or in_module
        if path is None:
            raise Untraceable("a captured tensor needs a gradient, which it would not get; pass it as an argument")
        if tensor.numel() > _MOST_ELEMENTS or len(self) >= _MOST_TENSORS:
            raise Untraceable(
                f"{path.name} is too much: a kernel takes {_MOST_TENSORS} tensors of modules, of up to "
                f"{_MOST_ELEMENTS} elements; leave large layers outside, and fuse the arithmetic round them"
            )
        if self.is_fixed:
            raise Untraceable(
                f"{path.name} is used only with these options or this dtype; pass it as an argument. A module with "
                "tensors cannot be an option, so fuse a function for each module"
            )
        self._add(path, tensor)
