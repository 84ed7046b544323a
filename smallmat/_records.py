"""Pickled annotations name this module."""

from ._core.records import Record

__all__ = ["Record"]
