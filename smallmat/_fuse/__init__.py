"""Users' own functions as kernels. Pickles name `_restore_fused` in this package, so it must stay importable here."""

from .fused import _restore_fused

__all__ = ["_restore_fused"]
