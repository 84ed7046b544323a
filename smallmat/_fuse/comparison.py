"""With `SMALLMAT_CHECK=1`, a few records of each fused call are compared with the Python that it was traced from."""

from __future__ import annotations

import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from .._core.dtypes import largest, working
from .._dispatch.arguments import read
from .._dispatch.call import Call
from .._dispatch.checking import values_of
from .._dispatch.frontends import frontend
from .definition import CONDITION, Definition, is_pose
from .paths import is_tensor
from .results import unnested
from .source import Default

_RECORDS = 4
_HALF_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def _batch_shape(definition: Definition, arguments: Sequence[np.ndarray]) -> tuple[int, ...]:
    shapes = (x.shape[: x.ndim - len(record.shapes[0])] for x, record in zip(arguments, definition.records.values()))
    return np.broadcast_shapes(*shapes)


def _completed(pose: np.ndarray) -> np.ndarray:
    return np.vstack([pose[:3], [0, 0, 0, 1]])


def _records(definition: Definition, arguments: Sequence[np.ndarray], index: tuple[int, ...]) -> Iterator[np.ndarray]:
    batch = _batch_shape(definition, arguments)
    for x, record in zip(arguments, definition.records.values()):
        value = np.broadcast_to(x, batch + x.shape[x.ndim - len(record.shapes[0]) :])[index]
        value = np.array(value, bool if record is CONDITION else record.dtype or float)
        yield _completed(value) if is_pose(record) else value


def _called(definition: Definition, records: Sequence[object], options: Mapping[str, object]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        _, found = definition.call(definition.f, {**options, **dict(zip(definition.records, records))})
    values = [np.array(x.tolist() if is_tensor(x) else x, float)[(0,) * definition.batched] for x in found]  # type: ignore[attr-defined]
    for k, record in enumerate(definition.results):
        values[k] = (values[k] != 0) * 1.0 if record is CONDITION else values[k]
        values[k] = _completed(values[k]) if is_pose(record) else values[k]
    return values


def _eager(
    definition: Definition, records: Sequence[np.ndarray], options: Mapping[str, object], call: Call
) -> list[np.ndarray]:
    """Run the plain function on the call's own kind of array, or else on another, or else raise the first error."""
    kinds: list[Callable[[np.ndarray], object]] = [lambda x: x.copy()[()]]
    if torch := sys.modules.get("torch"):
        # The second is for a function whose own constants are float32.
        tensors = [torch.tensor, lambda x: torch.tensor(x, dtype=torch.float32 if x.dtype == float else None)]
        kinds = tensors + kinds if any(x.kind == "torch" for x in call.arguments) else kinds + tensors
    given, errors = [np.stack([x, x]) if definition.batched else x for x in records], []
    for convert in kinds:
        try:
            return _called(definition, list(map(convert, given)), options)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _agree(found: np.ndarray, expected: np.ndarray, scale: float, dtype: str) -> bool:
    """Whether they agree to half of the digits, allowing for the rounding of arguments that cancelled."""
    info = np.finfo(working(dtype))
    eps = _HALF_EPSILONS.get(dtype, float(info.eps))
    tolerance = math.sqrt(eps) * abs(expected[np.isfinite(expected)]).max(initial=0) + 64 * float(info.eps) * scale
    expected = np.where(abs(expected) > largest(working(dtype), dtype), np.copysign(np.inf, expected), expected)
    return np.allclose(found, expected, rtol=0, atol=tolerance + float(info.tiny), equal_nan=True)


def _difference(
    definition: Definition,
    eager: Callable[[Sequence[np.ndarray]], list[np.ndarray]],
    arguments: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
    dtype: str,
) -> str | None:
    batch = _batch_shape(definition, arguments)
    count = math.prod(batch)
    for flat in np.linspace(0, count - 1, min(count, _RECORDS)).astype(int):
        index = tuple(map(int, np.unravel_index(flat, batch)))
        records = list(_records(definition, arguments, index))
        scale = max(abs(x[np.isfinite(x)].astype(float)).max(initial=0) for x in records)
        try:
            wanted = eager(records)
        except Exception as error:
            return f"record {list(index)} could not be compared, since the Python raises {error!r}"
        for result, expected in zip(results, wanted):
            if not _agree(np.asarray(result[index]), expected, scale, dtype):
                return (
                    f"record {list(index)} gives {result[index]}, but the Python gives {expected} in float64; "
                    "look for a constant that is changed or rounded, cancellation, or an eigenvector's sign"
                )
    return None


def compare_call(definition: Definition, call: Call, result: object) -> None:
    """Passes over a call whose arguments are lazy, are read through `take`, or may have been overwritten."""
    if call.computation.lookups:
        return
    out, given = call.out, [argument.value for argument in call.arguments]
    if out is not None and any(not isinstance(out, np.ndarray) or np.may_share_memory(out, x) for x in given):
        return
    unnested(result, arrays := list[object]())
    results, count = [read("a result", x) for x in arrays], len(definition.records)
    values = [x for argument in (*call.arguments[:count], *results) if (x := values_of(argument)) is not None]
    named = dict(zip(definition.signature.parameters, call.objects))
    options = {name: Default.unwrap(named[name]) for name in definition.options}
    if len(values) == count + len(results):
        dtypes = [call.dtype or frontend(results[0].kind).default_dtype(), *(x.dtype for x in results)]
        coarsest = next(name for name in ("bfloat16", "float16", "float32", "float64") if name in [*dtypes, "float64"])
        eager = functools.partial(_eager, definition, options=options, call=call)
        if message := _difference(definition, eager, values[:count], values[count:], coarsest):
            warnings.warn(str(definition.error(RuntimeWarning, message)), RuntimeWarning, stacklevel=2)
