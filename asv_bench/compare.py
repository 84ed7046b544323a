"""Time our calls beside their peers, interleaved in one process: `python -m asv_bench.compare [NAME ...]`."""

import argparse
import json
import platform
import random
import re
import statistics
import subprocess
import sys
import timeit
import traceback
from pathlib import Path

from smallmat._native.loading import entry_address
from smallmat.cpu import _machine as machine

from .benchmarks.contests import ALL_CORES, CONTESTS, fusing, use_threads
from .checking import check, our_result

_SAMPLE_SECONDS = 0.01
_CONTEST_SECONDS = 2
_ROUNDS = 11
_FEWEST_ROUNDS, _LONGEST_SECONDS = 3, 8  # Once our calls have taken this long in all, fewer rounds are enough.
_FAR_BEHIND_SECONDS = 0.1
_ALONE = """
import json, sys
from asv_bench import compare

compare.entry_address(wait=True)
print(json.dumps(compare.measure(compare.CONTESTS[sys.argv[1]], float(sys.argv[2]))))
"""


class Stopwatch:
    def __init__(self, contest, side, names):
        self.names, self.threads, self.samples = names, side.threads or contest.threads, []
        self.timer = timeit.Timer(side.expression, globals=names)
        self.wait = names["torch"].cuda.synchronize if names.get("on_gpu") else int
        self.number = 1
        while not contest.is_fresh and (seconds := self.sample()) * self.number < _SAMPLE_SECONDS / 2:
            self.number = int(min(10 * self.number, _SAMPLE_SECONDS / seconds + 1))
        self.samples.clear()

    def sample(self):
        use_threads(self.threads, self.names)
        self.wait()
        start = timeit.default_timer()
        self.timer.timeit(self.number)
        self.wait()
        self.samples.append((timeit.default_timer() - start) / self.number)
        return self.samples[-1]


def _race(contest, rivals, names, seconds):
    """Each rival's figures. A ratio is the median over rounds, in each of which the contenders take turns."""
    ours, *theirs = (Stopwatch(contest, side, names) for side in (contest, *rivals))
    start, order, racing = timeit.default_timer(), random.Random(0), theirs
    while (
        len(ours.samples) < (_FEWEST_ROUNDS if sum(ours.samples) > _LONGEST_SECONDS else _ROUNDS)
        or timeit.default_timer() - start < seconds
    ):
        # In a fixed order, the same contender would always pay for the caches and pages that the slowest left cold.
        for stopwatch in order.sample([ours, *racing], 1 + len(racing)):
            stopwatch.sample()
        if len(ours.samples) == _FEWEST_ROUNDS:  # A slow rival that is far from the best, and has no goal, now leaves.
            limit = max(_FAR_BEHIND_SECONDS, 2 * min(min(x.samples) for x in theirs))
            racing = [x for x, rival in zip(theirs, rivals) if rival.goal or min(x.samples) <= limit]
    for stopwatch in theirs:
        low, ratio, high = statistics.quantiles(
            [a / b for a, b in zip(ours.samples, stopwatch.samples)], method="inclusive"
        )
        times = {"ours": statistics.median(ours.samples), "theirs": statistics.median(stopwatch.samples)}
        yield {**times, "ratio": ratio, "spread": (high - low) / ratio / 2}


def _count(contest, rivals, names, seconds):
    use_threads(contest.threads, names)
    ours, *theirs = (eval(side.expression, names) for side in (contest, *rivals))
    return [{"ours": ours, "theirs": x, "ratio": ours / x, "is_count": True} for x in theirs]


def row_of(contest, rival):
    """It gains `ours`, `theirs` and `ratio`, or else `skipped` or `failed`, which say why it has none."""
    about = {"items": contest.items, "goal": rival.goal, "is_peer": rival.is_peer}
    return {"contest": contest.name, "rival": rival.name, **about}


def _excuse(error):
    if isinstance(error, ImportError):
        return {"skipped": f"needs {error.name}"}
    traceback.print_exception(error, limit=-3, chain=False)
    return {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:100]}


def measure(contest, seconds=_CONTEST_SECONDS):
    """One row for each rival. A rival that raises, or gives another result, loses only its own row."""
    names, rows, present = contest.namespace(), [row_of(contest, rival) for rival in contest.rivals], []
    ours = our_result(contest, names)
    for rival, row in zip(contest.rivals, rows):
        try:
            check(contest, rival, names, ours)
            present.append((rival, row))
        except Exception as error:
            row.update(_excuse(error))
    del ours
    if present:
        found = (_count if contest.is_count else _race)(contest, [rival for rival, _ in present], names, seconds)
        for (rival, row), figures in zip(present, found):
            row.update(figures)
            if rival.allowance:
                row["goal"] += rival.allowance / row["theirs"]
    return rows


def measure_alone(contest, seconds):
    command = [sys.executable, "-c", _ALONE, contest.name, str(seconds)]
    return json.loads(subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True).stdout)


def duration(seconds):
    unit, scale = next((unit for unit in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= unit[1]), ("ns", 1e-9))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def figure(row, side):
    return f"{row[side]:.3g}" if row.get("is_count") else duration(row[side])


def absence(row):
    return next(f"{key}: {row[key]}" for key in ("skipped", "failed") if key in row)


def verdict(row):
    if row["goal"] is None:
        return ""
    return f"{'met' if row['ratio'] <= row['goal'] else 'MISSED'}: {row['goal']:.3g}"


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    parts = [f"{model[1] if model else platform.machine()} ({machine.host().cpu}), {ALL_CORES} cores"]
    torch = sys.modules.get("torch")
    parts += [torch.cuda.get_device_name()] if torch and torch.cuda.is_available() else []
    versions = [
        f"{name} {sys.modules[name].__version__}"
        for name in ("numpy", "llvmlite", "torch", "triton")
        if name in sys.modules
    ]
    return f"Measured on {' and '.join(parts)}, with Python {platform.python_version()}, {', '.join(versions)}."


def show(rows):
    for row in rows:
        figures = absence(row) if "ratio" not in row else (
            f"{figure(row, 'ours'):>9} {figure(row, 'theirs'):>9} {row['ratio']:7.3g}  {verdict(row)}"
        )  # fmt: skip
        print(f"{row['contest']:44} {row['rival']:24} {figures}", flush=True)


def run(contests, seconds=_CONTEST_SECONDS):
    """Print and yield each contest's rows. One that raises does not stop the others."""
    entry_address(wait=True)
    print(f"{'call':44} {'rival':24} {'ours':>9} {'theirs':>9} {'ratio':>7}  goal")
    for contest in contests:
        try:
            rows = (measure_alone if contest.is_alone else measure)(contest, seconds)
        except Exception as error:
            excuse = _excuse(error)
            rows = [row_of(contest, rival) | excuse for rival in contest.rivals]
        show(rows)
        yield rows


def exit_if_failed(rows):
    if failed := [row for row in rows if "failed" in row]:
        print("\nThese rows failed:")
        show(failed)
        sys.exit(1)


def is_named(name, texts):
    return any(text.lower() in name.lower() for text in texts)


def add_seconds(parser):
    parser.add_argument("--seconds", type=float, default=_CONTEST_SECONDS, help="how long each contest takes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the calls whose name contains one of these")
    parser.add_argument("--json", type=Path, help="also save the rows here")
    add_seconds(parser)
    args = parser.parse_args()
    chosen = [c for name, c in CONTESTS.items() if is_named(name, args.names or [""])]
    if not chosen:
        parser.error(f"no call is named like {args.names}")
    rows = [row for own in run(chosen, args.seconds) for row in own]
    show(fusing.median(rows))
    print(hardware())
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps({"hardware": hardware(), "rows": rows}, indent=1))
    exit_if_failed(rows)


if __name__ == "__main__":
    main()
