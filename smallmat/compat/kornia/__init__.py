"""The functions of `kornia.geometry`'s `conversions`, `linalg`, `camera.perspective` and `depth`, as of kornia 0.10.

    from smallmat.compat import kornia as geometry

Quaternions are wxyz. Only the focal lengths and the centre of a camera matrix are read, except by `depth_warp`.
"""

from . import camera, conversions, depth, linalg
from .camera import *  # noqa: F403
from .conversions import *  # noqa: F403
from .depth import *  # noqa: F403
from .linalg import *  # noqa: F403

__all__: list[str] = []
__all__ += camera.__all__
__all__ += conversions.__all__
__all__ += depth.__all__
__all__ += linalg.__all__
