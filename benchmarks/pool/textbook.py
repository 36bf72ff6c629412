"""Fractional 3-D pooling as a textbook has it: one thread an output, and atomic adds backward."""

import math
from typing import Any

import numpy as np
import torch

from runner import DTYPES, Runner, Timing, cell, print_header, print_row

from . import checks
from .cases import Case, Data
from .table import PASSES, time_passes

THREADS = 128

# Without CUDA's headers, which NVRTC may not find.
ELEMENTS = {
    "f32": """
typedef float T;
__device__ float widen(T value) { return value; }
__device__ void add_to(T* target, T value) { atomicAdd(target, value); }
""",
    "bf16": """
typedef unsigned short T;
__device__ float widen(T bits) { return __uint_as_float((unsigned)bits << 16); }
__device__ void add_to(T* target, T bits) {
  asm volatile("red.add.noftz.bf16 [%0], %1;" : : "l"(target), "h"(bits) : "memory");
}
""",
}

KERNELS = """
__device__ int window_start(float sample, int i, int input, int output, int kernel) {
  if (i == output - 1) return input - kernel;
  const float alpha = (float)(input - kernel) / (float)(output - 1);
  return (int)((i + sample) * alpha) - (int)(sample * alpha);
}

extern "C" __global__ void forward(const T* input, const T* samples, T* output, long long* indices,
                                   int depth, int height, int width,
                                   int out_depth, int out_height, int out_width, int kernel) {
  const int outputs = out_depth * out_height * out_width;
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= outputs) return;
  const long long plane = (long long)blockIdx.z * gridDim.y + blockIdx.y;
  const T* const taps = input + plane * depth * height * width;
  const T* const u = samples + 3 * plane;
  const int d0 = window_start(widen(u[0]), at / out_width / out_height, depth, out_depth, kernel);
  const int h0 = window_start(widen(u[1]), at / out_width % out_height, height, out_height, kernel);
  const int w0 = window_start(widen(u[2]), at % out_width, width, out_width, kernel);
  int winner = (d0 * height + h0) * width + w0;
  T best = taps[winner];
  for (int d = d0; d < d0 + kernel; ++d) {
    for (int h = h0; h < h0 + kernel; ++h) {
      for (int w = w0; w < w0 + kernel; ++w) {
        const int tap = (d * height + h) * width + w;
        const T value = taps[tap];
        if (widen(value) > widen(best) || widen(value) != widen(value)) {
          best = value;
          winner = tap;
        }
      }
    }
  }
  output[plane * outputs + at] = best;
  indices[plane * outputs + at] = winner;
}

extern "C" __global__ void backward(const T* grad_output, const long long* indices, T* grad_input,
                                    int inputs, int outputs) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= outputs) return;
  const long long plane = (long long)blockIdx.z * gridDim.y + blockIdx.y;
  const long long own = plane * outputs + at;
  add_to(grad_input + plane * inputs + indices[own], grad_output[own]);
}
"""


def _time_textbook(
    runner: Runner, case: Case, dtype: str, data: Data, wanted: checks.Results
) -> tuple[Timing, Timing]:
    import cupy

    batch, channels, *plane = case.shape
    out_plane = case.output_shape[2:]
    grid = (math.ceil(math.prod(out_plane) / THREADS), channels, batch)
    kernels = {name: cupy.RawKernel(ELEMENTS[dtype] + KERNELS, name) for name in PASSES}
    output, grad_input = torch.zeros_like(data.gradient), torch.zeros_like(data.input)
    indices = torch.zeros_like(output, dtype=torch.int64)

    def launch(name: str, tensors: list[Any], sizes: list[int]) -> None:
        """On the default stream, where PyTorch works too."""
        addresses = [np.uint64(tensor.data_ptr()) for tensor in tensors]
        kernels[name](grid, (THREADS,), (*addresses, *map(np.int32, sizes)))

    def forward() -> None:
        tensors = [data.input, data.samples, output, indices]
        launch("forward", tensors, [*plane, *out_plane, case.kernel])

    def backward() -> None:
        tensors = [data.gradient, indices, grad_input.zero_()]
        launch("backward", tensors, [math.prod(plane), math.prod(out_plane)])

    actual = checks.Results(output, indices, grad_input)
    return (
        Timing(runner.seconds(forward), checks.forward_agrees(case, actual, wanted)),
        Timing(runner.seconds(backward), checks.backward_agrees(actual, wanted, roundings=8)),
    )


def _print_rows(runner: Runner, case: Case, dtype: str) -> None:
    data = case.draw(DTYPES[dtype], runner.device)
    wanted = checks.reference(case, data)
    ours = runner.attempt("gridstride", time_passes, runner, case, case.ours, data, wanted)
    theirs = runner.attempt("The textbook", _time_textbook, runner, case, dtype, data, wanted)
    limit = case.bytes_moved(DTYPES[dtype], indices=True) / runner.copy_rate
    for i, name in enumerate(PASSES):
        own, peer = ours and ours[i], theirs and theirs[i]
        runner.require(own)
        cells = [cell(t) + (f" ({limit / t.seconds:.0%})" if t else "") for t in (own, peer)]
        speedup = f"{peer.seconds / own.seconds:.2f}" if own and peer else "unknown"
        print_row(case.name, dtype, name, *cells, speedup)


def run(runner: Runner, cases: list[Case]) -> None:
    if runner.device != "cuda":
        print("These kernels need a GPU.")
        return
    print("Channels-first with indices, in µs (share of the limit).\n")
    print_header("Case", "Type", "Pass", "gridstride", "Textbook", "Speedup")
    for case in cases:
        for dtype in DTYPES:
            if (case.kind, case.rank) == ("fractional_max", 3) and runner.wants(
                case.name, dtype, "first"
            ):
                _print_rows(runner, case, dtype)
