"""PyTorch tensors. The native module reads them, and their stream, by DLPack's C exchange API."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _any_requires_grad, _increment_version
from torch.autograd import forward_ad

from .base import Array, Framework, Operator

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"gridstride needs PyTorch 2.11 or later, and this is {torch.__version__}")


# Non-zero under a dispatch mode, which must see operators, and whose tensors may have no memory.
is_traced: Callable[[], int] = torch._C._len_torch_dispatch_stack


class OutOfMemoryError(MemoryError, torch.OutOfMemoryError):
    """Caught by handlers that were written for either library."""


def allocate_scratch(size: int, gpu: int) -> tuple[object, int]:
    try:
        storage = torch.UntypedStorage(size, device=gpu)
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(*error.args) from None
    return storage, storage.data_ptr()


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
        if not array.is_neg():
            return array
        if written:
            raise ValueError(
                f"{where}: expected {name} not to be lazily negated; use .resolve_neg() first"
            )
        return array.resolve_neg()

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
        operator(None, allocate_scratch, *inputs, *outputs, *options)
        _increment_version(outputs)  # so that autograd notices a saved tensor's change
        return outputs

    def differentiates(self, values: Sequence[Any]) -> bool:
        if torch.is_grad_enabled() and _any_requires_grad(*values):
            return True
        return forward_ad._current_level >= 0 and any(
            isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
            for value in values
        )

    def records(self, where: str, inputs: Sequence[Any], out: Array = None) -> bool:
        # The first test settles most calls, and costs less than the second.
        plain = not _any_requires_grad(*inputs, out) and forward_ad._current_level < 0
        if plain or not self.differentiates((*inputs, out)):
            return is_traced() != 0
        if out is not None:
            raise RuntimeError(
                f"{where}: cannot write to out when a tensor requires a gradient; "
                "drop the out argument, or call it under torch.no_grad()"
            )
        return True


TORCH = PyTorch()
