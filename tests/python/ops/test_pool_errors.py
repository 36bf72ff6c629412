"""Bad arguments, which are refused at once, and bad data, which a GPU reports later."""

import math

import numpy as np
import pytest
import torch

import gridstride as gs
from kinds import every_kind, every_torch_device, make, read

X = np.ones((2, 3, 8, 8), np.float32)
SAMPLES = np.zeros((2, 3, 2), np.float32)
INDICES = np.zeros(X.shape, np.int64)


def fractional(*arguments, **options):
    return gs.fractional_max_pool2d(X, 2, *arguments, **options)


BAD_VALUES = {
    r"max_pool2d: expected kernel_size .*got \(0, 0\)": lambda: gs.max_pool2d(X, 0),
    r"avg_pool2d: expected kernel_size .*got \(-1, -1\)": lambda: gs.avg_pool2d(X, -1),
    "max_pool2d: expected kernel_size .*2.56": lambda: gs.max_pool2d(X, 2**63 - 5),
    "kernel_size to fit in int64": lambda: gs.max_pool2d(X, 2**63),
    r"kernel_size to be one value, or .*got \(2, 2, 2\)": lambda: gs.max_pool2d(X, (2, 2, 2)),
    r"kernel_size to be one value, or .*got \[\]": lambda: gs.max_pool2d(X, []),
    "max_pool2d: expected stride": lambda: gs.max_pool2d(X, 2, 0),
    "max_pool2d: expected dilation": lambda: gs.max_pool2d(X, 2, dilation=0),
    "padding to be at most half": lambda: gs.avg_pool2d(X, 3, padding=2),
    "expected a window to fit": lambda: gs.max_pool2d(X, 9),
    "divisor_override not to be 0": lambda: gs.avg_pool2d(X, 2, divisor_override=0),
    r"max_pool1d: expected input to have 2 or 3 axes, got shape \(2, ": lambda: gs.max_pool1d(X, 2),
    "no empty spatial axis": lambda: gs.adaptive_max_pool2d(X[:, :, :0], 1),
    "adaptive_avg_pool2d: expected output_size": lambda: gs.adaptive_avg_pool2d(X, -1),
    "expected output to have .*2.57": lambda: gs.adaptive_avg_pool2d(X, 2**40),
    "output_size and output_ratio, got neither": lambda: fractional(),
    "output_size and output_ratio, got both": lambda: fractional(4, 0.5),
    "output_ratio from 0 to 1, got nan": lambda: fractional(output_ratio=math.nan),
    r"output_size \+ kernel_size - 1 to be at most": lambda: fractional(8),
    "random_samples and seed, got both": lambda: fractional(4, random_samples=SAMPLES, seed=0),
    r"random_samples to have shape \(2, 3, 2\)": lambda: fractional(4, random_samples=SAMPLES[:0]),
    "seed from 0 to .*got -1": lambda: fractional(4, seed=-1),
    "max_unpool2d: expected indices to have shape": lambda: gs.max_unpool2d(X, INDICES[1:], 2),
    "max_unpool2d: expected stride to be at least 1": lambda: gs.max_unpool2d(X, INDICES, 2, 0),
    r"output_size to differ from \(16, 16\)": lambda: gs.max_unpool2d(
        X, INDICES, 2, output_size=18
    ),
    "max_unpool2d: expected an output with no empty": lambda: gs.max_unpool2d(X, INDICES, 2, 1, 5),
    "at most 2.57 elements, but": lambda: gs.max_unpool2d(X, INDICES, 2**62),
}

BAD_TYPES = {
    "max_pool2d: expected kernel_size to be an integer, got 2.0": lambda: gs.max_pool2d(X, 2.0),
    "expected padding to be an integer, got 'same'": lambda: gs.max_pool2d(X, 2, padding="same"),
    "avg_pool2d: expected input to have a float type": lambda: gs.avg_pool2d(INDICES, 2),
    "max_pool1d: expected input .*got bool": lambda: gs.max_pool1d(torch.ones(1, 4).bool(), 2),
    "expected input to be a dense": lambda: gs.max_pool1d(torch.eye(4).to_sparse(), 2),
    "expected seed to be an integer": lambda: fractional(4, seed=0.5),
    "random_samples to have a float type, got int64": lambda: fractional(4, random_samples=INDICES),
    "random_samples to be a NumPy array": lambda: fractional(4, random_samples=torch.ones(2, 3, 2)),
    "max_unpool2d: expected indices to be int64, got float32": lambda: gs.max_unpool2d(X, X, 2),
}


@pytest.mark.parametrize("message", BAD_VALUES | BAD_TYPES)
def test_errors_name_the_cause(message):
    with pytest.raises(ValueError if message in BAD_VALUES else TypeError, match=message):
        (BAD_VALUES | BAD_TYPES)[message]()


def test_samples_on_another_device():
    x = make("torch-cuda", X)
    with pytest.raises(ValueError, match="expected random_samples on cuda:0 like input, got cpu"):
        gs.fractional_max_pool2d(x, 2, 4, random_samples=torch.zeros(2, 3, 2))


def assert_raised_once(kind, error, message, call):
    """By the call itself on the CPU, and by the next wait on a GPU."""
    if kind.endswith("cuda"):
        call()
        call = gs.synchronize
    with pytest.raises(error, match=message):
        call()
    assert read(gs.sum(make(kind, X))) == X.size
    gs.synchronize()


@every_kind
@pytest.mark.parametrize("sample", [math.nan, -0.25, 1.5, math.inf])
def test_a_bad_sample(kind, sample):
    values = SAMPLES.copy()
    values[1, 2, 0] = sample
    x, samples = make(kind, X), make(kind, values)
    assert_raised_once(
        kind,
        ValueError,
        "fractional_max_pool2d: .*random_samples",
        lambda: gs.fractional_max_pool2d(x, 2, 4, random_samples=samples),
    )


@every_kind
@pytest.mark.parametrize("index", [-7, 256, 2**32])
def test_a_bad_index_to_unpool(kind, index):
    values = INDICES.copy()
    values[1, 2, 3, 4] = index
    x, indices = make(kind, X), make(kind, values)
    assert_raised_once(
        kind, IndexError, "max_unpool2d: .*indices", lambda: gs.max_unpool2d(x, indices, 2)
    )


@every_torch_device
@pytest.mark.parametrize("index", [-7, 63, 2**32])
def test_an_index_outside_its_window(device, index):
    x = make(f"torch-{device}", X).requires_grad_()
    y, indices = gs.max_pool2d(x, 2, return_indices=True)
    indices.data[1, 1, 0, 0] = index  # behind autograd's back
    assert_raised_once(
        f"torch-{device}", IndexError, "max_pool2d_backward: .*indices", y.sum().backward
    )


@pytest.fixture
def faulty_call():
    x, samples = make("torch-cuda", X), make("torch-cuda", SAMPLES + 2)
    torch.cuda.synchronize()
    return lambda: gs.fractional_max_pool2d(x, 2, 4, random_samples=samples)


def test_a_later_call_on_the_same_stream_raises_the_fault(faulty_call):
    x = make("torch-cuda", X)
    faulty_call()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        gs.add(x, 1)
    with pytest.raises(ValueError, match="fractional_max_pool2d"):
        gs.add(x, 1)
    gs.synchronize()


def test_a_fault_waits_until_a_capture_is_over(faulty_call):
    x, side, graph = make("torch-cuda", X), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        faulty_call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=side):
        gs.max_pool2d(x, 2)
    with pytest.raises(ValueError, match="fractional_max_pool2d"):
        gs.synchronize()
    gs.synchronize()


def test_each_replay_of_a_graph_reports_its_fault(faulty_call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        faulty_call()
    gs.synchronize()
    for _ in range(2):
        graph.replay()
        with pytest.raises(ValueError, match="fractional_max_pool2d"):
            gs.synchronize()
    gs.synchronize()
