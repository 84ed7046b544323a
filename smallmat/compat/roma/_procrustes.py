"""From arbitrary numbers, such as a network's output, to rotations.

Derivatives are exact, and leave out the turns that a degenerate matrix does not determine. So `gradient_eps` is not
used, and `method` is only checked.
"""

from typing import Annotated, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from ..._core.records import LONGEST_SIDE, Mat3, Mat4, Record, Scalar
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._formulas import spectral
from ..._formulas.linear import determinant
from ..._formulas.scaling import balance
from ..._graph.arrays import OneOrMore, Symbolic, traced, where
from .._errors import drop_in
from .._formulas import gram_schmidt
from ._formulas import nearest_rotation, quaternion

__all__ = [
    "procrustes",
    "procrustes_naive",
    "special_gramschmidt",
    "special_procrustes",
    "special_procrustes_naive",
    "special_procrustes_unitquat",
    "symmatrix_to_projective_point",
    "symmatrixvec_to_unitquat",
]

_Matrix = Annotated[Symbolic, Record((3, 3), (2, 2))]
_Columns = Annotated[Symbolic, Record((3, "n"), sizes=range(2, LONGEST_SIDE + 1))]
_Triangle = Annotated[Symbolic, Record((10,))]
_Fit: TypeAlias = Tensor | tuple[Tensor, Tensor]
_FLOATS = "M must have a floating-point dtype"
_EIGEN_METHODS = "method must be 'auto', 'eigh' or 'horn'"


class _Regularized(torch.autograd.Function):
    """Returns R. Going back, it adds `weight * (M - R)` to M's gradient, whatever R's is."""

    generate_vmap_rule = True

    @staticmethod
    def forward(R: Tensor, M: Tensor, weight: float) -> Tensor:
        return R.clone()

    @staticmethod
    def setup_context(context: FunctionCtx, inputs: tuple[Tensor, Tensor, float], output: Tensor) -> None:
        R, M, context.weight = inputs
        context.save_for_backward(R, M)

    @staticmethod
    def backward(context: FunctionCtx, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        R, M = context.saved_tensors
        return gradient, context.weight * (M - R), None


class _RegularizedWithTangent(_Regularized):
    """This is a separate class, because `torch.compile` refuses one that has a `jvp`."""

    @staticmethod
    def setup_context(context: FunctionCtx, inputs: tuple[Tensor, Tensor, float], output: Tensor) -> None:
        _Regularized.setup_context(context, inputs, output)
        context.save_for_forward(*inputs[:2])  # vmap's rule needs the same tensors saved both ways

    @staticmethod
    def jvp(context: FunctionCtx, of_R: Tensor, of_M: Tensor, of_weight: None) -> Tensor:
        return of_R.clone()


def _for_autocast(x: Tensor) -> Tensor:
    """Under autocast a network's halves give a float32 result, since no matrix of halves is orthonormal."""
    return x.float() if x.dtype.itemsize == 2 and torch.is_autocast_enabled(x.device.type) else x


@kernel()
def _nearest(M: _Matrix, force_rotation: bool, return_singular_values: bool) -> OneOrMore:
    mirror = traced([1] * (len(M) - 1) + [where(determinant(M * balance(M)[0]) < 0, -1, 1)])
    R = nearest_rotation(M) if force_rotation else nearest_rotation(M * mirror) * mirror
    return (R, spectral.svd(M)[1] * (mirror if force_rotation else 1)) if return_singular_values else R


@drop_in
def procrustes(
    M: Tensor,
    force_rotation: bool = False,
    regularization: float = 0.0,
    gradient_eps: float = 1e-5,
    return_singular_values: bool = False,
    method: str = "auto",
) -> _Fit:
    """The orthonormal matrix, or the rotation, nearest to each 2x2 or 3x3.

    With `return_singular_values` those follow, and the last is negative where a reflection was undone.
    `regularization * (M - R)` is added to the gradient of M.
    """
    require(M.is_floating_point(), _FLOATS)
    if method not in ("auto", "svd"):
        require(method == "horn", "method must be 'auto', 'svd' or 'horn'")
        is_quaternion = force_rotation and M.shape[-1:] == (3,) and not return_singular_values
        require(is_quaternion, "method 'horn' gives only 3x3 rotations, and no singular values")
    fit = _nearest(_for_autocast(M), bool(force_rotation), bool(return_singular_values))
    if not (regularization and M.requires_grad):
        return fit
    regularized = _Regularized if torch.compiler.is_compiling() else _RegularizedWithTangent
    if return_singular_values:
        return regularized.apply(fit[0], M, regularization), fit[1]
    return regularized.apply(fit, M, regularization)


@drop_in
def special_procrustes(
    M: Tensor,
    regularization: float = 0.0,
    gradient_eps: float = 1e-5,
    return_singular_values: bool = False,
    method: str = "auto",
) -> _Fit:
    """`procrustes` with `force_rotation`."""
    return procrustes(M, True, regularization, gradient_eps, return_singular_values, method)


@drop_in
def procrustes_naive(M: Tensor, force_rotation: bool = False, return_singular_values: bool = False) -> _Fit:
    """The same as `procrustes`."""
    return _nearest(M, bool(force_rotation), bool(return_singular_values))


@drop_in
def special_procrustes_naive(M: Tensor, return_singular_values: bool = False) -> _Fit:
    """The same as `special_procrustes`."""
    return _nearest(M, True, bool(return_singular_values))


@kernel()
def _nearest_quaternion(M: Mat3) -> Symbolic:
    return quaternion(nearest_rotation(M))


@drop_in
def special_procrustes_unitquat(M: Tensor, gradient_eps: float = 1e-5) -> Tensor:
    """The quaternion `(..., 4)` of the rotation nearest to each 3x3."""
    require(M.is_floating_point(), _FLOATS)
    return _nearest_quaternion(_for_autocast(M))


@kernel()
def _gram_schmidt(M: _Columns, epsilon: Scalar) -> Symbolic:
    return gram_schmidt(M[:, 0], M[:, 1], epsilon).T


@drop_in
def special_gramschmidt(M: Tensor, epsilon: float = 0) -> Tensor:
    """Rotations `(..., 3, 3)` from the first two columns of `M`. No norm is taken to be less than `epsilon`."""
    return _gram_schmidt(M, epsilon)


@kernel()
def _least_eigenvector(A: Mat4) -> Symbolic:
    return spectral.eigh(A * 0.5 + A.T * 0.5)[1][:, 0]


@drop_in
def symmatrix_to_projective_point(A: Tensor, gradient_eps: float = 1e-5, method: str = "auto") -> Tensor:
    """The unit eigenvector `(..., 4)` of each symmetric 4x4's least eigenvalue. Its largest element is positive."""
    require(method in ("auto", "eigh", "horn"), _EIGEN_METHODS)
    return _least_eigenvector(_for_autocast(A))


@kernel()
def _least_eigenvector_of_triangle(x: _Triangle) -> Symbolic:
    upper = traced(np.zeros((4, 4)))
    upper[np.triu_indices(4)] = x
    return spectral.eigh(upper.T)[1][:, 0]


@drop_in
def symmatrixvec_to_unitquat(x: Tensor, gradient_eps: float = 1e-5, method: str = "auto") -> Tensor:
    """`symmatrix_to_projective_point` of the matrix whose upper triangle, row by row, is `x` `(..., 10)`."""
    require(method in ("auto", "eigh", "horn"), _EIGEN_METHODS)
    return _least_eigenvector_of_triangle(_for_autocast(x))
