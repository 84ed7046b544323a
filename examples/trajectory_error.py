"""Print the error of an estimated trajectory, as it is and after aligning it with the truth.

A file's header may name its columns. Otherwise 8 are TUM's (time x y z qx qy qz qw), 17 are EuRoC's (time x y z qw qx
qy qz and more), and 12 are KITTI's (the first three rows of a pose, and no time). Times are in seconds or nanoseconds.
"""

import argparse
import re

import numpy as np
from textfiles import BadFile, is_number, read_lines, run

import smallmat as sm

COLUMNS = ("time", "x", "y", "z", "qx", "qy", "qz", "qw")
UNNAMED = {8: range(8), 17: (0, 1, 2, 3, 5, 6, 7, 4), 12: range(12)}
SPELLINGS = {
    r"t|stamp|time.*": "time",
    r"(?:[tp]|p_.*|pos|.*position|.*translation)?_?([xyz])": r"\1",
    r"(?:q|q_.*|quat.*|.*orientation|.*rotation)_?([wxyz])": r"q\1",
}


def plain_name(field):
    name = re.sub(r"[^a-z]+", "_", field.lower()).strip("_")
    return next((match.expand(own) for spelt, own in SPELLINGS.items() if (match := re.fullmatch(spelt, name))), name)


def named_columns(line):
    """Where each of COLUMNS is and how many columns there are, if this header or comment names them all."""
    without_units = re.sub(r"\s*(\[.*?\]|\(.*?\))", "", line.text.lstrip(' "#%/'))
    names = [plain_name(field) for field in line._replace(text=without_units).fields]
    if set(COLUMNS) <= set(names):
        return [names.index(name) for name in COLUMNS], len(names)
    if len(names) == 8 and [name[-1:] for name in names[4:]] == list("wxyz"):
        raise line.error(f"these columns are not in TUM's order, so name them from {' '.join(COLUMNS)}")
    return None


def read_trajectory(path):
    """Times in seconds, or None if it has none, and poses in order of time."""
    rows, layout, is_in_nanoseconds = [], None, False
    for line in read_lines(path):
        fields = line.fields
        if 2 * sum(map(is_number, fields)) < max(len(fields), 4) and (named := named_columns(line)):
            layout, is_in_nanoseconds = named, bool(re.search(r"[\[(_]ns\b", line.text))
        elif fields and not line.is_comment and (rows or 2 * sum(map(is_number, fields)) >= max(len(fields), 4)):
            width = len(fields) if len(fields) in UNNAMED else 8
            columns, width = layout = layout or (UNNAMED[width], width)
            if len(fields) != width:
                raise line.error(f"expected {width} columns, found {len(fields)}")
            rows.append(row := line.numbers([fields[k] for k in columns]))
            if len(row) == 8:
                line.quaternion(row[4:])
            elif not sm.is_pose(np.reshape(row, (3, 4)), tol=0.01):
                raise line.error("12 columns are KITTI's, but these are no pose; name the columns in a header")
    if not rows:
        raise BadFile(f"{path}: no rows of {' '.join(COLUMNS)}")
    if len(rows[0]) == 12:
        return None, np.reshape(rows, (-1, 3, 4))
    table = np.array(sorted(rows))
    unit = 1e9 if is_in_nanoseconds or table[0, 0] > 1e17 else 1
    return table[:, 0] / unit, sm.pose_from_quat(table[:, 1:4], table[:, 4:], order="xyzw")


def nearest(times, others, max_gap):
    """Which of the times have one of the others close by, and that one's index."""
    found = np.searchsorted((others[1:] + others[:-1]) / 2, times)
    is_paired = np.abs(others[found] - times) <= max_gap
    return is_paired, found[is_paired]


def read_pairs(truth_path, estimate_path, max_gap=0.01):
    """Each pose of the shorter trajectory, and the nearest in time of the longer."""
    (true_times, truth), (times, estimate) = read_trajectory(truth_path), read_trajectory(estimate_path)
    if true_times is None or times is None:
        if len(truth) != len(estimate) or len(truth) < 2:
            raise BadFile(f"without times, poses pair by row, but the files have {len(truth)} and {len(estimate)}")
        return truth, estimate
    if len(truth) < len(estimate):
        in_truth, in_estimate = nearest(true_times, times, max_gap)
    else:
        in_estimate, in_truth = nearest(times, true_times, max_gap)
    if len(truth[in_truth]) < 2:
        raise BadFile(f"fewer than two poses of {estimate_path} are within {max_gap} s of one in {truth_path}")
    return truth[in_truth], estimate[in_estimate]


def rms(x):
    return np.sqrt(np.mean(x**2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth")
    parser.add_argument("estimate")
    parser.add_argument("--max-gap", type=float, default=0.01, help="seconds between paired poses (default 0.01)")
    args = parser.parse_args()
    truth, estimate = read_pairs(args.truth, args.estimate, args.max_gap)
    print(f"{len(truth)} pairs")

    translation, rotation = sm.pose_error(sm.between(truth[:-1], truth[1:]), sm.between(estimate[:-1], estimate[1:]))
    src, dst = estimate[:, :3, 3], truth[:, :3, 3]
    print(f"absolute translation RMSE: {rms(sm.norm(src - dst)):.12g} m")
    print(f"relative translation RMSE: {rms(translation):.12g} m")
    print(f"relative rotation RMSE: {np.degrees(rms(rotation)):.12g} degrees")
    for name, scale in (("rigid", False), ("scaled", True)):
        S = sm.align_points(src, dst, scale=scale)
        error, note = rms(sm.norm(sm.sim3_transform(S, src) - dst)), f", scale {sm.norm(S[:3, 0]):.12g}" * scale
        print(f"after a {name} alignment, absolute translation RMSE: {error:.12g} m{note}")


if __name__ == "__main__":
    run(main)
