"""One row of the call table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import smallmat as sm


class Call(NamedTuple):
    name: str
    function: Callable
    makers: dict  # for each array argument, a function of (random generator, count)
    options: dict

    def arguments(self, count, dtype=np.float64, seed=0):
        rng = np.random.default_rng(seed)
        return [make(rng, count).astype(dtype) for make in self.makers.values()]

    def __call__(self, *arrays, **more):
        if self.function is sm.compose:
            return sm.compose(*arrays, **more)
        return self.function(**dict(zip(self.makers, arrays)), **self.options, **more)


def row(function, variant="", **arguments):
    makers = {name: value for name, value in arguments.items() if callable(value)}
    options = {name: value for name, value in arguments.items() if name not in makers}
    return Call(function.__name__ + (f"-{variant}" if variant else ""), function, makers, options)
