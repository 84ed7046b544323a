"""Whether Triton works here, and for which graphs."""

import functools
import warnings

from .._core.locking import importing
from .._graph.graph import Graph

_LONGEST_SIDE = 16


def can_write_out(graph: Graph) -> bool:
    """A thread keeps its record in registers, so a graph that is mostly larger matrices is left to torch."""
    return 2 * sum(x.cost for x in graph.matrices if max(x[1:]) > _LONGEST_SIDE) <= graph.cost


@functools.cache
def has_triton() -> bool:
    try:
        with importing():
            from ._launcher import triton
        triton.runtime.driver.active.get_current_target()  # this builds Triton's C helper
    except Exception as error:
        warnings.warn(
            f"smallmat cannot use Triton ({type(error).__name__}: {error}), so CUDA tensors take plain torch "
            "operations, which are slower. Triton needs a C compiler and Python.h.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True
