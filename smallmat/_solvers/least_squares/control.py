"""The rules of Levenberg-Marquardt for one problem: whether to take a step, how to damp the next, and when to stop.

The damping is a multiple of a *scale* that follows H's diagonal, as Marquardt (1963) has it, so units do not matter.
After a good step it falls by the rule of Nielsen (1999). After a bad one it rises by a multiple of the curvature along
that step, after Fletcher (1971), which shortens the next step however small the damping was. So it can start at almost
nothing, and a problem that Gauss-Newton would solve takes no more steps here.

Under a robust loss H overstates the curvature, and the steps creep. The sign of that is a gain well above the predicted
one, and the solver then *hurries*: it extrapolates from the last step, for as long as that keeps lowering the cost.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ..._core.records import Scalar, Shape
from ..._dispatch.public import kernel
from ..._graph.arrays import Symbolic, as_numbers, traced, where

NOISE = 4 * float(np.finfo(float).eps)
_FIRST_DAMPING, _MOST_DAMPING = 1e-10, 1e100
_MOST_MOMENTUM = 0.9


class State(NamedTuple):
    """What one step passes on to the next, with the values at the start. Kernels see it as a vector."""

    damping: Symbolic | float = _FIRST_DAMPING
    least_damping: Symbolic | float = 1e-14  # it rises if rounding makes the matrix indefinite
    growth: Symbolic | float = 2.0  # how much the next refusal will shorten the step
    is_blocked: Symbolic | float = 0.0  # whether the damping is high because steps made records invalid
    is_hurrying: Symbolic | float = 0.0
    wait: Symbolic | float = 0.0  # the steps to take before it may hurry again
    penalty: Symbolic | float = 0.0  # the wait that the next failure to hurry will bring
    first_cost: Symbolic | float = 0.0
    patience: Symbolic | float = 20.0  # how many more times a large step may keep it from ending


@kernel()
def next_scale(scale: Scalar, diagonal: Scalar) -> Symbolic:
    """The largest diagonal so far, after Moré (1978). Without a cap, a bad start would freeze a direction."""
    return np.minimum(np.maximum(scale, diagonal), 1e6 * diagonal)


@kernel()
def added_diagonal(scale: Scalar, is_fixed: Scalar, damping: Scalar) -> Symbolic:
    """A direction that is fixed, or that no record depends on, is damped infinitely."""
    return where((is_fixed != 0) | (scale == 0), math.inf, scale * damping)


@kernel()
def next_step(plain: Scalar, last_plain: Scalar, last_step: Scalar, is_hurrying: Scalar) -> Symbolic:
    """The damped step `plain`, or in a hurry its extrapolation by Anderson (1965), for each direction by itself."""
    ratio = plain / last_plain
    momentum = where(ratio < _MOST_MOMENTUM * (1 - ratio), ratio / (1 - ratio), _MOST_MOMENTUM)
    step = where((is_hurrying != 0) & (ratio > 0), plain + momentum * (last_step + plain - last_plain), plain)
    return where(np.isfinite(step), step, 0)


@kernel()
def judge(
    state: Annotated[Symbolic, Shape(len(State._fields))],
    cost: Scalar,
    tried_cost: Scalar,
    descent: Scalar,
    length: Scalar,
    share: Scalar,
    has_lost: Scalar,
    has_gained: Scalar,
    gained_cost: Scalar,
    is_cut: Scalar,
    tolerance: Scalar,
) -> tuple[Symbolic, ...]:
    """The next state and cost, whether to take the step, whether that is the end, and whether that is a minimum.

    For the damped step d, `descent` is -g'd and `length` is d' diag(scale) d. `share` is the square of its size over
    the point's. The cost of records that the step made valid is not held against it.
    """
    damping, least_damping, growth, is_blocked, was_hurrying, wait, penalty, first_cost, patience = state
    has_lost, has_gained, was_hurrying = has_lost != 0, has_gained != 0, was_hurrying != 0
    gain, predicted = cost - (tried_cost - gained_cost), (descent + damping * length) * 0.5
    is_solved = np.isfinite(predicted) & (descent >= 0)
    # A step that is too small for the cost to show is still the best guess, and gives the answer its last digits.
    is_unseen = predicted <= NOISE * cost
    is_better = is_solved & ~has_lost & ((gain > 0) | (is_unseen & (gain >= -1000 * NOISE * cost)))
    quality = where(is_better & ((is_cut != 0) | is_unseen), 1, gain / predicted)
    is_good = is_better & (quality > 0.25)

    # Damping alone can make any step's gain small, so the gain that was predicted is judged without it.
    is_slight = (gain < tolerance * cost) & (predicted * (1 + damping) < tolerance * cost) & ~has_lost
    # Where H is singular at an exact answer, the least damping comes to outweigh it, and the cost creeps towards 0.
    is_singular = (cost < NOISE**2 * first_cost) & (damping <= least_damping) & (damping * length > descent * 0.5)
    is_tiny = share * where(is_good, (1 + damping) ** 2, 1) <= NOISE**2
    is_rounding = is_unseen | is_singular | is_tiny
    # One huge outlier makes every gain a slight share of the cost, even while the point is still far off.
    is_moving = (share > 1e-6) & (predicted > tolerance * np.minimum(cost, 1))
    could_end = is_solved & (is_slight | is_rounding)
    has_ended = could_end & ~(is_moving & (patience > 0)) & ~(is_better & (has_gained | ((is_cut != 0) & ~is_rounding)))
    # Short steps along the edge of what is valid say nothing about a minimum.
    is_blocked = ((is_blocked != 0) | has_lost) & (damping > 1)

    curvature = where(is_solved & (length > 0), descent / length, damping * 100)
    eased = damping * np.maximum(1 - (2 * quality - 1) ** 3, 0.1)
    raised = where(was_hurrying, damping, damping + curvature * where(is_better, 0.5, growth))
    least_damping = where(is_solved, least_damping, np.minimum(damping * 100, _FIRST_DAMPING))
    has_stumbled = was_hurrying & ~is_better
    is_creeping = (quality > 1.25) & (gain < 0.1 * cost) & (wait <= 0)
    after = State(
        damping=np.minimum(np.maximum(where(is_good, eased, raised), least_damping), _MOST_DAMPING),
        least_damping=least_damping,
        growth=where(is_better | was_hurrying, 2, growth * 4),
        is_blocked=as_numbers(is_blocked),
        is_hurrying=as_numbers(is_better & ~has_gained & (is_creeping | (was_hurrying & (quality > 0.5)))),
        wait=where(has_stumbled, penalty, wait - 1),
        penalty=where(has_stumbled, 3 * penalty + 2, where(was_hurrying & (quality > 2), 0, penalty)),
        first_cost=np.maximum(first_cost, cost),
        patience=patience - as_numbers(could_end),
    )
    next_cost = where(gain < 0, cost + gained_cost, tried_cost)
    return traced(list(after)), next_cost, is_better, has_ended, has_ended & ~is_blocked & ~(is_moving & is_unseen)
