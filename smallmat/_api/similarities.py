"""Similarities."""

__all__: list[str] = []
