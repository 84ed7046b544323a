"""Measure everything and rewrite the figures in the manual: `make figures`.

The run is saved after each contest, in asv_bench/results/cpu.json. A row that fails is shown as such, and the others go
on. The GPU table is rewritten only if `make test-gpu` has left its figures in asv_bench/results/gpu.json.
"""

import argparse
import json
import re
import sys
import time
import traceback
from pathlib import Path

import numpy as np

import smallmat as sm

from . import compare, pages, plots
from .benchmarks.contests import (
    CONTESTS,
    batches,
    drop_ins,
    forms,
    fusing,
    gpu_host,
    jobs,
    loops,
    matches,
    matrices,
    memory,
    models,
    navigation,
    robots,
    rotations,
    single,
    solvers,
    training,
    transforms,
)
from .benchmarks.suite import StartUp
from .losses import losses
from .pages import DOCS, table

CPU_FIGURES = Path(__file__).parent / "results/cpu.json"
GPU_FIGURES = Path(__file__).parent / "results/gpu.json"
HEADLINES = {
    "one compose 4x4": "One 4x4 `compose`",
    "3x3 products, ten million": "Ten million 3x3 products",
    "project, distorted, 100,000": "`project` with a pose and distortion, 100,000 points",
    "eigh 3x3 float32, 20,000": "`eigh` of 20,000 3x3 matrices",
    "pose graph, parking garage": "A real pose graph, to convergence",
    "photometric loss and backward": "The whole loss of a depth warp, with its backward pass",
}
_HEADER = ["Call", "Ours", "Rival", "Theirs", "Ratio"]
SECTIONS = {
    "calls": [single],
    "forms": [forms],
    "batches": [batches, robots, training],
    "rotations": [rotations],
    "matrices": [matrices],
    "transforms": [transforms],
    "jobs": [jobs, navigation, models],
    "solvers": [solvers],
    "matches": [matches],
    "loops": [loops],
    "fusing": [fusing],
    "drop-ins": [drop_ins],
    "stubbed gpu": [gpu_host],
}


def names_in(modules):
    return {contest.name for module in modules for group in module.GROUPS for contest in group()}


def _title(row):
    return re.sub(r"^(gpu:|stubbed launch:|form:|each size:|drop-in) ", "", row["contest"])


def _cells(row):
    if "ratio" not in row:
        return [_title(row), "", row["rival"], compare.absence(row).replace("|", "/"), ""]
    ours, theirs = (compare.figure(row, side) for side in ("ours", "theirs"))
    return [_title(row), ours, row["rival"], theirs, pages.factor(row["ratio"])]


def contest_table(rows):
    cells = []
    for previous, row in zip([{}, *rows], rows):
        is_repeated = previous.get("contest") == row["contest"] and "ratio" in previous
        cells.append(["", "", *_cells(row)[2:]] if is_repeated else _cells(row))
    return table(_HEADER, cells)


def loss_table(rows):
    return table([*_HEADER, "Why"], [[*_cells(row), reason] for row, reason in losses(rows)])


def latency():
    a, out, clock, times = np.eye(4), np.eye(4), time.perf_counter_ns, np.ones(10**6, np.int64)
    sm.compose(a, a, out=out)
    for k in range(len(times)):
        start = clock()
        sm.compose(a, a, out=out)
        times[k] = clock() - start
    return table(
        ["Median", "99.9th percentile", "Worst"],
        [[compare.duration(x / 1e9) for x in np.percentile(times, [50, 99.9, 100])]],
    )


def peaks():
    warm, cold = (
        StartUp().track_peak_memory_with_a_warm_cache(),
        StartUp().track_peak_memory_compiling_the_largest_fuse(),
    )
    return (
        f"A process that composes once, with a warm cache, peaks at {warm / 1e6:.3g} MB. "
        f"One that compiles the largest fused function peaks at {cold / 1e6:.3g} MB."
    )


def stall():
    longest = compare.duration(StartUp().track_longest_later_call_with_an_empty_cache())
    return f"After the first call with an empty cache, the longest call of `compose` took {longest}."


PARTS = (peaks, latency, stall)


def memory_table(rows):
    def megabytes(name, count):
        return "".join(f"{row['ours']:.3f} MB" for row in pages.measured(rows, memory.title(name, count)))

    cells = [[name, *(megabytes(name, count) for count in memory.COUNTS)] for name in memory.CALLS]
    growth = [
        f"\n\nA bundle adjustment of 600,000 observations peaks at {row['ours']:.3g} MB, and one of a tenth as many "
        f"at {row['theirs']:.3g} MB."
        for row in pages.measured(rows, memory.GROWTH)
    ]
    return table(["Call", *(f"{count:,} points" for count in memory.COUNTS)], cells) + "".join(growth)


def fusing_summary(rows):
    share = [
        f"{row['theirs'] - row['ours']} of the {row['theirs']} functions fuse with `shapes` alone."
        for row in pages.measured(rows, fusing.UNFUSED)
    ]
    return " ".join(
        share + [f"The median ratio to `torch.compile` is {row['ratio']:.2g}." for row in fusing.median(rows)]
    )


def drift(rows):
    usual, high = np.percentile([row["spread"] for row in rows if "spread" in row], [50, 90])
    return (
        f"In a typical race, the middle half of the rounds lay within {usual:.0%} of the ratio shown, "
        f"and in nine races of ten within {high:.0%}."
    )


def worst_sizes(rows):
    """Of contests that differ only in the size of their matrices, the one with the highest ratio, or none."""
    groups = {}
    for row in rows:
        groups.setdefault((re.sub(r"\d+x\d+", "", row["contest"]), row["rival"]), []).append(row)
    return [max(group, key=lambda row: row.get("ratio", np.inf)) for group in groups.values()]


def headlines(rows):
    """Each against its strongest rival, and against its first, which is the usual way."""
    cells = []
    for name, title in HEADLINES.items():
        if best := pages.strongest(own := pages.measured(rows, name)):
            cells.append(
                [title, pages.against(best), "That is the usual way" if own[0] is best else pages.against(own[0])]
            )
    return table(["Call", "Against the strongest rival", "Against the usual way"], cells)


def measure(contests, figures, seconds, path):
    """Add to `figures` what it lacks or has failed, and save it at each step."""

    def save():
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(figures, indent=1))
        path.with_suffix(".part").replace(path)

    failed = {row["contest"] for row in figures["rows"] if "failed" in row}
    figures["rows"] = [row for row in figures["rows"] if row["contest"] not in failed]
    done = {row["contest"] for row in figures["rows"]}
    for rows in compare.run([contest for contest in contests if contest.name not in done], seconds):
        figures.update(rows=figures["rows"] + rows, hardware=compare.hardware())
        save()
    for part in (part for part in PARTS if part.__name__ not in figures):
        try:
            figures[part.__name__] = part()
        except Exception:
            traceback.print_exc()
        save()


def forget(figures, texts):
    """So that the contests whose names contain one of the texts are measured again."""
    figures["rows"] = [row for row in figures["rows"] if not compare.is_named(row["contest"], texts)]


def publish(figures, docs=DOCS):
    figures = {part.__name__: pages.UNMEASURED for part in PARTS} | figures
    places = {name: k for k, name in enumerate(CONTESTS)}
    rows = sorted((row for row in figures["rows"] if row["contest"] in places), key=lambda row: places[row["contest"]])
    starts = ("sizes:", "3x3 products", "each size:")
    sizes, products, each_size = ([row for row in rows if row["contest"].startswith(start)] for start in starts)
    worst = max((row for row in sizes if row["goal"] and "ratio" in row), key=lambda row: row["ratio"])
    others = [row for row in rows if not row["contest"].startswith((*starts, fusing.UNFUSED))]
    overview = {
        "jobs": contest_table(list(plots.worst_of_each_job(rows).values())),
        "headlines": headlines(rows),
        "hardware": f"{figures['hardware']}\n{drift(rows)}",
        "losses": loss_table(rows),
    }
    sections = {
        **{
            section: contest_table([row for row in others if row["contest"] in names])
            for section, names in zip(SECTIONS, map(names_in, SECTIONS.values()))
        },
        "each size": contest_table(worst_sizes(each_size)),
        "stall": figures["stall"],
        "fusing summary": fusing_summary(rows),
        "products": contest_table(products),
        "sizes": f"The largest ratio to it is {worst['ratio']:.2g}, at a batch of {worst['items']:,}.",
        "memory": f"{memory_table(rows)}\n\n{figures['peaks']}",
    }
    if GPU_FIGURES.exists():
        gpu = json.loads(GPU_FIGURES.read_text())
        sections["gpu"] = f"{gpu['hardware']}\n\n{contest_table(gpu['rows'])}"
    pages.rewrite(docs / "performance.md", overview)
    pages.rewrite(docs / "benchmarks.md", sections)
    pages.rewrite(docs / "deployment.md", {"latency": figures["latency"]})
    pages.rewrite(docs.parent / "README.md", {"headlines": overview["headlines"]})
    pages.write_speeds(rows, docs)
    plots.batch_sizes(sizes).savefig(docs / "batch_sizes.png", dpi=110)
    plots.jobs(rows).savefig(docs / "jobs.png", dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    compare.add_seconds(parser)
    parser.add_argument(
        "--resume",
        nargs="*",
        metavar="NAME",
        help="keep the saved run, and measure only what it lacks, what failed, and the calls that are named like these",
    )
    parser.add_argument("--goals", action="store_true", help="only print the saved run's rows that have a goal")
    args = parser.parse_args()
    is_saved = args.goals or args.resume is not None
    if is_saved and not CPU_FIGURES.exists():
        parser.error(f"there is no saved run in {CPU_FIGURES}")
    figures = json.loads(CPU_FIGURES.read_text()) if is_saved else {"rows": []}
    if args.goals:
        compare.show([row for row in figures["rows"] + fusing.median(figures["rows"]) if row["goal"]])
        return
    pages.contests_cited()  # a wrong marker should fail before the run, not after it
    forget(figures, args.resume or [])
    measure([c for name, c in CONTESTS.items() if not name.startswith("gpu:")], figures, args.seconds, CPU_FIGURES)
    publish(figures)
    compare.exit_if_failed(figures["rows"])
    if missing := [part.__name__ for part in PARTS if part.__name__ not in figures]:
        sys.exit(f"These measurements failed: {', '.join(missing)}.")


if __name__ == "__main__":
    main()
