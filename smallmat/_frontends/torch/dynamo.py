"""What torch.compile traces for a call. Dynamo records it as one node, and later stages trace the Python path."""

from typing import Any

import numpy as np
import torch

from ..._core.take import Take
from ..._dispatch.call import Argument
from ..._dispatch.public import by_key
from ...cpu._cache import source_digest
from . import calls, library  # noqa: F401 (the operator must exist before tracing starts)
from .state import dtype_name

_SOURCE = (source_digest(leaving_out=()) or b"").hex()[:16]  # so that torch's caches notice another smallmat


@torch.compiler.allow_in_graph
def _in_graph(
    source: str, key: str, keywords: tuple[str, ...], takes: tuple[Any, ...], from_numpy: tuple[int, ...], *args: Any
) -> Any:
    """`args` are the call's, with the keywords' last, and then the indices of each take (position, *options)."""
    values = list(args)
    others = [x for k, x in enumerate(args) if isinstance(x, torch.Tensor) and k not in from_numpy]
    for k in from_numpy:
        x = values[k]
        values[k] = x.to(others[0].device)
        if x.ndim == 0 and x.is_floating_point():
            # Dynamo makes NumPy's scalars into arrays. They must not promote, and their hidden value may be large.
            values[k] = Argument("", values[k], "torch", (), dtype_name(x.dtype), True, False, x.dtype.itemsize == 8)
    for k, *options in reversed(takes):
        values[k] = Take(values[k], values.pop(), tuple(options))
    count = len(values) - len(keywords)
    return next(iter(by_key[key]))._python_path(*values[:count], **dict(zip(keywords, values[count:])))


def _as_numpy(result: Any) -> Any:
    return (
        tuple([_as_numpy(x) for x in result])
        if isinstance(result, tuple)
        else None
        if result is None
        else result.numpy()
    )


def call(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = [*args, *kwargs.values()]
    takes = tuple([(k, *x._options) for k, x in enumerate(given) if isinstance(x, Take)])
    flat = [x._array if isinstance(x, Take) else x for x in given] + [x._indices for x in given if isinstance(x, Take)]
    from_numpy = tuple([k for k, x in enumerate(flat) if isinstance(x, np.ndarray)])
    values: list[Any] = [torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in flat]
    if any(isinstance(x, torch.Tensor) for x in flat):
        return _in_graph(_SOURCE, key, tuple(kwargs), takes, from_numpy, *values)
    # With no tensor among them the result is NumPy's, but the graph needs a tensor to hold it.
    if not from_numpy:
        values[0] = torch.tensor(values[0], dtype=torch.float64)
    elif not any(values[k].is_floating_point() for k in from_numpy):
        values[from_numpy[0]] = values[from_numpy[0]].double()
    return _as_numpy(_in_graph(_SOURCE, key, tuple(kwargs), takes, (), *values))
