"""Arrays as people really hold them, and the errors for those that cannot work."""

import array
import multiprocessing
import subprocess
import sys
import threading
import time

import jax
import numpy as np
import pytest
import torch

import gridstride as gs
from kinds import DTYPES, assert_same, make, need, random, read

VIEWS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "sliced": lambda x: x[1::3, 2:-1],
    "0-d": lambda x: x[3, 4, ...],
    "empty": lambda x: x[:0],
    "new axis": lambda x: x[:, None],
}


@pytest.mark.parametrize("kind", ["numpy", "torch-cpu", "torch-cuda", "cupy-cuda"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_views_equal_clean_arrays(kind, dtype):
    values = random((40, 24), dtype)
    for name, view in VIEWS.items():
        if name == "reversed" and kind.startswith("torch"):
            continue  # PyTorch has no such view
        held, clean = make(kind, values), view(values).copy()
        assert_same(gs.sum(view(held)), gs.sum(clean))
        assert_same(gs.multiply(view(held), view(held)), np.asarray(clean * clean))
        gs.fill(view(held), 3)
        wanted = values.copy()
        view(wanted)[...] = 3
        assert_same(held, wanted)


def test_read_only_broadcast_and_mapped(tmp_path):
    values = random((6, 5), np.float32)
    np.save(tmp_path / "x.npy", values)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    result = gs.add(mapped, np.broadcast_to(values[0], (6, 5)))
    assert type(result) is np.ndarray
    assert_same(result, values + values[0])
    with pytest.raises(ValueError, match=r"add: expected out to be writable.*copy"):
        gs.add(values, 1, out=mapped)


def test_results_keep_the_memory_order():
    assert gs.add(np.asfortranarray(np.ones((3, 4))), 1).flags.f_contiguous
    image = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert gs.add(torch.ones(3, 1, 1), image).stride() == image.stride()


def test_lists_and_numbers():
    single = np.ones(2, np.float32)
    assert_same(gs.add([1, 2], (0.5, 0.25)), np.array([1.5, 2.25]))
    assert_same(gs.add(single, [1, 0.5]), np.float32([2, 1.5]))
    assert_same(gs.add([1, 2], 1, out=single), np.float32([2, 3]))
    assert_same(gs.add(1, 2.5), np.array(3.5))
    assert_same(gs.multiply(single, np.int8(2)), np.float32([4, 6]))
    assert_same(gs.multiply(single, 2**70), single * np.float32(2.0**70))
    assert_same(gs.sum([]), np.array(0.0))
    assert_same(gs.sum(np.float32(2)), np.array(2, np.float32))
    assert_same(gs.sum(array.array("f", [1, 2])), np.array(3, np.float32))
    assert_same(gs.dot(range(4), range(4)), np.array(14))


@pytest.mark.parametrize("axis", [None, (0, 1), [-1, 0], np.array([1, 0]), (np.int8(0), 1)])
def test_axes_in_any_form(axis):
    assert_same(gs.sum(np.ones((2, 3)), axis, keepdims=True), np.array([[6.0]]))
    assert gs.sum(np.ones(3), np.int64(-1)) == 3


@pytest.mark.parametrize("dtype", ["float64", np.float64, float, torch.float64, jax.numpy.float64])
def test_dtype_in_any_form(dtype):
    assert gs.sum(torch.ones(3), dtype=dtype).dtype == torch.float64


ONES = np.ones(4, np.float32)
PACKED = np.zeros(4, [("tag", "u1"), ("value", "f4")])["value"]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (
            TypeError,
            "add: expected b to be float32 like a, got float64; convert",
            lambda: gs.add(ONES, np.ones(4)),
        ),
        (
            TypeError,
            "add: expected b to be a NumPy array.*PyTorch",
            lambda: gs.add(ONES, torch.ones(4)),
        ),
        (
            TypeError,
            "expected b to be a PyTorch array, got list",
            lambda: gs.add(torch.ones(1), [1]),
        ),
        (
            ValueError,
            r"sum: expected x in this machine's byte order.*astype",
            lambda: gs.sum(ONES.astype(">f4")),
        ),
        (TypeError, "copy: expected x to be .*got uint8", lambda: gs.copy(np.ones(4, np.uint8))),
        (
            TypeError,
            "copy: expected x to be .*got uint8",
            lambda: gs.copy(torch.ones(4, dtype=torch.uint8)),
        ),
        (TypeError, "sum: expected x to be .*got object", lambda: gs.sum(None)),
        (TypeError, "got complex128", lambda: gs.add(ONES, 1j)),
        (TypeError, "no mask", lambda: gs.sum(np.ma.masked_array([1.0], [True]))),
        (TypeError, "sum: expected x to be a dense", lambda: gs.sum(torch.eye(2).to_sparse())),
        (ValueError, "whole elements", lambda: gs.sum(PACKED)),
        (ValueError, "rectangular", lambda: gs.sum([[1], [1, 2]])),
        (ValueError, "sum: expected x to have at most 8 axes", lambda: gs.sum(np.ones((1,) * 9))),
        (ValueError, r"add: .*broadcast, got \(4,\) and \(3,\)", lambda: gs.add(ONES, ONES[:3])),
        (ValueError, "overlap", lambda: gs.copy(ONES[1:], out=ONES[:-1])),
        (TypeError, "expected out to be a NumPy array", lambda: gs.copy(ONES, out=[0] * 4)),
        (TypeError, "expected out to be a tensor, got none", lambda: gs.fill(None, 0)),
        (TypeError, "integer for int64", lambda: gs.add(np.arange(3), 0.5)),
        (TypeError, "only int32 values", lambda: gs.add(np.ones(1, np.int32), [2**40])),
        (ValueError, "float64 holds", lambda: gs.add(ONES, 10**400)),
        (TypeError, "alpha to be a real number", lambda: gs.axpy(torch.ones(()), ONES, ONES)),
        (TypeError, "expected dtype", lambda: gs.sum(ONES, dtype=np.int64)),
        (IndexError, "axis", lambda: gs.sum(ONES, 1)),
        (ValueError, "dot: expected a to have one axis", lambda: gs.dot(np.eye(2), np.eye(2))),
        (ValueError, "immutable", lambda: gs.fill(jax.numpy.ones(2), 0)),
        (MemoryError, "allocate", lambda: gs.copy(torch.ones(1).expand(2**55))),
        (MemoryError, "allocat", lambda: gs.adaptive_max_pool1d(jax.numpy.ones((1, 1)), 2**50)),
        (ValueError, "from 1 to 1024", lambda: gs.set_num_threads(2**40)),
    ],
)
def test_errors_name_the_cause(error, message, call):
    with pytest.raises(error, match=message):
        call()
    assert (ONES == 1).all()


def test_mixed_devices():
    need("cuda")
    with pytest.raises(ValueError, match="expected b on cuda:0 like a, got cpu; move"):
        gs.add(torch.ones(2, device="cuda"), torch.ones(2))


def test_a_lazily_negated_tensor_is_read_as_its_value():
    assert gs.sum(torch.tensor([1 + 2j]).conj().imag) == -2


@pytest.mark.parametrize("kind", ["jax-cpu", "jax-cuda"])
def test_jax_results_do_not_share_memory(kind):
    inputs = [make(kind, np.full(3, value, np.float32)) for value in range(4)]
    results = [(gs.sum(x), gs.add(x, 1)) for x in inputs]
    assert [(float(total), read(x)[0]) for total, x in results] == [(0, 1), (3, 2), (6, 3), (9, 4)]
    assert [read(x)[0] for x in inputs] == [0, 1, 2, 3]


def test_import_brings_in_no_framework_but_numpy():
    program = (
        f"import sys; sys.path = {sys.path}; import gridstride; gridstride.sum([1.0]); "
        "sys.exit(any(name in sys.modules for name in ('torch', 'jax', 'cupy', 'ml_dtypes')))"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_other_threads_run_while_an_operator_works():
    worker = threading.Thread(target=gs.sum, args=[np.broadcast_to(np.ones(7), (2**24, 7))])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so the worker gives up the GIL only where it means to
    try:
        worker.start()
        time.sleep(0.001)
        assert worker.is_alive()
    finally:
        sys.setswitchinterval(interval)
        worker.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_does_not_hang():
    values = np.ones(1 << 21)
    assert gs.sum(values) == 1 << 21
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(gs.sum, [values]).get(timeout=60) == 1 << 21
