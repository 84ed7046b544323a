"""The asv suite. A benchmark whose peer or device is missing is skipped, and shows as n/a."""

import contextlib
import functools
import tracemalloc

import numpy as np

from .calls import CALLS
from .contests import CONTESTS, use_threads

with contextlib.suppress(ImportError):
    import torch  # once, before asv forks a process for each benchmark

# The first variant of each function.
_FUNCTIONS = list({call.function: name for name, call in reversed(CALLS.items())}.values())[::-1]


class _Brief:
    rounds, repeat, sample_time, warmup_time, timeout = 1, (3, 5, 0.5), 0.005, 0.0, 300


def _arguments(name, count, dtype):
    block = CALLS[name].arguments(min(count, 1000), dtype)
    return [x[0, ...] if count == 1 else np.resize(x, (count, *x.shape[1:])) for x in block]


def _bound(name, arrays):
    call = CALLS[name]
    return functools.partial(call.function, **dict(zip(call.makers, arrays)), **call.options)


class Functions(_Brief):
    params = (_FUNCTIONS, ["float32", "float64"], [1, 100, 10_000, 300_000])
    param_names = ("function", "dtype", "records")

    def setup(self, name, dtype, count):
        self.call = _bound(name, _arguments(name, count, dtype))
        self.call()

    def time_forward(self, *_):
        self.call()


class Gradients(_Brief):
    params = ([name for name in _FUNCTIONS if name != "is_pose"], ["float32", "float64"], [1, 10_000])
    param_names = Functions.param_names

    def setup(self, name, dtype, count):
        if "torch" not in globals():
            raise NotImplementedError("needs torch")
        self.inputs = [torch.from_numpy(x).requires_grad_() for x in _arguments(name, count, dtype)]
        result = _bound(name, self.inputs)()
        self.result = result[0] if isinstance(result, tuple) else result
        self.cotangent = torch.ones_like(self.result)
        self.time_backward()

    def time_backward(self, *_):
        torch.autograd.grad(self.result, self.inputs, self.cotangent, retain_graph=True)


class Memory(_Brief):
    """One pose and many points. tracemalloc sees NumPy's allocator, from which large results and gradients come."""

    params = ([10**6, 10**7],)
    param_names = ("points",)
    unit = "bytes"

    def setup(self, count):
        if "torch" not in globals():
            raise NotImplementedError("needs torch")
        self.inputs = torch.eye(4, requires_grad=True), torch.ones(count, 3, requires_grad=True)
        self.forward = _bound("transform_points", self.inputs)

    @staticmethod
    def _excess(work):
        work()
        tracemalloc.start()
        results = work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - sum(x.nbytes for x in results)

    def peakmem_forward(self, _):
        self.forward()

    def track_bytes_beyond_the_result(self, _):
        return self._excess(lambda: [self.forward()])

    def track_bytes_beyond_the_gradients(self, _):
        moved = self.forward()
        return self._excess(lambda: torch.autograd.grad(moved, self.inputs, self.inputs[1], retain_graph=True))


class StartUp(_Brief):
    unit = "bytes"

    def track_peak_memory_with_a_warm_cache(self):
        names = CONTESTS["start-up, warm cache"].namespace()
        code = names["FIRST_CALL"] + "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        return [1024 * int(names["python"](code)) for _ in range(2)][-1]


def _prepared(contest, contender):
    rival = next((rival for rival in contest.rivals if rival.name == contender), None)
    try:
        names = contest.namespace()
        names.update(rival.setup(names) if rival and rival.setup else {})
    except ImportError as error:
        raise NotImplementedError(f"needs {error.name}") from None
    use_threads((rival and rival.threads) or contest.threads, names)
    wait = ", torch.cuda.synchronize()" if names.get("on_gpu") else ""
    call = eval(f"lambda: (({(rival or contest).expression}){wait})", names)
    call()
    return call


def _contenders(contest):
    return ["smallmat", *(rival.name for rival in contest.rivals)]


class Sizes(_Brief):
    params = ([2**power for power in range(23)], _contenders(CONTESTS["sizes: compose, 2^0"]))
    param_names = ("records", "contender")

    def setup(self, count, contender):
        self.call = _prepared(CONTESTS[f"sizes: compose, 2^{count.bit_length() - 1}"], contender)

    def time_compose(self, *_):
        self.call()


class Peers:
    """One benchmark for each contest, with its contenders side by side."""


def _add_contest(contest):
    calls = []

    def time_contest(self, contender):
        calls[-1]()

    vars(time_contest).update({name: value for name, value in vars(_Brief).items() if not name.startswith("_")})
    time_contest.__name__ = "time_" + "_".join("".join(c if c.isalnum() else " " for c in contest.name).split())
    time_contest.pretty_name, time_contest.version = contest.name, contest.expression
    time_contest.params, time_contest.param_names = (_contenders(contest),), ("contender",)
    time_contest.setup = lambda contender: calls.__setitem__(slice(None), [_prepared(contest, contender)])
    time_contest.teardown = lambda contender: calls.clear()
    setattr(Peers, time_contest.__name__, time_contest)


for _contest in CONTESTS.values():
    if not _contest.name.startswith("sizes:"):
        _add_contest(_contest)
