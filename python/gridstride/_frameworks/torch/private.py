"""Every private name of PyTorch's that gridstride uses. A new PyTorch may have moved any of them.

A test looks each one up, and names those that are missing.
"""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._prims_common.wrappers

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"gridstride needs PyTorch 2.11 or later, and this is {torch.__version__}")

TensorBase = torch._C.TensorBase  # quicker to test for than `torch.Tensor`, which has a metaclass

# A tensor's memory.
data_address = torch._C._data_address
is_lazy_clone = torch._C._is_cow_tensor
is_zero_tensor = torch.Tensor._is_zerotensor
is_alias_of = torch._C._is_alias_of
internal_overlap = torch._debug_has_internal_overlap
resize_out = torch._prims_common.wrappers._maybe_resize_out
empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu
empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda

# A COO tensor's parts, whether or not it is coalesced.
coo_indices = torch.Tensor._indices
coo_values = torch.Tensor._values

# Autograd.
any_requires_grad = torch._C._any_requires_grad
increment_version = torch._C._increment_version
view_with_own_version = torch.ops.aten._unsafe_view.default

# Modes, tracers and transforms.
dispatch_mode_count = torch._C._len_torch_dispatch_stack
is_jit_tracing = torch._C._is_tracing
is_key_included = torch._C._dispatch_tls_is_dispatch_key_included
is_subclass_like = torch._C._dispatch_isTensorSubclassLike
has_functorch_transforms = torch._C._are_functorch_transforms_active
outlived_transform = torch._C._functorch.unwrap_if_dead
forward_mode_enabled = torch.autograd.forward_ad._set_fwd_grad_enabled
PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
without_torch_function = torch._C.DisableTorchFunction
NO_DISPATCH = torch._C._disabled_torch_dispatch_impl

# The dispatcher.
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
destroy_library = torch.library.Library._destroy
max_pool_with_indices = {
    2: torch._C._nn.max_pool2d_with_indices,
    3: torch._C._nn.max_pool3d_with_indices,
}
adaptive_avg_pool = {2: torch._adaptive_avg_pool2d, 3: torch._adaptive_avg_pool3d}
upsample_linear = {
    1: torch._C._nn.upsample_linear1d,
    2: torch._C._nn.upsample_bilinear2d,
    3: torch._C._nn.upsample_trilinear3d,
}
upsample_bicubic2d = torch._C._nn.upsample_bicubic2d
pad = torch._C._nn.pad

# The stable ABI. The converter is the C++ function `type_caster<c10::SymBool>::load`.
EXTENSION_FILE = torch._C.__file__
SYMBOLIC_BOOL_CONVERTER = "_ZN8pybind116detail11type_casterIN3c107SymBoolEvE4loadENS_6handleEb"
# This frees the handles, which the function for a single one does not.
tensors_of_handles = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs
handle_of_tensor = torch._C._aoti.unsafe_alloc_void_ptr_from_tensor

# In the module `torchvision.ops.roi_align`.
PYTHON_ROI_ALIGN = "_roi_align"


def current_gpu() -> int:
    return int(torch._C._cuda_getDevice())


def spin_gpu(cycles: int) -> None:
    """Queues a kernel that does nothing for so many clock cycles."""
    torch.cuda._sleep(cycles)


def in_forward_mode() -> bool:
    """Whether any tensor can have a tangent."""
    return bool(torch.autograd.forward_ad._current_level >= 0)


@contextlib.contextmanager
def forward_mode_announced() -> Iterator[None]:
    """A compiled graph enters forward mode without the record that `in_forward_mode` reads."""
    outer, torch.autograd.forward_ad._current_level = torch.autograd.forward_ad._current_level, 0
    try:
        yield
    finally:
        torch.autograd.forward_ad._current_level = outer


def active_transforms() -> list[str]:
    """Each is "Grad", "Jvp", "Vmap" or "Functionalize". The innermost comes last."""
    return [level.key().name for level in torch._C._functorch.get_interpreter_stack() or ()]


def is_gradient_wanted(context: Any, position: int) -> bool:
    """Whether this backward pass asks for an input's gradient, which `needs_input_grad` ignores."""
    try:
        return bool(torch._C._will_engine_execute_node(context.next_functions[position][0]))
    except RuntimeError:  # it is a leaf that `torch.autograd.grad` was given
        return True


def has_proxy_mode() -> bool:
    """Whether `make_fx` or `torch.export` is recording a graph."""
    key = torch._C._TorchDispatchModeKey.PROXY
    return bool(torch._C._get_dispatch_mode(key) or torch._ops._get_dispatch_mode_pre_dispatch(key))


def example_of(symbol: Any) -> Any:
    """The value that a symbol has in the traced example, or None if it depends on data.

    Unlike `int(symbol)`, this does not tie the graph to that value.
    """
    return symbol.node.hint


def arguments_of(overload: Any) -> list[Any]:
    return list(overload._schema.arguments)


def out_argument_names(overload: Any) -> list[str]:
    return [argument.name for argument in arguments_of(overload) if argument.is_out]


def key_set(key: str) -> Any:
    return torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))


def decompositions() -> Any:
    """The module whose functions `torch.nn.functional` calls in deterministic mode."""
    import torch._decomp.decompositions

    return torch._decomp.decompositions


def roi_align_backward(*arguments: Any) -> Any:
    """torchvision's operator, which exists once that is imported."""
    return torch.ops.torchvision._roi_align_backward.default(*arguments)


def hide_from_dynamo(kernel: Callable[..., Any]) -> None:
    """Or it would compile a kernel that eager code calls. Unlike `disable`, this costs nothing."""
    skip = torch._C._dynamo.eval_frame._FrameAction.SKIP
    strategy = torch._C._dynamo.eval_frame._FrameExecStrategy(skip, skip)
    torch._C._dynamo.eval_frame.set_code_exec_strategy(kernel.__code__, strategy)


# `torch.compile`. These names are looked up late, and gridstride works without them.
DYNAMO = "torch._dynamo"
INDUCTOR = "torch._inductor.compile_fx"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
COMPILER_NAMES = {
    "compile_context": "torch._guards:CompileContext.try_get",
    "drop_graphs": "torch._dynamo:reset_code_caches",
    "global_guard": "torch._dynamo.guards:GuardBuilder.GLOBAL_STATE",
    "resized_size": "torch._decomp.decompositions:upsample_compute_output_size",
    "alert": "torch._prims_common:alert_not_deterministic",
    "describe_graph": "torch._inductor.codecache:FxGraphHashDetails.__init__",
    "key_of_graphs": f"{_AUTOGRAD_CACHE}:autograd_cache_key",
    "save_graphs": f"{_AUTOGRAD_CACHE}:AOTAutogradCache.save",
    "decompositions": "torch._inductor.decomposition:decompositions",
    "forget_decompositions": "torch._inductor.decomposition:fast_random_decomps.cache_clear",
    "lowerings": "torch._inductor.lowering:lowerings",
    "kernel_caller": "torch._inductor.lowering:fallback_handler",
    "make_row_major": "torch._inductor.lowering:require_contiguous",
    "lower_index_put": "torch._inductor.lowering:index_put_impl_",
    "call_index_put": "torch._inductor.lowering:index_put_fallback",
    "scatter_calls_kernel": "torch._inductor.lowering:use_scatter_fallback",
    "rewrite_joint_graph": f"{INDUCTOR}:joint_graph_passes",
    "is_ahead_of_time": "torch._inductor.virtualized:V.aot_compilation",
    "split_scan": "torch._inductor.ir:Scan.num_splits",
    "is_known": "torch.fx.experimental.symbolic_shapes:statically_known_true",
    "holds": "torch.fx.experimental.symbolic_shapes:guard_or_false",
}


class MissingName(LookupError):
    """This version of PyTorch lacks the name that is the message."""

    def warn(self, loss: str) -> None:
        message = f"gridstride needs {self}, which PyTorch {torch.__version__} lacks; {loss}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def compiler_place(name: str) -> tuple[Any, str]:
    """The owner of one of `COMPILER_NAMES`, and the attribute that it is there."""
    module, _, path = COMPILER_NAMES[name].partition(":")
    *owners, attribute = path.split(".")
    try:
        owner = functools.reduce(getattr, owners, importlib.import_module(module))
        getattr(owner, attribute)
    except (ImportError, AttributeError):
        raise MissingName(f"{module}.{path}") from None
    return owner, attribute


def compiler_name(name: str) -> Any:
    return getattr(*compiler_place(name))


def is_in_compilation() -> bool:
    """Whether `torch.compile`, and not `torch.export`, is tracing on this thread."""
    return torch._guards.CompileContext.try_get() is not None and not torch.compiler.is_exporting()


def forget_dispatch(overload: Any) -> None:
    """Tracers remember under which key they found a kernel, even once that kernel is gone."""
    getattr(overload, "_dispatch_cache", {}).clear()


def tracing_kernels(overload: Any) -> tuple[dict[Any, Any], list[Any]]:
    """The kernels that only tracers use, and the keys that come before any back end's."""
    keys = [torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd]
    try:
        return overload.py_kernels, keys
    except AttributeError:
        raise MissingName("OpOverload.py_kernels") from None


def add_guard(builder: Any, holds: Callable[[Any], bool], text: str) -> None:
    """Dynamo then runs the graph that it is building only while `holds` is true."""
    try:
        builder.guard_manager.root.add_lambda_guard(holds, [text], None)
    except (AttributeError, TypeError) as error:
        raise MissingName("GuardManager.add_lambda_guard") from error


def describe_node(node: Any) -> tuple[torch.device, torch.dtype]:
    """The device and type of a tensor in Inductor's representation."""
    return node.get_device(), node.get_dtype()
