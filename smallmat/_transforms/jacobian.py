"""A function's value and its per-record Jacobians, in one kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from .._dispatch.forwarding import forwarder
from .._dispatch.function import Function
from .._dispatch.scans import ScanFunction
from .._graph.arrays import is_boolean, is_traced
from .linearise import linearise


def _differentiated(function: Function, names: tuple[str, ...]) -> Function:
    def formula(*args: Any) -> tuple[Any, ...]:
        results, jacobians = linearise(function, args, names)
        return (*results, *(J for by_name in jacobians for J in by_name or ()))

    name = f"jacobian({function.name})"
    made = Function(name, formula, function.parameters, [None], strict=function.strict)
    made.roles, made.role_of = function.roles, function.role_of
    return made


def _is_mask(result: Any) -> bool:
    dtype = str(getattr(result, "dtype", "object"))
    return "bool" in dtype or (dtype == "object" and is_traced(result) and is_boolean(result))


def _nest(flat: Any, inputs: int, is_single: bool) -> tuple[Any, Any]:
    """Kernels give the results and then a Jacobian for each input and each result that is not boolean."""
    if not isinstance(flat, tuple):
        return flat, None
    if len(flat) == 1 + inputs and not _is_mask(flat[0]):
        return flat[0], flat[1] if is_single else flat[1:]
    booleans = [k for k, x in enumerate(flat) if _is_mask(x)]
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

    Each record gets one `(..., m, n)` Jacobian. A `Pose` counts 6, a `Rot3` 3, a `Pose2` 3 and a `Sim3` 7, in the
    tangent space under the right perturbation (as in `T @ se3_exp(d)`), for inputs and results alike. A `Scalar` counts
    1, and all else is flattened by rows. A string `wrt` gives one array and a tuple gives a tuple. Several results nest
    result first, and a boolean result has None.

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
