"""Under `enable`, a compiled gather that feeds a scattered sum becomes `sparse_matmul`.

Most tests run Inductor's passes and its partitioner, and then interpret the graphs. Under the mark
`inductor` they generate code too.
"""

from functools import partial

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.utils import counters
from torch._inductor.compile_fx import compile_fx
from torch._inductor.utils import fresh_cache
from torch.utils.checkpoint import checkpoint

import gridstride.torch as gt
from dropin import draw, moving_strides, replaced
from gridstride._frameworks.torch.counts import count_calls
from kinds import assert_same, every_torch_device, need

SOURCES, TARGETS, EDGES, WIDTH = 7, 5, 23, 6


@pytest.fixture(autouse=True)
def _cold_caches():
    torch.compiler.reset()
    counters.clear()
    with fresh_cache(), torch._inductor.config.patch(compile_threads=1):
        yield


def interpreted(function, **options):
    def back_end(module, inputs):
        with torch._functorch.config.patch(enable_autograd_cache=False):
            return compile_fx(module, inputs, lambda graph, *_, **__: make_boxed_func(graph))

    return torch.compile(function, backend=back_end, fullgraph=True, **options)


def generated(function, **options):
    return torch.compile(function, fullgraph=True, **options)


each_back_end = pytest.mark.parametrize(
    ("build", "device"),
    [
        (interpreted, "cpu"),
        pytest.param(generated, "cpu", marks=pytest.mark.inductor),
        pytest.param(generated, "cuda", marks=pytest.mark.inductor),
    ],
)


def graph(device="cpu", dtype=torch.float64, sizes=(SOURCES, TARGETS, EDGES, WIDTH)):
    """Features of the sources and of the targets, and each edge's weight, source and target."""
    need(device)
    sources, targets, edges, width = sizes
    generator = torch.Generator().manual_seed(0)
    ends = [torch.randint(n, (edges,), generator=generator).to(device) for n in (sources, targets)]
    shapes = (sources, width), (targets, width), (edges,)
    return *(draw(device, *s, dtype=dtype, seed=n) for n, s in enumerate(shapes)), *ends


def spread(index, like, dim=0):
    """As PyTorch Geometric's `broadcast`."""
    return index.view([-1 if axis == dim else 1 for axis in range(like.ndim)]).expand_as(like)


def add_rows(base, index, terms, dim=0):
    return base.scatter_add(dim, spread(index, terms, dim), terms)


def zeros(like):
    return like.new_zeros(like.shape)


def batched(x):
    return x.unflatten(1, (2, -1)).transpose(0, 1)


def convolution(x, y, w, i, j):
    return add_rows(zeros(y), j, w.view(-1, 1) * x.index_select(0, i))


def unweighted(x, y, _, i, j):
    return add_rows(zeros(y), j, x.index_select(0, i))


PRODUCTS = {
    "scatter_add": unweighted,
    "weights": convolution,
    "index_add into a tensor": lambda x, y, w, i, j: y.index_add(0, j, x[i], alpha=-0.5),
    "negative indices": lambda x, y, w, i, j: y.index_put((j - len(y),), x[i - 3], True),
    "int32": lambda x, y, w, i, j: torch.zeros_like(y).index_add_(0, j.int(), x[i]),
    "gather and repeat": lambda x, y, w, i, j: y.scatter_reduce(
        0, j[:, None].repeat(1, WIDTH), x.gather(0, i[:, None].expand(-1, WIDTH)), "sum"
    ),
    "several factors": lambda x, y, w, i, j: y.index_add(
        0, j, -(x[i] * (i > 1)[:, None]) / w.exp()[:, None].expand(-1, WIDTH) * w[0]
    ),
    "columns": lambda x, y, w, i, j: y.T.index_add(1, j, w * x.T[:, i]),
    "a transposed tensor": lambda x, y, w, i, j: y.T.contiguous().T.index_put((j,), x[i], True),
    "a batch": lambda x, y, w, i, j: add_rows(zeros(batched(y)), j, batched(x)[:, i], 1),
    "rows of two axes": lambda x, y, w, i, j: y.view(-1, 2, 3).index_add(
        0, j, x.view(-1, 2, 3)[i] * w[:, None, None]
    ),
    "checkpoint": partial(checkpoint, convolution, use_reentrant=False),
}
# In these the messages vary along a row in their own way, or are not whole rows.
NEAR_MISSES = {
    "a weight for each column": lambda x, y, w, i, j: y.index_add(0, j, x[i] * w[:WIDTH]),
    "a divisor": lambda x, y, w, i, j: y.index_add(0, j, w[:, None] / x[i]),
    "an index for each element": lambda x, y, w, i, j: y.scatter_add(
        0, (j[:, None] + i[:WIDTH]) % TARGETS, x[i]
    ),
    "part of each row": lambda x, y, w, i, j: y.scatter_add(0, j[:, None].expand(-1, 2), x[i]),
    "some of the edges": lambda x, y, w, i, j: y.scatter_add(0, spread(j[:9], x[i[:9]]), x[i]),
    "a broadcast column": lambda x, y, w, i, j: y.index_put((j,), x[:, :1][i], True),
    "another axis": lambda x, y, w, i, j: y.index_add(0, j[:SOURCES], x[:, j[:WIDTH]]),
    "a mean": lambda x, y, w, i, j: y.scatter_reduce(0, spread(j, x[i]), x[i], "mean"),
    "a sum without the tensor": lambda x, y, w, i, j: y.scatter_reduce(
        0, spread(j, x[i]), x[i], "sum", include_self=False
    ),
    "an assignment": lambda x, y, w, i, j: y.index_put((j[:1],), x[i[:1]]),
    "integers": lambda x, y, w, i, j: y.long().index_add(0, j, (9 * x).long()[i]),
    "a cast to integers": lambda x, y, w, i, j: y.index_add(0, j, (9 * x)[i].long().double()),
    # These are products, but no better as such.
    "single values": lambda x, y, w, i, j: y[:, :1].index_add(0, j, x[:, :1][i]),
    "a few rows": lambda x, y, w, i, j: y.index_add(0, j[:2], x[i[:2]]),
}


def train(function, *inputs):
    """The result, and the gradient of each float input."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    result, leaves = function(*inputs), [x for x in inputs if x.requires_grad]
    gradient = result.detach().cos()
    return result, *torch.autograd.grad(result, leaves, gradient, materialize_grads=True)


def saved_sizes(function, *inputs):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        train(function, *inputs)
    return sizes


@each_back_end
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_spelling_is_a_product_in_both_passes(build, device, name):
    wanted = train(PRODUCTS[name], *graph(device))
    with replaced(device) as counts:
        ours = train(build(PRODUCTS[name]), *graph(device))
    assert counts.launched == {"sparse_matmul": 2}
    torch.testing.assert_close(ours, wanted)
    assert moving_strides(ours[0]) == moving_strides(wanted[0])


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_only_resembles_a_product_is_left_alone(name):
    with replaced("cpu") as counts:
        ours = interpreted(NEAR_MISSES[name])(*graph())
    assert "sparse_matmul" not in counts.launched
    torch.testing.assert_close(ours, NEAR_MISSES[name](*graph()))


def test_messages_are_not_saved_for_the_gradient_of_the_weights():
    def layers(x, y, w, i, j):
        return convolution(convolution(x, y, w, i, j).relu(), x, w.sigmoid(), j, i)

    assert max(saved_sizes(layers, *graph())) == EDGES * WIDTH
    with replaced("cpu") as counts:
        assert max(saved_sizes(interpreted(layers), *graph())) <= SOURCES * WIDTH
    assert counts.launched == {"sparse_matmul": 4}


def test_messages_may_have_other_users():
    def model(x, y, w, i, j):
        messages = x[i] * w[:, None]
        return torch.cat([y.index_add(0, j, messages), messages.sin()])

    with replaced("cpu") as counts:
        ours = train(interpreted(model), *graph())
    torch.testing.assert_close(ours, train(model, *graph()))
    assert counts.launched["sparse_matmul"] == 1


@each_back_end
def test_a_sum_may_go_into_the_tensor_that_it_reads(build, device):
    def model(x, i, j):
        x.index_add_(0, j, x[i])

    x, _, _, i, j = graph(device)
    wanted = x.index_add(0, j, x[i])
    with replaced(device) as counts:
        build(model)(x, i, j)
    torch.testing.assert_close(x, wanted)
    assert counts.launched == {"sparse_matmul": 1}


@each_back_end
def test_16_bit_features_keep_their_type_and_lose_no_precision(build, device):
    def model(x, y, w, i, j):
        wide = y.float().index_add(0, j, x[i] * w[:, None].float())
        narrow = zeros(y).bfloat16().index_add(0, j, x.bfloat16()[i])
        return wide, narrow, add_rows(zeros(y), j, (x * 2**-10)[i] * 2.0**17)

    x, y, w, i, j = graph(device, torch.float16)
    with replaced(device) as counts:
        wide, narrow, scaled = build(model)(x, y, w, i, j)
    assert counts.launched == {"sparse_matmul": 3}

    def exact(terms):
        return zeros(y).double().index_add(0, j, terms)

    torch.testing.assert_close(wide, (y + exact(x.double()[i] * w[:, None])).float())
    assert_same(narrow, exact(x.bfloat16().double()[i]).bfloat16())
    torch.testing.assert_close(scaled, exact(x.double()[i] * 2**7).half(), rtol=2e-3, atol=0.05)


@pytest.mark.parametrize(
    ("name", "position", "bad"),
    [
        ("scatter_add", 4, -1),
        ("scatter_add", 4, TARGETS),
        ("scatter_add", 3, SOURCES),
        ("index_add into a tensor", 3, -SOURCES - 1),
    ],
)
def test_a_bad_index_is_reported_as_it_was_given(name, position, bad):
    inputs = graph()
    inputs[position][3] = bad
    with replaced("cpu"), pytest.raises(IndexError, match=f"sparse_matmul: .* got {bad}$"):
        interpreted(PRODUCTS[name])(*inputs)


@each_back_end
def test_one_graph_serves_all_sizes(build, device):
    def model(x, y, w, i, j):
        return batched(y).index_add(1, j, batched(x)[:, i - 1] * w[:, None] / len(i))

    compiled = build(model, dynamic=True)
    for sizes in (7, 5, 23, 6), (9, 12, 40, 10):
        inputs = graph(device, sizes=sizes)
        wanted = train(model, *inputs)
        with replaced(device) as counts:
            torch.testing.assert_close(train(compiled, *inputs), wanted)
        assert counts.launched == {"sparse_matmul": 2}
    assert counters["stats"]["unique_graphs"] == 1


@each_back_end
def test_the_data_may_decide_the_number_of_edges(build, device):
    def model(x, y, w, i, j):
        kept = (i != j).nonzero()[:, 0]
        return convolution(x, y, w.detach()[kept], i[kept], j[kept])

    wanted = train(model, *graph(device))
    with replaced(device) as counts:
        torch.testing.assert_close(train(build(model), *graph(device)), wanted)
    assert counts.launched == {"sparse_matmul": 2}


@pytest.mark.inductor
@every_torch_device
def test_products_follow_the_switch_in_cold_and_warm_caches(device):
    def launched():
        with count_calls() as counts:
            torch.testing.assert_close(train(compiled, *inputs), wanted)
        return counts.launched

    inputs, compiled = graph(device), generated(unweighted)
    wanted = train(unweighted, *inputs)
    for is_warm in (False, True):
        torch.compiler.reset()
        counters.clear()
        with gt.enabled(device):
            assert launched() == {"sparse_matmul": 2}
        assert not launched()
        assert counters["aot_autograd"]["autograd_cache_hit"] == 2 * is_warm, counters
