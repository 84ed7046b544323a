"""Of kornia's package for cameras, only `perspective`."""

from .perspective import project_points, unproject_points

__all__ = ["project_points", "unproject_points"]
