"""The per-pixel loss of the drop-in."""

from fractions import Fraction

import pytest
import torch
from torch.nn import functional

import gridstride as gs
from dropin import deterministic, draw, replaced
from kinds import assert_same, every_torch_device, need

aten = torch.ops.aten
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


def classes(device, count, *shape):
    """Class 1 is among them, for a test to ignore."""
    return (draw(device, *shape, seed=1).abs() * 99).long() % count


@every_torch_device
@pytest.mark.parametrize("weight", [None, [3000, 500]])
def test_a_float16_mean_loss_keeps_its_gradient_when_the_weights_overflow(device, weight):
    side = 300 if weight is None else 30
    scores = draw(device, 1, 2, side, side, dtype=torch.float16)
    target = (draw(device, 1, side, side, seed=1) > 0).long()

    def run(x):
        x = x.detach().requires_grad_()
        loss = functional.nll_loss(x, target, weight and x.new_tensor(weight))
        return loss, *torch.autograd.grad(loss, x, x.new_tensor(3))

    wanted = [result.half() for result in run(scores.double())]
    with replaced(device):
        ours = run(scores)
    assert wanted[1].count_nonzero() == side**2
    torch.testing.assert_close(ours, wanted, rtol=1e-3, atol=0)


@every_torch_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_loss_is_an_exact_sum(device, dtype):
    scores = (draw(device, 2, 3, 4, 5, 6) * 30).exp2().to(dtype) * draw(device, 6).sign().to(dtype)
    target = (draw(device, 2, 4, 5, 6, seed=1).abs() * 9).long() % 3
    options = {"weight": scores.new_tensor([0.3, 1, 7]), "ignore_index": 1}
    terms = functional.nll_loss(scores, target, reduction="none", **options)
    exact = sum(map(Fraction, terms.flatten().tolist()))
    weight = sum(map(Fraction, options["weight"][target[target != 1]].tolist()))
    with replaced(device), deterministic():
        total = functional.nll_loss(scores, target, reduction="sum", **options)
        mean = functional.nll_loss(scores, target, **options)
        flat = scores.flatten(-2), target.flatten(-2), options["weight"], 1, 1
        written = aten.nll_loss2d_forward.output(
            *flat, output=scores.new_empty(0), total_weight=scores.new_empty(())
        )
    assert_same(total, scores.new_tensor(float(exact)))
    assert_same(mean, scores.new_tensor(float(exact) / float(weight)))
    assert_same(torch.stack(written), scores.new_tensor([mean.item(), float(weight)]))


@every_torch_device
def test_the_loss_of_nothing_and_of_many_halves(device):
    need(device)
    scores = torch.full((1, 2, 200, 200), -4.0, dtype=torch.float16, device=device)
    target = torch.zeros(1, 200, 200, dtype=torch.int64, device=device)
    with replaced(device):
        assert functional.nll_loss(scores, target).item() == 4
        assert functional.nll_loss(scores.repeat(2, 1, 1, 1), target.repeat(2, 1, 1)).item() == 4
        assert functional.nll_loss(scores, target, ignore_index=0).isnan()
        assert functional.nll_loss(scores[:0], target[:0]).isnan()
        assert functional.nll_loss(scores[:0], target[:0], reduction="sum") == 0


@every_torch_device
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("weight_shape", [None, (5,), (1, 5)], ids=str)
def test_the_terms_and_the_quotient_have_pytorchs_bits(device, dtype, weight_shape):
    scores = (draw(device, 3, 5, 37, 50) * 3).exp2().clamp(max=999).to(dtype).neg()
    target = classes(device, 5, 3, 50, 37).mT
    weight = weight_shape and draw(device, *weight_shape, dtype=dtype).abs()

    def terms(x):
        flat = weight_shape and weight.flatten()
        return functional.nll_loss(x, target, flat, ignore_index=1, reduction="none")

    both = terms(scores), terms(torch.full_like(scores, -1))
    losses, weights = (gs.sum(x, dtype=torch.float64) for x in both)
    with replaced(device):
        mean, total = (aten.nll_loss2d_forward(scores, target, weight, kind, 1) for kind in (1, 2))
    assert_same(torch.stack(mean), torch.stack([losses / weights, weights]).to(dtype))
    assert_same(torch.stack(total), torch.stack([gs.sum(x) for x in both]))


@every_torch_device
def test_a_float16_gradient_has_pytorchs_bits_while_the_weights_fit(device):
    scores = draw(device, 2, 7, 33, 31, dtype=torch.float16).requires_grad_()
    target, weight = classes(device, 7, 2, 33, 31), draw(device, 7, dtype=torch.float16).abs()
    with replaced(device) as counts:
        loss = functional.nll_loss(scores, target, weight, ignore_index=1)
        (ours,) = torch.autograd.grad(loss, scores, loss.new_tensor(77), retain_graph=True)
    assert counts.served["nll_loss2d_backward"] == 1
    assert_same(ours, *torch.autograd.grad(loss, scores, loss.new_tensor(77)))


@every_torch_device
@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_class_is_reported(device, bad):
    scores, target = draw(device, 2, 3, 4, 5), classes(device, 3, 2, 4, 5)
    target[1, 2, 3] = bad
    message = f"nll_loss: .* less than 3, the number of classes, got {bad}"
    with pytest.raises(IndexError, match=message), replaced(device):
        functional.nll_loss(scores, target).cpu()


def test_the_loss_takes_no_memory_for_its_pixels():
    scores, target = draw("cuda", 4, 3, 256, 256), classes("cuda", 3, 4, 256, 256)
    with replaced("cuda"):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        functional.nll_loss(scores, target)
        assert torch.cuda.max_memory_allocated() - before < 8192
