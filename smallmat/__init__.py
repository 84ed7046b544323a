"""Fast 3D geometry on NumPy arrays and torch tensors. The names in `__all__` are the whole public interface."""

__version__ = "0.1.0"

from ._api.branches import where
from ._api.cameras import depth_to_points, pixel_rays, project, reproject_depth, unproject
from ._api.matrices import cross, det, dot, inv, matmul, matvec, normalize, solve
from ._api.poses import (
    accumulate,
    adjoint,
    between,
    compose,
    interpolate,
    invert_pose,
    is_pose,
    make_pose,
    orthonormalize,
    pose_error,
    se3_exp,
    se3_log,
    transform_homogeneous,
    transform_points,
    transform_vectors,
)
from ._api.robots import deskew, forward_kinematics
from ._api.rotations import (
    matrix_to_quat,
    matrix_to_rot6d,
    matrix_to_rpy,
    pose_from_quat,
    pose_to_quat,
    quat_conjugate,
    quat_multiply,
    quat_rotate,
    quat_to_matrix,
    rot6d_to_matrix,
    rpy_to_matrix,
    slerp,
    so3_exp,
    so3_log,
)
from ._core.records import Mat3, Mat4, Pose, Quat, Rot3, Scalar, Shape, Twist, Vec2, Vec3, Vec4
from ._transforms.fuse import fuse
from ._transforms.jacobian import jacobian
from ._transforms.warmup import warmup
from .cpu._pool import get_num_threads, set_num_threads

__all__ = [
    "Mat3",
    "Mat4",
    "Pose",
    "Quat",
    "Rot3",
    "Scalar",
    "Shape",
    "Twist",
    "Vec2",
    "Vec3",
    "Vec4",
    "accumulate",
    "adjoint",
    "between",
    "compose",
    "cross",
    "depth_to_points",
    "deskew",
    "det",
    "dot",
    "forward_kinematics",
    "fuse",
    "get_num_threads",
    "interpolate",
    "inv",
    "invert_pose",
    "is_pose",
    "jacobian",
    "make_pose",
    "matmul",
    "matrix_to_quat",
    "matrix_to_rot6d",
    "matrix_to_rpy",
    "matvec",
    "normalize",
    "orthonormalize",
    "pixel_rays",
    "pose_error",
    "pose_from_quat",
    "pose_to_quat",
    "project",
    "quat_conjugate",
    "quat_multiply",
    "quat_rotate",
    "quat_to_matrix",
    "reproject_depth",
    "rot6d_to_matrix",
    "rpy_to_matrix",
    "se3_exp",
    "se3_log",
    "set_num_threads",
    "slerp",
    "so3_exp",
    "so3_log",
    "solve",
    "transform_homogeneous",
    "transform_points",
    "transform_vectors",
    "unproject",
    "warmup",
    "where",
]

for _public in (Shape, fuse, get_num_threads, jacobian, set_num_threads, warmup):
    _public.__module__ = __name__  # pickles must not name a private module
del _public
