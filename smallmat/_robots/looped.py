"""Kinematics of a robot that is too large to write out as one kernel. Kernels that all robots share loop over it."""

import operator
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from .._core.records import Pose, Scalar, Twist, Vec3
from .._core.take import Take, shape_of
from .._dispatch.arguments import read
from .._dispatch.batch_rules import AlongAxis, Joints
from .._dispatch.errors import ArgumentError, ArgumentTypeError, named
from .._dispatch.public import Public, exposes, kernel
from .._dispatch.shapes import split
from .._formulas import kinematics, se3
from .._formulas.kinematics import Frame, Link
from .._frontends.table import beside, call_while_compiling
from .kernels import record_of_joints, record_of_origins


@exposes(kinematics.moved_link, Joints(se3.compose))
def _link_poses(
    origins: object, axes: object, q: object, parents: object = None, prismatic: object = None, *, out: object = None
) -> np.ndarray:
    raise NotImplementedError  # Only the signature is used.


@kernel()
def _twist(pose: Pose, axis: Vec3, slides: Scalar, tip: Pose, frame: Frame) -> Twist:
    return kinematics.twist_of_joint(pose, axis, slides, tip, frame)


@kernel(AlongAxis(operator.add))
def _running_sums(twist: Twist, axis: object = -2, parents: object = None) -> Twist:
    return twist


@kernel()
def _copy(x: Scalar) -> Scalar:
    return x


@kernel()
def _product(a: Scalar, b: Scalar) -> Scalar:
    return a * b


def _as_given(array: object, given: object) -> object:
    """What was given as a list stays one, so that it still takes the dtype of the arrays beside it."""
    if isinstance(given, (list, tuple)) and isinstance(array, np.ndarray) and array.dtype != object:
        return array.tolist()
    return array


def _picked(array: np.ndarray, positions: list[int], axis: int) -> np.ndarray:
    """The elements at these positions, along an axis that is counted from the end."""
    index: tuple[EllipsisType | list[int] | slice, ...] = (..., beside(positions, array), *[slice(None)] * (-1 - axis))
    picked = array[index]
    return picked.rechunk({axis: -1}) if hasattr(picked, "rechunk") else picked  # A scan takes one chunk of Dask's.


class Looped(Public):
    """It is called as a kernel of `kernels.of_kinematics` is. Its constants are lists, which suit any kind of array."""

    def __init__(
        self, name: str, key: str, links: Sequence[Link], count: int, wanted: Sequence[int], frame: Frame | None
    ) -> None:
        super().__init__(f"{name}:looped:{key}")
        self.__name__, self._frame = name, frame
        self._records = {"q": record_of_joints(count), "origins": record_of_origins(len(links))}
        self._kept = kinematics.with_ancestors(links, wanted)
        self._wanted, part = [self._kept.index(k) for k in wanted], kinematics.only(links, self._kept)
        self._origins, self._axes = [link.origin.tolist() for link in part], [list(link.axis) for link in part]
        self._tree = tuple(link.parent for link in part), tuple(link.slides for link in part)
        self._rates = [[link.multiplier * x for x in link.axis] for link in part]

        # The twists of the joints that one value of q drives add up along a chain, whose last link holds the column.
        last: dict[int | None, int] = {}
        self._earlier = []
        for k, link in enumerate(part):
            self._earlier.append(-1 if link.source is None else last.get(link.source, -1))
            last[link.source] = k
        self._columns = [last.get(source, 0) for source in range(count)]  # The base's twist is zero.
        self._sources, self._multipliers = [link.source or 0 for link in part], [link.multiplier for link in part]
        self._kernels = [_copy, _product, _link_poses, *([_twist, _running_sums] if frame else [])]

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return self._python_path(*args, **kwargs)

    __call__._torchdynamo_inline = call_while_compiling  # type: ignore[attr-defined]

    def _checked(self, name: str, given: object) -> np.ndarray:
        """An argument as an array that can be indexed, whatever form it came in."""
        try:
            argument = None if type(given) is Take else read(name, given)
            split(name, self._records[name], argument.shape if argument else shape_of(given), (), {})
        except (ArgumentError, ArgumentTypeError) as error:
            raise named(self.__name__, error) from None
        return argument.value if argument else _copy(given)

    def _python_path(self, /, *args: object, **kwargs: object) -> object:
        (q, origins), out = args, kwargs.get("out")
        positions = _product(_picked(self._checked("q", q), self._sources, -1), self._multipliers)
        part = self._origins if origins is None else _picked(self._checked("origins", origins), self._kept, -3)
        arguments = _as_given(part, origins), self._axes, _as_given(positions, q), *self._tree
        if self.__name__ == "Robot.link_poses" and self._wanted == list(range(len(self._kept))):
            return _link_poses(*arguments, out=out)
        poses = _link_poses(*arguments)
        if self._frame is None:
            is_one = self.__name__ == "Robot.pose"
            return _copy(poses[..., -1, :, :] if is_one else _picked(poses, self._wanted, -3), out=out)
        twists = _twist(poses, self._rates, self._tree[1], poses[..., -1:, :, :], self._frame)
        return _copy(_picked(_running_sums(twists, -2, self._earlier), self._columns, -2).swapaxes(-1, -2), out=out)
