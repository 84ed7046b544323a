"""The rows of docs/migrating.md for kornia and RoMa."""

import pytest

import smallmat as sm
from call_table import CALLS

torch = pytest.importorskip("torch")


def tensors(name):
    return map(torch.from_numpy, CALLS[name].arguments(5))


def agree(*pairs):
    for theirs, ours in pairs:
        torch.testing.assert_close(theirs, ours, rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_kornia():
    kornia = pytest.importorskip("kornia").geometry
    (a, b), (points, K), (w,), (q,) = map(tensors, ("compose", "project", "so3_exp", "quat_to_matrix"))
    cloud, pixels, depth = points.expand(5, 5, 3), sm.project(points, K), a[:, :3].abs() + 1
    agree(
        (kornia.transform_points(a, cloud), sm.transform_points(a, cloud)),
        (kornia.transform_points(a + 2, cloud), sm.transform_homogeneous(a + 2, cloud)),
        (kornia.compose_transformations(a, b), sm.compose(a, b)),
        (kornia.inverse_transformation(a), sm.invert_pose(a)),
        (kornia.relative_transformation(a, b), sm.between(a, b)),
    )
    K[:, 0, 1] = 0  # kornia ignores the skew
    agree(
        (kornia.project_points(points, K), sm.project(points, K)),
        (kornia.unproject_points(pixels, points[:, 2:], K), sm.unproject(pixels, points[:, 2], K)),
        (kornia.depth_to_3d_v2(depth, K), sm.depth_to_points(depth, K)),
        (kornia.axis_angle_to_rotation_matrix(w), sm.so3_exp(w)),
        (kornia.quaternion_to_rotation_matrix(q), sm.quat_to_matrix(q, order="wxyz")),
        (kornia.axis_angle_to_quaternion(w), sm.rotvec_to_quat(w, order="wxyz")),
        (kornia.quaternion_to_axis_angle(q), sm.quat_to_rotvec(q, order="wxyz")),
        (kornia.vector_to_skew_symmetric_matrix(w), sm.hat(w)),
    )


def test_roma():
    roma = pytest.importorskip("roma")
    (w,), (M, _) = tensors("so3_exp"), tensors("matmul-3x3")
    R, xyzw, steps = sm.so3_exp(w), {"order": "xyzw"}, torch.tensor([0.2, 0.9], dtype=w.dtype)
    p, q = sm.matrix_to_quat(R, **xyzw), sm.matrix_to_quat(R.roll(1, 0), **xyzw)
    signed = roma.rotmat_to_unitquat(R)
    agree(
        (roma.rotvec_to_rotmat(w), R),
        (roma.rotmat_to_rotvec(R), sm.so3_log(R)),
        (roma.unitquat_to_rotmat(q), sm.quat_to_matrix(2 * q, **xyzw)),
        (signed * signed[:, 3:].sign(), p),
        (roma.quat_product(p, q), sm.quat_multiply(p, q, **xyzw)),
        (roma.quat_action(q, w), sm.quat_rotate(q, w, **xyzw)),
        (roma.special_procrustes(M), sm.orthonormalize(M)),
        (roma.special_gramschmidt(M[..., :2]), sm.rot6d_to_matrix(M[..., :2].flatten(-2), layout="interleaved")),
        (roma.unitquat_slerp(p, q, steps), sm.slerp(p, q, steps[:, None])),
        (roma.rotvec_to_unitquat(w), sm.rotvec_to_quat(w, **xyzw)),
        (roma.euler_to_rotmat("ZYX", w), sm.euler_to_matrix(w, seq="ZYX")),
        (roma.rotmat_geodesic_distance(R, R.roll(1, 0)), sm.rotation_angle(R, R.roll(1, 0))),
        (roma.rigid_vectors_registration(w, M[:, 0]), sm.fit_rotation(w, M[:, 0])),
        (roma.rigid_points_registration(w, M[:, 0])[1], sm.align_points(w, M[:, 0])[:3, 3]),
    )
