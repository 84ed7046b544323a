"""Executing a kernel's PTX, with every access checked for its bounds and alignment."""

import ctypes

import numpy as np

from . import arithmetic
from .ptx import DTYPES, registers_in

_COLLECTIVE = {"bar", "barrier", "shfl", "redux", "ldmatrix", "stmatrix"}
_LOCAL_BYTES = 256  # of each thread


def bytes_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Block:
    """One program. A register is an array of 64 bits for each thread, and `_active` says which threads take part."""

    def __init__(self, kernel, program, threads, shared_bytes, arguments, memory):
        """`memory` has the address and the bytes of each array that the kernel may touch."""
        self._kernel, self._arguments = kernel, dict(zip(kernel.parameters, arguments))
        self._thread = np.arange(threads)
        self._warp_start, self._lane = self._thread & ~31, self._thread & 31
        tables = {name: (k + 1) << 56 for k, name in enumerate(kernel.tables)}
        known = {"%tid.x": self._thread, "%laneid": self._lane, "%ctaid.x": program, **tables}
        self._registers = {name: np.full(threads, value, "u8") for name, value in known.items()}
        self._spaces = {
            "global": [*memory, *((tables[name], np.pad(x, (0, 16))) for name, x in kernel.tables.items())],
            "shared": [(0, np.full(shared_bytes, 255, "u1"))],
            "local": [(0, np.zeros(threads * _LOCAL_BYTES, "u1"))],
        }

    def run(self):
        """Threads that branch apart take turns, and meet again before any instruction that they carry out together."""
        instructions = self._kernel.instructions
        places, end = np.zeros(len(self._thread), int), len(instructions)
        while waiting := sorted(set(places.tolist()) - {end}):
            is_together = len(waiting) == 1
            place = next((x for x in waiting if is_together or instructions[x].name not in _COLLECTIVE), None)
            assert place is not None, "threads wait at different barriers"
            group = places == place
            while is_together or instructions[place].name not in _COLLECTIVE:
                guard, is_negated, name, modifiers, operands = instructions[place]
                self._active = group & ((self._bits(guard) != 0) != is_negated) if guard else group
                place += 1
                if name in ("bra", "ret"):
                    places[group] = place
                    places[self._active] = self._kernel.labels[operands[0]] if name == "bra" else end
                    break
                if name not in ("bar", "barrier") and self._active.any():
                    with np.errstate(all="ignore"):
                        getattr(self, f"_{name}", self._calculate)(name, modifiers, *operands)
            else:
                places[group] = place

    def _bits(self, operand):
        if operand in self._registers:
            return self._registers[operand]
        if operand[:2] in ("0f", "0d"):
            value = int(operand[2:], 16)
        elif operand.lstrip("-")[0].isdigit():
            value = int(operand.rstrip("U"), 0)
        else:  # where shared or local memory starts; or a register never written, which reads as NaN
            value = 0 if "smem" in operand or "depot" in operand else -1
        return np.full(len(self._thread), value % 2**64, "u8")

    def _get(self, operand, kind):
        if kind == "pred":
            return self._bits(operand) != 0
        return self._bits(operand).astype(f"u{DTYPES[kind].itemsize}").view(DTYPES[kind])

    def _put(self, register, value, kind):
        """A signed integer fills the whole register with its sign."""
        value = np.asarray(value).astype(DTYPES[kind])
        bits = value.view(f"u{value.itemsize}") if value.dtype.kind == "f" else value
        self._registers[register] = np.where(self._active, bits.astype("u8"), self._bits(register))

    def _address(self, operand):
        base, _, offset = operand.strip("[] ").partition("+")
        return self._bits(base.strip()).astype("i8") + int(offset or 0)

    def _locate(self, modifiers, addresses, size):
        """The array that holds all these accesses, and the indices of each one's bytes."""
        (space,) = {modifier.partition(":")[0] for modifier in modifiers} & set(self._spaces)
        addresses = (addresses + self._thread * _LOCAL_BYTES * (space == "local"))[self._active]
        if (addresses % size).any():
            raise MemoryError(f"a misaligned access to {space} memory")
        for start, array in self._spaces[space]:
            if start <= addresses.min() and addresses.max() + size <= start + len(array):
                return array, (addresses - start)[:, None] + np.arange(size)
        raise MemoryError(f"an access to {space} memory is out of bounds")

    def _load(self, modifiers, registers, addresses, kind):
        dtype = DTYPES[kind]
        array, indices = self._locate(modifiers, addresses, dtype.itemsize * len(registers))
        values = np.zeros((len(self._thread), len(registers)), dtype)
        values[self._active] = array[indices].view(dtype)
        for register, column in zip(registers, values.T):
            self._put(register, column, kind)

    def _store(self, modifiers, registers, addresses, kind):
        values = np.stack([self._get(register, kind) for register in registers], 1)[self._active].view("u1")
        array, indices = self._locate(modifiers, addresses, values.shape[1])
        array[indices] = values

    def _ld(self, name, modifiers, target, source):
        if modifiers[0].startswith("param"):
            value = np.full(len(self._thread), self._arguments[source.strip("[] ")], "u8")
            self._put(target, value, "b" + modifiers[-1][1:])
        else:
            self._load(modifiers, registers_in(target), self._address(source), modifiers[-1])

    def _st(self, name, modifiers, target, source):
        self._store(modifiers, registers_in(source), self._address(target), modifiers[-1])

    def _red(self, name, modifiers, target, source):
        assert "add" in modifiers
        values = self._get(source, modifiers[-1])
        array, indices = self._locate(modifiers, self._address(target), values.itemsize)
        for place, value in zip(indices[:, 0], values[self._active]):
            array[place : place + values.itemsize].view(values.dtype)[0] += value

    def _atom(self, name, modifiers, unused, target, source):
        self._red(name, modifiers, target, source)

    def _ldmatrix(self, name, modifiers, *operands):
        """Each 8x8 matrix of 16-bit elements is one register, and eight threads give its rows' addresses."""
        (registers, address), move = (operands, self._load) if name == "ldmatrix" else (operands[::-1], self._store)
        for k, register in enumerate(registers_in(registers)):
            rows = self._address(address)[(self._warp_start + 8 * k)[:, None] + np.arange(8)]
            if "trans" not in modifiers:
                move(modifiers, [register], rows[self._thread, self._lane // 4] + 4 * (self._lane % 4), "b32")
                continue
            assert name == "ldmatrix"
            for half in range(2):
                row = rows[self._thread, 2 * (self._lane % 4) + half]
                self._load(modifiers, [f"half{half}"], row + 2 * (self._lane // 4), "b16")
            self._mov("mov", ["b32"], register, "{half0, half1}")

    _stmatrix = _ldmatrix

    def _shfl(self, name, modifiers, target, source, choice, *unused):
        chosen = self._get(choice, "s32") & 31
        lanes = {"idx": chosen, "bfly": self._lane ^ chosen}[modifiers[1]]
        self._put(target.partition("|")[0], self._bits(source)[self._warp_start + lanes], "b32")

    def _redux(self, name, modifiers, target, source, members):
        assert (self._get(members, "s32") == -1).all()
        combine, kind = arithmetic.RULES[modifiers[1]], modifiers[-1]
        self._put(target, combine.reduce(self._get(source, kind).reshape(-1, 32), 1).repeat(32), kind)

    def _mov(self, name, modifiers, target, source):
        """A vector on either side is the parts of the register on the other."""
        targets, sources, kind = registers_in(target), registers_in(source), modifiers[-1]
        if len(targets) == len(sources) == 1:
            return self._put(targets[0], self._get(sources[0], kind), kind)
        source_kind, target_kind = (f"b{int(kind[1:]) // len(side)}" for side in (sources, targets))
        parts = np.stack([self._get(register, source_kind) for register in sources], 1).view(DTYPES[target_kind])
        for register, column in zip(targets, parts.T):
            self._put(register, column, target_kind)

    def _cvt(self, name, modifiers, target, *sources):
        wanted, given = modifiers[-2:]
        values = [
            (self._get(x, "b32") << 16).view("f4") if given == "bf16" else self._get(x, given) for x in sources[::-1]
        ]
        for rounding in set(modifiers) & set(arithmetic.ROUNDINGS):
            values = list(map(arithmetic.ROUNDINGS[rounding], values))
        if "f16" not in wanted:
            return self._put(target, *values, wanted)
        halves = [arithmetic.to_bfloat16(x) if wanted[0] == "b" else x.astype("f2").view("u2") for x in values]
        self._put(target, sum(half.astype("u4") << 16 * k for k, half in enumerate(halves)), "b32")

    def _setp(self, name, modifiers, target, a, b):
        self._put(target, arithmetic.compare(modifiers[0], *(self._get(x, modifiers[-1]) for x in (a, b))), "pred")

    def _selp(self, name, modifiers, target, a, b, test):
        kind = modifiers[-1]
        self._put(target, np.where(self._get(test, "pred"), self._get(a, kind), self._get(b, kind)), kind)

    def _calculate(self, name, modifiers, target, *sources):
        assert "approx" not in modifiers and "full" not in modifiers, f"{name} would not be correctly rounded"
        kind = modifiers[-1]
        values = [self._get(source, kind) for source in sources]
        if "wide" in modifiers:
            kind = f"{kind[0]}{2 * int(kind[1:])}"
            values = [x.astype(DTYPES[kind]) for x in values[:2]] + [self._get(x, kind) for x in sources[2:]]
        rule = arithmetic.high_product if (name, modifiers[0]) == ("mul", "hi") else arithmetic.RULES[name]
        self._put(target, rule(*values), kind)
