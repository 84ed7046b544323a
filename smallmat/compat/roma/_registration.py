"""The rotation, shift and scale that take one set of points nearest to another, in the plane or in space."""

from typing import Annotated

import numpy as np
from torch import Tensor

from ..._core.records import Record, Scalar
from ..._dispatch.batch_rules import OverPoints
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._formulas import moments
from ..._graph.arrays import OneOrMore, Symbolic, where
from .._errors import drop_in
from ._formulas import nearest_rotation, quaternion

__all__ = [
    "rigid_points_registration",
    "rigid_points_registration_unitquat",
    "rigid_vectors_registration",
    "rigid_vectors_registration_unitquat",
]

_Point = Annotated[Symbolic, Record(("d",), sizes=range(2, 4))]
_Correlation = Annotated[Symbolic, Record((3, 3), (2, 2))]
_Totals = Annotated[Symbolic, Record((7,), (5,))]
_Moments = Annotated[Symbolic, Record((4, 4), (3, 3))]
_OVER_POINTS = OverPoints("x", "y", "weights")


def _rotation_and_scale(correlation: Symbolic, spread: Symbolic) -> tuple[Symbolic, Symbolic]:
    R = nearest_rotation(correlation)
    return R, where(spread <= 0, 1, (R * correlation).sum() / spread)


def _in_form(R: Symbolic, unitquat: bool) -> Symbolic:
    require(len(R) == 3 or not unitquat, "x is planar, but a quaternion takes three dimensions")
    return quaternion(R) if unitquat else R


@kernel(_OVER_POINTS)
def _correlation(x: _Point, y: _Point, weights: Scalar | None) -> tuple[Symbolic, Symbolic]:
    weight, x, y = moments.weighed(weights, x, y)
    return np.outer(y * weight, x), (x * weight) @ x


@kernel()
def _vectors_fit(correlation: _Correlation, spread: Scalar, scaled: bool, unitquat: bool) -> OneOrMore:
    R, scale = _rotation_and_scale(correlation, spread)
    return (_in_form(R, unitquat), scale) if scaled else _in_form(R, unitquat)


@drop_in
def rigid_vectors_registration(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """`R`, or `(R, s)`, such that `s R x` is nearest to `y`, for vectors `(..., N, d)` with weights `(..., N)`."""
    return _vectors_fit(*_correlation(x, y, weights), bool(compute_scaling), False)


@drop_in
def rigid_vectors_registration_unitquat(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """As `rigid_vectors_registration`, with a quaternion for `R`."""
    return _vectors_fit(*_correlation(x, y, weights), bool(compute_scaling), True)


@kernel(_OVER_POINTS)
def _totals(x: _Point, y: _Point, weights: Scalar | None) -> Symbolic:
    return moments.totals(np.concatenate([x, y]), weights)


@kernel(_OVER_POINTS)
def _moments(x: _Point, y: _Point, weights: Scalar | None, totals: _Totals) -> tuple[Symbolic, Symbolic]:
    weight, offsets = moments.weighed(weights, np.concatenate([x, y]) - moments.centre(totals))
    x, y = offsets.reshape(2, -1)
    return moments.products(y, x, weight), (x * weight) @ x


@kernel()
def _points_fit(totals: _Totals, sums: _Moments, spread: Scalar, scaled: bool, unitquat: bool) -> tuple[Symbolic, ...]:
    per_weight = moments.per_weight(sums[-1, -1])
    y, x, covariance = moments.central(sums, per_weight)
    R, scale = _rotation_and_scale(covariance, moments.variance(spread * per_weight, x))
    linear, (x_centre, y_centre) = R * scale if scaled else R, moments.centre(totals).reshape(2, -1)
    fit = _in_form(R, unitquat), (y_centre - linear @ x_centre) + (y - linear @ x)
    return (*fit, scale) if scaled else fit


def _register(x: Tensor, y: Tensor, weights: Tensor | None, scaled: bool, unitquat: bool) -> tuple[Tensor, ...]:
    totals = _totals(x, y, weights).detach()
    return _points_fit(totals, *_moments(x, y, weights, totals), bool(scaled), unitquat)


@drop_in
def rigid_points_registration(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> tuple[Tensor, ...]:
    """`(R, t)`, or `(R, t, s)`, such that `s R x + t` is nearest to `y`, for points `(..., N, d)`."""
    return _register(x, y, weights, compute_scaling, False)


@drop_in
def rigid_points_registration_unitquat(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> tuple[Tensor, ...]:
    """As `rigid_points_registration`, with a quaternion for `R`."""
    return _register(x, y, weights, compute_scaling, True)
