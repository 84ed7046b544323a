"""Comparing a rival's result with ours. One that computes something else would make the ratio meaningless."""

import numpy as np

from .benchmarks.contests import use_threads


def _arrays(result):
    if isinstance(result, (tuple, list)):
        return [x for part in result for x in _arrays(part)]
    if hasattr(result, "detach"):  # NumPy has no bfloat16
        result = result.detach().cpu().to(result.dtype if result.element_size() > 2 else float).numpy()
    return [np.asarray(result).ravel()]


def _is_needless(contest, rivals):
    """A call that is not compared is still made, to compile it before it is timed."""
    return (contest.is_fresh or contest.is_count) and all(rival.as_ours is None for rival in rivals)


def our_result(contest, names):
    """Of the second call, since the first takes a path that is not timed. As on the dashboard, no rival is set up."""
    if _is_needless(contest, contest.rivals):
        return None
    use_threads(contest.threads, names)
    for _ in range(1 if contest.is_fresh else 2):
        ours = eval(contest.expression, names)
    return ours.copy() if "out" in names and ours is names["out"] else ours


def check(contest, rival, names, ours):
    """Set the rival up, and compare. Each array is held to its own size, or a large one would hide a small one."""
    names.update(rival.setup(names) if rival.setup else {})
    if _is_needless(contest, [rival]):
        return
    if "out" in names:  # or a rival that wrote nothing there would agree
        names["out"][...] = 0
    use_threads(contest.threads, names)
    both = {**names, "result": eval(rival.expression, names), "ours": ours}
    if rival.as_ours is None:
        return
    parts, theirs = _arrays(eval(rival.our_part, both)), np.concatenate(_arrays(eval(rival.as_ours, both)), dtype=float)
    ends = np.cumsum([x.size for x in parts])
    if not 0 < theirs.size == ends[-1]:
        raise AssertionError(f"another result, of {theirs.size} numbers where ours has {ends[-1]}")
    for k, (x, y) in enumerate(zip(parts, np.split(theirs, ends))):
        tolerance = rival.tolerance or (1e-3 if x.dtype == np.float32 else 1e-9)
        gap, size = np.abs(x - y).max(initial=0), np.abs(x).max(initial=0)
        if not gap <= tolerance * size:
            raise AssertionError(f"another result: array {k} is off by {gap:.2g}, and its size is {size:.2g}")
