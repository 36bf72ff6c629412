"""A call that keeps coming is served without Python, and nothing else about it changes."""

import concurrent.futures
import contextlib
import gc
import mmap
import weakref
from functools import partial

import pytest
import torch
from torch.nn import functional

import gridstride as gs
import gridstride.torch
from dropin import deterministic, draw, replaced, run_python, step
from gridstride import _native
from gridstride._frameworks.torch import bridge, private
from gridstride._frameworks.torch.memory import launch
from gridstride._ops.elementwise import COPY
from gridstride.torch import _pooling, _table
from gridstride.torch._results import row_major_result
from kinds import assert_same, every_torch_device, need

aten = torch.ops.aten


@contextlib.contextmanager
def recorded(device, call):
    """Turns the replacement on, and repeats a call until it is replayed."""
    need(device)
    with gridstride.torch.enabled(device):
        for _ in range(_native.recorded_call):
            call()
        assert replays_of(call)
        yield


def replays_of(call):
    before = _native.replay_count()
    call()
    return _native.replay_count() - before


@every_torch_device
def test_every_part_of_a_call_is_in_its_key(device):
    x = draw(device, 2, 4, 4, 4, dtype=torch.float32)
    others = [
        lambda: aten.avg_pool2d(x, [2, 2], [1, 1]),
        lambda: aten.avg_pool2d(x, [2], [2, 1]),
        lambda: aten.avg_pool2d(x, [2, 2], [], [0], False, True, 3),
        lambda: aten.avg_pool2d(x.mT, [2, 2]),
        lambda: aten.avg_pool2d(x[:1], [2, 2]),
        lambda: aten.avg_pool2d(x.bfloat16(), [2, 2]),
    ]
    with replaced(device):
        wanted = [call() for call in others]
    with recorded(device, lambda: aten.avg_pool2d(x, [2, 2])):
        before = _native.replay_count()
        for call, expected in zip(others, wanted, strict=True):
            assert_same(call(), expected)
        assert _native.replay_count() == before


@every_torch_device
def test_bad_data_in_a_replay_raises_its_own_error(device):
    x, index = draw(device, 4), torch.tensor([0, 3, 3, 1], device=device)
    with recorded(device, lambda: x.scatter_add(0, index, -x)):
        index[1] = 4
        if device == "cuda":  # where the next call raises it
            x.scatter_add(0, index, -x).cpu()
        with pytest.raises(IndexError, match=r"scatter_add: .* got 4"):
            x.scatter_add(0, index, -x)


@every_torch_device
def test_addresses_are_checked_again(device):
    x, terms = draw(device, 8), draw(device, 4)
    index = torch.tensor([0, 3, 3, 1], device=device)
    with recorded(device, lambda: x[:4].scatter_add_(0, index, terms)):
        assert replays_of(lambda: x[:4].scatter_add_(0, index, x[4:]))
        with pytest.raises(RuntimeError, match="single memory location"):
            x[:4].scatter_add_(0, index, x[2:6])
        terms.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="has been freed"):
            x[:4].scatter_add_(0, index, terms)


@every_torch_device
def test_lazy_tensors_in_a_replay(device):
    x, index = draw(device, 4), torch.tensor([0, 3, 3, 1], device=device)
    kept, wanted = x.clone(), gs.scatter_add(x, 0, index, x)
    with recorded(device, lambda: x.clone().scatter_add_(0, index, x)):
        target, terms = x._lazy_clone(), x._lazy_clone()
        assert replays_of(lambda: target.scatter_add_(0, index, terms))
        assert private.is_lazy_clone(terms)
        assert_same(target, wanted)
        assert_same(x, kept)
        assert_same((-x).scatter_add_(0, index, torch._neg_view(x)), -wanted)
        zeros = torch._efficientzerotensor(8, dtype=x.dtype, device=device)[4:]
        assert_same(x.clone().scatter_add_(0, index, zeros), kept)


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (KeyboardInterrupt, KeyboardInterrupt),
        (AttributeError, RuntimeError),
        (MemoryError, torch.OutOfMemoryError),
    ],
)
def test_any_error_gets_out_and_its_traceback_can_be_inspected(monkeypatch, raised, seen):
    def broken(*_):
        raise raised("a defect")

    monkeypatch.setattr(_pooling, "launch", broken)
    with gridstride.torch.enabled("cpu"), pytest.raises(seen, match="a defect") as caught:
        functional.avg_pool2d(torch.ones(1, 2, 2), 2)
    values = [value for entry in caught.traceback for value in entry.locals.values()]
    assert len([value for value in values if isinstance(value, bridge.Raising)]) == 1
    assert not [value for value in values if isinstance(value, complex)]


# It is mapped now, before other tests have filled the low addresses. The flag is MAP_32BIT.
LOW_MEMORY = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE | 0x40)


def test_a_tensor_at_a_low_address_is_replayed():
    """A Python that is not position-independent has its heap there."""
    x = torch.frombuffer(LOW_MEMORY, dtype=torch.float32).view(1, 32, 32).normal_()
    if x.data_ptr() >= 2**32:
        pytest.skip("this system maps nothing low")
    with recorded("cpu", lambda: functional.avg_pool2d(x, 2)):
        assert_same(functional.avg_pool2d(x, 2), gs.avg_pool2d(x, 2))


def copied(x):
    return row_major_result(COPY, (x,), (), x, x.shape)


def copied_into_zeros(x):
    launch(COPY.operator, (x,), (out := torch.zeros(x.shape, dtype=x.dtype),), ())
    return out


@pytest.mark.parametrize(
    ("kernel", "is_replayed"),
    [
        (copied, True),
        (lambda x: copied(copied(x)), True),
        (lambda x: copied(x).add_(0), False),
        (lambda x: copied(x.view(3, 1).reshape(3)), True),
        (lambda x: copied(x).view(3), False),
        (lambda x: copied(x[:]), False),
        (lambda x: copied(x) if x.sum() < 1e9 else None, False),
        (lambda x: copied(x) if x.data_ptr() else None, False),
        (copied_into_zeros, False),
    ],
)
@pytest.mark.parametrize("hides", [False, True])
def test_only_a_kernel_that_allocates_and_launches_is_recorded(kernel, is_replayed, hides):
    with contextlib.ExitStack() as undo:
        library = torch.library.Library("replayed", "DEF")
        undo.callback(private.destroy_library, library)
        library.define("copy(Tensor x) -> Tensor")
        library.impl("copy", torch.clone, "CompositeExplicitAutograd")
        _table._override("replayed::copy", "CPU", kernel, (torch.float64,), undo)
        if hides:
            undo.enter_context(torch._C.DisableTorchFunction())
        before = _native.replay_count()
        for seed in range(1 + _native.recorded_call):
            x = draw("cpu", 3, seed=seed)
            assert_same(torch.ops.replayed.copy(x), x)
        assert _native.replay_count() - before == (is_replayed and not hides)


@every_torch_device
def test_the_gradient_of_a_batch_of_embeddings_is_replayed(device):
    table, index = draw(device, 9, 4), torch.tensor([[1, 8, 1], [0, 1, 8]], device=device)
    with recorded(device, lambda: step(partial(functional.embedding, index), table)):
        table, index = table.flip(0), index.flip(1) // 2
        uses = index.flatten().bincount(minlength=9)
        gradient = step(partial(functional.embedding, index), table)[1]
        assert_same(gradient, 2 * table * uses[:, None] + 0)


@every_torch_device
def test_a_list_of_indices_outlives_the_call(device):
    """The gradient of an assignment gives one list to `index_put`, and then to `index`."""
    x, values = draw(device, 4).requires_grad_(), draw(device, 2).requires_grad_()
    with gridstride.torch.enabled(device):
        total = x.index_put((torch.tensor([0, 2], device=device),), values).sum()
        gradients = torch.autograd.grad(total, (x, values))
    assert [gradient.tolist() for gradient in gradients] == [[0, 1, 0, 1], [1, 1]]


def test_a_call_is_not_replayed_where_new_tensors_would_be_filled():
    x = draw("cpu", 1, 4, 4)
    with deterministic(), gridstride.torch.enabled("cpu"):
        assert not any(replays_of(lambda: aten.avg_pool2d(x, [2])) for _ in range(9))


def test_no_tensor_is_kept():
    storages = []

    def call():
        x, index = draw("cpu", 4), torch.tensor([1, 1])
        y = x.scatter_add(0, index, x.clone())
        storages.extend(weakref.ref(t.untyped_storage()) for t in (x, index, y))

    with recorded("cpu", call):
        gc.collect()
        assert not [storage for storage in storages if storage() is not None]


@every_torch_device
def test_threads_share_the_recordings_while_shapes_come_and_go(device):
    x = draw(device, 1, 40, 40)
    sizes = [(rows, columns) for rows in range(2, 40) for columns in range(2, 40)]
    wanted = gs.avg_pool2d(x, 2)

    def work(first):
        for rows, columns in sizes[first::4]:
            part = functional.avg_pool2d(x[:, :rows, :columns], 2)
            if not torch.equal(part, wanted[:, : rows // 2, : columns // 2]):
                return False
            if not torch.equal(functional.avg_pool2d(x, 2), wanted):
                return False
        return True

    with (
        recorded(device, lambda: functional.avg_pool2d(x, 2)),
        concurrent.futures.ThreadPoolExecutor(4) as pool,
    ):
        assert all(pool.map(work, range(4)))


def test_a_replay_is_captured_in_a_graph_with_its_scratch():
    x = draw("cuda", 4, 64, 96, 96)

    def both_passes():
        return step(lambda y: functional.interpolate(y, (150, 170), mode="bilinear"), x)

    results, graph = [], torch.cuda.CUDAGraph()
    with recorded("cuda", both_passes):
        with torch.cuda.graph(graph):
            assert replays_of(lambda: results.extend(both_passes())) == 2
        x.normal_()
        graph.replay()
        for ours, wanted in zip(results, both_passes(), strict=True):
            assert_same(ours, wanted)


def test_a_replay_that_finds_no_memory_raises_pytorchs_error():
    x = draw("cuda", 1, 1, 64, 64)

    def grow():
        return functional.interpolate(x, scale_factor=64)

    with recorded("cuda", grow):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1e-6)
        try:
            with pytest.raises(torch.OutOfMemoryError):
                grow()
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert replays_of(grow)


@pytest.mark.parametrize("converter", ["gone", "aoti_torch_grad_mode_is_enabled"])
def test_without_a_way_to_raise_errors_the_kernels_stay_in_python(converter):
    script = f"""if True:
        import pytest, torch, gridstride.torch
        from gridstride._frameworks.torch import bridge
        bridge.CONVERTER = "{converter}"
        with pytest.warns(RuntimeWarning, match="needs {converter}.*more host time"):
            gridstride.torch.enable("cpu")
        index, terms = torch.zeros(3).long(), torch.tensor([1e30, 1, -1e30])
        for _ in range(9):
            total = torch.zeros(1).scatter_add(0, index, terms)
        assert total == 1 and not gridstride._native.replay_count()
    """
    run_python("-c", script)
