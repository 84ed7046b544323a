"""The parameters and buffers of the torch modules that a function uses. Each becomes a hidden parameter of it."""

from __future__ import annotations

import gc
import sys
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, cast

from .._core.live import Live
from .._core.records import Record
from .._graph.session import Untraceable
from .captured import Captured
from .definition import CONDITION

if TYPE_CHECKING:
    from torch import Tensor

_MOST_TENSORS = 40  # with the function's own, what the native entry takes
_MOST_ELEMENTS = 20_000


def _owners(tensor: Tensor) -> Iterator[tuple[str, dict[Hashable, object], Hashable]]:
    """A tensor does not know its module, so one that the function reaches in some roundabout way is searched for."""
    kind = sys.modules["torch.nn"].Module
    for module in gc.get_objects():
        if issubclass(type(module), kind):
            for table in (vars(module).get(name) for name in ("_parameters", "_buffers")):
                yield from (
                    (key, table, key) for key, x in (table.items() if type(table) is dict else ()) if x is tensor
                )


class ModuleTensors:
    """`live` has the record of each, and `places` says where to read it. Once a signature has them, they are fixed."""

    def __init__(self) -> None:
        self.live: dict[str, Record] = {}
        self.places: dict[str, Live] = {}
        self.titles: dict[str, str] = {}
        self.is_fixed = False

    def add(self, title: str, place: Live, tensor: Tensor) -> None:
        name, shape = f"_tensor_{len(self.live)}", tuple(tensor.shape)
        hint = CONDITION.hint if str(tensor.dtype) == "torch.bool" else ""
        self.live[name] = Record(shape, dtype=None if hint or tensor.is_floating_point() else int, hint=hint)
        self.places[name], self.titles[name] = place, title

    def add_all_named(self, captured: Captured) -> None:
        """For a function with options, whose other values may use tensors that no trace has met so far."""
        for title, holder, key in captured.owners.values():
            tensor = cast("Tensor", holder[key])
            is_known = any(place.fetch() is tensor for place in self.places.values())
            if not is_known and len(self.live) < _MOST_TENSORS and 0 < tensor.numel() <= _MOST_ELEMENTS:
                self.add(title, Live(holder, key), tensor)

    def refuse(self, tensor: Tensor, captured: Captured) -> None:
        """For a trace on NumPy's stand-ins, in which a module's tensor would be frozen."""
        if owner := captured.owners.get(id(tensor)) or next(_owners(tensor), None):
            raise Untraceable(
                f"{owner[0]} is a module's tensor, which NumPy would read only once; use torch's functions"
            )

    def meet(self, tensor: Tensor, captured: Captured) -> None:
        """A tensor from outside is a constant unless it is a module's, or needs a gradient."""
        named = next((path for path in captured.constants.values() if path.objects()[-1] is tensor), None)
        owner = captured.owners.get(id(tensor)) or next(_owners(tensor), None)
        if not tensor.numel() or (owner is None and not tensor.requires_grad):
            return
        if named is not None and id(tensor) not in captured.owners:
            holder = named.steps[-1].holder(named.objects()[-2]) if named.steps else None
            owner = (named.name, holder, named.steps[-1].key) if holder else (named.name, {"tensor": tensor}, "tensor")
        if owner is None:
            raise Untraceable("a captured tensor needs a gradient, which it would not get; pass it as an argument")
        title, holder, key = owner
        if tensor.numel() > _MOST_ELEMENTS or len(self.live) >= _MOST_TENSORS:
            raise Untraceable(
                f"{title} is too much: a kernel takes {_MOST_TENSORS} tensors of modules, of up to {_MOST_ELEMENTS} "
                "elements; leave large layers outside, and fuse the arithmetic round them"
            )
        if self.is_fixed:
            raise Untraceable(
                f"{title} is used only with these options or this dtype; pass it as an argument. A module with "
                "tensors cannot be an option, so fuse a function for each module"
            )
        self.add(title, Live(holder, key), tensor)
