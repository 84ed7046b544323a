"""The types of public signatures. `def f(x: ArrayLike[Array]) -> Array` gives a tensor for a tensor.

Other libraries' arrays are recognised by a method that returns their own type, so none needs to be installed.
"""

from __future__ import annotations

from array import array
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Array = TypeVar("Array", default=np.ndarray)
else:
    from typing import TypeVar

    Array = TypeVar("Array")

_Own = TypeVar("_Own", covariant=True)


class _Tensor(Protocol[_Own]):
    def contiguous(self) -> _Own: ...


class _JaxArray(Protocol[_Own]):
    def block_until_ready(self) -> _Own: ...


class _DaskArray(Protocol[_Own]):
    def compute_chunk_sizes(self) -> _Own: ...


class Taken(Protocol[_Own]):
    """What `take` returns."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def _as_result(self) -> _Own: ...


class _Labelled(Protocol):
    def to_numpy(self) -> object: ...


class _Image(Protocol):
    def tobytes(self) -> bytes: ...

    def getbands(self) -> object: ...


_ReadByNumpy: TypeAlias = np.ndarray | np.generic | float | list[Any] | tuple[Any, ...] | range | memoryview
if TYPE_CHECKING:
    _Buffer: TypeAlias = array[Any]
else:
    _Buffer = array

ArrayLike: TypeAlias = (
    _Tensor[Array] | _JaxArray[Array] | _DaskArray[Array] | Taken[Array] | _ReadByNumpy | _Buffer | _Labelled | _Image
)
