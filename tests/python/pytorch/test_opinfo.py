"""PyTorch's own samples and error inputs, with the replacement on."""

import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

from dropin import as_tuple, moving_strides, replaced, to_cpu
from kinds import every_torch_device, need

POOLINGS = {
    f"{info.name.removeprefix('nn.functional.')} {info.variant_test_name}".strip(): info
    for info in op_db
    if re.search(r"(max|avg)_(un)?pool", info.name)
}
LOSSES = {info.name: info for info in op_db if re.search(r"\.(nll_loss|cross_entropy)$", info.name)}
SCATTERS = {
    info.name: info
    for info in op_db
    if (info.name, info.variant_test_name) == ("scatter_reduce", "sum")
    or re.fullmatch(r"index_(add|put)|scatter_add|take|__getitem__|.*\.embedding", info.name)
}
RESAMPLINGS = {
    f"{info.name.removeprefix('nn.functional.')} {info.variant_test_name}".strip(): info
    for info in op_db
    if re.search(r"interpolate|upsample|\.pad$", info.name)
    and info.variant_test_name not in ("constant", "circular", "inter-area")  # these stay PyTorch's
}
# With these, every argument that can have a gradient gets one.
DIFFERENTIATED = {
    f"{info.name} {info.variant_test_name}".strip(): info
    for info in op_db
    if re.fullmatch(r"put|(.*\.)?grid_sample(r_[23]d)?|sparse\.sampled_addmm", info.name)
    or (info.name.endswith("_reduce") and info.variant_test_name == "mean")
}
REFUSING = [name for name, info in POOLINGS.items() if info.error_inputs_func]


def draw_samples(info, device, dtype, requires_grad=False):
    """`info.sample_inputs` would also search the stack for a test case, which takes far longer."""
    return info.sample_inputs_func(info, device, dtype, requires_grad)


def samples_of(info, device, dtype):
    need(device)
    torch.manual_seed(0)
    return list(draw_samples(info, device, dtype, requires_grad=True))


def run(info, sample, dtype=None):
    x = sample.input.detach().to(dtype).requires_grad_()
    results = as_tuple(info(x, *sample.args, **sample.kwargs))
    weights = torch.arange(results[0].numel(), device=x.device) % 7 - 3
    return *results, *torch.autograd.grad(results[0], x, weights.view_as(results[0]).to(x.dtype))


def test_every_pooling_has_samples():
    assert len({name.split()[0] for name in POOLINGS}) >= 17


@every_torch_device
@pytest.mark.parametrize("name", POOLINGS)
def test_pooling_samples(device, name):
    info = POOLINGS[name]
    samples = samples_of(info, device, torch.float64)
    for sample in samples:
        # One draws them from -9 to 9, which gridstride refuses.
        if (given := sample.kwargs.get("_random_samples")) is not None:
            given.remainder_(1)
    wanted = [run(info, sample) for sample in samples]
    with replaced(device) as counts:
        for sample, theirs in zip(samples, wanted, strict=True):
            counts.launched.clear()
            ours = run(info, sample)
            # An unpooling's gradient is PyTorch's gather.
            assert counts.launched.total() >= (1 if "unpool" in name else 2), sample.summary()
            if "unpool" in name and device == "cuda":  # PyTorch's own races on repeated indices
                theirs = [t.cuda() for t in run(info, sample.transform(to_cpu))]
            torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12)
            if ours[0].numel() and "unpool" not in name:
                assert moving_strides(ours[0]) == moving_strides(theirs[0]), sample.summary()


@every_torch_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", [n for n in POOLINGS if not re.search("fractional|backward", n)])
def test_narrow_types_are_near_float64(device, name, dtype):
    """Fractional windows depend on the type of their samples, so those cannot be compared."""
    info = POOLINGS[name]
    need(device)
    torch.manual_seed(0)
    for _, sample in zip(range(12), draw_samples(info, device, torch.float32), strict=False):
        sample.input = sample.input.to(dtype)
        wanted = run(info, sample.transform(to_cpu), torch.float64)
        with replaced(device) as counts:
            ours = run(info, sample)
        assert counts.served
        wanted = [t.to(device, dtype if t.is_floating_point() else None) for t in wanted]
        torch.testing.assert_close(ours, wanted)


@every_torch_device
@pytest.mark.parametrize("name", REFUSING)
def test_error_inputs(device, name):
    info = POOLINGS[name]
    with replaced(device) as counts:
        cases = list(info.error_inputs_func(info, device))
        assert cases
        for case in cases:
            sample = case.sample_input
            with pytest.raises(case.error_type, match=case.error_regex or None):
                info(sample.input, *sample.args, **sample.kwargs)
    assert not counts.served


def test_every_resizing_and_padding_has_samples_and_none_has_error_inputs():
    """If a later PyTorch adds error inputs, they belong in `test_error_inputs`."""
    assert len(RESAMPLINGS) >= 13
    assert not [name for name, info in RESAMPLINGS.items() if info.error_inputs_func]


@every_torch_device
@pytest.mark.parametrize("name", RESAMPLINGS)
def test_resizing_and_padding_samples(device, name):
    info = RESAMPLINGS[name]
    samples = samples_of(info, device, torch.float64)
    wanted = [run(info, sample) for sample in samples]
    with replaced(device) as counts:
        for sample, theirs in zip(samples, wanted, strict=True):
            counts.launched.clear()
            ours = run(info, sample)
            assert len(set(counts.launched) - {"copy"}) == 2, sample.summary()
            torch.testing.assert_close(
                ours,
                theirs,
                rtol=1e-12,
                atol=1e-12,
                msg=lambda text, s=sample: f"{s.summary()}: {text}",
            )
            if ours[0].numel():
                strides = [list(map(moving_strides, each)) for each in (ours, theirs)]
                assert strides[0] == strides[1], sample.summary()


@every_torch_device
@pytest.mark.parametrize("name", LOSSES)
def test_loss_samples(device, name):
    info, reached = LOSSES[name], 0
    for sample in samples_of(info, device, torch.float64):
        wanted = run(info, sample)
        with replaced(device) as counts:
            torch.testing.assert_close(run(info, sample), wanted, equal_nan=True)
        per_pixel = sample.input.ndim > 2 and not sample.args[0].is_floating_point()
        assert bool(counts.served) == (per_pixel and sample.kwargs.get("reduction") != "none")
        reached += bool(counts.served)
    assert reached


@every_torch_device
@pytest.mark.parametrize("name", SCATTERS)
def test_scatter_samples(device, name):
    info, reached = SCATTERS[name], 0
    for sample in samples_of(info, device, torch.float64):
        # One gives a sparse gradient, and the other writes to its input.
        if sample.kwargs.get("sparse") or "max_norm" in sample.kwargs:
            continue
        wanted = run(info, sample)
        with replaced(device) as counts:
            ours = run(info, sample)
        torch.testing.assert_close(ours, wanted)
        assert list(map(moving_strides, ours)) == list(map(moving_strides, wanted))
        reached += bool(counts.served)
    assert reached


@every_torch_device
@pytest.mark.parametrize("name", ["index_add", "scatter_add"])
def test_scatter_error_inputs(device, name):
    info = SCATTERS[name]
    with replaced(device) as counts:
        for case in info.error_inputs_func(info, device):
            sample, error, message = case.sample_input, case.error_type, case.error_regex
            if "out of bounds" in message:  # bad data gets gridstride's own error
                error, message = IndexError, name
            with pytest.raises(error, match=message):
                info(sample.input, *sample.args, **sample.kwargs)
    assert not counts.served


def test_sampling_and_the_means_have_samples():
    assert len(DIFFERENTIATED) >= 7


def run_with_every_gradient(info, sample):
    result = info(sample.input, *sample.args, **sample.kwargs).to_dense()
    leaves = [x for x in (sample.input, *sample.args) if getattr(x, "requires_grad", False)]
    gradients = torch.autograd.grad(result.square().sum(), leaves)
    return result, *(gradient.to_dense() for gradient in gradients)


@every_torch_device
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_samples_with_every_gradient(device, name):
    info, reached = DIFFERENTIATED[name], 0
    # Some of the volumes have millions of elements, which would take most of a minute.
    samples = [s for s in samples_of(info, device, torch.float64) if s.input.numel() < 10**5]
    if name == "put":  # without accumulation it stays PyTorch's
        samples = [sample for sample in samples if sample.args[-1]]
    if name.startswith("sparse"):  # so do batches
        samples = [sample for sample in samples if sample.args[0].ndim == 2]
    wanted = [run_with_every_gradient(info, sample) for sample in samples]
    with replaced(device) as counts:
        for sample, theirs in zip(samples, wanted, strict=True):
            counts.launched.clear()
            ours = run_with_every_gradient(info, sample)
            torch.testing.assert_close(
                ours, theirs, msg=lambda text, s=sample: f"{s.summary()}: {text}"
            )
            assert moving_strides(ours[0]) == moving_strides(theirs[0]), sample.summary()
            reached += bool(counts.launched)
    assert reached == len(samples) > 0
