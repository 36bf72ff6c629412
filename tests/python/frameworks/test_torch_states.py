"""Tensors whose memory does not hold their values, and tracers that must see every call."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor

import gridstride as gs
import gridstride.torch
from dropin import as_tuple, draw, replaced, step
from gridstride.distributed import partial_sum, round_sum
from kinds import assert_same, every_torch_device
from release import RECORDS


def rows(x):
    return torch.arange(4, device=x.device) // 2


# One or two of each family. Each takes a tensor of shape (2, 3, 4, 5).
FUNCTIONS = {
    "multiply": lambda x: gs.multiply(x, x[0]),
    "axpy": lambda x: gs.axpy(2, x, x),
    "dot": lambda x: gs.dot(x[1, 1, 1], x[1, 2, 3]),
    "mean": lambda x: gs.mean(x, (0, 2)),
    "index_add": lambda x: gs.index_add(x, 2, rows(x), x),
    "max": lambda x: gs.max_pool2d(x, 2, 1),
    "average": lambda x: gs.avg_pool2d(x, 2),
    "global average": lambda x: gs.adaptive_avg_pool2d(x, 1),
}
REPLACED = {
    "max": lambda x: functional.max_pool2d(x, 2, 1),
    "average": lambda x: functional.avg_pool2d(x, 2),
    "global average": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "index_add": lambda x: x.new_ones(x.shape).index_add_(2, rows(x), x),
    "index_put": lambda x: x.new_ones(2, 3, 4, 5).index_put_((rows(x)[1:3],), x, accumulate=True),
}
EVERY_ROUTE = FUNCTIONS | {f"enable: {name}": function for name, function in REPLACED.items()}


def zero_view(x):
    return torch._efficientzerotensor((3, *x.shape), dtype=x.dtype, device=x.device)[2]


STATES = {
    "negated": lambda x: torch._neg_view(-x),
    "zero": lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device),
    "view of zero": zero_view,
    "lazy clone": lambda x: torch.cat([x, x])._lazy_clone()[2:],
}


@every_torch_device
@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("name", EVERY_ROUTE)
def test_a_lazy_tensor_counts_by_its_values(device, name, state):
    x = STATES[state](draw(device, 2, 3, 4, 5))
    plain = torch.zeros(x.shape, dtype=x.dtype, device=device).add_(x)
    with replaced(device):
        assert_same(EVERY_ROUTE[name](x), EVERY_ROUTE[name](plain))


@every_torch_device
@pytest.mark.parametrize("name", EVERY_ROUTE)
def test_a_lazy_clone_is_read_without_a_copy(device, name):
    original = draw(device, 2, 3, 4, 5)
    clone = original._lazy_clone()
    with replaced(device):
        EVERY_ROUTE[name](clone)
    assert torch._C._data_address(clone) == torch._C._data_address(original)


@every_torch_device
def test_writing_to_a_lazy_clone_leaves_the_original(device):
    original = draw(device, 4)
    kept, clones = original.clone(), [original._lazy_clone() for _ in range(3)]
    gs.add(clones[0], original, out=clones[0])
    gs.fill(clones[1], 2)
    with replaced(device):
        clones[2].index_add_(0, torch.arange(4, device=device), original)
    assert_same(
        torch.stack([original, *clones]), torch.stack([kept, 2 * kept, 0 * kept + 2, 2 * kept])
    )


@every_torch_device
@pytest.mark.parametrize("name", EVERY_ROUTE)
def test_gradients_that_autograd_knows_to_be_zero(device, name):
    """The gradient of `sgn` has no memory, and the second derivative of `abs` goes through it."""
    x = draw(device, 2, 3, 4, 5).requires_grad_()
    with replaced(device):
        y = EVERY_ROUTE[name](x)
        for result in y, torch.stack([y * 1, y]):  # the second gives a view as the gradient
            (zeros,) = torch.autograd.grad(result.sgn().sum(), x, retain_graph=True)
            assert not zeros.count_nonzero()
        seconds = []
        for size in y.abs(), y * y.detach().sign():
            (first,) = torch.autograd.grad((size * size).sum(), x, create_graph=True)
            seconds += torch.autograd.grad(first.sum(), x, retain_graph=True)
    torch.testing.assert_close(*seconds)


@every_torch_device
def test_a_tensor_whose_storage_was_freed_is_refused(device):
    """As sharded training leaves its parameters between uses."""
    view = draw(device, 9)[3:]
    view.untyped_storage().resize_(0)
    for call in gs.sum, lambda x: gs.fill(x, 1):
        with pytest.raises(ValueError, match="has been freed"):
            call(view)


def test_an_inference_tensor_is_written_only_in_inference_mode():
    with torch.inference_mode():
        out = gs.fill(torch.empty(2), 1)
    for call in (
        lambda: gs.add(out, 1, out=out),
        lambda: gs.fill(out, 5),
        lambda: gs.index_add(out, 0, torch.tensor([0]), torch.ones(1), out=out),
    ):
        with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
            call()
    assert gs.add(out, 1).tolist() == [2, 2]


def jit_trace(function, x):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no jit.trace")
    return torch.jit.trace(function, x, check_trace=False)


TRACERS = {
    "jit": jit_trace,
    "make_fx": lambda function, x: make_fx(function)(x),
    "pre-dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
}


def written(x):
    out = gs.fill(torch.empty_like(x), 2)
    gs.multiply(x, out, out=out)
    return out * 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_records_every_call(tracer):
    x, other = draw("cpu", 2, 3, 4, 5), draw("cpu", 2, 3, 4, 5, seed=1)
    indices = {"divmod": lambda x: gs.divmod((x * 99).long(), 7)[1]}
    for name, function in (EVERY_ROUTE | indices | {"out": written}).items():
        with replaced("cpu"):
            graph = TRACERS[tracer](lambda x: function(x), x)  # noqa: B023
            torch.testing.assert_close(graph(other), function(other), msg=name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_is_refused_what_is_no_operator(tracer):
    x = draw("cpu", 5)
    with pytest.raises(RuntimeError, match="partial_sum: a tracer cannot record it"):
        TRACERS[tracer](lambda x: partial_sum(x), x)
    with pytest.raises(RuntimeError, match="round_sum: a tracer cannot record it"):
        TRACERS[tracer](lambda words: round_sum(words, float), partial_sum(x))


@pytest.mark.parametrize("name", ["axpy", "mean", "max"])
def test_a_subclass_that_wraps_tensors_sees_our_operators(name):
    parts = draw("cpu", 2, 3, 4, 5), draw("cpu", 2, 3, 4, 5, seed=1)
    result = FUNCTIONS[name](TwoTensor(*parts))
    for ours, part in zip((result.a, result.b), parts, strict=True):
        assert_same(ours, FUNCTIONS[name](part))


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
def test_a_view_of_a_transformed_tensor_is_read_by_its_values(transform):
    x = torch.arange(6.0).view(2, 3)
    assert_same(transform(lambda x: gs.add(x[..., 1:], 1))(x), x[:, 1:] + 1)


def test_symbolic_trace_keeps_converted_modules_as_leaves():
    model = nn.Sequential(nn.MaxPool2d(2), nn.Sequential(nn.AdaptiveAvgPool2d(1)))
    nodes = [(n.op, n.name) for n in torch.fx.symbolic_trace(model).graph.nodes]
    gridstride.torch.convert(model)
    for own in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        traced = torch.fx.symbolic_trace(own)
        assert [(n.op, n.name) for n in traced.graph.nodes] == nodes
        assert type(traced.get_submodule("0")) is type(model[0])
    released = pickle.loads((RECORDS / "62325f8" / "converted.pickle").read_bytes())
    assert all(torch.fx.Tracer().is_leaf_module(module, "") for module in released.values())


def test_a_tracer_with_no_leaves_records_our_function():
    class Thorough(torch.fx.Tracer):
        def is_leaf_module(self, *_):
            return False

    module = gridstride.torch.convert(nn.Sequential(nn.AdaptiveAvgPool2d(1)))
    x = draw("cpu", 9, 9, 30, 37)
    assert not torch.equal(module(x), functional.adaptive_avg_pool2d(x, 1))
    assert_same(torch.fx.GraphModule(module, Thorough().trace(module))(x), module(x))


@every_torch_device
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_fractional_pooling_trains_compiled_with_the_replacement_on(device, backend):
    samples = draw(device, 1, 2, 3).sigmoid()
    module = nn.FractionalMaxPool3d(2, 3, _random_samples=samples)
    x = draw(device, 1, 2, 8, 8, 8)
    torch.compiler.reset()
    with replaced(device), torch._functorch.config.patch(enable_autograd_cache=False):
        ours = step(torch.compile(module, fullgraph=True, backend=backend), x)
        gs.synchronize()
    torch.testing.assert_close(ours, as_tuple(step(module, x)))
