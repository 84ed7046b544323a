"""A function's value and its per-record Jacobians, in one kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._dispatch.forwarding import forwarder
from .._dispatch.function import Function
from .._dispatch.scans import ScanFunction
from .._dispatch.signature import require
from .._formulas.linear import hat
from .._graph.arrays import plain, traced
from .._graph.derivatives import pull_back
from .._graph.graph import record
from .._graph.ops import Op


def _tangents(x: Any, rigid: bool) -> list[Any]:
    """The directions in which a record can move: `x @ generator` for a rigid one, else each element."""
    if not rigid:
        return list(np.eye(np.size(x)).reshape(-1, *np.shape(x)))
    R, directions = x[:3, :3], []
    for k in range(3 if x.shape == (3, 3) else 0, 6):
        direction = traced(np.zeros(x.shape))
        if k < 3:
            direction[:3, 3] = R[:, k]
        else:
            direction[:3, :3] = R @ hat(np.eye(3)[k - 3])
        directions.append(direction)
    return directions


def _cotangents(y: Any, rigid: bool) -> list[Any]:
    """What reads each coordinate off a change in `y`. A rotation's generators have squared norm 2."""
    directions = _tangents(y, rigid)
    return [d / 2 if rigid and k >= len(directions) - 3 else d for k, d in enumerate(directions)]


def _value_and_jacobians(op: Op, records: Sequence[Any], wrt: dict[int, bool], rigid: Sequence[bool]) -> list[Any]:
    """The results, then each result's Jacobian with respect to each input; `wrt` says which inputs are rigid."""
    values = op.graph.values([plain(x).ravel() for x in records], record)
    results = [traced(plain([values[i] for i in ids]).reshape(o.shape)) for ids, o in zip(op.graph.outputs, op.outputs)]
    tangents = {k: [plain(d).ravel() for d in _tangents(records[k], is_rigid)] for k, is_rigid in wrt.items()}
    jacobians = []
    for y, ids, output, is_rigid in zip(results, op.graph.outputs, op.outputs, rigid):
        if not output.boolean:
            rows = [pull_back(op.graph, values, zip(ids, plain(seed).flat), wrt) for seed in _cotangents(y, is_rigid)]
            jacobians += [
                traced([[sum(row[k, e] * x for e, x in enumerate(d)) for d in directions] for row in rows])
                for k, directions in tangents.items()
            ]
    return results + jacobians


def _differentiated(function: Function, names: tuple[str, ...]) -> Function:
    def formula(*args: Any) -> tuple[Any, ...]:
        given = [k for k, p in enumerate(function.parameters) if p.record is not None and args[k] is not None]
        wrt = {}
        for name in names:
            k = function.names.index(name)
            require(k in given, f"{name} is None, but it takes an array to differentiate with respect to")
            wrt[given.index(k)] = getattr(function.parameters[k].record, "rigid", False)
        count = len(function.parameters)
        op = function.op(tuple(args[k].shape if k in given else args[k] for k in range(count)))
        records = [args[k] for k in given] + [x for supplied in args[count:] for x in supplied]
        rigid = [bool(result and result.rigid) for result in function.results] + [False] * len(op.outputs)
        return tuple(_value_and_jacobians(op, records, wrt, rigid))

    name = f"jacobian({function.name})"
    made = Function(name, formula, function.parameters, [None], strict=function.strict)
    made.roles, made.role_of = function.roles, function.role_of
    return made


def _nest(flat: Any, inputs: int, is_single: bool) -> tuple[Any, Any]:
    """Kernels give the results and then a Jacobian for each input and each result that is not boolean."""
    if not isinstance(flat, tuple):
        return flat, None
    if len(flat) == 1 + inputs and "bool" not in str(flat[0].dtype):
        return flat[0], flat[1] if is_single else flat[1:]
    booleans = [k for k, x in enumerate(flat) if "bool" in str(x.dtype)]
    count = len(booleans) + (len(flat) - len(booleans)) // (1 + inputs)
    jacobians, at = list[Any](), count
    for k in range(count):
        jacobians.append(None if k in booleans else flat[at] if is_single else flat[at : at + inputs])
        at += 0 if k in booleans else inputs
    return flat[:count], tuple(jacobians)


class Jacobian(functools.partial):
    _functions: tuple[Function]
    _origin: tuple[Any, Any]

    def __reduce__(self) -> Any:
        return functools.partial(jacobian, wrt=self._origin[1]), (self._origin[0],)

    def __repr__(self) -> str:
        return f"<jacobian of {self._origin[0].__name__} with respect to {self._origin[1]!r}>"


def jacobian(f: Callable[..., Any], *, wrt: str | Iterable[str]) -> Callable[..., Any]:
    """A function that returns `(value, jacobians)` of a fused or built-in per-record function, from one kernel.

    Each record gets one `(..., m, n)` Jacobian. A `Pose` counts 6 and a `Rot3` 3, in the tangent space under the right
    perturbation (`T @ se3_exp(d)`, `R @ so3_exp(d)`), for inputs and results alike. A `Scalar` counts 1, and all else
    is flattened by rows. A string `wrt` gives one array and a tuple gives a tuple. Several results nest result
    first, and a boolean result has None.

    Examples:
        >>> moved, J = smallmat.jacobian(smallmat.transform_points, wrt="T")(np.eye(4), np.ones((100, 3)))
        >>> J.shape
        (100, 3, 6)
    """
    functions = getattr(f, "_functions", None)
    if functions is None or isinstance(f, Jacobian) or isinstance(functions[0], ScanFunction):
        raise TypeError(
            f"jacobian: f is {f!r}, but it takes a fused or built-in per-record function; see smallmat.fuse"
        )
    arrays = [parameter.name for parameter in functions[0].parameters if parameter.record is not None]
    names = (wrt,) if isinstance(wrt, str) else tuple(wrt)
    if not names or len(set(names)) < len(names) or not set(names) <= set(arrays):
        raise ValueError(f"jacobian: wrt is {wrt!r}, but it takes one or more distinct names from {arrays}")
    return _jacobian(f, names[0] if isinstance(wrt, str) else names)


def _jacobian(f: Any, wrt: str | tuple[str, ...]) -> Jacobian:
    made = f.__dict__.setdefault("_jacobians", {})  # people call jacobian(f, ...)(...) inside their loops
    if wrt not in made:
        names = (wrt,) if isinstance(wrt, str) else wrt
        function = _differentiated(f._functions[0], names)
        parameters = [p for p in inspect.signature(f).parameters.values() if p.name in function.names]
        call = f"_smallmat_call({', '.join(function.names)}, None)"
        body = f"return _smallmat_nest({call}, {len(names)}, {isinstance(wrt, str)})"
        function.home.update(_smallmat_nest=_nest, _smallmat_call=function.call)
        result = Jacobian(forwarder(inspect.Signature(parameters), function.name, [body], function.home))
        result._functions, result._origin = (function,), (f, wrt)
        made[wrt] = result
    return made[wrt]
