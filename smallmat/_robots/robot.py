"""A robot that is read from URDF. Each of its methods runs a kernel that is made for it at the first call."""

import functools
import hashlib
import itertools
import os
import typing
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import IO, NoReturn, Protocol, TypeAlias, cast

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._dispatch.public import Public
from .._formulas.kinematics import Frame, Link
from .._transforms.derived import WhileCompiling
from . import kernels
from .looped import Looped
from .stored import Stored, link_of, upgraded

_Choice: TypeAlias = tuple[str, object, object, bool]
"""What picks a kernel: the method, its link or links, its frame, and whether it is given origins."""


class _Call(Protocol):
    def __call__(self, q: ArrayLike[Array], /, *more: object, out: object = None) -> Array: ...


_robots: "weakref.WeakValueDictionary[str, Robot]" = weakref.WeakValueDictionary()
_serials = itertools.count()


def _read_only(values: Sequence[float] | Sequence[np.ndarray]) -> np.ndarray:
    array = np.array(values, float)
    array.flags.writeable = False
    return array


def _call_without_joints(
    kernel: _Call, method: str, q: np.ndarray, origins: object, out: np.ndarray | None
) -> np.ndarray:
    """This serves a rig of fixed joints. No record may be empty, so its kernels take one joint that moves nothing."""
    q = q if hasattr(q, "shape") else np.asarray(q)
    if q.shape[-1:] != (0,):
        raise ValueError(f"Robot.{method}: q has shape {tuple(q.shape)}, but it takes (..., 0), since no joint moves")
    if method != "jacobian":
        return kernel(q.sum(-1, keepdims=True), origins, out=out)
    empty = kernel(q.sum(-1, keepdims=True), origins)[..., :0]
    if out is not None and out.shape != empty.shape:
        raise ValueError(f"Robot.jacobian: out has shape {tuple(out.shape)}, but it takes {tuple(empty.shape)}")
    return empty if out is None else out


class Robot:
    """The kinematics and dynamics of a tree of links. Make one, of up to 1,024 links, with `Robot.from_urdf`.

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
            tip: Keep only the chain from `base` to this link. What is cut off still adds its mass, held at `q = 0`.
        """
        from .urdf import read  # The XML parser takes a while to import.

        if isinstance(path, str) and path.lstrip().startswith("<"):
            raise ValueError("Robot.from_urdf: path is XML, but it takes a file; pass io.StringIO(text)")
        what = f"Robot.from_urdf: {getattr(path, 'name', 'the file') if hasattr(path, 'read') else path}"
        try:
            stored, held = read(path, base, tip)
        except ValueError as error:
            raise ValueError(f"{what}: {error}") from None
        if held:
            warnings.warn(f"{what}: floating and planar joints are held at zero: {', '.join(held)}", stacklevel=2)
        robot = cls.__new__(cls)
        robot.__setstate__(stored)
        return robot

    def __getstate__(self) -> Stored:
        return self._stored

    def __setstate__(self, stored: Stored) -> None:
        self._stored = stored = upgraded(stored)
        self._links = [Link(-1, np.eye(4)), *map(link_of, stored["joints"])]
        self.link_names, self.joint_names = tuple(stored["link_names"]), tuple(stored["joint_names"])
        self.lower, self.upper = _read_only(stored["lower"]), _read_only(stored["upper"])
        self._origins = _read_only([link.origin for link in self._links])
        self._serial = str(next(_serials))
        _robots[self._serial] = self
        self._kernels: dict[_Choice, Public] = {}
        self._calls: dict[_Choice, _Call] = {}
        self._poses: dict[object, _Call] = {}  # A single pose is so quick that building its `_Choice` would show.

    @property
    def origins(self) -> np.ndarray:
        """`(L, 4, 4)`: each link's pose in its parent at `q = 0`. The first, the base's, is the identity.

        They cannot be changed. To use others, pass them to a method as `origins=`.
        """
        return self._origins

    def __repr__(self) -> str:
        return f"<Robot with {len(self.joint_names)} joints and {len(self.link_names)} links on {self.link_names[0]!r}>"

    def link_poses(
        self,
        q: ArrayLike[Array],
        links: Sequence[str] | None = None,
        *,
        origins: ArrayLike[Array] | None = None,
        out: ArrayLike[Array] | None = None,
    ) -> Array:
        """The poses `(..., L, 4, 4)` of links in the base.

        Args:
            q: `(..., n)`.
            links: The names of the links, in any order. Only their chains are computed. The default is `link_names`.
            origins: `(..., len(link_names), 4, 4)`, to use in place of the robot's own `origins`. They have gradients,
                and the first of them places the base.
            out: Where to write the poses.
        """
        names = tuple(links) if isinstance(links, list) else links
        return self._kernel(("link_poses", names, None, origins is not None))(q, origins, out=out)

    def pose(
        self,
        q: ArrayLike[Array],
        link: str,
        *,
        origins: ArrayLike[Array] | None = None,
        out: ArrayLike[Array] | None = None,
    ) -> Array:
        """`base_from_link` `(..., 4, 4)` for `q` `(..., n)`. The other arguments are as for `link_poses`."""
        known = self._poses.get(link) if origins is None and isinstance(link, str) else None
        return (known or self._kernel(("pose", link, None, origins is not None)))(q, origins, out=out)

    def jacobian(
        self,
        q: ArrayLike[Array],
        link: str,
        *,
        frame: Frame,
        origins: ArrayLike[Array] | None = None,
        out: ArrayLike[Array] | None = None,
    ) -> Array:
        """The matrix `(..., 6, n)` that takes the joints' speeds to the link's twist `[v, w]`, as in Pinocchio.

        Args:
            q: `(..., n)`.
            link: One of `link_names`. Only its chain is computed; the other joints' columns are zero.
            frame: "local" gives the velocity of the link's origin in the link's axes, and "world_aligned" in the
                base's. "world" gives that of the link's point which is at the base's origin, in the base's axes.
            origins: As for `link_poses`.
            out: Where to write the matrix.
        """
        return self._kernel(("jacobian", link, frame, origins is not None))(q, origins, out=out)

    def inverse_dynamics(
        self,
        q: ArrayLike[Array],
        v: ArrayLike[Array],
        a: ArrayLike[Array],
        *,
        gravity: ArrayLike[Array] = (0, 0, -9.81),
        out: ArrayLike[Array] | None = None,
    ) -> Array:
        """The torques `(..., n)`, or forces for joints that slide, which give the joints the accelerations `a`.

        The base is fixed, and there is no friction or damping. The robot may have up to 40 moving joints.

        Args:
            q: `(..., n)`, the joints' positions.
            v: `(..., n)`, their speeds.
            a: `(..., n)`, their accelerations.
            gravity: `(..., 3)`, in the base's axes.
            out: Where to write the torques.
        """
        return self._kernel(("inverse_dynamics", None, None, False))(q, v, a, gravity, out=out)

    def forward_dynamics(
        self,
        q: ArrayLike[Array],
        v: ArrayLike[Array],
        tau: ArrayLike[Array],
        *,
        gravity: ArrayLike[Array] = (0, 0, -9.81),
        out: ArrayLike[Array] | None = None,
    ) -> Array:
        """The accelerations `(..., n)` that the torques `tau` give. It undoes `inverse_dynamics`.

        A joint that moves no mass is a `ValueError`. The limits on the robot's size are those of `mass_matrix`.
        """
        return self._kernel(("forward_dynamics", None, None, False))(q, v, tau, gravity, out=out)

    def mass_matrix(self, q: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
        """The exactly symmetric matrix M `(..., n, n)` for which the kinetic energy is `v @ M @ v / 2`.

        The robot may have up to 40 moving joints, among which are up to 160 pairs where one carries the other.
        """
        return self._kernel(("mass_matrix", None, None, False))(q, out=out)

    def _kernel(self, choice: _Choice) -> _Call:
        try:
            return self._calls[choice]
        except (KeyError, TypeError):
            pass
        try:
            made = self._new_kernel(choice)
        except ValueError as error:
            raise ValueError(f"Robot.{choice[0]}: {error}") from None
        call = self._calls[choice] = self._padded(self._kernels.setdefault(choice, made), choice)
        if choice[0] == "pose" and not choice[3]:
            self._poses[choice[1]] = call
        return call

    def _padded(self, kernel: Public | WhileCompiling, choice: _Choice) -> _Call:
        call = cast(_Call, kernel)
        return call if self.joint_names else cast(_Call, functools.partial(_call_without_joints, call, choice[0]))

    def _numbers_of(self, method: str, links: object) -> list[int]:
        if method != "link_poses":
            names, title = [links], "link is"
        elif links is None or (isinstance(links, tuple) and links):
            names, title = list(links or self.link_names), "links holds"
        else:
            raise ValueError(f"links is {links!r}, but it takes a list of one or more names")
        for name in names:
            if not isinstance(name, str) or name not in self.link_names:
                raise ValueError(f"{title} {name!r}, but it takes one of {', '.join(self.link_names)}")
        return list(map(self.link_names.index, names))

    def _new_kernel(self, choice: _Choice) -> Public:
        (method, links, frame, has_origins), frames = choice, typing.get_args(Frame)
        key = hashlib.sha256(repr((self._stored, choice)).encode()).hexdigest()[:24]
        if method in ("inverse_dynamics", "forward_dynamics", "mass_matrix"):
            if self._stored["fault"]:
                raise ValueError(self._stored["fault"])
            return kernels.of_dynamics(method, key, self._links, np.array(self._stored["inertias"]), self.joint_names)
        wanted = self._numbers_of(method, links)
        if method == "jacobian" and frame not in frames:
            raise ValueError(f"frame is {frame!r}, but it takes {' or '.join(map(repr, frames))}")
        definition = f"Robot.{method}", key, self._links, len(self.joint_names) or 1, wanted, cast(Frame | None, frame)
        return kernels.of_kinematics(*definition, has_origins) or Looped(*definition)


def kernels_of(robot: Robot, method: str, given: Mapping[str, object]) -> list[Public]:
    """All that a method can run without `origins`, for every link and frame but for those that are `given`."""
    links: Sequence[object] = [given.get("links")] if method == "link_poses" else [None]
    if method in ("pose", "jacobian"):
        links = [given["link"]] if "link" in given else robot.link_names
    frames: Sequence[object] = [None]
    if method == "jacobian":
        frames = [given["frame"]] if "frame" in given else typing.get_args(Frame)
    made = [
        _kept(robot, (method, tuple(link) if isinstance(link, list) else link, frame, False))
        for link, frame in itertools.product(links, frames)
    ]
    return list(dict.fromkeys(part for kernel in made for part in getattr(kernel, "_kernels", [kernel])))


def _kept(robot: Robot, choice: _Choice) -> Public:
    robot._kernel(choice)
    return robot._kernels[choice]


def _key_of_kernel(serial: str, choice: _Choice) -> str:
    return _kept(_robots[serial], choice)._key


def _kernel_while_compiling(self: Robot, choice: _Choice) -> _Call:
    """Dynamo cannot trace the making of a kernel. It runs that for real, and guards on the robot's serial number."""
    return self._padded(WhileCompiling(_key_of_kernel(self._serial, choice)), choice)


def _pose_while_compiling(
    self: Robot, q: np.ndarray, link: str, *, origins: object = None, out: object = None
) -> object:
    return self._kernel(("pose", link, None, origins is not None))(q, origins, out=out)


_key_of_kernel._dynamo_marked_constant = True  # type: ignore[attr-defined]
Robot._kernel._torchdynamo_inline = _kernel_while_compiling  # type: ignore[attr-defined]
Robot.pose._torchdynamo_inline = _pose_while_compiling  # type: ignore[attr-defined]
Robot.__module__ = "smallmat"  # Pickles must not name a private module.
