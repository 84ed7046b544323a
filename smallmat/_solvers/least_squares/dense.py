"""The linear solve of separate problems, each of which has one small matrix. It runs wherever their arrays are."""

from typing import Annotated, cast

import numpy as np

from ..._core.records import Record
from ..._dispatch.public import kernel
from ..._formulas.elimination import solve_definite
from ..._graph.arrays import Symbolic, where
from .problem import Problem
from .workspace import Local

MOST_UNROLLED = 16  # A GPU has no kernel for a larger solve, and the libraries' own are quicker than plain operations.


@kernel()
def _damped_solve(
    H: Annotated[Symbolic, Record(("n", "n"))],
    damping: Annotated[Symbolic, Record(("n",))],
    right: Annotated[Symbolic, Record(("n",))],
) -> Symbolic:
    return solve_definite(where(np.eye(len(H), dtype=bool), H + damping, H), right)


class DenseSolver:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def solve(self, blocks: list[Local], damping: Local, right: Local) -> Local:
        problem, size = self._problem, self._problem.size
        H = problem.space.full((*problem.shape, size, size), 0.0)
        for (term, i, j), block in zip(problem.pairs, blocks):
            rows, columns = (problem.spans[term.uses[k].variable] for k in (i, j))
            block = block.reshape(*problem.shape, *block.shape[-2:])
            H[..., rows, columns] += block
            if i != j:
                H[..., columns, rows] += block.swapaxes(-1, -2)
        if size <= MOST_UNROLLED:
            return cast(Local, _damped_solve(H, damping, right))
        # These libraries raise for a whole batch if one matrix is singular, so each is scaled to a unit diagonal,
        # which then gets enough damping to outweigh rounding.
        xp, diagonal = problem.space.xp, list(range(size))
        scale = (H.diagonal(0, -2, -1) + damping) ** -0.5
        H = H * scale[..., None] * scale[..., None, :]
        H[..., diagonal, diagonal] = 1 + size * np.finfo(float).eps * 4
        return cast(Local, xp.linalg.solve(H, (right * scale)[..., None])[..., 0] * scale)
