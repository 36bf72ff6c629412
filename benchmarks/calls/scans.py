"""Scans of one long row, which `enable()` replaces only on a GPU."""

from typing import Any

import torch

from .call import FORWARD, WIDE_FLOATS, Call, Choices, Operand, Tensor


def scan(name: str, choose: Choices) -> Call:
    """Factors just below 1, as in a noise schedule or a survival curve."""
    length = min(choose.pick(2000, 4000, 16000), choose.limit)

    def factors(device: str, dtype: Any) -> Tensor:
        return 1 - torch.rand(length, device=device, dtype=dtype) / 1000

    return Call(
        name,
        getattr(torch.Tensor, name),
        choose.weighted(WIDE_FLOATS),
        [Operand(str(length), factors)],
        {"dim": 0},
        passes=(FORWARD,),
        optional=FORWARD,
        in_place=name.endswith("_"),
    )
