"""Print the error of an estimated trajectory. Both files have TUM's rows: time x y z qx qy qz qw."""

import argparse
import re

import numpy as np
from textfiles import BadFile, is_number, read_lines, run

import smallmat as sm

COLUMNS = ("time", "x", "y", "z", "qx", "qy", "qz", "qw")


def named_columns(line):
    """Where each of COLUMNS is, if this header or comment names them all."""
    names = [re.sub(r"[^a-z]", "", field.lower()) for field in line._replace(text=line.text.lstrip(' "#%/')).fields]
    names = ["time" if name in ("t", "stamp", "timestamp") else re.sub("^[tp](?=[xyz]$)", "", name) for name in names]
    return ([names.index(name) for name in COLUMNS], len(names)) if set(COLUMNS) <= set(names) else None


def read_trajectory(path):
    """Times and poses, in order of time."""
    rows, layout = [], (range(8), 8)
    for line in read_lines(path):
        fields = line.fields
        is_heading = not rows and 2 * sum(map(is_number, fields)) < max(len(fields), 4)
        if named := named_columns(line):
            layout = named
        elif fields and not line.is_comment and not is_heading:
            columns, width = layout
            if len(fields) != width:
                raise line.error(f"expected {width} columns ({' '.join(COLUMNS)}), found {len(fields)}")
            rows.append(line.numbers([fields[k] for k in columns]))
            line.quaternion(rows[-1][4:])
    if not rows:
        raise BadFile(f"{path}: no rows of {' '.join(COLUMNS)}")
    table = np.array(sorted(rows))
    return table[:, 0], sm.pose_from_quat(table[:, 1:4], table[:, 4:], order="xyzw")


def errors(truth_path, estimate_path, max_gap=0.01):
    """The number of pairs, and the RMSE of absolute translation, relative translation and relative rotation."""
    (true_times, truth), (times, estimate) = read_trajectory(truth_path), read_trajectory(estimate_path)
    nearest = np.searchsorted((true_times[1:] + true_times[:-1]) / 2, times)
    paired = np.abs(true_times[nearest] - times) <= max_gap
    if paired.sum() < 2:
        raise BadFile(f"fewer than two poses of {estimate_path} are within {max_gap} s of one in {truth_path}")
    truth, estimate = truth[nearest[paired]], estimate[paired]

    absolute, _ = sm.pose_error(truth, estimate)
    relative = sm.pose_error(sm.between(truth[:-1], truth[1:]), sm.between(estimate[:-1], estimate[1:]))
    return len(truth), *(np.sqrt(np.mean(x**2)) for x in (absolute, *relative))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth")
    parser.add_argument("estimate")
    parser.add_argument("--max-gap", type=float, default=0.01, help="seconds between paired poses (default 0.01)")
    args = parser.parse_args()
    pairs, absolute, translation, rotation = errors(args.truth, args.estimate, args.max_gap)
    print(f"{pairs} pairs, no alignment")
    print(f"absolute translation RMSE: {absolute:.12g} m")
    print(f"relative translation RMSE: {translation:.12g} m")
    print(f"relative rotation RMSE: {np.degrees(rotation):.12g} degrees")


if __name__ == "__main__":
    run(main)
