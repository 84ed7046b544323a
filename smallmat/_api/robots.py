"""Kinematic trees, and motion compensation for scanning sensors."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from .._core.records import Array, Points, Pose, Record, Scalar, Twist, Vec3
from .._dispatch.function import exposes, operation
from .._dispatch.scans import TreeScan
from .._formulas import linear, se3, so3
from .._graph.arrays import where

_Origins = Annotated[Array, Record((4, 4), (3, 4), rigid=True, role="steps")]
_Axes = Annotated[Array, Record((3,), role="steps")]
_Positions = Annotated[Array, Record((), role="steps")]
_Stamps = Annotated[Array, Record((), role="stamps")]
_Epoch = Annotated[Array, Record((), role="epoch")]


def _joint(
    origins: _Origins, axes: _Axes, q: _Positions, parents: object, prismatic: object, supplied: tuple[Scalar]
) -> Pose:
    (slides,) = supplied
    axis, q = linear.normalize(axes), where(linear.is_zero(axes), 0, q)
    half = where(slides, 0, q / 2)
    return se3.compose(origins, se3.join(so3.from_parts(axis * np.sin(half), np.cos(half)), axis * where(slides, q, 0)))


_forward_kinematics = TreeScan("forward_kinematics", _joint, se3.compose).call


def _as_tuple(values: Any) -> Any:
    """The native entry remembers options, so they must be immutable."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return tuple(values) if isinstance(values, (list, range)) else values


@exposes(_forward_kinematics)
def forward_kinematics(
    origins: Array,
    axes: Array,
    q: Array,
    *,
    parents: Sequence[int] | Array | None = None,
    prismatic: Sequence[bool] | Array | None = None,
    out: Array | None = None,
) -> Array:
    """The pose `(..., J, 4, 4)` of every link in the base: `link[j] = link[parents[j]] @ origins[j] @ motion[j]`.

    Args:
        origins: `(..., J, 4, 4)`, each joint in its parent link, as in URDF.
        axes: `(..., J, 3)`, normalised here. A zero axis is a fixed joint, whose `q` is ignored.
        q: `(..., J)`, the angle about each axis, or the distance along it.
        parents: J integers with `parents[j] < j`, and -1 for the base. The default is a serial chain.
        prismatic: J booleans, true for joints that slide.
        out: Where to write the poses.

    Examples:
        >>> origins = smallmat.make_pose(np.eye(3), [[0, 0, 0], [1, 0, 0]])
        >>> links = smallmat.forward_kinematics(origins, [[0, 0, 1], [0, 0, 0]], [np.pi / 6, 0])
        >>> links[-1, :3, 3].round(3)
        array([0.866, 0.5  , 0.   ])
    """
    if parents is None and prismatic is None:
        return _forward_kinematics(origins, axes, q, None, None, out)
    return _forward_kinematics(origins, axes, q, _as_tuple(parents), _as_tuple(prismatic), out)


@operation
def _deskew(points: Points, s: _Stamps, motion: Twist, ref: _Epoch) -> Vec3:
    return se3.apply(se3.exp((s - ref) * motion), points)


@exposes(_deskew)
def deskew(points: Array, s: Array, motion: Array, *, ref: Array, out: Array | None = None) -> Array:
    """Points `(..., 3)` measured at times `s` `(...)`, as seen at time `ref`: `se3_exp((s - ref) * motion) @ p`.

    `motion` `(..., 6)` is the sensor's twist `[v, w]` per unit of `s`. Arguments line up as in `transform_points`.
    Integer time stamps keep their precision, since `s - ref` is formed before any cast.

    Examples:
        >>> smallmat.deskew([[10, 0, 0], [10, 0, 0]], [0, 1], [1, 0, 0, 0, 0, 0], ref=1)[:, 0]
        array([ 9., 10.])
    """
    return _deskew(points, s, motion, ref, out)
