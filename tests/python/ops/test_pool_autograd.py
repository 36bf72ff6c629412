"""Pooling's gradients, and what autograd keeps for them."""

import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gridstride as gs
from dropin import deterministic
from gridstride._frameworks.torch.counts import count_calls
from kinds import FLOATS, assert_same, every_torch_device, make, need, random
from poolings import (
    MAX_FAMILIES,
    MEAN_FAMILIES,
    assert_near,
    contested,
    has_layout,
    place,
    poolings,
    seeds,
)

FAMILIES = MAX_FAMILIES + MEAN_FAMILIES

# Each takes a tensor of shape (N, C, H, W).
FUNCTIONS = {
    "max": lambda x: gs.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "max with indices": lambda x: gs.max_pool2d(x, 2, 1, dilation=2, return_indices=True)[0],
    "max in 1-D": lambda x: gs.max_pool1d(x[0], 3, 1),
    "adaptive max": lambda x: gs.adaptive_max_pool2d(x, (2, 7)),
    "fractional": lambda x: gs.fractional_max_pool2d(x, 2, (3, 4), seed=1),
    "fractional in 3-D": lambda x: gs.fractional_max_pool3d(x, 2, (1, 3, 4), seed=1),
    "average": lambda x: gs.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "adaptive average": lambda x: gs.adaptive_avg_pool2d(x, (3, 4)),
    "unpool": lambda x: gs.max_unpool2d(*gs.max_pool2d(x, 2, return_indices=True), 2),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)


def image(device, dtype=np.float32, shape=(2, 3, 5, 6), channels_last=False):
    return place(f"torch-{device}", random(shape, dtype), 2, channels_last).requires_grad_()


@every_torch_device
@settings(max_examples=150)
@given(pooling=poolings(FAMILIES), dtype=st.sampled_from(FLOATS), seed=seeds, data=st.data())
def test_gradients_are_near_float64(device, pooling, dtype, seed, data):
    kind = f"torch-{device}"
    values = contested(pooling.shape, dtype, seed)
    x = pooling.place(kind, values).requires_grad_()
    if pooling.family in MAX_FAMILIES and data.draw(st.booleans(), "with indices"):
        y, _ = pooling.ours(kind, x, return_indices=True)
    else:
        y = pooling.ours(kind, x)
    gradient = random(y.shape, dtype, seed)
    (result,) = torch.autograd.grad(y, x, place(kind, gradient, pooling.rank, seed % 2))
    assert_near(result, lambda terms: pooling.gradient(values, terms), gradient)


@every_torch_device
@every_function
def test_first_and_second_derivatives(device, name):
    x = image(device, np.float64, (1, 2, 5, 6))
    assert torch.autograd.gradcheck(FUNCTIONS[name], [x])
    assert torch.autograd.gradgradcheck(lambda x: FUNCTIONS[name](x) ** 2, [x])


@every_torch_device
@every_function
@pytest.mark.parametrize("channels_last", [False, True])
def test_gradients_arrive_with_any_strides(device, name, channels_last):
    x = image(device, channels_last=channels_last)
    y = FUNCTIONS[name](x)
    dense = make(f"torch-{device}", random(y.shape, np.float32))
    for gradient in (
        dense.mT.contiguous().mT,
        dense.repeat_interleave(2, -1)[..., 1::2],
        dense[:1, :1].expand_as(y),
        torch.ones((), device=device).expand_as(y),
        torch.complex(dense, dense).conj().imag,
    ):
        (result,) = torch.autograd.grad(y, x, gradient, retain_graph=True)
        clean = gradient.resolve_neg().contiguous()
        assert_same(result, torch.autograd.grad(y, x, clean, retain_graph=True)[0])


@every_torch_device
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("family", ["max", "avg", "adaptive_max", "adaptive_avg"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_gradients_keep_the_inputs_layout(device, rank, family, channels_last):
    values = random((2, 3, *[4] * rank), np.float32)
    x = place(f"torch-{device}", values, rank, channels_last).requires_grad_()
    y = getattr(gs, f"{family}_pool{rank}d")(x, 2).relu_()  # a result can be changed in place
    assert has_layout(torch.autograd.grad(y.sum(), x)[0], rank, channels_last)


@every_torch_device
@pytest.mark.parametrize(
    ("saved", "function"),
    [
        ([torch.uint8], lambda x: gs.max_pool2d(x, 3, 2)),
        ([torch.uint8], lambda x: gs.max_pool2d(x, 16)),
        ([torch.uint8], lambda x: gs.fractional_max_pool2d(x, 2, 9)),
        ([torch.uint8], lambda x: gs.adaptive_max_pool2d(x, 3)),
        ([torch.int64], lambda x: gs.max_pool2d(x, 17)),
        ([torch.int64], lambda x: gs.max_pool2d(x, 2, return_indices=True)[0]),
        ([], lambda x: gs.avg_pool2d(x, 2)),
    ],
)
def test_only_the_winners_are_saved(device, saved, function):
    leaf, seen = image(device, shape=(1, 2, 20, 20)), []
    x = leaf * 2
    with torch.autograd.graph.saved_tensors_hooks(lambda t: seen.append(t) or t, lambda t: t):
        y = function(x)
    assert [(t.dtype, t.shape) for t in seen] == [(dtype, y.shape) for dtype in saved]
    gc.disable()  # its memory must not wait for a collection
    try:
        held = weakref.ref(x.untyped_storage())
        del x
        assert held() is None
    finally:
        gc.enable()
    y.sum().backward()
    assert leaf.grad.sum() == 2 * y.numel()


def test_no_winners_are_made_without_a_gradient():
    x = image("cpu")
    with count_calls() as counts:
        assert not gs.max_pool2d(x.detach(), 2).requires_grad
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert not gs.fractional_max_pool2d(x, 2, 3).requires_grad
    assert counts.launched == {"max_pool": 3}


@every_torch_device
def test_an_empty_result_has_a_zero_gradient(device):
    x = image(device)
    (gs.adaptive_max_pool2d(x, 0).sum() + gs.adaptive_avg_pool2d(x, 0).sum()).backward()
    assert_same(x.grad, torch.zeros_like(x))


def test_changed_indices_are_refused():
    y, indices = gs.max_pool2d(image("cpu"), 2, return_indices=True)
    assert not indices.requires_grad
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@every_torch_device
@every_function
def test_deterministic_mode_changes_nothing(device, name):
    need(device)

    def gradient():
        x = image(device, shape=(4, 8, 41, 40))
        return torch.autograd.grad(FUNCTIONS[name](x).square().sum(), x)[0]

    usual = gradient()
    with deterministic():
        assert_same(gradient(), usual)


@every_torch_device
@settings(max_examples=100)
@given(pooling=poolings(FAMILIES, (300, 40, 12)), dtype=st.sampled_from(FLOATS), seed=seeds)
def test_device_layout_and_batch_change_no_bit(device, pooling, dtype, seed):
    need(device)
    values = random(pooling.shape, dtype, seed)

    def passes(kind, values, channels_last):
        x = place(kind, values, pooling.rank, channels_last).requires_grad_()
        y = pooling.ours(kind, x)
        gradient = y.detach().requires_grad_()
        (first,) = torch.autograd.grad(y, x, gradient, create_graph=True)
        return y, first, *torch.autograd.grad(first, gradient, first.detach())

    wanted = passes("torch-cpu", values, not pooling.channels_last)
    for ours, whole in zip(
        passes(f"torch-{device}", values, pooling.channels_last), wanted, strict=True
    ):
        assert_same(ours, whole)
    if values.ndim == pooling.rank + 2:
        pooling.samples = None if pooling.samples is None else pooling.samples[-1:]
        for ours, whole in zip(passes(f"torch-{device}", values[-1], False), wanted, strict=True):
            assert_same(ours, whole[-1])
