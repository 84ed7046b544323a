"""Which batch lengths could make a function act differently, as far as its bytecode tells.

Python's `len` always gives a plain integer, so a trace cannot follow a length as it follows a value. Instead the code
is read once from top to bottom, with a note in place of each value on Python's stack.
"""

from __future__ import annotations

import dis
import math
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._tracing.interception import nested_code

_LENGTHS = ("shape", "size", "numel", "nelement")
_SMOOTH_OPERATORS = ("+", "-", "*", "/", "ADD", "SUBTRACT", "MULTIPLY", "TRUE_DIVIDE")  # Python 3.10 has the words.
_ON_NUMBERS = ("min", "max", "divmod", "int", "round", "floor", "ceil", "abs", "float", "bool", "sqrt", "log", "log2")
_MAKES_COUNTERS = ("range", "enumerate", "arange", "linspace", "indices", "array", "asarray", "full", "full_like")
_MAKES_ONES = ("ones", "ones_like")
_ON_COUNTERS = ("clip", "where", "digitize", "searchsorted", "interp", "isin", "list", "reversed", "zip")
# Each instruction that calls, with how many places on the stack its callee takes.
_CALLS = {"CALL": 2, "CALL_METHOD": 2, "CALL_FUNCTION": 1, "CALL_KW": 2, "CALL_FUNCTION_KW": 1}
_GIVES_NOTHING = ("POP_", "STORE_", "RETURN_", "JUMP_")


class _Note(NamedTuple):
    """What is known of one value."""

    has_length: bool = False  # whether it is computed from what may be the length of the batch
    numbers: tuple[float, ...] = ()  # the constants that it is computed from
    is_counter: bool = False  # whether it is a sequence of such values, as `arange(len(x))` is
    is_ones: bool = False  # whether adding up its elements counts them
    name: Hashable = None  # what it was loaded as
    is_captured: bool = False
    is_local: bool = False  # whether it comes straight from one of the function's own variables
    bounds: tuple[float, ...] = ()  # the constants of a slice, or of an index that starts with one


def _joined(notes: Sequence[_Note]) -> _Note:
    numbers = tuple(number for x in notes for number in x.numbers)
    return _Note(any(x.has_length for x in notes), numbers, any(x.is_counter for x in notes))


def _numbers_in(value: object) -> tuple[float, ...]:
    """Of several to choose from, as in `n in (8, 16)`, one is enough to reach the branch."""
    items = value if isinstance(value, tuple | frozenset) else [value]
    return tuple(sorted(x for x in items if isinstance(x, int | float) and math.isfinite(x))[-1:])


def _constant(value: object) -> _Note:
    first = value[0] if isinstance(value, tuple) and value else value
    if isinstance(first, slice):  # Python 3.14 makes constants of slices.
        return _Note(bounds=_numbers_in(first.start) + _numbers_in(first.stop))
    return _Note(numbers=_numbers_in(value))


class _Reader:
    def __init__(self, codes: Sequence[types.CodeType], constants: Mapping[Hashable, object]) -> None:
        self._helpers = {code.co_name: code for code in codes}
        self._notes = {name: _Note(numbers=_numbers_in(x), is_captured=True) for name, x in constants.items()}
        self._stack: list[_Note] = []
        self._inner: types.CodeType | None = None  # the last function or comprehension that was made
        self.lengths: set[int] = set()

    def _pop(self, count: int) -> list[_Note]:
        return [self._stack.pop() if self._stack else _Note() for _ in range(count)][::-1]

    def _tested(self, note: _Note) -> _Note:
        """The outcome may change at each number or its reciprocal, and at the latest once the length passes all."""
        if note.has_length and (sizes := [math.ceil(max(abs(x), 1 / abs(x))) for x in note.numbers if x]):
            self.lengths.update(sizes, [max(sum(sizes), math.prod(sizes))])
        return note

    def _indexed(self, subject: _Note, index: _Note) -> _Note:
        """A slice of the first axis, as in `x[:100]`, tests the length against its bounds."""
        if subject.is_counter or (subject.is_local and not (subject.is_captured or subject.has_length)):
            self.lengths.update(int(abs(x)) for x in index.bounds if abs(x) > 2)
        if subject.is_counter or subject.is_ones:
            return subject._replace(name=None, is_local=False)
        return _Note(subject.has_length and index.numbers == (0,))

    def _called(self, parts: Sequence[_Note], args: Sequence[_Note]) -> _Note:
        callee = next((x for x in parts[::-1] if x.name), _Note())  # In `math.floor(n)`, the first part is `math`.
        if callee.name == "len" and args:
            return _Note(args[0].is_counter or not (args[0].is_captured or args[0].has_length))
        if callee.name in _LENGTHS:
            return _Note(callee.has_length and _joined(args).numbers in ((), (0,)))
        if callee.name in _ON_NUMBERS:
            return self._tested(_joined(args))
        if helper := self._helpers.get(str(callee.name)):
            names = [name for name in helper.co_varnames[: helper.co_argcount] if name not in ("self", "cls")]
            self._notes.update(((helper, name), x) for name, x in zip(names, args) if x.has_length or x.numbers)
            return self._notes.get((helper, "return"), _Note())
        return self._counted(callee, args)

    def _counted(self, callee: _Note, args: Sequence[_Note]) -> _Note:
        """A call that may number the records, or test their numbers. No stand-in sees NumPy do that to constants."""
        given, first = _joined(args), args[0] if args else _Note()
        is_counting = callee.name in ("sum", "cumsum") and (callee.is_ones or first.is_ones) and not any(given.numbers)
        is_counting |= callee.name == "enumerate" and first.is_local and not first.is_captured
        if is_counting or (callee.name in _MAKES_COUNTERS and _joined(args[callee.name == "full" :]).has_length):
            return _Note(True, given.numbers, is_counter=True)
        if callee.name in _MAKES_ONES:
            return _Note(is_ones=first.has_length or first.is_local)
        is_elementwise = callee.name in _ON_COUNTERS or isinstance(vars(np).get(str(callee.name)), np.ufunc)
        if is_elementwise and (callee.is_counter or given.is_counter):
            return self._tested(_joined([callee, given]))
        return _joined([callee]) if callee.is_counter else _Note()

    def _loaded(self, code: types.CodeType, name: str, is_local: bool) -> _Note:
        outside = self._notes.get(name, _Note())
        found = self._notes.get((code, name), _Note(numbers=outside.numbers)) if is_local else outside
        return found._replace(name=name, is_local=is_local)

    def _attribute(self, code: types.CodeType, owner: _Note, name: str) -> _Note:
        if name in _LENGTHS and not owner.is_captured:
            return _Note(True, name=name)
        return owner._replace(name=name) if owner.is_counter or owner.is_ones else self._loaded(code, name, False)

    def _step(self, code: types.CodeType, x: dis.Instruction) -> None:
        kind, effect, stack = x.opname, dis.stack_effect(x.opcode, x.arg, jump=False), self._stack
        if "_FAST" in kind or "_DEREF" in kind or kind == "LOAD_GLOBAL":
            names = x.argval if isinstance(x.argval, tuple) else (x.argval,)  # Python 3.13 joins two such instructions.
            for k, name in enumerate(names):
                if kind.startswith("STORE") and not (k and "LOAD" in kind):
                    self._notes[(code, name) if "_FAST" in kind else name] = self._pop(1)[0]
                elif "LOAD" in kind:
                    stack += [self._loaded(code, name, "_FAST" in kind)] * (effect if len(names) == 1 else 1)
        elif kind in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(_constant(x.argval))
            self._inner = x.argval if isinstance(x.argval, types.CodeType) else self._inner
        elif kind == "GET_ITER" and stack:
            self._notes.setdefault((self._inner, ".0"), stack[-1])  # A comprehension has its iterable by this name.
        elif kind == "FOR_ITER":
            stack.append(_Note(True, stack[-1].numbers) if stack and stack[-1].is_counter else _Note())
        elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
            stack += [self._attribute(code, self._pop(1)[0], x.argval)] * (effect + 1)
        elif kind == "BINARY_SUBSCR" or x.argrepr == "[]":
            stack.append(self._indexed(*self._pop(2)))
        elif kind == "STORE_SUBSCR":
            self._indexed(*self._pop(3)[1:])
        elif kind.endswith("_SLICE"):
            index = _Note(bounds=_joined(self._pop(x.arg or 2)).numbers)
            stack.append(index if kind == "BUILD_SLICE" else self._indexed(self._pop(1)[0], index))
            self._pop(2 if kind == "STORE_SLICE" else 0)
        elif kind == "BUILD_TUPLE" and x.arg:
            stack.append(_Note(bounds=self._pop(x.arg)[0].bounds))
        elif kind == "UNPACK_SEQUENCE":
            (items,) = self._pop(1)
            stack += [*[_Note()] * effect, _Note(items.has_length)]
        elif kind in ("COMPARE_OP", "CONTAINS_OP"):
            self._tested(_joined(self._pop(2)))
            stack.append(_Note())
        elif kind.startswith(("BINARY_", "INPLACE_")) and effect == -1:
            both, operator = _joined(self._pop(2)), x.argrepr.rstrip("=") or kind.partition("_")[2]
            stack.append(both if operator in _SMOOTH_OPERATORS else self._tested(both))
        elif kind in _CALLS:
            args = self._pop(x.argval + kind.endswith("_KW"))[: x.argval]
            stack.append(self._called(self._pop(_CALLS[kind]), args))
        elif kind in ("COPY", "DUP_TOP"):
            stack += stack[-(x.arg or 1) :][:1]
        elif kind in ("SWAP", "ROT_TWO", "ROT_THREE"):
            first, *middle, last = self._pop(x.arg or (2 if kind == "ROT_TWO" else 3))
            stack += [last, *middle, first] if kind == "SWAP" else [last, first, *middle]
        elif kind == "RETURN_VALUE":
            self._notes[code, "return"] = self._pop(1)[0]
        elif kind.startswith(_GIVES_NOTHING):
            for note in self._pop(-effect):
                self._tested(note if "JUMP" in kind else _Note())
        elif (effect or kind.startswith("BUILD_")) and kind != "PRECALL":
            self._pop(1 - effect)
            stack += [_Note()] * max(effect, 1)

    def read(self, code: types.CodeType) -> None:
        self._stack.clear()
        for instruction in dis.get_instructions(code):
            self._step(code, instruction)


def turning_points(functions: Sequence[types.FunctionType], constants: Mapping[Hashable, object]) -> set[int]:
    """The lengths at or just after which some test of a length may turn. `constants` has captured values by name."""
    codes = [code for f in functions for code in nested_code(f.__code__)]
    reader = _Reader(codes, constants)
    for code in codes * 2:  # The second pass knows what the helpers return.
        reader.read(code)
    return reader.lengths
