"""JAX's transforms and `torch.func`'s behind one interface, and example calls for them."""

import functools

import numpy as np
import torch

from gridstride._catalogue.case import Case, Trial, as_tuple
from kinds import make, need, random, read


class TorchFunc:
    vmap, jvp = staticmethod(torch.func.vmap), staticmethod(torch.func.jvp)
    vjp, grad = staticmethod(torch.func.vjp), staticmethod(torch.func.grad)

    @staticmethod
    def jit(function):
        torch.compiler.reset()
        return torch.compile(function, backend="aot_eager", fullgraph=True)

    @staticmethod
    def eager_or_jit(function):
        return function


@functools.cache
def transforms_of(kind):
    need(kind)
    if kind.startswith("torch"):
        return TorchFunc
    import jax

    class Jax:
        vmap, jvp, vjp, grad, jit = map(
            staticmethod, (jax.vmap, jax.jvp, jax.vjp, jax.grad, jax.jit)
        )
        eager_or_jit = jit  # one compilation costs less than one for each step

    return Jax


class Example:
    """An entry's call on NumPy arrays. Its `operands` come first, and have gradients."""

    def __init__(self, entry, dtype="float32"):
        dtype = dtype if dtype in entry.dtypes else entry.dtypes[0]
        self.case = Case(entry, entry.scaled(10, 3, odd=True), dtype, library="NumPy")
        trial = Trial(self.case)
        self.arrays = [np.array(x) for x in trial.arrays]
        self.count = len(self.arrays) - entry.auxiliary
        self.operands = self.arrays[: self.count]
        self.call = lambda *arrays: as_tuple(trial.ours(*arrays))

    def on(self, kind, arrays=None):
        return tuple(make(kind, x) for x in (self.arrays if arrays is None else arrays))

    def of_operands(self, arrays):
        """The first result as a function of the operands, and the operands."""
        operands, others = arrays[: self.count], arrays[self.count :]
        return lambda *own: self.call(*own, *others)[0], tuple(operands)

    @functools.cached_property
    def gradient(self):
        first = self.call(*self.arrays)[0]
        return random(first.shape, first.dtype, seed=1)

    @functools.cached_property
    def tangents(self):
        return [random(x.shape, x.dtype, seed=2 + k) for k, x in enumerate(self.operands)]

    def autograd(self, arrays=None):
        """The operands' gradients from plain autograd, on the CPU."""
        function, operands = self.of_operands(self.on("torch-cpu", arrays))
        result = function(*(x.requires_grad_() for x in operands))
        gradient = make("torch-cpu", self.gradient)
        return [read(x) for x in torch.autograd.grad(result, operands, gradient)]

    def batch(self, is_batched):
        """Three examples that differ in the marked arrays, and the arguments of one `vmap`.

        An index or a sample stays valid if it moves along the first axis.
        """
        examples = [
            [
                np.roll(x, step * mark, None if k < self.count else 0)
                for k, (x, mark) in enumerate(zip(self.arrays, is_batched, strict=True))
            ]
            for step in range(3)
        ]
        # The first array has the batch last, and the others have it first.
        axes = tuple(
            (0 if k else x.ndim) if is_batched[k] else None for k, x in enumerate(self.arrays)
        )
        stacks = [
            self.arrays[k] if axis is None else np.stack([own[k] for own in examples], axis)
            for k, axis in enumerate(axes)
        ]
        return examples, stacks, axes
