"""What a function reads from outside itself at each call."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple


class Live(NamedTuple):
    """The default of a hidden parameter: what a dictionary holds at the time of a call, such as a module's tensor."""

    holder: Mapping[Hashable, object]
    key: Hashable

    def fetch(self) -> object:
        return self.holder.get(self.key)

    def __repr__(self) -> str:
        return f"<the module's {self.key}>"
