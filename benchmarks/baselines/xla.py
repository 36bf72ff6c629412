"""A training step of strided pooling, resizing or padding, compiled by XLA."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gridstride._bench.clock import time_calls
from gridstride._catalogue.case import Case, Trial
from gridstride._catalogue.libraries import library

from .checks import resembles

# More threads compile sooner, but each holds arrays on the GPU while XLA tunes its kernels.
COMPILING_THREADS = 6


def _pool(case: Case, x: Any, kernel_size: int, stride: int, padding: int) -> Any:
    from jax import lax

    rank = x.ndim - 2
    window, strides = (1, 1, *[kernel_size] * rank), (1, 1, *[stride] * rank)
    edges = [(0, 0)] * 2 + [(padding,) * 2] * rank
    if "max" in case.entry.operator:
        return lax.reduce_window(x, -float("inf"), lax.max, window, strides, edges)
    return lax.reduce_window(x, 0.0, lax.add, window, strides, edges) / kernel_size**rank


def _resize(
    x: Any, mode: str, scale_factor: int, size: Sequence[int] = (), antialias: bool = False
) -> Any:
    import jax

    plane = size or [scale_factor * length for length in x.shape[2:]]
    return jax.image.resize(x, (*x.shape[:2], *plane), mode, antialias=antialias)


def _pad(x: Any, pad: Sequence[int], mode: str) -> Any:
    import jax

    widths = [*zip(pad[::2], pad[1::2], strict=True), (0, 0), (0, 0)][::-1]
    return jax.numpy.pad(x, widths, {"replicate": "edge"}.get(mode, mode))


def _function(case: Case) -> Callable[[Any], Any] | None:
    options = {**case.entry.options, **case.size.options}
    if "stride" in options:
        return partial(_pool, case, **options)
    if case.entry.operator == "interpolate":
        return partial(_resize, **options)
    return partial(_pad, **options) if case.entry.operator == "pad" else None


def _compile(case: Case, function: Callable[[Any], Any]) -> Any:
    library("JAX", case.device)  # It sets JAX's options, which must precede the import.
    import jax

    def both_passes(x: Any, gradient: Any) -> Any:
        output, pull_back = jax.vjp(function, x)
        return output, *pull_back(gradient)

    where = jax.NamedSharding(jax.sharding.Mesh(jax.devices(case.device)[:1], "device"), jax.P())
    spec = partial(jax.ShapeDtypeStruct, dtype=case.dtype, sharding=where)
    x = spec(case.size.shape)
    return jax.jit(both_passes).lower(x, spec(jax.eval_shape(function, x).shape)).compile()


def _reference(trial: Trial) -> Trial:
    """JAX's only cubic is the curve that PyTorch uses with antialiasing. It has as many taps."""
    entry = trial.entry
    if entry.options.get("mode") != "bicubic":
        return trial
    antialiased = replace(entry, options={**entry.options, "antialias": True})
    return Trial(replace(trial.case, entry=antialiased, passes="forward"))


class Programs:
    """Compiles all cases side by side, before anything is timed."""

    def __init__(self, cases: Sequence[Case]) -> None:
        with ThreadPoolExecutor(COMPILING_THREADS) as threads:
            self._compiled = {}
            for case in cases:
                if function := _function(case):
                    self._compiled[case.label] = future = threads.submit(_compile, case, function)
                    if len(self._compiled) == 1:
                        future.exception()  # The first one imports JAX and starts it, alone.

    def step(self, trial: Trial) -> dict[str, Any] | None:
        if trial.case.label not in self._compiled:
            return None
        compiled = self._compiled[trial.case.label].result()
        import jax

        arrays = [jax.dlpack.from_dlpack(tensor) for tensor in (trial.arrays[0], trial.gradient)]
        output, _ = jax.block_until_ready(compiled(*arrays))
        agrees = resembles(_reference(trial), torch.from_dlpack(output))
        timing = time_calls(lambda: compiled(*arrays), library("JAX", trial.case.device))
        return {**timing, "agrees": agrees}
