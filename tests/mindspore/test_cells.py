"""The cells in MindSpore on the CPU, against its built-in operators."""

import copy
import pickle

import mindspore as ms
import numpy as np
import pytest
from mindspore.ops.operations._grad_ops import FractionalMaxPoolGradWithFixedKsize
from numpy.testing import assert_array_equal

import gridstride.mindspore as cells

NAMES = {2: "FractionalMaxPoolWithFixedKsize", 3: "FractionalMaxPool3DWithFixedKsize"}
CHANNELS_LAST = {2: "NHWC", 3: "NDHWC"}
# Every axis differs and windows overlap, so a swapped axis or a lost addition shows.
PLANE, KSIZE, OUTPUT_SHAPE = (9, 11, 14), (2, 3, 4), (5, 7, 8)

every_rank = pytest.mark.parametrize("rank", [2, 3])


@pytest.fixture(autouse=True, params=[ms.PYNATIVE_MODE, ms.GRAPH_MODE], ids=["pynative", "graph"])
def _mode(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MindSpore leaves a report there when a graph fails
    ms.set_context(mode=request.param)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


def ours(rank, *arguments):
    return getattr(cells, NAMES[rank])(KSIZE[-rank:], OUTPUT_SHAPE[-rank:], *arguments)


class BuiltIn(ms.nn.Cell):
    def __init__(self, rank, output_shape=OUTPUT_SHAPE):
        super().__init__()
        self.pool = getattr(ms.ops, NAMES[rank])(KSIZE[-rank:], output_shape[-rank:])

    def construct(self, x, samples):
        return self.pool(x, samples)


def inputs(rank, dtype="float32", samples_dtype="float32", planes=(2, 3), plane=PLANE):
    """x, samples and dy. Small integers make ties, and sums that are exact in any order."""
    random = np.random.default_rng(rank)
    return (
        random.integers(-20, 20, planes + plane[-rank:]).astype(dtype),
        random.random((*(*planes, 1)[:2], rank)).astype(samples_dtype),
        random.integers(1, 9, planes + OUTPUT_SHAPE[-rank:]).astype(dtype),
    )


def call(cell, *arrays):
    return [result.asnumpy() for result in cell(*map(ms.Tensor, arrays))]


def step(cell, x, samples, dy):
    """y, argmax and dx."""
    y, argmax = call(cell, x, samples)
    gradient = ms.ops.GradOperation(sens_param=True)(cell)
    dx = gradient(ms.Tensor(x), ms.Tensor(samples), (ms.Tensor(dy), ms.Tensor(0 * argmax)))
    return y, argmax, dx.asnumpy()


def built_in_step(rank, x, samples, dy):
    if rank == 3:
        return step(BuiltIn(rank), x, samples, dy)
    # The 2-D gradient reads only the shape of x, yet has kernels only for an int32 one.
    y, argmax = call(BuiltIn(rank), x, samples)
    dx = FractionalMaxPoolGradWithFixedKsize()(*map(ms.Tensor, (x.astype("int32"), dy, argmax)))
    return y, argmax, dx.asnumpy()


def assert_all_equal(actual, expected):
    for array, wanted in zip(actual, expected, strict=True):
        assert_array_equal(array, wanted, strict=True)


@every_rank
@pytest.mark.parametrize(
    ("dtype", "samples_dtype"),
    [
        ("float16", "float32"),
        ("float32", "float32"),
        ("float32", "float64"),
        ("float64", "float64"),
        ("int32", "float32"),
        ("int64", "float64"),
    ],
)
def test_equals_the_built_in_operator(rank, dtype, samples_dtype):
    x, samples, dy = inputs(rank, dtype, samples_dtype)
    if rank == 2 and x.dtype.kind == "i":
        x += 1 - x.min()  # the built-in 2-D operator starts an integer maximum from 0
    assert_all_equal(step(ours(rank), x, samples, dy), built_in_step(rank, x, samples, dy))


def test_negative_integers_pool_as_floats_do():
    x, samples, _ = inputs(2, "int32")
    y, argmax = call(BuiltIn(2), (x - 30).astype("float32"), samples)
    assert_all_equal(call(ours(2), x - 30, samples), (y.astype("int32"), argmax))


@every_rank
def test_float16_samples_are_widened(rank):
    x, samples, _ = inputs(rank, samples_dtype="float16", planes=(8, 32))
    expected = call(BuiltIn(rank), x, samples.astype("float32"))
    assert_all_equal(call(ours(rank), x, samples), expected)


@every_rank
def test_channels_last_is_the_transposed_result(rank):
    def last(array):
        return np.ascontiguousarray(np.moveaxis(array, 1, -1))

    x, samples, dy = inputs(rank)
    actual = step(ours(rank, CHANNELS_LAST[rank]), last(x), samples, last(dy))
    assert_all_equal(actual, map(last, built_in_step(rank, x, samples, dy)))


@every_rank
@pytest.mark.parametrize("channels_last", [False, True])
def test_without_a_batch(rank, channels_last):
    def arranged(array):
        return np.ascontiguousarray(np.moveaxis(array, 0, -1 if channels_last else 0))

    x, samples, dy = inputs(rank, planes=(3,))
    cell = ours(rank, CHANNELS_LAST[rank]) if channels_last else ours(rank)
    batched = built_in_step(rank, x[None], samples.reshape(1, 3, rank), dy[None])
    actual = step(cell, arranged(x), samples, arranged(dy))
    assert_all_equal(actual, [arranged(array[0]) for array in batched])


def test_large_enough_for_threads():
    arrays = inputs(3, planes=(4, 16), plane=(20, 30, 40))
    assert_all_equal(step(ours(3), *arrays), built_in_step(3, *arrays))


def test_empty_batch():
    x, samples, dy = inputs(3, planes=(0, 3))
    assert [array.shape for array in step(ours(3), x, samples, dy)] == [dy.shape, dy.shape, x.shape]


def test_a_view_as_input():
    x, samples, _ = inputs(2)
    view = ms.Tensor(np.ascontiguousarray(x.swapaxes(2, 3))).swapaxes(2, 3)
    actual = [result.asnumpy() for result in ours(2)(view, ms.Tensor(samples))]
    assert_all_equal(actual, call(BuiltIn(2), x, samples))


@pytest.mark.parametrize("known_rank", [True, False])
def test_dynamic_shapes(known_rank):
    cell = ours(2)
    shapes = ([None] * 4, [None] * 3) if known_rank else (None, None)
    cell.set_inputs(*(ms.Tensor(shape=shape, dtype=ms.float32) for shape in shapes))
    for planes, plane in ((2, 3), PLANE), ((4, 1), (20, 17)):
        arrays = inputs(2, planes=planes, plane=plane)
        assert_all_equal(step(cell, *arrays), built_in_step(2, *arrays))


class Pair(ms.nn.Cell):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def construct(self, x, samples):
        return self.first(x, samples) + self.second(x, samples)


def test_cells_that_differ_only_in_output_shape():
    x, samples, _ = inputs(2)
    pair = Pair(ours(2), cells.FractionalMaxPoolWithFixedKsize(KSIZE[-2:], (3, 4)))
    expected = call(Pair(BuiltIn(2), BuiltIn(2, (3, 4))), x, samples)
    assert_all_equal(call(pair, x, samples), expected)


class Loss(ms.nn.Cell):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool
        self.scale = ms.Parameter(ms.Tensor([1, -2, 3], ms.float32).reshape(3, 1, 1, 1))

    def construct(self, x, samples):
        return self.pool(x * self.scale, samples)[0].sum()


def test_gradients_reach_the_weights_of_a_network():
    def gradients(pool):
        loss = Loss(pool)
        function = ms.value_and_grad(loss, (0, 1), loss.trainable_params())
        value, (of_inputs, of_weights) = function(*map(ms.Tensor, inputs(3)[:2]))
        return [tensor.asnumpy() for tensor in (value, *of_inputs, *of_weights)]

    assert_all_equal(gradients(ours(3)), gradients(BuiltIn(3)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda cell: pickle.loads(pickle.dumps(cell))])
def test_copies(clone):
    x, samples, _ = inputs(2)
    x, cell = np.ascontiguousarray(np.moveaxis(x, 1, -1)), ours(2, "NHWC")
    assert_all_equal(call(clone(cell), x, samples), call(cell, x, samples))


def test_windows_may_fill_the_input_and_the_last_nan_wins():
    x = np.array([1, np.nan, 5, np.nan], "float32").reshape(1, 1, 1, 2, 2)
    cell = cells.FractionalMaxPool3DWithFixedKsize((1, 2, 2), 1)
    y, argmax = call(cell, x, np.zeros((1, 1, 3), "float32"))
    assert np.isnan(y.item())
    assert argmax.item() == 3


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((0, 2), ValueError, "ksize to be a positive integer or 3 of them, got 0"),
        (((2, 2), 2), ValueError, r"ksize .* got \(2, 2\)"),
        ((2, (2, -1, 2)), ValueError, r"output_shape .* got \(2, -1, 2\)"),
        ((2.0, 2), TypeError, "ksize to be an integer, got 2.0"),
        ((2, 2, "NHWC"), ValueError, "data_format to be NCDHW or NDHWC, got 'NHWC'"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"{NAMES[3]}: expected {message}"):
        cells.FractionalMaxPool3DWithFixedKsize(*arguments)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda x, u: (x[0, 0], u), ValueError, r"x to have 4 or 5 axes, got shape \(9, 11, 14\)"),
        (lambda x, u: (x[..., :10], u), ValueError, r"output_shape \+ ksize - 1 .* \(9, 11, 10\)"),
        (lambda x, u: (x, u[:1]), ValueError, r"random_samples .* \(2, 3, 3\), got \(1, 3, 3\)"),
        (lambda x, u: (x, u[0]), ValueError, r"random_samples .* \(2, 3, 3\), got \(3, 3\)"),
        (lambda x, u: (x[0], u[:1]), ValueError, r"random_samples .* \(3, 1, 3\), got \(1, 3, 3\)"),
        (lambda x, u: (x.astype("int8"), u), TypeError, "x to be float16 or .*, got int8"),
        (lambda x, u: (x, u.astype("int32")), TypeError, "random_samples to be .*, got int32"),
    ],
)
def test_bad_tensors(spoil, error, message):
    with pytest.raises(error, match=f"{NAMES[3]}: expected {message}"):
        call(ours(3), *spoil(*inputs(3)[:2]))


def test_a_number_is_not_a_tensor():
    with pytest.raises(TypeError, match=f"{NAMES[3]}: expected x and random_samples to be tensors"):
        ours(3)(ms.Tensor(inputs(3)[0]), 0.5)


def test_a_bad_sample_raises_and_mindspore_stays_usable(capfd):
    x, samples, _ = inputs(2)
    with pytest.raises(RuntimeError, match="GridstrideFractionalMaxPoolCpu"):
        call(ours(2), x, samples + 1)
    assert "fractional_max_pool2d: expected random_samples" in capfd.readouterr().err
    assert_all_equal(call(ours(2), x, samples), call(BuiltIn(2), x, samples))


def test_another_device_is_refused(monkeypatch):
    monkeypatch.setattr(ms, "get_context", lambda _: "Ascend")
    with pytest.raises(RuntimeError, match="device to be CPU or GPU, got Ascend"):
        ours(3)
