"""Ordinary calls of pooling and unpooling."""

from typing import Any

import torch
from torch.nn import functional

from .call import BACKWARD, FLOATS, Call, Choices, Operand, Shape, Tensor, values

# The kernel sizes and strides of networks, of losses such as SSIM, and of peak finders.
WINDOWS = {
    1: [(2, 2), (3, 2), (3, 1), (4, 4), (5, 5), (4, 2), (25, 1), (41, 20), (101, 1), (160, 160)],
    2: [(2, 2), (2, 2), (3, 2), (3, 2), (3, 1), (5, 1), (5, 3), (4, 4), (8, 8), (9, 1), (13, 1)],
    3: [(2, 2), (2, 2), (3, 2), (3, 2), (3, 1), (4, 4), (5, 1)],
}


def strided(kind: str, rank: int, choose: Choices) -> Call:
    shape = choose.images(rank)
    size, step = choose.choice(WINDOWS[rank])
    # Video and audio networks often leave one axis as it is.
    kept = choose.randrange(rank) if rank > 1 and choose.chance(0.2) else None
    kernel = tuple(1 if i == kept else min(size, n) for i, n in enumerate(shape[2:]))
    options: dict[str, Any] = {"kernel_size": kernel, "stride": tuple(min(step, k) for k in kernel)}
    if size > step and choose.chance(0.8):
        options["padding"] = tuple((k - 1) // 2 for k in kernel)
        if kind == "avg" and choose.chance(0.3):
            options["count_include_pad"] = False
    if choose.chance(0.15):
        options["ceil_mode"] = True
    name, operands = f"{kind}_pool{rank}d", [choose.image(shape)]
    function = getattr(functional, name)
    return Call(name, function, choose.weighted(FLOATS), operands, options, passes=choose.passes)


def adaptive(kind: str, rank: int, choose: Choices) -> Call:
    shape = choose.images(rank)
    plane = shape[2:]
    size = choose.pick(2, 3, 6, 7, 14, 32)
    one_axis = choose.randrange(rank)
    output_size = choose.pick(
        (1,) * rank,
        (1,) * rank,
        tuple(min(size, n) for n in plane),
        tuple(min(size, n) for n in plane),
        tuple(1 if i == one_axis else n for i, n in enumerate(plane)),  # strip pooling
    )
    name, operands = f"adaptive_{kind}_pool{rank}d", [choose.image(shape)]
    function, options = getattr(functional, name), {"output_size": output_size}
    return Call(name, function, choose.weighted(FLOATS), operands, options, passes=choose.passes)


def fractional_call(input: Operand, shape: Shape, size: int, ratio: float, **fields: Any) -> Call:
    """The samples are given, so that every run has the same windows."""
    rank = len(shape) - 2
    name = f"fractional_max_pool{rank}d"

    def pool(x: Tensor, samples: Tensor, **options: Any) -> Tensor:
        return getattr(functional, name)(x, **options, _random_samples=samples)

    def samples(device: str, dtype: Any) -> Tensor:  # They stay below 1 in bfloat16 too.
        return (torch.rand(*shape[:2], rank, device=device) * 0.99).to(dtype)

    kernel = tuple(min(size, n - 1) for n in shape[2:])
    sizes = (max(min(int(n * ratio), n - k), 1) for n, k in zip(shape[2:], kernel, strict=True))
    options = {"kernel_size": kernel, "output_size": tuple(sizes)}
    operands = input, Operand("samples", samples)
    return Call(name, pool, operands=operands, options=options, has_coordinates=True, **fields)


def fractional(rank: int, choose: Choices) -> Call:
    shape = choose.images(rank)
    size, ratio = choose.pick(2, 2, 3, 3, 5), choose.pick(0.5, 0.7, 0.8)
    dtype = choose.weighted(FLOATS)
    return fractional_call(
        choose.image(shape), shape, size, ratio, dtype=dtype, passes=choose.passes
    )


def unpool_call(input: Operand, shape: Shape, size: int, **fields: Any) -> Call:
    """`shape` is the input's. Its indices are those of a max over disjoint windows."""
    rank = len(shape) - 2
    whole = values((*shape[:2], *(n * size for n in shape[2:])))

    def winners(device: str, _: Any) -> Tensor:
        pool = getattr(functional, f"max_pool{rank}d")
        return pool(whole.make(device, torch.float32), size, return_indices=True)[1]

    name, operands = f"max_unpool{rank}d", (input, Operand("indices", winners))
    function, options = getattr(functional, name), {"kernel_size": size}
    return Call(name, function, operands=operands, options=options, optional=BACKWARD, **fields)


def unpool(rank: int, choose: Choices) -> Call:
    size = choose.pick(2, 2, 2, 3)
    shape = choose.images(rank, growth=size**rank)
    dtype = choose.weighted(FLOATS)
    return unpool_call(choose.image(shape), shape, size, dtype=dtype, passes=choose.passes)
