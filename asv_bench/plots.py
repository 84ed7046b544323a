"""The manual's pictures of measured rows."""

from matplotlib.figure import Figure

from .compare import duration
from .pages import factor, strongest

# The whole programs: how the names of their contests start, and their labels in the picture.
JOBS = {
    "a callback on tuples": "Poses from tuples, as in a ROS callback",
    "inverse kinematics, ": "Inverse kinematics, 1,000 targets",
    "rollouts of an arm": "Dynamics of an arm, 1,000 rollouts",
    "error-state filter": "Error-state Kalman filter, one step",
    "IMU preintegration": "IMU preintegration, 100,000 samples",
    "trajectory error": "Trajectory error, 10,000 poses",
    "GICP from raw scans": "Generalised ICP, from the raw scans",
    "pose graph": "Pose graph, to convergence",
    "bundle adjustment, ": "Bundle adjustment, to convergence",
    "1,000 camera poses": "Refining 1,000 camera poses",
    "estimate_pose": "A camera's pose, from partly wrong matches",
    "estimate_relative_pose": "Two cameras' pose, from partly wrong matches",
    "RANSAC": "RANSAC, 4,096 rigid fits",
    "a training step": "A training step with one fused line",
    "a scan and its gradient": "Dead reckoning, with gradients",
    "photometric loss": "Photometric loss of a depth warp, with gradients",
    "chamfer distance": "Chamfer distance, with gradients",
    "splatting and backward": "Gaussian splat projection, with gradients",
    "skinning and backward": "Skinning, with gradients",
    "frame-aligned loss": "Frame-aligned point loss, with gradients",
}
_WIN, _LOSS = "#2b6cb0", "#c05621"


def worst_of_each_job(rows):
    """By label, each measured job's worst row: that of its strongest rival, on the input that suits us least."""
    found = {label: strongest(x for x in rows if x["contest"].startswith(start)) for start, label in JOBS.items()}
    return {label: row for label, row in found.items() if row}


def jobs(rows):
    labels, rows = zip(*worst_of_each_job(rows).items())
    figure = Figure(figsize=(10, 1.1 + 0.36 * len(rows)), layout="constrained")
    axes, speeds = figure.subplots(), [1 / row["ratio"] for row in rows]
    colours = [_WIN if x >= 1 else _LOSS for x in speeds]
    axes.barh(labels, [x - 1 for x in speeds], 0.65, left=1, color=colours)
    for y, (row, speed, colour) in enumerate(zip(rows, speeds, colours)):
        place = {"textcoords": "offset points", "va": "center"}
        text = factor(speed) + "\N{MULTIPLICATION SIGN}"
        axes.annotate(text, (max(speed, 1), y), (4, 0), color=colour, weight="bold", **place)
        text = f"{duration(row['ours'])} against {duration(row['theirs'])} for {row['rival']}"
        axes.annotate(text, (1, y), (6, 0), xycoords=axes.get_yaxis_transform(), color="0.3", size=9, **place)
    axes.set(xscale="log", xlim=(min(0.5, *speeds) / 1.1, 2.2 * max(1, *speeds)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Times as fast as the strongest rival (left of 1, the rival wins)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.axvline(1, color="black", linewidth=1)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.suptitle("Whole programs in smallmat, on one CPU core", weight="bold")
    return figure


def batch_sizes(rows):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for k, rival in enumerate(dict.fromkeys(row["rival"] for row in rows)):
        own = [row for row in rows if row["rival"] == rival and "ratio" in row]
        if k == 0:
            axes.loglog([row["items"] for row in own], [row["ours"] for row in own], "o-", label="smallmat.compose")
        axes.loglog([row["items"] for row in own], [row["theirs"] for row in own], ".--", label=rival)
    axes.set(xlabel="float32 poses in the batch", ylabel="seconds per call")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
