"""The models that are stored as an exported program and as a pickle."""

import torch
from torch import nn

import gridstride as gs
import gridstride.torch

from .calls import Data


def example_input(device="cpu"):
    return Data("stored", "float32", device).constant(2, 3, 8, 9)


class EveryOperator(nn.Module):
    def forward(self, x):
        rows = torch.arange(8, device=x.device) // 3
        full = rows[:, None].expand_as(x)
        maxima, indices = gs.max_pool2d(x, 3, 2, 1, return_indices=True)
        written = gs.fill(torch.empty_like(x), 2)
        gs.copy(x[:1], out=written[1:])
        gs.multiply(gs.subtract(1, written, out=written), x, out=written)
        gs.axpy(0.3, x, gs.add(written, x[0], out=written), out=written)
        gs.index_add(written, 2, rows, x, out=written)
        gs.scatter_add(written, 2, full, x, out=written)
        return (
            written,
            gs.axpy(-1.5, gs.copy(x), gs.multiply(gs.add(x, x[0]), gs.subtract(0.3, x))),
            gs.dot(x[0, 0, 0], x[1, 1, 1]),
            gs.vecdot(x, x[0], axis=-2),
            gs.sum(x, (0, 2), dtype=torch.float64),
            gs.mean(x, -1, keepdims=True),
            gs.norm(x),
            gs.index_add(x, 2, rows, x, alpha=0.3),
            gs.scatter_add(x, 2, full, x),
            *gs.divmod(indices, -5),
            *gs.unravel_index(indices, (8, 9)),
            gs.max_unpool2d(maxima, indices, 3, 2, 1, output_size=(8, 9)),
            gs.avg_pool3d(x, 2, 1, 1, divisor_override=3),
            gs.adaptive_max_pool1d(x[0], 4),
            gs.adaptive_avg_pool2d(x, (3, None)),
            gs.fractional_max_pool2d(x, 2, output_ratio=0.6, seed=2**64 - 1),
        )


def converted_modules():
    """One of each class that `convert` makes."""
    modules = nn.ModuleDict()
    for rank in 1, 2, 3:
        for family, arguments in {
            "MaxPool": (3, 2, 1),
            "AvgPool": (2, 1, 1),
            "AdaptiveMaxPool": (3,),
            "AdaptiveAvgPool": (2,),
            "MaxUnpool": (2,),
            **({"FractionalMaxPool": (2, 2)} if rank > 1 else {}),
        }.items():
            name = f"{family}{rank}d"
            modules[name] = getattr(nn, name)(*arguments)
            if family == "FractionalMaxPool":
                samples = Data(name, "float32", "cpu").fractions(2, 3 if rank == 2 else 2, rank)
                modules[name]._random_samples = samples
    return gridstride.torch.convert(modules)


def run_modules(modules, x):
    results = []
    for name, module in modules.items():
        input = x[0] if name.endswith("1d") else x
        indices = [input.flatten(-1).argsort(dim=-1, stable=True)] if "Unpool" in name else []
        results.append(module(input, *indices))
    return results
