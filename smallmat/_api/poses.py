"""Rigid poses: building, chaining and applying them, and their Lie maps."""

import functools
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Pose, PoseOrRotation, Record, Rot3, Scalar, Vec3
from .._dispatch.batch_rules import AlongAxis, LeadingAxes
from .._dispatch.public import NO_FACTOR, exposes
from .._dispatch.signature import require
from .._formulas import linear, procrustes, se3, so3
from .._graph.arrays import Symbolic, norm, traced
from .rotations import VectorOrColumn

__all__ = [
    "accumulate",
    "adjoint",
    "between",
    "compose",
    "interpolate",
    "invert_pose",
    "is_pose",
    "make_pose",
    "orthonormalize",
    "pose_error",
    "se3_exp",
    "se3_log",
    "transform_homogeneous",
    "transform_points",
    "transform_vectors",
]

_AlmostRigid = Annotated[Symbolic, Record((4, 4), (3, 4), (3, 3))]
_Drifted = Annotated[Symbolic, Record((4, 4), (3, 4), (3, 3), zeros="pose")]
_AlmostPose = Annotated[Symbolic, Record((4, 4), (3, 4))]
_AnyPoints = Annotated[Symbolic, Record((3,), (2,))]


def _unambiguous_pose(for_rotations: str, for_planar_poses: str) -> Record:
    """A pose. A (3, 3) might be a rotation or a planar pose, so its error names what to call for each."""
    hint = f"for a (3, 3) rotation use {for_rotations}, and for a (3, 3) planar pose use {for_planar_poses}"
    return Record((4, 4), (3, 4), rigid=True, hint=hint)


_PoseToInvert = Annotated[Symbolic, _unambiguous_pose("its transpose", "matrix_to_se2 and se2_invert")]
_PoseToRelate = Annotated[Symbolic, _unambiguous_pose("compose with a's transpose", "matrix_to_se2 and se2_between")]
_PoseToApply = Annotated[Symbolic, _unambiguous_pose("transform_vectors", "transform_homogeneous or se2_transform")]
_PoseToBlend = Annotated[Symbolic, _unambiguous_pose("matrix_to_quat and slerp", "matrix_to_se2 and se2_to_pose")]
_PoseToCompare = Annotated[Symbolic, _unambiguous_pose("rotation_angle", "matrix_to_se2 and se2_between")]


def _require_alike(name: str, value: Symbolic, a: Symbolic) -> None:
    takes = "a (3, 3) rotation" if se3.is_rotation(a) else "a (4, 4) or (3, 4) pose"
    require(
        se3.is_rotation(value) == se3.is_rotation(a),
        f"{name} has records of shape {value.shape}, but like a it takes {takes}; see make_pose",
    )


def _completed(T: Symbolic) -> Symbolic:
    return T if se3.is_rotation(T) else se3.join(*se3.split(T))


def _compose(
    a: PoseOrRotation, b: PoseOrRotation | None, c: PoseOrRotation | None, d: PoseOrRotation | None
) -> PoseOrRotation:
    require((c is not None or d is None) and (b is not None or c is None), "the factors are given in order")
    others = [factor for factor in (b, c, d) if factor is not None]
    for name, other in zip(("b", "more[0]", "more[1]"), others):
        _require_alike(name, other, a)
    return functools.reduce(se3.compose, others, _completed(a))


@exposes(_compose)
def compose(
    a: ArrayLike[Array], b: ArrayLike[Array] = NO_FACTOR, *more: ArrayLike[Array], out: ArrayLike[Array] | None = None
) -> Array:
    """`a @ b @ ...` for rigid poses `(..., 4, 4)` or `(..., 3, 4)`, or for rotations `(..., 3, 3)`.

    `b` acts first, so `compose(a_from_b, b_from_c)` is `a_from_c`. Poses act on column vectors; PyTorch3D's are
    transposed. The last row must be `0 0 0 1`: use `matmul` for projective matrices. Up to four factors take one pass
    over memory, and one factor alone gives itself, so `compose(*chain)` works for any chain.

    Examples:
        >>> step = smallmat.make_pose(np.eye(3), [1, 0, 0])
        >>> smallmat.compose(step, step, step)[:3, 3]
        array([3., 0., 0.])
    """


def _invert_pose(T: _PoseToInvert) -> Pose:
    return se3.invert(T)


@exposes(_invert_pose)
def invert_pose(T: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`b_from_a` from `a_from_b`, by transposing the rotation: `(..., 4, 4)` or `(..., 3, 4)` gives `(..., 4, 4)`.

    Use `inv` for scaled or projective matrices.

    Examples:
        >>> smallmat.invert_pose(smallmat.make_pose(np.eye(3), [1, 2, 3]))[:3, 3]
        array([-1., -2., -3.])
    """


def _between(a: _PoseToRelate, b: _PoseToRelate) -> Pose:
    return se3.between(a, b)


@exposes(_between)
def between(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`invert_pose(a) @ b`, the pose of `b` seen from `a`, as `(..., 4, 4)`.

    The translations are subtracted first, so nearby poses far from the origin keep their precision.

    Examples:
        >>> a, b = smallmat.make_pose(np.eye(3), [[5e6, 0, 0], [5e6 + 1, 2, 0]])
        >>> smallmat.between(a, b)[:3, 3]
        array([1., 2., 0.])
    """


def _make_pose(R: Rot3, t: VectorOrColumn) -> Pose:
    return se3.join(R, t.ravel())


@exposes(_make_pose, warm=lambda variant: variant["t"] == (3,))
def make_pose(R: ArrayLike[Array], t: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The pose `x -> R @ x + t`: `(..., 3, 3)` and `(..., 3)`, or OpenCV's `(..., 3, 1)`, give `(..., 4, 4)`.

    Examples:
        >>> smallmat.make_pose(np.eye(3), [1, 2, 3])
        array([[1., 0., 0., 1.],
               [0., 1., 0., 2.],
               [0., 0., 1., 3.],
               [0., 0., 0., 1.]])
    """


def _transform_points(T: _PoseToApply, points: Vec3) -> Vec3:
    return se3.apply(T, points)


@exposes(_transform_points, LeadingAxes("points"))
def transform_points(T: ArrayLike[Array], points: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`R @ p + t` for poses `(..., 4, 4)` or `(..., 3, 4)` and points `(..., 3)`.

    Poses line up with the *leading* axes of the points: `(B, 4, 4)` with `(B, N, 3)` is one pose per cloud. They act
    on column vectors; PyTorch3D's are transposed. Use `transform_homogeneous` for projective matrices.

    A float64 pose makes float64 results of float32 points.

    Examples:
        >>> smallmat.transform_points(smallmat.make_pose(np.eye(3), [1, 2, 3]), [[0, 0, 0], [1, 1, 1]])
        array([[1., 2., 3.],
               [2., 3., 4.]])
    """


def _transform_vectors(T: PoseOrRotation, vectors: Vec3) -> Vec3:
    return T[:3, :3] @ vectors


@exposes(_transform_vectors, LeadingAxes("vectors"))
def transform_vectors(T: ArrayLike[Array], vectors: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`R @ v` for poses or `(..., 3, 3)` rotations and directions `(..., 3)`, lined up as in `transform_points`.

    Examples:
        >>> smallmat.transform_vectors(smallmat.make_pose(np.eye(3), [1, 2, 3]), [0, 0, 1])
        array([0., 0., 1.])
    """


def _transform_homogeneous(M: _AlmostRigid, points: _AnyPoints) -> Symbolic:
    size = M.shape[1] - 1
    require(len(points) == size, f"points has {len(points)} coordinates, but beside M's {M.shape} it takes {size}")
    image = M @ np.append(points, 1)
    return image[:-1] * (1 / image[-1])


@exposes(_transform_homogeneous, LeadingAxes("points"))
def transform_homogeneous(
    M: ArrayLike[Array], points: ArrayLike[Array], *, out: ArrayLike[Array] | None = None
) -> Array:
    """`M @ [p, 1]`, divided by its last coordinate, lined up as in `transform_points`.

    `(..., 4, 4)` maps 3D points to 3D, `(..., 3, 4)` maps 3D to 2D, and `(..., 3, 3)` maps 2D to 2D.

    Examples:
        >>> smallmat.transform_homogeneous([[1, 0, 2], [0, 1, 0], [0, 0, 2]], [4, 2])
        array([3., 1.])
    """


def _own_step(T: PoseOrRotation, axis: int, parents: object) -> PoseOrRotation:
    return _completed(T)


@exposes(_own_step, AlongAxis(se3.compose))
def accumulate(
    T: ArrayLike[Array],
    *,
    axis: int = -3,
    parents: Sequence[int] | ArrayLike[object] | None = None,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """The running product `T0, T0 @ T1, T0 @ T1 @ T2, ...` of poses or `(3, 3)` rotations, along a batch axis of `T`.

    With `parents`, as in `forward_kinematics`, the axis holds a tree's joints: `result[j] = result[parents[j]] @ T[j]`.

    Examples:
        >>> steps = smallmat.make_pose(np.eye(3), [[1, 0, 0]] * 3)
        >>> smallmat.accumulate(steps)[:, 0, 3]
        array([1., 2., 3.])
        >>> smallmat.accumulate(steps, parents=[-1, 0, 0])[:, 0, 3]
        array([1., 2., 2.])
    """


def _interpolate(a: _PoseToBlend, b: _PoseToBlend, s: Scalar, method: Literal["linear", "screw"]) -> Pose:
    return se3.interpolate(a, b, s, screw=method == "screw")


@exposes(_interpolate)
def interpolate(
    a: ArrayLike[Array],
    b: ArrayLike[Array],
    s: ArrayLike[Array],
    *,
    method: Literal["linear", "screw"] = "linear",
    out: ArrayLike[Array] | None = None,
) -> Array:
    """The pose a fraction `s` `(...)` of the way from `a` to `b`; `s` may leave [0, 1].

    "linear" turns at a constant rate and moves in a straight line.
    "screw" is `a @ se3_exp(s * se3_log(between(a, b)))`.

    Examples:
        >>> smallmat.interpolate(np.eye(4), smallmat.make_pose(np.eye(3), [4, 0, 0]), [0.25, 2])[:, 0, 3]
        array([1., 8.])
    """


def _orthonormalize(x: _Drifted) -> PoseOrRotation:
    R = procrustes.nearest(x[:3, :3], only_if_unique=True)
    return R if se3.is_rotation(x) else se3.join(R, x[:3, 3])


@exposes(_orthonormalize)
def orthonormalize(x: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The rotation (det +1) nearest to `(..., 3, 3)` in the Frobenius norm, or the pose with its block so replaced.

    Where several rotations are equally near, it returns one of them, with a zero gradient.

    Examples:
        >>> smallmat.orthonormalize(np.diag([1.01, 0.99, 1.0])).diagonal()
        array([1., 1., 1.])
    """


def _pose_error(a: _PoseToCompare, b: _PoseToCompare) -> tuple[Scalar, Scalar]:
    R, t = se3.split(se3.between(a, b))
    return norm(t), so3.angle(R)


@exposes(_pose_error)
def pose_error(a: ArrayLike[Array], b: ArrayLike[Array]) -> tuple[Array, Array]:
    """`(distance, angle)` of `between(a, b)`, each `(...)`, with the angle in radians in [0, pi].

    Examples:
        >>> distance, angle = smallmat.pose_error(np.eye(4), smallmat.make_pose(np.eye(3), [3, 4, 0]))
        >>> print(distance, angle)
        5.0 0.0
    """


def _is_pose(T: _AlmostPose, tol: Scalar) -> Symbolic:
    R, t = se3.split(T)
    errors = np.concatenate([(R.T @ R - np.eye(3)).ravel(), (T[3:] - (0, 0, 0, 1)).ravel()])
    return (abs(errors) <= tol).all() & (linear.determinant(R) > 0) & linear.all_finite(t)


@exposes(_is_pose)
def is_pose(T: ArrayLike[Array], *, tol: float = 1e-5, out: ArrayLike[Array] | None = None) -> Array:
    """Whether each `(..., 4, 4)` or `(..., 3, 4)` record is a finite rigid pose, as bool `(...)`.

    `R.T @ R` must be within `tol` of the identity, the determinant positive,
    and any last row within `tol` of `0 0 0 1`.

    Examples:
        >>> smallmat.is_pose([np.eye(4), 2 * np.eye(4)])
        array([ True, False])
    """


@exposes(se3.exp)
def se3_exp(twist: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The pose `(..., 4, 4)` reached by following a twist `(..., 6)` for unit time.

    A twist is `[v, w]`, translation first. SciPy, GTSAM and MuJoCo use the reverse order.

    Examples:
        >>> smallmat.se3_exp([1, 0, 0, 0, 0, np.pi / 2])[:3, 3].round(4)
        array([0.6366, 0.6366, 0.    ])
    """


@exposes(se3.log)
def se3_log(T: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The twist `(..., 6)` whose `se3_exp` is the pose `T`, with an angle in [0, pi].

    A twist is `[v, w]`, translation first. SciPy, GTSAM and MuJoCo use the reverse order.

    Examples:
        >>> smallmat.se3_log(smallmat.se3_exp([1, 2, 3, 0.1, 0.2, 0.3]))
        array([1. , 2. , 3. , 0.1, 0.2, 0.3])
    """


def _adjoint(T: Pose) -> Symbolic:
    R, t = se3.split(T)
    return np.block([[R, linear.hat(t) @ R], [traced(np.zeros((3, 3))), R]])


@exposes(_adjoint)
def adjoint(T: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The `(..., 6, 6)` matrix with `T @ se3_exp(x) = se3_exp(adjoint(T) @ x) @ T`.

    It acts on twists `[v, w]`, translation first. SciPy, GTSAM and MuJoCo use the reverse order.

    Examples:
        >>> smallmat.adjoint(smallmat.make_pose(np.eye(3), [1, 0, 0])) @ [0, 0, 0, 0, 0, 1]
        array([ 0., -1.,  0.,  0.,  0.,  1.])
    """
