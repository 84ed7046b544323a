"""Small vectors that calls supply themselves, uploaded once and kept, since captured graphs may point to them."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .._dispatch.request import Constant


@functools.cache
def uploaded(device: Any, values: tuple[float, ...] | range, dtype: Any) -> Any:
    with torch.inference_mode(False):  # autograd may have to save it
        return torch.tensor(values, dtype=dtype).to(device)


def on_device(device: Any, constant: Constant) -> Any:
    if constant.values is not None:
        return uploaded(device, constant.values, torch.float32)
    length = max(4096, 1 << constant.length.bit_length())
    return uploaded(device, range(length), torch.int32)[: constant.length]
