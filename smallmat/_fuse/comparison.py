"""With `SMALLMAT_CHECK=1`, a few records of each fused call are compared with the Python that it was traced from."""

from __future__ import annotations

import inspect
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from .._core.dtypes import largest, working
from .._dispatch.arguments import read
from .._dispatch.checking import values_of
from .._dispatch.frontends import frontend
from .._dispatch.request import Request
from .definition import Definition, is_pose

_RECORDS = 4
_HALF_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def _batch_shape(definition: Definition, arguments: Sequence[np.ndarray]) -> tuple[int, ...]:
    shapes = (x.shape[: x.ndim - len(record.shapes[0])] for x, record in zip(arguments, definition.inputs))
    return np.broadcast_shapes(*shapes)


def _completed(pose: np.ndarray) -> np.ndarray:
    return np.vstack([pose[:3], [0, 0, 0, 1]])


def _records(definition: Definition, arguments: Sequence[np.ndarray], index: tuple[int, ...]) -> Iterator[np.ndarray]:
    batch = _batch_shape(definition, arguments)
    for x, record, parameter in zip(arguments, definition.inputs, definition.signature.parameters.values()):
        value = np.broadcast_to(x, batch + x.shape[x.ndim - len(record.shapes[0]) :])[index]
        value = np.array(value, bool if parameter.annotation is bool else float)
        yield _completed(value) if is_pose(record) else value


def _eager(definition: Definition, records: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """On NumPy or else on torch, whichever the function is written for. None if it raises on both."""
    kinds: list[Callable[[np.ndarray], object]] = [lambda x: x.copy()[()]]
    kinds += [sys.modules["torch"].tensor] if "torch" in sys.modules else []
    for convert in kinds:
        bound = inspect.BoundArguments(
            definition.signature, dict(zip(definition.signature.parameters, map(convert, records)))
        )
        with suppress(Exception), np.errstate(all="ignore"):
            returned = definition.f(*bound.args, **bound.kwargs)
            values = [np.asarray(x, float) for x in (returned if len(definition.results) > 1 else [returned])]
            values = [(x != 0) * 1.0 if kind is bool else x for x, kind in zip(values, definition.returns)]
            return [_completed(x) if is_pose(record) else x for x, record in zip(values, definition.results)]
    return None


def _agree(found: np.ndarray, expected: np.ndarray, scale: float, dtype: str) -> bool:
    """To half of the digits, of the result or of the arguments that cancelled to give it."""
    info = np.finfo(working(dtype))
    eps = _HALF_EPSILONS.get(dtype, float(info.eps))
    tolerance = math.sqrt(eps) * abs(expected[np.isfinite(expected)]).max(initial=0) + 64 * float(info.eps) * scale
    expected = np.where(abs(expected) > largest(working(dtype), dtype), np.copysign(np.inf, expected), expected)
    return np.allclose(found, expected, rtol=0, atol=tolerance + float(info.tiny), equal_nan=True)


def _warn_if_unlike_eager(
    definition: Definition, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray], dtype: str
) -> None:
    batch = _batch_shape(definition, arguments)
    count = math.prod(batch)
    for flat in np.linspace(0, count - 1, min(count, _RECORDS)).astype(int):
        index = tuple(map(int, np.unravel_index(flat, batch)))
        records = list(_records(definition, arguments, index))
        scale = max(abs(x[np.isfinite(x)].astype(float)).max(initial=0) for x in records)
        for result, expected in zip(results, _eager(definition, records) or ()):
            if not _agree(np.asarray(result[index]), expected, scale, dtype):
                message = (
                    f"record {list(index)} gives {result[index]}, but the Python gives {expected} in float64; "
                    "look for a captured constant that is changed or rounded, cancellation, or an eigenvector's sign"
                )
                warnings.warn(str(definition.error(RuntimeWarning, message)), RuntimeWarning, stacklevel=2)
                return


def compare_call(definition: Definition, request: Request, result: object) -> None:
    """Passes over a call whose arguments are lazy, are read through `take`, or may have been overwritten."""
    if request.computation.lookups:
        return
    out, given = request.out, [argument.value for argument in request.arguments]
    if out is not None and any(not isinstance(out, np.ndarray) or np.may_share_memory(out, x) for x in given):
        return
    results = [read("a result", x) for x in (result if isinstance(result, tuple) else (result,))]
    values = [x for argument in (*request.arguments, *results) if (x := values_of(argument)) is not None]
    if len(values) == len(given) + len(results):
        dtypes = [request.dtype or frontend(results[0].kind).default_dtype(), *(x.dtype for x in results)]
        coarsest = next(name for name in ("bfloat16", "float16", "float32", "float64") if name in dtypes)
        _warn_if_unlike_eager(definition, values[: len(given)], values[len(given) :], coarsest)
