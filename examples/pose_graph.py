"""Optimise a 3D g2o pose graph by Gauss-Newton, holding its first pose, and plot it before and after."""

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


linearise = sm.jacobian(residual, wrt=("a", "b"))


class PoseGraph(NamedTuple):
    poses: np.ndarray
    ends: np.ndarray  # (edges, 2)
    measured: np.ndarray
    weights: np.ndarray  # weight.T @ weight is the information matrix

    def evaluate(self, function, poses):
        return function(self.measured, poses[self.ends[:, 0]], poses[self.ends[:, 1]], self.weights)

    def cost(self, poses):
        return np.sum(self.evaluate(residual, poses) ** 2)


def read_graph(path):
    vertices, edges = {}, []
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
        elif tag != "FIX":
            raise line.error(f"expected VERTEX_SE3:QUAT or EDGE_SE3:QUAT, found {tag!r}")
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
    if csgraph.connected_components(sparse.coo_array((np.ones(len(ends)), ends.T), (len(index),) * 2))[0] > 1:
        raise BadFile(f"{path}: the graph is not connected, so holding one pose does not determine the rest")
    tables = np.array([vertices[identifier] for identifier in index]), np.array([values[2:9] for _, values in edges])
    poses, measured = (sm.pose_from_quat(table[:, :3], table[:, 3:], order="xyzw") for table in tables)
    return PoseGraph(poses, ends, measured, np.array(weights))


def optimise(graph, most_steps=20):
    """Yields the poses and their cost, at the start and after each step."""
    poses, cost, edges = graph.poses, graph.cost(graph.poses), len(graph.ends)
    yield poses, cost
    for _ in range(most_steps):
        r, jacobians = graph.evaluate(linearise, poses)
        blocks = np.stack(jacobians, axis=1).reshape(-1, 6, 6), graph.ends.ravel(), 2 * np.arange(edges + 1)
        J = sparse.bsr_array(blocks, shape=(6 * edges, 6 * len(poses))).tocsc()[:, 6:]
        step = linalg.spsolve((J.T @ J).tocsc(), -(J.T @ r.ravel()), permc_spec="MMD_AT_PLUS_A")
        poses = sm.compose(poses, sm.se3_exp(np.append(np.zeros(6), step).reshape(-1, 6)))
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
        f"one linearisation: smallmat {seconds(lambda: graph.evaluate(linearise, graph.poses)) * 1e3:.2f} ms", end=", "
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
