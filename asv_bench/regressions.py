"""Find what got slower between two commits: `python -m asv_bench.regressions BASE NEW [PATTERN]`.

`asv continuous` times one commit after the other, and so reports a machine's drift as change. Here each commit runs its
own asv suite in a process of its own, and the two take turns on every case.
"""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from .compare import duration

FACTOR = 1.25
_ROUNDS = (3, 9, 27)  # a case that looks changed gets more
_WORKER = """
import itertools, json, sys
from asv_bench.benchmarks import suite

kinds = {"forward": suite.Functions, "backward": suite.Gradients}
print(json.dumps([[kind, *case] for kind in kinds for case in itertools.product(*kinds[kind].params)]), flush=True)
for line in sys.stdin:
    kind, *case = json.loads(line)
    benchmark = kinds[kind]()
    benchmark.setup(*case)
    print(getattr(benchmark, "track_" + kind)(*case), flush=True)
"""


class Checkout:
    """A process that times the cases of the source tree in `folder`."""

    def __init__(self, folder):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([sys.executable, "-c", _WORKER], cwd=folder, stdin=pipe, stdout=pipe, text=True)
        self.cases = self._answer()

    def _answer(self):
        return json.loads(self.process.stdout.readline() or sys.exit("A commit's benchmarks failed; see above."))

    def seconds(self, case):
        print(json.dumps(case), file=self.process.stdin, flush=True)
        return self._answer()


@contextlib.contextmanager
def checked_out(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], stdout=subprocess.PIPE)
        if archive.returncode:
            sys.exit(f"Cannot read the commit {commit}.")
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        checkout = Checkout(folder)
        with checkout.process:
            yield checkout


def change(base, new, case):
    """(seconds before, seconds after, ratio), or None unless three rounds in four agree on a change."""
    rounds = []
    for count in _ROUNDS:
        while len(rounds) < count:
            times = {side: side.seconds(case) for side in ((base, new) if len(rounds) % 2 else (new, base))}
            rounds.append((times[base], times[new], times[new] / times[base]))
        low, ratio, high = statistics.quantiles([ratio for *_, ratio in rounds], method="inclusive")
        if 1 / FACTOR < ratio < FACTOR:
            return None
    return None if low < 1 < high else tuple(map(statistics.median, zip(*rounds)))


def report(base, new, pattern):
    """Print the changes, and return how many cases got slower."""
    names = {" ".join(map(str, case)): case for case in new.cases if case in base.cases}
    names = {name: case for name, case in names.items() if re.search(pattern, name)}
    if not names:
        sys.exit(f"No case of both commits matches {pattern!r}.")
    slower = 0
    for name, case in names.items():
        if found := change(base, new, case):
            before, after, ratio = found
            slower += ratio > 1
            verdict = "SLOWER" if ratio > 1 else "faster"
            print(f"{name:55} {duration(before):>8} -> {duration(after):>8} {ratio:5.2f} {verdict}", flush=True)
    print(f"{slower} of {len(names)} cases got slower.")
    return slower


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base")
    parser.add_argument("new")
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression, such as 'forward compose'")
    arguments = parser.parse_args()
    with checked_out(arguments.base) as base, checked_out(arguments.new) as new:
        sys.exit(report(base, new, arguments.pattern) > 0)
