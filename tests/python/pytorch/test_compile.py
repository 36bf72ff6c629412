"""`enable` under `torch.compile`, as far as that shows without generating code."""

import importlib

import pytest
import torch
import torchvision
from torch.nn import functional

import gridstride.torch as gt
from dropin import channels_last, deterministic, draw, replaced, run_python, step
from gridstride._frameworks.torch import private
from gridstride._frameworks.torch.counts import count_calls
from kinds import assert_same, every_torch_device


def resize(x):
    return functional.interpolate(x, scale_factor=1.5, mode="bilinear")


def compile_anew(function, fullgraph=True):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=fullgraph, backend="aot_eager")


@every_torch_device
def test_a_compiled_function_follows_the_switch(device):
    x, compiled = draw(device, 1, 2, 4, 6), compile_anew(resize)
    with replaced(device):  # the first switch of a process drops every graph
        torch._dynamo.utils.counters.clear()
    for _ in range(2):
        with count_calls() as counts, deterministic():
            step(compiled, x)
        assert not counts.launched
        with replaced(device) as counts, deterministic():
            ours = step(compiled, x)
            assert counts.launched == {"interpolate": 1, "interpolate_backward": 1}
            for result, wanted in zip(ours, step(resize, x), strict=True):
                assert_same(result, wanted)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 4, 5), (2, 3, 1, 1), (2, 3, 2, 3, 4)])
def test_the_graphs_resizing_keeps_its_promises(shape):
    x, rank = channels_last(draw("cpu", *shape)), len(shape) - 2
    arguments = x.requires_grad_(), [6] * rank, False, f"upsample_nearest{rank}d", None, []
    checks = "test_schema", "test_faketensor", "test_autograd_registration"
    with replaced("cpu"):
        torch.library.opcheck(torch.ops.gridstride_compile.resize, arguments, test_utils=checks)
        assert torch.autograd.gradgradcheck(
            torch.ops.gridstride_compile.resize, arguments, fast_mode=True
        )


def test_the_routes_of_deterministic_mode_on_a_gpu_lead_to_our_kernels(monkeypatch):
    """The functions are those that PyTorch and torchvision turn to there."""
    decompositions = private.decompositions()
    boxes = torch.tensor([[0.0, 1, 1, 3, 3]], dtype=torch.float64)
    monkeypatch.setattr(importlib.import_module("torchvision.ops.roi_align"), "_has_ops", bool)

    def model(x):
        x = decompositions._upsample_linear_vec(x, [5, 6], False, None)
        return torchvision.ops.roi_align(decompositions._replication_pad(x, (1, 1, 1, 1)), boxes, 2)

    with replaced("cpu") as counts:
        # With PyTorch 2.11, torchvision's own test for this route breaks the graph.
        step(compile_anew(model, fullgraph=False), draw("cpu", 1, 2, 4, 4))
    passes = {"interpolate", "pad", "roi_align"}
    assert set(counts.launched) == passes | {f"{name}_backward" for name in passes}


def test_an_exported_program_holds_only_pytorchs_operators():
    with replaced("cpu"):
        module = torch.nn.Upsample(scale_factor=2, mode="bilinear")
        program = torch.export.export(module, (draw("cpu", 1, 2, 3, 3),)).run_decompositions()
    targets = [str(node.target) for node in program.graph.nodes if node.op == "call_function"]
    assert targets
    assert all(target.startswith("aten.") for target in targets)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_missing_private_name_gives_a_warning_and_leaves_the_rest_working(monkeypatch):
    importlib.import_module(private.INDUCTOR)
    for name in private.COMPILER_NAMES:
        private.compiler_name(name)
    lower = private.compiler_name("lower_index_put")
    with gt.enabled("cpu"):
        assert private.compiler_name("lower_index_put") is not lower
    monkeypatch.setitem(private.COMPILER_NAMES, "lowerings", "torch._inductor.lowering:gone")
    with pytest.warns(RuntimeWarning, match=r"lowering\.gone"), replaced("cpu") as counts:  # noqa: PT031
        assert private.compiler_name("lower_index_put") is lower
        resize(draw("cpu", 1, 2, 4, 4))
    assert counts.launched == {"interpolate": 1}


@pytest.mark.parametrize(
    ("missing", "hooks"),
    [
        ("is_known", {"lower_index_put"}),
        ("lowerings", {"rewrite_joint_graph"}),
        ("describe_graph", set()),  # or their code would be cached as PyTorch's own
    ],
)
def test_a_missing_name_costs_only_the_hooks_that_need_it(monkeypatch, missing, hooks):
    importlib.import_module(private.INDUCTOR)
    originals = {x: private.compiler_name(x) for x in ("lower_index_put", "rewrite_joint_graph")}
    monkeypatch.setitem(private.COMPILER_NAMES, missing, "torch:gone")
    with pytest.warns(RuntimeWarning, match=r"torch\.gone"), gt.enabled("cpu"):
        changed = {x for x in originals if private.compiler_name(x) is not originals[x]}
    assert changed == hooks


@pytest.mark.inductor
@pytest.mark.parametrize("compiles_first", [False, True])
def test_in_a_new_process(compiles_first):
    """`enable` loads no compiler, and reaches one that loads later or has already compiled."""
    script = f"""if True:
        import sys, torch, gridstride.torch
        from gridstride._frameworks.torch.counts import count_calls
        x = torch.ones(1, 4, 4)
        def pool(x):
            return torch.nn.functional.adaptive_avg_pool2d(x, 2)
        if {compiles_first}:
            torch.compile(pool)(x)
        gridstride.torch.enable("cpu")
        assert {compiles_first} or not {{"torch._dynamo", "torch._inductor"}} & set(sys.modules)
        with count_calls() as counts:
            torch.compile(pool)(x)
        assert counts.launched == {{"avg_pool": 1}}, counts
    """
    run_python("-W", "error::RuntimeWarning", "-c", script)
