"""Errors that the handlers written for a peer still catch."""

import functools
import re
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch import Tensor

from .._dispatch.errors import ArgumentError, ArgumentTypeError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class InputError(ValueError, AssertionError, RuntimeError, IndexError):
    """A peer refuses a shape with any of these, by whether it checks, asserts, or leaves that to torch."""


@functools.cache
def _joined(theirs: type[Exception], ours: type[Exception]) -> type[Exception]:
    return type(theirs.__name__, (theirs, ours), {"__module__": __name__})


def __getattr__(name: str) -> type[Exception]:
    """kornia's class of that name joined to ours, once kornia is loaded. A worker process pickles it by this name."""
    ours = {"ShapeError": InputError, "TypeCheckError": TypeError}.get(name)
    if ours is None:
        raise AttributeError(name)
    theirs = getattr(sys.modules.get("kornia.core.exceptions"), name, None)
    return _joined(theirs, ours) if theirs else ours


def _restated(function: Callable[..., object], error: Exception) -> Exception:
    """The error with the peer's type, and in the name of the function that was called."""
    ours, name = (TypeError, "TypeCheckError") if isinstance(error, TypeError) else (InputError, "ShapeError")
    kind = __getattr__(name) if ".kornia" in function.__module__ else ours
    return kind(function.__name__ + ": " + re.sub(r"^\w+(:|\(\)) ", "", str(error)))


def drop_in(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Refuses anything else for a parameter that is annotated `Tensor`, and gives errors the peer's types."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    tensors = [(k, name) for k, name in enumerate(names) if function.__annotations__[name] is Tensor]

    @functools.wraps(function)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            for k, name in tensors:
                value = args[k] if k < len(args) else kwargs.get(name)
                if not isinstance(value, Tensor) and (k < len(args) or name in kwargs):
                    raise ArgumentTypeError(f"{name} is a {type(value).__name__}, but it takes a tensor")
            return function(*args, **kwargs)
        except (ValueError, TypeError) as error:
            raise _restated(function, error) from None

    return checked


def require_shape(holds: bool, name: str, value: Tensor, takes: str) -> None:
    """Refuse a shape that a kernel would accept, but the peer does not."""
    if not holds:
        raise ArgumentError(f"{name} has shape {tuple(value.shape)}, but it takes {takes}")
