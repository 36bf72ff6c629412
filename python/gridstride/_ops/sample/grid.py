"""`grid_sample` by PyTorch's rules, and its two gradients.

Each of the three operators takes `derivatives`: how many times to differentiate the sampled value
by each of the grid's coordinates. With it, the gradient of each is written in the three again.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.arguments import choice, dtype_name
from ..._core.batching import Batched, merge_first_axes
from ..._core.framework import Recorded
from ..._core.primitive import Array, Layout, Primitive, Spec
from ..._dispatch import admit, traceable
from ..layouts import memory_order


def _sampled(input: Array, grid: Array, *_: Any) -> list[Spec]:
    return [Spec((*input.shape[:2], *grid.shape[1:-1]), dtype_name(input.dtype))]


def _spread(grad_output: Array, grid: Array, size: Sequence[int], *_: Any) -> list[Spec]:
    return [Spec((*grad_output.shape[:2], *size), dtype_name(grad_output.dtype))]


def _save_grid(needs: Sequence[bool], inputs: Sequence[Array], _: Any) -> tuple[Array, Array]:
    """Both passes are linear in their first input, so only the grid's gradient reads that."""
    return inputs[0] if needs[1] else None, inputs[1]


def _sample_gradient(call: Recorded, gradient: Array) -> tuple[Array, Array]:
    (input, grid), (*sampling, order), apply = call.saved, call.attributes, call.framework.call
    of_input = of_grid = None
    if call.needs[0]:
        size = call.inputs[0].shape[2:]
        of_input = apply("grid_sample_backward", gradient, grid, size, *sampling, order)
    if call.needs[1]:
        of_grid = apply("grid_sample_grid_backward", gradient, input, grid, *sampling)
    return of_input, of_grid


def _backward_gradient(call: Recorded, gradient: Array) -> tuple[Array, Array]:
    (grad_output, grid), (_, *sampling, order) = call.saved, call.attributes
    of_grad_output = of_grid = None
    if call.needs[0]:
        of_grad_output = call.framework.call("grid_sample", gradient, grid, *sampling, order)
    if call.needs[1]:
        of_grid = call.framework.call(
            "grid_sample_grid_backward", grad_output, gradient, grid, *sampling
        )
    return of_grad_output, of_grid


def _save_for_grid_backward(
    needs: Sequence[bool], inputs: Sequence[Array], _: Any
) -> tuple[Array, Array, Array]:
    grad_output, input, grid = inputs
    return (
        grad_output if needs[1] or needs[2] else None,
        input if needs[0] or needs[2] else None,
        grid,
    )


def _along(
    call: Recorded, direction: Array, sampling: Sequence[Any], term: Callable[..., Array]
) -> Array:
    """A derivative along `direction`, which has the grid's shape.

    It is the sum of `term(weight, sampling)` over the coordinates. The weight is that coordinate of
    `direction`, for every channel, and `sampling` differentiates once more by that coordinate.
    """
    (*rules, orders), rank, terms = sampling, direction.ndim - 2, []
    for coordinate in range(rank):
        raised = tuple(n + (i == coordinate) for i, n in enumerate(orders or (0,) * rank))
        terms.append(term(direction[:, None, ..., coordinate], (*rules, raised)))
    return functools.reduce(functools.partial(call.framework.call, "add"), terms)


def _sample_tangent(call: Recorded, direction: Array) -> Array:
    (input, grid), (*sampling, order), apply = call.saved, call.attributes, call.framework.call

    def term(weight: Array, sampling: Sequence[Any]) -> Array:
        return apply("multiply", apply("grid_sample", input, grid, *sampling, order), weight)

    return _along(call, direction, sampling, term)


def _backward_tangent(call: Recorded, direction: Array) -> Array:
    (grad_output, grid), (size, *sampling, order) = call.saved, call.attributes

    def term(weight: Array, sampling: Sequence[Any]) -> Array:
        weighted = call.framework.call("multiply", grad_output, weight)
        return call.framework.call("grid_sample_backward", weighted, grid, size, *sampling, order)

    return _along(call, direction, sampling, term)


def _grid_backward_tangent(call: Recorded, direction: Array) -> Array:
    (grad_output, input, grid), apply = call.saved, call.framework.call

    def term(weight: Array, sampling: Sequence[Any]) -> Array:
        weighted = apply("multiply", grad_output, weight)
        return apply("grid_sample_grid_backward", weighted, input, grid, *sampling)

    return _along(call, direction, call.attributes, term)


def _grid_backward_gradient(call: Recorded, gradient: Array) -> tuple[Array, Array, Array]:
    """Second derivatives are symmetric, so each gradient is a tangent of one of the three."""
    (grad_output, input, grid), size = call.saved, call.inputs[1].shape[2:]
    sample = call._replace(saved=(input, grid), attributes=(*call.attributes, None))
    spread = call._replace(saved=(grad_output, grid), attributes=(size, *call.attributes, None))
    return (
        _sample_tangent(sample, gradient) if call.needs[0] else None,
        _backward_tangent(spread, gradient) if call.needs[1] else None,
        _grid_backward_tangent(call, gradient) if call.needs[2] else None,
    )


def _batch_sample(call: Batched) -> Array:
    """Examples that share one input are more channels, or more points."""
    if not call.is_batched[1]:
        return call.split(call.apply((call.merged(0, 1), call.inputs[1])), 1)
    if not call.is_batched[0]:
        return call.split(call.apply((call.inputs[0], call.merged(1, 1))), 2)
    return merge_first_axes(call)


GRID_SAMPLE = Primitive(
    "grid_sample",
    shapes=_sampled,
    saves=_save_grid,
    gradient=_sample_gradient,
    linear=[["input"]],
    tangents={"grid": _sample_tangent},
    batched=_batch_sample,
    layout=Layout.GIVEN,
)
GRID_SAMPLE_BACKWARD = Primitive(
    "grid_sample_backward",
    shapes=_spread,
    saves=_save_grid,
    gradient=_backward_gradient,
    linear=[["grad_output"]],
    tangents={"grid": _backward_tangent},
    batched=merge_first_axes,
    layout=Layout.GIVEN,
)
GRID_SAMPLE_GRID_BACKWARD = Primitive(
    "grid_sample_grid_backward",
    shapes=lambda grad_output, input, grid, *_: [Spec.of(grid)],
    saves=_save_for_grid_backward,
    gradient=_grid_backward_gradient,
    linear=[["grad_output"], ["input"]],
    tangents={"grid": _grid_backward_tangent},
    batched=merge_first_axes,
)


@traceable
def grid_sample(
    input: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Array:
    """Sample `input` at the points of `grid`, as `torch.nn.functional.grid_sample` does.

    - `input`: an array of floats, (N, C, H, W) or (N, C, D, H, W).
    - `grid`: points (x, y) in an array (N, h, w, 2), or points (x, y, z) in an array (N, d, h, w,
      3), of the type of `input`. The coordinates -1 and 1 are the input's edges. A bfloat16 grid
      cannot address every pixel of an axis longer than 512.
    - `mode`: "bilinear", "nearest" or "bicubic". All three work in 3-D too.
    - `padding_mode`: what a point outside the input reads: "zeros", the nearest pixel for "border",
      or the mirrored input for "reflection".
    - `align_corners`: whether -1 and 1 are the centres of the outermost pixels, and not their outer
      edges. None means False.

    The result is (N, C, h, w) or (N, C, d, h, w). The gradient of `input` is an exact sum, rounded
    once.

    >>> gs.grid_sample([[[[0.0, 4.0]]]], [[[[0.25, 0.0], [1.0, 0.0]]]])
    array([[[[3., 2.]]]])
    """
    framework, inputs = admit("grid_sample", GRID_SAMPLE.inputs, (input, grid))
    inputs = framework.promote(inputs)
    shape, order = inputs[0].shape, None
    if len(shape) > 2:
        order = memory_order(shape, framework.strides(inputs[0]), len(shape) - 2)
    mode = choice("grid_sample", "mode", mode)
    padding_mode = choice("grid_sample", "padding_mode", padding_mode)
    return framework.apply(
        GRID_SAMPLE, inputs, (mode, padding_mode, bool(align_corners), (), order)
    )
