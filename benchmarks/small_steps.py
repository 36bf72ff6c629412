"""Times small steps, forward and backward, with PyTorch's kernels and under `enable()`.

The tensors are so small that the device waits for the host, so the wall clock shows what a call
costs there, on the autograd thread too. It exits with 1 if a step fails, gives a wrong result or
does not reach gridstride.
"""

import argparse
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import gridstride as gs
import gridstride.torch
from gridstride._bench.clock import Timing, median, wall_time
from gridstride._bench.report import OURS, Report, Row
from gridstride._catalogue.case import matches
from gridstride._catalogue.libraries import library
from gridstride._frameworks.torch.counts import count_calls
from pytorch_tables import STOCK, small_steps_table

IMAGES, TABLE, INDICES = (4, 16, 32, 32), (1000, 64), 256
# Many short turns see the same drift of the host's clock rate. Each begins with untimed steps.
ROUNDS, STEPS, WARM_STEPS = 31, 50, 10

# Each has the shape of its input, and a function of that input and an index.
CALLS: dict[str, tuple[tuple[int, ...], Callable[[Any, Any], Any]]] = {
    "max_pool2d, k3 s2 p1": (IMAGES, lambda x, _: functional.max_pool2d(x, 3, 2, 1)),
    "avg_pool2d, k2 s2": (IMAGES, lambda x, _: functional.avg_pool2d(x, 2)),
    "adaptive_avg_pool2d, to 1": (IMAGES, lambda x, _: functional.adaptive_avg_pool2d(x, 1)),
    "interpolate, bilinear x2": (
        IMAGES,
        lambda x, _: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    ),
    "x[index]": (TABLE, lambda x, index: x[index]),
    "index_select": (TABLE, lambda x, index: x.index_select(0, index)),
    "embedding": (TABLE, lambda x, index: functional.embedding(index, x)),
}


def measure(name: str, device: str, rounds: int) -> dict[str, Timing]:
    shape, call = CALLS[name]
    torch.manual_seed(0)
    x = torch.randn(shape, device=device, requires_grad=True)
    index = torch.randint(shape[0], (INDICES,), device=device)
    gradient = torch.randn_like(call(x, index))

    def step() -> tuple[Any, Any]:
        x.grad = None
        result = call(x, index)
        result.backward(gradient)
        return result, x.grad

    wanted = step()
    with gridstride.torch.enabled(device), count_calls() as counts:
        torch.testing.assert_close(step(), wanted)
    if not counts.served and not counts.launched:
        raise RuntimeError("the step did not reach gridstride")

    wait = library("PyTorch", device).wait
    timings: dict[str, list[Timing]] = {STOCK: [], OURS: []}
    for _ in range(rounds):
        for who, devices in (STOCK, ()), (OURS, (device,)):
            with gridstride.torch.enabled(devices):
                wall_time(step, wait, WARM_STEPS)
                timings[who].append(wall_time(step, wait, STEPS))
                torch.testing.assert_close(step(), wanted)
    return {who: median(own) for who, own in timings.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="words that a row must all hold")
    add("--device", choices=["cuda", "cpu"], default="cuda" if gs.info()["gpus"] else "cpu")
    add("--rounds", type=int, default=ROUNDS, help="turns of each variant; the median is shown")
    add("--json", type=Path, metavar="FILE", help="write each row to this file when it is measured")
    options = parser.parse_args()
    if not (names := [name for name in CALLS if matches(name, options.words)]):
        parser.error(f"no row holds all of: {' '.join(options.words)}")
    report = Report(options.json, pytorch=torch.__version__)
    for name in names:
        size = "x".join(map(str, CALLS[name][0]))
        row: Row = {"suite": "small_steps", "case": name, "size": size, "device": options.device}
        try:
            row |= {"times": measure(name, options.device, options.rounds), "agrees": True}
        except Exception as error:
            print(f"{name} failed:\n{traceback.format_exc()}")
            row |= {"times": {}, "agrees": False, "error": repr(error)}
        report.add(row)
    print(small_steps_table(report.rows))
    return report.status


if __name__ == "__main__":
    sys.exit(main())
