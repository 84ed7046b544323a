"""The two estimators' kernels, and their tests of whether the inliers determine the pose."""

import functools
import math
from typing import Annotated

import numpy as np

from .._core.records import Mat3, Mat4, Record, Scalar, Vec3
from .._dispatch.batch_rules import OverPoints
from .._dispatch.public import kernel
from .._formulas import consensus, procrustes, se3
from .._formulas.consensus import Match
from .._formulas.elimination import solve_definite
from .._formulas.linear import all_finite, unit
from .._graph.arrays import Symbolic, as_numbers, traced, where
from .._solvers.ransac import Fit, Model, could_be_chance, noise_of, refined, sampled_fit
from .matches import decompose_essential, essential_5pt, p3p

_OVER_MATCHES = OverPoints("match")
_MOST_COMPARED = 64
_FEW_INLIERS = 12  # So few may lie close together or agree by chance, so their own triples can miss a mirror image.
_NEGATED = np.array([1.0, 1, 1, -1, -1, -1])
_PAIRS = np.outer([0.7548777, 0.5698403], np.arange(1, 17)) % 1  # spread evenly over the unit square
_TRIPLES = (np.arange(8)[:, None] * 0.1372 + np.arange(3) / 3) % 1  # The three of a row lie well apart.

_plane_terms = kernel(_OVER_MATCHES)(consensus.plane_terms)


@kernel()
def _pair(first: Vec3, second: Vec3, is_ray: bool) -> Symbolic:
    match = np.append(unit(first) if is_ray else first, unit(second))
    return where(all_finite(match), match, math.nan)


@kernel(_OVER_MATCHES)
def _point_support(pose: Mat4, match: Match, limit: Scalar) -> Scalar:
    return consensus.support(consensus.point_misfit(pose, match), limit)


@kernel(_OVER_MATCHES)
def _essential_support(E: Mat3, match: Match, limit: Scalar) -> Scalar:
    return consensus.support(consensus.essential_misfit(E, match), limit)


@kernel(_OVER_MATCHES)
def _ray_support(pose: Mat4, match: Match, limit: Scalar) -> Scalar:
    return consensus.support(consensus.ray_misfit(pose, match), limit)


@kernel()
def _point_inliers(pose: Mat4, match: Match, limit: Scalar) -> Scalar:
    return consensus.point_misfit(pose, match) < limit * limit


@kernel()
def _ray_inliers(pose: Mat4, match: Match, limit: Scalar) -> Scalar:
    return consensus.ray_misfit(pose, match) < limit * limit


@kernel(_OVER_MATCHES)
def _points_in_line(pose: Mat4, p: Match, q: Match, match: Match, angle: Scalar) -> Scalar:
    return as_numbers(consensus.points_in_line(pose, p, q, match, angle))


@kernel(_OVER_MATCHES)
def _rays_in_line(p: Match, q: Match, match: Match, angle: Scalar) -> Scalar:
    return as_numbers(consensus.rays_in_line(p, q, match, angle))


@kernel(_OVER_MATCHES)
def _total(match: Match) -> Symbolic:
    return match[3:]


@kernel()
def _cell(ray: Vec3, width: Scalar) -> Scalar:
    """A number that rays share if they fall in the same cube of a grid."""
    return np.floor(ray * (1 / width)) @ traced([1, math.sqrt(2), math.pi])


@kernel()
def _squared_gap(a: Vec3, b: Vec3) -> Scalar:
    return (a - b) @ (a - b)


@kernel(_OVER_MATCHES)
def _weighted_correlation(R: Mat3, match: Match, scale: Scalar) -> Mat3:
    gap = (R @ match[:3] - match[3:]) * (1 / scale)
    return np.outer(match[3:] * (1 / (1 + gap @ gap)) ** 2, match[:3])


@kernel()
def _nearest_rotation(correlation: Mat3) -> Mat3:
    return procrustes.nearest(correlation)


@kernel(_OVER_MATCHES)
def _parallax_totals(R: Mat3, pose: Mat4, match: Match, noise: Scalar) -> Symbolic:
    """Of the matches that R alone leaves far off: how many fit the pose, how many there are, and how many might."""
    gap = R @ match[:3] - match[3:]
    nearness = noise / np.sqrt(gap @ gap)  # about the share of directions in which that gap follows the epipolar line
    return where(nearness < 0.4, traced([consensus.ray_misfit(pose, match) < noise * noise, 1, nearness]), 0)


@kernel()
def _plane(terms: Annotated[Symbolic, Record((3, 4))]) -> Vec3:
    return solve_definite(terms[:, :3], terms[:, 3])


@kernel()
def _twins(pose: Mat4, n: Vec3) -> Symbolic:
    """The other pose that fits the plane `n`, with either sign of its translation."""
    other = consensus.twin(pose, n)
    return traced([other, se3.join(other[:3, :3], -other[:3, 3])])


def _rivals(pose: np.ndarray, inliers: np.ndarray, limit: float) -> np.ndarray:
    """If most points lie in a plane, a second pose fits those as well, and only the rest can decide."""
    n = np.zeros(3)
    for scale in (1e6, 10, 3):
        n = _plane(_plane_terms(pose, n, inliers, scale * limit))
    return _twins(pose, n)


def _spread(matches: np.ndarray) -> float:
    """The standard deviation of the last rays, which is about the radius of the field of view."""
    x, y, z = _total(matches).tolist()
    return math.sqrt(max(1 - (x * x + y * y + z * z) / len(matches) ** 2, 1e-30))


def _apart(rays: np.ndarray, angle: float) -> np.ndarray:
    """The positions of rays that are not within about that angle of each other. The rest repeat their evidence."""
    cells, is_first = _cell(rays, angle), np.ones(len(rays), bool)
    order = cells.argsort(kind="stable")  # `np.unique` would take a tenth of a small search.
    cells = cells.take(order)
    np.not_equal(cells[1:], cells[:-1], out=is_first[1:])
    kept = order.compress(is_first)
    if len(kept) > _MOST_COMPARED:
        return kept
    own = rays.take(kept, axis=0)  # A grid splits some clusters, which matters only when there are few.
    return kept[(_squared_gap(own[:, None], own[None]) <= angle * angle).argmax(1) == np.arange(len(kept))]


def _thinned(matches: np.ndarray, angle: float, views: tuple[slice, ...]) -> np.ndarray:
    for view in views:
        matches = matches.take(_apart(matches[:, view], angle), axis=0)
    return matches


def _some_pairs(inliers: np.ndarray) -> np.ndarray:
    """If nearly all the inliers are on one line, so is one of these pairs."""
    return inliers.take((_PAIRS * len(inliers)).astype(np.intp), axis=0)


def _is_mirror_image(pose: np.ndarray, matches: np.ndarray, inliers: np.ndarray, limit: float) -> bool:
    """Whether far more matches agree once their rays are negated.

    Negated rays show the scene's mirror image. No pose gives that, but one fits all the points near any one plane.
    """
    if 2 * len(inliers) > len(matches):
        return False
    if len(inliers) <= _FEW_INLIERS:
        other = sampled_fit(ABSOLUTE, matches * _NEGATED, limit, confidence=0.9999, max_trials=2000, seed=0)
        return other is not None and other.inliers > 1.5 * len(inliers)
    step = len(inliers) // 32 + 1  # It is enough to compare on as many matches as hold 32 inliers.
    jury, samples = matches[::step], inliers.take((_TRIPLES * len(inliers)).astype(np.intp), axis=0)
    others = p3p(samples[..., :3], -samples[..., 3:]).reshape(-1, 4, 4)
    own = max(int(np.count_nonzero(_point_inliers(pose, jury, limit))), len(inliers) // step)
    mirrored = jury * _NEGATED
    scores = _point_support(others, mirrored, 3 * limit)  # The limit is wide, since they are not yet refined.
    return bool(scores.max() > own and refined(ABSOLUTE, others[scores.argmax()], mirrored, limit).inliers > 1.5 * own)


def _determines_pose(fit: Fit, matches: np.ndarray, inliers: np.ndarray, distinct: int, limit: float) -> bool:
    """A line of points leaves the camera free to turn about it, which can satisfy half of one more match."""
    noise, count, agreeing = noise_of(fit, 3 * len(inliers) / distinct, limit), len(matches), len(inliers)
    chance = (noise / _spread(matches)) ** 2
    in_line = max(_points_in_line(fit.pose, *_some_pairs(inliers), inliers, 4 * noise).tolist())
    return not (
        could_be_chance(distinct, count - (agreeing - distinct), chance, 3)
        or could_be_chance(agreeing - in_line, count - in_line, chance, 0.5)
        or _is_mirror_image(fit.pose, matches, inliers, limit)
    )


def _shows_translation(pose: np.ndarray, matches: np.ndarray, inliers: np.ndarray, noise: float) -> bool:
    """The pose's own rotation may be off by a turn that looks like parallax, so the best pure rotation is fitted."""
    R = pose[:3, :3].copy()
    for scale in (30, 8, 3):
        R = _nearest_rotation(_weighted_correlation(R, inliers, scale * noise))
    agreeing, count, expected = _parallax_totals(R, pose, matches, noise).tolist()
    return count > 0 and not could_be_chance(agreeing, count, expected / count, 2)


def _determines_relative_pose(fit: Fit, matches: np.ndarray, inliers: np.ndarray, distinct: int, limit: float) -> bool:
    """A line of points, like a pure rotation, leaves two degrees of freedom."""
    noise, count, agreeing = noise_of(fit, 5 * len(inliers) / distinct, limit), len(matches), len(inliers)
    chance = noise / _spread(matches)
    width = 4 * min(limit, noise * (1 + 10 / (fit.inliers - 5) ** 2))  # a few inliers may understate the noise
    in_line = max(_rays_in_line(*_some_pairs(inliers), inliers, width).tolist())
    return not (
        could_be_chance(distinct, count - (agreeing - distinct), chance, 5)
        or could_be_chance(agreeing - in_line, count - in_line, chance, 2)
    ) and _shows_translation(fit.pose, matches, inliers, noise)


ABSOLUTE = Model(
    sample_size=3,
    first_round=80,
    pair=lambda points, rays: _pair(points, rays, False),
    solve=p3p,
    screen=_point_support,
    poses_of=np.asarray,
    score=_point_support,
    equations=kernel(_OVER_MATCHES)(consensus.point_equations),
    step=kernel()(consensus.point_step),
    are_inliers=_point_inliers,
    leverage=None,
    rivals=None,
    thinned=functools.partial(_thinned, views=(slice(3, 6),)),
    is_determined=_determines_pose,
)
RELATIVE = Model(
    sample_size=5,
    first_round=128,
    pair=lambda rays_a, rays_b: _pair(rays_a, rays_b, True),
    solve=essential_5pt,
    screen=_essential_support,
    poses_of=decompose_essential,
    score=_ray_support,
    equations=kernel(_OVER_MATCHES)(consensus.ray_equations),
    step=kernel()(consensus.ray_step),
    are_inliers=_ray_inliers,
    leverage=kernel()(consensus.ray_leverage),
    rivals=_rivals,
    thinned=functools.partial(_thinned, views=(slice(3), slice(3, 6))),
    is_determined=_determines_relative_pose,
)
