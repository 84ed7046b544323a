"""A call of every drop-in function, as text that runs with ours or with the peer's. Tests and contests share them."""

import importlib
import re

import numpy as np

from call_table import makers

PEERS = {"roma": "roma", "kornia": "kornia.geometry"}

CALLS = {
    "roma": """
        euler_to_rotmat("xyz", w); euler_to_rotvec("ZYZ", w); euler_to_unitquat("YXZ", w)
        identity_quat(n); inv_sinc(s); is_orthonormal_matrix(R); is_rotation_matrix(R)
        procrustes(M); procrustes_naive(M)
        quat_action(q, p); quat_composition([q, q2, q]); quat_conjugation(q); quat_inverse(q); quat_normalize(q)
        quat_product(q, q2); quat_wxyz_to_xyzw(q); quat_xyzw_to_wxyz(q)
        random_rotmat(n); random_rotvec(n); random_unitquat(n)
        rigid_points_registration(cloud, cloud2); rigid_points_registration_unitquat(cloud, cloud2, None, True)
        rigid_vectors_registration(cloud, cloud2); rigid_vectors_registration_unitquat(cloud, cloud2, weights, True)
        rotmat_composition([R, R2]); rotmat_cosine_angle(R); rotmat_geodesic_distance(R, R2)
        rotmat_geodesic_distance_naive(R, R2); rotmat_inverse(R); rotmat_slerp(R, R2, steps)
        rotmat_to_euler("ZYX", R2); rotmat_to_rotvec(R); rotmat_to_unitquat(R)
        rotvec_composition([w, p]); rotvec_geodesic_distance(w, p); rotvec_inverse(w); rotvec_slerp(w, p, steps)
        rotvec_to_euler("zxz", p); rotvec_to_rotmat(w); rotvec_to_unitquat(w); sinc(s)
        special_gramschmidt(M); special_procrustes(M); special_procrustes_naive(M); special_procrustes_unitquat(M)
        symmatrix_to_projective_point(S); symmatrixvec_to_unitquat(ten)
        unitquat_geodesic_distance(u, u2); unitquat_slerp(u, u2, steps); unitquat_slerp_fast(u, u2, steps)
        unitquat_to_euler("xyz", q2); unitquat_to_rotmat(q); unitquat_to_rotvec(q)
    """,
    "kornia": """
        ARKitQTVecs_to_ColmapQTVecs(q, t); ColmapQTVecs_to_ARKitQTVecs(q, t); Rt_to_matrix4x4(R, t)
        angle_axis_to_quaternion(w); angle_axis_to_rotation_matrix(w); angle_to_rotation_matrix(s)
        axis_angle_to_quaternion(w); axis_angle_to_rotation_matrix(w)
        batched_dot_product(w, p); batched_squared_norm(p); squared_norm(p)
        camtoworld_graphics_to_vision_4x4(T); camtoworld_graphics_to_vision_Rt(R, t); camtoworld_to_worldtocam_Rt(R, t)
        camtoworld_vision_to_graphics_4x4(T); camtoworld_vision_to_graphics_Rt(R, t); worldtocam_to_camtoworld_Rt(R, t)
        cart2pol(s, s2); pol2cart(s, s2); compose_transformations(T, T2); inverse_transformation(T)
        convert_affinematrix_to_homography(A2); convert_affinematrix_to_homography3d(A3)
        convert_points_from_homogeneous(p); convert_points_to_homogeneous(p); deg2rad(s); rad2deg(s)
        denormalize_pixel_coordinates(uv, 4, 7); denormalize_pixel_coordinates3d(p, 3, 1, 7)
        denormalize_points_with_intrinsics(uv, K); normalize_points_with_intrinsics(uv, K)
        depth_from_disparity(depth, 0.5, s); depth_from_plane_equation(p, d, pixels, K); depth_to_3d(depth, K)
        depth_to_3d_v2(flat_depth, K); depth_to_normals(depth, K); unproject_meshgrid(4, 5, K)
        depth_warp(pinhole(K, near), pinhole(K, near2), depth, image, 4, 5); warp_frame_depth(image, depth, near, K)
        euclidean_distance(w, p); euler_from_quaternion(s, s2, s3, s); quaternion_from_euler(s, s2, s3)
        matrix4x4_to_Rt(T); normal_transform_pixel(4, 7); normal_transform_pixel3d(1, 4, 7)
        normalize_pixel_coordinates(uv, 4, 7); normalize_pixel_coordinates3d(p, 3, 1, 7); normalize_quaternion(q)
        point_line_distance(uv, p); project_points(cloud, K); unproject_points(uv, d, K)
        quaternion_exp_to_log(q); quaternion_log_to_exp(w); quaternion_to_angle_axis(q); quaternion_to_axis_angle(q)
        quaternion_to_rotation_matrix(q); relative_transformation(T, T2); transform_points(T, cloud)
        rotation_matrix_to_angle_axis(R); rotation_matrix_to_axis_angle(R); rotation_matrix_to_quaternion(R)
        vector_to_skew_symmetric_matrix(p)
    """,
}
CALLS = {peer: re.split(r"\s*[;\n]\s*", text.strip()) for peer, text in CALLS.items()}
ANGLES = (0.7, 0, 1e-9, 1e-4, np.pi - 1e-4, np.pi + 1e-4, 2.5, 4, 6, 8)


def _arrays(count):
    from scipy.spatial.transform import Rotation

    rng = np.random.default_rng(0)
    shapes = {
        "s": (), "s2": (), "s3": (), "d": (1,), "uv": (2,), "p": (3,), "t": (3, 1), "q2": (4,), "ten": (10,),
        "M": (3, 3), "A2": (2, 3), "A3": (3, 4), "S": (4, 4), "cloud": (6, 3), "cloud2": (6, 3), "pixels": (6, 2),
        "image": (2, 4, 5),
    }  # fmt: skip
    x = {name: rng.standard_normal((count, *shape)) for name, shape in shapes.items()}
    axes = rng.standard_normal((count, 3))
    x["w"] = axes / np.linalg.norm(axes, axis=1, keepdims=True) * np.resize(ANGLES, (count, 1))
    first, second = Rotation.from_rotvec(x["w"]), Rotation.from_quat(x["q2"])
    x.update(R=first.as_matrix(), R2=second.as_matrix(), u=first.as_quat(), u2=second.as_quat())
    x.update(q=x["u"] * rng.uniform(0.5, 2, (count, 1)), S=x["S"] + x["S"].transpose(0, 2, 1))
    x.update(T=makers.poses(rng, count), T2=makers.poses(rng, count), steps=np.array([0, 0.3, 1.5]))
    x.update(near=makers.small_poses(rng, count), near2=makers.small_poses(rng, count))
    x.update(weights=rng.uniform(0.1, 2, (count, 6)), depth=rng.uniform(2, 4, (count, 1, 4, 5)))
    K = np.array([[4, 0.1, 2], [0, 5, 1.5], [0, 0, 1]]) * rng.uniform(0.9, 1.1, (count, 3, 3))
    K[:, 2, 2] = 1
    return {**x, "K": K, "flat_depth": x["depth"][:, 0]}


def _pinhole(K, extrinsics):
    import torch
    from kornia.geometry import PinholeCamera

    intrinsics = torch.nn.functional.pad(K, (0, 1, 0, 1)) + torch.diag(K.new_tensor([0, 0, 0, 1]))
    return PinholeCamera(intrinsics, extrinsics, K.new_full((len(K),), 4), K.new_full((len(K),), 5))


def inputs(count, dtype="float64", requires_grad=False):
    """The names that the calls use. `w`, `R`, `u` and the longer `q` are the same rotations, by each of `ANGLES`."""
    import torch

    options = {"dtype": getattr(torch, dtype), "requires_grad": requires_grad}
    tensors = {name: torch.tensor(x, **options) for name, x in _arrays(count).items()}
    return {**tensors, "n": count, "pinhole": _pinhole, "torch": torch}


def modules(peer):
    """Ours, and theirs."""
    return importlib.import_module(f"smallmat.compat.{peer}"), importlib.import_module(PEERS[peer])


def parts(result):
    return result if isinstance(result, tuple) else (result,)
