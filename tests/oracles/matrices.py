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


def solve(m, v):
    return np.linalg.solve(m, v[..., None])[..., 0]


def dot(a, b):
    return (a * b).sum(-1)


def cross(a, b):
    return np.cross(a, b)


def normalize(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)
