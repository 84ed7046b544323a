"""Robust losses, as GTSAM defines them. Each gives rho(e) and its weight rho'(e) / e, from e squared and a scale."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from .._graph.arrays import Symbolic, where

Loss = Literal["huber", "cauchy", "geman_mcclure", "tukey"]


def _huber(squared: Symbolic, k: Symbolic) -> tuple[Symbolic, Symbolic]:
    e, is_near = np.sqrt(squared), squared <= k * k
    return where(is_near, squared * 0.5, k * (e - k * 0.5)), where(is_near, 1, k / e)


def _cauchy(squared: Symbolic, k: Symbolic) -> tuple[Symbolic, Symbolic]:
    ratio = squared * (1 / (k * k))
    return np.log1p(ratio) * (k * k * 0.5), 1 / (1 + ratio)


def _geman_mcclure(squared: Symbolic, k: Symbolic) -> tuple[Symbolic, Symbolic]:
    shrink = 1 / (1 + squared * (1 / (k * k)))
    return squared * 0.5 * shrink, shrink * shrink


def _tukey(squared: Symbolic, k: Symbolic) -> tuple[Symbolic, Symbolic]:
    ratio = squared * (1 / (k * k))
    near = squared * (3 + ratio * (ratio - 3))
    return where(ratio <= 1, near, k * k) * (1 / 6), where(ratio <= 1, (1 - ratio) * (1 - ratio), 0)


LOSSES: dict[Loss, Callable[[Symbolic, Symbolic], tuple[Symbolic, Symbolic]]] = {
    "huber": _huber,
    "cauchy": _cauchy,
    "geman_mcclure": _geman_mcclure,
    "tukey": _tukey,
}
