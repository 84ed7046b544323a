"""The ways by which a call reaches its arithmetic. Each takes a function and NumPy arrays, and gives NumPy arrays."""

import numpy as np
import pytest
from helpers import python_path_only, several


def _native(f, *arrays):
    f(*arrays)
    return f(*arrays)


def _python(f, *arrays):
    with python_path_only():
        return f(*arrays)


def _on_tensors(wrap):
    def run(f, *arrays):
        torch = pytest.importorskip("torch")
        return wrap(torch, f)(*map(torch.from_numpy, arrays))

    return run


def _with_gradients(torch, f):
    return lambda *xs: [y.detach() for y in several(f(*[x.requires_grad_(x.is_floating_point()) for x in xs]))]


def _compiled(torch, f):
    torch.compiler.reset()
    return torch.compile(lambda *xs: f(*xs), backend="aot_eager", fullgraph=True)


def _mapped(torch, f):
    return lambda *xs: [y[0] for y in several(torch.vmap(f)(*[x[None] for x in xs]))]


def _on_jax_arrays(wrap):
    def run(f, *arrays):
        """With JAX's default of 32 bits, unless an argument needs more."""
        jax = pytest.importorskip("jax")
        with jax.enable_x64(any(x.itemsize == 8 for x in arrays)):
            return jax.block_until_ready(wrap(jax, f)(*map(jax.numpy.asarray, arrays)))

    return run


def _dask(f, *arrays):
    da = pytest.importorskip("dask.array")
    return [y.compute(scheduler="sync") for y in several(f(*[da.from_array(x, chunks=-1) for x in arrays]))]


_PATHS = {
    "native": _native,
    "python": _python,
    "torch": _on_tensors(lambda torch, f: f),
    "autograd": _on_tensors(_with_gradients),
    "compile": _on_tensors(_compiled),
    "vmap": _on_tensors(_mapped),
    "jax": _on_jax_arrays(lambda jax, f: f),
    "jit": _on_jax_arrays(lambda jax, f: jax.jit(lambda *xs: f(*xs))),
    "dask": _dask,
}


def on_paths(*names):
    """Gives a test `run(f, *arrays)` for each of these paths, or for all."""

    def giving_numpy(path):
        def run(f, *arrays):
            results = path(f, *arrays)
            results = [np.asarray(y) for y in (results if isinstance(results, list | tuple) else [results])]
            return results[0] if len(results) == 1 else tuple(results)

        return run

    return pytest.mark.parametrize("run", [giving_numpy(_PATHS[name]) for name in names or _PATHS], ids=names or _PATHS)
