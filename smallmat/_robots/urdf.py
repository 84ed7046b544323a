"""Reading the tree of links of a URDF file, with their joints and inertias."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from .._formulas import dynamics, so3
from .._graph.arrays import traced
from .elements import Element, Source, child_of, numbers_of, parse, text_of, title_of
from .stored import PICKLE_FORMAT, Joint, Stored, link_of

MOST_LINKS = 1024
_MOVING, _HELD = ("revolute", "continuous", "prismatic"), ("floating", "planar")


def _direction(element: Element, tag: str, attribute: str, default: str) -> tuple[float, ...]:
    values = numbers_of(element, tag, attribute, default)
    if not any(values):
        raise ValueError(f"{title_of(element)} has a zero <{tag} {attribute}=...>")
    return tuple(x / math.hypot(*values) for x in values)


def _origin(element: Element) -> np.ndarray:
    origin, pose = child_of(element, "origin"), np.eye(4)
    if origin is not None and "quat_xyzw" in origin.attrib:
        if "rpy" in origin.attrib:
            raise ValueError(f"{title_of(element)} has an origin with both rpy and quat_xyzw")
        pose[:3, :3] = so3.from_moderate_quaternion(traced(_direction(element, "origin", "quat_xyzw", "0 0 0 1")))
    else:  # Tracing the formula for Euler angles would take seconds for a large file.
        for plane, angle in zip(([1, 2], [2, 0], [0, 1]), numbers_of(element, "origin", "rpy", "0 0 0")):
            pose[plane] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]] @ pose[plane]
    pose[abs(pose) < 2.5e-16] = 0  # Rounding leaves this much of a quarter turn's zeros, which kernels could skip.
    pose[:3, 3] = numbers_of(element, "origin", "xyz", "0 0 0")
    return pose


def _limits(joint: Element) -> tuple[float, float]:
    """A bound that is left out is 0, as in urdfdom, unless the joint has neither."""
    bounds = (text_of(joint, "limit", x, "") for x in ("lower", "upper"))
    if text_of(joint, ".", "type") == "continuous" or not any(bounds):
        return -math.inf, math.inf
    return numbers_of(joint, "limit", "lower", "0")[0], numbers_of(joint, "limit", "upper", "0")[0]


def _inertia(link: Element | None) -> np.ndarray:
    """The pseudo-inertia in the link's frame. A link with no <inertial> has no mass."""
    inertial = None if link is None else child_of(link, "inertial")
    if inertial is None:
        return np.zeros((4, 4))
    (mass,), pose = numbers_of(inertial, "mass", "value"), _origin(inertial)
    tensor = np.array([[numbers_of(inertial, "inertia", f"i{min(a, b)}{max(a, b)}")[0] for a in "xyz"] for b in "xyz"])
    if min(mass, *tensor.diagonal()) < 0:
        raise ValueError(f"{title_of(inertial)} has a negative {'mass' if mass < 0 else 'moment of inertia'}")
    return pose @ dynamics.pseudo_inertia(mass, tensor) @ pose.T


def _require_distinct(names: Iterable[str], fault: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(fault.format(repr(name)))


class _Description:
    """All of a file's links and joints, checked to form one tree."""

    def __init__(self, root: Element) -> None:
        links, joints = root.findall("link"), root.findall("joint")
        if max(len(links), len(joints) + 1) > MOST_LINKS:
            raise ValueError(f"it has more than {MOST_LINKS} links")
        names = [text_of(joint, ".", "name") for joint in joints]
        ends = [(text_of(joint, "parent", "link"), text_of(joint, "child", "link")) for joint in joints]
        self.links = [text_of(link, ".", "name") for link in links] or list(dict.fromkeys(x for e in ends for x in e))
        if not self.links:
            raise ValueError("it has no <link>")
        _require_distinct(self.links, "two links are named {}")
        _require_distinct(names, "two joints are named {}")
        _require_distinct((child for _, child in ends), "link {} is the child of two joints, which closes a cycle")

        self.elements, self.joints = dict(zip(self.links, links)), dict(zip(names, joints))
        self.parent = {child: parent for parent, child in ends}
        self.carrier = {child: name for name, (_, child) in zip(names, ends)}
        self.children, known = defaultdict(list), set(self.links)
        for name, (parent, child) in zip(names, ends):
            self.children[parent].append(child)
            for link in (parent, child):
                if link not in known:
                    raise ValueError(f"joint {name!r} names the unknown link {link!r}")
            if self.type_of(name) not in (kinds := (*_MOVING, "fixed", *_HELD)):
                raise ValueError(f"joint {name!r} has type {self.type_of(name)!r}, not one of {', '.join(kinds)}")

        roots = [link for link in self.links if link not in self.parent]
        if stray := set(self.links).difference(*map(self.below, roots)):
            raise ValueError(f"its joints form a cycle above link {min(stray)!r}")
        if len(roots) > 1:
            raise ValueError(f"no joint connects the links {roots[0]!r} and {roots[1]!r}, but it takes one tree")
        self.root = roots[0]

    def type_of(self, joint: str) -> str:
        return text_of(self.joints[joint], ".", "type")

    def below(self, base: str) -> list[str]:
        """The base and the links below it, depth first, with siblings in file order."""
        found, pending = [], [base]
        while pending:
            found.append(pending.pop())
            pending.extend(reversed(self.children[found[-1]]))
        return found

    def chain(self, base: str, tip: str) -> list[str]:
        found = [tip]
        while found[-1] != base:
            if found[-1] == self.root:
                raise ValueError(f"tip {tip!r} is not below base {base!r}")
            found.append(self.parent[found[-1]])
        return found[::-1]

    def drive(self, name: str) -> tuple[str | None, float, float]:
        """The joint that moves by itself and drives this one, if any does, with the multiplier and offset."""
        multiplier, offset, seen = 1.0, 0.0, set()
        while self.type_of(name) in _MOVING:
            joint = self.joints[name]
            if child_of(joint, "mimic") is None:
                return name, multiplier, offset
            seen.add(name)
            offset += multiplier * numbers_of(joint, "mimic", "offset", "0")[0]
            multiplier *= numbers_of(joint, "mimic", "multiplier", "1")[0]
            name = text_of(joint, "mimic", "joint")
            if name not in self.joints:
                raise ValueError(f"{title_of(joint)} mimics the unknown joint {name!r}")
            if name in seen:
                raise ValueError(f"joint {name!r} mimics itself, through a cycle")
        return None, multiplier, offset

    def joint(self, link: str, parent: int, free: list[str]) -> Joint:
        """The joint that carries a link. Unless one of those that are `free` drives it, it stands still."""
        name = self.carrier[link]
        element, kind, (leader, multiplier, offset) = self.joints[name], self.type_of(name), self.drive(name)
        axis = _direction(element, "axis", "xyz", "1 0 0") if kind in _MOVING else (0.0, 0.0, 0.0)
        source = free.index(leader) if leader in free else None
        return (parent, _origin(element)[:3].tolist(), axis, kind == "prismatic", source, multiplier, offset)

    def inertias(self, links: list[str]) -> list[list[list[float]]]:
        """Each link's own inertia, together with that of all which was cut off from it."""
        everything = self.below(links[0])
        totals = {link: _inertia(self.elements.get(link)) for link in everything}
        for link in reversed(everything):
            if link not in links:
                pose = link_of(self.joint(link, 0, [])).origin
                totals[self.parent[link]] += pose @ totals[link] @ pose.T
        return [totals[link].tolist() for link in links]

    def stored(self, links: list[str]) -> Stored:
        names = [self.carrier[link] for link in links[1:]]
        leaders = [self.drive(name)[0] for name in names]
        # A leader that is not among these joints takes the place of its first follower.
        free = list(
            dict.fromkeys(x for name, x in zip(names, leaders) if x is not None and (x == name or x not in names))
        )
        joints = [self.joint(link, links.index(self.parent[link]), free) for link in links[1:]]
        limits = [_limits(self.joints[name]) for name in free]
        try:
            inertias, fault = self.inertias(links), None
        except ValueError as error:
            inertias, fault = [], f"its URDF file gives no inertias, since {error}"
        return Stored(
            format=PICKLE_FORMAT,
            link_names=links,
            joint_names=free,
            lower=[low for low, _ in limits],
            upper=[high for _, high in limits],
            joints=joints,
            inertias=inertias,
            fault=fault,
        )


def read(source: Source, base: str | None, tip: str | None) -> tuple[Stored, list[str]]:
    """The robot, and the names of its floating and planar joints. Errors leave the file's name to the caller."""
    description = _Description(parse(source))
    for name, link in (("base", base), ("tip", tip)):
        if link is not None and link not in description.links:
            raise ValueError(f"{name} is {link!r}, but its links are {', '.join(description.links)}")
    base = description.root if base is None else base
    links = description.below(base) if tip is None else description.chain(base, tip)
    carriers = [description.carrier[link] for link in links[1:]]
    return description.stored(links), [name for name in carriers if description.type_of(name) in _HELD]
