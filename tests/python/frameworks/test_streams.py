"""Ordering on each framework's streams, graph capture, and whose memory scratch is."""

import numpy as np
import pytest
import torch

import gridstride as gs
from kinds import need

COUNT = 1 << 22


@pytest.fixture(autouse=True)
def _gpu():
    need("cuda")


def test_torch_side_stream_without_waiting():
    x = torch.zeros(COUNT, device="cuda")
    side = torch.cuda.Stream()
    for value in (1, 2):  # the first round loads the kernels, which waits
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            x.fill_(value)
            total = gs.sum(gs.add(x, 1))
            still_running = not side.query()
            assert total.item() == (value + 1) * COUNT
    assert still_running


@pytest.mark.parametrize("count", [1000, COUNT])
def test_torch_graphs_replay_side_by_side(count):
    replays = []
    for _ in range(3):
        x = torch.zeros(count, device="cuda", dtype=torch.float64)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total = gs.dot(gs.add(x, 1, out=x), x)
        replays.append((graph, torch.cuda.Stream(), x, total))
    torch.cuda.synchronize()
    for _ in range(20):
        for graph, stream, _, _ in replays:
            with torch.cuda.stream(stream):
                graph.replay()
    gs.synchronize()
    assert [total.item() for *_, total in replays] == [400 * count] * 3


def test_torch_owns_results_and_scratch():
    x = torch.ones(COUNT, device="cuda")
    before = torch.cuda.memory_stats()
    total = gs.sum(x)
    after = torch.cuda.memory_stats()
    assert after["allocation.all.allocated"] - before["allocation.all.allocated"] == 2
    assert after["allocation.all.current"] - before["allocation.all.current"] == 1
    assert total.item() == COUNT


def test_out_of_device_memory_raises_and_the_next_call_works():
    x = torch.ones(1, device="cuda")
    with pytest.raises(MemoryError):
        gs.copy(x.expand(2**45))
    assert gs.sum(x).item() == 1


def test_cupy_side_stream_and_allocator():
    import cupy

    pool = cupy.cuda.MemoryPool()
    x = cupy.zeros(COUNT, np.float32)
    x.fill(0)  # these two load the kernels, which waits
    gs.sum(x)
    side = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with side, cupy.cuda.using_allocator(pool.malloc):
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(200_000_000)
        x.fill(3)
        total = gs.sum(x)
        assert total.get() == 3 * COUNT
    assert pool.total_bytes() > pool.used_bytes() > 0


def test_cupy_graph():
    import cupy

    x = cupy.zeros(COUNT, np.float64)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        gs.sum(x)
        stream.begin_capture()
        total = gs.sum(gs.add(x, 1, out=x))
        graph = stream.end_capture()
        for _ in range(5):
            graph.launch(stream)
        assert total.get() == 5 * COUNT


def test_jax_is_ordered_both_ways():
    import jax
    import jax.numpy as jnp

    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 200, lambda _, y: jnp.roll(y, 1) + 1, x))
    x = jnp.zeros(COUNT)
    for _ in range(5):
        produced = slow(x)
        x = gs.add(produced, 1)
        del produced
        jnp.full(COUNT, -1.0)  # may take the dropped input's memory
    assert (float(x.min()), float(x.max())) == (1005, 1005)
