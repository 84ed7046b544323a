"""Splitting shapes into batch and record, and lining the batch axes up. Sizes may be torch's symbolic integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core.records import Record
from .signature import ArgumentError

Dims = tuple[int, ...]


class Split(NamedTuple):
    name: str
    shape: Dims
    batch: Dims
    record: Dims
    role: str | None = None
    squeeze: tuple[Any, ...] | None = None  # the index that turns OpenCV's row or column into a vector


def split(
    name: str, record: Record, shape: Dims, role: str | None = None, symbols: dict[str, tuple[int, str]] | None = None
) -> Split:
    symbols = {} if symbols is None else symbols
    if shape in record.whole:
        return Split(name, shape, (), tuple(map(int, shape)), role)
    lead = {"image": ("H", "W"), "steps": ("J",)}.get(role or "", ())
    for pattern in record.shapes:
        cut = len(shape) - len(pattern)
        pairs = list(zip(pattern, shape[cut:]))
        if cut >= len(lead) and all(int(n) in record.sizes if isinstance(x, str) else x == n for x, n in pairs):
            found = tuple(int(n) for _, n in pairs)
            for x, n in zip(pattern, found):
                if isinstance(x, str) and symbols.setdefault(x, (n, name))[0] != n:
                    raise ArgumentError(
                        f"{name} has records of shape {found}, but it takes {record.describe().partition(' with')[0]} "
                        f"with {x} = {symbols[x][0]}, as {symbols[x][1]} has"
                    )
            return Split(name, shape, shape[:cut], found, role)
    raise ArgumentError(
        f"{name} has shape {shape}, but it takes {record.describe(lead)}{record.hint and '; '}{record.hint}"
    )


def broadcast(splits: Sequence[Split], batches: Sequence[Dims] | None = None) -> Dims:
    """NumPy's rule."""
    batches = [part.batch for part in splits] if batches is None else batches
    result = [1] * max(map(len, batches))
    for batch in batches:
        for axis, size in enumerate(batch, len(result) - len(batch)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise _Mismatch(splits)
    return tuple(result)


class _Mismatch(ArgumentError):
    def __init__(self, splits: Sequence[Split], hint: str = "") -> None:
        listed = " and ".join(f"{s.name} has shape {s.shape} with batch axes {s.batch}" for s in splits if s.batch)
        super().__init__(f"{listed}, but it takes batch axes that broadcast{hint}")


def _with_none(part: Split, count: int) -> str:
    return f"{part.name}[{', '.join([':'] * len(part.batch) + ['None'] * count)}]"


def align_leading(splits: Sequence[Split]) -> tuple[Dims, list[int]]:
    """The batch shape, and how many axes to append to each argument's, where one argument is the points."""
    points = next(part for part in splits if part.role in ("points", "image"))
    pixels = points.batch[-2:] if points.role == "image" else ()
    batches = [part.batch[: len(part.batch) - len(pixels)] if part is points else part.batch for part in splits]
    most = max(map(len, batches))
    leads = [part is points or len(batch) == most for part, batch in zip(splits, batches)]
    try:
        shape = broadcast(splits, [batch for batch, lead in zip(batches, leads) if lead])
    except _Mismatch:
        other = next(part for part, lead in zip(splits, leads) if lead and part is not points)
        hint = f"; to pair each of {other.name} with all of {points.name}, pass {_with_none(other, 1)}"
        raise _Mismatch(splits, hint) from None
    for part, batch, lead in zip(splits, batches, leads):
        if not lead and any(size != 1 and size != full for size, full in zip(batch, shape)):
            raise ArgumentError(
                f"{part.name} has shape {part.shape}, but its batch axes {batch} must match the leading axes of "
                f"{shape}; for every pair pass {_with_none(part, most - len(batch))}, and to match the last axes "
                f"pass {part.name}[{', '.join(['None'] * (most - len(batch)))}]"
            )
    appended = [
        0 if part is points or not batch else most - len(batch) + len(pixels) for part, batch in zip(splits, batches)
    ]
    return shape + pixels, appended


def require_all_or_no_axes(splits: Sequence[Split]) -> None:
    """The rule of fused functions, under which the leading and the trailing alignment agree."""
    most = max(len(part.batch) for part in splits)
    for part in splits:
        missing = most - len(part.batch)
        if part.batch and missing:
            raise ArgumentError(
                f"{part.name} has shape {part.shape} with {len(part.batch)} batch axes, but it takes none or all "
                f"{most}; pass {_with_none(part, missing)} to match the leading axes, "
                f"or {part.name}[{', '.join(['None'] * missing)}] to match the last"
            )
