"""How PyTorch applies a primitive: at once, under autograd or a transform, or for a tracer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ... import _native
from ..._core.framework import Order, Transformable
from ..._core.primitive import Array, Primitive
from . import private, transforms
from .autograd import function_of
from .memory import TYPES, OutOfMemoryError, dense_strides, empty_strided, launch
from .operators import operator_of
from .private import any_requires_grad, has_functorch_transforms, in_forward_mode

_ORDINARY = frozenset((torch.Tensor, torch.nn.Parameter, type(None), int, float))

_DTYPES = {name: dtype for dtype, name in TYPES.items()} | {
    "uint8": torch.uint8,
    "uint64": torch.uint64,
}


@functools.lru_cache(maxsize=1024)
def _known_strides(shape: Sequence[int], order: Sequence[int] | None) -> tuple[int, ...]:
    return dense_strides(shape, order or range(len(shape)))


def handles_operators(kind: type) -> bool:
    return getattr(kind, "__torch_dispatch__", private.NO_DISPATCH) is not private.NO_DISPATCH


def is_traced(values: Sequence[Any] = ()) -> bool:
    """Whether a mode, a tracer or the class of one of these tensors must see operators."""
    for value in values:
        if type(value) not in _ORDINARY and handles_operators(type(value)):
            return True
    return bool(
        private.dispatch_mode_count()
        or private.is_jit_tracing()
        or private.is_key_included(private.PRE_DISPATCH)
    )


def _raise_if_out_of_memory(error: RuntimeError) -> None:
    """The CPU's allocator raises a plain `RuntimeError`, which only its text tells from others."""
    if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        raise OutOfMemoryError(*error.args) from None


class PyTorch(Transformable):
    name = "PyTorch"

    def check_out(self, where: str, array: Array) -> None:
        if array.is_neg():
            raise ValueError(
                f"{where}: expected out not to be lazily negated; use .resolve_neg() first"
            )
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"{where}: Inplace update to inference tensor outside InferenceMode is not "
                "allowed; pass a clone as out"
            )

    def empty_like(self, like: Array) -> Array:
        try:
            return torch.empty_like(like)
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            raise

    def empty(self, like: Array, shape: Sequence[int], dtype: str, order: Order = None) -> Array:
        # Not a permuted view: autograd forbids in-place changes to a view that a Function returns.
        try:
            if type(like) in _ORDINARY and type(shape) is tuple:  # so no size is symbolic
                strides = _known_strides(shape, order and tuple(order))
                return empty_strided(like, shape, strides, _DTYPES[dtype])
            if order is None:
                return like.new_empty(shape, dtype=_DTYPES[dtype])
            return like.new_empty_strided(shape, dense_strides(shape, order), dtype=_DTYPES[dtype])
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            raise

    def strides(self, array: Array) -> Sequence[int] | None:
        return array.stride() if array.layout is torch.strided else None

    def random_samples(self, like: Array, shape: Sequence[int]) -> Array:
        dtype = like.dtype if like.is_floating_point() else torch.float32
        return torch.rand(shape, dtype=dtype, device=like.device)

    def to_numpy(self, array: Array) -> Array:
        return array.to("cpu", copy=True).numpy()

    def from_numpy(self, like: Array, values: Array) -> Array:
        return torch.from_numpy(values).to(like.device)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        return torch.cat(tuple(arrays))

    def promote(self, arrays: Sequence[Array]) -> Sequence[Array]:
        types = {array.dtype for array in arrays}
        if len(types) == 1 or not all(dtype.is_floating_point for dtype in types):
            return arrays
        device = arrays[0].device.type
        if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
            return arrays
        widest = functools.reduce(torch.promote_types, types)
        return [array.to(widest) for array in arrays]

    def run(
        self,
        operator: _native.Operator,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        attributes: tuple[Any, ...],
    ) -> Sequence[Array]:
        launch(operator, inputs, outputs, attributes)
        return outputs

    def evaluate(
        self,
        primitive: Primitive,
        inputs: Sequence[Any],
        attributes: tuple[Any, ...],
        out: Array = None,
    ) -> Any:
        if out is None:
            outputs = self.allocate(primitive, inputs, attributes)
            launch(primitive.operator, inputs, outputs, attributes)
            return outputs[0] if primitive.has_one_output else tuple(outputs)
        launch(primitive.operator, inputs, (out,), attributes)
        private.increment_version((out,))  # so that autograd notices a saved tensor's change
        return out

    def apply(
        self,
        primitive: Primitive,
        inputs: Sequence[Any],
        attributes: tuple[Any, ...],
        out: Array = None,
    ) -> Any:
        if has_functorch_transforms():
            return self._transform(primitive, inputs, attributes, out)
        values = inputs if out is None else (*inputs, out)
        # The first test decides most calls, and costs less than `differentiates`.
        if (any_requires_grad(*values) or in_forward_mode()) and self.differentiates(values):
            if out is not None:
                raise RuntimeError(
                    f"{primitive.name}: cannot write to out when a tensor requires a gradient; "
                    "drop the out argument, or call it under torch.no_grad()"
                )
            return self._record(primitive, inputs, attributes)
        if not is_traced(values):
            return self.evaluate(primitive, inputs, attributes, out)
        return operator_of(self, primitive)(inputs, attributes, out)

    def _transform(
        self, primitive: Primitive, inputs: Sequence[Any], attributes: tuple[Any, ...], out: Array
    ) -> Any:
        active = private.active_transforms()
        if out is not None:
            raise RuntimeError(
                f"{primitive.name}: cannot write to out under a torch.func transform; "
                "use the returned tensor"
            )
        if "Functionalize" in active and (len(active) > 1 or in_forward_mode()):
            raise RuntimeError(
                f"{primitive.name}: cannot run under functionalize together with another "
                "transform; trace the other with make_fx first"
            )
        if active[-1] == "Vmap":  # its rule applies primitives to the batch, which decide again
            return transforms.apply(self, primitive, inputs, attributes)
        # A tensor may not show that an outer transform differentiates it.
        return self._record(primitive, inputs, attributes)

    def _record(
        self, primitive: Primitive, inputs: Sequence[Any], attributes: tuple[Any, ...]
    ) -> Any:
        """Applies it so that autograd, or a transform, can differentiate it."""
        recorded, attributes = primitive.as_recorded(inputs, attributes)
        # `functionalize` takes no autograd function, but is like any other tracer.
        is_functional = (
            has_functorch_transforms() and "Functionalize" in private.active_transforms()
        )
        if (has_functorch_transforms() or in_forward_mode()) and not is_functional:
            outputs = transforms.apply(self, recorded, inputs, attributes)
        elif is_functional or is_traced(inputs):
            outputs = operator_of(self, recorded)(inputs, attributes, None)
        else:
            outputs = function_of(self, recorded).apply(*inputs, *attributes)
        return outputs if recorded is primitive else outputs[0]

    def differentiates(self, values: Sequence[Any]) -> bool:
        if torch.is_grad_enabled() and any_requires_grad(*values):
            return True
        return in_forward_mode() and any(
            isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None
            for value in values
        )

    def is_capturing_graph(self) -> bool:
        """Whether a tracer is making a graph."""
        return bool(private.is_jit_tracing() or private.has_proxy_mode())

    def takes_only_primitives(self) -> bool:
        return self.is_capturing_graph() or has_functorch_transforms()

    def constant(
        self, like: Array, value: int, shape: Sequence[int], dtype: str | None = None
    ) -> Array:
        return like.new_full((), value, dtype=dtype and getattr(torch, dtype)).expand(shape)

    def convert(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(torch, dtype))

    def arange(self, like: Array, count: int) -> Array:
        return torch.arange(count, device=like.device)

    def broadcast(self, array: Array, shape: Sequence[int]) -> Array:
        is_hidden = has_functorch_transforms() and array.is_floating_point()
        if is_hidden or self.differentiates((array,)):
            return self.call("multiply", array, self.constant(array, 1, shape))
        return array.expand(shape)

    def divide(self, dividend: Array, divisor: Array) -> Array:
        return dividend / divisor

    def move_axis(self, array: Array, source: int, destination: int) -> Array:
        return array.movedim(source, destination)

    def masked_fill(self, array: Array, mask: Array, value: int) -> Array:
        return array.masked_fill(mask, value)

    def pad_to(self, array: Array, shape: Sequence[int]) -> Array:
        missing = [size - own for size, own in zip(shape, array.shape, strict=True)]
        return torch.constant_pad_nd(array, [n for size in missing[::-1] for n in (0, size)])

    def map(
        self, function: Callable[..., tuple[Array, ...]], arrays: Sequence[Array]
    ) -> tuple[Array, ...]:
        results = [function(*slices) for slices in zip(*arrays, strict=True)]
        return tuple(map(torch.stack, zip(*results, strict=True)))


FRAMEWORK = TORCH = PyTorch()
