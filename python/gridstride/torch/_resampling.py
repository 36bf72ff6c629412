"""ATen's resizing, reflection padding and replication padding kernels, on the native passes.

A call's checks, shapes and attributes depend only on its sizes and strides, so they are cached.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core.primitive import Array, Primitive, Spec
from .._frameworks.torch.memory import empty_strided, launch
from .._ops.elementwise import COPY
from .._ops.resample import INTERPOLATE, INTERPOLATE_BACKWARD, PAD, PAD_BACKWARD
from ._results import Sizes, layout, result, suggests_channels_last
from ._table import FLOAT_TYPES, Refusal, replaces

Out = Sequence[Array]
NEW: Out = (None,)

_cached = functools.lru_cache(maxsize=1024)


class Plan(NamedTuple):
    """One native pass, from a source to a result that has PyTorch's strides.

    Some of PyTorch's kernels change the layout, and a pass is fast only within one. So the smaller
    of the two tensors is then copied, and one of the last two fields holds that copy's strides.
    """

    primitive: Primitive
    attributes: tuple[Any, ...]
    shape: Sizes
    strides: Sizes
    source_copy: Sizes | None
    result_copy: Sizes | None

    def run(self, source: Array, out: Array) -> Array:
        primitive, attributes, shape, strides, source_copy, result_copy = self
        target = written = result(source, shape, strides, source.dtype, out)
        if source_copy and out is None:
            copy = empty_strided(source, tuple(source.shape), source_copy, source.dtype)
            launch(COPY.operator, (source,), (copy,), ())
            source = copy
        elif result_copy and out is None:
            written = empty_strided(source, shape, result_copy, source.dtype)
        launch(primitive.operator, (source,), (written,), attributes)
        if written is not target:
            launch(COPY.operator, (written,), (target,), ())
        return target


def _is_last(rank: int, shape: Sizes, strides: Sizes) -> bool:
    return len(shape) == rank + 2 and suggests_channels_last(shape, strides)


def _plan(
    primitive: Primitive,
    attributes: tuple[Any, ...],
    source: Sizes,
    is_last: bool,
    gives_last: bool,
) -> Plan:
    """The flags say whether the source is channels-last, and whether the result must be."""
    shape = primitive.infer((Spec(source, "float32"),), attributes)[0][0]
    source_copy = result_copy = None
    planes = math.prod(source[2:]), math.prod(shape[2:])
    if is_last != gives_last and min(source[1], *planes) > 1:  # otherwise the layouts are one
        if planes[0] <= planes[1]:
            source_copy = layout(source, gives_last)
        else:
            result_copy = layout(shape, is_last)
    return Plan(primitive, attributes, shape, layout(shape, gives_last), source_copy, result_copy)


class Resizing:
    """One of ATen's resizings. Its options are `align_corners`, if it has that, and the scales."""

    def __init__(self, rank: int, mode: str, antialias: bool, gradient_keeps_layout: bool) -> None:
        self.rank, self.mode, self.antialias = rank, mode, antialias
        self.keeps_layout = {INTERPOLATE: rank > 1, INTERPOLATE_BACKWARD: gradient_keeps_layout}
        self._plan = _cached(self._make_plan)

    def _make_plan(
        self, primitive: Primitive, shape: Sizes, strides: Sizes, size: Sizes, options: Sizes
    ) -> Plan:
        if len(shape) != self.rank + 2 or shape[1] == 0:
            raise Refusal(f"expected {self.rank + 2} axes, and some channels")
        align_corners, *scales = (False, *options) if "nearest" in self.mode else options
        factors = (*(scale or 0.0 for scale in scales), *[0.0] * (self.rank - len(scales)))
        attributes = size, self.mode, align_corners, self.antialias, factors
        is_last = _is_last(self.rank, shape, strides)
        gives_last = is_last and self.keeps_layout[primitive]
        return _plan(primitive, attributes, shape, is_last, gives_last)

    def forward(self, input: Array, size: Sizes, *options: Any, out: Out = NEW) -> Array:
        plan = self._plan(INTERPOLATE, input.shape, input.stride(), tuple(size), options)
        return plan.run(input, out[0])

    def backward(
        self, gradient: Array, size: Sizes, input_shape: Sizes, *options: Any, out: Out = NEW
    ) -> Array:
        shape, plane = gradient.shape, tuple(input_shape[2:])
        if shape != (*input_shape[:2], *size):
            raise Refusal("expected the gradient to have the output's shape")
        plan = self._plan(INTERPOLATE_BACKWARD, shape, gradient.stride(), plane, options)
        return plan.run(gradient, out[0])


class Padding:
    """One of ATen's paddings. They keep channels-last only on the CPU, and not in 1-D."""

    def __init__(self, rank: int, mode: str) -> None:
        self.rank, self.mode = rank, mode
        self._plan = _cached(self._make_plan)

    def _make_plan(
        self, shape: Sizes, strides: Sizes, is_cpu: bool, amounts: Sizes, *gradient: Sizes
    ) -> Plan | None:
        """The backward pass adds its gradient's shape and strides to the input's."""
        rank = self.rank
        if len(amounts) != 2 * rank or len(shape) - rank not in (1, 2):
            raise Refusal(f"expected {2 * rank} amounts, and {rank + 1} or {rank + 2} axes")
        is_last = _is_last(rank, shape, strides)
        gives_last = is_last and is_cpu and rank > 1
        plan = _plan(PAD, (amounts, self.mode, 0), shape, is_last, gives_last)
        if 0 in plan.shape[-rank - 1 :]:  # PyTorch's operators differ in which of these they take
            return None
        if not gradient:
            return plan
        if gradient[0] != plan.shape:
            raise Refusal("expected the gradient to have the output's shape")
        is_last = _is_last(rank, *gradient)
        return _plan(PAD_BACKWARD, (amounts, self.mode), plan.shape, is_last, gives_last)

    def forward(self, input: Array, amounts: Sizes, *, out: Out = NEW) -> Any:
        plan = self._plan(input.shape, input.stride(), input.is_cpu, tuple(amounts))
        return plan.run(input, out[0]) if plan else NotImplemented

    def backward(self, gradient: Array, input: Array, amounts: Sizes, *, out: Out = NEW) -> Any:
        if gradient.dtype != input.dtype or gradient.device != input.device:
            raise Refusal("expected the gradient to have the input's type and device")
        own = gradient.shape, gradient.stride()
        plan = self._plan(input.shape, input.stride(), input.is_cpu, tuple(amounts), *own)
        return plan.run(gradient, out[0]) if plan else NotImplemented


RESIZINGS = {
    **{
        f"{name}{rank}d": Resizing(rank, mode, antialias=False, gradient_keeps_layout=rank == 2)
        for name, mode in (
            ("upsample_nearest", "nearest"),
            ("_upsample_nearest_exact", "nearest-exact"),
        )
        for rank in (1, 2, 3)
    },
    "upsample_linear1d": Resizing(1, "linear", antialias=False, gradient_keeps_layout=False),
    "upsample_bilinear2d": Resizing(2, "linear", antialias=False, gradient_keeps_layout=True),
    "upsample_trilinear3d": Resizing(3, "linear", antialias=False, gradient_keeps_layout=True),
    "upsample_bicubic2d": Resizing(2, "cubic", antialias=False, gradient_keeps_layout=False),
    "_upsample_bilinear2d_aa": Resizing(2, "linear", antialias=True, gradient_keeps_layout=True),
    "_upsample_bicubic2d_aa": Resizing(2, "cubic", antialias=True, gradient_keeps_layout=False),
}
PADDINGS = {
    f"{name}_pad{rank}d": Padding(rank, mode)
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for rank in (1, 2, 3)
}


def _add_to_table() -> None:
    for name, resizing in RESIZINGS.items():  # PyTorch resizes no integers but bytes
        replaces(name, f"{name}.out", dtypes=FLOAT_TYPES)(resizing.forward)
    for name, padding in PADDINGS.items():
        replaces(name, f"{name}.out")(padding.forward)
    for name, kernels in (RESIZINGS | PADDINGS).items():
        overloads = f"{name}_backward", f"{name}_backward.grad_input"
        replaces(*overloads, dtypes=FLOAT_TYPES)(kernels.backward)


_add_to_table()
