"""Finding the two samples between which each of some times lies, in whichever library holds the times."""

from __future__ import annotations

import datetime
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.dtypes import EXACT_INTEGERS
from .._core.take import Take, shape_of
from .._dispatch.arguments import read
from .._dispatch.errors import ArgumentError, ArgumentTypeError, named
from .._dispatch.frontends import frontend, is_instance
from .table import beside

Stamps = Any  # an array of any library
_NAME = "interpolate_trajectory"


def _is_tensor(x: object) -> bool:
    return is_instance(x, "torch", "Tensor")


def _as_datetime64(moment: datetime.datetime) -> np.datetime64:
    """In UTC if it has a zone. NumPy's own conversion drops the nanoseconds of a pandas Timestamp."""
    if hasattr(moment, "to_datetime64"):
        return np.datetime64(moment.to_datetime64())
    return np.datetime64(moment.replace(tzinfo=None) - (moment.utcoffset() or datetime.timedelta()), "us")


def _parts(name: str, taken: Take) -> tuple[Stamps, Stamps]:
    if taken._batch_dims:
        raise ValueError(f"{_NAME}: {name} is a take with batch_dims; index the array, and pass the result")
    return taken._array, taken._indices if hasattr(taken._indices, "shape") else np.asarray(taken._indices)


def _has_rounded(numbers: Sequence[object], floats: np.ndarray) -> bool:
    """Python compares an integer with a float exactly, where NumPy would round it first."""
    is_long = np.isfinite(floats) & (abs(floats) >= EXACT_INTEGERS)
    return bool(is_long.any()) and list(map(int, np.array(numbers, object)[is_long])) != floats[is_long].tolist()


def _as_stamps(name: str, value: Any) -> Stamps:
    if isinstance(value, Take):
        whole, indices = _parts(name, value)
        value = whole[(*[slice(None)] * value._options[0], indices)] if _is_tensor(whole) else np.asarray(value)
    if _is_tensor(value) or is_instance(value, "dask.array", "Array") or is_instance(value, "jax", "Array"):
        return value
    array = np.asarray(value)
    if array.dtype == object and all(isinstance(x, datetime.datetime) for x in array.flat):
        array = np.array([_as_datetime64(x) for x in array.flat]).reshape(array.shape)
    if array.dtype.kind in "Mm":
        return array
    if isinstance(value, list | tuple) and array.dtype == float and _has_rounded(value, array):
        raise ValueError(f"{_NAME}: {name} mixes floats with integers that a float would round; pass only integers")
    try:
        argument = read(name, value)
    except (ArgumentError, ArgumentTypeError) as error:
        raise named(_NAME, error) from None
    return (
        array
        if array.dtype.kind in "iu"
        else np.asanyarray(argument.value)
        if argument.shape or not argument.is_weak
        else argument.value
    )


def _tick(dtype: np.dtype) -> np.timedelta64:
    return np.timedelta64(np.ones(1, np.int64).view(dtype.str.replace("M8", "m8"))[0])


def _is_whole(x: Stamps) -> bool:
    return "int" in str(getattr(x, "dtype", ""))


def _comparable(xp: Any, times: Stamps, query: Stamps) -> tuple[Stamps, Stamps]:
    """In one dtype, with `times <= query` just as it was."""

    def cast(x: Stamps, dtype: Any) -> Stamps:
        return x.to(dtype) if _is_tensor(x) else x.astype(dtype, copy=False)

    def whole(x: Stamps, rounded: Any) -> Stamps:
        widest = np.int64 if xp is np else xp.asarray(0).dtype  # NumPy 1 on Windows would choose int32
        return cast(x if _is_whole(x) else rounded(xp.clip(xp.nan_to_num(x), -9e18, 9e18)), widest)

    if _is_whole(times) or _is_whole(query):
        return whole(times, xp.ceil), whole(query, xp.floor)
    wider = xp.promote_types(times.dtype, query.dtype)
    return cast(times, wider), cast(query, wider)


def _bisect(keys: Stamps, values: Stamps, side: str) -> Stamps:
    """`torch.searchsorted`, which ONNX lacks."""
    torch, flat, length = sys.modules["torch"], values.reshape(-1), len(keys)
    count = torch.zeros_like(flat, dtype=torch.int64)
    for bit in reversed(range(length.bit_length())):
        tried = (count + 2**bit).clamp(max=length)
        count = torch.where(keys[tried - 1] <= flat if side == "right" else keys[tried - 1] < flat, tried, count)
    return count.reshape(values.shape)


def _segments(xp: Any, times: Stamps, query: Stamps, may_repeat: bool) -> tuple[Stamps, Stamps]:
    """For each query, the last samples of two successive distinct times."""
    is_for_onnx = _is_tensor(times) and "torch.onnx" in sys.modules and xp.onnx.is_in_onnx_export()
    search = _bisect if is_for_onnx else xp.searchsorted
    keys, query = _comparable(xp, times, query)
    if not may_repeat and len(times) > 1:
        before = search(keys[1:-1], query, side="right")
        return before, before + 1
    first, last = search(times, times[:1], side="right")[0] - 1, search(times, times[-1:], side="left")[0] - 1
    before = xp.maximum(xp.minimum(search(keys, query, side="right") - 1, last), first)
    following = times[xp.clip(before + 1, 0, len(times) - 1).reshape(-1)]
    return before, search(times, following, side="right").reshape(before.shape) - 1


class Timeline:
    def __init__(self, times: object, query: object, max_gap: Any) -> None:
        self.times, self.query, self.max_gap = _as_stamps("times", times), _as_stamps("query", query), max_gap
        if is_instance(self.times, "dask.array", "Array"):
            raise TypeError(f"{_NAME}: times is a Dask array, but it takes one in memory; only query may be lazy")
        if len(shape_of(self.times)) != 1 or not len(self.times):
            raise ValueError(f"{_NAME}: times has shape {shape_of(self.times)}, but it takes (N,) with N >= 1")
        may_repeat = self._check_order()
        self._count_dates()
        self.max_gap = math.inf if self.max_gap is None else self.max_gap
        if isinstance(self.max_gap, (int, float, np.number)) and not self.max_gap >= 0:
            raise ValueError(f"{_NAME}: max_gap is {max_gap!r}, but it takes 0 or more")
        self._indices = self._search(may_repeat)

    def _check_order(self) -> bool:
        """Whether a time may repeat. Where the values cannot be looked at, the kernel is told their order."""
        times, self.is_in_order = self.times, True
        is_hidden = is_instance(times, "jax.core", "Tracer")
        if _is_tensor(times):
            is_compiling = sys.modules["torch"].compiler.is_compiling()
            is_hidden = is_compiling or not times.is_cpu or frontend("torch").peek(times[:0]) is None
        if is_hidden:
            self.is_in_order = (times[1:] >= times[:-1]).all() & (times[0] == times[0])
            return True
        if (times[1:] > times[:-1]).all() and times[0] == times[0]:
            return False
        if not ((times[1:] >= times[:-1]).all() and times[0] == times[0]):
            raise ValueError(f"{_NAME}: times is not ascending, or holds NaN; sort it and T by time")
        return True

    def _count_dates(self) -> None:
        """Dates become integers in the finer of their two units."""
        kinds = [getattr(getattr(x, "dtype", None), "kind", "f") for x in (self.times, self.query)]
        is_span = isinstance(self.max_gap, (np.timedelta64, datetime.timedelta))
        if not (is_span or kinds[0] in "Mm" or kinds[1] in "Mm"):
            return
        if kinds[0] != kinds[1] or kinds[0] not in "Mm":
            raise TypeError(f"{_NAME}: times, query and max_gap mix dates with plain numbers; convert them to one kind")
        common = np.result_type(self.times.dtype, self.query.dtype)
        if self.max_gap is not None:
            exact = self.max_gap.to_timedelta64() if hasattr(self.max_gap, "to_timedelta64") else self.max_gap
            span = np.timedelta64(exact) if is_span else _tick(self.times.dtype)
            self.max_gap = float(span / _tick(common)) * (1 if is_span else self.max_gap)
        self.times, self.query = (x.astype(common).view(np.int64) for x in (self.times, self.query))

    def _search(self, may_repeat: bool) -> tuple[Stamps, Stamps]:
        times, query = self.times, self.query
        if is_instance(query, "dask.array", "Array"):
            own = np.array(times)
            before, after = (query.map_blocks(_side, own, may_repeat, k, dtype=np.intp) for k in range(2))
            return before, after
        if _is_tensor(times) or _is_tensor(query):
            torch, like = sys.modules["torch"], times if _is_tensor(times) else query
            times, query = (
                x.detach() if _is_tensor(x) else torch.as_tensor(beside(np.array(x), like), device=like.device)
                for x in (times, query)
            )
            if torch.jit.is_tracing():  # The search depends on the length, so a replay at another must fail.
                times = times.reshape(len(times))
            return _segments(torch, times.contiguous(), query.contiguous(), may_repeat)
        is_traced = any(is_instance(x, "jax.core", "Tracer") for x in (times, query))
        xp = sys.modules["jax"].numpy if is_traced else np
        return _segments(xp, xp.asarray(times), xp.asarray(query), may_repeat)

    def around(self, samples: Any) -> list[Take]:
        """Each query's sample before, and its sample after."""
        shape = shape_of(samples)
        if samples is not self.times and shape not in ((len(self.times), 4, 4), (len(self.times), 3, 4)):
            raise ValueError(
                f"{_NAME}: T has shape {shape}, but it takes one pose for each time, ({len(self.times)}, 4, 4)"
            )
        if isinstance(samples, Take):
            whole, indices = _parts("T", samples)
            return [Take(whole, indices[own], samples._options) for own in self._indices]
        return [Take(samples, own, (0, None)) for own in self._indices]

    def ends(self) -> list[Stamps]:
        return [self.times[0, ...], self.times[-1, ...]]


def _side(query: np.ndarray, times: np.ndarray, may_repeat: bool, side: int) -> np.ndarray:
    return np.asarray(_segments(np, times, query, may_repeat)[side])
