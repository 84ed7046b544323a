"""Optimise a 3D g2o pose graph by Gauss-Newton, holding the poses on its FIX lines or else the first, and plot it.

The cost adds up r' Omega r, where r is the logarithm of an edge's error, as in GTSAM. g2o itself takes the vector part
of the error's quaternion, which is half the angle, so to it a small turn costs a quarter as much.
"""

import argparse
import timeit
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse import csgraph, linalg
from textfiles import BadFile, data_lines, run

import smallmat as sm
from smallmat import Pose, Shape


@sm.fuse
def residual(measured: Pose, a: Pose, b: Pose, weight: Shape(6, 6)) -> Shape(6):
    return weight @ sm.se3_log(sm.between(measured, sm.between(a, b)))


equations = sm.normal_equations(residual, wrt=("a", "b"))


class PoseGraph(NamedTuple):
    poses: np.ndarray
    ends: np.ndarray  # (edges, 2)
    measured: np.ndarray
    weights: np.ndarray  # weight.T @ weight is the information matrix
    is_held: np.ndarray

    def evaluate(self, function, poses):
        return function(self.measured, sm.take(poses, self.ends[:, 0]), sm.take(poses, self.ends[:, 1]), self.weights)

    def cost(self, poses):
        return np.sum(self.evaluate(residual, poses) ** 2)


def read_graph(path):
    vertices, edges, held = {}, [], {}
    for line in data_lines(path):
        tag, *fields = line.fields
        if tag == "VERTEX_SE3:QUAT":
            identifier, *values = line.numbers(fields, 8)
            if identifier in vertices:
                raise line.error(f"vertex {identifier:.0f} is defined twice")
            vertices[identifier] = values[:3] + line.quaternion(values[3:])
        elif tag == "EDGE_SE3:QUAT":
            edges.append((line, values := line.numbers(fields, 30)))
            line.quaternion(values[5:9])
        elif tag == "FIX":
            held |= dict.fromkeys(line.numbers(fields), line)
        else:
            raise line.error(f"expected VERTEX_SE3:QUAT, EDGE_SE3:QUAT or FIX, found {tag!r}")
    for identifier in held.keys() - vertices.keys():
        raise held[identifier].error(f"vertex {identifier:.0f} is not defined")
    if not edges:
        raise BadFile(f"{path}: no EDGE_SE3:QUAT lines")

    index, upper, weights = {identifier: k for k, identifier in enumerate(sorted(vertices))}, np.triu_indices(6), []
    for line, values in edges:
        if not set(values[:2]) <= index.keys():
            raise line.error("this edge joins a vertex that is not defined")
        information = np.zeros((6, 6))
        information[upper] = information[upper[::-1]] = values[9:]
        try:
            weights.append(np.linalg.cholesky(information).T)
        except np.linalg.LinAlgError:
            raise line.error("the information matrix is not positive definite") from None
    ends = np.array([[index[identifier] for identifier in values[:2]] for _, values in edges])
    is_held = np.isin(list(index), list(held) or [min(index)])
    count, parts = csgraph.connected_components(sparse.coo_array((np.ones(len(ends)), ends.T), (len(index),) * 2))
    if len(set(parts[is_held])) < count:
        raise BadFile(f"{path}: part of the graph is not connected to a pose that is held; add a FIX line for it")
    tables = np.array([vertices[identifier] for identifier in index]), np.array([values[2:9] for _, values in edges])
    poses, measured = (sm.pose_from_quat(table[:, :3], table[:, 3:], order="xyzw") for table in tables)
    return PoseGraph(poses, ends, measured, np.array(weights), is_held)


def sparse_matrix(H, ends):
    """From each pose's blocks, as either end of its edges, and each edge's two cross blocks."""
    own, (a, b), within = np.arange(len(H[0][0])), ends.T, np.indices((6, 6))
    blocks = np.concatenate([H[0][0] + H[1][1], H[0][1], H[1][0]])
    rows, columns = 6 * np.array([np.r_[own, a, b], np.r_[own, b, a]])[..., None, None] + within[:, None]
    return sparse.csc_array((blocks.ravel(), (rows.ravel(), columns.ravel())))


def optimise(graph, most_steps=20):
    """Yields the poses and their cost, at the start and after each step."""
    poses, cost, free = graph.poses, graph.cost(graph.poses), np.flatnonzero(np.repeat(~graph.is_held, 6))
    yield poses, cost
    for _ in range(most_steps if free.size else 0):
        H, g, *_ = graph.evaluate(equations, poses)
        matrix, step = sparse_matrix(H, graph.ends)[free][:, free], np.zeros((len(poses), 6))
        # The matrix is positive definite. Pivoting would only undo the ordering that keeps its factors sparse.
        factors = linalg.splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        step.flat[free] = factors.solve(-(g[0] + g[1]).flat[free])
        poses = sm.compose(poses, sm.se3_exp(step))
        before, cost = cost, graph.cost(poses)
        yield poses, cost
        if abs(before - cost) <= 1e-5 * cost + 1e-15:
            return


def seconds(work):
    return min(timeit.repeat(work, number=1, repeat=7))


def gtsam_seconds(graph):
    import gtsam

    factors, values, swap = gtsam.NonlinearFactorGraph(), gtsam.Values(), [3, 4, 5, 0, 1, 2]
    for k, pose in enumerate(graph.poses):
        values.insert(k, gtsam.Pose3(pose))
    for (a, b), measured, weight in zip(graph.ends.tolist(), graph.measured, graph.weights):
        noise = gtsam.noiseModel.Gaussian.Information((weight.T @ weight)[np.ix_(swap, swap)])
        factors.add(gtsam.BetweenFactorPose3(a, b, gtsam.Pose3(measured), noise))
    return seconds(lambda: factors.linearize(values))


def plot(graph, optimised, path):
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, name, poses in zip(
        figure.subplots(1, 2, sharex=True, sharey=True), ("before", "after"), (graph.poses, optimised)
    ):
        segments = np.insert(poses[graph.ends, :2, 3], 2, np.nan, axis=1).reshape(-1, 2)
        axes.plot(*segments.T, linewidth=0.4)
        axes.set(title=f"{name}: cost {graph.cost(poses):.6g}", xlabel="x", ylabel="y", aspect="equal")
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("g2o")
    parser.add_argument("--plot", default="pose_graph.png", help="where to save the plot (default pose_graph.png)")
    args = parser.parse_args()
    graph = read_graph(args.g2o)
    print(f"{len(graph.poses)} poses, {len(graph.ends)} edges")
    steps = list(optimise(graph))
    for k, (_, cost) in enumerate(steps):
        print(f"step {k}: cost {cost:.12g}")
    print(
        f"one linearisation: smallmat {seconds(lambda: graph.evaluate(equations, graph.poses)) * 1e3:.2f} ms", end=", "
    )
    try:
        print(f"GTSAM {gtsam_seconds(graph) * 1e3:.2f} ms")
    except ImportError:
        print("GTSAM is not installed")
    try:
        plot(graph, steps[-1][0], args.plot)
    except (OSError, ValueError) as error:
        raise BadFile(f"{args.plot}: {error}") from None
    print(f"saved {args.plot}")


if __name__ == "__main__":
    run(main)
