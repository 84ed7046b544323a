"""The geometry of three neural models, forward and backward, against the same in plain torch and compiled."""

import functools

import numpy as np

import smallmat as sm
from call_table import makers
from smallmat import Mat3, Pose, Quat, Scalar, Vec2, Vec3, Vec4

from .. import warp_peers
from ._contest import Contest, arrays, as_tensors, plain_and_compiled, warp

_SMPL_PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)


@sm.fuse
def _splat(mean: Vec3, q: Quat, scale: Vec3, T: Pose, K: Mat3) -> tuple[Vec2, Vec3, Scalar]:
    """A Gaussian's pixel, the inverse of its covariance in the image, and its depth."""
    x, y, z = sm.transform_points(T, mean)
    J = np.array([[K[0, 0], 0, -K[0, 0] * x / z], [0, K[1, 1], -K[1, 1] * y / z]]) / z
    M = J @ T[:3, :3] @ sm.quat_to_matrix(q, order="wxyz") * scale
    (a, b), (_, c) = M @ M.T + 0.3 * np.eye(2)
    return np.array([K[0, 0] * x / z + K[0, 2], K[1, 1] * y / z + K[1, 2]]), np.array([c, -b, a]) / (a * c - b * b), z


def _torch_splat(names):
    """Element by element, which compiles to far quicker code than batched matrix products."""
    torch = names["torch"]

    def dot(a, b):
        return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]

    def splat(mean, q, scale, T, K):
        w, i, j, k = q.unbind(-1)
        s = 2 / (w * w + i * i + j * j + k * k)
        columns = (
            (1 - s * (j * j + k * k), s * (i * j + w * k), s * (i * k - w * j)),
            (s * (i * j - w * k), 1 - s * (i * i + k * k), s * (j * k + w * i)),
            (s * (i * k + w * j), s * (j * k - w * i), 1 - s * (i * i + j * j)),
        )
        mean, scale = mean.unbind(-1), scale.unbind(-1)
        x, y, z = (dot(T[row], mean) + T[row, 3] for row in range(3))
        u, v = x / z, y / z
        rows = [[K[r, r] / z * (T[r, e] - p * T[2, e]) for e in range(3)] for r, p in enumerate((u, v))]
        top, bottom = ([dot(row, column) * length for column, length in zip(columns, scale)] for row in rows)
        a, b, c = dot(top, top) + 0.3, dot(top, bottom), dot(bottom, bottom) + 0.3
        inverse = 1 / (a * c - b * b)
        pixel = torch.stack([K[0, 0] * u + K[0, 2], K[1, 1] * v + K[1, 2]], -1)
        return pixel, torch.stack([c * inverse, -b * inverse, a * inverse], -1), z

    return splat


def _gaussians():
    own = {"mean": makers.ahead, "q": makers.normal(4), "scale": makers.uniform(0.002, 0.02, 3)}
    cotangents = {"g_pixel": makers.uniform(-1e-3, 1e-3, 2), "g_conic": makers.normal(3), "g_depth": makers.normal()}
    camera = arrays(None, np.float32, T=makers.small_poses, K=makers.cameras)
    return {**arrays(100_000, np.float32, **own, **cotangents), **camera, "splat": _splat}


@sm.fuse
def _blend(a: Pose, b: Pose, c: Pose, d: Pose, vertex: Vec3, w: Vec4) -> Vec3:
    return sm.transform_points(w[0] * a + w[1] * b + w[2] * c + w[3] * d, vertex)


def _skin(rotvecs, vertices, joints, offsets, ids, weights):
    posed = sm.accumulate(sm.make_pose(sm.so3_exp(rotvecs), offsets), parents=_SMPL_PARENTS)
    from_rest = sm.compose(posed, sm.make_pose(np.eye(3, dtype=np.float32), -joints))
    return _blend(*(sm.take(from_rest, column, axis=1) for column in ids), vertices, weights[None])


def _torch_skin(names):
    """As SMPL does it, with the weights in a dense matrix."""
    torch = names["torch"]

    def times(a, b):
        return (a[..., None] * b[..., None, :, :]).sum(-2)

    def skin(rotvecs, vertices, joints, offsets, dense_weights):
        angle = rotvecs.norm(dim=-1, keepdim=True)
        x, y, z = (rotvecs / angle).unbind(-1)
        zero, angle = torch.zeros_like(x), angle[..., None]
        hat = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3))
        local = (torch.eye(3) + angle.sin() * hat + (1 - angle.cos()) * times(hat, hat)).unbind(1)
        R, t = [local[0]], [offsets[0].expand(len(x), 3)]
        for joint, parent in enumerate(_SMPL_PARENTS[1:], 1):
            R.append(R[parent] @ local[joint])
            t.append(t[parent] + R[parent] @ offsets[joint])
        R, t = torch.stack(R, 1), torch.stack(t, 1)
        from_rest = torch.cat([R, t[..., None] - times(R, joints[..., None])], -1)
        T = (dense_weights @ from_rest.flatten(2)).unflatten(-1, (3, 4))
        return (T[..., :3] * vertices[:, :, None]).sum(-1) + T[..., 3]

    return skin


def _bodies():
    rng, count = np.random.default_rng(0), 6890
    joints, dense = rng.standard_normal((24, 3)).astype(np.float32), np.zeros((count, 24), np.float32)
    ids, weights = rng.random((count, 24)).argsort()[:, :4], rng.dirichlet(np.ones(4), count).astype(np.float32)
    np.put_along_axis(dense, ids, weights, 1)
    offsets = joints - np.vstack([joints, np.zeros(3, np.float32)])[list(_SMPL_PARENTS)]
    own = {"rotvecs": makers.normal(24, 3), "vertices": makers.normal(count, 3), "g": makers.normal(count, 3)}
    model = {"joints": joints, "offsets": offsets, "ids": ids.T.copy(), "weights": weights, "dense_weights": dense}
    return {**arrays(32, np.float32, **own), **model, "skin": _skin}


@sm.fuse
def _aligned_error(frame: Pose, point: Vec3, true_frame: Pose, true_point: Vec3) -> Scalar:
    local = sm.transform_points(sm.invert_pose(frame), point)
    miss = local - sm.transform_points(sm.invert_pose(true_frame), true_point)
    return np.minimum(np.sqrt(miss @ miss + 1e-4), 10)


def _aligned_loss(frames, points, true_frames, true_points):
    total = sm.summed(_aligned_error)(frames[:, None], points[None], true_frames[:, None], true_points[None])
    return total / len(points) ** 2


def _torch_aligned_loss(names):
    def local(frames, points):
        return (points - frames[:, None, :3, 3]) @ frames[:, :3, :3]

    def loss(frames, points, true_frames, true_points):
        miss = local(frames, points) - local(true_frames, true_points)
        return (miss.square().sum(-1) + 1e-4).sqrt().clamp(max=10).mean()

    return loss


def _proteins():
    def protein(count):
        points = makers.uniform(-8, 8, 3)
        made = arrays(count, np.float32, a=makers.poses, b=points, c=makers.poses, d=points)
        return [torch.tensor(x, requires_grad=k < 2) for k, x in enumerate(made.values())]

    import torch

    return {"proteins": [protein(count) for count in range(17, 64)], "loss": _aligned_loss}


def _models():
    step = "grad({}(mean, q, scale, T, K), (mean, q, scale), (g_pixel, g_conic, g_depth))"
    setup, rivals = (
        as_tensors(_gaussians, "mean", "q", "scale"),
        [*plain_and_compiled(step, _torch_splat, 0.2), warp(warp_peers.splat)],
    )
    yield Contest("splatting and backward, 100,000", setup, step.format("splat"), rivals, 100_000)

    step = "grad({}(rotvecs, vertices, joints, offsets, dense_weights), (rotvecs, vertices), g)"
    ours = "grad(skin(rotvecs, vertices, joints, offsets, ids, weights), (rotvecs, vertices), g)"
    setup, rivals = as_tensors(_bodies, "rotvecs", "vertices"), plain_and_compiled(step, _torch_skin, 0.7)
    rivals.append(warp(functools.partial(warp_peers.skin, _SMPL_PARENTS)))
    yield Contest("skinning and backward, 32 bodies", setup, ours, rivals, 32)

    step = "[grad({}(*protein), protein[:2]) for protein in proteins]"
    rivals = [*plain_and_compiled(step, _torch_aligned_loss, 0.6, dynamic=True), warp(warp_peers.aligned_loss)]
    yield Contest("frame-aligned loss, 47 sizes", as_tensors(_proteins), step.format("loss"), rivals, 47)


GROUPS = [_models]
