"""Splitting a shape into batch and record, and broadcasting batches. Sizes may be torch's symbolic integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.records import Dims, Pattern, Record
from .errors import ArgumentError

Symbols = dict[str, tuple[int, str]]  # each one's length, and the argument that set it


class Split(NamedTuple):
    name: str
    shape: Dims
    batch: Dims
    record: Dims

    def with_none(self, count: int) -> str:
        """The code that appends batch axes."""
        return f"{self.name}[{', '.join([':'] * len(self.batch) + ['None'] * count)}]"


def split(name: str, record: Record, shape: Dims, lead: Pattern, symbols: Symbols, is_batch: bool = False) -> Split:
    """`lead` names the batch axes that the argument must have."""
    if shape in record.whole and not is_batch:
        return Split(name, shape, (), tuple(map(int, shape)))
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
                        f"{record.mismatch_hint and '; '}{record.mismatch_hint}"
                    )
            return Split(name, shape, shape[:cut], found)
    raise ArgumentError(
        f"{name} has shape {shape}, but it takes {record.describe(lead)}{record.hint and '; '}{record.hint}"
    )


def broadcast(splits: Sequence[Split], batches: Sequence[Dims] | None = None, hint: str = "") -> Dims:
    """NumPy's rule."""
    batches = [part.batch for part in splits] if batches is None else batches
    result = [1] * max(map(len, batches))
    for batch in batches:
        for axis, size in enumerate(batch, len(result) - len(batch)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                listed = " and ".join(
                    f"{s.name} has shape {s.shape} with batch axes {s.batch}" for s in splits if s.batch
                )
                raise ArgumentError(f"{listed}, but it takes batch axes that broadcast{hint}")
    return tuple(result)
