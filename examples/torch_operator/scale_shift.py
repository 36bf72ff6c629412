"""Builds the guide's operator. Run as a program, it times it."""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

HERE = Path(__file__).resolve().parent
KIT = HERE.parents[1] / "include"


@functools.cache
def load() -> Any:
    """The operator. PyTorch keeps the build, and repeats it only when a source has changed."""
    cpp_extension.load(
        "guide",
        [str(HERE / "binding.cu")],
        extra_include_paths=[str(KIT)],
        extra_cuda_cflags=["-std=c++20", "-O2"],
        is_python_module=False,
    )
    torch.library.register_fake("guide::scale_shift", lambda x, *_: x.new_empty(x.shape))
    torch.library.register_autograd("guide::scale_shift", backward, setup_context=remember)
    return torch.ops.guide.scale_shift


def remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    x, scale = ctx.saved_tensors
    dx = torch.ops.guide.scale_shift(dy, scale, torch.zeros_like(scale))
    return dx, (dy * x).sum((0, 2, 3)), dy.sum((0, 2, 3)), None


def microseconds(work: Callable[[], object], calls: int = 10) -> float:
    times = []
    for _ in range(8):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            work()
        stop.record()
        stop.synchronize()
        times.append(1000 * float(start.elapsed_time(stop)) / calls)
    return statistics.median(times[1:])


def compare(shape: tuple[int, ...], dtype: torch.dtype) -> None:
    x = torch.randn(shape, dtype=dtype, device="cuda")
    scale, shift = torch.randn(2, shape[1], dtype=dtype, device="cuda")
    ways = {
        "by elements": functools.partial(load(), x, scale, shift, packs=False),
        "by packs": functools.partial(load(), x, scale, shift),
        "addcmul": functools.partial(torch.addcmul, shift[:, None, None], x, scale[:, None, None]),
    }
    copy = microseconds(x.clone)
    print(f"{shape} {dtype}: a copy takes {copy:.0f} us")
    for name, way in ways.items():
        torch.testing.assert_close(way(), ways["addcmul"]())
        time = microseconds(way)
        print(f"  {name:12}{time:6.0f} us, {copy / time:4.0%} of the copy's speed")


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("Timing the operator needs a GPU.")
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    for shape in (256, 256, 56, 56), (2048, 2048, 7, 7):
        for dtype in torch.float32, torch.bfloat16:
            compare(shape, dtype)


if __name__ == "__main__":
    main()
