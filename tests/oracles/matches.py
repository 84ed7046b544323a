"""The oracles for matches. OpenCV finds the minimal solvers' roots, and Gauss-Newton steps give them every digit."""

import numpy as np
from scipy.spatial.transform import Rotation

from .cameras import _cv2
from .poses import skew


def _unit(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)


def _sharpened(residuals, x):
    """Rows of unknowns, with derivatives by complex steps."""
    for _ in range(3):
        J = np.stack([residuals(x + 1e-30j * e).imag * 1e30 for e in np.eye(x.shape[1])], axis=-1)
        x = x - (np.linalg.pinv(J) @ residuals(x)[..., None])[..., 0]
    return x


def _with_positive_largest(rows):
    return rows * np.sign(np.take_along_axis(rows, abs(rows).argmax(-1)[..., None], -1))


def _poses_of_a_triangle(points, rays):
    def squared_sides(corners):
        return ((corners - np.roll(corners, 1, axis=-2)) ** 2).sum(-1)

    _, turns, shifts = _cv2().solveP3P(points, rays[:, :2] / rays[:, 2:], np.eye(3), None, _cv2().SOLVEPNP_AP3P)
    depths = [np.linalg.norm(points @ _cv2().Rodrigues(w)[0].T + t.T, axis=1) for w, t in zip(turns, shifts)]
    depths = _sharpened(lambda d: squared_sides(d[..., None] * _unit(rays)) - squared_sides(points), np.array(depths))
    found = np.full((4, 4, 4), np.nan)
    for T, seen in zip(found, depths[depths[:, 0].argsort(), :, None] * _unit(rays)):
        R = Rotation.align_vectors(seen - seen.mean(0), points - points.mean(0))[0].as_matrix()
        T[:3, :3], T[:3, 3], T[3] = R, seen[0] - R @ points[0], [0, 0, 0, 1]
    return found


def p3p(points, rays):
    return np.reshape([_poses_of_a_triangle(*problem) for problem in zip(points, rays)], (-1, 4, 4, 4))


def _essential_matrices(a, b):
    def residuals(rows):
        E = rows.reshape(-1, 3, 3)
        cubics = 2 * E @ E.swapaxes(1, 2) @ E - E
        return np.column_stack([((b @ E) * a).sum(2), cubics.reshape(-1, 9), (rows * rows).sum(1) - 1])

    rough, _ = _cv2().findEssentialMat(a[:, :2] / a[:, 2:], b[:, :2] / b[:, 2:], np.eye(3))
    rows = _with_positive_largest(_sharpened(residuals, _unit(rough.reshape(-1, 9))))
    return np.vstack([rows[rows[:, 0].argsort()], np.full((10 - len(rows), 9), np.nan)])


def essential_5pt(rays_a, rays_b):
    return np.reshape([_essential_matrices(*problem) for problem in zip(rays_a, rays_b)], (-1, 10, 3, 3))


def decompose_essential(E):
    U, _, Vh = np.linalg.svd(E)
    U, Vh = (x * np.linalg.det(x)[:, None, None] for x in (U, Vh))
    t, quarter_turn = _with_positive_largest(U[:, :, 2]), np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    one, other = U @ quarter_turn @ Vh, U @ quarter_turn.T @ Vh
    is_first = (skew(t) @ one * E).sum((1, 2), keepdims=True) > 0
    R, S = np.where(is_first, one, other), np.where(is_first, other, one)
    found = np.tile(np.eye(4), (len(E), 4, 1, 1))
    found[..., :3, :3], found[..., :3, 3] = np.stack([R, R, S, S], axis=1), np.stack([t, -t, t, -t], axis=1)
    return found


def epipolar_error(b_from_a, ray_a, ray_b):
    """The constraint's value, over the length of its gradient by the turns of both rays."""
    E, a, b = skew(b_from_a[:, :3, 3]) @ b_from_a[:, :3, :3], _unit(ray_a), _unit(ray_b)
    in_b, in_a = np.einsum("nij,nj->ni", E, a), np.einsum("nij,ni->nj", E, b)
    return (b * in_b).sum(1) / np.linalg.norm(np.hstack([np.cross(b, in_b), np.cross(a, in_a)]), axis=1)
