"""gridstride's own call under `jax.jit`, on the memory of a trial's tensors."""

from typing import Any

import torch

from gridstride._bench.clock import time_calls
from gridstride._catalogue.case import Trial, as_tuple
from gridstride._catalogue.libraries import library


def call(trial: Trial) -> dict[str, Any]:
    """It agrees if it has the bits that the same passes have in PyTorch."""
    owner = library("JAX", trial.case.device)  # It sets JAX's options, before the import.
    import jax

    count = len(trial.arrays) - trial.entry.auxiliary

    def step(gradient: Any, *arrays: Any) -> tuple[Any, ...]:
        def first_result(*operands: Any) -> Any:
            return as_tuple(trial.ours(*operands, *arrays[count:]))[0]

        output, pull_back = jax.vjp(first_result, *arrays[:count])
        return output, *pull_back(gradient)

    is_step = trial.case.passes == "step"
    tensors = (trial.gradient, *trial.arrays) if is_step else trial.arrays
    wanted = as_tuple(trial.work(trial.ours)())
    trial.library.wait(wanted)
    with owner.scope():
        arrays = [jax.dlpack.from_dlpack(tensor.contiguous()) for tensor in tensors]
        compiled = jax.jit(step if is_step else trial.ours)
        results = jax.block_until_ready(as_tuple(compiled(*arrays)))
        pairs = zip(map(torch.from_dlpack, results), wanted, strict=True)
        agrees = all(torch.equal(*pair) for pair in pairs)
        return {**time_calls(lambda: compiled(*arrays), owner), "agrees": agrees}
