"""Reading the PTX that Triton writes."""

import re
from typing import NamedTuple

import numpy as np

DTYPES = {
    **{f"{letter}{8 * size}": np.dtype(f"{kind}{size}") for letter, kind in zip("bus", "uui") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "pred": np.dtype("u1"),
}
_LABEL = re.compile(r"[\s{}]*([$\w]+):(?!:)")
_INSTRUCTION = re.compile(r"(?:@(!?)(%?\w+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*")
_TABLE = re.compile(r"\.global \.align \d+ \.(\w+) (\w+)\[\d+\] = \{([^}]*)\}")


class Instruction(NamedTuple):
    """`@!guard name.modifier.modifier operand, operand`. The last modifier is usually a type."""

    guard: str | None
    is_negated: bool
    name: str
    modifiers: list[str]
    operands: list[str]


class Kernel(NamedTuple):
    parameters: dict[str, int]  # the bits of each
    instructions: list[Instruction]
    labels: dict[str, int]
    tables: dict[str, np.ndarray]  # the bytes of libdevice's constants


def parse(text):
    text = re.sub(r"//.*|^\s*\.(loc|file)\s.*", "", text, flags=re.M)
    header, _, body = text.partition(".entry")[2].partition("{")
    instructions, labels = [], {}
    for statement in body.partition(".section")[0].split(";"):
        while label := _LABEL.match(statement):
            labels[label[1]], statement = len(instructions), statement[label.end() :]
        statement = statement.lstrip(" \t\n{}")
        if statement and not statement.startswith("."):
            negation, guard, opcode, operands = _INSTRUCTION.match(statement).groups()
            name, *modifiers = opcode.split(".")
            operands = [operand.strip() for operand in _OPERAND.findall(operands)]
            instructions.append(Instruction(guard, bool(negation), name, modifiers, operands))
    tables = {
        name: np.array([int(x, 0) % 2 ** int(kind[1:]) for x in values.split(",")], DTYPES[kind]).view("u1")
        for kind, name, values in _TABLE.findall(text)
    }
    parameters = {name: int(bits) for bits, name in re.findall(r"\.param \.[a-z](\d+) .*?(\w+_param_\d+)", header)}
    return Kernel(parameters, instructions, labels, tables)


def registers_in(operand):
    """Of a vector such as `{%r1, %r2}`, or of a single register."""
    return [name.strip() for name in operand.strip("{} ").split(",")]
