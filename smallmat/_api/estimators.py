"""Poses from matches of which many are wrong."""

import functools
import math
import numbers
import sys
from collections.abc import Callable
from typing import cast

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.dtypes import promote
from .._core.locking import importing
from .._dispatch.arguments import read
from .._dispatch.call import Argument
from .._dispatch.errors import ArgumentError, ArgumentTypeError, integer, named
from .._dispatch.frontends import frontend
from .._dispatch.signature import require

__all__ = ["estimate_pose", "estimate_relative_pose"]


def _on_host(x: Argument) -> np.ndarray:
    if x.kind not in ("numpy", "torch"):
        raise ArgumentTypeError(f"{x.name} is a {type(x.value).__name__}, but it takes a NumPy array or a tensor")
    if len(x.shape) != 2 or x.shape[1] != 3:
        hint = "; for pixels, use pixel_rays" if x.shape[-1:] == (2,) else "; call it once for each problem"
        raise ArgumentError(f"{x.name} has shape {x.shape}, but it takes (N, 3){hint * (len(x.shape) > 1)}")
    if x.kind == "numpy":
        return np.ascontiguousarray(x.value, np.float64)
    require(
        not (x.value.requires_grad and sys.modules["torch"].is_grad_enabled()),
        f"{x.name} needs a gradient, but sampling has none; pass {x.name}.detach()",
    )
    values = frontend(x.kind).peek(x.value)
    if values is None:
        raise ArgumentTypeError(f"{x.name} has no values to sample; call it outside vmap and other transforms")
    return np.ascontiguousarray(values)


def _like(arguments: list[Argument], pose: np.ndarray, inliers: np.ndarray) -> tuple[object, object]:
    """The results in the kind and dtype that any other function would give them."""
    tensor = next((x.value for x in arguments if x.kind == "torch"), None)
    dtype = (
        promote(x.dtype for x in arguments if not x.is_weak)
        or frontend("numpy" if tensor is None else "torch").default_dtype()
    )
    if tensor is None:
        return pose.astype(dtype), inliers
    torch = sys.modules["torch"]
    rounded = torch.from_numpy(pose).to(getattr(torch, dtype))
    return rounded.to(tensor.device), torch.from_numpy(inliers).to(tensor.device)


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
        raise ArgumentTypeError(f"{name} is {value!r}, but it takes a number")
    return float(value)


@functools.cache
def _estimators() -> dict[str, Callable[..., tuple[np.ndarray, np.ndarray] | None]]:
    """They are imported at the first call, which keeps other programs' start short."""
    with importing():
        from .._solvers.ransac import estimate
        from .pose_problems import ABSOLUTE, RELATIVE
    return {
        "estimate_pose": functools.partial(estimate, ABSOLUTE),
        "estimate_relative_pose": functools.partial(estimate, RELATIVE),
    }


def _estimate(
    name: str,
    arrays: dict[str, object],
    max_angle: float,
    confidence: float,
    max_trials: int,
    seed: int,
) -> tuple[object, object]:
    torch = sys.modules.get("torch")
    if torch and torch.compiler.is_dynamo_compiling():  # it must not follow loops that depend on the values
        return torch.compiler.disable(_estimate)(name, arrays, max_angle, confidence, max_trials, seed)
    max_trials, seed = integer(name, "max_trials", max_trials), integer(name, "seed", seed)
    try:
        a, b = arguments = [read(*item) for item in arrays.items()]
        first, second = map(_on_host, arguments)
        if a.shape != b.shape:
            raise ArgumentError(f"{b.name} has shape {b.shape}, but it takes one for each of {a.name}, {a.shape}")
        max_angle, confidence = _number("max_angle", max_angle), _number("confidence", confidence)
        if not 0 < max_angle < 0.5:
            raise ArgumentError(
                f"max_angle is {max_angle}, but it takes radians between 0 and 0.5; divide pixels by the focal length"
            )
        if not 0 < confidence <= 1:
            raise ArgumentError(f"confidence is {confidence}, but it takes a probability above 0 and at most 1")
        require(max_trials > 0, f"max_trials is {max_trials}, but it takes 1 or more")
        require(seed >= 0, f"seed is {seed}, but it takes 0 or more")
    except (ArgumentError, ArgumentTypeError) as error:
        raise named(name, error) from None
    # The kernels measure a point's error by its sine, and Sampson's error is a sine too.
    found = _estimators()[name](first, second, math.sin(max_angle), confidence, max_trials, seed)
    return _like(arguments, *(found or (np.full((4, 4), math.nan), np.zeros(len(first), bool))))


def estimate_pose(
    points: ArrayLike[Array],
    rays: ArrayLike[Array],
    *,
    max_angle: float,
    confidence: float = 0.9999,
    max_trials: int = 100_000,
    seed: int = 0,
) -> tuple[Array, Array]:
    """The pose `cam_from_world` `(4, 4)` that most matches agree on, and a mask `(N,)` of those matches.

    It samples triples for `p3p`, and refines the best pose on its inliers. The pose is NaN, with no inliers, if they
    are fewer than four, lie on a line, or are no more than chance would give, or if far more would agree with the rays
    negated. It works in float64 on the CPU, takes NumPy arrays and tensors, and has no gradient.

    Args:
        points: `(N, 3)` in the world. A match with NaN is no inlier.
        rays: `(N, 3)` in the camera's axes, of any length and direction, as from `pixel_rays`.
        max_angle: The largest angle between an inlier's ray and its point: pixels over the focal length. Below 0.5.
        confidence: Sampling stops when it is this likely that some sample held only inliers.
        max_trials: The most samples to draw.
        seed: The same seed gives the same answer.

    Examples:
        >>> points = np.random.default_rng(0).uniform(-1, 1, (8, 3))
        >>> rays = points + [0, 0, 5]
        >>> rays[0] = [0, 0, 1]
        >>> pose, inliers = smallmat.estimate_pose(points, rays, max_angle=0.002)
        >>> pose[:3, 3].round(6) + 0, inliers.sum().item()
        (array([0., 0., 5.]), 7)
    """
    arrays: dict[str, object] = {"points": points, "rays": rays}
    found = _estimate("estimate_pose", arrays, max_angle, confidence, max_trials, seed)
    return cast("tuple[Array, Array]", found)


def estimate_relative_pose(
    rays_a: ArrayLike[Array],
    rays_b: ArrayLike[Array],
    *,
    max_angle: float,
    confidence: float = 0.9999,
    max_trials: int = 100_000,
    seed: int = 0,
) -> tuple[Array, Array]:
    """The pose `b_from_a` `(4, 4)` that most pairs of rays `(N, 3)` agree on, and a mask `(N,)` of those pairs.

    The translation has length 1. An inlier's `epipolar_error` is within `max_angle`, and its rays meet in front of both
    cameras or are all but parallel. The pose is NaN, with no inliers, if they are fewer than six, lie on a line, are no
    more than chance would give, or show only a rotation. It samples for `essential_5pt`, and all else is as for
    `estimate_pose`.

    Examples:
        >>> rays = np.random.default_rng(0).uniform(-1, 1, (12, 3)) + [0, 0, 4]
        >>> pose, inliers = smallmat.estimate_relative_pose(rays, rays + [0.3, 0, 0.4], max_angle=0.002)
        >>> pose[:3, 3].round(6) + 0, inliers.sum().item()
        (array([0.6, 0. , 0.8]), 12)
    """
    arrays: dict[str, object] = {"rays_a": rays_a, "rays_b": rays_b}
    found = _estimate("estimate_relative_pose", arrays, max_angle, confidence, max_trials, seed)
    return cast("tuple[Array, Array]", found)


estimate_pose.__module__ = estimate_relative_pose.__module__ = "smallmat"  # pickles must not name a private module
