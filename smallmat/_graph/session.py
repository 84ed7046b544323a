"""What is known, in one thread, while a user's own function is being traced."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Literal, NamedTuple, TypeAlias

_LIBRARIES = frozenset({"smallmat", "numpy", "torch", "scipy", "jax", "numba", *sys.stdlib_module_names})


def is_library(module: object) -> bool:
    """Whether the module of this name is one whose code is taken as it is, as opposed to the user's own."""
    return str(module).partition(".")[0] in _LIBRARIES


class Arrays(NamedTuple):
    """The kind of arrays that a call has. A user's function may act differently on each."""

    library: str = "numpy"
    dtype: str = "float64"
    narrower: tuple[tuple[str, str], ...] = ()  # the name and dtype of each array of floats that has another dtype


Assumption: TypeAlias = Literal[
    "floats", "int64", "signed", "arrays", "tensors", "one kind", "gradients", "no autocast", "own records"
]
"""Something that is true of the stand-ins but not of every call, and that made a difference to a trace."""


class Place(NamedTuple):
    file: str
    line: int


def users_places(frames: Iterable[tuple[FrameType, int]]) -> list[Place]:
    return [Place(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)]


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


class Session:
    """One run of a user's function on stand-ins."""

    def __init__(self) -> None:
        self.has_seen_dtype = False  # until it has, the trace serves every dtype
        self.is_batched = False  # the stand-ins have a batch axis
        self.tested: set[Hashable] = set()  # then, each set of constants that torch compared, rounded or the like
        self.narrow: dict[int, str] = {}  # by a node's serial, NumPy's dtype where that is one that no node has
        self.refusals: list[Untraceable] = []
        self.assumptions: dict[Assumption, list[Place]] = {}  # each with the user's lines that first relied on it
        self.after_write: list[Callable[[], None]] = []  # each brings a copy that stands for a view up to date
        self.is_stand_in: Callable[[object], bool] = lambda value: False  # for tensors

        # For our functions that call the user's back. Where its stand-ins are tensors, these convert both ways.
        self.as_traced: Callable[[object], object] = lambda value: value
        self.as_stand_in: Callable[[object], object] = lambda value: value

    def assume(self, assumption: Assumption) -> None:
        if assumption not in self.assumptions:
            self.assumptions[assumption] = users_places(traceback.walk_stack(sys._getframe(1)))[::-1]


class _Current(threading.local):
    arrays = Arrays()
    session: Session | None = None


current = _Current()


@contextmanager
def tracing_for(arrays: Arrays, session: Session | None = None) -> Iterator[None]:
    before = current.arrays, current.session
    current.arrays, current.session = arrays, session
    try:
        yield
    finally:
        current.arrays, current.session = before


class Untraceable(TypeError):
    """Something that works on real arrays but not on traced ones.

    The session keeps it, because a function that caught it would go on down a path that it never takes eagerly.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.places = users_places(traceback.walk_stack(sys._getframe(1)))[::-1]
        if current.session is not None:
            current.session.refusals.append(self)
