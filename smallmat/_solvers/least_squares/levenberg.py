"""The loop that tries steps, for all the separate problems at once. `control.py` judges each of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np

from . import control
from .problem import Linearisation, Point, Problem
from .workspace import Local

_MOST_EXACT = 32  # Up to so many directions, a step meets its bounds one at a time, with a solve for each.
_MOST_SOLVES = 4  # A larger problem stops all the directions that cross a bound at once, at most so many times.
_STIFFNESS = 1e30  # This much damping pins a direction to where it is pulled.
_Kept = TypeVar("_Kept")


class LinearSolver(Protocol):
    def solve(self, blocks: list[Local], damping: Local, right: Local) -> Local:
        """The flat x with `(H + diag(damping)) @ x = right`. It is 0 where the damping is infinite.

        It is not finite for a problem whose matrix is not positive definite.
        """


class Outcome(NamedTuple):
    point: Point
    cost: Local
    used: Local
    steps: Local
    converged: Local


def _damped_step(
    problem: Problem, solver: LinearSolver, point: Point, now: Linearisation, scale: Local, damping: Local
) -> Local:
    """The step, which is kept within bounds by the inner loop of Lawson and Hanson (1974).

    A step that was merely clipped would leave the other directions where only the whole step wanted them. So it goes
    as far as the first bound, pins that direction there, and solves for the rest again.
    """
    if not problem.has_bounds:
        return solver.solve(now.blocks, control.added_diagonal(scale, problem.is_fixed, damping[..., None]), -now.g)
    xp, is_exact = problem.space.xp, problem.size <= _MOST_EXACT
    down, up = problem.room(point)
    is_fixed = problem.is_fixed | ((down >= 0) & (now.g > 0)) | ((up <= 0) & (now.g < 0))
    added = control.added_diagonal(scale, is_fixed, damping[..., None])
    reached, is_pinned = xp.zeros_like(down), xp.zeros_like(is_fixed)
    for _ in range(problem.size + 1 if is_exact else _MOST_SOLVES):
        stiffness = xp.where(is_pinned, _STIFFNESS * scale, 0)
        step = solver.solve(now.blocks, added + stiffness, stiffness * reached - now.g)
        # A pinned direction goes a little too far, so that rounding cannot leave it just short of its bound.
        step = xp.where(is_pinned, reached * (1 + 1e-12), step)
        crosses = ((step < down) | (step > up)) & ~(is_pinned | is_fixed)
        if not crosses.any():
            break
        bound = xp.where(step < down, down, up)
        shares = xp.where(crosses, (bound - reached) / (step - reached), 1)
        share = xp.amin(shares, -1)[..., None]
        stops = crosses & (shares <= share) if is_exact else crosses
        reached = xp.where(stops, bound, xp.where(is_pinned, reached, reached + share * (step - reached)))
        is_pinned = is_pinned | stops
    return step


def _chosen(problem: Problem, is_new: Local, new: _Kept, old: _Kept) -> _Kept:
    """Each problem's part of the one or of the other. They are arrays, or alike containers of them."""
    if not problem.shape:
        return new if is_new else old
    if isinstance(new, dict) and isinstance(old, dict):
        return cast(_Kept, {key: _chosen(problem, is_new, new[key], old[key]) for key in new})
    if isinstance(new, list | Linearisation) and isinstance(old, list | Linearisation):
        parts = [_chosen(problem, is_new, *pair) for pair in zip(new, old)]
        return cast(_Kept, parts if isinstance(new, list) else Linearisation._make(parts))
    mask = is_new.reshape((*problem.shape, *[1] * (cast(Local, new).ndim - len(problem.shape))))
    return cast(_Kept, problem.space.xp.where(mask, new, old))


def _progress(problem: Problem, solver: LinearSolver, tolerance: float) -> Iterator[tuple[Outcome, bool]]:
    """The outcome so far and whether any problem goes on, at the start and after each step."""
    space, point = problem.space, problem.start
    now, dot = problem.linearise(point), functools.partial(space.xp.einsum, "...i,...i->...")
    state = space.array(np.tile(np.array(control.State()), (*problem.shape, 1)))
    steps, converged = space.full(problem.shape, 0), space.full(problem.shape, False)
    is_active = (now.used > 0) & space.xp.isfinite(now.cost)
    scale = plain = step = space.full((*problem.shape, problem.size), 0.0)
    while True:
        yield Outcome(point, now.cost, now.used, steps, converged), bool(is_active.any())
        damping, is_hurrying = (state[..., control.State._fields.index(x)] for x in ("damping", "is_hurrying"))
        scale = control.next_scale(scale, now.diagonal)
        plain, previous = _damped_step(problem, solver, point, now, scale, damping), plain
        step = control.next_step(plain, previous, step, is_hurrying[..., None])
        moved, is_cut = problem.moved(point, step)
        tried = problem.linearise(moved)
        descent, length = -dot(now.g, plain), dot(scale * plain, plain)
        # One large weight would fool the first of these measures, and one large value the second.
        sizes = problem.squared_sizes(point)
        share = space.xp.maximum(length / dot(now.diagonal, sizes), dot(plain, plain) / sizes.sum(-1))
        changes = problem.changes_of_validity(point, now, moved, tried)
        state, cost, is_better, has_ended, has_converged = control.judge(
            state, now.cost, tried.cost, descent, length, share, *changes, is_cut, tolerance
        )
        is_taken, tried = is_better & is_active, tried._replace(cost=cost)
        point, now = _chosen(problem, is_taken, moved, point), _chosen(problem, is_taken, tried, now)
        # Where no record has any weight, as when all lie beyond Tukey's scale, the cost is flat but has no minimum.
        has_converged = has_converged & ((now.diagonal.sum(-1) > 0) | (now.cost == 0))
        steps, converged = steps + is_active, converged | (has_converged & is_active)
        is_active = is_active & ~has_ended


def minimise(
    problem: Problem, solver: LinearSolver, max_steps: int, tolerance: float, report: Callable[[int, Local], None]
) -> Outcome:
    progress = _progress(problem, solver, tolerance)
    for count in range(max_steps + 1):
        with np.errstate(all="ignore"):  # a step may well overflow, and is then refused
            outcome, goes_on = next(progress)
        outcome = outcome._replace(cost=problem.space.xp.where(outcome.used > 0, outcome.cost, math.nan))
        if count:
            report(count, outcome.cost)
        if not goes_on:
            break
    return outcome
