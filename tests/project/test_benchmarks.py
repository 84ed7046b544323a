"""Every benchmark runs, with no check on its time, so that none rots."""

import functools
import inspect
import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python

import smallmat as sm
from asv_bench import checking, compare, losses, pages, plots, regressions, report
from asv_bench.benchmarks import suite
from asv_bench.benchmarks.contests import CONTESTS, Contest, Rival, _contest
from call_table import CALLS

pytestmark = pytest.mark.usefixtures("threads")


# These take seconds each to compile or to set up, or repeat a quick contest at another size.
SLOW = re.compile(
    r"Dynamo|gradient of se3|vmap.*10,000|each size:(?!.* 5x5)|sizes:(?!.*\^[09]$)"
    r"|1080 x 1920, permuted|looped inside|of se3_log|float64, 2"
)


def rivals_of(name, is_slow):
    rivals = CONTESTS[name].rivals
    return [x for x in rivals if bool(x.is_slow or SLOW.search(name)) == is_slow]


@pytest.mark.parametrize(
    ("name", "is_slow"),
    [
        pytest.param(name, is_slow, marks=[pytest.mark.slow] * is_slow)
        for name in CONTESTS
        for is_slow in (False, True)
        if rivals_of(name, is_slow)
    ],
)
def test_each_rival_computes_what_we_do(name, is_slow, monkeypatch):
    monkeypatch.setattr(_contest, "MOST_RECORDS", 100_000)
    contest = CONTESTS[name]
    try:
        if any("compile" in rival.name for rival in rivals_of(name, is_slow)) and not name.startswith("gpu:"):
            import torch

            # Dynamo still traces the rival. The C++ that Inductor would take minutes to build is torch's to test.
            monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
        names = contest.namespace()
        ours = checking.our_result(contest, names)
        for rival in rivals_of(name, is_slow):
            checking.check(contest, rival, names, ours)
            if ours is None:
                assert all(eval(side.expression, names) is not None for side in (contest, rival))
    except ImportError as error:
        pytest.skip(f"needs {error.name}")


def test_only_yardsticks_go_uncompared():
    uncompared = {(name, x.name) for name, contest in CONTESTS.items() for x in contest.rivals if x.as_ours is None}
    yardstick = r"\(floor\)|^copy of|^import numpy|^a tenth of|^a megabyte|^all the functions"
    other_inputs = r"^stubbed launch:|^form: (an empty batch|a new .*size)"
    assert not [x for x in uncompared if not (re.search(yardstick, x[1]) or re.search(other_inputs, x[0]))]


@pytest.mark.parametrize("wrong", ["(1e6, 2e-9)", "(1e6, np.nan)", "1e6", "(-1e6, 1e-9)", "1 / 0"])
def test_a_wrong_rival_loses_its_row_and_a_missing_one_is_shown(wrong):
    absent = Rival("absent", "0", setup=lambda _: __import__("no_such_peer"))
    contest = Contest("pair", dict, "(1e6, 1e-9)", [absent, Rival("wrong", wrong), Rival("right", "[1e6, 1e-9]", 1e9)])
    ((absent, wrong, right),) = compare.run([contest], 0)
    assert absent["skipped"] == "needs no_such_peer" and compare.verdict(right).startswith("met")
    assert "failed" in wrong and "ratio" not in wrong
    with pytest.raises(SystemExit):
        compare.exit_if_failed([absent, wrong, right])


def test_a_rival_that_writes_nothing_is_caught():
    contest = Contest("out", lambda: {"out": np.zeros(2)}, "np.add(1, [1, 2], out)", [Rival("idle", "out")])
    assert "another result" in compare.measure(contest, 0)[0]["failed"]


def test_every_public_function_is_on_the_dashboard():
    functions = {
        name
        for name in sm.__all__
        if callable(x := getattr(sm, name)) and hasattr(x, "__wrapped__") | inspect.isfunction(x)
    }
    methods = {f"Robot.{name}" for name, _ in inspect.getmembers(sm.Robot, callable) if not name.startswith("_")}
    shown = {CALLS[name].function.__name__ for name in suite.Functions.params[0]} | set(suite.OtherCalls.params[0])
    assert {"compose", "scan", "covariance"} < functions
    assert (functions | methods) - shown == {"get_num_threads", "set_num_threads"}


def test_every_contest_is_on_the_dashboard():
    shown = {track.pretty_name for name, track in vars(suite.Peers).items() if name.startswith("track_")}
    assert shown == {name for name in CONTESTS if not name.startswith("sizes:")}


@pytest.mark.slow
def test_a_contest_can_run_where_dynamo_is_not_loaded():
    assert CONTESTS["one compose 4x4"].is_alone
    ((row, _),) = compare.run([CONTESTS["one compose 4x4"]], 0)
    assert row["rival"] == "a.dot(b)" and row["ratio"] > 0
    assert run_python("import sys, asv_bench.compare; print('torch' in sys.modules)") == "False\n"


def test_an_allowance_widens_the_goal():
    (row,) = compare.measure(Contest("ones", dict, "np.ones(1)", [Rival("same", "np.ones(1)", 2, allowance=1)]), 0)
    assert row["goal"] * row["theirs"] == pytest.approx(2 * row["theirs"] + 1)


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        *((kind, 1) for kind in (suite.Memory, suite.Sizes)),
        *((kind, 20) for kind in (suite.Functions, suite.Gradients)),
        *(pytest.param(kind, 1, marks=pytest.mark.slow) for kind in (suite.Functions, suite.Gradients, suite.StartUp)),
        pytest.param(suite.OtherCalls, 1, marks=pytest.mark.slow),
    ],
)
def test_the_asv_suite_runs(kind, step):
    methods = [name for name in vars(kind) if name.startswith(("track_", "peakmem_"))]
    assert methods
    smallest = [values[::step] if isinstance(values[0], str) else values[:1] for values in getattr(kind, "params", ())]
    for params in itertools.product(*smallest):
        benchmark = kind()
        try:
            getattr(benchmark, "setup", lambda *_: None)(*params)
        except NotImplementedError as reason:
            pytest.skip(str(reason))
        for name in methods:
            result = getattr(benchmark, name)(*params)
            assert result > 0 if name.startswith("track_") else result is None


def test_a_contest_is_an_asv_benchmark():
    track = suite.Peers.track_one_compose_4x4
    track.setup("a.dot(b)")
    assert track(suite.Peers(), "a.dot(b)") > 0


def test_a_regression_is_reported_and_drift_is_not(capsys):
    ticks = itertools.count()

    class Drifting:
        def __init__(self, **costs):
            self.costs, self.cases = costs, [[name] for name in costs]

        def seconds(self, case):
            return self.costs[case[0]] * (1 + next(ticks) // 7 % 2)

    base, new = Drifting(same=1, worse=1, better=2, removed=1), Drifting(same=1, worse=1.5, better=1, added=1)
    assert regressions.report(base, new, "") == 1
    *changes, total = capsys.readouterr().out.splitlines()
    assert [(line.split()[0], line.split()[-1]) for line in changes] == [("worse", "SLOWER"), ("better", "faster")]
    assert total == "1 of 3 cases got slower."


@pytest.mark.slow
def test_a_checkout_times_its_own_cases():
    checkout = regressions.Checkout(Path(__file__).parents[2])
    with checkout.process:
        assert checkout.seconds(checkout.cases[0]) > 0 and checkout.cases[-1][0] == "backward"


def made_up_row(contest, rival, ratio, goal=None):
    rival = Rival(rival, "", goal) if isinstance(rival, str) else rival
    return compare.row_of(CONTESTS[contest], rival) | {
        "ours": 2e-6,
        "theirs": 2e-6 / ratio,
        "ratio": ratio,
        "spread": 0.1,
    }


def test_every_speed_marker_and_job_names_a_contest():
    assert set(report.HEADLINES).union(*pages.contests_cited().values()) <= set(CONTESTS)
    for start in plots.JOBS:
        assert any(x.is_peer for name in CONTESTS if name.startswith(start) for x in CONTESTS[name].rivals), start


def test_the_chart_and_the_headlines_take_the_strongest_rival_on_the_worst_input():
    ourselves = Rival("ours", "", is_own=True)
    garage = [made_up_row("pose graph, parking garage", *x) for x in (("A", 0.01), ("B", 0.1), (ourselves, 3))]
    sphere = made_up_row("pose graph, sphere", "A", 0.5)
    assert list(plots.worst_of_each_job([*garage, sphere]).values()) == [sphere]
    assert "| 10 times as fast as B (20 µs) | 100 times as fast as A (200 µs) |" in report.headlines(garage)


def test_every_loss_is_listed_or_stood_for_by_a_worse_one_of_its_kind():
    glm = [made_up_row(name, "PyGLM", x) for name, x in (("one compose 4x4", 2), ("one matmul 3x3", 3))]
    new, draw, floor = (
        made_up_row("pose graph, sphere", *x) for x in (("A", 1.5), ("B", 1.05), (Rival("floor", "", as_ours=None), 9))
    )
    assert [(row, bool(why)) for row, why in losses.losses([*glm, new, draw, floor])] == [(glm[1], True), (new, False)]


def test_a_speed_marker_gets_a_sentence(tmp_path):
    page, marker = tmp_path / "recipes/icp.md", "<!-- speed: a callback on tuples -->\n"
    page.parent.mkdir()
    page.write_text(f"Before.\n{marker}<!-- end -->\nAfter.\n")
    rows = [made_up_row("a callback on tuples", *x) for x in (("A", 0.004), ("B", 1.02), ("C", 2))]
    for _ in range(2):
        pages.write_speeds([*rows, {"contest": "a callback on tuples", "rival": "D", "skipped": "needs d"}], tmp_path)
    assert page.read_text(encoding="utf-8") == (
        f"Before.\n{marker}\nsmallmat takes 2 µs, which is 2 times as slow as C (1 µs), "
        "about as fast as B (1.96 µs) and 250 times as fast as A (500 µs).\n\n<!-- end -->\nAfter.\n"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<!-- speed: nothing -->\n<!-- end -->", "no contest has that name"),
        ("<!-- speed: GICP, lidar -->\nProse.\n<!-- other -->\n<!-- end -->", "needs a line"),
    ],
)
def test_a_wrong_speed_marker_is_an_error(text, message, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(ValueError, match=message):
        pages.contests_cited(tmp_path)


PARTS = dict.fromkeys((part.__name__ for part in report.PARTS), "")


def test_a_run_goes_on_past_a_failure_and_can_be_resumed(tmp_path):
    first, saved = Contest("first", dict, "np.ones(1)", [Rival("same", "np.ones(1)")]), tmp_path / "run.json"
    second, broken = first._replace(name="second"), {"expression": "1 / 0"}

    def measured(contests, figures):
        report.measure(contests, figures, 0, saved)
        return {row["contest"]: "ratio" in row for row in json.loads(saved.read_text())["rows"]}

    assert measured([first._replace(**broken), second], {"rows": [], **PARTS}) == {"first": False, "second": True}
    assert measured([first, second._replace(**broken)], json.loads(saved.read_text())) == {
        "first": True,
        "second": True,
    }


def test_only_the_worst_size_is_published():
    ratios = {"one solve 2x2": 0.1, "one solve 12x12": 0.3, "one solve 16x16": 0.2, "solve 2x2, 10,000": 0.1}
    worst = report.worst_sizes([made_up_row(f"each size: {name}", "NumPy", x) for name, x in ratios.items()])
    assert [row["contest"] for row in worst] == ["each size: one solve 12x12", "each size: solve 2x2, 10,000"]


def test_every_contest_is_published(tmp_path, monkeypatch):
    docs = shutil.copytree(pages.DOCS, tmp_path / "docs", ignore=shutil.ignore_patterns("*.png"))
    readme = shutil.copy(pages.DOCS.parent / "README.md", tmp_path / "README.md")
    monkeypatch.setattr(report, "GPU_FIGURES", tmp_path / "gpu.json")
    rows = [made_up_row(name, x, 0.123) for name, contest in CONTESTS.items() for x in contest.rivals]
    on_gpu = [row for row in rows if row["contest"].startswith("gpu:")]
    report.GPU_FIGURES.write_text(json.dumps({"hardware": "Some GPU.", "rows": on_gpu}))
    failed = [compare.row_of(x, x.rivals[0]) | {"failed": "Oops"} for x in CONTESTS.values()]
    report.publish(
        {"rows": [x for x in rows + failed if not x["contest"].startswith("gpu:")], "hardware": "", **PARTS}, docs
    )
    overview, text = ((docs / name).read_text(encoding="utf-8") for name in ("performance.md", "benchmarks.md"))
    summed_up = ("sizes:", "each size:", "memory:", report.fusing.UNFUSED)
    shown = [row for row in rows if not row["contest"].startswith(summed_up)]
    assert text.count("| 16.3 µs | 0.12 |") == len(shown) + 2  # In the other worst sizes, a failure comes first.
    assert overview.count("| 16.3 µs | 0.12 |") == len(plots.JOBS) and "failed: Oops" in text
    assert readme.read_text(encoding="utf-8").count("| 8.1 times as fast") == len(report.HEADLINES)
    assert "Some GPU." in text and (docs / "jobs.png").exists() and (docs / "batch_sizes.png").exists()
