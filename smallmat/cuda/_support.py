"""Whether Triton works here."""

import functools
import warnings

from .._core.locking import importing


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
