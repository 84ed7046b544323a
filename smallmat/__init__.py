"""Fast 3D geometry on NumPy arrays and torch tensors. The names in `__all__` are the whole public interface."""

__version__ = "0.3.0"

from . import _tracing as _tracing
from . import cpu as cpu
from . import cuda as cuda
from ._api import branches as _branches
from ._api import cameras as _cameras
from ._api import estimators as _estimators
from ._api import fitting as _fitting
from ._api import kinematics as _kinematics
from ._api import loops as _loops
from ._api import matches as _matches
from ._api import matrices as _matrices
from ._api import planar as _planar
from ._api import poses as _poses
from ._api import rotations as _rotations
from ._api import similarities as _similarities
from ._api import trajectories as _trajectories
from ._api.branches import *  # noqa: F403
from ._api.cameras import *  # noqa: F403
from ._api.estimators import *  # noqa: F403
from ._api.fitting import *  # noqa: F403
from ._api.fuse import fuse
from ._api.kinematics import *  # noqa: F403
from ._api.loops import *  # noqa: F403
from ._api.map_eigenvalues import map_eigenvalues
from ._api.matches import *  # noqa: F403
from ._api.matrices import *  # noqa: F403
from ._api.planar import *  # noqa: F403
from ._api.poses import *  # noqa: F403
from ._api.rotations import *  # noqa: F403
from ._api.similarities import *  # noqa: F403
from ._api.trajectories import *  # noqa: F403
from ._api.warmup import warmup
from ._core.records import Int, Mat3, Mat4, Pose, Pose2, Quat, Rot3, Scalar, Shape, Sim3, Twist, Vec2, Vec3, Vec4
from ._frontends import table as _table  # noqa: F401 (it connects the front ends)
from ._solvers.least_squares.solving import Solution, least_squares
from ._solvers.least_squares.terms import Term, Unknown
from ._transforms.jacobian import jacobian
from ._transforms.normal_equations import NormalEquations, normal_equations
from ._transforms.reduced import reduced
from ._transforms.scan import scan
from ._transforms.summed import summed
from ._transforms.take import take
from .cpu._pool import get_num_threads, set_num_threads

__all__ = [
    "Int",
    "Mat3",
    "Mat4",
    "NormalEquations",
    "Pose",
    "Pose2",
    "Quat",
    "Rot3",
    "Scalar",
    "Shape",
    "Sim3",
    "Solution",
    "Term",
    "Twist",
    "Unknown",
    "Vec2",
    "Vec3",
    "Vec4",
    "fuse",
    "get_num_threads",
    "jacobian",
    "least_squares",
    "map_eigenvalues",
    "normal_equations",
    "reduced",
    "scan",
    "set_num_threads",
    "summed",
    "take",
    "warmup",
]
__all__ += _branches.__all__
__all__ += _cameras.__all__
__all__ += _estimators.__all__
__all__ += _fitting.__all__
__all__ += _loops.__all__
__all__ += _matches.__all__
__all__ += _matrices.__all__
__all__ += _planar.__all__
__all__ += _poses.__all__
__all__ += _kinematics.__all__
__all__ += _rotations.__all__
__all__ += _similarities.__all__
__all__ += _trajectories.__all__

for _public in (
    Shape,
    Solution,
    Term,
    Unknown,
    fuse,
    get_num_threads,
    jacobian,
    least_squares,
    NormalEquations,
    map_eigenvalues,
    normal_equations,
    reduced,
    scan,
    _loops.iterate,
    set_num_threads,
    summed,
    take,
    warmup,
):
    _public.__module__ = __name__  # pickles must not name a private module
del _public
