"""Each replaced overload and route, beside PyTorch's own kernel."""

import math

import pytest
import torch
from torch.nn import functional

import gridstride as gs
from dropin import (
    as_tuple,
    channels_last,
    deterministic,
    draw,
    moving_strides,
    replaced,
    step,
    to_cpu,
)
from gridstride.distributed import round_sum
from gridstride.torch import _pooling
from kinds import assert_same, every_torch_device

aten = torch.ops.aten
FAMILIES = ["max", "avg", "adaptive_max", "adaptive_avg", "fractional_max", "unpool"]
LAYOUTS = {
    "first": lambda x: x,
    "last": channels_last,
    "last, sliced": lambda x: channels_last(x)[:, 1:, 1:],
    "last, one channel": lambda x: channels_last(x)[:, :1],
    "transposed": lambda x: x.mT,
    "broadcast": lambda x: x[:, :1].expand_as(x),
    "unbatched": lambda x: x[0],
    "empty": lambda x: x[:0],
}


def overloads(family, rank, x):
    """Yields (operator, arguments, its overload with out=) for each of the two passes."""
    two, three, one = [2] * rank, [3] * rank, [1] * rank
    if family == "unpool":
        count = math.prod(x.shape[-rank:])
        indices = torch.arange(count, device=x.device).flip(0).view(x.shape[-rank:]).expand_as(x)
        operator = getattr(aten, f"max_unpool{rank}d")
        steps = [two, one] if rank == 3 else []
        yield operator, (x, indices.contiguous(), [11] * rank, *steps), operator.out
        return
    samples = draw(x.device.type, *(1, *x.shape[:-rank])[-2:], rank).sigmoid()
    name, arguments, repeated = {
        "max": (f"max_pool{rank}d_with_indices", (three, two, one, one, True), 5),
        "avg": (f"avg_pool{rank}d", (three, two, one, True, False, None), 6),
        "adaptive_max": (f"adaptive_max_pool{rank}d", (three,), 0),
        "adaptive_avg": (f"_adaptive_avg_pool{rank}d", (three,), 0),
        "fractional_max": (f"fractional_max_pool{rank}d", (two, three, samples), 2),
    }[family]
    forward, public = getattr(aten, name), getattr(aten, name.lstrip("_"))
    yield forward, (x, *arguments), public.output if "fractional" in name else public.out
    y, *indices = as_tuple(forward(x, *arguments))
    backward = getattr(aten, f"{name}_backward")
    if name == "_adaptive_avg_pool2d":
        writing = backward.out
    else:
        writing = getattr(aten, f"{name.lstrip('_')}_backward").grad_input
    yield backward, (draw(x.device.type, *y.shape), x, *arguments[:repeated], *indices), writing


def write(overload, arguments, outs):
    names = [argument.name for argument in overload._schema.arguments if argument.is_out]
    return as_tuple(overload(*arguments, **dict(zip(names, outs, strict=True))))


@every_torch_device
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_overload_matches_pytorch_and_its_strides(device, family, rank, layout):
    x = LAYOUTS[layout](draw(device, 2, 3, *(7, 8, 9)[:rank]))
    for operator, arguments, writing in overloads(family, rank, x):
        wanted = as_tuple(operator(*arguments))
        spaced = [t.new_full((*t.shape, 2), 77) for t in wanted]
        with replaced(device) as counts:
            ours = as_tuple(operator(*arguments))
            resized = write(writing, arguments, [t.new_empty(0) for t in wanted])
            write(writing, arguments, [t[..., 0] for t in spaced])
        assert counts.served.total() == 3
        # PyTorch 2.11 on a GPU gets the gradient of a padded channels-last average wrong.
        on_cpu = as_tuple(operator(*map(to_cpu, arguments)))
        torch.testing.assert_close(ours, on_cpu, check_device=False)
        for result, here, there in zip(ours, wanted, on_cpu, strict=True):
            if result.numel():  # on an axis of size 1, PyTorch's devices disagree with each other
                assert result.stride() in (here.stride(), there.stride())
                assert moving_strides(result) == moving_strides(here)
        for result, other, whole in zip(ours, resized, spaced, strict=True):
            assert_same(other, result)
            assert_same(whole, torch.stack([result, torch.full_like(result, 77)], -1))


@every_torch_device
def test_out_follows_pytorchs_rules(device):
    x = draw(device, 1, 2, 4, 4)
    with replaced(device) as counts:
        out = x.new_empty(3)
        with pytest.warns(UserWarning, match="was resized"):
            assert functional.avg_pool2d(x, 2, out=out) is out
        assert out._version > 0
        assert_same(out, gs.avg_pool2d(x, 2))
        counts.served.clear()
        with pytest.raises(RuntimeError, match="dtype"):
            functional.avg_pool2d(x, 2, out=out.float())
        assert not counts.served


@every_torch_device
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("family", ["max", "avg", "adaptive_max", "adaptive_avg"])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.usefixtures("each_global_mean")
def test_functions_give_our_bits_by_every_route(device, family, rank, size, last):
    """Among them are the global mean, and a max without a gradient."""
    x, name = draw(device, 2, 3, *[11] * rank, dtype=torch.float32), f"{family}_pool{rank}d"
    x = channels_last(x) if last else x
    function = getattr(functional, name)
    wanted, strides = step(lambda x: getattr(gs, name)(x, size), x), function(x, size).stride()
    with replaced(device) as counts, deterministic():
        ours = step(lambda x: function(x, size), x)
        with torch.inference_mode():
            inferred = function(x, size)
        untracked = function(x, size)
    assert counts.launched.total() == 4
    assert untracked.stride() == strides
    for result, same in zip((*ours, inferred, untracked), (*wanted, *wanted[:1] * 2), strict=True):
        assert_same(result, same)


class PretendsToBeOnCuda(torch.Tensor):
    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl


@every_torch_device
def test_max_pool3d_with_indices_takes_no_detour_in_deterministic_mode(device):
    x = draw(device, 1, 2, 5, 5, 5)
    with replaced(device) as counts, deterministic():
        ours = functional.max_pool3d(x.as_subclass(PretendsToBeOnCuda), 2, return_indices=True)
    assert counts.served == {"max_pool3d_with_indices": 1}
    assert_same(ours[1], gs.max_pool3d(x, 2, return_indices=True)[1])


@pytest.mark.usefixtures("each_global_mean")
def test_the_global_mean_leaves_its_input_free_to_change():
    leaf = draw("cpu", 1, 2, 2, 2).requires_grad_()
    with replaced("cpu") as counts:
        x = leaf * 1
        x += functional.adaptive_avg_pool2d(x, 1)
        x.sum().backward()
    assert counts.launched == {"avg_pool": 1, "avg_pool_backward": 1}
    assert_same(leaf.grad, torch.full_like(leaf, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.avg_pool2d(x.long(), 2),
        lambda x: functional.max_pool2d(x.to(torch.uint8), 2),
        lambda x: functional.adaptive_avg_pool2d(torch.complex(x, x), 1),
        lambda x: functional.max_pool2d(x.to_mkldnn(), 2).to_dense(),
        lambda x: functional.adaptive_avg_pool2d(x.to_mkldnn(), 1).to_dense(),
    ],
)
def test_what_we_lack_goes_to_pytorch(function):
    x = 9 * draw("cpu", 1, 2, 4, 4, dtype=torch.float32).abs()
    wanted = function(x)
    with replaced("cpu") as counts:
        assert torch.equal(function(x), wanted)
    assert not counts.served


@every_torch_device
def test_bad_data_is_not_handed_to_pytorch(device):
    x = draw(device, 1, 2, 6, 6)

    def finish(function, *arguments, **options):
        function(*arguments, **options)
        if device == "cuda":  # a later call reports it
            torch.cuda.synchronize()
            functional.avg_pool2d(x, 2)

    with replaced(device):
        with pytest.raises(ValueError, match="random_samples"):
            finish(
                functional.fractional_max_pool2d, x, 2, 3, _random_samples=x.new_full((1, 2, 2), 2)
            )
        with pytest.raises(IndexError, match="max_unpool2d"):
            finish(functional.max_unpool2d, x, torch.full_like(x, 144, dtype=torch.int64), 2)


@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_an_error_of_our_own_reaches_the_user(monkeypatch, error):
    def broken(*_):
        raise error("a defect")

    monkeypatch.setattr(_pooling, "launch", broken)
    with replaced("cpu"), pytest.raises(error, match="a defect"):
        functional.avg_pool2d(torch.ones(1, 2, 2), 2)


def test_a_call_that_only_pytorch_accepts_is_not_handed_over_in_silence():
    x, rows = torch.zeros(4, 4), torch.tensor([0, 1, 1, 3])
    with (
        replaced("cpu"),
        pytest.warns(RuntimeWarning, match="left a call of index_add_ to PyTorch"),
    ):
        x[:, 0].index_add_(0, rows, x[0])  # an overlap that PyTorch's check misses


@every_torch_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.usefixtures("each_global_mean")
def test_the_global_means_gradient_has_one_answer(device, dtype):
    x = draw(device, 9, 50, 7, 7, dtype=dtype).requires_grad_()
    incoming = draw(device, 9, 50, 1, 1, dtype=dtype, seed=1).requires_grad_()
    (wanted,) = torch.autograd.grad(gs.adaptive_avg_pool2d(x, 1), x, incoming)
    with replaced(device):
        y = functional.adaptive_avg_pool2d(x, 1)
        (first,) = torch.autograd.grad(y, x, incoming, create_graph=True)
        (batched,) = torch.autograd.grad(y, x, incoming[None], is_grads_batched=True)
        (second,) = torch.autograd.grad(first, incoming, x)
    assert_same(first, wanted)
    assert_same(batched[0], wanted)
    assert_same(second, y)


@pytest.mark.usefixtures("each_global_mean")
def test_a_gradient_of_none_passes_through_the_global_mean():
    class Cut(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda *_: None)

    x = draw("cpu", 1, 2, 3, 3).requires_grad_()
    with replaced("cpu"):
        Cut.apply(functional.adaptive_avg_pool2d(x, 1)).sum().backward()
    assert x.grad is None


def test_an_undecided_partial_sum_is_not_swallowed_by_the_next_kernel(monkeypatch):
    """On a GPU, that kernel is what raises it."""
    monkeypatch.setattr(_pooling, "launch", lambda *_: round_sum(torch.arange(280), float))
    with replaced("cpu"), pytest.raises(ValueError, match="round_sum"):
        functional.avg_pool2d(torch.ones(1, 2, 2), 2)
