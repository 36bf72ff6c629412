"""gs.interpolate and gs.pad, beside PyTorch and on the hard cases."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import gridstride as gs
from dropin import channels_last, draw, moving_strides, step
from kinds import assert_same, every_kind, every_torch_device, make, need, read

NEAREST = ["nearest", "nearest-exact"]
PAD_MODES = ["constant", "reflect", "replicate", "circular"]
# Each is (rank, options).
WEIGHING = {
    f"{mode}{', aligned' * aligned}{', antialiased' * antialias}": (
        rank,
        {"mode": mode, "align_corners": aligned, "antialias": antialias},
    )
    for mode, rank in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3))
    for aligned, antialias in itertools.product((False, True), (False, True)[: 1 + (rank == 2)])
}
PICKING = {f"{mode} {rank}-D": (rank, {"mode": mode}) for mode in NEAREST for rank in (1, 2, 3)}
MODES = WEIGHING | PICKING | {f"area {rank}-D": (rank, {"mode": "area"}) for rank in (1, 2, 3)}
# Each is a function of (module, x), for x of shape (N, C, 9, 10, 11) cut to the rank.
CALLS = {
    name: (rank, lambda ops, x, rank=rank, o=o: ops.interpolate(x, (20, 4, 13)[:rank], **o))
    for name, (rank, o) in MODES.items()
} | {
    f"{mode} {rank}-D": (
        rank,
        lambda ops, x, rank=rank, mode=mode: ops.pad(x, (3, 2, -1, 4, 5, 0)[: 2 * rank], mode),
    )
    for mode in PAD_MODES
    for rank in (1, 2, 3)
}


def both_passes(function, x, dtype=None):
    """The result, and the gradient for an incoming one that every float type holds exactly."""
    x = x.detach().to(dtype).requires_grad_()
    y = function(x)
    incoming = draw(x.device.type, *y.shape, dtype=torch.bfloat16, seed=1).half().to(y.dtype)
    return y.detach(), *torch.autograd.grad(y, x, incoming)


def matrix_of(function, device, plane, dtype=torch.float64):
    """Row i holds the result for an image that is 1 at pixel i, and 0 elsewhere."""
    count = math.prod(plane)
    return function(torch.eye(count, dtype=dtype, device=device).view(count, 1, *plane)).flatten(1)


def worst(actual, wanted):
    return float((actual.double() - wanted).abs().max())


@every_torch_device
@pytest.mark.parametrize("mode", NEAREST)
def test_nearest_picks_pytorchs_very_pixel(device, mode):
    """With four channels, last, PyTorch on the CPU computes coordinates as it does on a GPU."""
    need(device)
    sizes = [(size, {"size": (2, n)}) for size in (2, 14, 26, 30, 62) for n in range(1, 130, 3)]
    sizes += [(30, {"scale_factor": (2, n / 10)}) for n in range(1, 40)]
    sizes += [(size, {"size": (2, n)}) for size, n in ((26, 22), (14, 46), (2, 82), (2, 41))]
    wrong, beside_an_integer = [], 0
    for size, options in sizes:
        x = channels_last(torch.arange(float(size), device=device).expand(1, 4, 1, size))
        ours = gs.interpolate(x, mode=mode, **options)
        if not torch.equal(ours, functional.interpolate(x, mode=mode, **options)):
            wrong.append((size, options))
        count = ours.shape[-1]
        exact = (2 * torch.arange(count) + (mode != "nearest")) * size // (2 * count)
        beside_an_integer += "size" in options and not torch.equal(
            ours[0, 0, 0].cpu().long(), exact
        )
    assert not wrong
    assert beside_an_integer  # Some of these sizes tell float32 coordinates from exact ones.


@every_torch_device
@pytest.mark.parametrize("name", WEIGHING)
def test_float32_is_as_close_to_float64_as_pytorchs_own(device, name):
    """Both errors come mostly from the rounding of each coordinate and of its scale."""
    rank, options = WEIGHING[name]
    for plane, how in [
        ((37, 50, 9), {"size": (101, 77, 20)}),
        ((150, 41, 9), {"size": (31, 90, 4)}),
        ((33, 20, 9), {"scale_factor": (1.7, 0.63, 2.2)}),  # which is not the ratio of the sizes
        ((33, 20, 9), {"scale_factor": (1.7, 0.63, 2.2), "recompute_scale_factor": True}),
    ]:
        x = draw(device, 2, 3, *plane[:rank], dtype=torch.float32)
        how = {key: value[:rank] if type(value) is tuple else value for key, value in how.items()}
        ours, theirs = (partial(ops.interpolate, **how, **options) for ops in (gs, functional))
        exact = both_passes(theirs, x, torch.float64)
        torch.testing.assert_close(both_passes(ours, x, torch.float64), exact, rtol=0, atol=1e-12)
        for a, b, wanted in zip(both_passes(ours, x), both_passes(theirs, x), exact, strict=True):
            roundings = 2**-22 * float(wanted.abs().max())  # those of the sum itself
            assert worst(a, wanted) <= worst(b, wanted) + roundings, how


@every_torch_device
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_a_float64_coordinate_beside_an_input_spreads_no_nan(device, mode, align_corners):
    for inputs, outputs in (3, 9), (3, 21), (7, 147), (8, 72), (17, 7), (49, 35):
        x = draw(device, inputs, 1, 2, inputs, dtype=torch.float64)
        x[range(inputs), 0, :, range(inputs)] = torch.nan
        ours, theirs = (
            ops.interpolate(x, (2, outputs), mode=mode, align_corners=align_corners).isnan()
            for ops in (gs, functional)
        )
        assert ours.any()
        assert not (ours & ~theirs).any(), (inputs, outputs)


@every_torch_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_16_bits_are_float32_rounded_once(device, name, dtype):
    rank, call = CALLS[name]
    x, function = draw(device, 2, 3, *(9, 10, 11)[:rank], dtype=dtype), partial(call, gs)
    wanted = both_passes(function, x, torch.float32)
    for ours, wide in zip(both_passes(function, x), wanted, strict=True):
        assert_same(ours, wide.to(dtype))


@every_torch_device
@pytest.mark.parametrize("name", MODES)
def test_size_1_and_equal_sizes(device, name):
    rank, options = MODES[name]
    planes = [(1, 1, 1), (1, 4, 3), (4, 1, 2), (4, 4, 3)]
    for plane, size in itertools.product(planes, planes):
        x = draw(device, 2, 2, *plane[:rank])
        ours, theirs = (
            partial(ops.interpolate, size=size[:rank], **options) for ops in (gs, functional)
        )
        matrix = matrix_of(theirs, device, plane[:rank])
        torch.testing.assert_close(ours(x).flatten(2), x.flatten(2) @ matrix, msg=f"{plane} {size}")
        y, gradient = step(ours, x)
        torch.testing.assert_close(gradient.flatten(2), 2 * y.flatten(2) @ matrix.T)


def test_equal_sizes_with_a_scale_factor_are_as_pytorch_on_a_gpu():
    """Some of its kernels then copy, whatever the factor. Its gradients do not always follow its
    own forward pass, so ours are compared with the transpose of that."""
    need("cuda")
    wrong = []
    for name, (rank, options) in MODES.items():
        plane = (4,) * rank
        for factors in itertools.product((1.24, 1, 2), repeat=rank):
            if 1.24 not in factors:
                continue
            ours, theirs = (
                partial(ops.interpolate, scale_factor=factors, **options)
                for ops in (gs, functional)
            )
            matrix = matrix_of(theirs, "cuda", plane)
            x = draw("cuda", 1, 1, *plane).requires_grad_()
            y = ours(x)
            incoming = draw("cuda", *y.shape, seed=1)
            (gradient,) = torch.autograd.grad(y, x, incoming)
            for which, found, wanted in (
                ("forward", y, x.flatten() @ matrix),
                ("backward", gradient, matrix @ incoming.flatten()),
            ):
                if not torch.allclose(found.flatten(), wanted):
                    copies = y.shape == x.shape and torch.allclose(
                        x.flatten() @ matrix, x.flatten()
                    )
                    wrong.append(f"{name}, {which}, {factors}{': PyTorch copies' * copies}")
    assert not wrong, "\n".join(wrong)


@every_torch_device
@pytest.mark.parametrize("mode", NEAREST)
def test_the_gradient_of_nearest_is_its_transpose(device, mode):
    for size, count in (26, 22), (14, 46), (2, 82), (2, 41), (62, 7):
        resize = partial(gs.interpolate, size=count, mode=mode)
        x = draw(device, 1, 2, size).mul(9).round()
        y, gradient = step(resize, x)
        assert torch.equal(gradient, 2 * y @ matrix_of(resize, device, [size]).T), (size, count)


@every_torch_device
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("name", WEIGHING)
def test_a_bad_value_reaches_no_more_than_in_pytorch(device, name, bad):
    """Each image of a batch has it at another pixel. It must reach wherever it has a weight."""
    need(device)
    rank, options = WEIGHING[name]
    for plane, size in ((5, 4, 2), (15, 7, 4)), ((15, 6, 3), (5, 6, 2)):
        plane, size = plane[:rank], size[:rank]
        ours, theirs = (partial(ops.interpolate, size=size, **options) for ops in (gs, functional))
        weighs = matrix_of(theirs, device, plane, torch.float32).abs() > 1e-5

        def spoiled(shape):
            diagonal = torch.full((math.prod(shape),), bad, device=device).diag()
            return diagonal.view(-1, 1, *shape)

        def reach(function, plane=plane, size=size):
            x = torch.zeros(math.prod(size), 1, *plane, device=device, requires_grad=True)
            (gradient,) = torch.autograd.grad(function(x), x, spoiled(size))
            return ~function(spoiled(plane)).flatten(1).isfinite(), ~gradient.flatten(
                1
            ).isfinite().T

        for which, found, allowed in zip(
            ("result", "gradient"), reach(ours), reach(theirs), strict=True
        ):
            assert not (found & ~allowed).any(), f"{which}, {plane}: it reaches too far"
            assert not (weighs & ~found).any(), f"{which}, {plane}: it is lost"


@every_torch_device
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_bfloat16_gradient_counts_to_262144(device, mode):
    x = draw(device, 2, 3, 1, 1, dtype=torch.bfloat16).requires_grad_()
    y = gs.interpolate(x, 512, mode=mode)
    (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
    assert gradient.flatten().tolist() == [262144] * 6


@every_torch_device
@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((1, 2, 3000, 5), lambda ops, x: ops.interpolate(x, 3, mode="bicubic", antialias=True)),
        ((1, 2, 4, 2000), lambda ops, x: ops.interpolate(x, 2, mode="bilinear", antialias=True)),
        ((1, 1, 300_000), lambda ops, x: ops.interpolate(x, 600_000, mode="linear")),
        ((1, 1, 300_000), lambda ops, x: ops.pad(x, (299_999, 7), "reflect")),
        ((66_000, 1, 2, 2), lambda ops, x: ops.interpolate(x, 3, mode="bilinear")),
        ((1, 66_000, 2, 2), lambda ops, x: ops.interpolate(x, 3, mode="bicubic")),
        ((66_000, 1, 2), lambda ops, x: ops.pad(x, (1, 2), "replicate")),
        ((1, 66_000, 2, 2), lambda ops, x: ops.pad(x, (1, 0, 0, 1), "reflect")),
    ],
)
def test_extreme_shapes(device, shape, call):
    """PyTorch runs on the CPU, since on a GPU it refuses some of these."""
    x = draw(device, *shape)
    ours, wanted = (
        both_passes(partial(call, gs), x),
        both_passes(partial(call, functional), x.cpu()),
    )
    torch.testing.assert_close(ours, wanted, rtol=0, atol=1e-9, check_device=False)


@every_torch_device
def test_a_long_row_at_an_inexact_ratio(device):
    """NumPy is the reference, since PyTorch rounds a float64 coordinate to float32 to floor it."""
    x = draw(device, 1, 1, 300_000)
    places = (np.arange(450_001) + 0.5) * (300_000 / 450_001) - 0.5
    wanted = np.interp(places, np.arange(300_000), read(x)[0, 0])
    assert np.abs(read(gs.interpolate(x, 450_001, mode="linear")) - wanted).max() < 1e-9


@pytest.mark.parametrize(
    "function",
    [
        partial(gs.interpolate, size=256, mode="bilinear"),
        partial(gs.pad, pad=[64] * 4, mode="reflect"),
    ],
    ids=["interpolate", "pad"],
)
def test_more_than_2_to_the_32_elements(function):
    need("cuda")
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("it needs 20 GB on the GPU")
    x = torch.randn(66_000, 1, 128, 128, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    y = function(x)
    (gradient,) = torch.autograd.grad(y, x, y.detach())
    images = [0, 32767, 32768, 65535, 65536, 65999]
    found = [torch.stack([whole.detach()[n] for n in images]) for whole in (x, y, gradient)]
    assert y.numel() > 2**32
    del x, y, gradient
    torch.cuda.empty_cache()
    few = found[0].cpu().requires_grad_()
    wanted = function(few)
    assert_same(found[1], wanted)
    assert_same(found[2], *torch.autograd.grad(wanted, few, wanted.detach()))


@every_torch_device
@pytest.mark.parametrize("mode", PAD_MODES)
def test_every_amount_of_padding_is_as_in_pytorch(device, mode):
    """Among them are crops, the widest reflection, and one wider. Sums of integers are exact."""
    x, compared = draw(device, 2, 2, 3, 4).mul(9).round(), 0
    for amounts in itertools.product(range(-3, 6), range(-3, 6), [1], [-1]):
        ours, theirs = (partial(ops.pad, pad=amounts, mode=mode) for ops in (gs, functional))
        too_wide = {"reflect": 4, "circular": 5 + min(amounts[0], 0) + min(amounts[1], 0)}
        if max(amounts[:2]) >= too_wide.get(mode, 9) or sum(amounts[:2]) < -4:
            with pytest.raises(ValueError, match=r"pad: expected to .*, got padding \("):
                ours(x)
        elif sum(amounts[:2]) > -4:
            found, wanted = step(ours, x), step(theirs, x.cpu())
            torch.testing.assert_close(found, wanted, rtol=0, atol=0, check_device=False)
            compared += 1
    assert compared > 25


@every_kind
def test_constant_padding_takes_any_axes_and_keeps_every_bit(kind):
    values = np.array([2**62 + 1, -(2**63), 5, 7]).reshape(1, 2, 1, 2, 1)
    padded = gs.pad(make(kind, values), (0, 1, 0, 0, 0, 0, 2, 0, 1, 1), value=2**63 - 1)
    widths = [(1, 1), (2, 0), (0, 0), (0, 0), (0, 1)]
    assert_same(padded, np.pad(values, widths, constant_values=2**63 - 1))
    labels = gs.pad(make(kind, np.array([4, 5])), (1, 0), value=-100.0)  # as PyTorch takes it
    assert_same(labels, np.array([-100, 4, 5]))
    odd = np.array([0x7FA00001, -0x80000000], np.int32)  # a signalling NaN, and -0
    mirrored = read(gs.pad(make(kind, odd.view(np.float32)), (1, 1), "reflect"))
    assert_same(mirrored.view(np.int32), odd[[1, 0, 1, 0]])


@every_torch_device
@pytest.mark.parametrize("name", CALLS)
def test_devices_layouts_and_batch_splits_give_the_same_bits(device, name):
    rank, call = CALLS[name]
    x, function = draw(device, 3, 5, *(9, 10, 11)[:rank], dtype=torch.float32), partial(call, gs)
    wanted = step(function, x.cpu())
    spaced = torch.stack([x, x], -1)[..., 1]
    for view, is_last in (x, False), (channels_last(x), True), (spaced, False):
        for ours, same in zip(step(function, view), wanted, strict=True):
            assert_same(ours, same)
            assert moving_strides(ours) == moving_strides(channels_last(same) if is_last else same)
    for part in np.s_[:1], np.s_[1:, 2:3], np.s_[:0]:
        for ours, same in zip(step(function, channels_last(x)[part]), wanted, strict=True):
            assert_same(ours, same[part])


def test_single_pixels_unbatched_images_and_padded_channels_stay_channels_last():
    pixels, image = torch.ones(2, 1, 1, 3).permute(0, 3, 1, 2), np.ones((4, 5, 3))
    assert gs.interpolate(pixels, 4).stride() == functional.interpolate(pixels, 4).stride()
    assert gs.interpolate(torch.ones(2, 3, 1, 1), 4).is_contiguous()
    assert gs.pad(image.transpose(2, 0, 1), [1] * 4, "reflect").strides[0] == image.itemsize
    assert gs.pad(image[None].transpose(0, 3, 1, 2), [1] * 6).strides[1] == image.itemsize


@every_torch_device
@pytest.mark.parametrize("name", CALLS)
def test_first_and_second_derivatives(device, name):
    rank, call = CALLS[name]
    x = draw(device, 1, 2, *(6, 5, 6)[:rank]).requires_grad_()
    assert torch.autograd.gradcheck(partial(call, gs), x, fast_mode=True)
    assert torch.autograd.gradgradcheck(partial(call, gs), x, fast_mode=True)


def test_the_constant_is_no_part_of_a_derivative():
    x = draw("cpu", 2, 3).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: gs.pad(x, (1, -1, 2, 0), value=7), x)
