"""The manual's pictures of measured rows."""

from matplotlib.figure import Figure

from .compare import duration
from .pages import factor, measured

# The whole jobs, in the order of the picture and the table, with their labels in the picture.
JOBS = {
    "a callback on tuples": "Poses from tuples, as in a ROS callback",
    "one step of inverse kinematics": "Inverse kinematics, one step",
    "inverse kinematics, 1,000 targets": "Inverse kinematics, 1,000 targets",
    "rollouts of an arm, 1,000 of 50 steps": "Dynamics of an arm, 1,000 rollouts",
    "error-state filter, one step": "Error-state Kalman filter, one step",
    "IMU preintegration, 100,000 samples": "IMU preintegration, 100,000 samples",
    "trajectory error, 10,000 poses": "Trajectory error, 10,000 poses",
    "GICP from raw scans, 5 cm voxels": "Generalised ICP, from the raw scans",
    "pose graph, parking garage": "Pose graph, to convergence",
    "bundle adjustment, COLMAP": "Bundle adjustment, to convergence",
    "estimate_pose, 2,000 matches, 30% right": "A camera's pose from 2,000 matches",
    "estimate_relative_pose, 1,000 matches, 35% right": "Two cameras' pose from 1,000 matches",
    "RANSAC, 4,096 fits to 2,000 pairs": "RANSAC, 4,096 rigid fits",
    "photometric loss and backward": "Photometric loss of a depth warp, with gradients",
    "chamfer distance and its gradient": "Chamfer distance, with gradients",
    "splatting and backward, 100,000": "Gaussian splat projection, with gradients",
    "skinning and backward, 32 bodies": "Skinning, with gradients",
    "frame-aligned loss, 47 sizes": "Frame-aligned point loss, with gradients",
}
_WIN, _LOSS = "#2b6cb0", "#c05621"


def best_rivals(rows):
    """For each job that was measured, the row of the rival against which we do worst."""
    return [max(own, key=lambda row: row["ratio"]) for name in JOBS if (own := measured(rows, name))]


def jobs(rows):
    rows = best_rivals(rows)
    figure = Figure(figsize=(10, 1.1 + 0.36 * len(rows)), layout="constrained")
    axes, speeds = figure.subplots(), [1 / row["ratio"] for row in rows]
    labels, colours = [JOBS[row["contest"]] for row in rows], [_WIN if x >= 1 else _LOSS for x in speeds]
    axes.barh(labels, [x - 1 for x in speeds], 0.65, left=1, color=colours)
    for y, (row, speed, colour) in enumerate(zip(rows, speeds, colours)):
        place = {"textcoords": "offset points", "va": "center"}
        text = factor(speed) + "\N{MULTIPLICATION SIGN}"
        axes.annotate(text, (max(speed, 1), y), (4, 0), color=colour, weight="bold", **place)
        text = f"{duration(row['ours'])} against {duration(row['theirs'])} for {row['rival']}"
        axes.annotate(text, (1, y), (6, 0), xycoords=axes.get_yaxis_transform(), color="0.3", size=9, **place)
    axes.set(xscale="log", xlim=(min(0.5, *speeds) / 1.1, 2.2 * max(1, *speeds)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Times as fast as the best rival (left of 1, the rival wins)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.axvline(1, color="black", linewidth=1)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.suptitle("Whole jobs in smallmat, on one CPU core", weight="bold")
    return figure


def batch_sizes(rows):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for k, rival in enumerate(dict.fromkeys(row["rival"] for row in rows)):
        own = [row for row in rows if row["rival"] == rival and "skipped" not in row]
        if k == 0:
            axes.loglog([row["items"] for row in own], [row["ours"] for row in own], "o-", label="smallmat.compose")
        axes.loglog([row["items"] for row in own], [row["theirs"] for row in own], ".--", label=rival)
    axes.set(xlabel="float32 poses in the batch", ylabel="seconds per call")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
