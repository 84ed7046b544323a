"""The oracles for matrices."""

import numpy as np


def matmul(a, b):
    return a @ b


def matvec(m, v):
    return (m @ v[..., None])[..., 0]


def inv(m):
    return np.linalg.inv(m)


def det(m):
    return np.linalg.det(m)


def _mirrored(m):
    return np.tril(m) + np.tril(m, -1).swapaxes(-1, -2)


def solve(m, v, assume="general"):
    return solve_matrix(m, v[..., None], assume)[..., 0]


def solve_matrix(m, b, assume="general"):
    return np.linalg.solve(_mirrored(m) if assume == "spd" else m, b)


def cholesky(m):
    return np.linalg.cholesky(m)


def _signs(rows):
    """The signs are unspecified. Ours make each vector's largest element positive."""
    return np.sign(np.take_along_axis(rows, abs(rows).argmax(-1)[..., None], -1))


def eigh(m):
    values, vectors = np.linalg.eigh(m)
    return values, vectors * _signs(vectors.swapaxes(-1, -2)).swapaxes(-1, -2)


def svd(m):
    U, S, Vh = np.linalg.svd(m)
    return U * _signs(Vh).swapaxes(-1, -2), S, Vh * _signs(Vh)


def transform_covariance(J, C):
    return J @ (C + C.swapaxes(-1, -2)) @ J.swapaxes(-1, -2) / 2


def outer(a, b):
    return np.einsum("...i,...j", a, b)


def hat(w):
    return np.cross(np.eye(3), w[..., None, :])


def vee(m):
    return np.einsum("...ij,kij", m, hat(np.eye(3))) / 2


def norm(v):
    return np.linalg.norm(v, axis=-1)


def dot(a, b):
    return (a * b).sum(-1)


def cross(a, b):
    return np.cross(a, b)


def normalize(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)
