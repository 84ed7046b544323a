"""With `SMALLMAT_CHECK=1`, a few records of each fused call are compared with the Python that it was traced from."""

from __future__ import annotations

import inspect
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from .definition import Definition, is_pose

_RECORDS = 4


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
    for kind in kinds:
        bound = inspect.BoundArguments(
            definition.signature, dict(zip(definition.signature.parameters, map(kind, records)))
        )
        with suppress(Exception), np.errstate(all="ignore"):
            returned = definition.f(*bound.args, **bound.kwargs)
            values = [np.asarray(x, float) for x in (returned if len(definition.results) > 1 else [returned])]
            return [_completed(x) if is_pose(record) else x for x, record in zip(values, definition.results)]
    return None


def _agree(found: np.ndarray, expected: np.ndarray, scale: float) -> bool:
    """To half of the digits, of the result or of the arguments that cancelled to give it."""
    if found.dtype == bool:
        return np.array_equal(found, expected != 0)
    eps = np.finfo(found.dtype).eps
    tolerance = math.sqrt(eps) * abs(expected[np.isfinite(expected)]).max(initial=0) + 64 * eps * scale
    with np.errstate(all="ignore"):
        return np.allclose(found, expected.astype(found.dtype), rtol=0, atol=tolerance, equal_nan=True)


def warn_if_unlike_eager(
    definition: Definition, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]
) -> None:
    batch = _batch_shape(definition, arguments)
    count = math.prod(batch)
    for flat in np.linspace(0, count - 1, min(count, _RECORDS)).astype(int):
        index = tuple(map(int, np.unravel_index(flat, batch)))
        records = list(_records(definition, arguments, index))
        scale = max(abs(x[np.isfinite(x)].astype(float)).max(initial=0) for x in records)
        for result, expected in zip(results, _eager(definition, records) or ()):
            if not _agree(np.asarray(result[index]), expected, scale):
                message = (
                    f"record {list(index)} gives {result[index]}, but the Python gives {expected} in float64; "
                    "look for a captured constant that is changed or rounded, cancellation, or an eigenvector's sign"
                )
                warnings.warn(str(definition.error(RuntimeWarning, message)), RuntimeWarning, stacklevel=2)
                return
