"""Public functions."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .forwarding import forwarder
from .function import Function
from .rules import AlongAxis, Joints, Rule
from .scans import AxisScan, TreeScan

_Signature = TypeVar("_Signature", bound=Callable[..., object])


def _as_tuple(values: Any) -> Any:
    values = values.tolist() if hasattr(values, "tolist") else values
    return tuple(values) if isinstance(values, (list, range)) else values


def _fold(call: Any, a: Any, b: Any, more: Any, out: Any) -> Any:
    if any(factor is None for factor in more):
        raise TypeError("compose: a factor is None, but it takes an array; pass a result array as out=")
    for start in range(0, len(more) - 2, 3):
        a, b = call(a, b, more[start], more[start + 1], None), more[start + 2]
    return call(a, b, *[*more[len(more) // 3 * 3 :], None, None][:2], out)


def exposes(
    formula: Callable[..., object], rule: Rule | None = None, *, warm: Callable[[Mapping[str, Any]], bool] | None = None
) -> Callable[[_Signature], _Signature]:
    """Make a public function of a signature with a docstring, and the formula that has the same parameters."""

    def publish(stub: Any) -> Any:
        name, signature = stub.__name__, inspect.signature(stub)
        if isinstance(rule, AlongAxis | Joints):
            function: Function = (AxisScan if isinstance(rule, AlongAxis) else TreeScan)(name, formula, rule.combine)
        else:
            function = Function(name, formula)
        function.roles = {rule.roles[n]: k for k, n in enumerate(function.names) if rule and n in rule.roles}
        function.role_of, function.warm = rule.roles if rule else {}, warm
        names = [f"_as_tuple({n})" if n in ("parents", "prismatic") else n for n in function.names]
        body = f"return _call({', '.join(names)}, {'out' if 'out' in signature.parameters else None})"
        body = "return _fold(_call, a, b, more, out)" if "more" in signature.parameters else body
        namespace = {"_call": function.call, "_as_tuple": _as_tuple, "_fold": _fold, "__name__": __name__}
        public: Any = functools.update_wrapper(forwarder(signature, name, [body], namespace), stub)
        public._functions, public.__module__ = (function,), "smallmat"
        return public

    return publish
