"""Print where a URDF robot's links are, for given joint positions. Joints that are not named stay at 0."""

import argparse
import math
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from textfiles import BadFile, is_number, read_bytes, run

import smallmat as sm


class Robot(NamedTuple):
    """One entry for each joint, parents first."""

    joints: list
    links: list
    mimics: dict  # joint -> (the joint it follows, multiplier, offset)
    origins: np.ndarray
    axes: np.ndarray
    parents: list
    prismatic: list

    def position(self, joint, given):
        if joint in given or joint not in self.mimics:
            return given.get(joint, 0.0)
        leader, multiplier, offset = self.mimics[joint]
        return multiplier * given.get(leader, 0.0) + offset

    def poses(self, given):
        q = [self.position(joint, given) for joint in self.joints]
        return sm.forward_kinematics(self.origins, self.axes, q, parents=self.parents, prismatic=self.prismatic)


def read_robot(path):
    try:
        joints = ElementTree.fromstring(read_bytes(path).lstrip()).findall("{*}joint")
    except ElementTree.ParseError as error:
        raise BadFile(f"{path}: {error}") from None

    def attribute(joint, tag, name, default=None):
        element = joint.find("{*}" + tag)
        value = default if element is None else element.get(name, default)
        if value is None:
            raise BadFile(f"{path}: joint {joint.get('name')} has no {tag} {name}")
        return value.strip()

    def numbers(joint, tag, name, default):
        fields = attribute(joint, tag, name, default).split()
        if len(fields) != len(default.split()) or not all(map(is_number, fields)):
            raise BadFile(
                f"{path}: joint {joint.get('name')} has {tag} {name}={' '.join(fields)!r}, not like {default!r}"
            )
        return [float(field) for field in fields]

    children = [attribute(joint, "child", "link") for joint in joints]
    bases = {attribute(joint, "parent", "link") for joint in joints} - set(children)
    index, ordered = dict.fromkeys(bases, -1), []
    while ready := [j for j, c in zip(joints, children) if c not in index and attribute(j, "parent", "link") in index]:
        for joint in ready:
            index[attribute(joint, "child", "link")] = len(ordered)
            ordered.append(joint)
    if len(bases) != 1 or not len(ordered) == len(joints) == len(set(children)):
        raise BadFile(f"{path}: its joints do not form one tree")
    for joint in ordered:
        if joint.get("type") not in ("revolute", "continuous", "prismatic", "fixed"):
            raise BadFile(f"{path}: joint {joint.get('name')} is {joint.get('type')}, not revolute, prismatic or fixed")

    rpy, xyz = ([numbers(joint, "origin", name, "0 0 0") for joint in ordered] for name in ("rpy", "xyz"))
    return Robot(
        joints=[joint.get("name") for joint in ordered],
        links=[attribute(joint, "child", "link") for joint in ordered],
        mimics={
            joint.get("name"): (
                leader,
                *numbers(joint, "mimic", "multiplier", "1"),
                *numbers(joint, "mimic", "offset", "0"),
            )
            for joint in ordered
            if (leader := attribute(joint, "mimic", "joint", ""))
        },
        origins=sm.make_pose(sm.rpy_to_matrix(rpy), xyz),
        axes=np.array(
            [[0, 0, 0] if j.get("type") == "fixed" else numbers(j, "axis", "xyz", "1 0 0") for j in ordered], float
        ),
        parents=[index[attribute(joint, "parent", "link")] for joint in ordered],
        prismatic=[joint.get("type") == "prismatic" for joint in ordered],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urdf")
    parser.add_argument("positions", nargs="*", metavar="JOINT=VALUE", help="radians or metres")
    args = parser.parse_args()
    robot, given = read_robot(args.urdf), {}
    moving = [joint for joint, axis in zip(robot.joints, robot.axes) if math.hypot(*axis)]
    for text in args.positions:
        joint, _, value = text.partition("=")
        if joint not in moving or not is_number(value):
            parser.error(f"{text!r} is not JOINT=VALUE for one of {', '.join(moving)}")
        given[joint] = float(value)
    for link, pose in zip(robot.links, robot.poses(given)):
        print(f"{link:32}", *(f"{x:15.12f}" for x in pose[:3, 3].round(12) + 0.0))


if __name__ == "__main__":
    run(main)
