import pytest
import torch
from torch.autograd import forward_ad

import gridstride as gs
from kinds import every_torch_device, need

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


def test_nothing_is_silently_detached():
    x = torch.ones(2, requires_grad=True)
    for call in (lambda: gs.add(x, 1, out=torch.ones(2)), lambda: gs.fill(x, 0)):
        with pytest.raises(RuntimeError, match="requires a gradient"):
            call()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        gs.add(forward_ad.make_dual(torch.ones(2), torch.ones(2)), 1)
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
