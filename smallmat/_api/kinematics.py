"""Kinematic trees, and motion compensation for scanning sensors."""

from collections.abc import Sequence

from .._core.arrays import Array, ArrayLike
from .._core.records import Scalar, Twist, Vec3
from .._dispatch.batch_rules import Joints, LeadingAxes
from .._dispatch.public import exposes
from .._formulas import kinematics, se3
from .._robots.robot import Robot

__all__ = ["Robot", "deskew", "forward_kinematics"]


@exposes(kinematics.moved_link, Joints(se3.compose))
def forward_kinematics(
    origins: ArrayLike[Array],
    axes: ArrayLike[Array],
    q: ArrayLike[Array],
    *,
    parents: Sequence[int] | ArrayLike[object] | None = None,
    prismatic: Sequence[bool] | ArrayLike[object] | None = None,
    out: ArrayLike[Array] | None = None,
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


def _deskew(points: Vec3, s: Scalar, motion: Twist, ref: Scalar) -> Vec3:
    return se3.apply(se3.exp((s - ref) * motion), points)


@exposes(_deskew, LeadingAxes("points", "s"))
def deskew(
    points: ArrayLike[Array],
    s: ArrayLike[Array],
    motion: ArrayLike[Array],
    *,
    ref: ArrayLike[Array],
    out: ArrayLike[Array] | None = None,
) -> Array:
    """Points `(..., 3)` measured at times `s` `(...)`, as seen at time `ref`: `se3_exp((s - ref) * motion) @ p`.

    `motion` `(..., 6)` is the sensor's twist `[v, w]` per unit of `s`. Arguments line up as in `transform_points`.
    Integer time stamps keep their precision, since `s - ref` is formed before any cast.

    Examples:
        >>> smallmat.deskew([[10, 0, 0], [10, 0, 0]], [0, 1], [1, 0, 0, 0, 0, 0], ref=1)[:, 0]
        array([ 9., 10.])
    """
