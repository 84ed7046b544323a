"""Poses in time."""

from math import inf, nan
from typing import Literal, overload

from .._core.arrays import Array, ArrayLike
from .._core.records import Pose, Scalar
from .._dispatch.public import kernel, made_of
from .._formulas import se3
from .._frontends.timeline import Timeline
from .._graph.arrays import OneOrMore, where

__all__ = ["interpolate_trajectory"]

_Method = Literal["linear", "screw"]


@kernel(warm=lambda variant: False)  # it is always called through `take`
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
    valid = (is_in_order != 0) & (valid if extrapolate else valid & (query - first >= 0) & (query - last <= 0))
    pose = where(valid, se3.interpolate(a, b, where(gap == 0, 0, since / gap), screw=method == "screw"), nan)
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


@made_of(_between_samples)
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

    Times may be floats, int64 or datetime64, and lose no digits. Where one repeats, its last pose wins.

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
