"""What each function should return, by way of NumPy, SciPy and OpenCV. Arguments have one batch axis, in float64."""

import numpy as np

from asv_bench.benchmarks import topics

_ORACLES = {
    name: oracle
    for module in topics(__name__)
    for name, oracle in vars(module).items()
    if getattr(oracle, "__module__", None) == module.__name__
}


def __getattr__(name):
    if name not in _ORACLES:
        raise AttributeError(name)
    return _ORACLES[name]


def expected(call, arrays):
    arguments = {name: np.array(x, np.float64) for name, x in zip(call.makers, arrays)}
    return _ORACLES[call.function.__name__](**arguments, **call.options)
