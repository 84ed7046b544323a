"""A robot's method that cloudpickle stored under 0.2.0 names this module."""

from .._robots.robot import Robot

__all__ = ["Robot"]
