"""The kernels and annotations that more than one peer needs."""

from typing import Annotated, TypeAlias

import torch

from .._core.records import Record, Vec3
from .._dispatch.public import kernel
from .._formulas import so3
from .._graph.arrays import Symbolic
from ._formulas import wxyz

Device: TypeAlias = str | torch.device | None
Vector = Annotated[Symbolic, Record(("n",))]
Square = Annotated[Symbolic, Record(("n", "n"))]


@kernel()
def exp_matrix(rotvec: Vec3) -> Symbolic:
    return so3.exp(rotvec)


@kernel()
def exp_wxyz(axis_angle: Vec3) -> Symbolic:
    return wxyz(so3.exp_quaternion(axis_angle))
