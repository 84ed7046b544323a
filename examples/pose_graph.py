"""Optimise a planar or spatial g2o pose graph, holding the poses on its FIX lines or else the first, and plot it.

The cost adds up r' Omega r, where r is the logarithm of an edge's error, as in GTSAM. g2o itself takes the vector part
of the error's quaternion, which is half the angle, so to it a small turn costs a quarter as much.
"""

import argparse
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import coo_array, csgraph
from textfiles import BadFile, data_lines, run, save

import smallmat as sm
from smallmat import Mat3, Pose, Pose2, Scalar, Shape, Vec3

KINDS = {"SE2": (3, 3), "SE3:QUAT": (7, 6)}  # how many numbers a pose has in a file, and how many directions


@sm.fuse
def spatial(measured: Pose, a: Pose, b: Pose, weight: Shape(6, 6)) -> Shape(6):
    return weight @ sm.se3_log(sm.between(measured, sm.between(a, b)))


@sm.fuse
def planar(measured: Pose2, a: Pose2, b: Pose2, weight: Mat3) -> Vec3:
    return weight @ sm.se2_log(sm.se2_between(measured, sm.se2_between(a, b)))


@sm.fuse
def chord(turn: Mat3, row_of_a: Vec3, row_of_b: Vec3, weight: Scalar) -> Vec3:
    return weight * (row_of_a @ turn - row_of_b)


class PoseGraph(NamedTuple):
    poses: np.ndarray
    ends: np.ndarray  # (2, edges)
    measured: np.ndarray
    weights: np.ndarray  # weight.T @ weight is the information matrix, which may be singular
    is_held: np.ndarray


def read_graph(path):
    vertices, edges, held, lines = {}, [], [], data_lines(path)
    kind = "SE2" if any(line.fields[0].endswith("_SE2") for line in lines) else "SE3:QUAT"
    size, n = KINDS[kind]
    for line in lines:
        tag, *fields = line.fields
        if tag == "FIX":
            held.append((line, line.identifiers(fields)))
            continue
        if tag not in (f"VERTEX_{kind}", f"EDGE_{kind}"):
            raise line.error(f"expected VERTEX_{kind}, EDGE_{kind} or FIX, found {tag!r}")
        count, length = (1, size) if tag.startswith("VERTEX") else (2, size + n * (n + 1) // 2)
        values, ids = line.numbers(fields, count + length)[count:], line.identifiers(fields[:count])
        pose = values[:3] if n == 3 else sm.pose_from_quat(values[:3], line.quaternion(values[3:7]), order="xyzw")
        if count == 2:
            information = np.zeros((n, n))
            information[np.triu_indices(n)] = values[size:]
            strengths, axes = np.linalg.eigh(information, "U")
            if strengths[0] < -1e-6 * strengths[-1]:
                raise line.error("the information matrix has a negative eigenvalue")
            edges.append((line, ids, pose, (axes * strengths.clip(0) ** 0.5).T))
        elif vertices.setdefault(ids[0], pose) is not pose:
            raise line.error(f"vertex {ids[0]} is defined twice")
    for line, ids, *_ in edges + held:
        if undefined := [identifier for identifier in ids if identifier not in vertices]:
            raise line.error(f"vertex {undefined[0]} is not defined")
    if not edges:
        raise BadFile(f"{path}: no EDGE_{kind} lines")
    index, (_, ends, measured, weights) = {x: k for k, x in enumerate(sorted(vertices))}, zip(*edges)
    ends = np.array([[index[x] for x in side] for side in zip(*ends)])
    is_held = np.isin(range(len(index)), [index[x] for _, ids in held for x in ids] or [0])
    if (anchored(is_held, ends) != is_held).any():
        raise BadFile(f"{path}: part of the graph is not connected to a pose that is held; add a FIX line for it")
    return PoseGraph(np.array([vertices[x] for x in index]), ends, np.array(measured), np.array(weights), is_held)


def anchored(is_held, ends):
    """The poses that are held, and the first of each connected part that has none."""
    _, parts = csgraph.connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(is_held),) * 2))
    return is_held | (~np.isin(parts, parts[is_held]) & np.isin(range(len(parts)), np.unique(parts, True)[1]))


def chordal_start(graph):
    """Fitted as plain matrices, the rotations are a linear problem, which has no false minimum to stop in."""
    poses, turns = (sm.se2_to_pose(x) if x.ndim == 2 else x.copy() for x in (graph.poses, graph.measured))
    strengths = np.linalg.svd(graph.weights[..., 2 if graph.poses.ndim == 2 else 3 :], compute_uv=False)[:, -1]
    is_held = anchored(graph.is_held, graph.ends[:, strengths > 1e-6 * strengths.max()])
    rows = sm.Unknown(poses[:, :3, :3], held=np.flatnonzero(is_held))
    term = sm.Term(chord, turns[:, None, :3, :3], *(sm.take(rows, end) for end in graph.ends), strengths[:, None])
    poses[:, :3, :3] = sm.orthonormalize(sm.least_squares(term, tolerance=1e-3)[rows])
    return sm.pose_to_se2(poses) if graph.poses.ndim == 2 else poses


def optimise(graph, start, **options):
    poses, residual = sm.Unknown(start, held=graph.is_held), planar if start.ndim == 2 else spatial
    term = sm.Term(residual, graph.measured, *(sm.take(poses, end) for end in graph.ends), graph.weights)
    solution = sm.least_squares(term, **options)
    return solution[poses], solution


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("g2o")
    parser.add_argument("--plot", default="pose_graph.png", help="where to save the plot (default pose_graph.png)")
    parser.add_argument("--max-steps", type=int, default=100)
    args = parser.parse_args()
    graph = read_graph(args.g2o)
    misses = (planar if graph.poses.ndim == 2 else spatial)(graph.measured, *graph.poses[graph.ends], graph.weights)
    print(f"{len(graph.poses)} poses, {len(misses)} edges, cost {np.sum(misses**2):.12g}")
    options = {
        "max_steps": max(args.max_steps, 0),
        "callback": lambda k, cost: print(f"step {k}: cost {2 * cost:.12g}"),
    }
    optimised, solution = optimise(graph, chordal_start(graph), **options)
    if not solution.converged:
        raise BadFile(f"{args.g2o}: it has not converged after {solution.steps} steps")
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, title, poses in zip(figure.subplots(1, 2), ("before", "after"), (graph.poses, optimised)):
        places = poses[:, :2] if poses.ndim == 2 else poses[:, :2, 3]
        axes.plot(*np.insert(places[graph.ends.T], 2, np.nan, axis=1).reshape(-1, 2).T, linewidth=0.4)
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
    save(figure, args.plot)


if __name__ == "__main__":
    run(main)
