"""Looking at the first and the last record of an argument for the zeros that its routine expects there."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .computation import Computation


def check_zeros(computation: Computation, record_at: Callable[[int, tuple[int, ...]], np.ndarray | None]) -> None:
    """`record_at(input, index)` gives a record's values, or None if it has none or they cannot be looked at."""
    for zeros in computation.routine.zeros:
        ndim = len(computation.inputs[zeros.operand])
        for end in dict.fromkeys([(0,) * ndim, (-1,) * ndim]):
            record = record_at(zeros.operand, end)
            if record is not None and (complaint := zeros.complaint(record)):
                raise ValueError(f"{computation.name}: {complaint}")
