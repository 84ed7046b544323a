"""Print where a URDF robot's links are, for given joint positions. Joints that are not named stay at 0."""

import argparse

from textfiles import BadFile, is_number, run

import smallmat as sm


def read_robot(path, **links):
    try:
        return sm.Robot.from_urdf(path, **links)
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise BadFile(error) from None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urdf")
    parser.add_argument("positions", nargs="*", metavar="JOINT=VALUE", help="radians or metres")
    args = parser.parse_args()
    robot = read_robot(args.urdf)
    q = dict.fromkeys(robot.joint_names, 0.0)
    for text in args.positions:
        joint, _, value = text.partition("=")
        if joint not in q or not is_number(value):
            parser.error(f"{text!r} is not JOINT=VALUE for one of {', '.join(q)}")
        q[joint] = float(value)
    for link, pose in zip(robot.link_names, robot.link_poses(list(q.values()))):
        print(f"{link:32}", *(f"{x:15.12f}" for x in pose[:3, 3].round(12) + 0.0))


if __name__ == "__main__":
    run(main)
