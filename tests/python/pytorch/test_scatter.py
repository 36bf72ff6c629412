"""PyTorch's scattered sums, with the replacement on."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import gridstride as gs
from dropin import channels_last, deterministic, draw, replaced, step
from gridstride.torch import _index_put, _scatter
from kinds import FLOATS, assert_same, every_torch_device, make, need
from rationals import exact, rounded, spread


def embedded(rows, terms, **options):
    weight = terms.new_zeros(4, terms.shape[1]).requires_grad_()
    return torch.autograd.grad(functional.embedding(rows, weight, **options), weight, terms)[0]


def gradient_of(select):
    def route(x, rows, terms):
        x = x.requires_grad_()
        return torch.autograd.grad(select(x, rows), x, terms)[0]

    return route


def wide(rows):
    return rows[:, None].expand(-1, 3)


def flat(rows):
    return 3 * rows[:, None] + torch.arange(3, device=rows.device)


# Each adds the rows of `terms` to those of `x`, which has the shape (4, 3).
ONTO_X = {
    "index_add": lambda x, rows, terms: x.index_add(0, rows, terms),
    "index_add_": lambda x, rows, terms: x.index_add_(0, rows.int(), -terms, alpha=-1),
    "index_add.out": lambda x, rows, terms: torch.index_add(x, 0, rows, terms, out=x.new_empty(0)),
    "scatter_add": lambda x, rows, terms: x.scatter_add(0, wide(rows), terms),
    "scatter_add_": lambda x, rows, terms: x.scatter_add_(-2, wide(rows).contiguous(), terms),
    "scatter_add.out": lambda x, rows, terms: torch.scatter_add(x, 0, wide(rows), terms, out=x),
    "scatter_reduce": lambda x, rows, terms: x.scatter_reduce(0, wide(rows), terms, "sum"),
    "index_put": lambda x, rows, terms: x.index_put((rows - 4,), terms, accumulate=True),
    "put": lambda x, rows, terms: x.put(flat(rows) - 12, terms, accumulate=True),
    "put_": lambda x, rows, terms: x.T.contiguous().T.put_(flat(rows), terms, accumulate=True),
    "_unsafe_index_put": lambda x, rows, terms: torch._unsafe_index_put(x, (rows,), terms, True),
}
# Each adds them to zeros.
ONTO_ZEROS = {
    "scatter_reduce_": lambda x, rows, terms: x.scatter_reduce_(
        0, wide(rows), terms, "sum", include_self=False
    ),
    "embedding": lambda x, rows, terms: embedded(rows, terms),
    "x[rows]": gradient_of(lambda x, rows: x[rows]),
    "x[rows, columns]": gradient_of(
        lambda x, rows: x[wide(rows), torch.arange(3, device=x.device)]
    ),
    "index_select": gradient_of(lambda x, rows: x.index_select(0, rows)),
    "take": gradient_of(lambda x, rows: x.take(flat(rows))),
    "gather": gradient_of(lambda x, rows: x.gather(0, wide(rows))),
}
ROUTES = ONTO_X | ONTO_ZEROS


@every_torch_device
@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
def test_every_route_is_exact(device, dtype):
    arrays = spread((4, 3), dtype, 1), np.arange(200) % 4, spread((200, 3), dtype, 2)
    sums = exact(arrays[2]).reshape(50, 4, 3).sum(0)
    for name, route in ROUTES.items():
        with replaced(device), deterministic():
            result = route(*(make(f"torch-{device}", values) for values in arrays))
        assert_same(result, rounded(sums + exact(arrays[0]) * (name in ONTO_X), dtype))


@every_torch_device
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_weighted_bincount_is_exact(device, dtype):
    bins, weights = np.arange(200) % 4, spread((200,), dtype, 1)
    with replaced(device) as counts, deterministic():
        result = torch.bincount(*(make(f"torch-{device}", values) for values in (bins, weights)))
        assert torch.bincount(result[:0].long(), result[:0], 2).tolist() == [0, 0]
    assert counts.launched == {"index_add": 1}
    result_type = dtype if dtype == np.float32 else np.dtype(np.float64)
    assert_same(result, rounded(exact(weights).reshape(50, 4).sum(0), result_type))


MEANS = "scatter_reduce", "scatter_reduce_", "index_reduce", "index_reduce_"


@every_torch_device
@pytest.mark.parametrize("name", MEANS)
@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize(
    ("dtype", "zeros", "ones"), [(torch.bfloat16, 256, 256), (torch.float16, 0, 70000)], ids=str
)
def test_a_mean_outlasts_the_sums_and_counts_of_its_type(
    device, name, has_gradient, dtype, zeros, ones
):
    need(device)
    terms = torch.tensor([0] * zeros + [1] * ones, dtype=dtype, device=device)
    old, index = terms.new_tensor([9, 7]), torch.zeros_like(terms, dtype=torch.int64)
    leaves = [x.requires_grad_(has_gradient) for x in (old, terms)]
    with replaced(device) as counts, deterministic():
        mean = getattr(old.clone(), name)(0, index, terms, "mean", include_self=False)
        assert (mean.dtype, mean.tolist()) == (dtype, [ones / len(terms), 7])
        if has_gradient:
            of_old, of_terms = torch.autograd.grad(mean, leaves, terms.new_tensor([1024, 3]))
            assert of_old.tolist() == [0, 3]
            assert_same(of_terms, torch.full_like(terms, 1024 / len(terms)))
    assert any(served.startswith(name) for served in counts.served), counts


@every_torch_device
@pytest.mark.parametrize("name", MEANS)
def test_a_mean_divides_an_exact_sum_and_rounds_integers_down(device, name):
    need(device)
    index = torch.zeros(3, dtype=torch.int64, device=device)
    with replaced(device), deterministic():
        for terms, wanted in ([1e30, 1, -1e30], [1.25, 7]), ([-4, -4, -1], [-2, 7]):
            terms = torch.tensor(terms, device=device)
            mean = getattr(terms.new_tensor([4, 7]), name)(0, index, terms, "mean")
            assert mean.tolist() == wanted


def test_no_route_waits_for_the_gpu():
    """A capture refuses any wait."""
    x, terms, rows = draw("cuda", 4, 3), draw("cuda", 200, 3), torch.arange(200, device="cuda") % 4

    def run():
        scaled = embedded(rows, terms, padding_idx=1, scale_grad_by_freq=True)
        means = (
            x.index_reduce(0, rows, terms, "mean"),
            x.scatter_reduce(0, wide(rows), terms, "mean"),
        )
        return [scaled, *means, *(route(x.clone(), rows, terms) for route in ROUTES.values())]

    graph = torch.cuda.CUDAGraph()
    with replaced("cuda"):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            run()
        with torch.cuda.graph(graph):
            results = run()
        rows.copy_(rows.flip(0))
        graph.replay()
        for ours, wanted in zip(results, run(), strict=True):
            assert_same(ours, wanted)


def test_an_expanded_index_is_never_written_out(monkeypatch):
    x, terms, rows = draw("cpu", 4, 3), draw("cpu", 200, 3), torch.arange(200) % 4
    sizes = []
    for module in _scatter, _index_put:

        def spy(operator, inputs, *rest, launch=module.launch):
            sizes.append(inputs[1].untyped_storage().nbytes())
            launch(operator, inputs, *rest)

        monkeypatch.setattr(module, "launch", spy)
    with replaced("cpu"):
        for name in "scatter_add", "scatter_reduce_", "index_put", "gather", "x[rows]":
            ROUTES[name](x.clone(), rows, terms)
    assert sizes == [rows.nbytes] * 6


ALL = slice(None)
ROWS, COLUMNS = torch.tensor([[1], [-2], [1]]), torch.tensor([3, -1, 0, 3], dtype=torch.int32)
MASK = torch.arange(12).reshape(3, 4) % 3 > 0
# For a tensor of shape (2, 3, 4, 5).
SUBSCRIPTS = {
    "inner": (ALL, ALL, ALL, COLUMNS),
    "adjacent": (ALL, ROWS, COLUMNS),
    "apart": (ALL, ROWS, ALL, COLUMNS),
    "every axis": (ROWS, ROWS, COLUMNS, COLUMNS),
    "expanded": (ROWS.expand(3, 2),),
    "expanded vector": (ALL, ROWS[1].expand(4)),
    "mask of one axis": (ALL, ALL, MASK[0]),
    "mask": (ALL, MASK),
    "mask and integers": (torch.tensor([-1]), MASK),
    "none": (ALL, COLUMNS[:0]),
}


@every_torch_device
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_index_put_matches_pytorch(device, name):
    # The indices stay on the CPU, which PyTorch allows.
    indices = [None if index is ALL else index for index in SUBSCRIPTS[name]]
    shape = torch.empty(2, 3, 4, 5)[SUBSCRIPTS[name]].shape

    def run(device):
        x = draw(device, 2, 3, 4, 5)
        return [
            torch.ops.aten.index_put(target, indices, values, True).cpu()
            for target in (x, channels_last(x))
            for values in (draw(device, *shape), draw(device, shape[-1]), draw("cpu"))
        ]

    wanted = run("cpu")
    with replaced(device) as counts:
        torch.testing.assert_close(run(device), wanted, check_stride=True)
    assert counts.served == {"_index_put_impl_": 6}


@every_torch_device
@pytest.mark.parametrize("indices", [(0, 4), (1, -5), (2, -4), (-3, 3), (2**62, 0)], ids=str)
def test_an_index_out_of_range_on_one_axis_cannot_reach_a_neighbour(device, indices):
    x = draw(device, 2, 4)

    def run():
        pairs = [torch.tensor([i, 1], device=device) for i in indices]
        x.index_put_(pairs, x.new_ones(2), True)
        gs.synchronize()

    wanted = x.clone()
    wanted[1, 1] += device == "cuda"  # a GPU goes on with the sound term
    axis = 0 if not -2 <= indices[0] < 2 else 1
    message = f"index_put: .* less than {x.shape[axis]}, .* axis {axis}, got {indices[axis]}"
    with replaced(device), pytest.raises(IndexError, match=f"index_add for {message}"):
        run()
    assert_same(x, wanted)


@every_torch_device
def test_index_put_adds_into_windows_that_overlap(device):
    base, first = draw(device, 4).zero_(), torch.tensor([0], device=device)
    with replaced(device):
        base.unfold(0, 2, 1).index_put_((first, first + 1), base.new_ones(1), accumulate=True)
        assert base.tolist() == [0, 1, 0, 0]
        rows = torch.tensor([1, 2, 1], device=device)
        base.unfold(0, 2, 1).index_put_((rows,), base.new_tensor([1, 10]), accumulate=True)
        assert base.tolist() == [0, 3, 21, 10]


@every_torch_device
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_few_points_in_a_cropped_view_touch_only_themselves(device, channels):
    image = draw(device, *channels, 300, 400)
    crop, wanted = image[..., 10:-10, 20:-20], image.clone()
    rows, columns = (torch.tensor(x, device=device) for x in ([0, 279, 0], [5, -1, 5]))
    wanted[..., 10, 25] += 2
    wanted[..., 289, 379] += 1
    indices = [None] * len(channels) + [rows, columns]
    with replaced(device), torch.profiler.profile(profile_memory=True) as profile:
        torch.ops.aten.index_put_(crop, indices, image.new_ones(()), True)
    assert_same(image, wanted)
    used = [max(e.cpu_memory_usage, e.device_memory_usage) for e in profile.events()]
    assert max(used) < crop.nbytes / 20


@every_torch_device
def test_put_stays_exact_for_values_in_the_gaps_of_its_input(device):
    need(device)
    x = torch.zeros(4, 6, device=device)
    x[:, 4] = torch.tensor([1e8, 1, -1e8, 1])
    with replaced(device) as counts:
        x[:, :3].put_(torch.full((4,), -8, device=device), x[:, 4], accumulate=True)
    assert not counts.unrepeatable
    assert x[:, :4].tolist() == [[0] * 4, [0, 2, 0, 0], [0] * 4, [0] * 4]


@every_torch_device
@pytest.mark.filterwarnings("error")
def test_nine_axes_are_exact_too(device):
    need(device)
    shape = 2, 1, 2, 1, 2, 1, 2, 1
    x, rows = (
        torch.zeros(1, *shape, device=device),
        torch.zeros(3, dtype=torch.int64, device=device),
    )
    terms = x.new_tensor([1e30, 1, -1e30]).view(3, *[1] * 8).expand(3, *shape)
    full = rows.view(3, *[1] * 8).expand_as(terms)
    with replaced(device):
        for result in (
            x.index_add(0, rows, terms),
            x.clone().scatter_add_(-9, full, terms),
            (x + 5).scatter_reduce(0, full, terms, "sum", include_self=False),
            x.index_put((rows,), terms, accumulate=True),
            x.flatten()[:1].index_put(
                (full[:, :1, :, :1, :, :1, :, :1],), terms[:, :1, :, :1, :, :1, :, :1], True
            ),
        ):
            assert_same(result, torch.ones_like(result))


@every_torch_device
@pytest.mark.parametrize("padding", [None, 0, -1])
@pytest.mark.parametrize("scaled", [False, True])
def test_embedding_options(device, padding, scaled):
    weight = draw(device, 5, 3)
    words = torch.tensor([[4, 0, 4], [2, 4, 0]], device=device).T

    def embed(weight):
        return functional.embedding(words, weight, padding, scale_grad_by_freq=scaled)

    wanted = step(embed, weight)
    with replaced(device) as counts:
        torch.testing.assert_close(step(embed, weight), wanted)
    assert counts.served


@every_torch_device
def test_a_scaled_embedding_gradient_survives_a_sum_that_float16_cannot_hold(device):
    terms = make(f"torch-{device}", np.full((8, 1), 6e4, np.float16))
    with replaced(device):
        result = embedded(terms.new_zeros(8, dtype=torch.int64), terms, scale_grad_by_freq=True)
    assert result.flatten().tolist() == [6e4, 0, 0, 0]


@every_torch_device
def test_the_rest_stays_with_pytorch(device):
    with replaced(device) as counts:
        x, rows = torch.zeros(2, device=device), torch.tensor([1, 1], device=device)
        x[rows] = 3
        assert x.scatter_reduce(0, rows, x + 1, "amax").tolist() == [0, 4]
        small = x.to(torch.uint8)
        assert small.index_add(0, rows, small).tolist() == [0, 6]
        assert counts.reasons["index_add"] == "gridstride does not serve torch.uint8"
        assert small.index_put((rows,), small, accumulate=True).tolist() == [0, 6]
        with pytest.raises(IndexError, match="Dimension out of range"):
            x.index_add(1, rows, x)
        with pytest.raises(IndexError, match="shape of the mask"):
            x.index_put_((x[:1] > 0,), x[0].clone(), accumulate=True)
        for index in rows, rows[None]:
            with pytest.raises(RuntimeError, match="shape mismatch"):
                x.cpu().index_put_((index.cpu(),), torch.ones(3), accumulate=True)
    assert not counts.served
    assert {"_index_put_impl_", "index_add", "scatter_reduce.two"} <= set(counts.handed_back)
    assert counts.handed_back["index_add"] == 2


@pytest.mark.filterwarnings("ignore")
def test_transforms_and_higher_derivatives_keep_working():
    x, rows = draw("cpu", 4, 3).requires_grad_(), torch.tensor([1, 1, 3, 0])

    def function(x):
        y = x.index_add(0, rows, x[rows].sin()).index_put((rows,), x, accumulate=True)
        return y.scatter_reduce(0, wide(rows), functional.embedding(rows, y), "sum")

    def transformed():
        with torch.inference_mode():
            plain = function(x.detach())
        return plain, torch.func.jacrev(function)(x), torch.func.jacfwd(function)(x)

    wanted = transformed()
    with replaced("cpu"):
        torch.testing.assert_close(transformed(), wanted)
        assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
