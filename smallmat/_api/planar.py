"""Planar poses."""

__all__: list[str] = []
