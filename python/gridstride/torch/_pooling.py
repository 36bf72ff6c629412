"""ATen's pooling and unpooling kernels, on the native passes."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._core.primitive import Array, Spec
from .._core.windows import ADAPTIVE, FRACTIONAL, STRIDED, Windows
from .._frameworks.torch import private
from .._frameworks.torch.memory import TYPES, launch
from .._ops.pool import primitives
from ._results import Sizes, layout, result, suggests_channels_last
from ._table import FLOAT_TYPES, INSTALLERS, Refusal, new_library, replaces

Out = Sequence[Array]
NEW: Out = (None, None)


def _per_axis(rank: int, values: Sequence[int]) -> Sizes:
    if len(values) not in (1, rank):
        raise Refusal(f"expected 1 or {rank} sizes")
    return tuple(values) * (rank // len(values))


def _strided_max(
    rank: int,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Windows:
    kernel, stride, padding, dilation = (
        _per_axis(rank, values) for values in (kernel, stride or kernel, padding, dilation)
    )
    options = ceil_mode, count_include_pad, divisor
    return Windows(STRIDED, kernel, (), stride, padding, dilation, *options)


def _strided_mean(
    rank: int, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), *options: Any
) -> Windows:
    return _strided_max(rank, kernel, stride, padding, (1,), *options)


def _adaptive(rank: int, output_size: Sizes) -> Windows:
    if len(output_size) != rank:
        raise Refusal(f"expected {rank} sizes")
    return Windows(ADAPTIVE, output_size=tuple(output_size))


def _fractional(rank: int, kernel: Sizes, output_size: Sizes) -> Windows:
    return Windows(FRACTIONAL, _per_axis(rank, kernel), _per_axis(rank, output_size))


class Plan(NamedTuple):
    windows: Windows
    shape: Sizes
    strides: Sizes
    gradient_strides: Sizes


class Pooling:
    """One of ATen's poolings, at one rank. `windows` makes its windows from its arguments."""

    def __init__(self, rank: int, windows: Any, keeps_layout: bool) -> None:
        self.rank, self.windows, self.keeps_layout = rank, windows, keeps_layout
        self._cached_plan = functools.lru_cache(maxsize=1024)(self._make_plan)

    def _make_plan(self, shape: Sizes, strides: Sizes, *arguments: Any) -> Plan:
        windows = self.windows(self.rank, *arguments)
        pooled = primitives.MAX_POOL.infer((Spec(shape, "float32"), None), (windows,))[0][0]
        if shape[-self.rank - 1] == 0:
            raise Refusal("no channels, which only some of PyTorch's operators take")
        last = self.keeps_layout and len(shape) == self.rank + 2
        last = last and suggests_channels_last(shape, strides)
        return Plan(windows, pooled, layout(pooled, last), layout(shape, last))

    def _plan(self, input: Array, arguments: Sequence[Any]) -> Plan:
        hashable = [tuple(value) if type(value) is list else value for value in arguments]
        return self._cached_plan(input.shape, input.stride(), *hashable)

    def values(self, input: Array, *arguments: Any) -> Array:
        windows, shape, strides, _ = self._plan(input, arguments)
        output = result(input, shape, strides, input.dtype, None)
        launch(primitives.MAX_POOL.operator, (input, None), (output,), (windows,))
        return output

    def max(self, input: Array, *arguments: Any, samples: Array = None, out: Out = NEW) -> Any:
        windows, shape, strides, _ = self._plan(input, arguments)
        results = (
            result(input, shape, strides, input.dtype, out[0]),
            result(input, shape, strides, torch.int64, out[1]),
        )
        operator = primitives.MAX_POOL_WITH_WINNERS.operator
        launch(operator, (input, samples), results, (windows, "int64"))
        return results

    def fractional_max(self, input: Array, *arguments: Any, out: Out = NEW) -> Any:
        *sizes, samples = arguments
        batch = input.shape[0] if input.ndim == self.rank + 2 else 1
        if samples.ndim and samples.shape[0] > batch:  # fixed samples may serve a smaller batch
            samples = samples[:batch]
        if input.ndim > self.rank and input.stride(-self.rank - 1) == 1:
            # The result must be channels-first. Transposing the input first costs less than mixing.
            input = input.contiguous()
        return self.max(input, *sizes, samples=samples, out=out)

    def mean(self, input: Array, *arguments: Any, out: Out = NEW) -> Array:
        windows, shape, strides, _ = self._plan(input, arguments)
        output = result(input, shape, strides, input.dtype, out[0])
        launch(primitives.AVG_POOL.operator, (input,), (output,), (windows,))
        return output

    def backward(self, gradient: Array, input: Array, *arguments: Any, out: Out = NEW) -> Array:
        """A max's last argument is its indices. An adaptive pooling has no other."""
        inputs, primitive = [gradient], primitives.AVG_POOL_BACKWARD
        if arguments and isinstance(indices := arguments[-1], torch.Tensor):
            if indices.dtype != torch.int64:  # the native pass would take bytes for offsets
                raise Refusal("expected indices to be int64")
            inputs, arguments = [gradient, indices], arguments[:-1]
            primitive = primitives.MAX_POOL_BACKWARD
        plan = self._plan(input, arguments or (gradient.shape[-self.rank :],))
        shape = tuple(input.shape)
        target = result(input, shape, plan.gradient_strides, input.dtype, out[0])
        launch(primitive.operator, inputs, (target,), (plan.windows, shape))
        return target


def _unpool(
    rank: int, input: Array, indices: Array, plane: Any, *steps: Any, out: Out = NEW
) -> Any:
    """The 3-D operator also takes a stride and a padding, only to check them."""
    if len(plane) != rank or min(plane) < 1 or 0 in input.shape[1:]:
        raise Refusal("expected no empty axis but the batch")
    if steps and (any(len(values) != rank for values in steps) or min(steps[0]) < 1):
        raise Refusal(f"expected {rank} positive strides and {rank} paddings")
    shape = (*input.shape[:-rank], *plane)
    last = rank == 2 and input.is_cpu and input.ndim == 4
    last = last and suggests_channels_last(input.shape, input.stride())
    output = result(input, shape, layout(shape, last), input.dtype, out[0])
    launch(primitives.MAX_UNPOOL.operator, (input, indices), (output,), (rank, shape))
    return output


# PyTorch keeps channels-last in 2-D unless the windows are fractional, and in 3-D only here.
STRIDED_MAX = {rank: Pooling(rank, _strided_max, keeps_layout=rank > 1) for rank in (1, 2, 3)}


def _add_to_table(rank: int) -> None:
    def pair(
        name: str, pooling: Pooling, forward: Any, out: str = "out", dtypes: Any = TYPES
    ) -> None:
        replaces(name, f"{name}.{out}", dtypes=dtypes)(forward)
        replaces(f"{name}_backward", f"{name}_backward.grad_input", dtypes=dtypes)(pooling.backward)

    for_floats = functools.partial(replaces, dtypes=FLOAT_TYPES)
    strided_mean = Pooling(rank, _strided_mean, keeps_layout=rank == 2)
    adaptive = Pooling(rank, _adaptive, keeps_layout=rank == 2)
    fractional = Pooling(rank, _fractional, keeps_layout=False)
    pair(f"max_pool{rank}d_with_indices", STRIDED_MAX[rank], STRIDED_MAX[rank].max)
    pair(f"avg_pool{rank}d", strided_mean, strided_mean.mean, dtypes=FLOAT_TYPES)
    pair(f"adaptive_max_pool{rank}d", adaptive, adaptive.max)
    pair(f"fractional_max_pool{rank}d", fractional, fractional.fractional_max, "output")
    for_floats(f"_adaptive_avg_pool{rank}d", f"adaptive_avg_pool{rank}d.out")(adaptive.mean)
    for_floats(f"_adaptive_avg_pool{rank}d_backward")(adaptive.backward)
    if rank == 3:
        for_floats("adaptive_avg_pool3d_backward.grad_input")(adaptive.backward)
    replaces(f"max_unpool{rank}d", f"max_unpool{rank}d.out")(functools.partial(_unpool, rank))


def _add_shape_rule(devices: Sequence[str], undo: contextlib.ExitStack) -> None:
    """PyTorch has none for this pass, so its tracers would run our kernel on made-up indices."""
    name = "fractional_max_pool3d_backward"
    if not private.has_kernel(f"aten::{name}", "Meta"):
        new_library(undo).impl(name, lambda _, input, *rest: input.new_empty(input.shape), "Meta")


_add_to_table(2)
_add_to_table(3)
INSTALLERS.append(_add_shape_rule)
