"""Our own functions as registered operators, under opcheck, torch.compile and torch.export."""

import gc
import sys

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import gridstride as gs
import gridstride.torch
from dropin import channels_last, draw, run_python, step
from kinds import assert_same, every_torch_device


def rows(x):
    return torch.arange(x.shape[2], device=x.device) // 2


def boxes(x):
    """One for each image."""
    image = torch.arange(x.shape[0], device=x.device, dtype=torch.float32)
    return torch.stack([image, image / 3, image / 5, image + 1.3, 4 - image / 7], 1)


def scatters_in_place(x):
    x, out = x.detach(), x.detach().clone()
    gs.index_add(out, 2, rows(x), x, out=out)
    return gs.scatter_add(out, 2, rows(x)[:, None].expand_as(x), x, out=out)


def writes(x):
    x, out = x.detach(), torch.empty_like(x)
    gs.fill(out, 2)
    gs.copy(x[:1], out=out[1:2])
    for channel, reduce in enumerate((gs.sum, gs.mean)):
        reduce(x, (1, 3), out=out[:, channel, :, 0])
    gs.norm(x, 3, out=out[..., 1]), gs.vecdot(x, x, out=out[..., 2])
    gs.dot(x[0, 0, 0], x[0, 1, 0], out=out[0, 0, 0, 3])
    gs.multiply(gs.subtract(1, out, out=out), x, out=out)
    return gs.axpy(0.3, x, gs.add(out, x[0], out=out), out=out)


# Each takes a tensor of shape (N, C, H, W).
FUNCTIONS = {
    "copy": gs.copy,
    "add": lambda x: gs.add(x, x[0, :, :1]),
    "scalars": lambda x: gs.multiply(gs.subtract(x.shape[-1], x), 0.3),
    "multiply": lambda x: gs.multiply(x, x[0, 0, 0, 0]),
    "axpy": lambda x: gs.axpy(-1.5, x[0], x),
    "dot": lambda x: gs.dot(x[0, 0, 0], x[1, 1, 1]),
    "sum": lambda x: gs.sum(x, keepdims=True, dtype=torch.float64),
    "mean": lambda x: gs.mean(x, (0, -1)),
    "norm": lambda x: gs.norm(x, 2),
    "vecdot": lambda x: gs.vecdot(x, x[0], axis=-2),
    "index_add": lambda x: gs.index_add(x, 2, rows(x), x, alpha=0.3),
    "scatter_add": lambda x: gs.scatter_add(x, 2, rows(x)[:, None].expand_as(x), x),
    "index_select": lambda x: gs.index_select(x, -2, rows(x)),
    "gather": lambda x: gs.gather(x, 2, rows(x)[:, None].expand_as(x)),
    "scatters in place": lambda x: scatters_in_place(x) * x,
    "max": lambda x: gs.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "adaptive max": lambda x: gs.adaptive_max_pool2d(x, (2, None), return_indices=True),
    "fractional": lambda x: gs.fractional_max_pool2d(x, 2, output_ratio=0.6, seed=2**64 - 1),
    "samples": lambda x: gs.fractional_max_pool2d(
        x, 2, 3, random_samples=x.detach()[..., 0, :2].sigmoid()
    ),
    "average": lambda x: gs.avg_pool3d(x, 2, 1, 1, divisor_override=3),
    "adaptive average": lambda x: gs.adaptive_avg_pool1d(x[0], 4),
    "unpool": lambda x: gs.max_unpool2d(
        *gs.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape
    ),
    "nearest": lambda x: gs.interpolate(x, scale_factor=(2, 1.3)),
    "bicubic": lambda x: gs.interpolate(x, (x.shape[3], 4), mode="bicubic", antialias=True),
    "linear": lambda x: gs.interpolate(x[0], None, 0.7, "linear", recompute_scale_factor=True),
    "constant pad": lambda x: gs.pad(x, (1, -1, x.shape[1], 0), value=0.3),
    "reflect": lambda x: gs.pad(x, (2, 1, 0, x.shape[2] - 1), "reflect"),
    "grid_sample": lambda x: gs.grid_sample(
        x, x[:, :2].permute(0, 3, 2, 1) / 2, "bicubic", "reflection", True
    ),
    "roi_align": lambda x: gs.roi_align(x, boxes(x), (2, x.shape[1]), 1.5, aligned=True),
    "boxes for each image": lambda x: gs.roi_align(x, [boxes(x)[1:, 1:], boxes(x)[:, 1:]], 2),
    "sparse_matmul": lambda x: gs.sparse_matmul(
        rows(x), rows(x).flip(0), x[0, 0, :, 0], x[1].transpose(0, 1), x.shape[3]
    ),
    "no values": lambda x: gs.sparse_matmul(rows(x), rows(x).flip(0), None, x[0, 0], x.shape[3]),
    "divmod": lambda x: x * gs.divmod(rows(x), 2)[1][:, None],
    "unravel_index": lambda x: x * gs.unravel_index(rows(x), (9, 2))[0][:, None],
    "no gradient": lambda x: gs.max_pool2d(x.detach(), 1) * x,
    "out": lambda x: writes(x) * x,
}


class Recorder(TorchDispatchMode):
    """Keeps the first call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "gridstride":
            self.calls.setdefault(operator._schema.name, (operator, arguments))
        return operator(*arguments, **(options or {}))


OPERATORS = sorted(n for n in torch._C._dispatch_get_all_op_names() if n.startswith("gridstride::"))


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def recorded(request):
    x = channels_last(draw(request.param, 2, 2, 5, 6)).requires_grad_()
    with Recorder() as recorder:
        for function in FUNCTIONS.values():
            y = function(x)
            loss = (y[0] if isinstance(y, tuple) else y).square().sum()
            torch.autograd.grad(loss, x, create_graph=True)[0].sum().backward()
    return recorder.calls


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck_and_derivatives(recorded, name):
    operator, arguments = recorded[name]
    differentiable = not name.endswith(("_out", "::max_pool", "::divmod", "::unravel_index"))
    arguments = [
        value.detach().clone().requires_grad_(differentiable and value.is_floating_point())
        if isinstance(value, torch.Tensor)
        else value
        for value in arguments
    ]
    if "roi_align" in name:
        arguments[1].requires_grad_(False)  # As in torchvision, the boxes get no gradient.
    torch.library.opcheck(operator, arguments)
    if differentiable:
        assert torch.autograd.gradcheck(operator, arguments, fast_mode=True)
        assert torch.autograd.gradgradcheck(operator, arguments, fast_mode=True)


@every_torch_device
@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_full_graph_serves_every_size(device, name):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(FUNCTIONS[name], fullgraph=True, dynamic=True, backend=counter)
    for shape in (3, 4, 9, 10), (5, 6, 12, 15):
        x = draw(device, *shape, dtype=torch.float32)
        for ours, wanted in zip(step(compiled, x), step(FUNCTIONS[name], x), strict=True):
            assert_same(ours, wanted)
    assert counter.frame_count == 1


@every_torch_device
def test_inductor_writes_in_place_with_a_changing_scalar(device):
    def update(rate, x, y):
        return gs.sum(gs.axpy(rate, x, y, out=y))

    compiled = torch.compile(update, fullgraph=True)
    x, ours, wanted = (draw(device, 9, seed=seed) for seed in (0, 1, 1))
    for rate in 0.1, 0.2, 0.3:
        assert_same(compiled(rate, x, ours), update(rate, x, wanted))
        assert_same(ours, wanted)


@pytest.mark.parametrize(("kernel", "saved"), [(16, torch.uint8), (17, torch.int64)])
def test_symbolic_sizes_still_save_one_byte_a_window(kernel, saved):
    x = draw("cpu", 2, 40, 41).requires_grad_()
    graph = make_fx(lambda x: gs.max_pool2d(x, kernel), tracing_mode="symbolic")(x)
    (node,) = [node for node in graph.graph.nodes if "gridstride" in str(node.target)]
    assert node.meta["val"][1].dtype == saved


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = lambda x: function(x)


@pytest.mark.parametrize(
    "function", [gs.copy, lambda y: gs.add(y, 1), lambda y: gs.multiply(y, y), gs.sum]
)
def test_sizes_that_depend_on_data_export(function):
    model, x = Calling(lambda x: function(x[x[:, 0] > 0])), draw("cpu", 9, 3)
    assert_same(torch.export.export(model, (x,)).module()(-x), model(-x))


@pytest.mark.parametrize(
    ("error", "function"),
    [
        (np.exceptions.AxisError, lambda x: gs.sum(x, 5)),
        (np.exceptions.AxisError, lambda x: gs.vecdot(x, x, axis=3)),
        (TypeError, lambda x: gs.norm(x.long())),
        (ValueError, lambda x: gs.add(x, x[1:])),
        (ValueError, lambda x: gs.avg_pool1d(x, x.shape[1] + 1)),
        (ValueError, lambda x: gs.interpolate(x[None], scale_factor=0.1)),
        (ValueError, lambda x: gs.pad(x, (x.shape[1], 0), "reflect")),
        (ValueError, lambda x: gs.grid_sample(x[None, None], x[None, None])),
        (ValueError, lambda x: gs.roi_align(x[None, None], x[:, 1:], 2)),
        (TypeError, lambda x: gs.sparse_matmul(x[0], x[0], None, x, 3)),
    ],
)
def test_symbolic_sizes_do_not_hide_a_bad_call(error, function):
    with pytest.raises(error, match="expected"):
        make_fx(lambda x: function(x), tracing_mode="symbolic")(draw("cpu", 4, 5))


def test_an_exported_max_without_winners_refuses_a_gradient():
    model, x = gridstride.torch.convert(torch.nn.MaxPool2d(2)), draw("cpu", 1, 4, 4)
    exported = torch.export.export(model, (x,)).module()
    assert_same(exported(-x), model(-x))
    with pytest.raises(RuntimeError, match="kept no winners"):
        step(exported, x)


def test_other_arrays_break_the_graph_and_run_as_usual():
    compiled = torch.compile(lambda x: gs.sum([1e100, 1.0, -1e100]).item() + x, backend="eager")
    assert compiled(torch.ones(1)) == np.float32(2)


def test_compiling_may_come_first_and_needs_no_other_import():
    script = """if True:
        import sys, gridstride as gs
        gs.add([1], 1)
        assert "torch" not in sys.modules
        import torch
        compiled = torch.compile(lambda x: gs.avg_pool1d(x, 2), fullgraph=True, backend="aot_eager")
        assert compiled(torch.tensor([[1.0, 3.0]])) == 2
    """
    run_python("-c", script)


def test_compiling_survives_imports_on_the_side():
    """As another thread or a finalizer may make. Dynamo fails on a dictionary that changes."""
    added = []

    def add_a_module(*_):
        added.append(f"gridstride_test_{len(added)}")
        sys.modules[added[-1]] = gc

    torch.compiler.reset()
    compiled = torch.compile(lambda x: gs.add(x, 1), fullgraph=True, backend="eager")
    gc.callbacks.append(add_a_module)
    try:
        assert compiled(torch.ones(1)) == 2
    finally:
        gc.callbacks.remove(add_a_module)
        for name in added:
            del sys.modules[name]
    assert added


@pytest.mark.parametrize(
    "name",
    [
        "nearest",
        "bicubic",
        "constant pad",
        "grid_sample",
        "roi_align",
        "sparse_matmul",
        "no values",
    ],
)
def test_resizing_padding_and_sampling_export_with_symbolic_sizes(name):
    sizes = {axis: torch.export.Dim.DYNAMIC for axis in range(4)}
    model, other = Calling(FUNCTIONS[name]), draw("cpu", 5, 6, 12, 15)
    program = torch.export.export(model, (draw("cpu", 3, 4, 9, 10),), dynamic_shapes=[sizes])
    assert_same(program.module()(other), model(other))


def test_a_compiled_resizing_follows_a_changing_scale_factor():
    torch.compiler.reset()
    resize = torch.compile(
        lambda x, factor: gs.interpolate(x, None, factor, "linear"),
        fullgraph=True,
        backend="aot_eager",
    )
    x = draw("cpu", 1, 2, 7)
    for factor in 1.5, 1.55, 2.0, 3, 4:
        assert_same(resize(x, factor), gs.interpolate(x, None, factor, "linear"))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace")
@pytest.mark.filterwarnings("ignore")
def test_a_jit_trace_keeps_a_fractional_scale_factor():
    def function(x):
        return gs.pad(gs.interpolate(x, None, (1.7, 2), "bilinear"), (1, 2), value=0.5)

    x = draw("cpu", 1, 2, 4, 5)
    assert_same(torch.jit.trace(function, x)(-x), function(-x))
