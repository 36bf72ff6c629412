"""Draws random calls, and records what they do, for the drop-in's differential test."""

import random
import warnings

import torch
from torch.nn import functional

from dropin import as_tuple, channels_last, moving_strides

LAYOUTS = [
    lambda x: x,
    lambda x: channels_last(x) if x.ndim > 2 else x,
    lambda x: x.mT.contiguous().mT if x.ndim > 1 else x,
    lambda x: torch.stack([x, x], -1)[..., 1],
    lambda x: functional.pad(x, (1, 2))[..., 1:-2] if x.ndim else x,
]


class Draw(random.Random):
    def __init__(self, seed, device, other_values=0):
        super().__init__(seed)
        self.device = device
        self.generator = torch.Generator().manual_seed(self.getrandbits(32) + other_values)
        self.has_gradients = self.random() < 0.6
        self.tensors, self.leaves = [], []

    def spoils(self):
        return self.random() < 0.04

    def number(self, least, most):
        return self.choice([-1, 0, 50]) if self.spoils() else self.randint(least, most)

    def shape(self, rank, least=1, most=5):
        return [self.randint(least, most) for _ in range(rank)]

    def _spoiled(self, shape):
        if not self.spoils():
            return shape
        return self.choice([shape[1:], [*shape, 2], [size + 1 for size in shape]])

    def tensor(self, shape, layouts=LAYOUTS, may_spoil=True):
        """No leaf of autograd, so that it may be changed in place."""
        shape = self._spoiled(shape) if may_spoil else shape
        dtype = torch.float32 if may_spoil and self.spoils() else torch.float64
        values = torch.randn(shape, generator=self.generator, dtype=torch.float64)
        self.leaves.append(values.to(self.device).requires_grad_(self.has_gradients))
        self.tensors.append(self.choice(layouts)(self.leaves[-1].to(dtype, copy=True)))
        return self.tensors[-1]

    def index(self, shape, low, high, dtypes=(torch.int64,)):
        values = torch.randint(low, max(high, low + 1), shape, generator=self.generator)
        dtype = torch.float32 if self.spoils() else self.choice(dtypes)
        return self.choice(LAYOUTS)(values.to(self.device, dtype))

    def image(self, rank, least=1, most=7):
        lead = self.shape(self.choice([1, 2, 2, 2]), most=3)
        return self.tensor([*lead, *self.shape(rank, least, most)], may_spoil=False)

    def write(self, name, input, *arguments, **options):
        """Calls a method in its plain, in-place or `out=` form."""
        form = self.choice(["plain", "in place"] + ["out"] * (not self.has_gradients))
        if form == "out":
            out = self.tensor(self.choice([input.shape, [0]]), may_spoil=False)
            return getattr(torch, name)(input, *arguments, **options, out=out)
        return getattr(input, name + "_" * (form == "in place"))(*arguments, **options)


def describe(error):
    """The drop-in keeps `grid_sample` off cuDNN, so a message may name either operator."""
    return type(error), str(error).splitlines()[0].replace("cudnn_grid_sampler", "grid_sampler_2d")


def derivatives(outputs, leaves):
    """The gradients of a sum of cubes and of their sum of squares, and any error that ends them."""
    found = []
    for power in 3, 2:
        outputs = [y for y in outputs if y is not None and y.requires_grad]
        if not outputs:
            break
        total = sum(y.pow(power).sum() for y in outputs)
        try:
            outputs = torch.autograd.grad(total, leaves, create_graph=True, allow_unused=True)
        except (RuntimeError, IndexError) as error:
            return found, describe(error)
        found += outputs
    return found, None


def outcome(row, seed, device, other_values=0):
    """What must be equal, and the tensors that must be close."""
    d = Draw(seed, device, other_values)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            outputs = as_tuple(row(d))
            gradients, missing = derivatives(outputs, d.leaves)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            return {"error": describe(error)}, []
    facts = {
        "strides": [y.stride() if y.numel() else moving_strides(y) for y in outputs],
        "identity": [[y is x for x in d.tensors] for y in outputs],
        "storage": [[torch._C._is_alias_of(y, x) for x in d.tensors] for y in outputs],
        "changed": [x._version > 0 for x in d.tensors],
        "has a gradient": [y.requires_grad for y in outputs] + [g is not None for g in gradients],
        "missing derivative": missing,
        "our warnings": [str(w.message) for w in caught if "gridstride" in str(w.message)],
    }
    return facts, [*outputs, *d.tensors, *(g for g in gradients if g is not None)]
