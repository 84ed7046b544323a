"""Functions with a signature that is known only at run time."""

import inspect
from collections.abc import Sequence
from typing import Any


def forwarder(signature: inspect.Signature, name: str, body: Sequence[str], namespace: dict[str, Any]) -> Any:
    """A real function with this signature, which is much faster to call than one that binds its arguments."""
    parameters = signature.parameters.values()
    bare = signature.replace(
        parameters=[p.replace(annotation=p.empty, default=p.empty) for p in parameters],
        return_annotation=signature.empty,
    )
    exec("\n    ".join([f"def _forward{bare}:", *body]), namespace)
    function = namespace.pop("_forward")
    function.__name__ = function.__qualname__ = name
    function.__defaults__ = tuple(
        p.default for p in parameters if p.default is not p.empty and p.kind != p.KEYWORD_ONLY
    )
    function.__kwdefaults__ = {
        p.name: p.default for p in parameters if p.default is not p.empty and p.kind == p.KEYWORD_ONLY
    }
    return function
