"""The coordinates in which Jacobians are taken: a Lie group's under the right perturbation, or else the elements."""

from __future__ import annotations

import numpy as np

from .._core.records import Record
from .._graph.arrays import plain, traced
from .._graph.nodes import Node

Direction = dict[int, Node]
"""A sparse array of a record's shape: the elements that are not zero, by their position in row order."""


def _sparse(array: object) -> Direction:
    return {e: x for e, x in enumerate(plain(traced(array)).flat) if not x.equals(0)}


def _planar(x: np.ndarray) -> list[Direction]:
    cosine, sine = np.cos(x[2]), np.sin(x[2])
    return [_sparse([cosine, sine, 0]), _sparse([-sine, cosine, 0]), _sparse([0, 0, 1])]


def _spatial(x: np.ndarray, scaled: bool) -> list[Direction]:
    """`x @ generator`, for the translations, the turns and the scaling."""
    width = x.shape[1]

    def moved(source: int, target: int, sign: int = 1) -> Direction:
        return {row * width + target: sign * x[row, source] for row in range(3)}

    slides = [moved(k, 3) for k in range(3)] if width == 4 else []
    turns = [moved(j, i) | moved(i, j, -1) for i, j in ((1, 2), (2, 0), (0, 1))]
    return slides + turns + ([moved(0, 0) | moved(1, 1) | moved(2, 2)] if scaled else [])


def tangents(x: np.ndarray, record: Record | None) -> list[Direction]:
    """How the record `x` moves along each coordinate."""
    if record is not None and record.group == "se2":
        return _planar(x)
    if record is not None and (record.rigid or record.group == "sim3"):
        return _spatial(x, record.group == "sim3")
    return [{e: traced(1)} for e in range(x.size)]


def cotangents(y: np.ndarray, record: Record | None) -> list[Direction]:
    """What reads each coordinate off a change in `y`: the tangents, which are orthogonal, over their squared norms."""
    directions = tangents(y, record)
    if record is None or not (record.rigid or record.group == "sim3"):
        return directions
    per_column = 1 if record.rigid else 3 / sum(x * x for x in y[:3, :3].flat)
    return [{e: x * (per_column * (3 / len(d))) for e, x in d.items()} for d in directions]
