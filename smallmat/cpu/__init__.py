"""The CPU back end: it plans a call, generates the kernel as LLVM IR, and runs it. Only `source` is public."""

from collections.abc import Callable

from .._batch.describing import describe as _describe
from . import _kernels, _run

__all__ = ["source"]


def source(f: Callable[..., object], /, *args: object, **kwargs: object) -> str:
    """The LLVM IR of the kernel that `f(*args, **kwargs)` would run on this processor. Nothing is compiled.

    Examples:
        >>> "fmul" in smallmat.cpu.source(smallmat.cross, np.ones((100, 3)), np.ones(3))
        True
    """
    call = _describe(f, args, kwargs)
    return _kernels.source_of(
        _run.plan(call.computation, call.real, call.inputs, call.results, call.sizes).schedule.spec
    )
