"""Poses in time."""

from math import inf, nan
from typing import Literal, overload

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Pose, Scalar
from .._dispatch.batch_rules import OverPoints
from .._dispatch.public import kernel, made_of
from .._formulas import se3
from .._frontends.timeline import Timeline
from .._graph.arrays import OneOrMore, where

__all__ = ["interpolate_trajectory"]

_Method = Literal["linear", "screw"]
_STAMP_DTYPES = (np.dtype(np.float64), np.dtype(np.int64))
_NUMBERS = frozenset({float, int, np.float64, np.int64})


@kernel(OverPoints("start", "end"), warm=lambda variant: False)
def _segments_passed(start: Scalar, end: Scalar, query: Scalar) -> Scalar:
    """One pass finds a query's segment and checks the order. The sum is infinite unless the times rise strictly."""
    return where(end - start > 0, where(query - end >= 0, 1, 0), inf)


@kernel(warm=lambda variant: False)
def _between_samples(
    a: Pose,
    b: Pose,
    start: Scalar,
    end: Scalar,
    query: Scalar,
    first: Scalar,
    last: Scalar,
    max_gap: Scalar,
    is_in_order: Scalar,
    method: _Method,
    extrapolate: bool,
    return_valid: bool,
) -> OneOrMore:
    gap, since = end - start, query - start
    valid = ~((gap > max_gap) & (since > 0) & (query - end < 0)) & (query > -(2.0**63)) & (query < inf)  # NaT is -2**63
    valid &= (is_in_order != 0) & (gap >= 0)  # A gap past the range of int64 wraps round.
    valid = valid if extrapolate else valid & (query - first >= 0) & (query - last <= 0)
    pose = se3.interpolate(a, b, where(gap == 0, 0, since / gap), screw=method == "screw")
    # A query at a sample does not need the other end, which may be a dropout.
    sample = se3.join(*se3.split(where(since == 0, a[:3], b[:3])))
    pose = where(((since == 0) | (query - end == 0)) & ~np.isfinite(pose.sum()), sample, pose)
    pose = where(valid, pose, nan)
    return (pose, valid) if return_valid else pose


@overload
def interpolate_trajectory(
    times: ArrayLike[Array],
    T: ArrayLike[Array],
    query: ArrayLike[Array],
    *,
    method: _Method = "linear",
    max_gap: object = None,
    extrapolate: bool = False,
    return_valid: Literal[False] = False,
    out: ArrayLike[Array] | None = None,
) -> Array: ...


@overload
def interpolate_trajectory(
    times: ArrayLike[Array],
    T: ArrayLike[Array],
    query: ArrayLike[Array],
    *,
    method: _Method = "linear",
    max_gap: object = None,
    extrapolate: bool = False,
    return_valid: Literal[True],
) -> tuple[Array, Array]: ...


@made_of(_segments_passed, _between_samples)
def interpolate_trajectory(
    times: ArrayLike[Array],
    T: ArrayLike[Array],
    query: ArrayLike[Array],
    *,
    method: _Method = "linear",
    max_gap: object = None,
    extrapolate: bool = False,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array | tuple[Array, Array]:
    """The poses `(..., 4, 4)` at the times `query` `(...)`, from poses `T` `(N, 4, 4)` at ascending `times` `(N,)`.

    Times may be floats, int64 or datetime64, and lose no digits. Where one repeats, its last pose wins. A pose
    that is NaN makes NaN of the queries between its neighbours, but not of those at them.

    Args:
        times: Times out of order are an error, or give NaN on a GPU and under a compiler or a transform.
        T: One pose for each of them.
        query: The times that are wanted.
        method: As in `interpolate`.
        max_gap: A query strictly inside a longer gap is invalid, and NaN. In the times' units, or a timedelta.
        extrapolate: Continue the first and last segments. Otherwise a query outside the times is invalid.
        return_valid: Return `(poses, valid)`.
        out: Where to write the poses.

    Examples:
        >>> poses, start = smallmat.make_pose(np.eye(3), [[0, 0, 0], [8, 0, 0]]), 1_700_000_000_000_000_000
        >>> smallmat.interpolate_trajectory([start, start + 100], poses, [start + 25, start + 101])[:, 0, 3]
        array([ 2., nan])
    """
    # A callback asks for one time, and reading its arguments in general would take far longer than the kernels do.
    if (
        type(query) in _NUMBERS
        and type(times) is type(T) is np.ndarray
        and times.dtype in _STAMP_DTYPES
        and times.ndim == 1
        and (count := len(times)) > 1
        and (T.shape == (count, 4, 4) or T.shape == (count, 3, 4))
        and (max_gap is None or (isinstance(max_gap, (int, float)) and max_gap >= 0))
        and (passed := float(_segments_passed(times[:-1], times[1:], query))) < count
    ):
        k = int(passed) if passed < count - 1 else count - 2
        # Only a query outside the times is outside its own segment, whose ends can therefore stand for theirs.
        start, end, max_gap = times[k, ...], times[k + 1, ...], inf if max_gap is None else max_gap
        return _between_samples(
            T[k], T[k + 1], start, end, query, start, end, max_gap, True, method, extrapolate, return_valid, out=out
        )
    line = Timeline(times, query, max_gap)
    return _between_samples(
        *line.around(T),
        *line.around(line.times),
        line.query,
        *line.ends(),
        line.max_gap,
        line.is_in_order,
        method,
        extrapolate,
        return_valid,
        out=out,
    )
