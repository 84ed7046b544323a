"""Measure everything and rewrite the tables and the plot of docs/performance.md: `make figures`.

The GPU table is rewritten only if `make test-gpu` has left its figures in asv_bench/results/gpu.json.
"""

import json
import re
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import smallmat as sm

from . import compare
from .benchmarks.contests import (
    CONTESTS,
    batches,
    drop_ins,
    forms,
    jobs,
    matrices,
    models,
    robots,
    rotations,
    single,
    training,
    transforms,
)
from .benchmarks.suite import Memory, StartUp

DOCS = Path(__file__).parent.parent / "docs"
GPU_FIGURES = Path(__file__).parent / "results/gpu.json"
SECTIONS = {
    "jobs": [jobs, models],
    "calls": [single],
    "forms": [forms],
    "batches": [batches, robots, rotations, training],
    "matrices": [matrices],
    "transforms": [transforms],
    "drop-ins": [drop_ins],
}


def names_in(modules):
    return {contest.name for module in modules for group in module.GROUPS for contest in group()}


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def contest_table(rows):
    cells = []
    for previous, row in zip([{}, *rows], rows):
        name = (
            ""
            if previous.get("contest") == row["contest"]
            else row["contest"].removeprefix("gpu: ").removeprefix("form: ").removeprefix("drop-in ")
        )
        if "skipped" in row:
            cells.append([name, "", row["rival"], f"skipped: {row['skipped']}", "", ""])
            continue
        ours, theirs = (compare.duration(row[side]) for side in ("ours", "theirs"))
        cells.append([name, ours if name else "", row["rival"], theirs, f"{row['ratio']:.2g}", compare.verdict(row)])
    return table(["Call", "Ours", "Rival", "Theirs", "Ratio", "Goal"], cells)


def plot(rows):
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
    figure.savefig(DOCS / "batch_sizes.png", dpi=110)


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


def memory():
    rows, benchmark = (
        [["A process that composes once, cache warm", StartUp().track_peak_memory_with_a_warm_cache()]],
        Memory(),
    )
    for count in Memory.params[0]:
        benchmark.setup(count)
        rows.append(
            [
                f"`transform_points` on {count:,} points, beyond its result",
                benchmark.track_bytes_beyond_the_result(count),
            ]
        )
        rows.append(["Its backward pass, beyond its gradients", benchmark.track_bytes_beyond_the_gradients(count)])
    return table(["What", "Peak"], [[what, f"{size / 1e6:.3g} MB"] for what, size in rows])


def rewrite(page, sections):
    text = (DOCS / page).read_text()
    for name, content in sections.items():
        text = re.sub(
            rf"(<!-- {name} -->\n).*?(<!-- end -->)", lambda m, c=content: f"{m[1]}\n{c}\n\n{m[2]}", text, flags=re.S
        )
    (DOCS / page).write_text(text)


def publish(rows):
    sizes, products = (
        [row for row in rows if row["contest"].startswith(start)] for start in ("sizes:", "3x3 products")
    )
    plot(sizes)
    worst = max((row for row in sizes if row["goal"]), key=lambda row: row["ratio"])
    sections = {
        "hardware": compare.hardware(),
        **{
            section: contest_table(
                [row for row in rows if row["contest"] in names_in(modules) and row not in sizes + products]
            )
            for section, modules in SECTIONS.items()
        },
        "products": contest_table(products),
        "sizes": f"The largest ratio to it is {worst['ratio']:.2g}, at a batch of {worst['items']:,}; the goal is 2.",
        "memory": memory(),
    }
    if GPU_FIGURES.exists():
        figures = json.loads(GPU_FIGURES.read_text())
        sections["gpu"] = f"{figures['hardware']}\n\n{contest_table(figures['rows'])}"
    rewrite("performance.md", sections)
    rewrite("deployment.md", {"latency": latency()})


if __name__ == "__main__":
    publish(list(compare.run([contest for contest in CONTESTS.values() if not contest.name.startswith("gpu:")])))
