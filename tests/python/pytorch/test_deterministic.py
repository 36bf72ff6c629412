"""`make_deterministic`, `is_enabled`, strict mode, `revert` and export to ONNX."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gridstride.torch as gt
from dropin import deterministic, draw, replaced
from gridstride._frameworks.torch.counts import count_calls
from kinds import every_torch_device, need


def switches():
    return {
        "enabled": gt.is_enabled("cuda" if torch.cuda.is_available() else "cpu"),
        "algorithms": torch.are_deterministic_algorithms_enabled(),
        "warn_only": torch.is_deterministic_algorithms_warn_only_enabled(),
        "fill": torch.utils.deterministic.fill_uninitialized_memory,
        "cudnn": torch.backends.cudnn.deterministic,
        "benchmark": torch.backends.cudnn.benchmark,
    }


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("flag", [False, True])
def test_one_line_sets_every_switch(flag, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    gt.make_deterministic(
        **({"warn_only": True, "fill_uninitialized_memory": True} if flag else {})
    )
    on = {"enabled": True, "algorithms": True, "cudnn": True, "benchmark": False}
    assert switches() == on | {"warn_only": flag, "fill": flag}
    assert torch._inductor.config.deterministic


def test_only_a_seed_touches_the_generators():
    def numbers(seed):
        gt.make_deterministic(seed)
        return np.array([random.random(), np.random.rand(), torch.rand(()).item()])  # noqa: NPY002

    first = numbers(7)
    assert (numbers(None) != first).all()
    assert (numbers(2**64 - 1) != first).all()
    assert (numbers(np.int32(7)) == first).all()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"seed": 1.5}, TypeError),
        ({"seed": True}, TypeError),
        ({"seed": -1}, ValueError),
        ({"seed": 2**64}, ValueError),
        ({"devices": "tpu"}, ValueError),
        ({"strict": "no"}, TypeError),
        ({"warn_only": 1}, TypeError),
    ],
)
def test_a_bad_argument_changes_nothing(options, error):
    before = switches(), random.getstate()
    with pytest.raises(error, match=next(iter(options))):
        gt.make_deterministic(**{"seed": 1} | options)
    assert (switches(), random.getstate()) == before


def test_is_enabled():
    with gt.enabled("cpu"):
        assert gt.is_enabled(torch.device("cpu"))
        assert not gt.is_enabled()
        assert not gt.is_enabled("cuda:1")
    assert not gt.is_enabled("cpu")
    with pytest.raises(ValueError, match="name of a device"):
        gt.is_enabled("gpu")
    with pytest.raises(TypeError, match="expected a device"):
        gt.is_enabled(None)


@every_torch_device
def test_strict_mode_raises_before_an_unrepeatable_kernel_writes(device):
    need(device)
    total = torch.zeros(2, dtype=torch.complex64, device=device)
    index, terms = torch.tensor([0, 0], device=device), torch.ones_like(total)
    with gt.enabled(device, strict=True):
        with gt.enabled(device), count_calls() as counts:
            total.index_add(0, index, terms)
        assert counts.unrepeatable == {"index_add": 1}
        for call in (
            lambda: total.index_add_(0, index, terms),
            lambda: total.index_put_((index,), terms, accumulate=True),
            lambda: total.real.scatter_reduce_(0, index, terms.real, "prod"),
        ):
            with pytest.raises(RuntimeError, match=r"strict mode.* (index|_index|scatter)_.*serve"):
                call()
        assert not total.any()
        with deterministic():  # PyTorch then sorts the terms
            assert total.index_add(0, index, terms)[0] == 2
    assert total.index_add(0, index, terms)[0] == 2


@every_torch_device
@pytest.mark.filterwarnings("ignore:.*beta")
def test_strict_mode_allows_what_repeats_anyway(device):
    x, index = draw(device, 1, 2, 4, 4).requires_grad_(), torch.tensor([0, 0], device=device)
    with gt.enabled(device, strict=True), count_calls() as counts:
        y = x.clone()
        y[:, index] = x
        y = y.index_select(1, index).scatter_reduce(1, index.view(1, 2, 1, 1), x, "amax")
        y = functional.pad(y.to(torch.complex64), (1, 1, 1, 1), "reflect").detach().real + x.sum()
        target = torch.zeros_like(y[:, 0], dtype=torch.int64)
        functional.cross_entropy(y, target, reduction="none").sum().backward()
        index.to(torch.uint8).index_add(0, index, index.to(torch.uint8)).bincount()
        functional.adaptive_avg_pool2d(x, 2)
    wanted = {"_index_put_impl_", "scatter_reduce.two", "index_add", "bincount", "reflection_pad2d"}
    assert wanted <= set(counts.handed_back)
    assert not counts.unrepeatable


def pools():
    return nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)).eval()


def test_revert_gives_back_the_original():
    original, x = pools(), draw("cpu", 1, 2, 8, 8)
    model = gt.convert(copy.deepcopy(original))
    assert repr(model).count("gridstride.") == 3
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager")
    compiled(x)
    assert gt.revert(gt.revert(model)) is model
    assert repr(model) == repr(original)
    assert [vars(module) for module in model] == [vars(module) for module in original]
    assert b"gridstride" not in pickle.dumps(model)
    with count_calls() as counts:
        assert torch.equal(compiled(x), original(x))
    assert not counts.launched
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module"):
        gt.revert(None)


def test_a_module_that_was_built_converted_can_be_reverted():
    kind = type(gt.convert(nn.AvgPool2d(2)))
    assert type(gt.revert(kind(2))) is nn.AvgPool2d


def test_an_audit_counts_the_calls_of_converted_modules():
    with gt.audit() as report:
        gt.convert(nn.AvgPool2d(2))(torch.ones(1, 2, 2))
    assert report.launched == {"avg_pool": 1}
    assert "avg_pool(1)" in str(report)


def test_strict_mode_refuses_put_even_without_accumulation():
    with gt.enabled("cpu", strict=True), pytest.raises(RuntimeError, match="call of put_"):
        torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_is_the_originals(dynamo):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    if not dynamo and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has only the new exporter")

    def nodes(model):
        x, file = torch.ones(1, 2, 8, 8), io.BytesIO()
        program = torch.onnx.export(model, (x,), None if dynamo else file, dynamo=dynamo)
        proto = program.model_proto if dynamo else onnx.load_from_string(file.getvalue())
        return [(node.op_type, list(node.attribute)) for node in proto.graph.node]

    model = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), pools())
    wanted = nodes(model)
    assert {"MaxPool", "AveragePool"} <= {kind for kind, _ in wanted}
    assert nodes(gt.convert(model)) == wanted
    with replaced("cpu"):
        assert nodes(model) == wanted
