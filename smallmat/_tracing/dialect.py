"""A few methods mean one thing to NumPy and another to torch. A function that shows itself torch's may not use them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .ufuncs import unsupported


@dataclass
class _Seen:
    torch: bool = False
    doubtful: TypeError | None = None


_seen: ContextVar[_Seen | None] = ContextVar("seen", default=None)


@contextmanager
def one_dialect() -> Iterator[None]:
    token = _seen.set(_Seen())
    try:
        yield
    finally:
        _seen.reset(token)


def note_torch() -> None:
    """The function has made a call that only a tensor takes."""
    if seen := _seen.get():
        seen.torch = True
        if seen.doubtful:
            raise seen.doubtful


def note_shared(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """The function has called a method that both libraries have, and it is taken to be NumPy's."""
    if name in ("std", "var") and kwargs.keys().isdisjoint(("ddof", "correction")):
        call, instead = f".{name}()", f"write torch.{name}(x), or give correction="
    elif name in ("max", "min") and (args or "axis" in kwargs):
        call, instead = f".{name}(axis)", f"write .{name}(dim=axis) or .a{name}(axis)"
    elif name == "repeat":
        call, instead = ".repeat", "write torch.cat or .expand"
    else:
        return
    if seen := _seen.get():
        seen.doubtful = unsupported(f"{call}, which NumPy and torch read differently, among torch's calls,", instead)
        if seen.torch:
            raise seen.doubtful
