"""A fused function leaves the user's objects as they were, and notices when one that it depends on has changed."""

import collections
import copy
import pickle
import random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import smallmat as sm
from smallmat import Vec3

torch = pytest.importorskip("torch")
nn, X, previous = torch.nn, torch.tensor([[1.0, 2, 3], [-1, 0.5, 2]]), np.zeros(3)


def batched(f):
    return sm.fuse(f, shapes=[Vec3], batched=True)


class Keeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))
        self.last, self.count, self.history, self.seen = np.zeros(3), 0, [], {}

    def filters(self, x):
        self.last = 0.9 * self.last + 0.1 * x
        return self.last

    def replaces_a_buffer(self, x):
        self.total = self.total + 1
        return x

    def adds_to_a_buffer(self, x):
        self.total += 1
        return x

    def counts(self, x):
        self.count += 1
        return x * (self.count > 100)

    def keeps_a_loss(self, x):
        self.loss = x.pow(2).mean()
        return x

    def appends(self, x):
        self.history.append(x)
        return x

    def updates(self, x):
        self.seen.update(x=x)
        return x


@pytest.mark.parametrize(
    "name", ["filters", "replaces_a_buffer", "adds_to_a_buffer", "counts", "keeps_a_loss", "appends", "updates"]
)
def test_storing_state_is_an_error_that_leaves_no_trace(name):
    keeper = Keeper()
    with pytest.raises(TypeError, match=r"test_outside_objects.py, line \d+\): (it stores|.*write)"):
        sm.fuse(getattr(keeper, name), shapes=[Vec3])
    assert (keeper.total.item(), keeper.count, keeper.history, keeper.seen) == (0, 0, [], {})
    assert keeper.last.tolist() == [0, 0, 0] and not hasattr(keeper, "loss")


def test_a_global_may_not_carry_a_value_from_call_to_call():
    def smooth(x):
        global previous
        previous = 0.9 * previous + 0.1 * x
        return previous

    with pytest.raises(TypeError, match="it stores `previous`"):
        sm.fuse(smooth, shapes=[Vec3])
    assert previous.tolist() == [0, 0, 0]


def test_a_write_that_is_never_read_is_an_error_too():
    last, steps = np.sin, {"first": np.sin}

    def to_a_global(x):
        global previous
        previous = 2 * x
        return x

    def to_a_variable(x):
        nonlocal last
        last = 2 * x
        return x

    def to_a_dictionary(x):
        steps["last"] = 2 * x
        return x

    for f in (to_a_global, to_a_variable, to_a_dictionary):
        with pytest.raises(TypeError, match="it stores"):
            sm.fuse(f, shapes=[Vec3])
    assert (previous.tolist(), last, steps) == ([0, 0, 0], np.sin, {"first": np.sin})


def test_a_variable_that_a_call_would_set_again_is_an_error():
    was_called = False

    def f(x):
        nonlocal was_called
        was_called = True
        return x

    fused = sm.fuse(f, shapes=[Vec3])
    assert fused(np.ones(3)).tolist() == [1, 1, 1] and was_called
    was_called = False
    with pytest.raises(ValueError, match="`was_called` has changed"):
        fused(np.ones(3))


def test_a_cache_may_be_filled():
    cache = {}

    def f(x):
        if "scale" not in cache:
            cache["scale"] = np.arange(3.0)
        return x * cache["scale"]

    fused = sm.fuse(f, shapes=[Vec3])
    cache["other"] = 1
    assert fused(np.ones(3)).tolist() == [0, 1, 2]


def test_a_pruned_layer_works_and_keeps_its_weight():
    from torch.nn.utils import prune

    layer = prune.l1_unstructured(nn.Linear(3, 3), "weight", 3)
    weight, fused = layer.weight, batched(layer)
    assert layer.weight is weight
    for _ in range(2):
        layer.weight_orig.data += 1
        torch.testing.assert_close(fused(X), layer(X))


def tied():
    network = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    network[1].weight = network[0].weight
    return network


CHANGES = {
    "hook": lambda m: m[0].register_forward_hook(lambda *_: None),
    "pre-hook": lambda m: m.register_forward_pre_hook(lambda *_: None),
    "backward hook": lambda m: m[1].register_full_backward_hook(lambda *_: None),
    "hook removed": lambda m: m.handle.remove(),
    "append": lambda m: m.append(nn.Tanh()),
    "forward": lambda m: setattr(m[0], "forward", torch.sin),
    "untied": lambda m: setattr(m[1], "weight", nn.Parameter(torch.eye(3))),
    "assigned": lambda m: m.load_state_dict(m.state_dict(), assign=True),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_a_network_is_noticed(name):
    network = tied()
    network.handle = network[1].register_forward_hook(lambda module, given, y: 2 * y)
    fused = batched(network)
    for _ in range(3):
        torch.testing.assert_close(fused(X), network(X))
    CHANGES[name](network)
    with pytest.raises(ValueError, match="has changed"):
        fused(X)


@pytest.mark.parametrize("name", ["turn", "normal", "scale", "gains", "flags", "queue", "act", "helper", "defaults"])
def test_a_change_to_any_object_is_noticed(name):
    turn, normal = Rotation.identity(), torch.distributions.Normal(torch.zeros(3), torch.ones(3), validate_args=False)
    gains, flags, queue, act = {}, set(), collections.deque([1.0]), torch.sin

    def helper(x, k=2.0):
        return x * k

    def f(x):
        return act(helper(normal.log_prob(x))) * gains.get("a", 1.0) * queue[-1] + len(flags) + float(turn.magnitude())

    fused = batched(f)
    for _ in range(3):
        torch.testing.assert_close(fused(X), f(X))
    turn = Rotation.from_rotvec([0, 0, 1]) if name == "turn" else turn
    normal = torch.distributions.Normal(X[0], X[0]) if name == "normal" else normal
    normal.scale.mul_(1 + (name == "scale"))
    gains.update({"a": 3.0} if name == "gains" else {})
    flags.update("a" * (name == "flags"))
    queue.extend([2.0] * (name == "queue"))
    act, helper = torch.cos if name == "act" else act, (lambda x: x) if name == "helper" else helper
    if name == "defaults":
        helper.__defaults__ = (3.0,)
    with pytest.raises(ValueError, match="has changed"):
        fused(X)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.gain = nn.Linear(3, 3), 2.0
        self.fast = batched(self.slow)

    def slow(self, x):
        return self.linear(x) * (self.gain if self.training else 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))], ids=["copy", "pickle"])
def test_a_copy_watches_its_own_constants(duplicate):
    model = Model()
    first, second = duplicate(model).eval(), duplicate(model)
    model.gain = 3.0
    with pytest.raises(ValueError, match=r"test_outside_objects.py, line \d+\): `self.training` has changed"):
        first.fast(X)
    for _ in range(3):
        torch.testing.assert_close(second.fast(X), second.slow(X))
    second.gain = 5.0
    with pytest.raises(ValueError, match=r"`self\.gain` has changed"):
        second.fast(X)


def test_compiled_code_notices_a_change_and_takes_any_float_for_an_option():
    model = Model()
    fused = sm.fuse(lambda x, k=1.0: model.slow(x) * k, shapes=[Vec3])
    compiled = torch.compile(lambda x, k: fused(x, k), backend="aot_eager")
    for k in (1.0, 2.0, 3.0):
        torch.testing.assert_close(compiled(X, k), model.slow(X) * k)
    model.eval()
    with pytest.raises(ValueError, match="training` has changed"):
        compiled(X, 3.0)


def hooked():
    layer = nn.Identity()
    layer.register_full_backward_hook(lambda *_: None)
    return layer


LAYER = nn.Linear(3, 3)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (hooked, "has a backward hook"),
        (lambda: torch.jit.trace(LAYER, X), "is a TorchScript module"),
        (lambda: lambda x: x * float(LAYER.bias.detach().numpy()[0]), "cannot become a NumPy array"),
        (lambda: lambda x: torch.distributions.Normal(x, x, validate_args=True).log_prob(x), "validate_args=False"),
        (lambda: lambda x: torch.distributions.Beta(x + 1, x + 2, False).log_prob(x), "lgamma cannot be traced"),
        (lambda: lambda x: torch.complex(x, x).abs(), "a complex tensor"),
        (lambda: lambda x: x * random.random(), "draws random numbers"),
        (lambda: lambda x: x * np.random.default_rng().random(), "draws random numbers"),
        (lambda: lambda x: x.mul_(2), "a write to an argument"),
        (lambda: lambda x: np.divide(x, 2, out=x), "a write to an argument"),
    ],
)
def test_what_cannot_be_followed_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=rf"(?=.*test_outside_objects.py, line).*{message}"):
        batched(make())


def test_options_that_cannot_be_traced_at_once():
    assert sm.fuse(lambda x, k=None: x * k, shapes=[Vec3])(np.ones(3), 2.0).tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="module with tensors cannot be an option"):
        sm.fuse(lambda x, layer: layer(x), shapes=[Vec3])(X, LAYER)
