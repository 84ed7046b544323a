"""Hand-written loops over arrays, for work that is no formula of records. They are cached as kernels are.

A procedure is a Python function that runs once and writes LLVM IR through a `Writer`. Numba would take seconds to
compile the same loops, and has no way to ask for vectors.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from llvmlite import ir

from .._core.locking import building
from . import _machine as machine

_WORD, _HALF_WORD, _DOUBLE = ir.IntType(64), ir.IntType(32), ir.DoubleType()
_ELEMENTS = {np.dtype(np.int64): _WORD, np.dtype(np.int32): _HALF_WORD, np.dtype(np.float64): _DOUBLE}


def _operator(on_words: str, on_doubles: str) -> Callable[[Value, Value | float], Value]:
    def apply(a: Value, b: Value | float) -> Value:
        emit = getattr(a.builder, on_words if a.ir.type == _WORD else on_doubles)
        return Value(a.builder, emit(a.ir, _as_ir(b, a.ir.type)))

    return apply


def _as_ir(x: Value | float, kind: ir.Type) -> ir.Value:
    return x.ir if isinstance(x, Value) else kind(x)


class Value:
    """An int64, a float64, a vector of float64 or the result of a comparison."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value

    __add__, __sub__ = _operator("add", "fadd"), _operator("sub", "fsub")
    __mul__, __truediv__ = _operator("mul", "fmul"), _operator("sdiv", "fdiv")

    def compared(self, relation: str, other: Value | int) -> Value:
        return Value(self.builder, self.builder.icmp_signed(relation, self.ir, _as_ir(other, _WORD)))

    def _intrinsic(self, name: str, *args: ir.Value) -> Value:
        kind, module = self.ir.type, self.builder.module
        name = f"llvm.{name}.{'' if kind == _DOUBLE else f'v{kind.count}'}f64"
        function = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * len(args)), name)
        return Value(self.builder, self.builder.call(function, args))

    def sqrt(self) -> Value:
        return self._intrinsic("sqrt", self.ir)

    def minus_product(self, number: Value, other: Value) -> Value:
        """`self - number * other`, rounded once where the processor can."""
        factor = number if self.ir.type == _DOUBLE else number.spread(self.ir.type.count)
        return self._intrinsic("fmuladd", factor.ir, self.builder.fneg(other.ir), self.ir)

    def spread(self, lanes: int) -> Value:
        alone = self.builder.insert_element(ir.VectorType(_DOUBLE, 1)(None), self.ir, _HALF_WORD(0))
        return Value(self.builder, alone).lanes([0] * lanes)

    def lane(self, position: int) -> Value:
        return Value(self.builder, self.builder.extract_element(self.ir, _HALF_WORD(position)))

    def lanes(self, positions: Sequence[int]) -> Value:
        mask = ir.VectorType(_HALF_WORD, len(positions))(list(positions))
        return Value(self.builder, self.builder.shuffle_vector(self.ir, self.ir, mask))


class Memory:
    """A contiguous array, read by flat indices that nothing checks."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type) -> None:
        self._builder, self._pointer, self._element = builder, pointer, element

    def _at(self, index: Value | int, kind: ir.Type) -> ir.Value:
        return self._builder.bitcast(self._builder.gep(self._pointer, [_as_ir(index, _WORD)]), kind.as_pointer())

    def __getitem__(self, index: Value | int) -> Value:
        value = self._builder.load(self._at(index, self._element))
        return Value(self._builder, self._builder.sext(value, _WORD) if self._element == _HALF_WORD else value)

    def __setitem__(self, index: Value | int, x: Value | int) -> None:
        """A vector fills as many elements as it has lanes."""
        value = _as_ir(x, self._element)
        value = self._builder.trunc(value, _HALF_WORD) if self._element == _HALF_WORD else value
        self._builder.store(value, self._at(index, value.type), align=4)

    def after(self, count: Value) -> Memory:
        return Memory(self._builder, self._at(count, self._element), self._element)

    def vector(self, index: Value | int, lanes: int) -> Value:
        return Value(self._builder, self._builder.load(self._at(index, ir.VectorType(_DOUBLE, lanes)), align=8))

    def prefetch(self, index: Value) -> None:
        """A prefetch never faults, so it may pass the array's end."""
        module, name, address = self._builder.module, "llvm.prefetch.p0", self._at(index, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[_HALF_WORD] * 3])
        function = module.globals.get(name) or ir.Function(module, kind, name)
        self._builder.call(function, [address, *map(_HALF_WORD, (0, 3, 1))])


class Writer:
    """The statements of a procedure. Each is a `with` block round its body."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder

    def number(self, x: float) -> Value:
        return Value(self._builder, (_WORD if isinstance(x, int) else _DOUBLE)(x))

    def vector(self, numbers: Sequence[Value], lanes: int) -> Value:
        """These numbers, and then zeros."""
        vector = ir.VectorType(_DOUBLE, lanes)(None)
        for position, x in enumerate(numbers):
            vector = self._builder.insert_element(vector, x.ir, _HALF_WORD(position))
        return Value(self._builder, vector)

    def doubles_at(self, address: Value) -> Memory:
        return Memory(self._builder, self._builder.inttoptr(address.ir, _DOUBLE.as_pointer()), _DOUBLE)

    def variable(self, start: Value) -> Memory:
        """Its value is its element 0."""
        with self._builder.goto_entry_block():
            cell = Memory(self._builder, self._builder.alloca(start.ir.type), start.ir.type)
        cell[0] = start
        return cell

    @contextlib.contextmanager
    def when(self, test: Value) -> Iterator[None]:
        with self._builder.if_then(test.ir):
            yield

    @contextlib.contextmanager
    def repeat(self, test: Callable[[], Value]) -> Iterator[None]:
        """A `while` loop."""
        head, body, after = (self._builder.append_basic_block() for _ in range(3))
        self._builder.branch(head)
        self._builder.position_at_end(head)
        self._builder.cbranch(test().ir, body, after)
        self._builder.position_at_end(body)
        yield
        self._builder.branch(head)
        self._builder.position_at_end(after)

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value) -> Iterator[Value]:
        counter = self.variable(start if isinstance(start, Value) else self.number(start))
        with self.repeat(lambda: counter[0].compared("<", stop)):
            yield counter[0]
            counter[0] = counter[0] + 1


def _source(body: Callable[..., None], option: object, dtypes: dict[str, np.dtype | None], name: str) -> str:
    module = ir.Module()
    kinds = [_ELEMENTS[dtype].as_pointer() if dtype is not None else _WORD for dtype in dtypes.values()]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), name)
    module.triple = machine.host().triple
    builder, start = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    builder.branch(start)
    builder.position_at_end(start)
    arguments = {
        key: Memory(builder, x, _ELEMENTS[dtype]) if dtype is not None else Value(builder, x)
        for (key, dtype), x in zip(dtypes.items(), function.args)
    }
    body(Writer(builder), option, **arguments)
    builder.ret_void()
    return machine.optimised(str(module), name)


@functools.cache
def _compiled(body: Callable[..., None], option: object, *dtypes: tuple[str, np.dtype | None]) -> Callable[..., None]:
    with building:
        key = f"{body.__module__}.{body.__name__} {option} {dtypes}"
        address = machine.load(key, functools.partial(_source, body, option, dict(dtypes)))
    assert address is not None
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(dtypes))(address)


class Call:
    """What `body(writer, option, **arguments)` writes, ready to run on those arguments, which it keeps alive.

    In the body an array is a `Memory`, and an integer is a `Value`.
    """

    def __init__(self, body: Callable[..., None], option: object, /, **arguments: np.ndarray | int) -> None:
        assert all(isinstance(x, int) or x.flags.c_contiguous for x in arguments.values())
        dtypes = [(name, None if isinstance(x, int) else x.dtype) for name, x in arguments.items()]
        self._function, self._arguments = _compiled(body, option, *dtypes), arguments
        self._words = [ctypes.c_int64(x if isinstance(x, int) else x.ctypes.data) for x in arguments.values()]

    def run(self) -> None:
        self._function(*self._words)
