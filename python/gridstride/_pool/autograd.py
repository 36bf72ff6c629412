"""Pooling's passes as PyTorch operators. Only the winners are saved, never the input or output."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .. import _native
from .._frameworks import Array
from .._frameworks.torch import TORCH
from .._registry import register
from .arguments import Call
from .passes import TRANSPOSES, LinearPass, empty
from .windows import Windows, native

# After its two tensors each operator takes a `Windows`, and the form of its result.
_PLAN = "str kind, SymInt[] numbers, SymInt[] shape, str dtype, int[]? order"


def _new_result(source: Array, other: Array, kind: str, numbers: Any, *form: Any) -> Array:
    return empty(TORCH, source, *form)


def _launch(
    name: str, results: Any, source: Array, other: Array, kind: str, numbers: Any, *_: Any
) -> None:
    outputs = results if type(results) is tuple else (results,)
    windows = native((kind, tuple(numbers)))
    TORCH.run(getattr(_native, name), (source, other), outputs, windows)


def _save(name: str, context: Any, result: Array, *arguments: Any) -> None:
    source, winners, kind, numbers, *form = arguments
    context.linear = LinearPass(name, Windows(kind, tuple(numbers)), source.shape, *form)
    context.save_for_backward(winners)


def _backward(context: Any, gradient: Array, *_: Array) -> tuple[Array, ...]:
    if gradient is not None:
        linear, (winners,) = context.linear.transposed(), context.saved_tensors
        gradient = linear(linear.name, TORCH, gradient, winners)
    return gradient, *[None] * (len(context.needs_input_grad) - 1)


LINEAR = {
    name: register(
        f"{name}(Tensor source, Tensor? winners, {_PLAN}) -> Tensor",
        allocate=_new_result,
        launch=partial(_launch, name),
        save=partial(_save, name),
        backward=_backward,
    )
    for name in TRANSPOSES
}


def _new_values_and_winners(input: Array, *arguments: Any) -> tuple[Array, Array]:
    shape, dtype, order, winners_dtype = arguments[-4:]
    values = empty(TORCH, input, shape, dtype, order)
    return values, empty(TORCH, input, shape, winners_dtype, order)


def _save_winners(context: Any, results: Any, input: Array, samples: Array, *plan: Any) -> None:
    _save("max_pool_select", context, results[0], input, results[1], *plan[:-1])
    context.set_materialize_grads(False)  # or backward would be handed zeros for the winners


_max_pool_with_winners = register(
    f"max_pool_with_winners(Tensor input, Tensor? samples, {_PLAN}, str winners_dtype)"
    " -> (Tensor, Tensor)",
    allocate=_new_values_and_winners,
    launch=partial(_launch, "max_pool_with_winners"),
    save=_save_winners,
    backward=_backward,
)


def _refuse_gradient(context: Any, gradient: Array) -> tuple[Array, ...]:
    raise RuntimeError(
        "max_pool: it was traced without a gradient, and so kept no winners; "
        "trace it again with an input that requires one"
    )


_max_pool = register(
    f"max_pool(Tensor input, Tensor? samples, {_PLAN}) -> Tensor",
    allocate=_new_result,
    launch=partial(_launch, "max_pool"),
    save=lambda *_: None,
    backward=_refuse_gradient,
)


def maximum(
    call: Call, windows: Windows, shape: Sequence[int], return_indices: bool, samples: Array
) -> Array:
    arguments = call.input, samples, *windows, shape, call.dtype, call.order
    if return_indices:
        return _max_pool_with_winners(*arguments, "int64")
    if not TORCH.differentiates((call.input, samples)):
        return _max_pool(*arguments)
    winners_dtype = "uint8" if windows.allows_offsets(call.plane) else "int64"
    return _max_pool_with_winners(*arguments, winners_dtype)[0]
