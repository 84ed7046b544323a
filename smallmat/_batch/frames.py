"""How a call's addresses, lengths and strides become a frame: the list of integers that a kernel is given."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.dtypes import ITEMSIZE
from .._core.views import View


class StrideWord(NamedTuple):
    operand: int
    axis: int
    word: int


class FrameLayout:
    """A back end lays its frame out by appending words. The Python path and the native entry both fill it in."""

    def __init__(self, units: Sequence[int]) -> None:
        """`units` says for each operand what one element counts for in its strides."""
        self.units = units
        self.template: list[int] = []
        self.addresses: dict[int, int] = {}  # each operand's word
        self.strides: list[StrideWord] = []
        self.products: list[tuple[int, int]] = []  # (label, word): the word is multiplied by the label's length

    def constant(self, *values: int) -> None:
        self.template += map(int, values)

    def address(self, operand: int) -> None:
        self.addresses[operand] = len(self.template)
        self.constant(0)

    def stride(self, operand: int, axis: int | None) -> None:
        if axis is not None:
            self.strides.append(StrideWord(operand, axis, len(self.template)))
        self.constant(0)

    def product(self, labels: Iterable[int | None], factor: int = 1) -> None:
        self.products += [(label, len(self.template)) for label in labels if label is not None]
        self.constant(factor)

    def fill(self, views: Sequence[View], sizes: Sequence[int]) -> list[int]:
        frame = self.template.copy()
        for label, word in self.products:
            frame[word] *= sizes[label]
        for operand, word in self.addresses.items():
            frame[word] = views[operand].address
        for operand, axis, word in self.strides:
            view = views[operand]
            frame[word] = view.strides[axis] * self.units[operand] // ITEMSIZE[view.dtype]
        return frame
