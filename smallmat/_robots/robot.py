"""A robot that is read from URDF. Each of its methods runs one kernel, with the robot's dimensions as constants."""

import functools
import itertools
import os
import typing
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import IO, NoReturn, TypeAlias, TypedDict

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Dims, Record, Values
from .._formulas import kinematics
from .._formulas.kinematics import Frame, Joint
from .._fuse.fused import fuse
from .._graph.arrays import Symbolic
from .._transforms.derived import WhileCompiling

_PICKLE_FORMAT = 1
_Method: TypeAlias = Callable[..., Values]

_robots: "weakref.WeakValueDictionary[str, Robot]" = weakref.WeakValueDictionary()
_serials = itertools.count()


class _Stored(TypedDict):
    """A pickle's contents, in Python's own types. A change needs a new format number."""

    format: int
    link_names: Sequence[str]
    joint_names: Sequence[str]
    lower: Sequence[float]
    upper: Sequence[float]
    joints: Sequence[tuple[Values, ...]]


def _read_only(values: Sequence[float]) -> np.ndarray:
    array = np.array(values, float)
    array.flags.writeable = False
    return array


def _call_without_joints(kernel: _Method, method: str, q: Values, out: Values) -> Values:
    """For a rig of fixed joints. No record may be empty, so its kernels take one joint that moves nothing."""
    q = q if hasattr(q, "shape") else np.asarray(q)
    if q.shape[-1:] != (0,):
        raise ValueError(f"Robot.{method}: q has shape {tuple(q.shape)}, but it takes (..., 0), since no joint moves")
    if method != "jacobian":
        return kernel(q.sum(-1, keepdims=True), out=out)
    empty = kernel(q.sum(-1, keepdims=True))[..., :0]
    if out is not None and out.shape != empty.shape:
        raise ValueError(f"Robot.jacobian: out has shape {tuple(out.shape)}, but it takes {tuple(empty.shape)}")
    return empty if out is None else out


class Robot:
    """The kinematics of a tree of links. Make one, of up to 1,024 links, with `Robot.from_urdf`.

    `q` has one value, in radians or metres, for each joint that moves by itself. Fixed joints take none, and a mimic
    joint follows its leader. The methods take any kind of array, have gradients, and work inside `fuse`.

    Attributes:
        joint_names: The joints of `q`, in its order: depth first, with siblings in file order.
        link_names: Every link, likewise, starting with the base.
        lower: Each joint's least value, or -inf. No method enforces it.
        upper: Each joint's greatest value, or inf.

    Examples:
        >>> import io
        >>> robot = smallmat.Robot.from_urdf(io.StringIO('''
        ...     <robot name="lift">
        ...       <link name="floor"/> <link name="cabin"/>
        ...       <joint name="height" type="prismatic">
        ...         <parent link="floor"/> <child link="cabin"/> <axis xyz="0 0 1"/>
        ...       </joint>
        ...     </robot>'''))
        >>> robot.pose([2.5], "cabin")[:3, 3]
        array([0. , 0. , 2.5])
    """

    joint_names: tuple[str, ...]
    link_names: tuple[str, ...]
    lower: np.ndarray
    upper: np.ndarray

    def __init__(self, *args: NoReturn, **kwargs: NoReturn) -> None:
        raise TypeError("Robot: make one with Robot.from_urdf(path)")

    @classmethod
    def from_urdf(
        cls, path: str | os.PathLike[str] | IO[str] | IO[bytes], *, base: str | None = None, tip: str | None = None
    ) -> "Robot":
        """Read a URDF file of up to 16 MiB and 1,024 links. No mesh is read.

        A floating or planar joint is held at zero, with a warning. A fault in the file is a `ValueError`.

        Args:
            path: The file's path, or the open file.
            base: The link in which poses are given; only the links below it are kept. The default is the root.
            tip: Keep only the chain from `base` to this link.
        """
        from .urdf import read_tree  # the XML parser takes a while to import

        if isinstance(path, str) and path.lstrip().startswith("<"):
            raise ValueError("Robot.from_urdf: path is XML, but it takes a file; pass io.StringIO(text)")
        what = f"Robot.from_urdf: {getattr(path, 'name', 'the file') if hasattr(path, 'read') else path}"
        try:
            tree = read_tree(path, base, tip)
        except ValueError as error:
            raise ValueError(f"{what}: {error}") from None
        if tree.held:
            warnings.warn(f"{what}: floating and planar joints are held at zero: {', '.join(tree.held)}", stacklevel=2)
        robot = cls.__new__(cls)
        robot.__setstate__(
            _Stored(
                format=_PICKLE_FORMAT,
                link_names=tree.link_names,
                joint_names=tree.joint_names,
                lower=tree.lower,
                upper=tree.upper,
                joints=[tuple(joint) for joint in tree.joints],
            )
        )
        return robot

    def __getstate__(self) -> _Stored:
        return self._stored

    def __setstate__(self, stored: _Stored) -> None:
        if stored["format"] != _PICKLE_FORMAT:
            raise ValueError(
                f"this Robot was pickled in format {stored['format']} by a newer smallmat; upgrade to load it"
            )
        self._stored, self._joints = stored, [Joint(*fields) for fields in stored["joints"]]
        self.link_names, self.joint_names = tuple(stored["link_names"]), tuple(stored["joint_names"])
        self.lower, self.upper = _read_only(stored["lower"]), _read_only(stored["upper"])
        self._serial = str(next(_serials))
        _robots[self._serial] = self
        self._link_poses: _Method | None = None
        self._poses: dict[str, _Method] = {}
        self._jacobians: dict[tuple[str, Frame], _Method] = {}

    def __repr__(self) -> str:
        return f"<Robot with {len(self.joint_names)} joints and {len(self.link_names)} links on {self.link_names[0]!r}>"

    def link_poses(self, q: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
        """The pose `(..., L, 4, 4)` of every link in the base, in the order of `link_names`, for `q` `(..., n)`."""
        return (self._link_poses or self._make_link_poses())(q, out=out)

    def pose(self, q: ArrayLike[Array], link: str, *, out: ArrayLike[Array] | None = None) -> Array:
        """`base_from_link` `(..., 4, 4)` for `q` `(..., n)`. Only that link's chain is computed."""
        kernel = self._poses.get(link) if isinstance(link, str) else None
        return (kernel or self._make_pose(link))(q, out=out)

    def jacobian(self, q: ArrayLike[Array], link: str, *, frame: Frame, out: ArrayLike[Array] | None = None) -> Array:
        """The matrix `(..., 6, n)` that takes the joints' speeds to the link's twist `[v, w]`, as in Pinocchio.

        Args:
            q: `(..., n)`.
            link: One of `link_names`. Only its chain is computed; the other joints' columns are zero.
            frame: "local" gives the velocity of the link's origin in the link's axes, and "world_aligned" in the
                base's. "world" gives that of the link's point which is at the base's origin, in the base's axes.
            out: Where to write the matrix.
        """
        kernel = self._jacobians.get((link, frame)) if isinstance(link, str) and isinstance(frame, str) else None
        return (kernel or self._make_jacobian(link, frame))(q, out=out)

    def _chain(self, method: str, link: str) -> list[Joint]:
        if link not in self.link_names:
            raise ValueError(f"Robot.{method}: link is {link!r}, but it takes one of {', '.join(self.link_names)}")
        return kinematics.chain_to(self._joints, self.link_names.index(link))

    def _fused(self, method: str, formula: Callable[[Symbolic], Symbolic], shape: Dims) -> _Method:
        def of_one_record(q: Symbolic) -> Symbolic:
            return formula(q)

        of_one_record.__name__ = f"Robot.{method}"
        count, padded = len(self.joint_names), tuple(length or 1 for length in shape)
        of_one_record.__annotations__ = {"q": Record((count or 1,)), "return": Record(padded)}
        kernel = fuse(of_one_record)
        return kernel if count else functools.partial(_call_without_joints, kernel, method)

    def _make_link_poses(self) -> _Method:
        shape = (len(self.link_names), 4, 4)
        kernel = self._fused("link_poses", lambda q: kinematics.link_poses(self._joints, q), shape)
        self._link_poses = self._link_poses or kernel
        return self._link_poses

    def _make_pose(self, link: str) -> _Method:
        chain = self._chain("pose", link)
        kernel = self._fused("pose", lambda q: kinematics.last_pose(chain, q), (4, 4))
        return self._poses.setdefault(link, kernel)

    def _make_jacobian(self, link: str, frame: Frame) -> _Method:
        chain, frames = self._chain("jacobian", link), typing.get_args(Frame)
        if frame not in frames:
            raise ValueError(f"Robot.jacobian: frame is {frame!r}, but it takes {' or '.join(map(repr, frames))}")
        kernel = self._fused("jacobian", lambda q: kinematics.jacobian(chain, q, frame), (6, len(self.joint_names)))
        return self._jacobians.setdefault((link, frame), kernel)


def _key_of_kernel(serial: str, method: str, *options: str) -> str:
    kernel = getattr(_robots[serial], f"_make_{method}")(*options)
    return str(kernel._key if _robots[serial].joint_names else kernel.args[0]._key)


def _call_while_compiling(robot: Robot, method: str, q: Values, out: Values, *options: str) -> Values:
    """Dynamo cannot trace the making of a kernel. It runs that for real, and guards on the robot's serial number."""
    kernel = WhileCompiling(_key_of_kernel(robot._serial, method, *options))
    return kernel(q, out=out) if robot.joint_names else _call_without_joints(kernel, method, q, out)


_key_of_kernel._dynamo_marked_constant = True  # type: ignore[attr-defined]
# Dynamo guards on the method's own closure and defaults, so each stand-in must have the same.
for _method, _stand_in in {
    "link_poses": lambda self, q, *, out=None: _call_while_compiling(self, "link_poses", q, out),
    "pose": lambda self, q, link, *, out=None: _call_while_compiling(self, "pose", q, out, link),
    "jacobian": lambda self, q, link, *, frame, out=None: _call_while_compiling(self, "jacobian", q, out, link, frame),
}.items():
    getattr(Robot, _method)._torchdynamo_inline = _stand_in
Robot.__module__ = "smallmat"  # pickles must not name a private module
