"""Camera models, from points to pixels and back. Each direction also says whether its answer is valid."""

from typing import Literal

import numpy as np

from .._dispatch.signature import require
from .._graph.arrays import Symbolic, traced, where
from . import se3, so3
from .distortion import Distortion
from .linear import all_finite, cross, unit
from .projections import DoubleSphere, Equidistant, Equirectangular, Pinhole, Projection, Unified
from .rational import RationalDistortion

Model = Literal["radtan", "fisheye", "thin_prism_fisheye", "double_sphere", "unified", "equirectangular"]
COUNTS: dict[Model, tuple[int, ...]] = {
    "radtan": (4, 5, 8, 12, 14),
    "fisheye": (4, 5, 6),
    "thin_prism_fisheye": (8,),
    "double_sphere": (2,),
    "unified": (5,),
    "equirectangular": (),
}
"""How many coefficients each model takes, if it is given any."""


def _checked_model(count: int, model: Model | None) -> Model:
    if model is None:
        fitting = " or ".join(repr(name) for name, counts in COUNTS.items() if count in counts)
        require(count in (0, 5, 8, 12, 14), f"dist has {count} coefficients, so it takes model={fitting}")
        return "radtan"
    counts = " or ".join(map(str, COUNTS[model])) or "none"
    require(count in (0, *COUNTS[model]), f"dist has {count} coefficients, but {model!r} takes {counts}")
    return model


def _parts(model: Model, k: Symbolic) -> tuple[Projection, Distortion | None]:
    if model == "equirectangular":
        return Equirectangular(), None
    if not len(k):
        return Equidistant() if "fisheye" in model else Pinhole(), None
    if model == "fisheye":
        return Equidistant(), Distortion([1, *k])
    if model == "thin_prism_fisheye":
        return Equidistant(), Distortion([1, *k[:2], *k[4:6]], tangential=k[[3, 2]], prism=[k[6:], (0, 0)])
    if model == "double_sphere":
        return DoubleSphere(*k), None
    if model == "unified":
        return Unified(k[0]), Distortion([1, *k[1:3]], tangential=k[[4, 3]])
    above = [1, *k[:2], *k[4:5]]
    if len(k) < 8:
        return Pinhole(), Distortion(above, tangential=k[[3, 2]])
    prism = k[8:12].reshape(2, 2).T if len(k) > 8 else np.zeros((2, 2))
    return Pinhole(), RationalDistortion(above, [1, *k[5:8]], k[[3, 2]], prism)


def _tilt(angles: Symbolic) -> tuple[Symbolic, Symbolic]:
    """OpenCV's homography onto a tilted sensor, and a positive multiple of its inverse."""
    about_x, about_y = (so3.about(axis, np.cos(x), -np.sin(x)) for axis, x in zip(np.eye(3), angles))
    R = about_y @ about_x
    x, y, z = R[:, 2]
    return traced([[z, 0, -x], [0, z, -y], [0, 0, 1]]) @ R, R.T @ traced([[1, 0, x], [0, 1, y], [0, 0, z]])


def _through(homography: Symbolic, xy: Symbolic) -> tuple[Symbolic, Symbolic]:
    return Pinhole().flatten(homography @ np.append(xy, 1))


def _is_calibrated(K: Symbolic) -> Symbolic:
    """A driver with no calibration sends focal lengths of 0."""
    return (K[0, 0] != 0) & (K[1, 1] != 0)


class Lens:
    """An ideal projection onto a plane, perhaps a distortion and a tilt of that plane, and then `K`.

    A result that is called valid may still not be finite, which the caller checks.
    """

    def __init__(self, dist: Symbolic | None, model: Model | None) -> None:
        k = np.empty(0) if dist is None else dist.ravel()
        self.projection, self.distortion = _parts(_checked_model(len(k), model), k)
        self.tilt = _tilt(k[12:]) if len(k) == 14 else None

    def project(self, point: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        xy, valid = self.projection.flatten(point)
        if self.distortion is not None:
            xy, valid = self.distortion.apply(xy), valid & self.distortion.is_unfolded(xy)
        if self.tilt is not None:
            xy, ahead = _through(self.tilt[0], xy)
            valid = valid & ahead
        pixel = traced([K[0, 0] * xy[0] + (K[0, 1] * xy[1] + K[0, 2]), K[1, 1] * xy[1] + K[1, 2]])
        return pixel, valid & _is_calibrated(K)

    def _direction(self, pixel: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        y = (pixel[1] - K[1, 2]) * (1 / K[1, 1])
        xy = traced([(pixel[0] - K[0, 2] - K[0, 1] * y) * (1 / K[0, 0]), y])
        valid = all_finite(K[0, 0], K[1, 1]) & _is_calibrated(K)
        if self.tilt is not None:
            xy, ahead = _through(self.tilt[1], xy)
            valid = valid & ahead
        if self.distortion is not None:
            xy, found = self.distortion.undo(xy)
            valid = valid & found
        direction, exists = self.projection.lift(xy)
        return direction, valid & exists

    def ray(self, pixel: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        direction, valid = self._direction(pixel, K)
        return unit(direction) if isinstance(self.projection, Pinhole) else direction, valid

    def unproject(self, pixel: Symbolic, depth: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        direction, valid = self._direction(pixel, K)
        return np.append(direction[:2] * (depth / direction[2]), depth), valid & (direction[2] > 0) & (depth > 0)


def decompose(P: Symbolic) -> tuple[Symbolic, Symbolic]:
    """`K` and the pose, by Gram-Schmidt from the last row up. All is NaN where `P` is singular."""
    M, forward = P[:3, :3], unit(P[2, :3])
    right = unit(cross(M[1], forward))
    forward = forward * np.sign(M[0] @ right)  # which is the sign of P's scale
    R = np.stack([right, cross(forward, right), forward])
    scaled = P[:3] / (M[2] @ forward)
    (fx, skew, cx), (_, fy, cy), _ = scaled[:, :3] @ R.T
    z = scaled[2, 3]
    y = (scaled[1, 3] - cy * z) / fy
    t = traced([(scaled[0, 3] - skew * y - cx * z) / fx, y, z])
    K, regular = traced([[fx, skew, cx], [0, fy, cy], [0, 0, 1]]), (fx > 0) & (fy > 0)
    return where(regular, K, np.nan), se3.join(where(regular, R, np.nan), where(regular, t, np.nan))
