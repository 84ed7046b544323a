"""The functions of RoMa 1.8. Quaternions are xyzw.

from smallmat.compat import roma
"""

from . import _algebra, _conversions, _euler, _procrustes, _registration
from ._algebra import *  # noqa: F403
from ._conversions import *  # noqa: F403
from ._euler import *  # noqa: F403
from ._procrustes import *  # noqa: F403
from ._registration import *  # noqa: F403

__all__: list[str] = []
__all__ += _algebra.__all__
__all__ += _conversions.__all__
__all__ += _euler.__all__
__all__ += _procrustes.__all__
__all__ += _registration.__all__
