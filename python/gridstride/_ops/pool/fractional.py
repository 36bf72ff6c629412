"""Max pooling over windows of one size at pseudo-random steps."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ..._core.arguments import Integers, integer, number
from ..._core.primitive import Array
from ..._core.windows import FRACTIONAL, Windows
from ..._dispatch import traceable
from .arguments import PoolInput, samples_from_seed, shape_of_samples
from .primitives import MAX_POOL, maximum

Ratios: TypeAlias = float | Sequence[float]


def _output_size(call: PoolInput, size: Integers | None, ratio: Ratios | None) -> tuple[int, ...]:
    if (size is None) == (ratio is None):
        raise ValueError(
            f"{call.where}: expected one of output_size and output_ratio, "
            f"got {'neither' if size is None else 'both'}"
        )
    if size is not None:
        return call.sizes("output_size", size)
    ratios = [
        number(call.where, "output_ratio", item) for item in call.per_axis("output_ratio", ratio)
    ]
    if not all(0 <= item <= 1 for item in ratios):
        raise ValueError(f"{call.where}: expected output_ratio from 0 to 1, got {ratio}")
    return tuple(math.trunc(own * item) for own, item in zip(call.plane, ratios, strict=True))


def _seed(where: str, seed: Any) -> int:
    value = int(seed) if isinstance(seed, numbers.Integral) else integer(where, "seed", seed)
    if not 0 <= value < 2**64:
        raise ValueError(f"{where}: expected seed from 0 to 2^64 - 1, got {value}")
    return value - 2**64 if value >= 2**63 else value


def _randomness(call: PoolInput, samples: Array, seed: SupportsIndex | None) -> tuple[Array, int]:
    """The samples, or None and the seed that the kernel draws them from."""
    if samples is not None and seed is not None:
        raise ValueError(f"{call.where}: expected at most one of random_samples and seed, got both")
    if samples is not None:
        return call.companion(MAX_POOL.inputs[1], samples), 0
    framework, shape = call.framework, call.input.shape
    if seed is None:
        samples = framework.random_samples(call.input, shape_of_samples(shape, call.rank))
        if samples is not None:
            return samples, 0
        seed = np.random.randint(2**63)  # noqa: NPY002 - so that np.random.seed repeats it
    seed = _seed(call.where, seed)
    if framework.compiles_attributes:
        return samples_from_seed(framework, call.input, shape, call.rank, seed), 0
    return None, seed


def _pool(
    call: PoolInput,
    kernel_size: Integers,
    output_size: Integers | None,
    output_ratio: Ratios | None,
    return_indices: bool,
    samples: Array,
    seed: SupportsIndex | None,
) -> Array:
    kernel = call.sizes("kernel_size", kernel_size)
    size = _output_size(call, output_size, output_ratio)
    samples, seed = _randomness(call, samples, seed)
    return maximum(call, Windows(FRACTIONAL, kernel, size, seed=seed), return_indices, samples)


@traceable
def fractional_max_pool2d(
    input: Array,
    kernel_size: Integers,
    output_size: Integers | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    *,
    random_samples: Array = None,
    seed: SupportsIndex | None = None,
) -> Array:
    """Return the maxima of randomly spaced windows, as PyTorch's `fractional_max_pool2d` does.

    - `input`: an array (N, C, H, W) or (C, H, W).
    - `kernel_size`: the window's size, as one integer or one for each spatial axis.
    - `output_size`: the result's spatial sizes, in the same form. Along each axis, `output_size +
      kernel_size - 1` must not exceed the input's size.
    - `output_ratio`: in place of `output_size`, the fraction of each axis to keep, rounded down.
    - `return_indices`: whether to return the pair (values, indices), as for `max_pool2d`.
    - `random_samples`: the numbers in [0, 1] that place the windows, in any float type. The shape
      is (N, C, 2), with N = 1 if there is no batch. As in PyTorch, the order is W, H.
    - `seed`: in place of `random_samples`, an integer from 0 to 2^64 - 1 to draw them from. It
      gives the same windows on every device and for every kind of array.

    With neither of the last two, a PyTorch tensor gets the `torch.rand` that PyTorch's own operator
    would draw, and other arrays get a seed from `np.random`. Under a JAX transform, one of the two
    must be given.

    >>> x = np.arange(7).reshape(1, 1, 7)
    >>> gs.fractional_max_pool2d(x, (1, 2), (1, 3), random_samples=[[[0.3, 0.0]]])
    array([[[1, 4, 6]]])
    """
    call = PoolInput("fractional_max_pool2d", 2, input)
    return _pool(call, kernel_size, output_size, output_ratio, return_indices, random_samples, seed)


@traceable
def fractional_max_pool3d(
    input: Array,
    kernel_size: Integers,
    output_size: Integers | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    *,
    random_samples: Array = None,
    seed: SupportsIndex | None = None,
) -> Array:
    """Like `fractional_max_pool2d`, for an `input` of shape (N, C, D, H, W) or (C, D, H, W).

    `random_samples` has the shape (N, C, 3), in the order D, H, W.

    >>> x = np.arange(1, 17).reshape(1, 1, 2, 2, 4)
    >>> samples = np.full((1, 1, 3), 0.7)
    >>> gs.fractional_max_pool3d(x, 1, (1, 1, 3), return_indices=True, random_samples=samples)
    (array([[[[[13, 14, 16]]]]]), array([[[[[12, 13, 15]]]]]))
    >>> gs.fractional_max_pool3d(np.ones((4, 10, 10, 10)), 2, output_ratio=0.7, seed=1).shape
    (4, 7, 7, 7)
    """
    call = PoolInput("fractional_max_pool3d", 3, input)
    return _pool(call, kernel_size, output_size, output_ratio, return_indices, random_samples, seed)
