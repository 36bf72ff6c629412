"""index_select and gather. The catalogue's tests cover their values on every kind of array."""

import numpy as np
import pytest
import torch

import gridstride as gs
from dropin import draw
from kinds import assert_same, every_kind, every_torch_device, make, read


def indices(device, *values):
    return torch.tensor(values, device=device)


@every_torch_device
@pytest.mark.parametrize(
    ("name", "shape", "dim", "index"),
    [
        ("index_select", (4, 3), -1, [2, 2, 0, 1]),
        ("index_select", (4, 3), 0, 3),
        ("index_select", (4, 3), 0, []),
        ("index_select", (0, 3), 1, [1]),
        ("index_select", (), 0, [0]),
        ("gather", (4, 3), 0, [[3, 0], [3, 1], [0, 0], [2, 2], [3, 3]]),
        ("gather", (4, 3), -1, [[2], [0]]),
        ("gather", (4, 3), 1, [[]]),
        ("gather", (4,), 0, 2),
        ("gather", (), 0, [0, 0]),
    ],
)
def test_shapes_and_two_orders_of_gradients_are_pytorchs(device, name, shape, dim, index):
    x = draw(device, *shape).requires_grad_()
    index = torch.tensor(index, dtype=torch.int64, device=device)

    def ours(x):
        return getattr(gs, name)(x, dim, index)

    torch.testing.assert_close(ours(x), getattr(torch, name)(x, dim, index), rtol=0, atol=0)
    assert torch.autograd.gradcheck(ours, x)
    assert torch.autograd.gradgradcheck(ours, x)


@every_torch_device
@pytest.mark.parametrize("function", [gs.index_select, gs.gather])
def test_the_gradient_is_an_exact_sum(device, function):
    x = draw(device, 2, dtype=torch.float32).requires_grad_()
    terms = torch.tensor([1e30, 1.0, -1e30, 5.0], device=device)
    function(x, 0, indices(device, 0, 0, 0, 1)).backward(terms)
    assert x.grad.tolist() == [1, 5]


def test_a_scatter_of_nothing_has_a_gradient_that_can_be_written():
    src = draw("cpu", 3, 2).requires_grad_()
    result = gs.scatter_add(draw("cpu", 4, 2), 0, torch.zeros(0, 2, dtype=torch.int64), src)
    assert torch.autograd.grad(result.sum(), src)[0].add_(1).tolist() == [[1, 1]] * 3


@every_kind
@pytest.mark.parametrize("function", [gs.index_select, gs.gather])
@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_index_names_its_value_and_its_bound(kind, function, bad):
    x, index = make(kind, np.float32([1, 2, 3])), make(kind, np.int32([2, bad]))
    message = f"{function.__name__}: .* less than 3, the size of axis 0, got {bad}"
    if kind.endswith("cuda"):
        assert_same(read(function(x, 0, index)), np.float32([3, 0]))
        with pytest.raises(IndexError, match=message):
            gs.synchronize()
    else:
        with pytest.raises(IndexError, match=message):
            function(x, 0, index)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "index to have one axis", lambda: gs.index_select([1, 2], 0, [[0]])),
        (ValueError, "index to have one element", lambda: gs.index_select(1.0, 0, [0, 0])),
        (ValueError, "no larger than input", lambda: gs.gather([[1, 2]], 1, [[0], [0]])),
        (TypeError, "index to be int32 or int64", lambda: gs.gather([1, 2], 0, [0.5])),
        (np.exceptions.AxisError, "dim within 1 axes", lambda: gs.gather([1, 2], 1, [0])),
        (IndexError, "less than 0", lambda: gs.index_select(np.ones(0), 0, [0])),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call()
