"""Indexing that is left to the kernel."""

from __future__ import annotations

from typing import Literal, cast

import numpy as np

from .._core.arrays import Array, ArrayLike, Taken
from .._core.placeholder import Placeholder
from .._core.take import Take, shape_of
from .._dispatch.arguments import read, read_indices
from .._dispatch.errors import ArgumentError, ArgumentTypeError, integer, named

_accepted: set[tuple[object, ...]] = set()  # These pairs of dtypes have passed. Tensors are slow to check in full.


def _checked_shape(array: object, indices: object) -> tuple[int, ...]:
    are_tensors = type(array) is type(indices) and not getattr(array, "is_nested", True)
    if are_tensors:
        own = cast(np.ndarray, array)
        dtypes, shape = (own.dtype, cast(np.ndarray, indices).dtype), own.shape
        if dtypes in _accepted and shape and type(shape[0]) is int:  # `torch.jit.trace` makes tensors of them.
            return shape
    if type(array) is Take or type(indices) is Take:
        raise TypeError(
            "take: it cannot take from a take, or by one; index the indices, as in `take(x, first[second])`"
        )
    try:
        if type(indices) is not np.ndarray or indices.dtype.kind not in "iu":
            read_indices("indices", indices)
        shape = (
            array.shape if type(array) is np.ndarray or isinstance(array, Placeholder) else read("array", array).shape
        )
    except (ArgumentError, ArgumentTypeError) as error:
        raise named("take", error) from None
    if are_tensors:
        _accepted.add(dtypes)
    return shape


_checked_shape._torchdynamo_inline = lambda array, indices: shape_of(array)  # type: ignore[attr-defined]


def take(
    array: ArrayLike[Array],
    indices: ArrayLike[Array],
    *,
    axis: int = 0,
    missing: int | None = None,
    batch_dims: int = 0,
) -> Taken[Array]:
    """Stands for `np.take(array, indices, axis)` in any function's arguments, and copies nothing.

    The kernel reads through the indices, and a gradient is added up by index. `axis` must turn out to be a batch axis.
    An index that is out of range raises `IndexError` before anything is written; on a GPU it counts as missing.

    Args:
        array: It is read at each call, like the indices.
        indices: Integers of any shape. Negative ones count from the end.
        axis: The axis of `array` that they index.
        missing: An index that stands for a NaN record with no gradient: `len(array)` from SciPy's kd-tree, or -1.
        batch_dims: How many leading axes the array and the indices share, as when each cloud has its own indices.
            `take(X, ids, axis=1, batch_dims=1)[b, i]` is `X[b, ids[b, i]]`.

    Examples:
        >>> poses = smallmat.make_pose(np.eye(3), [[1, 0, 0], [2, 0, 0]])
        >>> smallmat.transform_points(smallmat.take(poses, [1, 1, 0, -1], missing=-1), np.zeros((4, 3)))[:, 0]
        array([ 2.,  2.,  1., nan])
    """
    shape = _checked_shape(array, indices)
    axis = integer("take", "axis", axis)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"take: axis is {axis}, but array has shape {tuple(shape)}")
    sentinel: int | Literal["length"] | None = None
    if missing is not None:
        missing = integer("take", "missing", missing)
        sentinel = "length" if missing == shape[axis] else missing  # so that a cloud may change its size
        if sentinel != "length" and not -(2**63) <= missing < 2**64:
            raise ValueError(f"take: missing is {missing}, but it takes a 64-bit integer")
    shared = integer("take", "batch_dims", batch_dims)
    taken = Take(array, indices, (axis % len(shape), sentinel, shared) if shared else (axis % len(shape), sentinel))
    if shared and (misfit := taken._misfit()):
        raise ValueError(f"take: {misfit}")
    return cast("Taken[Array]", taken)
