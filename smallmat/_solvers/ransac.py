"""The sampling loop of the robust estimators, on float64 NumPy arrays.

Each round solves a batch of random minimal samples. As in Nister's preemptive RANSAC (2003), all the hypotheses are
tried on a few random matches, and only the best of them on every match. As in the LO-RANSAC of Chum, Matas and
Kittler (2003), a round's winner is refined before it says how many more trials are needed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_SHORTEST_ROUND, _LONGEST_ROUND = 32, 2048
_FINALISTS = 8
_MOST_STEPS = 50
_FALSE_ALARMS = 0.01  # how many results as good as ours chance may be expected to give


class Model(NamedTuple):
    """The kernels of one kind of problem. A match is six numbers, and `limit` is the largest error of an inlier."""

    sample_size: int
    first_round: int  # trials, which are enough if most matches are right
    pair: Callable[..., np.ndarray]  # (the two arguments) -> matches, all NaN where either is not valid
    solve: Callable[..., np.ndarray]  # (first halves of the matches, second halves) -> hypotheses, some of them NaN
    screen: Callable[..., np.ndarray]  # (hypotheses, matches, limit) -> the support of each
    poses_of: Callable[..., np.ndarray]  # (hypotheses) -> poses
    score: Callable[..., np.ndarray]  # (poses, matches, limit) -> the support of each
    equations: Callable[..., tuple[np.ndarray, np.ndarray]]  # (pose, matches, limit) -> [H | g], and a Fit's totals
    step: Callable[..., tuple[np.ndarray, float]]  # (pose, [H | g], damping) -> the next pose, and its likely gain
    are_inliers: Callable[..., np.ndarray]  # (pose, matches, limit) -> a mask
    leverage: Callable[..., np.ndarray] | None  # (pose, [H | g], matches, limit) -> each one's share of H, or 0
    rivals: Callable[..., np.ndarray] | None  # (pose, inliers, limit) -> poses that may fit those as well
    thinned: Callable[[np.ndarray, float], np.ndarray]  # (matches, angle) -> those that do not repeat a ray of another
    is_determined: Callable[..., bool]  # (fit, matches, inliers, how many of those are distinct, limit)


class Fit(NamedTuple):
    pose: np.ndarray
    cost: float
    inliers: float
    squared_error: float  # of all the inliers together


def noise_of(fit: Fit, free: float, limit: float) -> float:
    """An angle that nearly all the inliers' errors are within, given how many of them any pose could fit exactly."""
    return min(limit, max(2 * math.sqrt(fit.squared_error / max(fit.inliers - free, 0.1)), 1e-12))


def refined(model: Model, pose: np.ndarray, matches: np.ndarray, limit: float) -> Fit:
    """The fit after Levenberg-Marquardt, in which the inliers are chosen again at every step."""
    system, totals = model.equations(pose, matches, limit)
    fit, damping = Fit(pose, *totals.tolist()), 1e-9
    for _ in range(_MOST_STEPS):
        pose, gain = model.step(fit.pose, system, damping)
        if not gain * fit.inliers > 0.003 * fit.squared_error:  # the step is a small part of the pose's uncertainty
            break
        there, totals = model.equations(pose, matches, limit)
        moved = Fit(pose, *totals.tolist())
        if moved.cost <= fit.cost and moved.inliers:
            fit, system, damping = moved, there, damping * 0.1
        else:
            damping = max(damping * 30, 1e-4)
    return fit


def _freed(model: Model, fit: Fit, matches: np.ndarray, limit: float) -> Fit:
    """A wrong match far along its epipolar line can hold a fit in a local minimum, so this tries without them."""
    if model.leverage is None:
        return fit
    for _ in range(3):
        leverage = model.leverage(fit.pose, model.equations(fit.pose, matches, limit)[0], matches, limit)
        most = max(6 * model.sample_size / fit.inliers, 0.05)  # six times the mean
        if not leverage.max() > most:
            break
        ordinary = matches.compress((leverage > 0) & (leverage < most), axis=0)
        other = refined(model, refined(model, fit.pose, ordinary, limit).pose, matches, limit)
        if not (other.cost < fit.cost - 0.01 * limit**2 and other.inliers > model.sample_size):
            break
        fit = other
    return fit


def _trials_needed(inliers: float, count: int, sample_size: int, confidence: float) -> float:
    """A sample may hold a match twice, and is then wasted."""
    inliers = max(inliers, sample_size + 1)
    chance = math.prod([(inliers - k) / count for k in range(sample_size)])
    return math.log1p(-confidence) / math.log1p(-chance) if confidence < 1 else math.inf


def _contenders(poses: np.ndarray, scores: list[float], record: float) -> Iterator[np.ndarray]:
    """The best pose if it beats the record, and then any close rival that is turned another way.

    A plane has two such poses, and the noise in a minimal sample may favour either.
    """
    winner, *others = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
    if scores[winner] > record:
        yield poses[winner]
        rotations = poses[:, :3, :3].reshape(-1, 9)
        traces = (rotations @ rotations[winner]).tolist()  # 1 + 2 cos(angle), and 2.997 is three degrees
        yield from [poses[k] for k in others if scores[k] > 0.8 * scores[winner] and traces[k] < 2.997][:1]


@functools.lru_cache(8)
def _fractions(seed: int, trials: int, count: int) -> np.ndarray:
    """The random numbers of the round that ends at so many trials. Seeding takes a tenth of a small search."""
    return np.random.default_rng([trials, seed]).random(count)


def sampled_fit(
    model: Model, matches: np.ndarray, limit: float, confidence: float, max_trials: int, seed: int
) -> Fit | None:
    """The best fit to `matches`, which are finite and more than one sample."""
    count, size = len(matches), model.sample_size
    best, record, done, needed = None, 0.0, 0, float(model.first_round)
    while done < min(needed, max_trials):
        wanted = min(needed - done, max(4 * done, model.first_round), _LONGEST_ROUND)
        trials = min(max(math.ceil(wanted), _SHORTEST_ROUND), max_trials - done)
        done += trials
        # So many trials can find a share of inliers of about done ** (-1 / size). The jury should hold 12 of those.
        jury_size = 8 * math.ceil(1.5 * done ** (1 / size))
        drawn = matches.take((_fractions(seed, done, jury_size + trials * size) * count).astype(np.intp), axis=0)
        jury, samples = drawn[:jury_size] if jury_size < count else matches, drawn[jury_size:].reshape(trials, size, 6)

        hypotheses = model.solve(samples[..., :3], samples[..., 3:])
        hypotheses = hypotheses.reshape(-1, *hypotheses.shape[2:])
        hypotheses = hypotheses.compress(np.isfinite(hypotheses[:, 0, 0]), axis=0)
        if len(hypotheses):
            finalists = model.screen(hypotheses, np.asfortranarray(jury), limit).argsort()[-_FINALISTS:]
            poses = model.poses_of(hypotheses.take(finalists, axis=0)).reshape(-1, 4, 4)
            scores = model.score(poses, matches, limit).tolist()
            for pose in _contenders(poses, scores, record):
                fit = refined(model, pose, matches, limit)
                best = fit if best is None or fit.cost < best.cost else best
            record = max(record, *scores)
        needed = _trials_needed(best.inliers if best else 0, count, size, confidence)
    return best


def _best_fit(
    model: Model, matches: np.ndarray, limit: float, confidence: float, max_trials: int, seed: int
) -> Fit | None:
    fit = sampled_fit(model, matches, limit, confidence, max_trials, seed) if len(matches) > model.sample_size else None
    if fit is None or fit.inliers <= model.sample_size:
        return None
    if model.rivals is not None:
        poses = model.rivals(fit.pose, matches.compress(model.are_inliers(fit.pose, matches, limit), axis=0), limit)
        scores = model.score(poses, matches, 3 * limit)  # which is wide, since they are not yet refined
        if scores.max() > 0.8 * fit.inliers:
            other = refined(model, poses[scores.argmax()], matches, limit)
            fit = other if other.cost < fit.cost and other.inliers > model.sample_size else fit
    return _freed(model, fit, matches, limit)


def estimate(
    model: Model, first: np.ndarray, second: np.ndarray, limit: float, confidence: float, max_trials: int, seed: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The pose and the mask of its inliers, or None if the matches determine none."""
    given = model.pair(first, second)
    is_valid = np.isfinite(given[:, 0])
    matches = given if np.count_nonzero(is_valid) == len(given) else given[is_valid]
    search = functools.partial(_best_fit, model, limit=limit, confidence=confidence, max_trials=max_trials, seed=seed)

    def repeat_angle(fit: Fit) -> float:
        return 2 * noise_of(fit, model.sample_size, limit)

    def support(fit: Fit, among: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """The mask of the inliers, the inliers, and how many of them are distinct."""
        mask = model.are_inliers(fit.pose, among, limit)
        inliers = among.compress(mask, axis=0)
        return mask, inliers, len(model.thinned(inliers, repeat_angle(fit)))

    def is_determined(fit: Fit, evidence: np.ndarray, inliers: np.ndarray, distinct: int) -> bool:
        return distinct > model.sample_size and model.is_determined(fit, evidence, inliers, distinct, limit)

    if (fit := search(matches)) is None:
        return None
    mask, inliers, distinct = support(fit, given)
    if distinct > 0.7 * len(inliers):
        return (fit.pose, mask) if is_determined(fit, matches, inliers, distinct) else None

    # Many matches of one pixel all fit a pose whose epipole is there, and can outvote the right ones.
    thinned = model.thinned(matches, repeat_angle(fit))
    if (fit := search(thinned)) is None or not is_determined(fit, thinned, *support(fit, thinned)[1:]):
        return None
    pose = refined(model, fit.pose, matches, limit).pose
    return pose, model.are_inliers(pose, given, limit)


def could_be_chance(agreeing: float, count: float, probability: float, free: float) -> bool:
    """Whether so many of `count` random matches could agree, if each does with that probability and `free` always do.

    This is Moisan and Stival's a contrario test (2004), with Chernoff's bound on the tail of the binomial.
    """
    hits, misses = agreeing - free, count - agreeing
    if hits <= max(probability * (hits + misses), 0):
        return True
    share, sample = hits / (hits + misses), math.ceil(free)
    log_tail = hits * math.log(probability / share) + (misses and misses * math.log((1 - probability) / (1 - share)))
    return math.log(math.comb(round(count), sample)) + log_tail > math.log(_FALSE_ALARMS)
