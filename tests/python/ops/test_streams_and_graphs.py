"""Pooling, resizing and padding on side streams and in CUDA graphs."""

import numpy as np
import pytest
import torch

import gridstride as gs
from kinds import assert_same, make, random

# Small windows, and whole planes, which take scratch memory or several launches.
FUNCTIONS = {
    "max": lambda x: gs.max_pool2d(x, 3, 2, 1),
    "fractional": lambda x: gs.fractional_max_pool2d(x, 2, output_ratio=0.7, seed=1),
    "average": lambda x: gs.avg_pool2d(x, 3, 1, 1),
    "global max": lambda x: gs.adaptive_max_pool2d(x, 1),
    "global average": lambda x: gs.adaptive_avg_pool2d(x, 1),
    "unpool": lambda x: gs.max_unpool2d(*gs.max_pool2d(x, 2, return_indices=True), 2),
    "nearest": lambda x: gs.interpolate(x, (701, 333)),
    "bilinear": lambda x: gs.interpolate(x, (701, 777), mode="bilinear"),
    "long sums": lambda x: gs.interpolate(x, (3, 5), mode="bicubic", antialias=True),
    "reflect": lambda x: gs.pad(x, (1, 2, 3, 4), "reflect"),
}
pytestmark = pytest.mark.parametrize("name", FUNCTIONS)


def values(seed):
    return random((2, 3, 500, 600), np.float32, seed)


def step(name, x):
    x = x.detach().requires_grad_()
    y = FUNCTIONS[name](x)
    return y.detach(), *torch.autograd.grad(y, x, y.detach())


def assert_step(results, name, seed):
    for ours, wanted in zip(results, step(name, make("torch-cpu", values(seed))), strict=True):
        assert_same(ours, wanted)


def test_torch_side_stream_without_waiting(name):
    sources = [make("torch-cuda", values(seed)) for seed in range(2)]
    x, side = torch.zeros_like(sources[0]), torch.cuda.Stream()
    for seed, source in enumerate(sources):  # the first round loads the kernels, which waits
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            results = step(name, x.copy_(source))
            still_running = not side.query()
            assert_step(results, name, seed)
    assert still_running


def test_torch_graphs_replay_side_by_side(name):
    replays = []
    for seed in range(2):
        x, graph = make("torch-cuda", values(9)), torch.cuda.CUDAGraph()
        step(name, x)
        with torch.cuda.graph(graph):
            results = step(name, x)
        x.copy_(make("torch-cuda", values(seed)))
        replays.append((graph, torch.cuda.Stream(), results, x))
    torch.cuda.synchronize()
    for _ in range(10):
        for graph, stream, *_ in replays:
            with torch.cuda.stream(stream):
                graph.replay()
    gs.synchronize()
    for seed, (_, _, results, _) in enumerate(replays):
        assert_step(results, name, seed)


def test_cupy_graph(name):
    x, source = make("cupy-cuda", values(0)), make("cupy-cuda", values(1))
    import cupy

    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        FUNCTIONS[name](x)  # leaves room for the results in CuPy's pool
        stream.begin_capture()
        result = FUNCTIONS[name](x)
        graph = stream.end_capture()
        gs.copy(source, out=x)
        graph.launch(stream)
        assert_same(result, FUNCTIONS[name](values(1)))
