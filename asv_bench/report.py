"""Measure everything and rewrite the figures in the manual: `make figures`.

The run is saved after each contest, in asv_bench/results/cpu.json. The GPU table is rewritten only if `make test-gpu`
has left its figures in asv_bench/results/gpu.json.
"""

import argparse
import json
import re
import time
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
    robots,
    rotations,
    single,
    solvers,
    training,
    transforms,
)
from .benchmarks.suite import Memory, StartUp, Temporaries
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
SECTIONS = {
    "calls": [single],
    "forms": [forms],
    "batches": [batches, robots, training],
    "rotations": [rotations],
    "matrices": [matrices],
    "transforms": [transforms],
    "steps": [jobs],
    "solvers": [solvers],
    "matches": [matches],
    "loops": [loops],
    "fusing": [fusing],
    "drop-ins": [drop_ins],
    "stubbed gpu": [gpu_host],
}


def names_in(modules):
    return {contest.name for module in modules for group in module.GROUPS for contest in group()}


def contest_table(rows):
    cells = []
    for previous, row in zip([{}, *rows], rows):
        name = (
            ""
            if previous.get("contest") == row["contest"]
            else re.sub(r"^(gpu:|stubbed launch:|form:|each size:|drop-in) ", "", row["contest"])
        )
        if "skipped" in row:
            cells.append([name, "", row["rival"], f"skipped: {row['skipped']}", ""])
            continue
        ours, theirs = (compare.figure(row, side) for side in ("ours", "theirs"))
        cells.append([name, ours if name else "", row["rival"], theirs, f"{row['ratio']:.2g}"])
    return table(["Call", "Ours", "Rival", "Theirs", "Ratio"], cells)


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


def _peaks():
    """What, and its bytes."""
    start, one_pose, temporaries = StartUp(), Memory(), Temporaries()
    start.setup()
    yield "A process that composes once, cache warm", start.track_peak_memory_with_a_warm_cache()
    yield "A process that compiles the largest fuse", start.track_peak_memory_compiling_the_largest_fuse()
    for count in Memory.params[0]:
        one_pose.setup(count)
        what = f"`transform_points` on {count:,} points, beyond its result"
        yield what, one_pose.track_bytes_beyond_the_result(count)
        yield "Its backward pass, beyond its gradients", one_pose.track_bytes_beyond_the_gradients(count)
        for name in Temporaries.params[0]:
            what = f"With {name if ' ' in name else f'`{name}`'}, beyond the result"
            yield what, temporaries.track_bytes_beyond_the_result(name, count)


def memory():
    return table(["What", "Peak"], [[what, f"{size / 1e6:.3g} MB"] for what, size in _peaks()])


def stall():
    start = StartUp()
    start.setup()
    longest = compare.duration(start.track_longest_later_call_with_an_empty_cache())
    return f"After the first call with an empty cache, the longest call of `compose` took {longest}."


def share():
    return "{} of the {} functions fuse with `shapes` alone.".format(*fusing.count_that_fuse())


def median_of_fused(rows):
    ratios = [row["ratio"] for row in rows if row["contest"].startswith(fusing.EACH) and row["goal"] and "ratio" in row]
    return f" The median ratio to `torch.compile` is {np.median(ratios):.2g}." if ratios else ""


def worst_sizes(rows):
    """Of contests that differ only in the size of their matrices, the one with the highest ratio."""
    groups = {}
    for row in rows:
        groups.setdefault(re.sub(r"\d+x\d+", "", row["contest"]), []).append(row)
    return [max(group, key=lambda row: row["ratio"]) for group in groups.values()]


def headlines(rows):
    """Each against its first rival, which is the usual way."""
    found = [(title, row) for name, title in HEADLINES.items() for row in pages.measured(rows, name)[:1]]
    return table(["Call", "smallmat is"], [[title, pages.against(row)] for title, row in found])


def measure(contests, figures, seconds, path):
    """Add to `figures` what it lacks, and save it at each step."""

    def save():
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(figures, indent=1))
        path.with_suffix(".part").replace(path)

    done = {row["contest"] for row in figures["rows"]}
    for rows in compare.run([contest for contest in contests if contest.name not in done], seconds):
        figures.update(rows=figures["rows"] + rows, hardware=compare.hardware())
        save()
    for part in (memory, latency, stall, share):
        if part.__name__ not in figures:
            figures[part.__name__] = part()
            save()


def publish(figures, docs=DOCS):
    rows = figures["rows"]
    sizes, products, each_size = (
        [row for row in rows if row["contest"].startswith(start)] for start in ("sizes:", "3x3 products", "each size:")
    )
    whole = [row for name in plots.JOBS for row in rows if row["contest"] == name]
    worst = max((row for row in sizes if row["goal"]), key=lambda row: row["ratio"])
    others = [row for row in rows if row not in sizes + products + each_size + whole]
    sections = {
        "hardware": figures["hardware"],
        "jobs": contest_table(whole),
        **{
            section: contest_table([row for row in others if row["contest"] in names])
            for section, names in zip(SECTIONS, map(names_in, SECTIONS.values()))
        },
        "each size": contest_table(worst_sizes(each_size)),
        "stall": figures["stall"],
        "fusing summary": figures["share"] + median_of_fused(rows),
        "products": contest_table(products),
        "sizes": f"The largest ratio to it is {worst['ratio']:.2g}, at a batch of {worst['items']:,}.",
        "memory": figures["memory"],
    }
    if GPU_FIGURES.exists():
        gpu = json.loads(GPU_FIGURES.read_text())
        sections["gpu"] = f"{gpu['hardware']}\n\n{contest_table(gpu['rows'])}"
        rows = rows + gpu["rows"]
    pages.rewrite(docs / "performance.md", {name: sections.pop(name) for name in ("hardware", "jobs")})
    pages.rewrite(docs / "benchmarks.md", sections)
    pages.rewrite(docs / "deployment.md", {"latency": figures["latency"]})
    pages.rewrite(docs.parent / "README.md", {"headlines": headlines(rows)})
    pages.write_speeds(rows, docs)
    plots.batch_sizes(sizes).savefig(docs / "batch_sizes.png", dpi=110)
    plots.jobs(whole).savefig(docs / "jobs.png", dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    compare.add_seconds(parser)
    parser.add_argument(
        "--resume",
        action="store_true",
        help="keep the saved run and measure only what it lacks; if it is whole, this only rewrites the pages",
    )
    args = parser.parse_args()
    if args.resume and not CPU_FIGURES.exists():
        parser.error(f"there is no saved run in {CPU_FIGURES}")
    pages.contests_cited()  # a wrong marker should fail before the run, not after it
    figures = json.loads(CPU_FIGURES.read_text()) if args.resume else {"rows": []}
    measure([c for name, c in CONTESTS.items() if not name.startswith("gpu:")], figures, args.seconds, CPU_FIGURES)
    publish(figures)


if __name__ == "__main__":
    main()
