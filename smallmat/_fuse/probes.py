"""Running the plain function on made-up records, to find what no trace can show.

A trace takes one way through the code, on a short batch of one kind of array. If the plain function fails on the
records, as it may on arbitrary numbers, a probe shows nothing.
"""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .._core.records import Record
from .._graph.session import Arrays
from .batches import Varies
from .captured import Captured
from .definition import CONDITION, Definition, WrongKind, traced_shape
from .paths import is_tensor
from .state import restoring

_LONG_BATCH = 4099  # Code that forms every pair of records needs 134 MB for each such array.
_THREAD = "smallmat-probe"
_DISTINCT = 3  # records
_SCALES = (1000, -1000)  # These reach a clamp or a threshold that small numbers pass by.
_TOLERANCE = 1e-3  # The libraries round differently, and so do their ways with long and short batches.


def _made_up(record: Record, rng: np.random.Generator, dtype: str, scale: float) -> np.ndarray:
    """A square matrix is triangular and ends in 1, so that it passes for a pose, a camera or a covariance."""
    values = rng.uniform(0.1, 0.9, (_DISTINCT, *(shape := traced_shape(record))))
    if record is CONDITION or record.dtype is int:
        return (values < 0.5).astype(bool if record is CONDITION else np.int64)
    values *= scale
    if len(shape) == 2 and shape[0] == shape[1]:
        values = np.triu(values, 1) + np.eye(shape[0])
    return values.astype(dtype)


def _as_numpy(result: object) -> np.ndarray:
    return result.detach().cpu().numpy() if is_tensor(result) else np.asarray(result)  # type: ignore[attr-defined]


def _agree(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    def is_close(a: np.ndarray, b: np.ndarray) -> bool:
        scale = abs(b[np.isfinite(b)].astype(float)).max(initial=1)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)

    return len(found) == len(expected) and all(map(is_close, found, expected))


class _Probes:
    """They use the call's `dtype`, or else whichever other the function takes."""

    def __init__(self, definition: Definition, options: Mapping[str, object], dtype: str) -> None:
        self._definition, self._options = definition, options
        self._dtypes = ("float64", "float32") if dtype == "float64" else ("float32", "float64")
        self._usual = np.arange(_DISTINCT) if definition.batched else 0

    def _results(self, library: str, dtype: str, rows: np.ndarray | int, scale: float = 1) -> list[np.ndarray] | None:
        """For those of the made-up records, or None if it fails."""
        rng, convert = np.random.default_rng(0), sys.modules["torch"].tensor if library == "torch" else lambda x: x
        given = {name: convert(_made_up(x, rng, dtype, scale)[rows]) for name, x in self._definition.records.items()}
        try:
            with np.errstate(all="ignore"):
                return list(map(_as_numpy, self._definition.call(self._definition.f, {**self._options, **given})[1]))
        except Exception:
            return None

    def _first_results(self, library: str) -> tuple[str, list[np.ndarray] | None]:
        run = functools.partial(self._results, library, rows=self._usual)
        return next(((dtype, found) for dtype in self._dtypes if (found := run(dtype))), ("", None))

    def kinds_differ(self, own: str, traced: str, asks_for_kind: bool) -> bool:
        """Whether it runs on the call's own kind of array, but may do something else on the kind that was traced."""
        dtype, expected = self._first_results(own)
        if expected is None:
            return False
        found = self._results(traced, dtype, self._usual)
        if found is None or not _agree(found, expected):
            return True
        if own == "numpy":  # Its own way to convert arrays may do anything to values or dtypes that were not tried.
            return asks_for_kind or [x.dtype for x in found] != [x.dtype for x in expected]
        # NumPy code must take tensors, and often begins by converting them, so only its values can condemn it.
        scaled = ([self._results(kind, "float64", self._usual, scale) for kind in (traced, own)] for scale in _SCALES)
        return any(a and b and not _agree(a, b) for a, b in scaled)

    def length_matters(self, library: str) -> bool:
        """Whether a record's result changes when it is somewhere in a long batch."""
        dtype, short = self._first_results(library)
        if short is None or any(x.shape[:1] != (_DISTINCT,) for x in short):
            return False
        rows = np.random.default_rng(0).integers(_DISTINCT, size=_LONG_BATCH)
        found = self._results(library, dtype, rows)
        return found is None or not _agree(found, [x[rows] for x in short])


def probe(
    definition: Definition, options: Mapping[str, object], captured: Captured, arrays: Arrays, traced: str
) -> None:
    """Raise if a trace on the stand-ins of the library `traced` does not tell the whole story for these `arrays`."""
    is_borrowed = traced != arrays.library and "torch" in sys.modules
    is_nested = threading.current_thread().name.startswith(_THREAD)  # A function may fuse itself when it is run.
    if definition.is_ours or is_nested or not (is_borrowed or definition.batched):
        return
    probes, asks_for_kind = _Probes(definition, options, arrays.dtype), "one kind" in captured.questions
    # A new thread is inside no trace or transform.
    with restoring(captured), warnings.catch_warnings(), ThreadPoolExecutor(1, _THREAD) as pool:
        warnings.simplefilter("ignore")
        if is_borrowed and pool.submit(probes.kinds_differ, arrays.library, traced, asks_for_kind).result():
            raise definition.error(
                WrongKind,
                f"it treats NumPy's arrays and tensors differently, and only its way with those of {traced} can be "
                "traced; convert the arguments before the call",
            )
        if definition.batched and pool.submit(probes.length_matters, traced).result():
            raise definition.error(ValueError, str(Varies()))
