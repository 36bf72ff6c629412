"""What is particular to `torch.func`. test_transforms.py has each transform of each operator."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import forward_ad

import gridstride as gs
from gridstride.distributed import partial_sum
from kinds import assert_same, every_torch_device, make, random


def normal(device, *shape, seed=0):
    return make(f"torch-{device}", random(shape, np.float64, seed))


@every_torch_device
def test_a_converted_model_has_the_derivatives_of_the_stock_one(device):
    x = normal(device, 3, 2, 12, 12)
    samples = normal(device, 1, 4, 2).sigmoid()
    torch.manual_seed(0)
    stock = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.FractionalMaxPool2d(2, 8, _random_samples=samples),
        nn.MaxPool2d(2, 1),
        nn.AvgPool2d(3, 1),
        nn.AdaptiveMaxPool2d(4),
        nn.AdaptiveAvgPool2d(3),
    ).to(device, torch.float64)
    converted = gs.torch.convert(copy.deepcopy(stock))
    weights = dict(converted.named_parameters())

    def loss(weights, image):
        return func.functional_call(converted, weights, image[None]).square().sum()

    gradients = func.vmap(func.grad(loss), (None, 0))(weights, x)["0.weight"]
    for image, gradient in zip(x, gradients, strict=True):
        (wanted,) = torch.autograd.grad(stock(image[None]).square().sum(), stock[0].weight)
        torch.testing.assert_close(gradient, wanted)
    tangent = normal(device, 1, 2, 12, 12, seed=1)
    wanted = torch.autograd.functional.jvp(stock, x[:1], tangent)[1]
    torch.testing.assert_close(func.jvp(converted, (x[:1],), (tangent,))[1], wanted)


@every_torch_device
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
def test_second_derivatives_in_any_two_modes(device, inner, outer):
    def loss(x):
        sampled = gs.grid_sample(x, x[:, :, :3, :3].movedim(1, -1) / 3, "bicubic")
        return gs.norm(gs.max_pool2d(gs.multiply(x, x), 2)) * gs.mean(sampled)

    x = normal(device, 1, 2, 4, 4)
    wanted = torch.autograd.functional.hessian(loss, x)
    assert wanted.count_nonzero() > 100
    torch.testing.assert_close(outer(inner(loss))(x), wanted)


def test_a_derivative_that_only_an_outer_level_wants_is_not_lost():
    x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]], requires_grad=True)
    pool, wanted = lambda x: gs.max_pool1d(x, 2).sum(), [[[0, 1, 1, 0]]]
    assert func.grad(lambda x: func.vmap(pool)(x).sum())(x).tolist() == wanted
    assert torch.autograd.grad(func.vmap(pool)(x).sum(), x)[0].tolist() == wanted
    inner = lambda x: func.grad(lambda s: s * pool(x + 0))(torch.ones(()))  # noqa: E731
    assert func.grad(inner)(x).tolist() == wanted
    assert torch.autograd.grad(inner(x), x)[0].tolist() == wanted


@every_torch_device
def test_transforms_compile(device):
    def loss(x):
        return gs.norm(gs.max_pool1d(x, 2))

    x, per_example = normal(device, 3, 2, 8), func.vmap(func.grad(loss))
    assert_same(torch.compile(per_example, backend="aot_eager", fullgraph=True)(x), per_example(x))
    assert_same(func.functionalize(loss)(x), loss(x))
    assert_same(func.linearize(loss, x)[1](x), func.jvp(loss, (x,), (x,))[1])


def test_forward_mode_compiles():
    def with_duals(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x)
            return forward_ad.unpack_dual(gs.norm(dual) + dual.sum()).tangent

    def with_jvp(x):
        return func.jvp(lambda x: gs.sum(gs.multiply(x, x)), (x,), (2 * x,))[1]

    for backend in "eager", "aot_eager":
        x = torch.tensor([3.0, 4.0])
        assert torch.compile(with_duals, backend=backend, fullgraph=True)(x) == 12
        assert torch.compile(with_jvp, backend=backend, fullgraph=True)(x) == 100


def test_no_grad_hides_a_call_from_every_level_of_reverse_mode():
    def scaled(x):
        with torch.no_grad():
            scale = gs.norm(x)
        return scale * x.sum()

    x = torch.tensor([3.0, 4.0], requires_grad=True)
    assert not func.jacrev(func.grad(scaled))(x).any()
    assert torch.autograd.grad(func.grad_and_value(scaled)(x)[1], x)[0].tolist() == [5, 5]
    assert func.jvp(scaled, (x,), (x,))[1] == 70  # as in PyTorch, it leaves forward mode alone


def test_a_channels_last_batch_stays_so():
    x = normal("cpu", 2, 3, 6, 6, 4).movedim(-1, 2)
    for call in (
        lambda x: gs.avg_pool2d(x, 2),
        lambda x: gs.pad(x, (1, 1, 1, 1), "reflect"),
        lambda x: gs.interpolate(x, 5),
    ):
        result = func.vmap(call)(x)
        assert result.stride(2) == 1
        assert_same(result[1], call(x[1]))


def test_vmap_draws_windows_as_pytorch_would():
    x = normal("cpu", 1, 3, 9, 9).expand(4, -1, -1, -1)

    def pool(x):
        return gs.fractional_max_pool2d(x, 2, 5)

    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(pool)(x)
    torch.manual_seed(0)
    assert len(func.vmap(pool, randomness="same")(x).unique(dim=0)) == 1
    assert len(func.vmap(pool, randomness="different")(x).unique(dim=0)) == 4


def test_what_cannot_be_transformed_says_so():
    for nested in func.jacfwd(func.functionalize(gs.norm)), func.functionalize(func.grad(gs.norm)):
        with pytest.raises(RuntimeError, match="norm: cannot run under functionalize"):
            nested(torch.ones(2))
    with pytest.raises(RuntimeError, match=r"partial_sum: .* nor a transform"):
        func.vmap(partial_sum)(torch.ones(2, 2))
    with pytest.raises(RuntimeError, match=r"sum: cannot write to out under a torch\.func"):
        func.grad(lambda x: gs.sum(x, out=torch.empty(())))(torch.ones(2))


@every_torch_device
def test_autocast_changes_no_type(device):
    x = make(f"torch-{device}", np.full((1, 4), 6e4, np.float16))
    with torch.autocast(device, torch.float16):
        assert_same(gs.sum(x), np.array(np.inf, np.float16))
        assert_same(gs.sum(x, dtype=torch.float32), np.array(24e4, np.float32))
        assert gs.avg_pool1d(x.float(), 2).dtype == F.avg_pool1d(x.float(), 2).dtype
