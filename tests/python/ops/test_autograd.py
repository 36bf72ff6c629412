import pytest
import torch
from torch.autograd import forward_ad

import gridstride as gs
from kinds import every_torch_device, need


def index(like, values):
    return torch.tensor(values, device=like.device, dtype=torch.int32)


FUNCTIONS = {
    "copy": (gs.copy, [(3, 2)]),
    "add": (gs.add, [(3, 1, 2), (4, 1)]),
    "subtract": (gs.subtract, [(), (3, 2)]),
    "multiply": (gs.multiply, [(3, 2), (2,)]),
    "scalars": (lambda x: gs.multiply(gs.subtract(2, gs.multiply(0.5, x)), 3), [(4,)]),
    "axpy": (lambda x, y: gs.axpy(-1.5, x, y), [(2,), (3, 2)]),
    "dot": (gs.dot, [(5,), (5,)]),
    "square": (lambda x: gs.dot(x, x), [(5,)]),
    "sum": (lambda x: gs.sum(x, keepdims=True), [(3, 2)]),
    "sum along an axis": (lambda x: gs.sum(x, 0), [(3, 2)]),
    "mean": (lambda x: gs.mean(x, (0, -1)), [(3, 2, 2)]),
    "norm": (lambda x: gs.norm(x, 1), [(2, 3, 2)]),
    "vecdot": (lambda a, b: gs.vecdot(a, b, axis=0), [(3, 2, 1), (3, 2)]),
    "index_add": (
        lambda x, y: gs.index_add(x, -1, index(x, [2, 0, 2]), y, alpha=-0.5),
        [(2, 4), (2, 3)],
    ),
    "index_add without axes": (lambda x, y: gs.index_add(x, 0, index(x, 0), y), [(), ()]),
    "scatter_add": (
        lambda x, y: gs.scatter_add(x, 0, index(x, [[1, 0], [1, 1]]), y),
        [(2, 3), (3, 4)],
    ),
    "scatter_add of nothing": (
        lambda x, y: gs.scatter_add(x, 0, index(x, []), y),
        [(2, 1), (1, 1)],
    ),
}


@every_torch_device
@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives(device, name):
    need(device)
    torch.manual_seed(0)
    function, shapes = FUNCTIONS[name]
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=device).requires_grad_() for shape in shapes
    ]
    assert function(*inputs).requires_grad
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_a_wider_result_passes_on_a_gradient_too_large_for_the_inputs():
    a = torch.nn.Parameter(torch.ones(2, dtype=torch.float16))
    (gs.dot(a, torch.full_like(a, 2**-10), dtype=torch.float32) * 2**20).backward()
    assert a.grad.tolist() == [1024, 1024]


@every_torch_device
def test_the_sums_in_gradients_are_exact(device):
    need(device)
    terms = torch.tensor([[1e30] * 2, [1.0] * 2, [-1e30] * 2], device=device)
    bias = torch.ones(2, device=device, requires_grad=True)
    assert torch.autograd.grad(gs.add(terms, bias), bias, terms)[0].tolist() == [1, 1]
    x, rows = terms.clone().requires_grad_(), index(terms, [0, 0, 0])
    for y in gs.sum(x, 0), gs.index_add(terms[:1], 0, rows, x)[0]:
        (first,) = torch.autograd.grad(y, x, bias, create_graph=True)
        assert torch.autograd.grad(first, bias, terms)[0].tolist() == [1, 1]


@every_torch_device
def test_the_gradient_of_a_norm_at_zero_is_pytorchs(device):
    need(device)
    x = torch.tensor([[0.0, 0.0], [3.0, -4.0]], device=device, requires_grad=True)
    ours, theirs = gs.norm(x, 1), torch.linalg.vector_norm(x, dim=1)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, theirs)))


def test_gradients_survive_a_count_or_a_norm_that_float16_cannot_hold():
    x = torch.ones(2**17, dtype=torch.float16, requires_grad=True)
    assert (torch.autograd.grad(gs.mean(x), x)[0] == 2**-17).all()
    large = torch.full((4,), 1e6, requires_grad=True)
    assert (torch.autograd.grad(gs.norm(large, dtype=torch.float16), large)[0] == 0.5).all()


def test_nothing_is_silently_detached():
    x = torch.ones(2, requires_grad=True)
    for call in (lambda: gs.add(x, 1, out=torch.ones(2)), lambda: gs.fill(x, 0)):
        with pytest.raises(RuntimeError, match="requires a gradient"):
            call()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="requires a gradient"):
        gs.add(forward_ad.make_dual(torch.ones(2), torch.ones(2)), 1, out=torch.ones(2))
    with torch.no_grad():
        assert gs.axpy(-0.5, x, x, out=x) is x
    assert x.tolist() == [0.5, 0.5]


def test_autograd_notices_a_write_to_a_saved_tensor():
    x, factor = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (x * factor).sum()
    gs.fill(factor, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode():
        assert gs.sum(gs.fill(torch.empty(3), 2)) == 6
