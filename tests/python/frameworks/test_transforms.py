"""Each transform of JAX and of `torch.func`, on every entry of the catalogue."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from gridstride._catalogue import CATALOGUE
from kinds import assert_same, make, read
from transforms import Example, transforms_of


def assert_all_same(actual, wanted):
    for own, other in zip(actual, wanted, strict=True):
        assert_same(own, other)


def assert_is_tangent(example, tangent):
    """A tangent is right if it is the gradient's transpose: <J t, g> = <t, J' g>."""

    def products(first, second):
        pairs = zip(first, second, strict=True)
        return np.concatenate([(read(a).astype(float) * b).ravel() for a, b in pairs])

    forward = products([tangent], [example.gradient])
    backward = products(example.tangents, example.autograd())
    assert read(tangent).dtype == example.gradient.dtype
    assert abs(forward.sum() - backward.sum()) < 1e-6 * np.abs(forward).sum()


def jit(example, kind, lift):
    assert_all_same(lift.jit(example.call)(*example.on(kind)), example.call(*example.arrays))


def pull_back(example, lift):
    def gradients(gradient, *arrays):
        function, operands = example.of_operands(arrays)
        return lift.vjp(function, *operands)[1](gradient)

    return gradients


def grad(example, kind, lift):
    arguments = make(kind, example.gradient), *example.on(kind)
    assert_all_same(lift.eager_or_jit(pull_back(example, lift))(*arguments), example.autograd())


def tangent_on(example, kind):
    lift = transforms_of(kind)

    def push_forward(tangents, *arrays):
        return lift.jvp(*example.of_operands(arrays), tangents)[1]

    return lift.eager_or_jit(push_forward)(example.on(kind, example.tangents), *example.on(kind))


def jvp(example, kind, lift):
    tangent = tangent_on(example, kind)
    assert_is_tangent(example, tangent)
    assert_same(tangent, tangent_on(example, "torch-cpu"))


def forward_mode(example, kind, lift):
    """PyTorch's dual tensors, and JAX's `linearize`."""
    function, operands = example.of_operands(example.on(kind))
    tangents = example.on(kind, example.tangents)
    if kind.startswith("jax"):
        import jax

        tangent = jax.jit(jax.linearize(function, *operands)[1])(*tangents)
    else:
        with forward_ad.dual_level():
            duals = map(forward_ad.make_dual, operands, tangents)
            tangent = forward_ad.unpack_dual(function(*duals)).tangent
    assert_same(tangent, tangent_on(example, "torch-cpu"))


def choices_of_batch(example):
    """All arrays together, and each alone."""
    count = len(example.arrays)
    return {(True,) * count, *(tuple(k == alone for k in range(count)) for alone in range(count))}


def vmap(example, kind, lift):
    for is_batched in choices_of_batch(example):
        examples, stacks, axes = example.batch(is_batched)
        results = lift.eager_or_jit(lift.vmap(example.call, axes))(*example.on(kind, stacks))
        alone = [example.call(*arrays) for arrays in examples]
        assert_all_same(results, map(np.stack, zip(*alone, strict=True)))


def vmap_of_grad(example, kind, lift):
    """This reaches the batching rules of the gradients' primitives."""
    count = len(example.arrays)
    for is_batched in {(True,) * count, (True,) + (False,) * (count - 1)}:
        examples, stacks, axes = example.batch(is_batched)
        function = lift.eager_or_jit(lift.vmap(pull_back(example, lift), (None, *axes)))
        results = function(make(kind, example.gradient), *example.on(kind, stacks))
        assert_all_same(results, map(np.stack, zip(*map(example.autograd, examples), strict=True)))


def jvp_of_grad(example, kind, lift):
    """A Hessian times a vector, which reaches the tangent rules of the gradients' primitives."""

    def gradients_of(function, lift):
        return lift.grad(lambda *own: (function(*own) ** 2).sum(), tuple(range(example.count)))

    def product(tangents, *arrays):
        function, operands = example.of_operands(arrays)
        return lift.jvp(gradients_of(function, lift), operands, tangents)[1]

    found = lift.eager_or_jit(product)(example.on(kind, example.tangents), *example.on(kind))
    function, operands = example.of_operands(example.on("torch-cpu"))
    wanted = torch.autograd.functional.vhp(
        lambda *own: (function(*own) ** 2).sum(),
        operands,
        example.on("torch-cpu", example.tangents),
    )[1]
    for own, other in zip(found, map(read, wanted), strict=True):
        np.testing.assert_allclose(read(own), other, rtol=0, atol=1e-4 * np.abs(other).max())


def shard_map(example, kind, lift):
    """The first array differs between the devices, and the others do not."""
    import jax

    devices = jax.devices(kind.partition("-")[2])[:2]
    examples, _, _ = example.batch([True] + [False] * (len(example.arrays) - 1))
    examples = examples[: len(devices)]

    def body(first, *others):
        results = example.call(first[0], *others)
        if example.case.has_gradient:
            function = lambda x: example.call(x, *others)[0]  # noqa: E731
            gradient = jax.numpy.zeros_like(results[0]) + example.gradient
            results += jax.vjp(function, first[0])[1](gradient)
        return [result[None] for result in results]

    specs = jax.P("i"), *[jax.P()] * (len(example.arrays) - 1)
    mesh = jax.sharding.Mesh(devices, "i")
    function = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=jax.P("i")))
    alone = [
        (*example.call(*own), *(example.autograd(own)[:1] if example.case.has_gradient else ()))
        for own in examples
    ]
    with jax.enable_x64(example.arrays[0].dtype == np.int64):
        results = function(np.stack([own[0] for own in examples]), *example.arrays[1:])
    assert_all_same(results, map(np.stack, zip(*alone, strict=True)))


DERIVATIVES = grad, jvp, forward_mode, vmap_of_grad, jvp_of_grad


def cases():
    for name, entry in CATALOGUE.items():
        for transform in jit, vmap, *DERIVATIVES, shard_map:
            for kind in "torch-cpu", "jax-cpu", "torch-cuda", "jax-cuda":
                if transform in DERIVATIVES and "float32" not in entry.dtypes:
                    continue
                if transform is not shard_map or kind.startswith("jax"):
                    yield pytest.param(
                        transform, entry, kind, id=f"{transform.__name__}-{name}-{kind}"
                    )


@pytest.mark.parametrize(("transform", "entry", "kind"), list(cases()))
def test_every_transform_of_every_entry(transform, entry, kind):
    example, lift = Example(entry), transforms_of(kind)
    if not entry.writes:
        transform(example, kind, lift)
    elif kind.startswith("jax"):
        with pytest.raises(ValueError, match="JAX arrays are immutable"):
            lift.jit(example.call)(*example.on(kind))
    else:
        with pytest.raises(RuntimeError, match=r"cannot write to out under a torch\.func"):
            lift.vmap(example.call)(*example.on(kind, [x[None] for x in example.arrays]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("kind", ["jax-cpu", "jax-cuda"])
def test_jax_has_the_gradients_of_pytorch_in_the_other_types(kind, dtype):
    lift = transforms_of(kind)
    import jax

    one_each = {entry.operator: entry for entry in CATALOGUE.values() if not entry.writes}
    with jax.enable_x64(dtype == "float64"):
        for entry in one_each.values():
            if dtype in entry.dtypes:
                grad(Example(entry, dtype), kind, lift)
