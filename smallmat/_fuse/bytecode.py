"""The names that a function's bytecode reads and assigns."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Hashable
from typing import NamedTuple

from .paths import Step

_SUBSCRIPTS = (("BINARY_SUBSCR", ""), ("BINARY_OP", "[]"))  # Python 3.14 has the second.


class Use(NamedTuple):
    """A name with the attributes and constant subscripts that follow it, as in `config.cameras["left"].K`."""

    name: str
    is_global: bool
    steps: tuple[Step, ...]
    line: int
    is_stored: bool

    @property
    def last(self) -> Hashable:
        return [self.name, *(step.key for step in self.steps if step.is_attribute)][-1]


@functools.lru_cache(4096)
def uses_in(code: types.CodeType) -> tuple[Use, ...]:
    """In order, followed by the uses of outer names in the functions and comprehensions inside it."""
    uses: list[Use] = []
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    starts, line, at = dict(dis.findlinestarts(code)), code.co_firstlineno, 0
    while at < len(instructions):
        first, steps, at = instructions[at], list[Step](), at + 1
        line = starts.get(first.offset) or line
        if not any(kind in first.opname for kind in ("_GLOBAL", "_DEREF", "LOAD_FAST", "LOAD_NAME")):
            continue
        is_stored = first.opname in ("STORE_GLOBAL", "STORE_DEREF")
        while at + 1 < len(instructions) and not is_stored:
            one, two = instructions[at : at + 2]
            if one.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                steps.append(Step(one.argval, True))
                at, is_stored = at + 1, one.opname == "STORE_ATTR"
            elif one.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and (two.opname, two.argrepr) in _SUBSCRIPTS:
                steps.append(Step(one.argval if isinstance(one.argval, int | str) else None, False))
                at += 2
            elif two.opname == "STORE_SUBSCR" and one.opname.startswith("LOAD"):
                steps.append(Step(None, False))
                is_stored = True
            else:
                break
        *bare, name = first.argval if isinstance(first.argval, tuple) else (first.argval,)
        uses += [Use(x, False, (), line, False) for x in bare]
        uses.append(Use(name, "GLOBAL" in first.opname or "NAME" in first.opname, tuple(steps), line, is_stored))
    for inner in (x for x in code.co_consts if isinstance(x, types.CodeType)):
        uses += [use for use in uses_in(inner) if use.is_global or use.name in inner.co_freevars]
    return tuple(uses)


@functools.lru_cache(4096)
def stores_in(code: types.CodeType) -> list[tuple[Hashable, int]]:
    """The globals, attributes and constant keys that it may assign, each with its line."""
    found: list[tuple[Hashable, int]] = []
    starts, line, keys = dict(dis.findlinestarts(code)), code.co_firstlineno, list[str]()
    for x in dis.get_instructions(code):
        line, keys = (starts[x.offset], []) if starts.get(x.offset) else (line, keys)
        if x.opname == "LOAD_CONST" and isinstance(x.argval, str):
            keys.append(x.argval)
        elif x.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR"):
            found += [(name, line) for name in (keys if x.opname == "STORE_SUBSCR" else [x.argval])]
    return found + [x for inner in code.co_consts if isinstance(inner, types.CodeType) for x in stores_in(inner)]
