"""The asv suite. A benchmark whose peer or device is missing is skipped, and shows as n/a."""

import contextlib
import functools
import timeit

import numpy as np

from call_table import CALLS

from . import peers
from .contests import CONTESTS, use_threads
from .contests._contest import IMPORTS
from .contests.matrices import LARGEST_FUSE
from .contests.single import FIRST_CALL
from .other_calls import OTHER_CALLS, names_for

with contextlib.suppress(ImportError):
    # Once, before asv forks a process for each benchmark. The first backward pass would import the second.
    import torch
    import torch.fx.experimental.symbolic_shapes

# The first variant of each function.
_FUNCTIONS = list({call.function: name for name, call in reversed(CALLS.items())}.values())[::-1]


class _Timed:
    """These are `track_` benchmarks: asv's `time_` repeats `setup` before every call, and so times a cold one."""

    unit, timeout = "seconds", 300


def _seconds(call):
    """The least time per call, over five samples of about 5 ms, or two of a slow call."""
    call()
    first = timeit.timeit(call, number=1)
    number = max(1, int(0.005 / first))
    return min(timeit.repeat(call, number=number, repeat=5 if first < 0.2 else 2)) / number


def _arguments(name, count, dtype):
    block = CALLS[name].arguments(min(count, 1000), dtype)
    return [x[0, ...] if count == 1 else np.resize(x, (count, *x.shape[1:])) for x in block]


def _bound(name, arrays):
    call = CALLS[name]
    return functools.partial(call.function, **dict(zip(call.makers, arrays)), **call.options)


class Functions(_Timed):
    params = (_FUNCTIONS, ["float32", "float64"], [1, 100, 10_000, 300_000])
    param_names = ("function", "dtype", "records")

    def setup(self, name, dtype, count):
        self.call = _bound(name, _arguments(name, count, dtype))

    def track_forward(self, *_):
        return _seconds(self.call)


class Gradients(_Timed):
    params = ([name for name in _FUNCTIONS if name != "is_pose"], ["float32", "float64"], [1, 10_000])
    param_names = Functions.param_names

    def setup(self, name, dtype, count):
        if "torch" not in globals():
            raise NotImplementedError("needs torch")
        self.inputs = [torch.from_numpy(x).requires_grad_() for x in _arguments(name, count, dtype)]
        result = _bound(name, self.inputs)()
        self.result = result[0] if isinstance(result, tuple) else result
        self.cotangent = torch.ones_like(self.result)

    def track_backward(self, *_):
        return _seconds(lambda: torch.autograd.grad(self.result, self.inputs, self.cotangent, retain_graph=True))


class OtherCalls(_Timed):
    params = (list(OTHER_CALLS), [100, 10_000])
    param_names = ("function", "records")

    def setup(self, name, count):
        self.call = eval(f"lambda: {OTHER_CALLS[name]}", names_for(count))

    def track_call(self, *_):
        return _seconds(self.call)


class Memory:
    """One pose and many points. The contests named "memory" count what each call allocates."""

    params = ([10**6, 10**7],)
    param_names = ("points",)

    def setup(self, count):
        self.forward = _bound("transform_points", [np.eye(4, dtype=np.float32), np.ones((count, 3), np.float32)])

    def peakmem_forward(self, _):
        self.forward()


_PRINT_PEAK = "\nprint(1024 * int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
# The calls go on until the native entry, which another process is building, has taken over.
_PRINT_LONGEST_CALL = """
import time
a, longest, since = np.eye(4), 0, None
while since is None or time.perf_counter() < since + 0.5:
    start = time.perf_counter()
    sm.compose(a, a)
    longest = max(longest, time.perf_counter() - start)
    since = since or (None if sm._native.loading._loader.address is None else start)
    time.sleep(0.001)
print(longest)
"""


class StartUp:
    unit, timeout = "bytes", 300

    def track_peak_memory_with_a_warm_cache(self):
        return [int(peers.python(IMPORTS + FIRST_CALL + _PRINT_PEAK)) for _ in range(2)][-1]

    def track_peak_memory_compiling_the_largest_fuse(self):
        return int(peers.python(IMPORTS + LARGEST_FUSE + _PRINT_PEAK, warm=False))

    def track_longest_later_call_with_an_empty_cache(self):
        return float(peers.python(IMPORTS + FIRST_CALL + _PRINT_LONGEST_CALL, warm=False))

    track_longest_later_call_with_an_empty_cache.unit = "seconds"


def _prepared(contest, contender):
    rival = next((rival for rival in contest.rivals if rival.name == contender), None)
    try:
        names = contest.namespace()
        names.update(rival.setup(names) if rival and rival.setup else {})
    except ImportError as error:
        raise NotImplementedError(f"needs {error.name}") from None
    use_threads((rival and rival.threads) or contest.threads, names)
    wait = ", torch.cuda.synchronize()" if names.get("on_gpu") else ""
    return eval(f"lambda: (({(rival or contest).expression}){wait})", names)


def _contenders(contest):
    return ["smallmat", *(rival.name for rival in contest.rivals)]


class Sizes(_Timed):
    params = ([2**power for power in range(23)], _contenders(CONTESTS["sizes: compose, 2^0"]))
    param_names = ("records", "contender")

    def setup(self, count, contender):
        self.call = _prepared(CONTESTS[f"sizes: compose, 2^{count.bit_length() - 1}"], contender)

    def track_compose(self, *_):
        return _seconds(self.call)


class Peers(_Timed):
    """One benchmark for each contest, with its contenders side by side."""

    param_names = ("contender",)


def _add_contest(contest):
    prepared = {}

    def track(self, contender):
        call = prepared.pop(contender)
        return call() if contest.is_count else _seconds(call)

    track.__name__ = "track_" + "_".join("".join(c if c.isalnum() else " " for c in contest.name).split())
    track.pretty_name, track.version, track.params = contest.name, contest.expression, (_contenders(contest),)
    track.setup = lambda contender: prepared.update({contender: _prepared(contest, contender)})
    track.unit = "number" if contest.is_count else _Timed.unit
    setattr(Peers, track.__name__, track)


for _contest in CONTESTS.values():
    if not _contest.name.startswith("sizes:"):
        _add_contest(_contest)
