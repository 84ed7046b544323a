"""The oracles for fused functions."""

import numpy as np
from scipy.optimize import brentq

from .poses import between, se3_log


def where(condition, a, b):
    return np.where(condition, a, b)


def residual(measured, a, b):
    return se3_log(between(measured, between(a, b)))


def elementary(x, y):
    waves = np.stack([np.sin(x[:, 1]), np.cos(3 * x[:, 2]), np.arctan2(y, x[:, 0]), np.minimum(x[:, 1], y)], axis=1)
    return waves, np.where(y > 0, np.logaddexp(0, x[:, 0]) + np.abs(y) ** 0.5, np.maximum(x[:, 2], y))


def kepler(mean, e):
    return np.vectorize(lambda M, e: brentq(lambda E: E - e * np.sin(E) - M, M - 1, M + 1, xtol=1e-15))(mean, e)


def exponential(m):
    w, V = np.linalg.eigh(m)
    return (V * np.exp(w)[:, None]) @ V.swapaxes(1, 2)
