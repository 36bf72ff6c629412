"""Example calls of the elementwise operators."""

from collections.abc import Sequence

from .entry import EVERY_LIBRARY, SAME, Entry, two_arrays
from .libraries import FLOATS, Array, Draw
from .shapes import images, square, vector


def _misaligned(draw: Draw, count: int) -> Sequence[Array]:
    return draw(count)[1:], draw(count)[:-1]


def _with_bias(draw: Draw, *shape: int) -> Sequence[Array]:
    return draw(*shape), draw(shape[1], 1, 1)


def _one_transposed(draw: Draw, *shape: int) -> Sequence[Array]:
    return draw(*shape), draw(*shape[::-1]).T


def _both_layouts(draw: Draw, *shape: int) -> Sequence[Array]:
    return draw(*shape), draw.xp.moveaxis(draw(shape[0], *shape[2:], shape[1]), -1, 1)


ENTRIES = [
    Entry("add", vector, two_arrays, baselines=EVERY_LIBRARY),
    Entry("add, misaligned", vector, _misaligned, baselines=EVERY_LIBRARY),
    Entry("add, bias", images(2), _with_bias, baselines=EVERY_LIBRARY),
    Entry("add, transposed", square, _one_transposed, baselines=EVERY_LIBRARY),
    Entry(
        "add, 1000 into out",
        lambda count, odd: vector(1000, odd),
        lambda draw, count: (draw(count), draw(count), draw(count)),
        lambda ops, a, b, out: ops.add(a, b, out=out),
        writes=True,
        baselines={"PyTorch": SAME, "NumPy": SAME, "CuPy": SAME},
    ),
    Entry("subtract, bias", images(2), _with_bias, minor=True),
    Entry("multiply, transposed", square, _one_transposed, minor=True),
    Entry(
        "axpy",
        vector,
        two_arrays,
        lambda ops, x, y: ops.axpy(0.3, x, y),
        dtypes=FLOATS,
        baselines={"PyTorch": lambda ops, x, y: ops.add(y, x, alpha=0.3)},
        tolerance=2e-7,  # The factor and the multiply-add are each rounded to float32.
        minor=True,
    ),
    Entry(
        "fill",
        vector,
        options={"value": 3},
        writes=True,
        baselines={"PyTorch": lambda ops, out, value: out.fill_(value)},
        minor=True,
    ),
    Entry(
        "copy, every other column",
        square,
        lambda draw, *shape: (draw.xp.flip(draw(*shape), (0,))[:, ::2],),  # NumPy's flip is a view.
        baselines={"PyTorch": lambda ops, x: ops.clone(x)},
        minor=True,
    ),
    Entry(
        "copy, to channels-last",
        images(2),
        _both_layouts,
        lambda ops, x, out: ops.copy(x, out=out),
        writes=True,
        baselines={"PyTorch": lambda ops, x, out: out.copy_(x)},
    ),
]
