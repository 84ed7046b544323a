"""Errors about a call's arguments. They are raised without the function's name, which the dispatcher adds."""

import operator
from typing import SupportsIndex


class ArgumentError(ValueError):
    pass


class ArgumentTypeError(TypeError):
    pass


def named(function: str, error: ArgumentError | ArgumentTypeError) -> Exception:
    return (ValueError if isinstance(error, ValueError) else TypeError)(f"{function}: {error}")


def integer(function: str, name: str, value: object) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{function}: {name} is {value!r}, but it takes an integer")
    return operator.index(value)
