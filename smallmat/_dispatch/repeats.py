"""Where there is no native entry, the Python path remembers the simplest calls by their exact shapes and strides."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .request import Repeat

_MOST_REPEATS = 64
_SIMPLE = (float, str, bool, type(None))


def exact_form(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable | None:
    """All that matters about a call of NumPy arrays, floats and simple options, or None for any other."""
    form: list[object] = [*kwargs]
    for value in (*args, *kwargs.values()):
        kind = type(value)
        if kind is np.ndarray:
            form.append((value.shape, value.strides, value.dtype))
        elif kind in _SIMPLE:
            form.append(kind if kind is float else (kind, value))
        else:
            return None
    return tuple(form)


class Repeats(dict[Hashable, Repeat]):
    def remember(self, form: Hashable, repeat: Repeat) -> None:
        if len(self) >= _MOST_REPEATS:
            self.clear()
        self[form] = repeat
