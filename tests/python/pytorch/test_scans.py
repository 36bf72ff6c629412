"""Long scans under `enable`, eager and compiled."""

import math
from functools import partial

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.utils import fresh_cache, run_and_get_code

from dropin import draw, replaced
from gridstride.torch._compile.scans import decompose
from gridstride.torch._scans import BLOCK, SCANS, in_blocks, scan_long_row
from kinds import assert_same

every_scan = pytest.mark.parametrize("name", SCANS)
LONG = 2**21 + 5


def terms(name, device, *shape, dtype=torch.float64):
    """A long product of these stays finite."""
    x = draw(device, *shape)
    return (x.mul(1e-3).exp() if name == "cumprod" else x).to(dtype)


@every_scan
@pytest.mark.parametrize(
    ("shape", "dim"), [((BLOCK + 1,), 0), ((3 * BLOCK,), 0), ((2, 3 * BLOCK - 1, 3), 1)]
)
def test_a_scan_in_blocks_is_the_scan(name, shape, dim):
    x = terms(name, "cpu", *shape)
    torch.testing.assert_close(in_blocks(SCANS[name], x, dim), getattr(torch, name)(x, dim))


@every_scan
@pytest.mark.parametrize("special", [0.0, math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("places", [slice(BLOCK + 7), slice(BLOCK - 1, BLOCK), slice(-1, None)])
def test_special_values_reach_only_what_follows_them(name, special, places):
    x = terms(name, "cpu", 3 * BLOCK + 2)
    x[places] = special
    wanted = getattr(torch, name)(x, 0)
    torch.testing.assert_close(in_blocks(SCANS[name], x, 0), wanted, equal_nan=True)


def test_only_one_long_row_of_floats_is_ours():
    x = terms("cumprod", "cpu", 2 * BLOCK, 2)
    for input, dim in (x, 0), (x[:BLOCK, 0], 0), (x[:, 0].long(), 0), (x[:, 0], 1), (x[0, 0], 0):
        assert scan_long_row("cumprod", input, dim) is NotImplemented
    column = x[:, :1]
    wanted = column.half().double().cumprod(0).half()
    torch.testing.assert_close(scan_long_row("cumprod", column, -2, dtype=torch.float16), wanted)


def test_a_row_of_complex_numbers_is_not_passed_over_in_silence():
    x = terms("cumprod", "cuda", 2 * BLOCK, 2, dtype=torch.complex64)
    with replaced("cuda") as counts:
        x.cumprod(0)
        assert not counts.unrepeatable
        x[:, 0].cumprod(0)
    assert counts.unrepeatable == {"cumprod": 1}


@pytest.mark.parametrize("name", ["cumprod", "logcumsumexp"])
def test_a_long_eager_scan_repeats_in_every_form(name):
    scan, x = getattr(torch, name), terms(name, "cuda", LONG, dtype=torch.float32)
    with replaced("cuda") as counts:
        first = scan(x, 0)
        forms = [lambda: scan(x, -1), lambda: scan(x, 0, out=x.new_empty(0))]
        forms += [lambda: x.clone().cumprod_(0)] if name == "cumprod" else []
        for form in forms * 3:
            assert_same(form(), first)
        short = x[: 2 * BLOCK].double().requires_grad_()
        (gradient,) = torch.autograd.grad(scan(short, 0).sum(), short)
    assert counts.served
    assert not counts.unrepeatable
    torch.testing.assert_close(first.cpu(), scan(x.double().cpu(), 0).float(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(gradient, torch.autograd.grad(scan(short, 0).sum(), short)[0])


def test_a_decomposed_scan_serves_all_long_sizes_with_one_graph():
    table = {
        getattr(torch.ops.aten, name).default: partial(decompose, ("cpu",), scan)
        for name, scan in SCANS.items()
    }
    graphs = []
    back_end = aot_autograd(
        fw_compiler=lambda graph, _: graphs.append(graph) or graph, decompositions=table
    )

    def scans(x):
        return x.cumsum(0), x.cumprod(0, dtype=torch.float32), x.T.logcumsumexp(-1)

    torch.compiler.reset()
    compiled = torch.compile(scans, backend=back_end, fullgraph=True, dynamic=True)
    for length in 9 * BLOCK + 3, 12 * BLOCK, 11 * BLOCK - 1:
        x = terms("cumprod", "cpu", length, 3)
        torch.testing.assert_close(compiled(x), scans(x))
    (graph,) = graphs
    assert sum(node.target in table for node in graph.graph.nodes) == 2 * len(table)


@pytest.mark.inductor
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_compiled_scans_repeat_and_never_look_back(is_dynamic):
    def scans(x):
        columns = x[:4000].view(-1, 2)  # short, yet Inductor would split them
        return *(getattr(torch, name)(x, 0) for name in SCANS), columns.cumsum(0)

    x = terms("cumprod", "cuda", LONG, dtype=torch.float32)
    torch.compiler.reset()
    with fresh_cache(), torch._inductor.config.patch(compile_threads=1):
        compiled = torch.compile(scans, fullgraph=True, dynamic=is_dynamic)
        with replaced("cuda") as counts:
            first, code = run_and_get_code(compiled, x)
            for _ in range(5):
                assert all(map(torch.equal, compiled(x), first))
    assert "associative_scan" in "".join(code)
    assert "lookback" not in "".join(code)
    assert not counts.served
    wanted = [y.float().cuda() for y in scans(x.double().cpu())]
    torch.testing.assert_close(list(first), wanted, rtol=1e-3, atol=1e-4)
