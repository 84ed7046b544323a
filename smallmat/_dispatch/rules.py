"""Binding rules: how a function lines up the batch axes of its arguments."""

from collections.abc import Callable

from .._core.records import Values


class Rule:
    roles: dict[str, str] = {}  # noqa: RUF012


class LeadingAxes(Rule):
    def __init__(self, points: str) -> None:
        self.roles = {points: "points", "s": "stamps", "ref": "epoch", "depth": "depths"}


class Image(Rule):
    def __init__(self, image: str) -> None:
        self.roles = {image: "image"}


class AlongAxis(Rule):
    def __init__(self, combine: Callable[[Values, Values], Values]) -> None:
        self.combine = combine


class Joints(Rule):
    def __init__(self, combine: Callable[[Values, Values], Values]) -> None:
        self.combine, self.roles = combine, dict.fromkeys(("origins", "axes", "q"), "steps")
