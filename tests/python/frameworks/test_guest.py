"""gridstride in other people's processes: beside JAX, threads, forks and machines without a GPU."""

import warnings

import numpy as np
import pytest
import torch

import gridstride as gs
import gridstride.torch
from dropin import run_python
from gridstride import _native
from gridstride.torch import _gpus
from kinds import make, need


@pytest.mark.parametrize("kind", ["jax-cpu", "jax-cuda"])
def test_jax_may_donate_an_input_or_a_result_at_once(kind):
    import jax

    step = jax.jit(lambda p: p + 1, donate_argnums=0)
    p = make(kind, np.zeros(1 << 20, np.float32)) + 1
    for value in range(1, 11):
        norm = gs.norm(p)
        p = step(p) if value % 2 else step(gs.copy(p))
        assert float(norm) == 1024 * value


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_jax_from_a_thread_that_outlives_the_main_one(device):
    need(device)
    script = f"""if True:
        import threading, jax, numpy as np, gridstride as gs
        x = jax.device_put(np.ones(5, np.float32), jax.devices({device!r})[0])
        gs.sum(x)
        def later():
            threading.main_thread().join()
            print(gs.sum(x))
        threading.Thread(target=later).start()
    """
    assert run_python("-c", script) == "5.0\n"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_jax_result_has_its_inputs_placement(device):
    need(device)
    script = f"""if True:
        import contextlib, jax, numpy as np, gridstride as gs
        jax.config.update("jax_num_cpu_devices", 2)
        devices = jax.devices({device!r})
        mesh = jax.make_mesh((len(devices),), ("i",), devices=devices)
        single = jax.make_mesh((1,), ("i",), devices=devices[-1:])
        for place in devices[-1], jax.NamedSharding(single, jax.P()):
            x = jax.device_put(np.ones((1, 4), np.float32), place)
            for context in contextlib.nullcontext, lambda: jax.set_mesh(mesh):
                with context():
                    results = gs.sum(x), gs.add(x, 1), *gs.max_pool1d(x, 2, return_indices=True)
                assert all(y.committed and y.devices() == x.devices() for y in results)
                assert float(results[0]) == 4
        with jax.default_device(jax.devices("cpu")[1]):
            free = jax.numpy.ones(3)
        assert not gs.sum(free).committed and gs.sum(free).devices() == free.devices()
    """
    run_python("-c", script)


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_a_daemon_thread_inside_an_operator_lets_the_process_exit(library):
    """Not with PyTorch, whose own functions abort the process there."""
    need("cuda" if library == "cupy" else "cpu")
    script = f"""if True:
        import threading, time, {library}, gridstride as gs
        x = {library}.ones(200_000)
        def work():
            while True:
                gs.sum(x)
        gs.sum(x)
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
    """
    for _ in range(3):
        run_python("-c", script)


def test_a_worker_that_is_forked_after_enable_can_use_the_gpu():
    need("cuda")
    script = """if True:
        import os, torch, gridstride as gs, gridstride.torch
        gridstride.torch.enable()
        gs.sum([1.0])
        if os.fork() == 0:
            os._exit(gs.sum(torch.ones(3, device="cuda")).item() != 3)
        print(os.wait()[1])
    """
    assert run_python("-c", script) == "0\n"


def test_every_large_sum_runs_beside_a_long_kernel():
    need("cuda")
    x, side = torch.ones(1 << 24, device="cuda"), torch.cuda.Stream()
    scores, target = x.view(1, 1, 4096, -1), torch.zeros(1, 4096, 4096, device="cuda").long()

    def sums():
        loss = torch.nn.functional.nll_loss(scores, target)
        return [y.item() for y in (gs.dot(x, x), gs.norm(x), gs.sum(x.view(2, -1), 1)[0], loss)]

    with gridstride.torch.enabled():
        sums()  # which loads the kernels
        with torch.cuda.stream(side):
            torch.cuda._sleep(2_000_000_000)
        assert sums() == [2**24, 2**12, 2**23, -1]
        assert not side.query()
    side.synchronize()


@pytest.mark.parametrize(("is_built", "cause"), [(False, "is CPU-only"), (True, "finds no GPU")])
def test_enable_warns_where_pytorch_has_no_gpu(monkeypatch, is_built, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    terms, rows = torch.tensor([1e30, 1, -1e30]), torch.zeros(3, dtype=torch.int64)
    with (
        pytest.warns(RuntimeWarning, match=cause) as caught,
        gridstride.torch.enabled(("cuda", "cpu")),
    ):
        total = torch.zeros(1).index_add(0, rows, terms)
    assert total == 1
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("built", "driver", "gpus", "cause"),
    [
        ("", 13000, [90], "CPU-only; install it again"),
        ("90-real", 12080, [90], "built with CUDA 13 .* this one runs CUDA 12"),
        ("90-real", 0, [], "there is none"),
        ("80-real 90-real", 13000, [120], "the GPU is sm_120"),
        ("86", 13000, [80], "the GPU is sm_80"),
        ("80-real", 13000, [61, 89], None),
        ("75-virtual", 13010, [120], None),
        ("75-virtual 90", 13000, [120], "the GPU is sm_120"),
        ("native", 13000, [90], None),
    ],
)
def test_enable_fails_at_once_where_only_pytorch_can_use_the_gpu(
    monkeypatch, built, driver, gpus, cause
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(_native, "cuda_architectures", built.split())
    monkeypatch.setattr(_native, "cuda_version", 13010)
    monkeypatch.setattr(_gpus, "_driver_version", lambda: driver)
    monkeypatch.setattr(_gpus, "_capabilities", lambda: gpus)
    if cause is None:
        with warnings.catch_warnings(action="error"), gridstride.torch.enabled():
            return
    with pytest.raises(RuntimeError, match=f"PyTorch can use a GPU, but .*{cause}"):
        gridstride.torch.enable()


@pytest.mark.parametrize("driver", [12020, 12040])
def test_a_wheel_names_the_driver_that_can_unpack_it(monkeypatch, driver):
    monkeypatch.setattr(_native, "cuda_architectures", ["90-real"])
    monkeypatch.setattr(_native, "cuda_version", 12090)
    monkeypatch.setattr(_native, "unpacking_version", 12040)
    monkeypatch.setattr(_gpus, "_driver_version", lambda: driver)
    monkeypatch.setattr(_gpus, "_capabilities", lambda: [90])
    assert ("driver 550" in (_gpus.why_unusable() or "")) == (driver < 12040)


def test_an_empty_jax_result_is_committed_like_any_other():
    need("cuda")
    x = make("jax-cuda", np.ones(0, np.float32))
    assert gs.copy(x).committed


def test_the_gpus_are_described_without_cuda_as_they_are_with_it():
    need("cuda")
    assert {gpu["compute_capability"] for gpu in gs.info()["gpus"]} <= set(_gpus._capabilities())
    assert _gpus.why_unusable() is None
