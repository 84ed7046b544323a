"""Graph instructions as LLVM IR, on scalars or on vectors with one record per lane."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from llvmlite import ir

from .._batch.reductions import combining
from .._graph.graph import Instruction, Loop
from .._graph.opcodes import Opcode, Type

BIT, BYTE, INT, WORD = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = BYTE.as_pointer()
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
Value: TypeAlias = ir.Value
TYPES = {Type.BOOL: BIT, Type.INT64: WORD, Type.FLOAT32: FLOAT, Type.FLOAT64: DOUBLE}

_ON_FLOATS = {Opcode.ADD: "fadd", Opcode.SUB: "fsub", Opcode.MUL: "fmul", Opcode.DIV: "fdiv", Opcode.FMOD: "frem"}
_ON_BITS = {
    Opcode.ADD: "add",
    Opcode.SUB: "sub",
    Opcode.MUL: "mul",
    Opcode.FMOD: "srem",
    Opcode.QUOTIENT: "sdiv",
    Opcode.SHIFT_LEFT: "shl",
    Opcode.SHIFT_RIGHT: "ashr",
    Opcode.BIT_XOR: "xor",
    **dict.fromkeys((Opcode.AND, Opcode.BIT_AND), "and_"),
    **dict.fromkeys((Opcode.OR, Opcode.BIT_OR), "or_"),
}
_COMPARISONS = {Opcode.LT: "<", Opcode.LE: "<=", Opcode.EQ: "=="}
_INTRINSICS = {
    Opcode.ABS: "fabs",
    Opcode.SQRT: "sqrt",
    Opcode.FLOOR: "floor",
    Opcode.FMA: "fmuladd",
    Opcode.COPYSIGN: "copysign",
}


def lanes_of(value: Value) -> int:
    return getattr(value.type, "count", 1)


def type_of(value: Value) -> Type:
    return next(type for type, own in TYPES.items() if own == getattr(value.type, "element", value.type))


def widened(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes > 1 else element


def constant(element: ir.Type, value: float, lanes: int = 1) -> Value:
    scalar = ir.Constant(element, int(value) if isinstance(element, ir.IntType) else float(value))
    return ir.Constant(ir.VectorType(element, lanes), [scalar] * lanes) if lanes > 1 else scalar


def shuffle(builder: ir.IRBuilder, a: Value, b: Value, order: Sequence[int]) -> Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT, len(order)), list(order)))


def splat(builder: ir.IRBuilder, value: Value, lanes: int) -> Value:
    if lanes_of(value) == lanes:
        return value
    if isinstance(value, ir.Constant):
        return ir.Constant(ir.VectorType(value.type, lanes), [value] * lanes)
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined), value, INT(0))
    return shuffle(builder, vector, vector, [0] * lanes)


def convert(builder: ir.IRBuilder, value: Value, element: ir.Type) -> Value:
    target = widened(element, lanes_of(value))
    if value.type == target:
        return value
    if element == WORD or type_of(value) is Type.INT64:
        return builder.fptosi(value, target) if element == WORD else builder.sitofp(value, target)
    return builder.fpext(value, target) if element == DOUBLE else builder.fptrunc(value, target)


@contextmanager
def for_range(builder: ir.IRBuilder, start: Value, stop: Value, step: Value = 1) -> Iterator[Value]:
    if isinstance(start, int) and stop == start + 1:
        yield start
        return
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
    builder.position_at_end(body)
    index = builder.phi(WORD)
    index.add_incoming(start, before)
    yield index
    following = builder.add(index, WORD(step) if isinstance(step, int) else step, flags=["nsw"])
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(after)


def join(builder: ir.IRBuilder, *arrivals: tuple[Value, ir.Block]) -> Value:
    phi = builder.phi(arrivals[0][0].type)
    for value, block in arrivals:
        phi.add_incoming(value, block)
    return phi


def any_lane(builder: ir.IRBuilder, mask: Value) -> Value:
    bits = ir.IntType(lanes_of(mask))
    return mask if bits.width == 1 else builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


def smaller(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def on_stack(builder: ir.IRBuilder, kind: ir.Type, count: int | None = None) -> Value:
    """Memory that is set aside once, however deep in loops this is asked for."""
    with builder.goto_block(builder.function.entry_basic_block):
        builder.position_at_start(builder.block)
        return builder.alloca(kind, count)


def do_while(builder: ir.IRBuilder, starts: list[Value], step: Callable[..., tuple[list[Value], Value]]) -> list[Value]:
    """The last values of `values, again = step(*values)`, which runs at least once."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    phis = [join(builder, (start, before)) for start in starts]
    values, again = step(*phis)
    for phi, value in zip(phis, values):
        phi.add_incoming(value, builder.block)
    builder.cbranch(again, body, after)
    builder.position_at_end(after)
    return values


class Arithmetic:
    """The rule for `Graph.evaluate` that emits code."""

    def __init__(self, builder: ir.IRBuilder, lanes: int = 1) -> None:
        self.builder, self.lanes = builder, lanes

    def __call__(self, instruction: Instruction, args: list[Value]) -> Value:
        builder, (opcode, _, detail, type) = self.builder, instruction
        if opcode in (binary := _ON_FLOATS if type.is_float else _ON_BITS):
            return getattr(builder, binary[opcode])(*args)
        if opcode in _COMPARISONS:
            compare = builder.fcmp_ordered if type_of(args[0]).is_float else builder.icmp_signed
            return compare(_COMPARISONS[opcode], *args)
        if opcode in _INTRINSICS and type.is_float:
            return self.intrinsic(_INTRINSICS[opcode], args)
        match opcode:
            case Opcode.CONST | Opcode.FLAG:
                return constant(TYPES[type], instruction.value, self.lanes)
            case Opcode.NEG:
                return builder.fneg(args[0]) if type.is_float else builder.sub(constant(WORD, 0, self.lanes), args[0])
            case Opcode.ABS:
                negated = builder.sub(constant(WORD, 0, self.lanes), args[0])
                return builder.select(builder.icmp_signed("<", args[0], negated), negated, args[0])
            case Opcode.NOT:
                return builder.xor(args[0], constant(BIT, 1, self.lanes))
            case Opcode.SELECT:
                return builder.select(*args)
            case Opcode.CAST:
                return convert(builder, args[0], TYPES[type])
            case Opcode.POW2 | Opcode.EXPONENT:
                return self._exponent_field(opcode, args[0], type)
            case Opcode.LIBM:
                return self._rarely(str(detail), *args)
            case Opcode.LOOP:
                return self._loop(instruction.loop, args)
            case Opcode.ITEM:
                return args[0][instruction.item]
        raise NotImplementedError(f"the CPU back end has no rule for {opcode}")

    def in_register(self, value: Value) -> Value:
        """A subclass may leave values in memory until they are used."""
        return value

    def intrinsic(self, name: str, args: list[Value]) -> Value:
        module, kind = self.builder.module, args[0].type
        name = f"llvm.{name}.{f'v{self.lanes}' if self.lanes > 1 else ''}f{type_of(args[0]).value[-2:]}"
        function = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * len(args)), name)
        return self.builder.call(function, args)

    def _exponent_field(self, opcode: Opcode, x: Value, type: Type) -> Value:
        """2**x for a whole x, or the floor of log2(x), both for normal numbers."""
        builder, lanes = self.builder, self.lanes
        integer, bits, bias = (INT, 23, 127) if type is Type.FLOAT32 else (WORD, 52, 1023)
        # Adding 2**bits puts a whole number in the low bits, with no conversion instruction.
        shift, places = constant(TYPES[type], 2.0**bits + bias, lanes), constant(integer, bits, lanes)
        if opcode is Opcode.POW2:
            return builder.bitcast(builder.shl(builder.bitcast(builder.fadd(x, shift), places.type), places), x.type)
        field = builder.lshr(builder.bitcast(x, places.type), places)
        field = builder.or_(field, constant(integer, (bias + bits) << bits, lanes))
        return builder.fsub(builder.bitcast(field, x.type), shift)

    def _rarely(self, function: str, needed: Value, x: Value, usual: Value) -> Value:
        """Call the C library, but only when some lane needs it."""
        builder = self.builder
        before = builder.block
        with builder.if_then(any_lane(builder, needed), likely=False):
            exact, rare = builder.select(needed, self.intrinsic(function, [x]), usual), builder.block
        return join(builder, (usual, before), (exact, rare))

    def _loop(self, loop: Loop, args: list[Value]) -> list[Value]:
        """Finished lanes keep their state, so a record's result does not depend on its neighbours."""
        builder, size = self.builder, len(loop.body.outputs[0])
        starts = [WORD(1), constant(BIT, 1, self.lanes), *map(self.in_register, args[:size])]

        def step(count: Value, running: Value, *old: Value) -> tuple[list[Value], Value]:
            following, (finished,) = loop.body.evaluate([old, args[size:]], self)
            state = [builder.select(running, self.in_register(new), x) for new, x in zip(following, old)]
            running = builder.and_(running, builder.xor(finished, constant(BIT, 1, self.lanes)))
            again = builder.and_(any_lane(builder, running), builder.icmp_signed("<", count, WORD(loop.limit)))
            return [builder.add(count, WORD(1)), running, *state], again

        return do_while(builder, starts, step)[2:]


def combined(builder: ir.IRBuilder, reduction: str, total: Value, value: Value) -> Value:
    """One more step of a reduction, in the type of the total."""
    type = type_of(total)
    pair = [total, convert(builder, value, TYPES[type])]
    return combining(reduction, type).evaluate([pair], Arithmetic(builder, lanes_of(total)))[0][0]
