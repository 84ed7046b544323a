"""Between the forms of coordinates, rotations and poses."""

from . import _coordinates, _poses, _rotations
from ._cameras import denormalize_points_with_intrinsics, normalize_points_with_intrinsics
from ._coordinates import *  # noqa: F403
from ._poses import *  # noqa: F403
from ._rotations import *  # noqa: F403

__all__ = ["denormalize_points_with_intrinsics", "normalize_points_with_intrinsics"]
__all__ += _coordinates.__all__
__all__ += _poses.__all__
__all__ += _rotations.__all__
