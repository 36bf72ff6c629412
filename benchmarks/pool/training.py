"""A training step: forward and backward, channels-first, with no indices returned."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from . import checks
from .cases import DTYPES, Case, Data
from .checks import Results
from .cudnn import cudnn_step
from .session import Session, Timing, Work, cell, print_header, print_row, wall_seconds

COMPILE_SECONDS = 100


def _draw(case: Case, dtype: str, device: str) -> Data:
    """torch.compile reads a plane's samples in another order, so they are equal here."""
    data = case.draw(DTYPES[dtype], device)
    return data._replace(samples=data.samples[..., :1].expand_as(data.samples).contiguous())


def _autograd_step(function: Callable[..., Any], data: Data) -> Work:
    def step() -> Results:
        output = function(data.input, data.samples)
        return Results(output, None, *torch.autograd.grad(output, data.input, data.gradient))

    return step


def _compiled_step(case: Case, data: Data) -> Work:
    from torch._inductor import config

    config.compile_threads = 1
    config.autotune_local_cache = False  # what workers chose on a crowded GPU must not be kept
    torch.compiler.reset()
    return _autograd_step(torch.compile(case.pytorch, dynamic=False, fullgraph=True), data)


def _compile(case: Case, dtypes: list[str], device: str) -> None:
    for dtype in dtypes:
        with suppress(Exception):  # the parent will meet it again, and report it
            _compiled_step(case, _draw(case, dtype, device))()


def _fill_compiler_cache(rows: dict[Case, list[str]], device: str) -> set[Case]:
    """Compiles each case in a process of its own, and returns those that took too long."""
    spawn = multiprocessing.get_context("spawn")
    workers = {
        case: spawn.Process(target=_compile, args=(case, dtypes, device))
        for case, dtypes in rows.items()
    }
    for worker in workers.values():
        worker.start()
    deadline = time.monotonic() + COMPILE_SECONDS
    for worker in workers.values():
        worker.join(max(deadline - time.monotonic(), 0))
    late = {case for case, worker in workers.items() if worker.is_alive()}
    for case in late:
        workers[case].kill()
        workers[case].join()
    return late


def _xla(case: Case, data: Data) -> tuple[float, Results]:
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
    return seconds, Results(torch.from_dlpack(output), None, None)


def _measure(session: Session, case: Case, dtype: str, late: bool) -> dict[str, Timing | None]:
    data = _draw(case, dtype, session.device)
    wanted = checks.reference(case, data)

    def timed(step: Work) -> tuple[float, Results]:
        return session.seconds(step), step()

    def compiled() -> tuple[float, Results]:
        if late:
            raise TimeoutError(f"not compiled within {COMPILE_SECONDS} s")
        return timed(_compiled_step(case, data))

    def ours() -> Timing:
        seconds, actual = timed(_autograd_step(case.ours, data))
        forward = checks.forward_agrees(case, actual, wanted)
        return Timing(seconds, forward and checks.backward_agrees(actual, wanted))

    def theirs(measure: Callable[[], tuple[float, Results]]) -> Timing:
        # Enough to show that it is the same pooling: peers break ties and round in their own ways.
        seconds, actual = measure()
        return Timing(seconds, checks.forward_agrees(case, actual, wanted, roundings=16))

    peers = {"Eager": lambda: timed(_autograd_step(case.pytorch, data)), "torch.compile": compiled}
    if case.stride:
        peers["XLA"] = lambda: _xla(case, data)
        if session.device == "cuda":
            peers["cuDNN"] = lambda: timed(cudnn_step(case, data))
    timings = {"gridstride": session.attempt("gridstride", ours)}
    session.require(timings["gridstride"])
    return timings | {name: session.attempt(name, theirs, peer) for name, peer in peers.items()}


def _lead(timings: dict[str, Timing | None]) -> str:
    ours, *peers = timings.values()
    best = min((peer.seconds for peer in peers if peer), default=None)
    return f"{best / ours.seconds:.2f}" if ours and best else "unknown"


def run(session: Session) -> None:
    rows = {
        case: dtypes
        for case in session.cases
        if case.training and (dtypes := [d for d in DTYPES if session.wants(case, d, "first")])
    }
    late = _fill_compiler_cache(rows, session.device)
    names = ("gridstride", "Eager", "torch.compile", "XLA", "cuDNN")
    print("Forward and backward in µs, f32 / bf16. cuDNN is in its deterministic mode.\n")
    print_header("Case", *names, "Limit", "Best peer over gridstride")
    for case, dtypes in rows.items():
        found = [_measure(session, case, dtype, case in late) for dtype in dtypes]
        limits = [2 * case.bytes_moved(DTYPES[dtype], indices=False) for dtype in dtypes]
        print_row(
            case.name,
            *(
                " / ".join(cell(timings[name]) for timings in found) if name in found[0] else "none"
                for name in names
            ),
            " / ".join(str(Timing(size / session.copy_rate)) for size in limits),
            " / ".join(map(_lead, found)),
        )
