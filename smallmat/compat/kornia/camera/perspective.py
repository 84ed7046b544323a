"""Between points and pixels."""

from .._cameras import project_points, unproject_points

__all__ = ["project_points", "unproject_points"]
