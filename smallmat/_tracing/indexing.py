"""Indices and masks that are themselves traced. They become selections, since a record's shape is fixed."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from .._core.records import Dims
from .._graph.arrays import Symbolic, Traced, elementwise, is_boolean, is_traced, plain, traced, where
from .._graph.nodes import Node, lift, select
from .._graph.opcodes import Opcode
from .._graph.session import current
from .elementary import whole
from .ufuncs import Operand, cast, converted, narrow_dtype, type_of, unsupported

LONG_TABLE = (
    "for a long table, return the indices from one fused function, and give the next smallmat.take(table, indices)"
)
_LONGEST_TABLE = 1024
_DEEPEST_CHOICE = 8


def best(beats: Callable[[Node, Node], Node], vector: Symbolic) -> tuple[Node, Node]:
    """The first best value, which alone gets the gradient, and its position. NaN beats all."""
    found, position = vector[0], whole(0)
    for k, item in enumerate(vector[1:], 1):
        better = (beats(item, found) | (item != item)) & (found == found)
        found, position = select(better, item, found), select(better, k, position)
    return found, position


def sorted_with_positions(x: Symbolic, axis: int, descending: bool = False) -> tuple[Symbolic, Symbolic]:
    """By odd-even transposition, which keeps equal values in their order. NaN is the greatest."""
    values = np.moveaxis(plain(x), axis, 0).copy()
    positions = plain(elementwise(whole, np.indices(values.shape)[0]))
    for k in (k for sweep in range(len(values)) for k in range(sweep % 2, len(values) - 1, 2)):
        low, high = (traced(values[k + descending]), traced(values[k + 1 - descending]))
        swap = ((low > high) | (low != low)) & (high == high)
        for rows in (values, positions):
            rows[k], rows[k + 1] = where(swap, rows[k + 1], rows[k]), where(swap, rows[k], rows[k + 1])
    return traced(np.moveaxis(values, 0, axis)), traced(np.moveaxis(positions, 0, axis))


def _matches(index: Node, position: int, length: int, depth: int = _DEEPEST_CHOICE) -> Node:
    """An index that is a choice among constants, as from `argmax`, is tested without forming any integer."""
    if depth and index.opcode is Opcode.SELECT:
        return select(index.args[0], *(_matches(arm, position, length, depth - 1) for arm in index.args[1:]))
    return (index == position) | (index == position - length)


def _chosen(index: Node, length: int, choice: Callable[[int], Operand]) -> Operand:
    """`choice(index)`. Out of range, a float is NaN and anything else is zero."""
    if index.opcode is Opcode.CONST:
        return choice(range(length)[int(index.value)])
    choices = [choice(position) for position in range(length)]
    type = type_of(choices[0])
    result: Operand = converted(math.nan if type.is_float else 0, type)
    for position, chosen in enumerate(choices):
        result = where(_matches(index, position, length), chosen, result)
    return result


def _arranged(x: np.ndarray, indices: Sequence[Operand | None]) -> tuple[np.ndarray, list[np.ndarray], int]:
    """A view with the indexed axes first, an index for each of those, and where the indices' axes go in the result."""
    given: dict[int, np.ndarray] = {}
    axis = 0
    for index in indices:
        is_mask = index is not None and plain(index).size > 0 and is_boolean(index)
        for part in np.nonzero(plain(index).astype(bool)) if is_mask else [index]:
            given |= {} if part is None else {axis: plain(traced(part))}
            axis += 1
    is_together = max(given) - min(given) < len(given)
    arrays = list(np.broadcast_arrays(*given.values()))
    return np.moveaxis(x, list(given), range(len(given))), arrays, min(given) * is_together


def _picked(x: np.ndarray, index: Sequence[Node]) -> Operand:
    return _chosen(index[0], len(x), lambda position: _picked(x[position, ...], index[1:])) if index else x


def _gathered(x: Operand, indices: Sequence[Operand | None]) -> Symbolic:
    moved, arrays, at = _arranged(plain(x), indices)
    shape = arrays[0].shape
    result = np.empty(shape + moved.shape[len(arrays) :], object)
    for place in np.ndindex(shape):
        result[(*place, ...)] = plain(_picked(moved, [lift(array[place]) for array in arrays]))
    return traced(np.moveaxis(result, range(len(shape)), range(at, at + len(shape))))


def _is_constant(index: Operand) -> bool:
    return all(lift(item).opcode in (Opcode.CONST, Opcode.FLAG) for item in plain(index).flat)


def gathered(x: Operand, indices: Sequence[Operand | None]) -> Symbolic:
    """`x[indices]`, with None for a whole axis. It costs a selection for each place that an index might name."""
    varying = [k for k, index in enumerate(indices) if index is not None and not _is_constant(index)]
    if math.prod(plain(x).shape[k] for k in varying) > _LONGEST_TABLE:
        raise unsupported(f"a traced index into more than {_LONGEST_TABLE} rows", LONG_TABLE)
    return _gathered(x, indices)


def scattered(x: Operand, indices: Sequence[Operand | None], values: Operand, accumulate: bool = False) -> Symbolic:
    """A copy of `x` after `x[indices] = values`."""
    result = plain(x).copy()
    moved, arrays, at = _arranged(result, indices)
    shape, rest = arrays[0].shape, moved.shape[len(arrays) :]
    full = (*rest[:at], *shape, *rest[at:])
    given = plain(values).reshape(plain(values).shape[-len(full) :] if full else ())
    spread = np.moveaxis(np.broadcast_to(given, full), range(at, at + len(shape)), range(len(shape)))

    def write(target: np.ndarray, index: Sequence[Node], holds: Node, value: np.ndarray) -> None:
        if not index:
            target[...] = plain(where(holds, traced(target) + traced(value) if accumulate else value, target))
        elif index[0].opcode is Opcode.CONST:
            write(target[int(index[0].value), ...], index[1:], holds, value)
        else:
            for position in range(len(target)):
                write(target[position, ...], index[1:], holds & _matches(index[0], position, len(target)), value)

    for place in np.ndindex(shape):
        write(moved, [lift(array[place]) for array in arrays], lift(True), spread[(*place, ...)])
    return traced(result)


def take(x: Operand, index: Operand, axis: int | None) -> Symbolic:
    if not is_traced(index):
        return traced(np.take(plain(x), np.asarray(index), axis))
    array = plain(x).ravel() if axis is None else plain(x)
    return _gathered(array, [*[None] * range(array.ndim)[axis or 0], elementwise(whole, index)])


def positions(shape: Dims, key: object) -> Symbolic:
    """The flat position of each element that a key with traced scalars in it picks, or one past them all."""
    parts, size = list(key) if isinstance(key, tuple) else [key], math.prod(shape)
    at = next((k for k, part in enumerate(parts) if is_traced(part)), None)
    if at is None:
        return elementwise(whole, np.arange(size).reshape(shape)[tuple(parts)])  # type: ignore[arg-type]
    index = traced(parts[at])
    if is_boolean(index):
        raise unsupported("x[mask], whose shape depends on the values,", "use np.where(mask, x, 0)")
    if np.ndim(index):
        if len(parts) > 1:
            raise unsupported("an array of traced indices beside other indices", "use np.take(x, indices, axis)")
        return np.stack([positions(shape, item) for item in index])
    choices = []
    for position in range(max(shape, default=0)):
        try:
            choices.append(positions(shape, (*parts[:at], position, *parts[at + 1 :])))
        except IndexError:
            if not choices:
                raise
            break
    result: Operand = size
    for position, choice in enumerate(choices):
        result = where(_matches(lift(index), position, len(choices)), choice, result)
    return traced(result)


def _by_axis(key: object, ndim: int) -> list[Operand | None] | None:
    """An index or None for each axis, if the key has a traced array beside whole axes and other arrays or integers."""
    if not (isinstance(key, tuple) and len(key) > 1 and any(is_traced(part) and np.ndim(part) for part in key)):
        return None
    indices: list[Operand | None] = []
    for part in key:
        if part is Ellipsis and len(key) <= ndim:
            indices += [None] * (ndim + 1 - len(key))
        elif isinstance(part, slice) and part == slice(None):
            indices.append(None)
        elif part is None or part is Ellipsis or isinstance(part, slice):
            return None
        else:
            indices.append(index := traced(part if is_traced(part) else np.asarray(part)))
            if is_boolean(index):
                return None
    return indices


def on_change(source: Callable[[], np.ndarray], refresh: Callable[[], None]) -> None:
    """Call `refresh` after each write that changes the nodes of `source()`."""
    seen = list(source().flat)

    def check() -> None:
        if any(old is not new for old, new in zip(seen, source().flat)):
            seen[:] = source().flat
            refresh()

    if current.session is not None:
        current.session.after_write.append(check)


def note_write() -> None:
    for check in current.session.after_write if current.session else ():
        check()


def _copy_at(x: Symbolic, key: object) -> Symbolic:
    parts = key if isinstance(key, tuple) else (key,)
    index = traced(parts[-1]) if is_traced(parts[-1]) else None
    if index is not None and all(isinstance(p, slice) for p in parts[:-1]) and not is_boolean(index):
        return take(x[parts[:-1]], index, len(parts) - 1)
    return gathered(x, indices) if (indices := _by_axis(key, x.ndim)) else take(x, positions(x.shape, key), None)


def get(x: Symbolic, key: object) -> Symbolic:
    """NumPy's row at a traced index is a view. Ours is a read-only copy, which follows later writes to the array."""
    result = _copy_at(x, key)
    if not np.ndim(result) or any(map(np.ndim, key if isinstance(key, tuple) else (key,))):
        return result
    memory = plain(result).copy()
    while_in_use = weakref.ref(memory)

    def refresh() -> None:
        if (own := while_in_use()) is not None:
            own[...] = _copy_at(x, key)

    on_change(lambda: plain(x), refresh)
    result = memory.view(Traced)
    result.flags.writeable = False
    return result


def put(x: Traced, key: object, value: Operand) -> None:
    """The value takes the type of the array."""
    array = plain(x)
    if not array.flags.writeable:
        raise unsupported("a write to a read-only array, or to the row that a traced index picked,", "write to a copy")
    narrow = narrow_dtype(array.flat[:1])
    value = converted(value, type_of(array.flat[:1]))
    if not is_traced(key):
        array[key] = value  # type: ignore[call-overload]
    elif not isinstance(key, tuple) and is_boolean(key):
        mask = plain(key)
        if mask.shape != x.shape[: mask.ndim]:
            raise IndexError(f"the mask has shape {mask.shape}, but the array has {x.shape}")
        if np.ndim(value) > x.ndim - mask.ndim and np.shape(value)[0] > 1:
            raise unsupported("x[mask] = values, whose length depends on the mask,", "use np.where(mask, values, x)")
        array[...] = where(mask[(..., *[None] * (x.ndim - mask.ndim))], value, x)
    elif indices := _by_axis(key, x.ndim):
        array[...] = scattered(array, indices, value)
    else:
        array[...] = scattered(array.ravel(), [positions(x.shape, key)], value).reshape(x.shape)
    if narrow or narrow_dtype(value):
        array[...] = cast(x, narrow or type_of(x).value.replace("real", "object"))
    note_write()
