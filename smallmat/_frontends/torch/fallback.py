"""A computation as ordinary torch operations: for saved programs, for other devices, and wherever all else fails."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..._arrays import evaluation
from ..._arrays.library import Arrays, Library, common_rules
from ..._batch.computation import Computation
from ..._core.dtypes import working
from ..._graph.opcodes import Opcode, Type
from . import private, state
from .state import Operand


def _detached(x: torch.Tensor) -> torch.Tensor:
    """`is_grads_batched` has no rule for `detach`."""
    if not (private.has("kernels") and private.is_legacy_batched(x)):
        return x.detach()
    with torch.no_grad():
        return x.clone()


def _select(test: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """ONNX Runtime cannot choose between booleans."""
    return (test & a) | (~test & b) if a.dtype == torch.bool else torch.where(test, a, b)


def _sign(x: torch.Tensor) -> torch.Tensor:
    """-1 or 1, even for a zero. ONNX has no way to read the sign bit."""
    x = _detached(x)
    return 1 - 2 * ((x < 0) | (1 / x < 0)).to(x.dtype)


def _atan2(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """With derivative 0 at the origin, as in the kernels. torch exports its own with -pi for pi, and 0 for NaN."""
    up, right = _sign(y), _sign(x)
    y, x = up * y, right * x
    is_steep = y > x
    less, more = torch.where(is_steep, x, y), torch.where(is_steep, y, x)
    is_limit = (more == 0) | ((less == more) & (less == math.inf))
    slope = torch.where(is_limit, _detached(less).clamp(max=1), less) / torch.where(is_limit, 1, more)
    angle, quarter = torch.atan(slope), torch.full_like(slope, math.pi / 2)
    angle = torch.where(is_steep, quarter - angle, angle)
    return up * torch.where(right < 0, 2 * quarter - angle, angle)


def _exponent(x: torch.Tensor) -> torch.Tensor:
    """MPS and ONNX have no `frexp`. The logarithm is checked, since it may round across a power of two."""
    guess = torch.floor(torch.log2(x))
    power = 2**guess
    return torch.where(power > x, guess - 1, torch.where(2 * power <= x, guess + 1, guess))


def _are_all_done(done: torch.Tensor) -> bool:
    """Transforms wrap real values, but a loop that is being recorded cannot end early, and so runs to its limit."""
    if not (private.has("kernels") and private.has("transforms")):
        return False
    while private.is_wrapped(done):
        done = private.unwrap(done)
    with private.without_transforms():
        return state.has_values(done) and bool(done.all())


class Torch(Library):
    """This keeps to operators that both MPS and ONNX have.

    `is_grads_batched` has rules for few view operations, so the only ones here are unbind, expand and reshape.
    """

    xp = torch
    rules = common_rules(torch) | {
        Opcode.SELECT: _select,
        Opcode.ATAN2: _atan2,
        Opcode.COPYSIGN: lambda a, b: a.abs() * _sign(b),
        Opcode.FLOOR: lambda x: x.floor() if x.is_floating_point() else x,
        Opcode.QUOTIENT: lambda a, b: (a - torch.fmod(a, b)) // b,  # A truncating division is exported through floats.
        Opcode.SHIFT_LEFT: torch.bitwise_left_shift,
        Opcode.SHIFT_RIGHT: torch.bitwise_right_shift,
        Opcode.STOP: _detached,
        Opcode.POW2: lambda x: 2 ** _detached(x),
        Opcode.EXPONENT: lambda x: _exponent(_detached(x)),
        Opcode.GATE: lambda live, x: torch.where(live, x, 1),
        Opcode.FLAT: lambda x: x**3.5,
    }

    def __init__(self, like: torch.Tensor, is_differentiated: bool = False) -> None:
        self._like, self.is_differentiated = like, is_differentiated

    def _dtype(self, name: str) -> torch.dtype:
        return getattr(torch, "float32" if name == "float64" and self._like.is_mps else name)

    def constant(self, value: float | np.ndarray, dtype: str) -> torch.Tensor:
        own = self._dtype(dtype)
        with np.errstate(over="ignore"):
            array = np.array(value, state.dtype_name(own))
        if isinstance(value, np.ndarray):
            return torch.tensor(array, dtype=own, device=self._like.device)
        number = int(array) if dtype == "bool" else array.item()  # `torch.jit.trace` cannot fill with a bool.
        return torch.full((), number, dtype=own, device=self._like.device)

    def cast(self, array: torch.Tensor, dtype: str) -> torch.Tensor:
        return array.to(self._dtype(dtype))

    def arange(self, length: int) -> torch.Tensor:
        return torch.arange(length, device=self._like.device)

    def expand(self, array: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return array.expand(shape)

    def unsqueeze(self, array: torch.Tensor, axis: int) -> torch.Tensor:
        return array.unsqueeze(axis)

    def move_axis(self, array: torch.Tensor, source: int, destination: int) -> torch.Tensor:
        return array.movedim([source], [destination])  # `is_grads_batched` knows no other spelling.

    def unbind(self, array: torch.Tensor, axis: int) -> Sequence[torch.Tensor]:
        return array.unbind(axis)

    def add_at(self, rows: int, positions: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        # The older ONNX exporter makes `index_add` keep only the last value at each position.
        places = positions.reshape(-1, *[1] * (values.ndim - 1)).expand(values.shape)
        return values.new_zeros((rows, *values.shape[1:])).scatter_add(0, places, values)

    def repeat(
        self,
        step: Callable[[torch.Tensor, Arrays], tuple[torch.Tensor, Arrays]],
        done: torch.Tensor,
        values: Arrays,
        limit: int,
    ) -> Arrays:
        for _ in range(limit):
            done, values = step(done, values)
            if _are_all_done(done):
                break
        return values

    def length_of(self, array: torch.Tensor, axis: int) -> tuple[torch.Tensor, int]:
        length = int(array.shape[axis])
        if torch.jit.is_tracing():  # a replay at another length must fail
            array = array.unflatten(axis, (1, length)).squeeze(axis)
        return array, length


def as_tensors(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    """Numbers and NumPy arrays as tensors beside the others. Scalars, which may be time stamps, keep their digits."""
    library = Torch(state.first_tensor(operands))

    def as_tensor(k: int, value: np.ndarray | float) -> torch.Tensor:
        is_rounded = computation.records[k] and computation.routine.types[k] is Type.REAL
        exact = "int64" if np.asarray(value).dtype.kind in "iu" else "float64"
        return library.constant(value, working(dtype) if is_rounded else exact)

    return [x if isinstance(x, torch.Tensor) else as_tensor(k, x) for k, x in enumerate(operands)]


def run(
    computation: Computation,
    operands: Sequence[Operand],
    dtype: str,
    out: torch.Tensor | None = None,
    is_differentiated: bool = True,
) -> list[torch.Tensor]:
    """Below autograd it is not differentiated, since a gradient is then a computation of its own."""
    state.check_zeros_once(computation, operands)
    tensors = as_tensors(computation, operands, dtype)

    def evaluate(own: Computation, inputs: Sequence[torch.Tensor]) -> Arrays:
        return evaluation.run(Torch(tensors[0], is_differentiated), own, dtype, inputs)

    found = evaluate(computation, tensors) if tensors[0].is_cpu else computation.run_leniently(evaluate, tensors)
    return list(found) if out is None else [out.copy_(found[0])]
