"""The replaced resizing and padding kernels, and every route to them."""

import contextlib
import inspect
import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import gridstride as gs
from dropin import channels_last, deterministic, draw, replaced, step, to_cpu
from gridstride._frameworks.torch import private
from gridstride.torch import _decompositions
from gridstride.torch._resampling import PADDINGS, RESIZINGS
from kinds import assert_same, every_torch_device

aten = torch.ops.aten
LAYOUTS = {
    "first": lambda x: x,
    "last": channels_last,
    "last, sliced": lambda x: channels_last(x)[:, 1:, 1:],
    "last, one channel": lambda x: channels_last(x)[:, :1],
    "transposed": lambda x: x.mT,
    "empty": lambda x: x[:0],
}


def test_every_resizing_and_padding_of_pytorchs_is_in_the_table():
    pattern = r"aten::(_?upsample_\w+|re\w+tion_pad\dd)"
    found = {m[1] for n in torch._C._dispatch_get_all_op_names() if (m := re.fullmatch(pattern, n))}
    names = {n for n in found if not re.search("backward|lanczos|inter_area", n)}
    assert names == {*RESIZINGS, *PADDINGS}


def passes(name, x, grows):
    """Yields (operator, arguments, the name of its out= overload, and of that argument)."""
    forward, backward = getattr(aten, name), getattr(aten, f"{name}_backward")
    if name in PADDINGS:
        amounts = ([2, 1] if grows else [1, -2]) * (x.ndim - 2)
        first, rest = (amounts,), (x, amounts)
    else:  # PyTorch's nearest gradient is its transpose at these ratios
        size = [2 * n if grows else max(n // 2, 1) for n in x.shape[2:]]
        options = [False] * ("nearest" not in name) + [2.0 if grows else 0.5] * len(size)
        first, rest = (size, *options), (size, x.shape, *options)
    yield forward, (x, *first), "out"
    gradient = draw(x.device.type, *forward(x, *first).shape)
    yield backward, (gradient, *rest), "grad_input"
    yield backward, (channels_last(gradient), *rest), "grad_input"


@every_torch_device
@pytest.mark.parametrize("name", [*RESIZINGS, *PADDINGS])
def test_every_overload_matches_pytorch_and_its_strides(device, name):
    whole = draw(device, 2, 3, *(7, 8, 6)[: (RESIZINGS | PADDINGS)[name].rank])
    calls = [
        (f"{operator}, {layout}, {'growing' if grows else 'shrinking'}", operator, arguments, word)
        for layout, view in LAYOUTS.items()
        if layout != "transposed" or whole.ndim > 3
        for grows in (True, False)
        if layout != "empty" or device == "cpu"  # on a GPU some of PyTorch's launch an empty grid
        for operator, arguments, word in passes(name, view(whole), grows)
    ]
    wanted = [operator(*arguments) for _, operator, arguments, _ in calls]
    values = [operator(*map(to_cpu, arguments)) for _, operator, arguments, _ in calls]
    with replaced(device) as counts:
        for (label, operator, arguments, word), here, there in zip(
            calls, wanted, values, strict=True
        ):
            ours, spaced = operator(*arguments), here.new_full((*here.shape, 2), 77)
            torch.testing.assert_close(
                ours.cpu(), there, msg=lambda text, at=label: f"{at}: {text}"
            )
            assert not ours.numel() or ours.stride() == here.stride(), label
            writing = partial(getattr(operator, word), *arguments)
            assert_same(writing(**{word: here.new_empty(0)}), ours)
            writing(**{word: spaced[..., 0]})
            assert_same(spaced, torch.stack([ours, torch.full_like(ours, 77)], -1))
    assert counts.served.total() == 3 * len(calls)
    assert not counts.handed_back


def resizing(rank, mode, **options):
    options |= {"scale_factor": 1.7, "mode": mode}
    return rank, partial(functional.interpolate, **options), partial(gs.interpolate, **options)


def padding(rank, name, mode):
    module = getattr(nn, f"{name}Pad{rank}d")(2)
    return rank, module, partial(gs.pad, pad=[2] * 2 * rank, mode=mode)


# Each is (rank, PyTorch's call, ours).
ROUTES = {
    **{
        f"{mode} {rank}-D": resizing(rank, mode)
        for mode in ("nearest", "nearest-exact")
        for rank in (1, 2, 3)
    },
    **{  # PyTorch turns this mode into a pooling
        f"area {rank}-D": (
            rank,
            partial(functional.interpolate, size=10, mode="area"),
            partial(getattr(gs, f"adaptive_avg_pool{rank}d"), output_size=10),
        )
        for rank in (1, 2, 3)
    },
    "linear": resizing(1, "linear"),
    "bilinear": resizing(2, "bilinear"),
    "bicubic": resizing(2, "bicubic", align_corners=True),
    "trilinear": resizing(3, "trilinear", recompute_scale_factor=True),
    "antialiased bilinear": resizing(2, "bilinear", antialias=True),
    "antialiased bicubic": resizing(2, "bicubic", antialias=True),
    "Upsample": (
        3,
        nn.Upsample(9, mode="trilinear"),
        partial(gs.interpolate, size=9, mode="trilinear"),
    ),
    "UpsamplingBilinear2d": (
        2,
        nn.UpsamplingBilinear2d(9),
        partial(gs.interpolate, size=9, mode="bilinear", align_corners=True),
    ),
    "upsample": (2, lambda x: functional.upsample(x, 9), partial(gs.interpolate, size=9)),
    **{
        f"{name}Pad{rank}d": padding(rank, name, mode)
        for name, mode in (("Reflection", "reflect"), ("Replication", "replicate"))
        for rank in (1, 2, 3)
    },
}


class Watcher(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        return operator(*arguments, **(options or {}))


@every_torch_device
@pytest.mark.parametrize("name", ROUTES)
@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_every_route_gives_our_bits_and_pytorchs_types(device, name):
    rank, theirs, ours = ROUTES[name]
    x = channels_last(draw(device, 2, 3, *[6] * rank, dtype=torch.float32))
    wanted, autocast = step(ours, x), torch.autocast(device, torch.bfloat16)
    dtype = torch.bfloat16
    if "antialiased" not in name or device == "cuda":  # PyTorch's CPU has no such kernel
        with autocast:
            dtype = theirs(x.bfloat16()).dtype
    for mode in contextlib.nullcontext, deterministic:
        with replaced(device) as counts, mode():
            for watcher in contextlib.nullcontext(), Watcher():
                with watcher:
                    for result, same in zip(step(theirs, x), wanted, strict=True):
                        assert_same(result, same)
            assert counts.served.total() == 4
            with torch.inference_mode():
                assert_same(theirs(x), wanted[0])
            with autocast:
                assert_same(theirs(x.bfloat16()), ours(x.bfloat16().to(dtype)))


DECOMPOSED = {
    "_upsample_linear_vec": (([9, 4], False, None), ([9, 4], None, "bilinear"), "interpolate"),
    "upsample_bicubic2d_vec": (
        (None, True, [2, 1.5]),
        (None, (2, 1.5), "bicubic", True),
        "interpolate",
    ),
    "_replication_pad": (([1, 2, 3, 0],), ([1, 2, 3, 0], "replicate"), "pad"),
}


def test_every_decomposition_that_the_functions_call_has_a_stand_in():
    source = "".join(map(inspect.getsource, (functional.interpolate, functional.pad)))
    called = set(re.findall(r'torch\._decomp\.decompositions"?\s*\)?\.(\w+)', source))
    assert len(called) >= 2
    assert called <= set(DECOMPOSED) <= set(_decompositions.KERNELS)


@pytest.mark.parametrize("name", DECOMPOSED)
def test_a_decomposition_gives_way_to_our_kernel_but_not_in_a_graph(name):
    """PyTorch calls them only for a GPU's tensors, so here they are called as it would."""
    arguments, own, function = DECOMPOSED[name]
    x, original = draw("cpu", 2, 3, 5, 6), getattr(private.decompositions(), name)

    def call(x):
        return getattr(private.decompositions(), name)(x, *arguments)

    wanted = step(lambda x: getattr(gs, function)(x, *own), x)
    with replaced("cpu") as counts:
        for result, same in zip(step(call, x), wanted, strict=True):
            assert_same(result, same)
        assert counts.launched == {function: 1, f"{function}_backward": 1}
        graph = make_fx(call)(x)
        assert call(x.to("meta")).shape == wanted[0].shape
    assert "index" in graph.code
    torch.testing.assert_close(graph(x), wanted[0])
    assert getattr(private.decompositions(), name) is original


@every_torch_device
def test_stft_and_padded_convolutions_train_in_deterministic_mode(device):
    x = draw(device, 2, 3, 40)
    window = torch.hann_window(16, dtype=x.dtype, device=device)
    convolution = nn.Conv1d(3, 3, 3, padding=2, padding_mode="replicate").to(x)

    def model(x):
        return torch.stft(convolution(x)[0], 16, window=window, return_complex=True).abs()

    wanted = step(model, x)
    with replaced(device) as counts, deterministic():
        torch.testing.assert_close(step(model, x), wanted)
    assert {"reflection_pad1d_backward", "replication_pad1d_backward"} <= set(counts.served)


@pytest.mark.parametrize("name", ["bicubic", "nearest 3-D", "ReflectionPad1d", "ReplicationPad2d"])
@pytest.mark.filterwarnings("ignore")
def test_transforms_and_higher_derivatives_keep_working(name):
    rank, function, _ = ROUTES[name]
    x = draw("cpu", 1, 2, *[3] * rank).requires_grad_()

    def transformed():
        jacobians = (transform(function)(x) for transform in (torch.func.jacrev, torch.func.jacfwd))
        return *jacobians, torch.vmap(function)(torch.stack([x, -x]))

    wanted = transformed()
    with replaced("cpu") as counts:
        torch.testing.assert_close(transformed(), wanted)
        assert torch.autograd.gradcheck(function, x, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
    assert counts.served
    assert not counts.handed_back


@every_torch_device
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_an_unconverted_model_still_compiles_in_deterministic_mode(device, backend):
    model = nn.Sequential(
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.ReplicationPad2d(1),
        nn.Upsample(7, mode="bicubic"),
        nn.ReflectionPad2d(2),
    )
    x = draw(device, 2, 3, 5, 6)
    wanted = step(model, x)
    torch.compiler.reset()
    with replaced(device), deterministic():
        torch.testing.assert_close(step(torch.compile(model, backend=backend), x), wanted)


@every_torch_device
@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x.to(torch.uint8), 7),
        lambda x: functional.pad(torch.complex(x, -x), [1] * 4, "reflect"),
        lambda x: functional.pad(x, [1] * 4, "circular"),
        lambda x: functional.pad(x, [1] * 4),
    ],
)
def test_what_we_lack_or_leave_goes_to_pytorch(device, function):
    x = 9 * draw(device, 1, 2, 4, 4, dtype=torch.float32).abs()
    wanted = function(x)
    with replaced(device) as counts:
        assert torch.equal(function(x), wanted)
    assert not counts.served


@pytest.mark.parametrize(
    "call",
    [
        lambda x: aten.upsample_bilinear2d_backward(x, [4, 5], [1, 2, 3, 3], False),
        lambda x: aten.upsample_bilinear2d_backward(x, [4, 4], [2, 1, 3, 3], False),
        lambda x: aten.upsample_nearest2d_backward(x, [4, 4], [1, 2, 3]),
        lambda x: aten.upsample_nearest2d_backward(x, [4, 4], [1, 2, 3, 0]),
        lambda x: aten.upsample_nearest2d(x, [4, 4, 4]),
        lambda x: aten.upsample_nearest2d(x[:, :0], [4, 4]),
        lambda x: aten.upsample_nearest2d(x.long(), [4, 4]),
        lambda x: aten.upsample_nearest2d.out(x, [4, 4], out=x.float()),
        lambda x: aten.upsample_linear1d(x, [4], False),
        lambda x: aten.reflection_pad2d_backward(x, x, [1, 1, 1, 1]),
        lambda x: aten.reflection_pad2d_backward(x, x.float(), [0, 0, 0, 0]),
        lambda x: aten.replication_pad2d(x[:, :0], [1, 1, 1, 1]),
        lambda x: aten.replication_pad2d(x, [1, 1]),
        lambda x: aten.replication_pad1d(x, [1, 1]),
        lambda x: aten.replication_pad1d(x[0], [-2, -2]),
    ],
)
def test_a_bad_call_gets_pytorchs_error(call):
    x = draw("cpu", 1, 2, 4, 4)
    with pytest.raises(RuntimeError) as theirs:
        call(x)
    with replaced("cpu") as counts, pytest.raises(theirs.type) as ours:
        call(x)
    assert str(ours.value) == str(theirs.value)
    assert counts.handed_back.total() == 1
