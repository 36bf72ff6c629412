"""A training step: forward and backward, channels-first, with no indices returned."""

import os
import statistics
from typing import Any

import torch

from runner import (
    DTYPES,
    Runner,
    Timing,
    Work,
    cell,
    print_header,
    print_row,
    wall_seconds,
)

from . import checks
from .cases import Case, Data
from .checks import Results, autograd_step
from .compiled import Compilers
from .cudnn import cudnn_step


def _xla(case: Case, data: Data, wanted: Results) -> Timing:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    window = (1, 1, *[case.kernel] * case.rank)
    strides = (1, 1, *[case.stride] * case.rank)
    padding = [(0, 0)] * 2 + [(case.padding, case.padding)] * case.rank

    def pool(x: Any) -> Any:
        if case.is_max:
            return jax.lax.reduce_window(x, -float("inf"), jax.lax.max, window, strides, padding)
        total = jax.lax.reduce_window(x, 0.0, jax.lax.add, window, strides, padding)
        return total / case.kernel**case.rank

    def step(x: Any, gradient: Any) -> Any:
        output, pull_back = jax.vjp(pool, x)
        return output, *pull_back(gradient)

    compiled = jax.jit(step)
    arrays = [jax.dlpack.from_dlpack(tensor.detach()) for tensor in (data.input, data.gradient)]
    output, _ = jax.block_until_ready(compiled(*arrays))

    # XLA has its own stream, out of reach of our events, so it gets a long queue and a clock.
    calls = 20 if data.input.is_cuda else 1

    def batch() -> None:
        for _ in range(calls):
            result = compiled(*arrays)
        jax.block_until_ready(result)

    seconds = statistics.median(wall_seconds(batch) for _ in range(3)) / calls
    return Timing(seconds, checks.peer_agrees(case, torch.from_dlpack(output), wanted))


def _measure(
    runner: Runner, case: Case, dtype: str, compilers: Compilers
) -> dict[str, Timing | None]:
    data = case.draw(DTYPES[dtype], runner.device)
    wanted = checks.reference(case, data)

    def ours() -> Timing:
        step = autograd_step(case.ours, data)
        actual = step()
        agrees = checks.forward_agrees(case, actual, wanted)
        return Timing(runner.seconds(step), agrees and checks.backward_agrees(actual, wanted))

    def theirs(step: Work) -> Timing:
        return Timing(runner.seconds(step), checks.peer_agrees(case, step().output, wanted))

    measures = {
        "gridstride": ours,
        "Eager": lambda: theirs(autograd_step(case.pytorch, data)),
        "torch.compile": lambda: compilers.measure(case, dtype),
    }
    if case.stride:
        measures["XLA"] = lambda: _xla(case, data, wanted)
    if case.stride and runner.device == "cuda":
        measures["cuDNN"] = lambda: theirs(cudnn_step(case, data))
    timings = {name: runner.attempt(name, measure) for name, measure in measures.items()}
    runner.require(timings["gridstride"])
    return timings


def _lead(timings: dict[str, Timing | None]) -> str:
    ours, *peers = timings.values()
    best = min((peer.seconds for peer in peers if peer), default=None)
    return f"{best / ours.seconds:.2f}" if ours and best else "unknown"


def run(runner: Runner, cases: list[Case]) -> None:
    rows = {
        case: dtypes
        for case in cases
        if case.training and (dtypes := [d for d in DTYPES if runner.wants(case.name, d, "first")])
    }
    compilers = Compilers(rows, runner.device)
    names = ("gridstride", "Eager", "torch.compile", "XLA", "cuDNN")
    print("Forward and backward in µs, f32 / bf16. cuDNN is in its deterministic mode.\n")
    print_header("Case", *names, "Limit", "Best peer over gridstride")
    for case, dtypes in rows.items():
        found = [_measure(runner, case, dtype, compilers) for dtype in dtypes]
        compilers.release(case)
        limits = [2 * case.bytes_moved(DTYPES[dtype], indices=False) for dtype in dtypes]
        print_row(
            case.name,
            *(
                " / ".join(cell(timings[name]) for timings in found) if name in found[0] else "none"
                for name in names
            ),
            " / ".join(str(Timing(size / runner.copy_rate)) for size in limits),
            " / ".join(map(_lead, found)),
        )
