"""An unknown once its terms have said what it is: its records, the directions in which they move, and their limits."""

import math
from collections.abc import Callable
from typing import Annotated, cast

import numpy as np

from ..._core.records import Dims, Pose2, Record, Shape, Twist, Vec3
from ..._dispatch.public import kernel
from ..._formulas import se2, se3, sim3, so3
from ..._formulas.linear import is_zero
from ..._graph.arrays import Symbolic, where
from .terms import Unknown
from .workspace import Local, Workspace

_Matrix = Annotated[Symbolic, Record((4, 4), (3, 4))]


def _moved(x: Symbolic, moved: Symbolic, step: Symbolic) -> Symbolic:
    """A record that takes no step keeps its bits."""
    return where(is_zero(step), x, moved[: len(x)])


@kernel()
def _move_pose(x: _Matrix, step: Twist) -> Symbolic:
    return _moved(x, se3.compose(x, se3.exp(step)), step)


@kernel()
def _move_similarity(x: _Matrix, step: Annotated[Symbolic, Shape(7)]) -> Symbolic:
    return _moved(x, se3.compose(x, sim3.exp(step)), step)


@kernel()
def _move_rotation(x: Annotated[Symbolic, Shape(3, 3)], step: Vec3) -> Symbolic:
    return _moved(x, x @ so3.exp(step), step)


@kernel()
def _move_planar_pose(x: Pose2, step: Vec3) -> Symbolic:
    return _moved(x, se2.compose(x, se2.exp(step)), step)


_GROUPS: dict[str, tuple[int, Callable[..., Local]]] = {
    "a pose": (6, _move_pose),
    "a similarity": (7, _move_similarity),
    "a rotation": (3, _move_rotation),
    "a planar pose": (3, _move_planar_pose),
}


def meaning_of(annotation: Record, record: Dims) -> str:
    """What a parameter takes an unknown to be. Two parameters agree if this does."""
    if annotation.group:
        return "a planar pose" if annotation.group == "se2" else "a similarity"
    if annotation.rigid:
        return "a rotation" if record == (3, 3) else "a pose"
    return f"an array of shape {record}"


class Variable:
    """Each of its `count` records has `n` directions. Masks and bounds have the shape `(*batch, n)`."""

    def __init__(self, unknown: Unknown, name: str, meaning: str, batch: Dims) -> None:
        self.unknown, self.name, self.meaning, self.batch = unknown, name, meaning, batch
        self.record, self.count = unknown.shape[len(batch) :], math.prod(batch)
        self._move: Callable[..., Local] | None
        self.n, self._move = _GROUPS.get(meaning) or (math.prod(self.record), None)
        self.is_fixed = self._held()[..., None] | self._locked()
        self.start, self.bounds = unknown._values.copy(), None
        if self._move is not None and len(self.record) == 2:
            self._make_rigid()
        if unknown._bounds is not None:
            if self._move is not None:
                raise ValueError(f"least_squares: {name} is {meaning}, so it cannot have lower or upper; see locked")
            self.bounds = [bound.reshape(self.is_fixed.shape) for bound in unknown._bounds]
            start = self.start.reshape(self.is_fixed.shape)
            np.clip(start, *self.bounds, out=start, where=~self.is_fixed)

    def _make_rigid(self) -> None:
        """Steps keep whatever is wrong with a rotation, so a bad one is refused and a rounded one is mended."""
        R = self.start[..., :3, :3]
        gram = R.swapaxes(-1, -2) @ np.ascontiguousarray(R)
        size = np.einsum("...ii", gram)[..., None, None] / 3 if self.meaning == "a similarity" else np.ones((1, 1))
        error = abs(gram - size * np.eye(3)).reshape(*self.batch, 9).max(-1) / np.maximum(size[..., 0, 0], 1e-300)
        is_free = ~self.is_fixed.all(-1)
        is_wrong = is_free & ((error > 0.05) | (np.einsum("...i,...i", R[..., 0], np.cross(R[..., 1], R[..., 2])) <= 0))
        if is_wrong.any():
            place = np.argwhere(is_wrong)[0].tolist() or ""
            raise ValueError(f"least_squares: the start of {self.name}{place} is not {self.meaning}; try the identity")
        if (is_rounded := is_free & (error > 1e-5)).any():
            U, _, Vh = np.linalg.svd(R[is_rounded])
            R[is_rounded] = U @ Vh * np.broadcast_to(size, gram.shape)[is_rounded] ** 0.5

    def _held(self) -> np.ndarray:
        held = self.unknown._held
        if held.dtype == bool and held.shape == self.batch:
            return held
        if held.dtype == bool or (held.size and not self.batch):
            found = f"a mask of shape {held.shape}" if held.dtype == bool else "indices"
            raise ValueError(
                f"least_squares: held of {self.name} is {found}, but its batch has shape {self.batch}; "
                "to fix a part of each record, use locked"
            )
        mask = np.zeros(self.batch, bool)
        if held.size:
            mask[held] = True
        return mask

    def _locked(self) -> np.ndarray:
        locked = self.unknown._locked
        if locked is None:
            return np.zeros(self.n, bool)
        if self._move is None and locked.shape in (self.record, self.unknown.shape):
            return locked.reshape(*locked.shape[: locked.ndim - len(self.record)], self.n)
        if locked.shape not in ((self.n,), (*self.batch, self.n)):
            raise ValueError(
                f"least_squares: locked of {self.name} has shape {locked.shape}, but it takes ({self.n},), with an "
                f"element for each direction in which {self.meaning} moves"
            )
        return locked

    def squared_sizes(self, values: Local, space: Workspace) -> Local:
        """Every direction of a group mixes all the elements of its record."""
        if self._move is None:
            return cast(Local, values * values)
        rows = values.reshape(self.count, math.prod(self.record))
        squares = space.xp.einsum("ki,ki->k", rows, rows)
        return cast(Local, space.xp.broadcast_to(squares[:, None], (self.count, self.n)))

    def moved(self, values: Local, step: Local) -> Local:
        return self._move(values, step) if self._move else cast(Local, values + step.reshape(values.shape))
