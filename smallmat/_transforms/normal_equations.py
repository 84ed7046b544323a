"""A residual's Gauss-Newton blocks, linearised, weighted and added up in one kernel."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._batch.computation import Labels, Result
from .._core.records import Int, Record, Scalar
from .._dispatch.call import Binding, Call, Pack
from .._dispatch.errors import ArgumentTypeError
from .._dispatch.function import Function, Variant
from .._dispatch.public import Public, kernel
from .._dispatch.signature import Parameter, require
from .._formulas.linear import mirrored
from .._formulas.losses import LOSSES, Loss
from .._graph.arrays import Symbolic, cast, is_boolean, where
from .._graph.opcodes import Type
from .derived import Derived, as_names, derivation, names_in, per_record, with_more
from .linearise import linearise
from .summed import Reduction

_SCALE = Parameter("_loss_scale", Record(()), title="loss_scale")
_ONE_RESIDUAL = "a function with one result, a scalar or a vector"


@kernel()
def _cost_if_used(cost: Scalar, used: Int) -> Scalar:
    return where(used > 0, cost, math.nan)


class NormalEquations(NamedTuple):
    """What a function from `normal_equations` returns. The Gauss-Newton step is `solve(H, -g, assume="spd")`."""

    H: Any
    g: Any
    cost: Any
    used: Any


def _blocks(r: Symbolic, jacobians: Sequence[Symbolic], loss: Loss | None, scale: Symbolic) -> tuple[Symbolic, ...]:
    """Each H[i][i], each H[i][j] above those, each g[i], the cost, and whether the record is used."""
    is_used = np.isfinite(r.sum() + sum(J.sum() for J in jacobians))
    r, jacobians = where(is_used, r, 0), [where(is_used, J, 0) for J in jacobians]
    # A scale that came in an array has not been checked.
    cost, weight = (r @ r * 0.5, 1) if loss is None else LOSSES[loss](r @ r, where(scale > 0, scale, math.nan))
    weighted = [(J * weight).T for J in jacobians]
    own = [mirrored(a @ b) for a, b in zip(weighted, jacobians)]
    cross = [weighted[i] @ jacobians[j] for i, j in itertools.combinations(range(len(jacobians)), 2)]
    return *own, *cross, *(a @ r for a in weighted), cost, cast(is_used, Type.INT64)


def _together(binding: Binding, arguments: Iterable[int]) -> Labels:
    """The batch axes of these arguments, broadcast together."""
    labels: dict[int, int | None] = {}
    for k in arguments:
        for axis, label in enumerate(binding.spans[k], binding.starts[k]):
            labels[axis] = labels.get(axis) if label is None else label
    return tuple(labels[axis] for axis in sorted(labels))


class _Equations(Reduction):
    def __init__(self, function: Function, wrt: str | tuple[str, ...], loss: Loss | None) -> None:
        self._names, self._is_single = names_in("normal_equations", function, wrt), isinstance(wrt, str)

        def formula(*args: Any) -> tuple[Symbolic, ...]:
            (r, *others), (jacobians, *_) = linearise(function, self.own_arguments(args), self._names)
            if others or np.ndim(r) > 1 or jacobians is None or is_boolean(r):
                raise ArgumentTypeError(f"it takes {_ONE_RESIDUAL}")
            return _blocks(np.reshape(r, -1), jacobians, loss, args[len(function.parameters)] if loss else r)

        super().__init__(f"normal_equations({function.name})", function, formula, [_SCALE] * bool(loss))

    def _nested(self, flat: Any) -> NormalEquations:
        *blocks, cost, used = flat
        cost = _cost_if_used(cost[...], used[...])  # a NumPy scalar would not keep its dtype
        if self._is_single:
            return NormalEquations._make((*blocks, cost, used))
        count, rest = len(self._names), iter(blocks)
        H = {(i, i): next(rest) for i in range(count)}
        for i, j in itertools.combinations(range(count), 2):
            H[i, j] = next(rest)
            H[j, i] = H[i, j].swapaxes(-1, -2)
        rows = tuple([tuple([H[i, j] for j in range(count)]) for i in range(count)])
        return NormalEquations(rows, tuple(rest), cost, used)

    def pack(self, variant: Variant) -> Pack:
        return self._nested

    def bind(self, call: Call) -> Binding:
        binding = self.line_up(call)
        require(not (binding.splits[-1].name == _SCALE.title and binding.splits[-1].shape), "loss_scale takes a scalar")
        wrt = [binding.sources.index(self.names.index(name)) for name in self._names]
        rank = len(binding.batch)
        lookups = {k: x - rank for k in wrt for x in binding.computation.inputs[k] if x is not None and x >= rank}
        own, whole = (
            [binding.computation.inputs[k] for k in wrt],
            _together(binding, (k for k in wrt if k not in lookups)),
        )
        cross = [_together(binding, pair) for pair in itertools.combinations(wrt, 2)]
        results = [*(Result(labels, "working") for labels in (*own, *cross, *own, whole)), Result(whole, "int64")]
        may_miss = [j for j in lookups.values() if binding.computation.lookups[j].missing is not None]
        return self.assemble(call, binding, results, may_miss)


def residual_of(caller: str, f: object) -> Function:
    function = per_record(caller, f)
    if len(function.results) > 1:
        raise TypeError(f"{caller}: f has {len(function.results)} results, but it takes {_ONE_RESIDUAL}")
    return function


def check_loss(caller: str, loss: Loss | None, scale: float) -> None:
    is_number = isinstance(scale, (int, float, np.generic))
    if loss is not None and loss not in tuple(LOSSES):
        raise ValueError(f"{caller}: loss is {loss!r}, but it takes {', '.join(map(repr, LOSSES))} or None")
    if is_number and not 0 < scale < math.inf:
        raise ValueError(f"{caller}: loss_scale is {scale}, but it takes a positive finite number")
    if loss is None and not (is_number and scale == 1):
        raise ValueError(f"{caller}: loss_scale was given, but it takes a loss too, such as loss='huber'")


@derivation
def _equations(f: Public, wrt: str | tuple[str, ...], loss: Loss | None) -> Derived:
    function = residual_of("normal_equations", f)
    return Derived(_Equations(function, wrt, loss), f, functools.partial(normal_equations, wrt=wrt, loss=loss))


def normal_equations(
    f: Callable[..., object], *, wrt: str | Iterable[str], loss: Loss | None = None, loss_scale: float = 1.0
) -> Callable[..., NormalEquations]:
    """The function with `f`'s arguments that gives `(H, g, cost, used)`: the sums of `w J'J`, `w J'r` and `rho(|r|)`.

    `r` is `f`'s result, `J` is as `jacobian` defines it, and `w = rho'(e) / e`. A record whose `r` or `J` is not finite
    is left out, and `used` counts the rest. Where that is 0, the cost is NaN.

    An argument's blocks are added up as its gradient would be: along the axes
    over which it is broadcast, and by index through `take`.

    Args:
        f: A fused or built-in per-record function with one result, a scalar or a vector.
        wrt: A parameter's name. With a tuple, `g[i]` and `H[i][i]` are argument i's, and `H[i][j]` is each record's.
        loss: One of GTSAM's `mEstimator`s. Without one, `rho(e) = e^2 / 2`.
        loss_scale: Its parameter, in the units of `r`. A new value compiles nothing.

    Examples:
        >>> from smallmat import Pose, Vec3
        >>> @smallmat.fuse
        ... def miss(T: Pose, src: Vec3, dst: Vec3) -> Vec3:
        ...     return smallmat.transform_points(T, src) - dst
        >>> H, g, cost, used = smallmat.normal_equations(miss, wrt="T")(np.eye(4), np.eye(3), np.eye(3) + [2, 0, 0])
        >>> smallmat.solve(H, -g, assume="spd").round(9) + 0
        array([2., 0., 0., 0., 0., 0.])
    """
    check_loss("normal_equations", loss, loss_scale)
    equations = _equations(f, as_names("normal_equations", wrt), loss)
    return equations if loss is None else with_more(equations, _loss_scale=loss_scale)
