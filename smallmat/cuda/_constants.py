"""Small vectors that calls supply themselves, uploaded once and kept, since captured graphs may point to them."""

from __future__ import annotations

import functools
from typing import Any

import torch


@functools.cache
def uploaded(device: Any, values: tuple[float, ...] | range, dtype: Any) -> Any:
    with torch.inference_mode(False):  # autograd may have to save it
        return torch.tensor(values, dtype=dtype).to(device)


def counting(device: Any, length: int) -> Any:
    """0, 1, ... up to `length`. Few lengths are uploaded, however many are asked for."""
    return uploaded(device, range(max(4096, 1 << length.bit_length())), torch.int32)[:length]
