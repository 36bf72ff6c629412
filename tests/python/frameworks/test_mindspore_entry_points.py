"""The C functions that MindSpore loads, called as it calls them, against PyTorch's operators."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import gridstride as gs
from gridstride import _native
from kinds import DTYPES, assert_same, every_torch_device, make, read

LIBRARY = ctypes.CDLL(_native.__file__)
PLANE, KSIZE, OUTPUT_SHAPE = (9, 11, 14), (2, 3, 4), (5, 7, 8)
POISON = 99
# The places of the forward pass's tensors.
X, SAMPLES, SETTINGS, Y, ARGMAX = range(5)


def launch(name, tensors, device=None):
    """Calls an entry point on PyTorch's current stream, and returns its status."""

    def array(kind, values):
        return (kind * len(values))(*values)

    on_gpu = tensors[0].is_cuda
    device = device or tensors[0].device.type
    shapes = [array(ctypes.c_int64, tensor.shape) for tensor in tensors]
    dtypes = [str(tensor.dtype).removeprefix("torch.").encode() for tensor in tensors]
    return getattr(LIBRARY, f"GridstrideFractionalMaxPool{name}{device.title()}")(
        len(tensors),
        array(ctypes.c_void_p, [tensor.data_ptr() for tensor in tensors]),
        array(ctypes.c_int, [tensor.dim() for tensor in tensors]),
        array(ctypes.POINTER(ctypes.c_int64), shapes),
        array(ctypes.c_char_p, dtypes),
        ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if on_gpu else None),
        None,
    )


def reference(x, samples, dy):
    """y, argmax and dx of a batch with its channels first."""
    rank = samples.shape[-1]
    pool = getattr(torch.ops.aten, f"fractional_max_pool{rank}d")
    x = torch.from_numpy(x.astype(samples.dtype)).requires_grad_()
    y, argmax = pool(x, KSIZE[-rank:], OUTPUT_SHAPE[-rank:], torch.from_numpy(samples))
    y.backward(torch.from_numpy(dy.astype(samples.dtype)))
    return read(y).astype(dy.dtype), read(argmax), read(x.grad).astype(dy.dtype)


class Step:
    """The tensors of both passes. Small integers make ties, and sums that every type holds."""

    def __init__(self, device, rank=3, dtype=np.float32, channels_last=False, batched=True):
        def on_device(values):
            return make(f"torch-{device}", np.ascontiguousarray(values))

        def arranged(values):
            values = np.moveaxis(values, 1, -1) if channels_last else values
            return on_device(values if batched else values[0])

        random, planes = np.random.default_rng(rank), (2 if batched else 1, 3)
        x = random.integers(-20, 20, planes + PLANE[-rank:]).astype(dtype)
        dy = random.integers(1, 5, planes + OUTPUT_SHAPE[-rank:]).astype(dtype)
        samples = random.random((*planes, rank), np.float64 if dtype == np.float64 else np.float32)
        self.expected = [arranged(values) for values in reference(x, samples, dy)]
        self.results = [torch.full_like(tensor, POISON) for tensor in self.expected]
        y, argmax, dx = self.results
        x, samples = arranged(x), on_device(samples if batched else samples.swapaxes(0, 1))
        settings = x.new_empty((0, int(channels_last), *KSIZE[-rank:], *OUTPUT_SHAPE[-rank:]))
        self.forward = [x, samples, settings, y, argmax]
        self.backward = [x, arranged(dy), argmax, settings, dx]

    def run(self):
        assert launch("", self.forward) == 0
        assert launch("Grad", self.backward) == 0

    def check(self):
        for result, expected in zip(self.results, self.expected, strict=True):
            assert_same(result, expected)

    def wrote_nothing(self):
        return all((result == POISON).all() for result in self.results)


@every_torch_device
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("channels_last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("batched", [True, False], ids=["batch", "single"])
def test_both_passes(device, rank, dtype, channels_last, batched):
    step = Step(device, rank, dtype, channels_last, batched)
    step.run()
    step.check()


def test_the_work_goes_on_the_given_stream():
    step, graph = Step("cuda"), torch.cuda.CUDAGraph()
    Step("cuda").run()  # loads the kernels
    with torch.cuda.graph(graph):
        step.run()
    torch.cuda.synchronize()
    assert step.wrote_nothing()
    graph.replay()
    step.check()


@every_torch_device
@pytest.mark.parametrize(
    ("place", "spoil", "message"),
    [
        (X, lambda x: x.to(torch.int8), "x to be a float type, int32 or int64, got int8"),
        (X, lambda x: x[0, 0], "input to have 4 or 5 axes"),
        (SAMPLES, lambda samples: samples[:1], "random_samples to have shape (2, 3, 3)"),
        (SETTINGS, lambda settings: settings[..., 0], "settings to have shape"),
        (SETTINGS, lambda settings: settings.sum(), "settings to have shape"),
        (SETTINGS, lambda settings: settings.view(0, 2, *KSIZE, *OUTPUT_SHAPE), "settings to"),
        (SETTINGS, lambda settings: settings.view(0, 0, *PLANE, *OUTPUT_SHAPE), "output_size +"),
        (Y, lambda y: y[:1], "output to have shape (2, 3, 5, 7, 8)"),
        (ARGMAX, lambda argmax: argmax.int(), "indices to be int64"),
    ],
)
def test_a_bad_tensor_is_refused(device, place, spoil, message, capfd):
    step = Step(device)
    step.forward[place] = spoil(step.forward[place])
    assert launch("", step.forward) == 1
    assert f"expected {message}" in capfd.readouterr().err
    assert step.wrote_nothing()


@every_torch_device
def test_a_missing_tensor_is_refused(device, capfd):
    assert launch("Grad", Step(device).backward[:-1]) == 1
    assert "expected 5 tensors, got 4" in capfd.readouterr().err


@every_torch_device
def test_a_bad_sample_is_reported_once(device, capfd):
    bad, good = Step(device), Step(device)
    bad.forward[SAMPLES][1, 2, 0] = 1.5
    status = launch("", bad.forward)
    if device == "cuda":  # the kernel records it, and the next call finds it
        assert status == 0
        torch.cuda.synchronize()
        status = launch("", good.forward)
    assert status == 1
    assert "fractional_max_pool3d: expected random_samples" in capfd.readouterr().err
    good.run()
    good.check()


@pytest.mark.skipif(bool(gs.info()["gpus"]), reason="there is a GPU")
def test_the_cuda_entry_point_fails_without_a_gpu(capfd):
    step = Step("cpu")
    assert launch("", step.forward, "cuda") == 1
    assert "gridstride" in capfd.readouterr().err
    assert step.wrote_nothing()


def test_the_package_does_not_import_mindspore(tmp_path):
    (tmp_path / "mindspore.py").write_text("raise SystemExit('MindSpore was imported')")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "-c", "import gridstride"], env=environment, check=True)
