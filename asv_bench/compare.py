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
from pathlib import Path

import numpy as np

from smallmat._native.loading import entry_address
from smallmat.cpu import _machine as machine

from .benchmarks.contests import ALL_CORES, CONTESTS, use_threads

_SAMPLE_SECONDS = 0.01
_CONTEST_SECONDS = 2
_FEWEST_ROUNDS = 11
_FEWEST_LONG_ROUNDS = 3  # where a call of ours takes seconds, as when it compiles
_ALONE = """
import json, sys
from asv_bench import compare

compare.entry_address(wait=True)
print(json.dumps(compare.measure(compare.CONTESTS[sys.argv[1]], float(sys.argv[2]))))
"""


def _flat(result):
    if isinstance(result, tuple):
        return np.concatenate([_flat(part) for part in result])
    if isinstance(result, list):
        return _flat(tuple(result))
    if hasattr(result, "detach"):  # NumPy has no bfloat16
        result = result.detach().cpu().to(result.dtype if result.element_size() > 2 else float).numpy()
    return np.array(result).ravel()


def check(contest, rival, names):
    """A rival that computes something else would make the ratio meaningless."""
    ours = _flat(eval(contest.expression, names))
    if "out" in names:  # or a rival that wrote nothing there would agree
        names["out"][...] = 0
    result = eval(rival.expression, names)
    if rival.as_ours is not None:
        theirs = _flat(eval(rival.as_ours, {**names, "result": result}))
        tolerance = 1e-3 if ours.dtype == np.float32 else 1e-9
        if theirs.shape != ours.shape or not np.abs(ours - theirs).max() <= tolerance * np.abs(ours).max():
            raise AssertionError(f"{contest.name}: {rival.name} gives another result")


class Stopwatch:
    def __init__(self, expression, names, threads):
        self.names, self.threads, self.samples = names, threads, []
        self.timer = timeit.Timer(expression, globals=names)
        self.wait = names["torch"].cuda.synchronize if names.get("on_gpu") else int
        self.number = 1
        while (seconds := self.sample()) * self.number < _SAMPLE_SECONDS / 2:
            self.number = int(min(10 * self.number, _SAMPLE_SECONDS / seconds + 1))
        self.seconds = seconds
        self.samples.clear()

    def sample(self):
        use_threads(self.threads, self.names)
        self.wait()
        start = timeit.default_timer()
        self.timer.timeit(self.number)
        self.wait()
        self.samples.append((timeit.default_timer() - start) / self.number)
        return self.samples[-1]


def measure(contest, seconds=_CONTEST_SECONDS):
    """One row for each rival. A ratio is the median over rounds, in each of which every contender runs once."""
    rows = {
        rival.name: {"contest": contest.name, "rival": rival.name, "items": contest.items, "goal": rival.goal}
        for rival in contest.rivals
    }
    names, present = None, []
    for rival in contest.rivals:
        try:
            names = names or contest.namespace()
            names.update(rival.setup(names) if rival.setup else {})
        except ImportError as error:
            rows[rival.name]["skipped"] = f"needs {error.name}"
            continue
        use_threads(contest.threads, names)
        check(contest, rival, names)
        present.append(rival)
    if contest.is_count:
        for rival in present:
            ours, theirs = (eval(side.expression, names) for side in (contest, rival))
            rows[rival.name].update(ours=ours, theirs=theirs, ratio=ours / theirs, is_count=True)
    elif present:
        ours = Stopwatch(contest.expression, names, contest.threads)
        theirs = [Stopwatch(rival.expression, names, rival.threads or contest.threads) for rival in present]
        start, order = timeit.default_timer(), random.Random(0)
        fewest = _FEWEST_LONG_ROUNDS if ours.seconds > 2 else _FEWEST_ROUNDS
        while len(ours.samples) < fewest or timeit.default_timer() - start < seconds:
            # In a fixed order, the same contender would always pay for the caches and pages that the slowest left cold.
            for stopwatch in order.sample([ours, *theirs], 1 + len(theirs)):
                stopwatch.sample()
        for rival, stopwatch in zip(present, theirs):
            ratio = statistics.median(a / b for a, b in zip(ours.samples, stopwatch.samples))
            rows[rival.name].update(
                ours=statistics.median(ours.samples), theirs=statistics.median(stopwatch.samples), ratio=ratio
            )
            if rival.allowance:
                rows[rival.name]["goal"] += rival.allowance / rows[rival.name]["theirs"]
    return list(rows.values())


def measure_alone(contest, seconds):
    command = [sys.executable, "-c", _ALONE, contest.name, str(seconds)]
    return json.loads(subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True).stdout)


def duration(seconds):
    unit, scale = next((unit for unit in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= unit[1]), ("ns", 1e-9))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def figure(row, side):
    return f"{row[side]:.3g}" if row.get("is_count") else duration(row[side])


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


def run(contests, seconds=_CONTEST_SECONDS):
    """Print and yield each contest's rows."""
    entry_address(wait=True)
    print(f"{'call':44} {'rival':24} {'ours':>9} {'theirs':>9} {'ratio':>7}  goal")
    for contest in contests:
        rows = (measure_alone if contest.is_alone else measure)(contest, seconds)
        for row in rows:
            figures = f"skipped: {row['skipped']}" if "skipped" in row else (
                f"{figure(row, 'ours'):>9} {figure(row, 'theirs'):>9} {row['ratio']:7.3g}  {verdict(row)}"
            )  # fmt: skip
            print(f"{row['contest']:44} {row['rival']:24} {figures}", flush=True)
        yield rows


def add_seconds(parser):
    parser.add_argument("--seconds", type=float, default=_CONTEST_SECONDS, help="how long each contest takes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the calls whose name contains one of these")
    parser.add_argument("--json", type=Path, help="also save the rows here")
    add_seconds(parser)
    args = parser.parse_args()
    chosen = [c for name, c in CONTESTS.items() if any(text.lower() in name.lower() for text in args.names or [""])]
    if not chosen:
        parser.error(f"no call is named like {args.names}")
    rows = [row for own in run(chosen, args.seconds) for row in own]
    print(hardware())
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps({"hardware": hardware(), "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
