"""Every benchmark runs, with no check on its time, so that none rots."""

import itertools
from pathlib import Path

import pytest

from asv_bench import compare, regressions
from asv_bench.benchmarks import suite
from asv_bench.benchmarks.contests import CONTESTS, Contest, Rival, _contest

pytestmark = pytest.mark.usefixtures("threads")


def rivals_of(name, is_slow):
    return [
        rival
        for rival in CONTESTS[name].rivals
        if (rival.is_slow or "compile" in rival.name or name.startswith("first call")) == is_slow
    ]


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
        for rival in rivals_of(name, is_slow):
            names.update(rival.setup(names) if rival.setup else {})
            compare.check(CONTESTS[name], rival, names)
    except ImportError as error:
        pytest.skip(f"needs {error.name}")


def test_a_wrong_rival_is_caught_and_a_missing_one_is_shown():
    rivals = [Rival("absent", "0", setup=lambda _: __import__("no_such_peer")), Rival("right", "np.ones(1)", goal=1e9)]
    contest = Contest("ones", dict, "np.ones(1)", rivals)
    absent, right = compare.run([contest], 0)
    assert absent["skipped"] == "needs no_such_peer" and compare.verdict(right).startswith("met")
    with pytest.raises(AssertionError, match="another result"):
        compare.measure(contest._replace(expression="np.ones(1) + 1"))


@pytest.mark.parametrize("kind", [suite.Functions, suite.Gradients, suite.Memory, suite.StartUp, suite.Sizes])
def test_the_asv_suite_runs(kind):
    methods = [name for name in vars(kind) if name.startswith(("track_", "peakmem_"))]
    assert methods
    smallest = [values if isinstance(values[0], str) else values[:1] for values in getattr(kind, "params", ())]
    for params in itertools.product(*smallest):
        benchmark = kind()
        try:
            getattr(benchmark, "setup", int)(*params)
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


def test_a_checkout_times_its_own_cases():
    checkout = regressions.Checkout(Path(__file__).parents[1])
    with checkout.process:
        assert checkout.seconds(checkout.cases[0]) > 0 and checkout.cases[-1][0] == "backward"
