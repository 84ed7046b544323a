"""The oracles for robots."""

import numpy as np

from .matrices import normalize
from .poses import se3_exp, transform_points


def forward_kinematics(origins, axes, q, parents=None, prismatic=None):
    links = []
    for j in range(q.shape[1]):
        along = normalize(axes[:, j]) * q[:, j, None]
        twist = np.hstack([along, 0 * along] if prismatic and prismatic[j] else [0 * along, along])
        parent = j - 1 if parents is None else parents[j]
        links.append((np.eye(4) if parent < 0 else links[parent]) @ origins[:, j] @ se3_exp(twist))
    return np.stack(links, axis=1)


def deskew(points, s, motion, ref):
    return transform_points(se3_exp((s - ref)[:, None] * motion), points)
