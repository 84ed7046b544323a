"""Fitting to many records."""

__all__: list[str] = []
