"""The CUDA back end: it plans a call, generates the kernel in Triton, and launches it. Only `source` is public."""

from collections.abc import Callable

__all__ = ["source"]


def source(f: Callable[..., object], /, *args: object, **kwargs: object) -> str:
    """The Triton source of what `f(*args, **kwargs)` would run if its arrays were on a GPU, which is not needed.

    A sum may take several kernels, and they are given in order.

    Examples:
        >>> "tl.store" in smallmat.cuda.source(smallmat.cross, np.ones((100, 3)), np.ones(3))
        True
    """
    from ._source import listing

    return listing(f, args, kwargs)
