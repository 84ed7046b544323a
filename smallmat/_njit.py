"""The hook through which Numba, before it first compiles, learns to call smallmat's functions."""

from ._core.locking import lazy


def enable() -> None:
    lazy("_transforms.njit")
