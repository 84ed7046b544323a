"""Whole jobs of estimation, with all their glue, against NumPy."""

import functools

import numpy as np

import smallmat as sm
from call_table import makers
from smallmat import Mat3, Pose, Scalar, Vec2, Vec3, Vec4

from .. import warp_peers
from ._contest import Contest, Rival, warp
from ._data_sets import colmap_model, scan

_ITERATIONS, _REACH = 8, 1.0


@sm.fuse
def _point_to_plane(T: Pose, src: Vec3, dst: Vec3, normal: Vec3) -> Scalar:
    return normal @ (sm.transform_points(T, src) - dst)


def _numpy_point_to_plane(T, src, dst, normals, nearest):
    R, n = T[:3, :3], normals.take(nearest, 0)
    r = np.einsum("ij,ij->i", n, src @ R.T + T[:3, 3] - dst.take(nearest, 0))
    turned = n @ R
    J = np.hstack([turned, np.cross(src, turned)])
    return J.T @ J, J.T @ r, r @ r / 2, len(r)


def _matched_scans():
    (src, *_), (dst, tree, neighbours) = scan("source"), scan("target")
    normals = sm.eigh(sm.covariance(sm.take(dst, neighbours))[1])[1][..., 0].copy()
    T = sm.se3_exp([0.4, 0.1, 0, 0, 0, -0.01])
    arrays = {"T": T, "src": src, "dst": dst, "normals": normals, "nearest": tree.query(sm.transform_points(T, src))[1]}
    return {**arrays, "equations": sm.normal_equations(_point_to_plane, wrt="T"), "by_numpy": _numpy_point_to_plane}


@sm.fuse
def _normal(C: Mat3) -> Vec3:
    return sm.eigh(C)[1][:, 0]


@sm.fuse
def _plane_to_plane(T: Pose, src: Vec3, dst: Vec3, src_normal: Vec3, dst_normal: Vec3) -> Vec3:
    turned = sm.stop_gradient(T[:3, :3]) @ src_normal
    C = 2 * np.eye(3) - 0.999 * (np.outer(turned, turned) + np.outer(dst_normal, dst_normal))
    return (sm.transform_points(T, src) - dst) @ sm.cholesky(sm.solve_matrix(C, np.eye(3), assume="spd"))


def _gicp(src, dst, neighbours, match):
    """`match(step, T)` gives each source point's nearest target, or `len(dst)`."""
    src_normals, dst_normals = (_normal(sm.covariance(sm.take(*pair))[1]) for pair in zip((src, dst), neighbours))
    T, equations = np.eye(4), sm.normal_equations(_plane_to_plane, wrt="T")
    for step in range(_ITERATIONS):
        nearest = match(step, T)
        points, normals = (sm.take(x, nearest, missing=len(dst)) for x in (dst, dst_normals))
        H, g, *_ = equations(T, src, points, src_normals, normals)
        T = sm.compose(T, sm.se3_exp(sm.solve(H, -g, assume="spd")))
    return T


def _numpy_hat(w):
    m = np.zeros((*w.shape, 3))
    m[..., [2, 0, 1], [1, 2, 0]], m[..., [1, 2, 0], [2, 0, 1]] = w, -w
    return m


def _numpy_normals(points, neighbours):
    patches = points.take(neighbours, 0)
    patches -= np.einsum("nki->ni", patches)[:, None] / neighbours.shape[1]
    return np.linalg.eigh(patches.swapaxes(1, 2) @ patches)[1][..., 0].copy()


def _numpy_gicp(src, dst, neighbours, match):
    """It works in the source's axes, where the Jacobians never change."""
    from scipy.linalg import expm

    src_normals, dst_normals = map(_numpy_normals, (src, dst), neighbours)
    own = 2 * np.eye(3) - 0.999 * np.einsum("ni,nj->nij", src_normals, src_normals)
    T, jacobians = np.eye(4), np.concatenate([np.broadcast_to(np.eye(3), (len(src), 3, 3)), -_numpy_hat(src)], 2)
    for step in range(_ITERATIONS):
        nearest = match(step, T)
        kept = np.flatnonzero(nearest < len(dst))
        R, J, nearest = T[:3, :3], jacobians.take(kept, 0), nearest[kept]
        r = src.take(kept, 0) - (dst.take(nearest, 0) - T[:3, 3]) @ R
        turned = dst_normals.take(nearest, 0) @ R
        C = own.take(kept, 0) - np.einsum("ni,nj->nij", 0.999 * turned, turned)
        weighted = (np.linalg.inv(C) @ J).reshape(-1, 6).T
        twist, generator = np.linalg.solve(weighted @ J.reshape(-1, 6), -weighted @ r.ravel()), np.zeros((4, 4))
        generator[:3, :3], generator[:3, 3] = _numpy_hat(twist[3:]), twist[:3]
        T = T @ expm(generator)
    return T


def _search(tree, src, T):
    return tree.query(sm.transform_points(T, src), distance_upper_bound=_REACH)[1]


def _scans_with_every_match():
    (src, _, src_neighbours), (dst, tree, dst_neighbours) = scan("source"), scan("target")
    neighbours, matches = (src_neighbours, dst_neighbours), {}
    _gicp(src, dst, neighbours, lambda step, T: matches.setdefault(step, _search(tree, src, T)))
    return {"given": (src, dst, neighbours, lambda step, T: matches[step]), "gicp": _gicp, "by_numpy": _numpy_gicp}


@sm.fuse
def reprojection(T: Pose, point: Vec3, K: Mat3, dist: Vec4, pixel: Vec2) -> Vec2:
    return sm.project(point, K, cam_from_world=T, dist=dist, model="radtan") - pixel


def _bundle():
    equations = sm.normal_equations(reprojection, wrt=("T", "point"), loss="huber", loss_scale=1.0)
    return {**colmap_model(), "equations": equations}


def _numpy_bundle(names):
    from scipy import sparse

    count = len(names["pixels"])
    by_image, by_point = (
        sparse.csr_array((np.ones(count), (names[ids], np.arange(count)))) for ids in ("image_ids", "point_ids")
    )

    def blocks(poses, points, K, dist, image_ids, point_ids, pixels):
        T, points, f, k = poses.take(image_ids, 0), points.take(point_ids, 0), K[0, 0], dist[0]
        R = T[:, :3, :3]
        local = np.einsum("nij,nj->ni", R, points) + T[:, :3, 3]
        xy = local[:, :2] / local[:, 2:]
        radial = 1 + k * np.einsum("ni,ni->n", xy, xy)[:, None]
        r = f * radial * xy + K[:2, 2] - pixels
        e = np.sqrt(np.einsum("ni,ni->n", r, r))
        root = np.maximum(e, 1)[:, None] ** -0.5  # of the weight

        lens = radial[..., None] * np.eye(2) + 2 * k * xy[:, :, None] * xy[:, None]
        B = (f * root / local[:, 2:])[..., None] * (lens @ (R[:, :2] - xy[..., None] * R[:, 2:]))
        A = np.concatenate([B, np.cross(points[:, None], B), (root * r)[..., None]], 2)
        products = np.ascontiguousarray(A[..., :6].swapaxes(1, 2)) @ A  # the point's blocks are corners of the pose's
        U = (by_image @ products.reshape(count, -1)).reshape(-1, 6, 7)
        V = (by_point @ products[:, :3].reshape(count, -1)).reshape(-1, 3, 7)
        W, cost = products[..., :3], np.where(e <= 1, e * e / 2, e - 0.5).sum()
        return ((U[..., :6], W), (W.swapaxes(1, 2), V[..., :3])), (U[..., 6], V[..., 6]), cost, count

    return {"blocks": blocks}


def _gtsam_bundle(names):
    import gtsam

    graph, values, noise, K = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.noiseModel, names["K"]
    huber = noise.Robust.Create(noise.mEstimator.Huber.Create(1), noise.Unit.Create(2))
    lens = gtsam.Cal3DS2(K[0, 0], K[1, 1], 0, *K[:2, 2], *names["dist"])
    for key, value in enumerate([*map(gtsam.Pose3, np.linalg.inv(names["poses"])), *names["points"]]):
        values.insert(key, value)
    for pixel, image, point in zip(names["pixels"], names["image_ids"], len(names["poses"]) + names["point_ids"]):
        graph.add(gtsam.GenericProjectionFactorCal3DS2(pixel, huber, image, point, lens))

    def blocks_and_cost(linear):
        """The blocks that tie each pose to each point. GTSAM moves the inverse of our pose, with the rotation first."""
        J = np.array([linear.at(k).jacobian()[0] for k in range(linear.size())])
        by_pose = -J[..., [3, 4, 5, 0, 1, 2]] @ sm.adjoint(names["poses"][names["image_ids"]])
        return by_pose.swapaxes(1, 2) @ J[..., 6:], graph.error(values)

    return {"graph": graph, "values": values, "blocks_and_cost": blocks_and_cost}


@sm.fuse
def _is_inlier(T: Pose, src: Vec3, dst: Vec3) -> Scalar:
    miss = sm.transform_points(T, src) - dst
    return miss @ miss < 0.05**2


def _ransac(src, dst, samples):
    hypotheses = sm.align_points(sm.take(src, samples), sm.take(dst, samples))
    return sm.summed(_is_inlier, batch_axis=-1)(hypotheses[:, None], src[None], dst[None])


def _numpy_ransac(src, dst, samples):
    a, b = src.take(samples, 0), dst.take(samples, 0)
    a_mean, b_mean = a.mean(1, keepdims=True), b.mean(1, keepdims=True)
    U, _, Vh = np.linalg.svd((b - b_mean).swapaxes(1, 2) @ (a - a_mean))
    U[..., 2] *= np.linalg.det(U @ Vh)[:, None]
    R = U @ Vh
    hypotheses = np.concatenate([R, b_mean.swapaxes(1, 2) - R @ a_mean.swapaxes(1, 2)], 2)
    columns, wanted, counts = np.vstack([src.T, np.ones(len(src))]), dst.T.copy(), []
    for some in np.split(hypotheses, len(hypotheses) // 16):  # so that the temporaries stay in the cache
        miss = (some.reshape(-1, 4) @ columns).reshape(len(some), 3, -1)
        miss -= wanted
        counts.append(np.count_nonzero(np.einsum("hin,hin->hn", miss, miss) < 0.05**2, axis=1))
    return np.concatenate(counts)


def _correspondences(hypotheses, count):
    rng = np.random.default_rng(0)
    src = rng.standard_normal((count, 3))
    dst = sm.transform_points(makers.poses(rng, 1)[0], src) + 0.01 * rng.standard_normal((count, 3))
    dst[::2] = rng.standard_normal((count // 2, 3))
    samples = np.array([rng.choice(count, 3, replace=False) for _ in range(hypotheses)])
    return {"src": src, "dst": dst, "samples": samples, "ransac": _ransac, "by_numpy": _numpy_ransac}


def _jobs():
    yield Contest(
        "point-to-plane equations, lidar",
        _matched_scans,
        "equations(T, src, take(dst, nearest), take(normals, nearest))",
        [Rival("NumPy", "by_numpy(T, src, dst, normals, nearest)", 1 / 8), warp(warp_peers.point_to_plane)],
    )
    yield Contest("GICP, lidar", _scans_with_every_match, "gicp(*given)", [Rival("NumPy", "by_numpy(*given)", 1 / 18)])
    yield Contest(
        "bundle adjustment's blocks, COLMAP",
        _bundle,
        "equations(take(poses, image_ids), take(points, point_ids), K, dist, pixels)",
        [
            Rival("NumPy", "blocks(poses, points, K, dist, image_ids, point_ids, pixels)", 1 / 10, _numpy_bundle),
            Rival(
                "GTSAM's linearize",
                "graph.linearize(values)",
                None,
                _gtsam_bundle,
                "blocks_and_cost(result)",
                "ours[0][0][1], ours[2]",
            ),
        ],
    )
    yield Contest(
        "RANSAC, 4,096 fits to 2,000 pairs",
        functools.partial(_correspondences, 4096, 2000),
        "ransac(src, dst, samples)",
        [Rival("NumPy", "by_numpy(src, dst, samples)", 1 / 4), warp(warp_peers.ransac)],
    )


GROUPS = [_jobs]
