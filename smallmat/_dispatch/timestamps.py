"""Subtracting a reference time before any cast, since nanosecond stamps do not fit a float."""

from __future__ import annotations

import numbers
import sys
from typing import Any

import numpy as np

from .arguments import Argument, Weak, read


def _exact(argument: Argument, original: Any) -> Any:
    """The argument with its integers, if it holds any, as int64, whose differences may be negative."""
    value = argument.value
    if argument.dtype is not None:
        return value
    if argument.kind == "torch":
        return value.long()
    if isinstance(original, list | tuple | numbers.Integral) or type(value).__module__.startswith("jax"):
        value = np.asarray(original)
    if isinstance(value, float) or value.dtype.kind not in "iub":
        return np.asarray(value, np.float64)
    return value.astype(np.int64)


def _is_integer(value: Any) -> bool:
    return "int" in str(value.dtype)


def rebased(name: str, s: Any, ref: Any, points: Any) -> tuple[Any, Any] | None:
    """`(s, ref)` moved by the same amount to near zero, or None where a plain cast loses nothing."""
    if getattr(getattr(s, "dtype", None), "kind", "") == "f" and type(s) is np.ndarray:
        return None
    first, second = read(f"{name}: s", s), read(f"{name}: ref", ref)
    if first.dtype is not None or "traced" in (first.kind, second.kind):
        return None
    s, ref = _exact(first, s), _exact(second, ref)
    if not _is_integer(s) and (second.dtype == "float64" or str(getattr(points, "dtype", "")).endswith("float64")):
        return None

    # Both line up with the leading axes.
    ndim = max(s.ndim, ref.ndim)
    s, ref = (x[(..., *[None] * (ndim - x.ndim))] if 0 < x.ndim < ndim else x for x in (s, ref))
    if s.ndim and ref.ndim and any(a != b and 1 not in (a, b) for a, b in zip(s.shape, ref.shape)):
        raise ValueError(f"{name}: s has shape {first.shape}, but it takes one that lines up with ref's {second.shape}")

    if second.kind == "torch":
        shift = ref.detach().nan_to_num(0, 0, 0).long() if second.dtype else ref
    elif _is_integer(ref):
        shift = ref
    else:
        shift = np.nan_to_num(ref, nan=0, posinf=0, neginf=0)
        shift = shift.astype(np.int64) if _is_integer(s) or second.dtype else shift
    rest = ref - (shift.astype(ref.dtype) if second.kind != "torch" else shift)
    if "torch" in (first.kind, second.kind):
        s, shift = _beside_tensor(s, shift), _beside_tensor(shift, s)
    return _weak(s - shift), rest if second.dtype or second.kind == "torch" else _weak(rest)


def _beside_tensor(value: Any, other: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor):
        return value
    return value.item() if value.ndim == 0 else torch.tensor(np.asarray(value), device=other.device)


def _weak(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, np.float64).view(Weak) if value.ndim else float(value)
    return value
