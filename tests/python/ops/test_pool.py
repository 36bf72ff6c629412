"""Pooling's results, against eager PyTorch and known values."""

import inspect
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import gridstride as gs
from kinds import (
    DTYPES,
    FLOATS,
    assert_same,
    every_kind,
    every_torch_device,
    make,
    need,
    random,
    read,
)
from poolings import (
    MAX_FAMILIES,
    MEAN_FAMILIES,
    assert_near,
    contested,
    has_layout,
    place,
    poolings,
    seeds,
    wide,
)

kinds_with_strides = pytest.mark.parametrize(
    "kind", ["numpy", "torch-cpu", "torch-cuda", "cupy-cuda"]
)


@every_kind
@given(pooling=poolings(MAX_FAMILIES), dtype=st.sampled_from(DTYPES), seed=seeds)
def test_maxima_and_indices_equal_pytorchs(kind, pooling, dtype, seed):
    values = contested(pooling.shape, dtype, seed)
    x = pooling.place(kind, values)
    wanted, wanted_indices = pooling.maxima(values)
    maxima, indices = pooling.ours(kind, x, return_indices=True)
    assert type(maxima) is type(indices) is type(x)
    assert str(maxima.device) == str(x.device)
    assert_same(maxima, wanted)
    assert_same(indices, wanted_indices)
    assert_same(pooling.ours(kind, x), wanted)


@every_kind
@given(pooling=poolings(MEAN_FAMILIES), dtype=st.sampled_from(FLOATS), seed=seeds)
def test_means_are_near_float64(kind, pooling, dtype, seed):
    values = random(pooling.shape, dtype, seed)
    means = pooling.ours(kind, pooling.place(kind, values))
    assert_near(means, lambda terms: pooling.pytorch(wide(terms)).numpy(), values)


@every_kind
@given(pooling=poolings(["max"]), dtype=st.sampled_from(DTYPES), seed=seeds)
def test_unpooling_keeps_the_last_value_of_each_index(kind, pooling, dtype, seed):
    """The pooling lends only its shape and its strides."""
    rank, stride = pooling.rank, pooling.options["stride"]
    values = contested(pooling.shape, dtype, seed)
    plane = [(size - 1) * step + 2 for size, step in zip(values.shape[-rank:], stride, strict=True)]
    indices = np.random.default_rng(seed).integers(0, math.prod(plane), values.shape)
    planes = math.prod(values.shape[:-rank])
    wanted = np.zeros((planes, math.prod(plane)), dtype)
    for row, at, source in zip(
        wanted, indices.reshape(planes, -1), values.reshape(planes, -1), strict=True
    ):
        last = {index: position for position, index in enumerate(at.tolist())}
        row[list(last)] = source[list(last.values())]
    unpool = getattr(gs, f"max_unpool{rank}d")
    result = unpool(pooling.place(kind, values), make(kind, indices), 2, stride)
    assert_same(result, wanted.reshape(*values.shape[:-rank], *plane))


@pytest.mark.parametrize("output_size", [None, (8, 9), [2, 3, 8, 9], torch.Size([2, 3, 6, 10])])
def test_unpooled_sizes_are_pytorchs(output_size):
    x = torch.from_numpy(random((2, 3, 6, 9), np.float32))
    arguments = (*gs.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), 3, 2, 1)
    wanted = functional.max_unpool2d(*arguments, output_size)
    assert_same(gs.max_unpool2d(*arguments, output_size), wanted)


@pytest.mark.parametrize("name", [name for name in gs.__all__ if "pool" in name])
def test_signatures_are_pytorchs(name):
    size = "kernel_size, stride=None, padding=0"
    wanted = {
        "max_pool": f"input, {size}, dilation=1, ceil_mode=False, return_indices=False",
        "avg_pool": f"input, {size}, ceil_mode=False, count_include_pad=True"
        + ("" if name.endswith("1d") else ", divisor_override=None"),
        "adaptive_max_pool": "input, output_size, return_indices=False",
        "adaptive_avg_pool": "input, output_size",
        "max_unpool": f"input, indices, {size}, output_size=None",
        "fractional_max_pool": "input, kernel_size, output_size=None, output_ratio=None, "
        "return_indices=False, random_samples=None, seed=None",
    }[name[:-2]]
    parameters = inspect.signature(getattr(gs, name)).parameters.values()
    assert ", ".join(str(item.replace(annotation=item.empty)) for item in parameters) == wanted


@pytest.mark.parametrize(
    "size",
    [(2, 2), [2, 2], [2], np.int8(2), np.array([2, 2]), (np.uint64(2), 2), torch.Size([2, 2])],
)
def test_sizes_in_any_form(size):
    x = random((3, 7, 9), np.float32)
    assert_same(gs.max_pool2d(x, size, [], dilation=size), gs.max_pool2d(x, 2, 2, 0, 2))
    assert_same(gs.adaptive_avg_pool2d(x, size), gs.adaptive_avg_pool2d(x, 2))
    assert gs.fractional_max_pool2d(x, size, size).shape == (3, 2, 2)


def test_none_keeps_an_axis_and_ratios_round_down():
    x = np.ones((1, 4, 100, 100), np.float32)
    assert gs.adaptive_max_pool3d(x, (None, 3, None)).shape == (1, 4, 3, 100)
    assert gs.adaptive_avg_pool2d(x, None).shape == x.shape
    assert gs.fractional_max_pool2d(x, 2, output_ratio=(0.29, np.float32(0.5))).shape[2:] == (
        28,
        50,
    )


@kinds_with_strides
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("batch", [(), (1,), (2,)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_results_keep_the_layout(kind, rank, batch, channels_last):
    x = place(kind, random((*batch, 3, *[6] * rank), np.float32), rank, channels_last)

    def call(name, *arguments, **options):
        return getattr(gs, f"{name}{rank}d")(*arguments, **options)

    pooled = call("max_pool", x, 2, return_indices=True)
    results = [*pooled, call("max_unpool", *pooled, 2), call("avg_pool", x[..., ::2], 2, 1)]
    results += [call("adaptive_avg_pool", x, 4), call("adaptive_max_pool", x, 4)]
    results += [call("fractional_max_pool", x, 2, 4)] if rank > 1 else []
    assert [has_layout(result, rank, channels_last) for result in results] == [True] * len(results)


VIEWS = {
    "transposed": lambda x: x.swapaxes(2, 3),
    "batch innermost": lambda x: x.swapaxes(0, 3),
    "sliced": lambda x: x[1:, ::2, 1:, ::2],
    "reversed": lambda x: x[::-1, :, ::-1, ::-1],
    "broadcast": lambda x: (torch if torch.is_tensor(x) else np).broadcast_to(
        x[:, :1, :1], x.shape
    ),
}


@kinds_with_strides
@pytest.mark.parametrize("name", VIEWS)
def test_views_equal_clean_arrays(kind, name):
    if name == "reversed" and kind.startswith("torch"):
        return  # PyTorch has no such view
    values = random((6, 5, 11, 14), np.float32)
    held, clean = VIEWS[name](make(kind, values)), VIEWS[name](values).copy()
    for pool in (
        lambda x: gs.max_pool2d(x, 3, 2, 1, return_indices=True)[1],
        lambda x: gs.avg_pool2d(x, 3, 1, 1),
        lambda x: gs.adaptive_avg_pool2d(x, (2, 3)),
        lambda x: gs.fractional_max_pool2d(x, 2, (7, 4), seed=5),
    ):
        assert_same(pool(held), pool(clean))


@every_kind
def test_empty_results(kind):
    x, none = (make(kind, np.ones((batch, 3, 5, 5), np.float32)) for batch in (2, 0))
    assert gs.avg_pool2d(none, 2).shape == (0, 3, 2, 2)
    assert gs.max_unpool2d(*gs.max_pool2d(none, 2, return_indices=True), 2).shape == (0, 3, 4, 4)
    assert gs.fractional_max_pool2d(none, 2, 3).shape == (0, 3, 3, 3)
    assert gs.fractional_max_pool2d(x, 2, (0, 3)).shape == (2, 3, 0, 3)
    assert gs.adaptive_avg_pool2d(x, 0).shape == (2, 3, 0, 0)


@every_kind
@pytest.mark.parametrize(
    ("size", "sample", "starts"),
    [
        (7, 0.1, [0, 2, 5]),
        (5, 1 - 2**-24, [0, 2, 3, 3]),
        (5, 1, [0, 1, 2, 3]),
        (13, 0.25, [0, 1, 3, 4, 5, 7, 8, 9, 11]),
    ],
)
def test_known_fractional_starts(kind, size, sample, starts):
    falling = make(kind, -np.arange(size, dtype=np.float32).reshape(1, 1, 1, size))
    samples = make(kind, np.float32([[[0, 0, sample]]]))
    _, indices = gs.fractional_max_pool3d(
        falling, (1, 1, 2), (1, 1, len(starts)), return_indices=True, random_samples=samples
    )
    assert read(indices).ravel().tolist() == starts


@every_kind
def test_a_seed_gives_the_same_windows_everywhere(kind):
    values = random((2, 3, 9, 10, 11), np.float32)
    wanted = gs.fractional_max_pool3d(values, 2, 6, seed=2**64 - 1)
    assert_same(gs.fractional_max_pool3d(make(kind, values), 2, 6, seed=2**64 - 1), wanted)
    assert not np.array_equal(gs.fractional_max_pool3d(values, 2, 6, seed=0), wanted)


@every_torch_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rank", "shape"), [(2, (2, 3, 20, 21)), (3, (3, 9, 10, 11))])
def test_seeded_runs_match_pytorchs(device, dtype, rank, shape):
    need(device)
    x = torch.randn(shape, dtype=dtype, device=device)
    runs = []
    for module in (gs, functional):
        torch.manual_seed(3)
        pooled = getattr(module, f"fractional_max_pool{rank}d")(x, 2, output_ratio=(0.7,) * rank)
        runs.append((pooled, torch.rand(5, device=device)))
    for ours, theirs in zip(*runs, strict=True):
        assert_same(ours, theirs)
    assert getattr(gs, f"fractional_max_pool{rank}d")(x.int(), 2, 3).dtype == torch.int32


def test_other_arrays_draw_a_seed_from_numpy():
    x = random((4, 20, 20), np.float32)
    runs = []
    for _ in range(2):
        np.random.seed(1)  # noqa: NPY002
        runs.append([gs.fractional_max_pool2d(x, 2, 13).tobytes() for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


@every_kind
def test_huge_windows_do_not_drift(kind):
    assert read(gs.avg_pool2d(make(kind, np.ones((1, 96, 96), np.float16)), 96)).item() == 1
    tenths = make(kind, np.full((1, 2048, 2048), 0.1, np.float32))
    assert read(gs.adaptive_avg_pool2d(tenths, 1)).item() == pytest.approx(0.1, rel=2**-21)


@every_kind
def test_more_planes_than_a_grid_has_rows(kind):
    values, samples = random((70000, 1, 4, 4, 4), np.float32), random((70000, 1, 3), np.float32) % 1
    pooled = gs.fractional_max_pool3d(make(kind, values), 2, 2, random_samples=make(kind, samples))
    wanted = functional.fractional_max_pool3d(
        torch.from_numpy(values), 2, 2, _random_samples=torch.from_numpy(samples)
    )
    assert_same(pooled, wanted)
