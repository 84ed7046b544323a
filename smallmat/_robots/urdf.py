"""Reading the kinematic tree of a URDF file."""

from __future__ import annotations

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from .._formulas import euler, so3
from .._formulas.kinematics import Joint
from .._graph.arrays import traced

MOST_BYTES = 16 * 2**20
MOST_LINKS = 1024
_MOVING, _HELD = ("revolute", "continuous", "prismatic"), ("floating", "planar")
_XACRO = "it is an unexpanded xacro file; run xacro on it first"


class Tree(NamedTuple):
    link_names: list[str]
    joints: list[Joint]
    joint_names: list[str]  # these three have an entry for each element of q
    lower: list[float]
    upper: list[float]
    held: list[str]  # the floating and planar joints


def _refuse_entity(name: str, *_: object) -> None:
    raise ValueError(f"it declares the XML entity {name!r}; write its value out")


def _parse(source: str | os.PathLike[str] | IO[str] | IO[bytes]) -> Element:
    """Without namespaces, since ROS accepts Gazebo's tags with prefixes that are never declared."""
    if hasattr(source, "read"):
        text = source.read(MOST_BYTES + 1)
    else:
        with open(os.fspath(source), "rb") as file:
            text = file.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.EntityDeclHandler = _refuse_entity
    try:
        parser.Parse(text.lstrip(), True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML ({error})") from None
    root = builder.close()
    prefix = root.tag[: root.tag.find(":") + 1]
    for element in root.iter():
        if element.tag.startswith("xacro:"):
            raise ValueError(f"it has <{element.tag}>, so {_XACRO}")
        element.tag = element.tag.removeprefix(prefix)
    if root.tag != "robot":
        raise ValueError(f"it starts with <{root.tag}>, but a URDF file starts with <robot>")
    return root


def _text(element: Element, tag: str, attribute: str, default: str | None = None) -> str:
    """An attribute of a link or joint's child `tag`, or with "." of its own."""
    child = element.find(tag)
    value = default if child is None else child.get(attribute, default)
    if value is None:
        wanted = attribute if tag == "." else f"<{tag} {attribute}=...>"
        raise ValueError(f"{element.tag} {element.get('name', '')!r} has no {wanted}")
    if re.search(r"\$[{(]", value):
        raise ValueError(f"it has {attribute}={value!r}, so {_XACRO}")
    return value.strip()


def _numbers(joint: Element, tag: str, attribute: str, default: str) -> list[float]:
    text, count = _text(joint, tag, attribute, default), len(default.split())
    try:
        values = [float(field) for field in text.split()]
    except ValueError:
        values = []
    if len(values) != count or not all(math.isfinite(x) or (tag == "limit" and math.isinf(x)) for x in values):
        wanted = "a number" if count == 1 else f"{count} numbers, with spaces between"
        raise ValueError(f"joint {joint.get('name')!r} has <{tag} {attribute}={text!r}>, but it takes {wanted}")
    return values


def _direction(joint: Element, tag: str, attribute: str, default: str) -> tuple[float, ...]:
    values = _numbers(joint, tag, attribute, default)
    if not any(values):
        raise ValueError(f"joint {joint.get('name')!r} has a zero <{tag} {attribute}=...>")
    return tuple(x / math.hypot(*values) for x in values)


def _origin(joint: Element) -> list[list[float]]:
    if _text(joint, "origin", "quat_xyzw", ""):
        if _text(joint, "origin", "rpy", ""):
            raise ValueError(f"joint {joint.get('name')!r} has an origin with both rpy and quat_xyzw")
        constants = so3.from_moderate_quaternion(traced(_direction(joint, "origin", "quat_xyzw", "0 0 0 1")))
    else:
        constants = euler.to_matrix(traced(_numbers(joint, "origin", "rpy", "0 0 0")), "xyz")
    R = np.array([[node.detail for node in row] for row in constants])
    R[abs(R) < 2.5e-16] = 0  # what rounding leaves of a quarter turn's zeros, which kernels can then skip
    return np.column_stack([R, _numbers(joint, "origin", "xyz", "0 0 0")]).tolist()


def _limits(joint: Element) -> tuple[float, float]:
    if _text(joint, ".", "type") == "continuous":
        return -math.inf, math.inf
    return _numbers(joint, "limit", "lower", "-inf")[0], _numbers(joint, "limit", "upper", "inf")[0]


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
        names = [_text(joint, ".", "name") for joint in joints]
        ends = [(_text(joint, "parent", "link"), _text(joint, "child", "link")) for joint in joints]
        self.links = [_text(link, ".", "name") for link in links] or list(dict.fromkeys(x for e in ends for x in e))
        if not self.links:
            raise ValueError("it has no <link>")
        _require_distinct(self.links, "two links are named {}")
        _require_distinct(names, "two joints are named {}")
        _require_distinct((child for _, child in ends), "link {} is the child of two joints, which closes a cycle")

        self.joints = dict(zip(names, joints))
        self.parent = {child: parent for parent, child in ends}
        self.carrier = {child: name for name, (_, child) in zip(names, ends)}
        self.children = defaultdict(list)
        for name, (parent, child) in zip(names, ends):
            self.children[parent].append(child)
            for link in (parent, child):
                if link not in self.links:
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
        return _text(self.joints[joint], ".", "type")

    def below(self, base: str) -> list[str]:
        """Depth first, with siblings in file order."""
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
            if joint.find("mimic") is None:
                return name, multiplier, offset
            seen.add(name)
            offset += multiplier * _numbers(joint, "mimic", "offset", "0")[0]
            multiplier *= _numbers(joint, "mimic", "multiplier", "1")[0]
            name = _text(joint, "mimic", "joint")
            if name not in self.joints:
                raise ValueError(f"joint {joint.get('name')!r} mimics the unknown joint {name!r}")
            if name in seen:
                raise ValueError(f"joint {name!r} mimics itself, through a cycle")
        return None, multiplier, offset

    def tree(self, links: list[str]) -> Tree:
        names = [self.carrier[link] for link in links[1:]]
        drives = [self.drive(name) for name in names]
        # A leader that is not among these joints takes the place of its first follower.
        leaders = (x for name, (x, _, _) in zip(names, drives) if x is not None and (x == name or x not in names))
        free = list(dict.fromkeys(leaders))
        joints = []
        for link, name, (leader, multiplier, offset) in zip(links[1:], names, drives):
            element, kind = self.joints[name], self.type_of(name)
            axis = _direction(element, "axis", "xyz", "1 0 0") if kind in _MOVING else (0.0, 0.0, 0.0)
            parent, source = links.index(self.parent[link]), None if leader is None else free.index(leader)
            joints.append(Joint(parent, _origin(element), axis, kind == "prismatic", source, multiplier, offset))
        limits = [_limits(self.joints[name]) for name in free]
        held = [name for name in names if self.type_of(name) in _HELD]
        return Tree(links, joints, free, [low for low, _ in limits], [high for _, high in limits], held)


def read_tree(source: str | os.PathLike[str] | IO[str] | IO[bytes], base: str | None, tip: str | None) -> Tree:
    """Its errors leave the file's name to the caller."""
    description = _Description(_parse(source))
    for name, link in (("base", base), ("tip", tip)):
        if link is not None and link not in description.links:
            raise ValueError(f"{name} is {link!r}, but its links are {', '.join(description.links)}")
    base = description.root if base is None else base
    return description.tree(description.below(base) if tip is None else description.chain(base, tip))
