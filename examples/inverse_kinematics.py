"""Find joint positions that put a URDF robot's link at a pose, from thousands of random seeds at once."""

import argparse
import sys
import time

import numpy as np
from textfiles import BadFile, run
from urdf_kinematics import read_robot

import smallmat as sm

TOLERANCE, MOST_STEPS = 1e-9, 50


def make_search(robot, link):
    """Damped least squares from a seed, as one kernel. It gives where the search ended, and whether at the target."""
    Joints = sm.Shape(len(robot.joint_names))

    @sm.fuse
    def search(seed: Joints, target: sm.Pose) -> tuple[Joints, bool]:
        def step(q):
            error = sm.se3_log(sm.between(robot.pose(q, link), target))
            J = robot.jacobian(q, link, frame="local")
            damping = 0.05 * (error @ error) + 1e-9  # cautious far from the target, and Newton's method near it
            moved = q + J.T @ sm.solve(J @ J.T + damping * np.eye(6), error, assume="spd")
            done = np.linalg.norm(error) < TOLERANCE
            return sm.where(done, q, np.clip(moved, robot.lower, robot.upper)), done

        return sm.iterate(step, seed, max_steps=MOST_STEPS)

    return search


def random_seeds(robot, count):
    """Within the limits. A joint that lacks one gets a range of 2 pi."""
    low = np.where(np.isfinite(robot.lower), robot.lower, np.minimum(robot.upper, np.pi) - 2 * np.pi)
    high = np.where(np.isfinite(robot.upper), robot.upper, low + 2 * np.pi)
    return np.random.default_rng(0).uniform(low, high, (count, len(low)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urdf")
    parser.add_argument("link", help="such as panda_hand_tcp")
    parser.add_argument("--xyz", type=float, nargs=3, default=(0.4, 0.2, 0.4), help="the target, in the base")
    parser.add_argument("--rpy", type=float, nargs=3, default=(np.pi, 0, 0), help="its roll, pitch and yaw")
    parser.add_argument("--seeds", type=int, default=4096)
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds takes a positive number")
    robot = read_robot(args.urdf, tip=args.link)
    if not robot.joint_names:
        raise BadFile(f"{args.urdf}: no joint moves {args.link}")
    search, seeds = make_search(robot, args.link), random_seeds(robot, args.seeds)
    target = sm.make_pose(sm.rpy_to_matrix(args.rpy), args.xyz)

    search(seeds, target)  # the first call compiles
    start = time.perf_counter()
    ends, done = search(seeds, target)
    solutions = ends[done]
    print(f"{len(solutions)} of {args.seeds} seeds reach the target, in {1e3 * (time.perf_counter() - start):.0f} ms")
    if not len(solutions):
        sys.exit("error: the target seems to be out of reach")
    print("The solution that is furthest from any limit:")
    margins = np.minimum(solutions - robot.lower, robot.upper - solutions).min(axis=1)
    for joint, value in zip(robot.joint_names, solutions[margins.argmax()]):
        print(f"{joint}={value:.12f}")


if __name__ == "__main__":
    run(main)
