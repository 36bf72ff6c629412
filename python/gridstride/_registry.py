"""Registers operators with PyTorch, as `torch.ops.gridstride.*`."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad

from ._frameworks.torch import is_traced

_library = torch.library.Library("gridstride", "FRAGMENT")


def hide_from_dynamo(kernel: Callable[..., Any]) -> None:
    """Or it would compile a kernel that eager code calls. Unlike `disable`, this costs nothing."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(kernel.__code__, eval_frame._FrameExecStrategy(skip, skip))


def register(
    schema: str,
    *,
    allocate: Callable[..., Any],
    launch: Callable[..., object],
    save: Callable[..., None] | None = None,
    backward: Callable[..., tuple[Any, ...]] | None = None,
) -> Callable[..., Any]:
    """Define an operator, and return the function to call when `Framework.records` says so.

    allocate(*arguments)                makes the results. It is the fake kernel too, so it must
                                        take symbolic sizes.
    launch(results, *arguments)         fills them.
    save(context, results, *arguments)  keeps what `backward` needs.
    backward(context, *gradients)       returns a gradient, or None, for each argument.
    """

    def kernel(*arguments: Any) -> Any:
        results = allocate(*arguments)
        launch(results, *arguments)
        return results

    hide_from_dynamo(kernel)
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator: Callable[..., Any] = getattr(torch.ops.gridstride, name).default
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, allocate, lib=_library)
    if save is None or backward is None:
        return operator

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save(ctx, output, *inputs)

    torch.library.register_autograd(operator, backward, setup_context=setup_context, lib=_library)

    def forward(context: Any, *arguments: Any) -> Any:
        results = kernel(*arguments)
        save(context, results, *arguments)
        return results

    # Eager calls go round the dispatcher, which would add some 20 µs to each.
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)

    def call(*arguments: Any) -> Any:
        # The function refuses a tangent, where the operator might drop it.
        if is_traced(arguments) and forward_ad._current_level < 0:
            return operator(*arguments)
        return function.apply(*arguments)

    return call
