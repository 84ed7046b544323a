"""`least_squares`, and what it returns."""

from __future__ import annotations

import dataclasses
import math
import numbers
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from ..._core.arrays import Array
from ..._core.locking import importing
from ..._core.placeholder import Placeholder
from ..._dispatch.errors import integer
from .terms import Term, Unknown
from .workspace import Local, like

if TYPE_CHECKING:
    from .levenberg import LinearSolver
    from .problem import Problem


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """What `least_squares` returns. `solution[unknown]` is that unknown's answer.

    For one problem the attributes are Python numbers. For separate problems they are arrays of the batch's shape.

    Attributes:
        cost: The sum of every term's loss at the answer, or NaN if no record is valid.
        used: How many records are valid there.
        steps: How many steps were tried, with those that were refused.
        converged: Whether the answer is a minimum, to within the tolerance.

    Examples:
        >>> direction = smallmat.Unknown([1.0, 1.0])
        >>> solution = smallmat.least_squares(smallmat.Term(smallmat.dot, direction, [[1, 0], [np.nan, 0]]))
        >>> solution[direction].round(9) + 0, solution.used, solution.converged
        (array([0., 1.]), 1, True)
    """

    cost: float | Local
    used: int | Local
    steps: int | Local
    converged: bool | Local
    _answers: dict[Placeholder, object] = dataclasses.field(repr=False)

    def __getitem__(self, unknown: Unknown[Array]) -> Array:
        if not isinstance(unknown, Unknown) or unknown not in self._answers:
            raise KeyError(f"Solution: {unknown!r} is not an Unknown of the terms that were solved")
        return cast(Array, self._answers[unknown])


def _solver_for(problem: Problem) -> LinearSolver:
    with importing():
        from .dense import MOST_UNROLLED, DenseSolver
    if problem.is_separate and (problem.shape or problem.size <= MOST_UNROLLED):
        return DenseSolver(problem)
    with importing():
        from .sparse import SparseSolver
    return SparseSolver(problem)


def _trouble(cost: float, used: int, steps: int, max_steps: int) -> str:
    if not math.isfinite(cost):
        return f"has not converged, as {f'the cost is {cost}' if used else 'it found no valid record'} at the start"
    if steps < max_steps:
        causes = "every further step would make a record invalid, none has weight, or one swamps the cost"
        return f"has not converged after {steps} steps, as {causes}"
    return f"has not converged after {steps} steps; raise max_steps, or start nearer"


def least_squares(
    *terms: Term,
    max_steps: int = 100,
    tolerance: float = 1e-8,
    callback: Callable[[int, float | Local], object] | None = None,
) -> Solution:
    """The values of the terms' unknowns that minimise the sum of their costs, by Levenberg-Marquardt.

    Unknowns that all have one batch shape and are never indexed are that many separate problems. Anything else is one
    sparse problem. No step may make a valid record invalid. A single problem that has not converged also warns.

    Args:
        *terms: Each is a `Term`.
        max_steps: The most steps to try.
        tolerance: It has converged when a step lowers the cost by less than this share of it, or when rounding allows
            no more.
        callback: It is called after each step, with the number of steps so far and the cost.

    Examples:
        >>> from smallmat import Pose, Vec3
        >>> @smallmat.fuse
        ... def miss(T: Pose, src: Vec3, dst: Vec3) -> Vec3:
        ...     return smallmat.transform_points(T, src) - dst
        >>> T = smallmat.Unknown(np.eye(4))
        >>> solution = smallmat.least_squares(smallmat.Term(miss, T, np.eye(3), np.eye(3) + [2, 0, 0]))
        >>> solution[T][:3, 3].round(9) + 0
        array([2., 0., 0.])
    """
    if not terms or not all(isinstance(term, Term) for term in terms):
        found = next((f"a {type(x).__name__}" for x in terms if not isinstance(x, Term)), "nothing")
        raise TypeError(f"least_squares: it was given {found}, but it takes one or more Terms; for a list pass *terms")
    if integer("least_squares", "max_steps", max_steps) < 0:
        raise ValueError(f"least_squares: max_steps is {max_steps}, but it takes 0 or more")
    if not (isinstance(tolerance, numbers.Real) and 0 <= tolerance < math.inf):
        raise ValueError(f"least_squares: tolerance is {tolerance!r}, but it takes a finite number from 0 up")
    if not (callback is None or callable(callback)):
        raise TypeError(f"least_squares: callback is {callback!r}, but it takes a function of (steps, cost)")
    with importing():
        from .levenberg import minimise
        from .problem import Problem

    problem = Problem(terms)

    def figure(x: Local) -> Local:
        first = problem.variables[0].unknown._start
        return cast(Local, like(first, x, is_answer=False) if problem.shape else x.item())

    def report(steps: int, cost: Local) -> None:
        if callback is not None:
            callback(steps, figure(cost))

    point, *figures = minimise(problem, _solver_for(problem), int(max_steps), float(tolerance), report)
    cost, used, steps, converged = map(figure, figures)
    if not problem.shape and not converged:
        warnings.warn(f"least_squares {_trouble(float(cost), int(used), int(steps), max_steps)}", RuntimeWarning, 2)
    answers: dict[Placeholder, object] = {
        unknown: like(unknown._start, x, is_answer=True) for unknown, x in point.items()
    }
    return Solution(cost, used, steps, converged, answers)
