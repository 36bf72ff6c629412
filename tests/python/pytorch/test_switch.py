"""enable, disable and convert on a whole model, among PyTorch's other features."""

import contextlib
import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gridstride as gs
import gridstride.torch
from dropin import deterministic, draw, replaced, step
from gridstride._frameworks.torch.counts import count_calls
from kinds import assert_same, every_torch_device, need

MODULES = [
    module
    for rank in (1, 2, 3)
    for module in (
        getattr(nn, f"MaxPool{rank}d")(3, 2, 1, 2, ceil_mode=True),
        getattr(nn, f"MaxPool{rank}d")(2, return_indices=True),
        getattr(nn, f"AvgPool{rank}d")(3, 2, 1, True, False, *[5][: rank - 1]),
        getattr(nn, f"AdaptiveMaxPool{rank}d")(3, return_indices=True),
        getattr(nn, f"AdaptiveAvgPool{rank}d")((3, None, 2)[:rank]),
    )
] + [
    nn.FractionalMaxPool2d(2, output_ratio=0.7),
    nn.FractionalMaxPool2d(2, 4, _random_samples=draw("cpu", 5, 3, 2).sigmoid()),
    nn.FractionalMaxPool3d(2, (3, 4, 5), return_indices=True),
]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(2, 4, 3, padding=1)
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
        self.rest = nn.Sequential(
            nn.FractionalMaxPool2d(2, output_ratio=0.8),
            nn.MaxPool2d(3, 1, 1),
            nn.AvgPool2d(2, 1),
            nn.AdaptiveMaxPool2d(4),
            nn.AdaptiveAvgPool2d(3),
        )
        self.whole = nn.AdaptiveAvgPool2d(1)

    def forward(self, x):
        x = self.convolution(x)
        x = self.rest(x + self.unpool(*self.pool(x), output_size=x.shape))
        return x * self.whole(x)


def network(device):
    need(device)
    torch.manual_seed(0)
    return Network().to(device), draw(device, 2, 2, 11, 12, dtype=torch.float32)


def seeded_step(function, x):
    torch.manual_seed(1)
    return step(function, x)


def is_on():
    with count_calls() as counts:
        functional.avg_pool1d(torch.ones(1, 2), 2)
        functional.adaptive_avg_pool1d(torch.ones(1, 2), 1)
    assert counts.served.total() in (0, 2)
    return bool(counts.served)


@pytest.mark.filterwarnings("error", "ignore:.*'cuda' has no effect")
def test_switching():
    names = "aten::avg_pool2d", "aten::max_pool2d"
    before = [torch._C._dispatch_dump(name) for name in names]
    with gridstride.torch.enabled():
        assert not is_on()
        gridstride.torch.enable("cpu")
        gridstride.torch.enable(["cpu", "cuda", "cpu"])
        assert is_on()
        with pytest.raises(ZeroDivisionError), gridstride.torch.enabled(()):
            print(1 / is_on())
        with pytest.raises(ValueError, match=r"expected devices among .*cuda:0"):
            gridstride.torch.enable(("cuda:0",))
        with pytest.raises(ValueError, match=r"expected devices among .*device\(type"):
            gridstride.torch.enable(torch.device("cpu"))
        assert is_on()
        gridstride.torch.disable()
        assert not is_on()
    assert [torch._C._dispatch_dump(name) for name in names] == before


@every_torch_device
@pytest.mark.parametrize("feature", ["plain", "checkpoint", "reentrant", "mode", "autocast"])
def test_a_seeded_model_matches_pytorch(device, feature):
    model, x = network(device)

    def run():
        torch.manual_seed(1)
        leaf = x.clone().requires_grad_()
        with torch.autocast(device, torch.bfloat16, enabled=feature == "autocast"):
            if feature in ("checkpoint", "reentrant"):
                y = checkpoint(model, leaf, use_reentrant=feature == "reentrant")
            else:
                y = model(leaf)
            target = torch.ones_like(y[:, 0], dtype=torch.int64)
            loss = functional.cross_entropy(y, target)
        loss.backward()
        return y, loss, leaf.grad

    wanted = run()
    mode = FlopCounterMode(display=False) if feature == "mode" else contextlib.nullcontext()
    with replaced(device) as counts, deterministic(), mode:
        ours = run()
    assert {"nll_loss", "max_unpool", "max_pool_backward", "avg_pool_backward"} <= set(
        counts.launched
    )
    assert "nll_loss2d_forward" in counts.served
    rough = {"rtol": 0.03, "atol": 0.01} if feature == "autocast" else {"rtol": 1e-3, "atol": 1e-4}
    torch.testing.assert_close(ours, wanted, **rough)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.max_pool2d(x, 2, 1),
        lambda x: functional.adaptive_avg_pool2d(x, 1),
        lambda x: functional.adaptive_avg_pool2d(x, 2),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_transforms_and_higher_derivatives_keep_working(function):
    x = draw("cpu", 1, 2, 3, 3).requires_grad_()

    def transformed():
        return (
            torch.func.jacrev(function)(x),
            torch.func.jacfwd(function)(x),
            torch.vmap(function)(x.detach()),
        )

    wanted = transformed()
    with replaced("cpu"):
        torch.testing.assert_close(transformed(), wanted)
        assert torch.autograd.gradcheck(function, x, check_forward_ad=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True)


def test_a_cuda_graph_replays_a_training_step():
    model, x = network("cuda")
    model.rest[0]._random_samples = torch.rand(2, 4, 2, device="cuda")
    target = torch.ones(2, 3, 3, dtype=torch.int64, device="cuda")

    def loss(x):
        padded = functional.pad(x, (1, 1, 1, 1), "replicate")
        resized = functional.interpolate(padded, (15, 16), mode="bilinear")
        return functional.cross_entropy(model(resized), target)

    def run():
        return step(loss, x)

    graph = torch.cuda.CUDAGraph()
    with replaced("cuda") as counts, deterministic():
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            run()
        counts.served.clear()
        with torch.cuda.graph(graph):
            results = run()
        assert "max_pool2d_with_indices_backward" in counts.served
        assert {"upsample_bilinear2d_backward", "replication_pad2d_backward"} <= set(counts.served)
        x.neg_()
        graph.replay()
        for ours, wanted in zip(results, run(), strict=True):
            assert_same(ours, wanted)


@every_torch_device
@pytest.mark.parametrize("module", MODULES, ids=lambda module: type(module).__name__)
def test_a_converted_module_matches_its_original(device, module):
    x = draw(device, 2, 3, *(7, 8, 9)[: int(type(module).__name__[-2])])
    module = copy.deepcopy(module).to(device)
    converted = pickle.loads(pickle.dumps(gridstride.torch.convert(copy.deepcopy(module))))
    with count_calls() as counts:
        torch.testing.assert_close(seeded_step(converted, x), seeded_step(module, x))
    assert counts.launched.total() == 2
    assert isinstance(converted, type(module))
    assert repr(converted) == f"gridstride.{module!r}"
    torch.testing.assert_close(converted.state_dict(), module.state_dict())


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_converted_unpooling(rank):
    x, module = draw("cpu", 2, 3, *[4] * rank), getattr(nn, f"MaxUnpool{rank}d")(2)
    pooled, size = getattr(gs, f"max_pool{rank}d")(x, 2, return_indices=True), [5] * rank
    wanted = module(*pooled), module(*pooled, size)
    gridstride.torch.convert(module)
    with count_calls() as counts:
        torch.testing.assert_close((module(*pooled), module(*pooled, size)), wanted)
    assert counts.launched == {"max_unpool": 2}


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace")
@pytest.mark.filterwarnings("ignore")
def test_a_jit_trace_holds_pytorchs_operators():
    model = nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))
    x = draw("cpu", 1, 2, 4, 4)
    wanted = model(-x)
    with replaced("cpu"):
        traced = torch.jit.trace(gridstride.torch.convert(model), x, check_trace=False)
    torch.testing.assert_close(traced(-x), wanted)


@pytest.mark.usefixtures("each_global_mean")
def test_a_vectorised_hessian_goes_through_a_global_mean():
    def hessian():
        return torch.autograd.functional.hessian(
            lambda x: nn.AdaptiveAvgPool2d(1)(x).square().sum(),
            draw("cpu", 1, 2, 3, 3),
            vectorize=True,
        )

    wanted = hessian()
    with replaced("cpu"):
        torch.testing.assert_close(hessian(), wanted)


def test_converted_modules_take_the_shapes_and_views_that_pytorchs_do():
    sequences, volumes = draw("cpu", 2, 6, 4).transpose(1, 2), draw("cpu", 2, 2, 3, 4, 5)
    for module, x in (nn.MaxPool1d(2), sequences), (nn.AdaptiveAvgPool2d(1), volumes):
        wanted = module(x).view(2, -1)
        assert_same(gridstride.torch.convert(module)(x).view(2, -1), wanted)


def test_convert_leaves_alone_what_it_cannot_serve():
    class Own(nn.MaxPool2d):
        pass

    model, x = nn.Sequential(Own(1), nn.MaxPool2d(2)), draw("cpu", 1, 2, 4, 4)
    assert gridstride.torch.convert(model) is model
    assert type(model[0]) is Own
    with count_calls() as counts:
        assert model(x.to("meta")).shape == model(x.to(torch.uint8)).shape == (1, 2, 2, 2)
    assert not counts.launched
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module"):
        gridstride.torch.convert(gs.add)


@every_torch_device
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_converted_model_compiles_to_our_kernels(device, dynamic):
    model, x = network(device)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    gridstride.torch.convert(model)
    with count_calls() as counts, deterministic():
        ours = seeded_step(compiled, x)
        assert counts.launched.total() == 16
        for result, wanted in zip(ours, seeded_step(model, x), strict=True):
            assert_same(result, wanted)


def test_a_graph_from_before_the_conversion_is_not_reused():
    model, x = network("cpu")
    del model.rest[0]  # with it, Dynamo checks the modules more closely
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    compiled(x)
    gridstride.torch.convert(model)
    with count_calls() as counts:
        compiled(x)
    assert counts.launched.total() == 7


@every_torch_device
def test_inductor_keeps_converted_modules(device):
    model = gridstride.torch.convert(nn.Sequential(nn.MaxPool2d(3, 2), nn.AdaptiveAvgPool2d(3)))
    x = draw(device, 2, 3, 20, 21).contiguous(memory_format=torch.channels_last)
    with count_calls() as counts:
        ours = step(torch.compile(model, fullgraph=True), x)
    assert list(counts.launched.elements()) == [
        "max_pool_with_winners",
        "avg_pool",
        "avg_pool_backward",
        "max_pool_backward",
    ]
    for result, wanted in zip(ours, step(model, x), strict=True):
        assert_same(result, wanted)


def test_dynamo_stays_out_of_a_kernel_that_uncompiled_code_calls():
    @torch.compiler.disable(recursive=False)
    def uncompiled(x):
        return torch._C._nn.avg_pool2d(x, 2)

    x = draw("cpu", 1, 4, 4)
    torch.compiler.reset()
    seen = torch._dynamo.utils.counters["frames"]
    before = seen["total"]
    with replaced("cpu") as counts:
        torch.compile(lambda x: uncompiled(x), backend="eager")(x)
    assert counts.served == {"avg_pool2d": 1}
    assert seen["total"] - before <= 2  # the lambda, and its rest after the break


@every_torch_device
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_unconverted_model_still_compiles(device, mode):
    model, x = network(device)
    del model.rest[0]
    torch.compiler.reset()
    with mode():
        wanted = model(x)
        with replaced(device):
            ours = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")(x)
    torch.testing.assert_close(ours, wanted)
