"""The debugging mode that `SMALLMAT_CHECK=1` turns on: poses and rotations must be close to rigid."""

from __future__ import annotations

import os

import numpy as np

from .._core.records import Record
from .call import Argument
from .frontends import frontend

ENABLED = os.environ.get("SMALLMAT_CHECK", "") not in ("", "0")
_FAR = 0.02  # above the rounding of bfloat16, and of matrices printed with three digits


def values_of(argument: Argument) -> np.ndarray | None:
    """As float64, unless they are lazy or being traced."""
    return frontend(argument.kind).peek(argument.value)


def check(what: str, record: Record, argument: Argument) -> None:
    values = values_of(argument) if record.rigid or record.check else None
    if values is not None:
        (record.check or _check_rigid)(what, values)


def _check_rigid(what: str, matrices: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        R = matrices[..., :3, :3]
        gram = R.swapaxes(-1, -2) @ R
        scale = np.trace(gram, axis1=-2, axis2=-1) / 3
        skewed = np.abs(gram - np.eye(3)).max((-1, -2)) > _FAR
        uniform = np.abs(gram / scale[..., None, None] - np.eye(3)).max((-1, -2)) <= _FAR
        faults = {}
        if matrices.shape[-2] == 4:
            odd_row = np.abs(matrices[..., 3, :] - (0, 0, 0, 1)).max(-1) > _FAR
            bare_column = np.abs(matrices[..., 3] - (0, 0, 0, 1)).max(-1) <= _FAR
            faults["it looks transposed, with its translation in the last row"] = odd_row & bare_column & ~skewed
            faults["it looks projective; use matmul or transform_homogeneous"] = odd_row
        faults["its rotation is scaled"] = skewed & uniform
        faults["its rotation is sheared, unevenly scaled or has drifted; see orthonormalize"] = skewed
        faults["its rotation is a reflection"] = np.linalg.det(R) < 0
    wrong = np.logical_or.reduce(list(faults.values()))
    if wrong.any():
        index = tuple(map(int, np.argwhere(wrong)[0]))
        cause = next(cause for cause, found in faults.items() if found[index])
        raise ValueError(f"{what}{list(index) if index else ''} is not rigid: {cause}")
