"""The functions of `kornia.geometry`'s `conversions`, `linalg`, `camera.perspective` and `depth`, as of kornia 0.10.

    from smallmat.compat import kornia as geometry

Quaternions are wxyz. Only the focal lengths and the centre of a camera matrix are read, except by `depth_warp`.
"""

from . import _cameras, _coordinates, _depth, _linalg, _poses, _rotations
from ._cameras import *  # noqa: F403
from ._coordinates import *  # noqa: F403
from ._depth import *  # noqa: F403
from ._linalg import *  # noqa: F403
from ._poses import *  # noqa: F403
from ._rotations import *  # noqa: F403

__all__: list[str] = []
__all__ += _cameras.__all__
__all__ += _coordinates.__all__
__all__ += _depth.__all__
__all__ += _linalg.__all__
__all__ += _poses.__all__
__all__ += _rotations.__all__
