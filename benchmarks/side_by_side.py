"""Checks one call of PyTorch's API under `enable()`, and times it with and without."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

import gridstride.torch
from calls.call import BACKWARD, FORWARD, STEP, Call, Operand, Tensor
from gridstride._bench import clock
from gridstride._bench.report import OURS
from gridstride._catalogue.case import ROUNDING, SUBNORMAL_ROUNDING, Work
from gridstride._catalogue.libraries import library
from gridstride._frameworks.torch.counts import CallCounts, count_calls
from pytorch_tables import ORDINARY, STOCK

# Batches are shorter than in the other benchmarks, which trades some noise for more calls.
BATCH_SECONDS = {"cpu": 0.002, "cuda": 0.0004}
# A call that takes longer is timed twice by the wall clock, in which the host's part is then small.
SLOW_MICROSECONDS = 4000

# The error that is allowed, as a share of the largest result: a few roundings in 16 bits, and
# otherwise what a long sum in a fixed order may lose.
TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6, "float32": 2**-15, "float64": 2**-30}
# Two ways to round a float32 coordinate on a long axis differ by this much of a pixel.
COORDINATE_TOLERANCE = 2**-10
# A grid's gradient and the nearest modes jump between pixels, so this share of the results may be
# on the other side of a jump.
JUMPING_SHARE = 1e-3
# The gradient of a loss, as in mixed-precision training. With 1, float16 would underflow.
LOSS_SCALE = 1024
# Results are compared in parts of this size, which keeps the temporary tensors small.
COMPARED_ELEMENTS = 2**24


class Mismatch(Exception):
    """The result is wrong, or does not come from gridstride."""


class Passes:
    """A call on given tensors. Its gradient comes from the kernels that ran `forward` last."""

    def __init__(self, call: Call, tensors: Sequence[Tensor], function: Any = None) -> None:
        self._function, self._options = function or call.function, call.options
        self._arguments = list(tensors)
        if call.in_place:
            target = tensors[0]
            self._arguments[0] = target.new_empty_strided(target.shape, target.stride()).copy_(
                target
            )
        self.has_backward = any(name != FORWARD for name in call.passes)
        self._leaves = []
        for i, operand in enumerate(call.operands):
            if self.has_backward and operand.is_trained:
                self._arguments[i] = tensors[i].detach().requires_grad_()
                self._leaves.append(self._arguments[i])

    def forward(self) -> Tensor:
        return self._function(*self._arguments, **self._options)

    def works(self, output: Tensor, gradient: Tensor) -> dict[str, Work]:
        """`output` is a result of `forward`. Its gradient takes its type and its layout."""
        if not self.has_backward:
            return {FORWARD: self.forward}
        gradient = torch.empty_like(output).copy_(gradient)
        return {
            FORWARD: self.forward,
            BACKWARD: lambda: torch.autograd.grad(
                output, self._leaves, gradient, retain_graph=True
            ),
            STEP: lambda: torch.autograd.grad(self.forward(), self._leaves, gradient),
        }


def _stored(tensor: Tensor) -> Tensor:
    if tensor.layout is torch.strided:
        return tensor
    return (tensor.coalesce() if tensor.is_sparse else tensor).values()


def compare(call: Call, name: str, actual: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    """Raise `Mismatch` unless the results of one pass are close to the reference's."""
    tolerance = TOLERANCES.get(call.dtype, 0)
    if call.has_coordinates and call.dtype != "float64":
        tolerance = max(tolerance, COORDINATE_TOLERANCE)
    for ours, theirs in zip(actual, wanted, strict=True):
        if ours.shape != theirs.shape or ours.dtype != getattr(torch, call.dtype):
            raise Mismatch(f"{name}: got {ours.dtype} {ours.shape}, expected {theirs.shape}")
        parts = [_stored(x.detach()).reshape(-1).split(COMPARED_ELEMENTS) for x in (ours, theirs)]
        largest = float(torch.stack([y.nan_to_num().abs().max() for y in parts[1]]).max())
        if largest == 0:
            raise Mismatch(f"{name}: the reference is all zeros, so an idle call would pass")
        bounds = ROUNDING.get(call.dtype, 0), tolerance * largest
        bounds = bounds[0], bounds[1] + 2 * SUBNORMAL_ROUNDING.get(call.dtype, 0)
        pairs = zip(*parts, strict=True)
        close = int(sum(x.to(y.dtype).isclose(y, *bounds, equal_nan=True).sum() for x, y in pairs))
        count = sum(map(len, parts[1]))
        if count - close > count * JUMPING_SHARE * call.has_coordinates:
            raise Mismatch(f"{name}: {count - close} of {count} results differ from the reference")


def _make(call: Call, operands: Sequence[Operand], device: str) -> list[Tensor]:
    torch.manual_seed(0)
    return [operand.make(device, getattr(torch, call.dtype)) for operand in operands]


class Trial:
    """A call's tensors, and its reference: PyTorch's kernels on wider, row-major copies."""

    def __init__(self, call: Call, device: str) -> None:
        self.call, self.device = call, device
        self.tensors = _make(call, call.operands, device)
        reference = Passes(call, [self._widened(x) for x in self.tensors], call.reference)
        output, self.gradient = reference.forward(), None
        self.wanted = {FORWARD: [output.detach()]}
        if reference.has_backward:
            self.gradient = torch.randn(output.shape, device=device).to(getattr(torch, call.dtype))
            if output.ndim == 0:
                self.gradient.fill_(LOSS_SCALE)
            self.wanted[BACKWARD] = reference.works(output, self.gradient)[BACKWARD]()

    def _widened(self, x: Tensor) -> Tensor:
        if not x.is_floating_point():
            return x
        wide = torch.float32 if self.call.has_coordinates else torch.float64
        x = x.to(torch.promote_types(x.dtype, wide))
        return x.contiguous() if x.layout is torch.strided else x

    def run(self, watch: Any = contextlib.nullcontext) -> tuple[dict[str, Work], dict[str, Any]]:
        """Compare each pass with the reference. Return the passes, and what `watch` saw."""
        call, watched = self.call, {}
        passes = Passes(call, self.tensors)
        with watch() as watched[FORWARD]:
            output = passes.forward()
        compare(call, FORWARD, [output], self.wanted[FORWARD])
        works = passes.works(output, self.gradient)
        if passes.has_backward:
            with watch() as watched[BACKWARD]:
                gradients = works[BACKWARD]()
            compare(call, BACKWARD, gradients, self.wanted[BACKWARD])
        return works, watched

    def check(self) -> tuple[dict[str, Work], dict[str, CallCounts]]:
        """Under `enable()`, return the passes to time, and the counts of what each one called."""
        call, (works, counts) = self.call, self.run(count_calls)
        for name, own in counts.items():
            if own.unrepeatable:
                raise Mismatch(f"{name}: handed back to PyTorch: {own.reasons}")
        reached = {name: bool(own.served or own.launched) for name, own in counts.items()}
        reached[STEP] = all(reached.values())
        if missed := [n for n in call.passes if not reached[n] and n != call.optional]:
            raise Mismatch(f"{missed[0]}: it did not reach gridstride")
        return {name: works[name] for name in call.passes if reached[name]}, counts

    def works(self, tensors: Sequence[Tensor]) -> dict[str, Work]:
        passes = Passes(self.call, tensors)
        return passes.works(passes.forward(), self.gradient)


def _peak_bytes(work: Work) -> int:
    """What a call adds to PyTorch's allocated memory at its peak, with its results."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return int(torch.cuda.max_memory_allocated() - before)


def _time(work: Work, device: str) -> dict[str, Any]:
    torch_library = library("PyTorch", device)
    memory = {"peak_bytes": _peak_bytes(work)} if device == "cuda" else {}
    torch_library.wait(None)
    best = math.inf
    for _ in range(2):
        timing = clock.wall_time(work, torch_library.wait)
        if timing["device"] < SLOW_MICROSECONDS:
            with mock.patch.dict(clock.BATCH_SECONDS, BATCH_SECONDS):
                return {**clock.time_calls(work, torch_library), **memory}
        best = min(best, timing["device"])
    return {**timing, "device": best, **memory}


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def measure(call: Call, device: str) -> dict[str, dict[str, Any]]:
    """Return each variant's timing, for each pass that gridstride runs."""
    trial = Trial(call, device)
    with gridstride.torch.enabled(device):
        works, _ = trial.check()
        times = {name: {OURS: _time(work, device)} for name, work in works.items()}
        trial.run()  # A call that was seen before, and is not counted, may take a shorter way.
        if call.ordinary:
            works = trial.works(_make(call, call.ordinary, device))
            for name, own in times.items():
                own[ORDINARY] = _time(works[name], device)
    try:
        works = trial.works(trial.tensors)
        for name, own in times.items():
            own[STOCK] = _time(works[name], device)
    except RuntimeError as error:  # PyTorch lacks some kernels for 16-bit types.
        library("PyTorch", device).wait(None)  # This raises if the GPU is lost.
        for own in times.values():
            own.setdefault(STOCK, {"error": describe(error)})
    return times
