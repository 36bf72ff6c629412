"""A training step of strided pooling, compiled by XLA."""

from typing import Any

import torch

from gridstride._bench.clock import time_calls
from gridstride._catalogue.case import Trial
from gridstride._catalogue.libraries import library

from .checks import resembles


def step(trial: Trial) -> dict[str, Any] | None:
    options, rank = trial.entry.options, trial.arrays[0].ndim - 2
    if "stride" not in options:
        return None
    own_library = library("JAX", trial.case.device)
    import jax

    window = (1, 1, *[options["kernel_size"]] * rank)
    strides = (1, 1, *[options["stride"]] * rank)
    padding = [(0, 0)] * 2 + [(options["padding"],) * 2] * rank

    def pool(x: Any) -> Any:
        if "max" in trial.entry.operator:
            return jax.lax.reduce_window(x, -float("inf"), jax.lax.max, window, strides, padding)
        total = jax.lax.reduce_window(x, 0.0, jax.lax.add, window, strides, padding)
        return total / options["kernel_size"] ** rank

    def both_passes(x: Any, gradient: Any) -> Any:
        output, pull_back = jax.vjp(pool, x)
        return output, *pull_back(gradient)

    compiled = jax.jit(both_passes)
    arrays = [jax.dlpack.from_dlpack(tensor) for tensor in (trial.arrays[0], trial.gradient)]
    output, _ = jax.block_until_ready(compiled(*arrays))
    agrees = resembles(trial, torch.from_dlpack(output))
    return {**time_calls(lambda: compiled(*arrays), own_library), "agrees": agrees}
