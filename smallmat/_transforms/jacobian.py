"""A function's value and its per-record Jacobians, in one kernel."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

from .._dispatch.call import Pack
from .._dispatch.function import Function, Variant
from .._dispatch.public import Public
from .._graph.arrays import Symbolic
from .derived import Derived, as_names, derivation, names_in, per_record
from .linearise import linearise


@dataclasses.dataclass(frozen=True)
class _Nesting:
    """Kernels give the results, and then a Jacobian for each name and each result that is not boolean."""

    booleans: tuple[bool, ...]
    names: int | None  # None for a single name, whose Jacobian stands alone

    def __call__(self, flat: tuple[object, ...], /) -> tuple[object, object]:
        count, rest = len(self.booleans), iter(flat[len(self.booleans) :])
        jacobians = [
            None if is_boolean else next(rest) if self.names is None else tuple([next(rest) for _ in range(self.names)])
            for is_boolean in self.booleans
        ]
        return (flat[0], jacobians[0]) if count == 1 else (tuple(flat[:count]), tuple(jacobians))


class Differentiated(Function):
    def __init__(self, function: Function, wrt: str | tuple[str, ...]) -> None:
        def formula(*args: object) -> tuple[Symbolic, ...]:
            results, jacobians = linearise(function, args, (wrt,) if isinstance(wrt, str) else wrt)
            return (*results, *(J for by_name in jacobians for J in by_name or ()))

        super().__init__(
            f"jacobian({function.name})", formula, function.rule, function.parameters, [None], function.warm
        )
        self._function, self._names = function, None if isinstance(wrt, str) else len(wrt)

    def pack(self, variant: Variant) -> Pack | None:
        nesting = _Nesting(tuple(output.boolean for output in self._function.routine(variant).outputs), self._names)
        return None if nesting == _Nesting((False,), None) else nesting


@derivation
def _jacobian(f: Public, wrt: str | tuple[str, ...]) -> Derived:
    function = per_record("jacobian", f)
    names_in("jacobian", function, wrt)
    return Derived(Differentiated(function, wrt), f, functools.partial(jacobian, wrt=wrt))


def jacobian(f: Callable[..., object], *, wrt: str | Iterable[str]) -> Callable[..., Any]:
    """A function that returns `(value, jacobians)` of a fused or built-in per-record function, from one kernel.

    Each record gets one `(..., m, n)` Jacobian. A `Pose` counts 6, a `Rot3` 3, a `Pose2` 3 and a `Sim3` 7, in the
    tangent space under the right perturbation (as in `T @ se3_exp(d)`), for inputs and results alike. A `Scalar` counts
    1, and all else is flattened by rows. A string `wrt` gives one array and a tuple gives a tuple. Several results nest
    result first, and a boolean result has None.

    Examples:
        >>> moved, J = smallmat.jacobian(smallmat.transform_points, wrt="T")(np.eye(4), np.ones((100, 3)))
        >>> J.shape
        (100, 3, 6)
    """
    return _jacobian(f, as_names("jacobian", wrt))
