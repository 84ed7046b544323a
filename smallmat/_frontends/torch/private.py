"""The private names of torch that calls rely on. Each is looked up once, and belongs to a feature that needs it.

A feature with a missing name is turned off. Calls then take a slower way that is still right.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, Literal, TypeAlias

import torch
import torch.utils._device

Feature: TypeAlias = Literal["kernels", "transforms", "native entry", "hiding", "profiler", "tracing"]
NAMES: dict[str, Feature] = {}
_missing: set[Feature] = set()


def _find(feature: Feature, path: str) -> Any:  # torch gives its private names no types
    NAMES[path] = feature
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        _missing.add(feature)
        return None


def has(feature: Feature) -> bool:
    return feature not in _missing


# Without these, nothing shows whether a tensor's memory may be read, so every call takes ordinary torch operations.
_kernels = functools.partial(_find, "kernels")
are_transforms_active = _kernels("_C._are_functorch_transforms_active")
is_tracing = _kernels("_C._is_tracing")
dispatch_modes = _kernels("_C._len_torch_dispatch_stack")
has_function_mode = _kernels("_C._is_torch_function_mode_enabled")
function_modes = _kernels("_C._len_torch_function_stack")
function_mode_at = _kernels("_C._get_function_stack_at")
pop_function_mode = _kernels("_C._pop_torch_function_stack")
push_function_mode = _kernels("_C._push_on_torch_function_stack")
is_key_excluded = _kernels("_C._dispatch_tls_is_dispatch_key_excluded")
AUTOGRAD_KEY = _kernels("_C.DispatchKey.AutogradFunctionality")
is_legacy_batched = _kernels("_C._functorch.is_legacy_batchedtensor")
is_wrapped = _kernels("_C._functorch.is_functorch_wrapped_tensor")
is_functional = _kernels("_is_functional_tensor")
is_zero_tensor = _kernels("Tensor._is_zerotensor")
DeviceContext = _kernels("utils._device.DeviceContext")
_kernels("autograd.forward_ad._current_level")
forward_level = functools.partial(vars(torch.autograd.forward_ad).get, "_current_level", -1)

_transforms = functools.partial(_find, "transforms")
innermost_transform = _transforms("_C._functorch.peek_interpreter_stack")
unwrap_if_dead = _transforms("_C._functorch.unwrap_if_dead")
unwrap = _transforms("_C._functorch.get_unwrapped")
without_transforms = _transforms("_functorch.pyfunctorch.temporarily_clear_interpreter_stack")
unwrap_batched = _transforms("_C._functorch._unwrap_batched")
wrap_batched = _transforms("_C._functorch._add_batch_dim")
unwrap_for_grad = _transforms("_C._functorch._unwrap_for_grad")
wrap_for_grad = _transforms("_C._functorch._wrap_for_grad")
_transforms("_C._functorch.CGradInterpreterPtr.lift")
as_interpreter = _transforms("_functorch.pyfunctorch.coerce_cinterpreter")
allowing_single_level = _transforms("_functorch.utils.enable_single_level_autograd_function")
SingleLevelFunction = _transforms("autograd.function._SingleLevelFunction")
set_forward_grad_enabled = _transforms("autograd.forward_ad._set_fwd_grad_enabled")

_native = functools.partial(_find, "native entry")
dispatch_keys = _native("_C._dispatch_keys")
TRANSFORM_KEY = _native("_C.DispatchKey.FuncTorchDynamicLayerFrontMode")
LIBRARY_PATH = _native("_C.__file__")
address_of = operator.attrgetter("_cdata")  # of a tensor's or a storage's C++ object
_native("Tensor._cdata")

_hiding = functools.partial(_find, "hiding")
set_frame_strategy = _hiding("_C._dynamo.eval_frame.set_code_exec_strategy")
FrameStrategy = _hiding("_C._dynamo.eval_frame._FrameExecStrategy")
SKIP_FRAME = _hiding("_C._dynamo.eval_frame._FrameAction.SKIP")

# Without these, `fuse` cannot trace torch code.
_tracing = functools.partial(_find, "tracing")
push_dispatch_mode = _tracing("_C._push_on_torch_dispatch_stack")
pop_dispatch_mode = _tracing("_C._pop_torch_dispatch_stack")
DECOMPOSITIONS = _tracing("_decomp.decomposition_table")
COMPOSITE_KEY = _tracing("_C.DispatchKey.CompositeImplicitAutograd")
is_any_autocast_enabled = _tracing("_C._is_any_autocast_enabled")
schema_of, version_of = operator.attrgetter("_schema"), operator.attrgetter("_version")
_tracing("ops.aten.add.Tensor._schema")
_tracing("Tensor._version")

is_profiling = _find("profiler", "_C._autograd._profiler_enabled")
ProfiledRange = _find("profiler", "_C._profiler._RecordFunctionFast")
