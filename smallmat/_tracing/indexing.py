"""Indices and masks that are themselves traced. They become selections, since a record's shape is fixed."""

from __future__ import annotations

import math

import numpy as np

from .._core.records import Values
from .._graph.arrays import Symbolic, Traced, as_conditions, as_numbers, is_boolean, is_traced, plain, traced, where
from .ufuncs import unsupported


def _matches(index: Symbolic, position: int, length: int) -> Symbolic:
    return (index == position) | (index == position - length)


def take(x: Values, index: Values, axis: int | None) -> Symbolic:
    """An index that is out of range gives NaN, or False."""
    if not is_traced(index):
        return traced(np.take(plain(x), index, axis))
    x, index = (np.ravel(plain(x)) if axis is None else plain(x)), plain(as_numbers(index))
    axis = range(x.ndim)[axis or 0]
    spread = traced(index.reshape(index.shape + (1,) * (x.ndim - axis - 1)))
    result: Values = False if is_boolean(x) else math.nan
    for position in range(x.shape[axis]):
        chosen = np.take(x, np.full(index.shape, position), axis)
        result = where(_matches(spread, position, x.shape[axis]), chosen, result)
    return result


def _positions(x: Traced, key: Values) -> Symbolic:
    """The flat position of each element that a key with traced scalars in it picks."""
    parts = list(key) if isinstance(key, tuple) else [key]
    at = next((k for k, part in enumerate(parts) if is_traced(part)), None)
    if at is None:
        return traced(np.arange(x.size).reshape(x.shape)[key])
    index = traced(parts[at])
    if is_boolean(index):
        raise unsupported("x[mask], whose shape depends on the values,", "use np.where(mask, x, 0)")
    if np.ndim(index):
        if len(parts) > 1:
            raise unsupported("an array of traced indices beside other indices", "use np.take(x, indices, axis)")
        return take(np.arange(x.size).reshape(x.shape), index, 0)
    result: Values = math.nan
    choices = []
    for position in range(max(x.shape, default=0)):
        try:
            choices.append(_positions(x, (*parts[:at], position, *parts[at + 1 :])))
        except IndexError:
            if not choices:
                raise
            break
    for position, choice in enumerate(choices):
        result = where(_matches(index, position, len(choices)), choice, result)
    return result


def get(x: Traced, key: Values) -> Symbolic:
    if isinstance(key, int | slice) or not is_traced(key):
        return np.ndarray.__getitem__(x, key)
    parts = key if isinstance(key, tuple) else (key,)
    index = traced(parts[-1]) if is_traced(parts[-1]) else None
    if index is not None and all(isinstance(p, slice) for p in parts[:-1]) and not is_boolean(index):
        return take(x[parts[:-1]], index, len(parts) - 1)
    return take(x, _positions(x, key), None)


def put(x: Traced, key: Values, value: Values) -> None:
    """The value takes the type of the array."""
    value = as_conditions(value) if x.size and is_boolean(x.flat[0]) else as_numbers(value)
    if not is_traced(key):
        plain(x)[key] = value
    elif not isinstance(key, tuple) and is_boolean(key):
        mask = plain(key)
        if mask.shape != x.shape[: mask.ndim]:
            raise IndexError(f"the mask has shape {mask.shape}, but the array has {x.shape}")
        if np.ndim(value) > x.ndim - mask.ndim and np.shape(value)[0] > 1:
            raise unsupported("x[mask] = values, whose length depends on the mask,", "use np.where(mask, values, x)")
        plain(x)[...] = where(mask[(..., *[None] * (x.ndim - mask.ndim))], value, x)
    else:
        positions, everywhere = plain(_positions(x, key)), np.arange(x.size).reshape(x.shape)
        for position, item in zip(positions.flat, np.broadcast_to(plain(value), positions.shape).flat):
            plain(x)[...] = where(position == everywhere, item, x)
