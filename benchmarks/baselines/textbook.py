"""Fractional 3-D pooling as a textbook has it: one thread an output, and atomic adds backward."""

import math
from typing import Any

import numpy as np
import torch

from gridstride._bench.clock import time_calls
from gridstride._catalogue.case import Trial

from .checks import resembles

THREADS = 128

# Without CUDA's headers, which NVRTC may not find.
ELEMENTS = {
    "float32": """
typedef float T;
__device__ float widen(T value) { return value; }
__device__ void add_to(T* target, T value) { atomicAdd(target, value); }
""",
    "bfloat16": """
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


def one_pass(trial: Trial) -> dict[str, Any]:
    import cupy

    (input, samples), gradient = trial.arrays, trial.gradient
    batch, channels, *plane = input.shape
    out_plane = gradient.shape[2:]
    grid = (math.ceil(math.prod(out_plane) / THREADS), channels, batch)
    source = ELEMENTS[trial.case.dtype] + KERNELS
    kernels = {name: cupy.RawKernel(source, name) for name in ("forward", "backward")}
    output, grad_input = torch.zeros_like(gradient), torch.zeros_like(input)
    indices = torch.zeros_like(output, dtype=torch.int64)

    def launch(name: str, tensors: list[Any], sizes: list[int]) -> None:
        """It goes on the default stream, where PyTorch works too."""
        addresses = [np.uint64(tensor.data_ptr()) for tensor in tensors]
        kernels[name](grid, (THREADS,), (*addresses, *map(np.int32, sizes)))

    def forward() -> None:
        sizes = [*plane, *out_plane, trial.entry.options["kernel_size"]]
        launch("forward", [input, samples, output, indices], sizes)

    def backward() -> None:
        tensors = [gradient, indices, grad_input.zero_()]
        launch("backward", tensors, [math.prod(plane), math.prod(out_plane)])

    forward()  # The backward pass needs its indices.
    work, result = (forward, output) if trial.case.passes == "forward" else (backward, grad_input)
    return {**time_calls(work, trial.library), "agrees": resembles(trial, result)}
