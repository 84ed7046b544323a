"""Between elements as they lie in memory and floats, as LLVM IR on scalars or vectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from llvmlite import ir

from .._core.dtypes import CODES, FLOATS, INTEGERS, ITEMSIZE
from ._arithmetic import DOUBLE, FLOAT, INT, POINTER, WORD, Value, constant, convert, lanes_of, widened

_SHORT = ir.IntType(16)


class Module(ir.Module):
    """A module that knows whether its processor converts float16 itself. Otherwise LLVM would call a library."""

    def __init__(self, name: str, has_halves: bool) -> None:
        super().__init__(name)
        self.has_halves = has_halves
        self.stores: Counter[str] = Counter()  # This counts the results that each block has written.


def stored_type(dtype: str) -> ir.Type:
    return {"float32": FLOAT, "float64": DOUBLE}.get(dtype) or ir.IntType(8 * ITEMSIZE[dtype])


def carrier(dtype: str) -> ir.Type:
    """The narrowest float that holds every value of the dtype, or comes nearest to it."""
    return FLOAT if ITEMSIZE[dtype] < 4 or dtype == "float32" else DOUBLE


class _Bits:
    """Shorthands for work on the bits of float32 lanes."""

    def __init__(self, builder: ir.IRBuilder, like: Value) -> None:
        self.builder, self.lanes = builder, lanes_of(like)
        self.integers, self.floats = widened(INT, self.lanes), widened(FLOAT, self.lanes)

    def __call__(self, operation: str, a: Value, b: Value | int) -> Value:
        b = constant(INT, b, self.lanes) if isinstance(b, int) else b
        if operation in ("<", ">", ">="):
            return self.builder.icmp_signed(operation, a, b)
        return getattr(self.builder, operation)(a, b)

    def of(self, value: Value) -> Value:
        return self.builder.bitcast(value, self.integers)

    def as_float(self, bits: Value) -> Value:
        return self.builder.bitcast(bits, self.floats)


def _from_half(builder: ir.IRBuilder, raw: Value) -> Value:
    bits = _Bits(builder, raw)
    if builder.module.has_halves:
        return builder.fpext(builder.bitcast(raw, widened(ir.HalfType(), bits.lanes)), bits.floats)
    wide = builder.zext(raw, bits.integers)
    size = bits("shl", bits("and_", wide, 0x7FFF), 13)
    finite = bits.of(builder.fmul(bits.as_float(size), constant(FLOAT, 2.0**112, bits.lanes)))
    size = builder.select(bits(">=", size, 0x7C00 << 13), bits("or_", size, 0x7F800000), finite)
    return bits.as_float(bits("or_", size, bits("shl", bits("lshr", wide, 15), 31)))


def _to_half(builder: ir.IRBuilder, value: Value) -> Value:
    bits = _Bits(builder, value)
    if builder.module.has_halves:
        return builder.bitcast(builder.fptrunc(value, widened(ir.HalfType(), bits.lanes)), widened(_SHORT, bits.lanes))
    size = bits("and_", bits.of(value), 0x7FFFFFFF)
    tiny = bits("sub", bits.of(builder.fadd(bits.as_float(size), constant(FLOAT, 0.5, bits.lanes))), 126 << 23)
    odd = bits("and_", bits("lshr", size, 13), 1)
    normal = bits("lshr", bits("add", bits("add", size, (-112 << 23) + 0xFFF), odd), 13)
    huge = builder.select(bits(">", size, 0x7F800000), *(constant(INT, x, bits.lanes) for x in (0x7E00, 0x7C00)))
    size = builder.select(bits(">=", size, 143 << 23), huge, builder.select(bits("<", size, 113 << 23), tiny, normal))
    sign = bits("shl", bits("lshr", bits.of(value), 31), 15)
    return builder.trunc(bits("or_", size, sign), widened(_SHORT, bits.lanes))


def _to_bfloat(builder: ir.IRBuilder, value: Value) -> Value:
    bits = _Bits(builder, value)
    odd = bits("and_", bits("lshr", bits.of(value), 16), 1)
    rounded = bits("lshr", bits("add", bits("add", bits.of(value), 0x7FFF), odd), 16)
    rounded = builder.select(builder.fcmp_unordered("uno", value, value), constant(INT, 0x7FC0, bits.lanes), rounded)
    return builder.trunc(rounded, widened(_SHORT, bits.lanes))


def decode(builder: ir.IRBuilder, raw: Value, dtype: str) -> Value:
    """Stored elements as their carrier."""
    bits, kind = _Bits(builder, raw), widened(carrier(dtype), lanes_of(raw))
    if dtype == "float16":
        return _from_half(builder, raw)
    if dtype == "bfloat16":
        return bits.as_float(bits("shl", builder.zext(raw, bits.integers), 16))
    if dtype == "bool":
        is_set = builder.icmp_unsigned("!=", raw, constant(stored_type(dtype), 0, bits.lanes))
        return builder.select(is_set, *(constant(FLOAT, x, bits.lanes) for x in (1.0, 0.0)))
    return raw if dtype in FLOATS else builder.uitofp(raw, kind) if dtype[0] == "u" else builder.sitofp(raw, kind)


def to_carrier(builder: ir.IRBuilder, value: Value, dtype: str) -> Value:
    """On the way from float64 to a half type, rounding to odd keeps the second rounding from adding to the first."""
    narrowed = convert(builder, value, carrier(dtype)) if dtype in FLOATS else value
    if narrowed is value or ITEMSIZE[dtype] != 2:
        return narrowed
    bits, back = _Bits(builder, value), convert(builder, narrowed, DOUBLE)
    is_positive = builder.fcmp_ordered(">", value, constant(DOUBLE, 0.0, bits.lanes))
    grew = builder.select(is_positive, builder.fcmp_ordered(">", back, value), builder.fcmp_ordered("<", back, value))
    is_inexact = builder.fcmp_ordered("!=", back, value)
    towards_zero = bits("sub", bits.of(narrowed), builder.zext(grew, bits.integers))
    return bits.as_float(bits("or_", towards_zero, builder.zext(is_inexact, bits.integers)))


def encode(builder: ir.IRBuilder, value: Value, dtype: str) -> Value:
    """What `to_carrier` gave, as stored elements."""
    kind = widened(stored_type(dtype), lanes_of(value))
    if dtype in ("float16", "bfloat16"):
        return (_to_half if dtype == "float16" else _to_bfloat)(builder, value)
    if dtype in INTEGERS and ITEMSIZE[dtype] < 8:
        return builder.trunc(value, kind)
    return builder.zext(value, kind) if dtype == "bool" else value


def as_whole(builder: ir.IRBuilder, raw: Value, dtype: str) -> Value:
    """Stored elements as int64."""
    if dtype not in INTEGERS:
        return convert(builder, decode(builder, raw, dtype), WORD)
    return (builder.zext if dtype[0] == "u" else builder.sext)(raw, widened(WORD, lanes_of(raw)))


def _by_dtype(
    module: ir.Module, name: str, kind: ir.FunctionType, dtypes: list[str], case: Callable[..., None]
) -> ir.Function:
    """A function of (address, dtype's code, ...) that runs `case(builder, pointer, dtype, ...)`."""
    if name not in module.globals:
        function = ir.Function(module, kind, name)
        function.linkage = "internal"
        start, blocks = function.append_basic_block(), [function.append_basic_block() for _ in dtypes]
        address, code, *rest = function.args
        switch = ir.IRBuilder(start).switch(code, blocks[0])
        for dtype, block in zip(dtypes, blocks):
            switch.add_case(WORD(CODES[dtype]), block)
            builder = ir.IRBuilder(block)
            case(builder, builder.bitcast(address, stored_type(dtype).as_pointer()), dtype, *rest)
    return module.globals[name]


def load_any(builder: ir.IRBuilder, address: Value, code: Value, element: ir.Type) -> Value:
    """An element whose dtype is known only at run time."""
    wide = WORD if element == WORD else DOUBLE

    def case(builder: ir.IRBuilder, pointer: Value, dtype: str) -> None:
        raw = builder.load(pointer, align=1)
        builder.ret(convert(builder, (as_whole if wide == WORD else decode)(builder, raw, dtype), wide))

    function = _by_dtype(builder.module, f"load_{wide}", ir.FunctionType(wide, [POINTER, WORD]), list(CODES), case)
    return convert(builder, builder.call(function, [address, code]), element)


def store_any(builder: ir.IRBuilder, address: Value, code: Value, value: Value) -> None:
    def case(builder: ir.IRBuilder, pointer: Value, dtype: str, value: Value) -> None:
        builder.store(encode(builder, to_carrier(builder, value, dtype), dtype), pointer, align=1)
        builder.ret_void()

    kind = ir.FunctionType(ir.VoidType(), [POINTER, WORD, DOUBLE])
    function = _by_dtype(builder.module, "store_any", kind, list(FLOATS), case)
    builder.call(function, [address, code, convert(builder, value, DOUBLE)])
