"""PyTorch tensors. The native module reads them, and their stream, by DLPack's C exchange API.

A tensor's memory may not hold its values, and a tracer may need to see the call. `is_traced` finds
every tracer, and `launch` is the one way into the native module.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import (
    _any_requires_grad,
    _data_address,
    _dispatch_tls_is_dispatch_key_included,
    _increment_version,
    _is_cow_tensor,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from .._arguments import DTYPES
from .base import Array, Framework, Operator

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"gridstride needs PyTorch 2.11 or later, and this is {torch.__version__}")

# The supported types, with their codes in the native module.
TYPES = {getattr(torch, name): code for code, name in enumerate(DTYPES)}

# A view of a tensor without memory has a pointer that is not null, but a bare offset below this.
_LARGEST_OFFSET = 2**40

_TENSOR = torch._C.TensorBase  # quicker to test for than `torch.Tensor`, which has a metaclass
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_NO_DISPATCH = torch._C._disabled_torch_dispatch_impl
_ORDINARY = frozenset((torch.Tensor, torch.nn.Parameter, type(None), int, float, str, tuple))


def _handles_operators(kind: type) -> bool:
    return getattr(kind, "__torch_dispatch__", _NO_DISPATCH) is not _NO_DISPATCH


def is_traced(values: Sequence[Any] = ()) -> bool:
    """Whether a mode, a tracer or the class of one of these tensors must see operators."""
    for value in values:
        if type(value) not in _ORDINARY and _handles_operators(type(value)):
            return True
    return bool(
        _len_torch_dispatch_stack()
        or _is_tracing()
        or _dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
    )


class OutOfMemoryError(MemoryError, torch.OutOfMemoryError):
    """Caught by handlers that were written for either library."""


def _allocate_scratch(size: int, gpu: int) -> tuple[object, int]:
    try:
        storage = torch.UntypedStorage(size, device=gpu)
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(*error.args) from None
    return storage, storage.data_ptr()


def _are_ordinary(inputs: Sequence[Any], outputs: Sequence[Array]) -> bool:
    """The quick test that nearly every call passes: DLPack will describe these as they are."""
    try:
        # Outputs come first: `data_ptr` copies a lazy clone, which moves its views too.
        for output in outputs:
            if output.data_ptr() < _LARGEST_OFFSET:
                return False
        for value in inputs:
            if isinstance(value, _TENSOR) and (
                _is_cow_tensor(value) or value.is_neg() or value.data_ptr() < _LARGEST_OFFSET
            ):
                return False
    except RuntimeError:  # it has no storage at all
        return False
    return True


def _stand_in(where: str, tensor: Array, is_written: bool) -> Any:
    """The tensor itself if its memory holds its values, or else something that does."""
    try:
        if is_written:
            tensor.data_ptr()
        address = _data_address(tensor)
    except RuntimeError:  # the native module explains that it needs storage
        return tensor
    if address == 0 and tensor.numel():
        if is_written or not tensor._is_zerotensor():
            raise ValueError(
                f"{where}: expected tensors with memory of their own, got one on {tensor.device} "
                "whose storage is empty or has been freed"
            )
        # Autograd makes these, for a gradient that it knows to be zero.
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    if tensor.is_neg():
        return tensor.resolve_neg()
    if (
        _is_cow_tensor(tensor) and tensor.dtype in TYPES
    ):  # DLPack would copy it, so it goes by address
        start = address + tensor.storage_offset() * tensor.itemsize
        strides = tuple(step * tensor.itemsize for step in tensor.stride())
        return start, TYPES[tensor.dtype], tuple(tensor.shape), strides, tensor.get_device()
    return tensor


def launch(
    operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
) -> None:
    """Queue a native operator on PyTorch's stream, with scratch from PyTorch's allocator."""
    if not _are_ordinary(inputs, outputs):
        where = operator.__name__
        for output in outputs:
            _stand_in(where, output, is_written=True)
        inputs = [_stand_in(where, x, False) if isinstance(x, _TENSOR) else x for x in inputs]
    operator(None, _allocate_scratch, *inputs, *outputs, *options)


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """For the axes to lie in memory in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step = step * (shape[axis] or 1)
    return tuple(strides)


def stored(tensor: Array) -> Array:
    """The view with one position along each axis that is expanded."""
    strides = tensor.stride()
    if 0 not in strides:
        return tensor
    sizes = zip(tensor.shape, strides, strict=True)
    return tensor.as_strided([n if step else min(n, 1) for n, step in sizes], strides)


def _make(factory: Any, *arguments: Any, **options: Any) -> Array:
    try:
        return factory(*arguments, **options)
    except RuntimeError as error:  # the CPU's allocator raises a plain one
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemoryError(*error.args) from None
        raise


class PyTorch(Framework):
    name = "PyTorch"

    def admit(self, where: str, name: str, array: Array, written: bool) -> Array:
        if written and array.is_neg():
            raise ValueError(
                f"{where}: expected {name} not to be lazily negated; use .resolve_neg() first"
            )
        if written and array.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"{where}: Inplace update to inference tensor outside InferenceMode is not "
                f"allowed; pass a clone as {name}"
            )
        return array

    def empty(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        return _make(like.new_empty, shape, dtype=getattr(torch, dtype))

    def empty_like(self, like: Array) -> Array:
        return _make(torch.empty_like, like)

    def empty_in_order(
        self, like: Array, shape: Sequence[int], dtype: str, order: Sequence[int]
    ) -> Array:
        # Not a permuted view: autograd forbids in-place changes to a view that a Function returns.
        strides = dense_strides(shape, order)
        return _make(like.new_empty_strided, shape, strides, dtype=getattr(torch, dtype))

    def strides(self, array: Array) -> Sequence[int] | None:
        return array.stride() if array.layout is torch.strided else None

    def random_samples(self, like: Array, shape: Sequence[int]) -> Array:
        dtype = like.dtype if like.is_floating_point() else torch.float32
        return torch.rand(shape, dtype=dtype, device=like.device)

    def to_numpy(self, array: Array) -> Array:
        return array.to("cpu", copy=True).numpy()

    def from_numpy(self, like: Array, values: Array) -> Array:
        return torch.from_numpy(values).to(like.device)

    def run(
        self, operator: Operator, inputs: Sequence[Any], outputs: Sequence[Array], *options: Any
    ) -> Sequence[Array]:
        launch(operator, inputs, outputs, *options)
        _increment_version(outputs)  # so that autograd notices a saved tensor's change
        return outputs

    def differentiates(self, values: Sequence[Any]) -> bool:
        if torch.is_grad_enabled() and _any_requires_grad(*values):
            return True
        return forward_ad._current_level >= 0 and any(
            isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
            for value in values
        )

    def is_capturing_graph(self) -> bool:
        proxies = torch._C._TorchDispatchModeKey.PROXY
        return bool(
            _is_tracing()
            or torch._C._get_dispatch_mode(proxies)
            or torch._ops._get_dispatch_mode_pre_dispatch(proxies)
        )

    def records(self, where: str, inputs: Sequence[Any], out: Array = None) -> bool:
        # The first test settles most calls, and costs less than the second.
        plain = not _any_requires_grad(*inputs, out) and forward_ad._current_level < 0
        if plain or not self.differentiates((*inputs, out)):
            return is_traced((*inputs, out))
        if out is not None:
            raise RuntimeError(
                f"{where}: cannot write to out when a tensor requires a gradient; "
                "drop the out argument, or call it under torch.no_grad()"
            )
        return True


TORCH = PyTorch()
