"""What torch.compile traces for a call. Dynamo records it as one node, and later stages trace the general path."""

from typing import Any

import numpy as np
import torch

from ..._dispatch.function import by_key
from . import library as torch_library  # noqa: F401 (the operator must exist before tracing starts)


@torch.compiler.allow_in_graph
def _in_graph(key: str, from_numpy: tuple[int, ...], *args: Any) -> Any:
    values = list(args)
    others = [x for k, x in enumerate(args[:-1]) if isinstance(x, torch.Tensor) and k not in from_numpy]
    floats = [x for x in others if x.is_floating_point()]
    for k in from_numpy:
        if values[k].ndim == 0 and floats:  # Dynamo makes NumPy scalars into arrays, but they must not promote
            values[k] = values[k].to(others[0].device, max((x.dtype for x in floats), key=lambda d: d.itemsize))
        else:
            values[k] = values[k].to(others[0].device)
    return by_key[key].general(tuple(values), learn=False)


def call(key: str, args: tuple[Any, ...]) -> Any:
    from_numpy = tuple([k for k, x in enumerate(args) if isinstance(x, np.ndarray)])
    values = [torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in args]
    if any(isinstance(x, torch.Tensor) for x in args):
        return _in_graph(key, from_numpy, *values)
    # With no tensor among them the result is NumPy's, but the graph needs a tensor to hold it.
    if not from_numpy:
        values[0] = torch.tensor(values[0], dtype=torch.float64)
    elif not any(values[k].is_floating_point() for k in from_numpy):
        values[from_numpy[0]] = values[from_numpy[0]].double()
    result = _in_graph(key, (), *values)
    return tuple([x.numpy() for x in result]) if isinstance(result, tuple) else result.numpy()
