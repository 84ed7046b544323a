"""Every benchmark runs, with no check on its time, so that none rots."""

import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import run_python

from asv_bench import compare, pages, plots, regressions, report
from asv_bench.benchmarks import suite
from asv_bench.benchmarks.contests import CONTESTS, Contest, Rival, _contest

pytestmark = pytest.mark.usefixtures("threads")


# These take seconds each to compile or to set up, or repeat a quick contest at another size.
SLOW = re.compile(
    r"first call|start-up, empty|Dynamo|gradient of se3|vmap.*10,000|each size:(?!.* 5x5)|sizes:(?!.*\^[09]$)"
    r"|1080 x 1920, permuted|looped inside|residual and Jacobians|drop-in.*10,000|of se3_log|float64, 2"
)


def rivals_of(name, is_slow):
    rivals = CONTESTS[name].rivals
    return [x for x in rivals if bool(x.is_slow or "compile" in x.name or SLOW.search(name)) == is_slow]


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
    try:
        names = CONTESTS[name].namespace()
        eval(CONTESTS[name].expression, names)  # the dashboard runs it with no rival set up
        for rival in rivals_of(name, is_slow):
            names.update(rival.setup(names) if rival.setup else {})
            compare.check(CONTESTS[name], rival, names)
    except ImportError as error:
        pytest.skip(f"needs {error.name}")


def test_a_wrong_rival_is_caught_and_a_missing_one_is_shown():
    rivals = [Rival("absent", "0", setup=lambda _: __import__("no_such_peer")), Rival("right", "np.ones(1)", goal=1e9)]
    contest = Contest("ones", dict, "np.ones(1)", rivals)
    ((absent, right),) = compare.run([contest], 0)
    assert absent["skipped"] == "needs no_such_peer" and compare.verdict(right).startswith("met")
    with pytest.raises(AssertionError, match="another result"):
        compare.measure(contest._replace(expression="np.ones(1) + 1"))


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
        *((kind, 1) for kind in (suite.Memory, suite.Temporaries, suite.Sizes)),
        *((kind, 20) for kind in (suite.Functions, suite.Gradients)),
        *(pytest.param(kind, 1, marks=pytest.mark.slow) for kind in (suite.Functions, suite.Gradients, suite.StartUp)),
        pytest.param(suite.LeastSquares, 1, marks=pytest.mark.slow),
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
    times = {"ours": 2e-6, "theirs": 2e-6 / ratio, "ratio": ratio}
    return {"contest": contest, "rival": rival, "items": CONTESTS[contest].items, "goal": goal, **times}


def test_every_speed_marker_and_job_names_a_contest():
    assert set(plots.JOBS).union(*pages.contests_cited().values()) <= set(CONTESTS)


def test_a_speed_marker_gets_a_sentence(tmp_path):
    page, marker = tmp_path / "recipes/icp.md", "<!-- speed: a callback on tuples -->\n"
    page.parent.mkdir()
    page.write_text(f"Before.\n{marker}<!-- end -->\nAfter.\n")
    rows = [made_up_row("a callback on tuples", *x) for x in (("A", 0.004), ("B", 1.02), ("C", 2))]
    for _ in range(2):
        pages.write_speeds([*rows, {"contest": "a callback on tuples", "rival": "D", "skipped": "needs d"}], tmp_path)
    assert page.read_text(encoding="utf-8") == (
        f"Before.\n{marker}\nsmallmat takes 2 µs, which is 250 times as fast as A (500 µs), "
        "about as fast as B (1.96 µs) and 2 times as slow as C (1 µs).\n\n<!-- end -->\nAfter.\n"
    )
    assert plots.best_rivals(rows) == rows[2:]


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


def test_a_run_that_fails_is_saved_and_can_be_resumed(tmp_path):
    first, saved = Contest("first", dict, "np.ones(1)", [Rival("same", "np.ones(1)")]), tmp_path / "run.json"
    second, broken = first._replace(name="second"), {"expression": "1 / 0"}
    with pytest.raises(ZeroDivisionError):
        report.measure(
            [first, second._replace(**broken)],
            {"rows": [], "memory": "", "latency": "", "stall": "", "share": ""},
            0,
            saved,
        )
    report.measure([first._replace(**broken), second], json.loads(saved.read_text()), 0, saved)
    assert [row["contest"] for row in json.loads(saved.read_text())["rows"]] == ["first", "second"]


def test_only_the_worst_size_is_published():
    ratios = {"one solve 2x2": 0.1, "one solve 12x12": 0.3, "one solve 16x16": 0.2, "solve 2x2, 10,000": 0.1}
    worst = report.worst_sizes([made_up_row(f"each size: {name}", "NumPy", x) for name, x in ratios.items()])
    assert [row["contest"] for row in worst] == ["each size: one solve 12x12", "each size: solve 2x2, 10,000"]


def test_every_contest_is_published(tmp_path, monkeypatch):
    docs = shutil.copytree(pages.DOCS, tmp_path / "docs", ignore=shutil.ignore_patterns("*.png"))
    readme = shutil.copy(pages.DOCS.parent / "README.md", tmp_path / "README.md")
    monkeypatch.setattr(report, "GPU_FIGURES", tmp_path / "gpu.json")
    rows = [made_up_row(name, x.name, 0.123, x.goal) for name, contest in CONTESTS.items() for x in contest.rivals]
    on_gpu = [row for row in rows if row["contest"].startswith("gpu:")]
    report.GPU_FIGURES.write_text(json.dumps({"hardware": "Some GPU.", "rows": on_gpu}))
    report.publish(
        {
            "rows": [x for x in rows if x not in on_gpu],
            "hardware": "",
            "memory": "",
            "latency": "",
            "stall": "",
            "share": "",
        },
        docs,
    )
    text = "".join((docs / name).read_text(encoding="utf-8") for name in ("performance.md", "benchmarks.md"))
    shown = [row for row in rows if not row["contest"].startswith(("sizes:", "each size:"))]
    assert text.count("| 16.3 µs | 0.12 |") == len(shown) + 6  # the worst sizes of three functions, singly and not
    assert readme.read_text(encoding="utf-8").count("8.1 times as fast") == len(report.HEADLINES)
    assert "Some GPU." in text and (docs / "jobs.png").exists() and (docs / "batch_sizes.png").exists()
