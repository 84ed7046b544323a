"""Pickled fused functions name this module."""

from ._transforms.fuse import _restore_fused

__all__ = ["_restore_fused"]
