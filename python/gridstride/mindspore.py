"""Fractional max pooling for MindSpore, as cells with the arguments of its own operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mindspore as ms
import numpy as np

from . import _native
from ._core.arguments import Integers, integers, is_sequence

__all__ = ["FractionalMaxPool3DWithFixedKsize", "FractionalMaxPoolWithFixedKsize"]

_FLOATS = (ms.float16, ms.float32, ms.float64)
_BACK_ENDS = {"CPU": "Cpu", "GPU": "Cuda"}
# How MindSpore writes what a graph learns only when it runs.
_UNKNOWN_SIZE, _UNKNOWN_RANK = -1, -2

_Shape = Sequence[int]


@dataclass(frozen=True)
class _Inference:
    """Checks a call's shapes and types, and gives those of its results."""

    where: str
    ksize: tuple[int, ...]
    output_shape: tuple[int, ...]
    channels_last: bool

    def shapes(self, x: _Shape, samples: _Shape, _settings: _Shape) -> tuple[_Shape, _Shape]:
        if _UNKNOWN_RANK in x:
            return x, x
        rank = len(self.ksize)
        if len(x) not in (rank + 1, rank + 2):
            raise ValueError(
                f"{self.where}: expected x to have {rank + 1} or {rank + 2} axes, "
                f"got shape {tuple(x)}"
            )
        start = len(x) - rank - self.channels_last
        before, plane, after = x[:start], x[start : start + rank], x[start + rank :]
        self._check_plane(tuple(plane))
        self._check_samples(tuple(samples), (*(*before, *after, 1)[:2], rank))
        shape = (*before, *self.output_shape, *after)
        return shape, shape

    def dtypes(self, x: Any, samples: Any, _settings: Any) -> tuple[Any, Any]:
        self._check_dtype("x", x.element_type(), (*_FLOATS, ms.int32, ms.int64))
        self._check_dtype("random_samples", samples.element_type(), _FLOATS)
        return x, ms.int64

    def _check_plane(self, plane: _Shape) -> None:
        for size, kernel, output in zip(plane, self.ksize, self.output_shape, strict=True):
            if size != _UNKNOWN_SIZE and output + kernel - 1 > size:
                raise ValueError(
                    f"{self.where}: expected output_shape + ksize - 1 to be at most the spatial "
                    f"sizes of x, {plane}, got {self.output_shape} + {self.ksize} - 1"
                )

    def _check_samples(self, shape: _Shape, expected: _Shape) -> None:
        fits = len(shape) == len(expected) and all(
            size == wanted or _UNKNOWN_SIZE in (size, wanted)
            for size, wanted in zip(shape, expected, strict=True)
        )
        if not fits and _UNKNOWN_RANK not in shape:
            raise ValueError(
                f"{self.where}: expected random_samples to have shape {expected}, got {shape}"
            )

    def _check_dtype(self, name: str, dtype: Any, allowed: Sequence[Any]) -> None:
        if dtype not in allowed:
            names = " or ".join(str(item).lower() for item in allowed)
            raise TypeError(
                f"{self.where}: expected {name} to be {names}, got {str(dtype).lower()}"
            )


def _sizes(where: str, name: str, value: Integers, rank: int) -> tuple[int, ...]:
    sizes = integers(where, name, value) * (1 if is_sequence(value) else rank)
    if len(sizes) != rank or min(sizes) < 1:
        raise ValueError(
            f"{where}: expected {name} to be a positive integer or {rank} of them, got {value!r}"
        )
    return sizes


def _first(first: Any, *_others: Any) -> Any:
    return first


def _operator(
    where: str,
    name: str,
    shapes: Callable[..., Any],
    dtypes: Callable[..., Any],
    bprop: Callable[..., Any] | None = None,
) -> Any:
    target = ms.get_context("device_target")
    if target not in _BACK_ENDS:
        raise RuntimeError(f"{where}: expected MindSpore's device to be CPU or GPU, got {target}")
    entry_point = f"{_native.__file__}:Gridstride{name}{_BACK_ENDS[target]}"
    operator = ms.ops.Custom(entry_point, shapes, dtypes, func_type="aot", bprop=bprop)
    # With dynamic shapes a graph infers them again as it runs, which it can do only in C++.
    operator.add_prim_attr("cpp_infer_shape", True)
    operator.add_prim_attr("reg_op_name", name)  # that inference fails without it
    # An entry point cannot tell whose memory it was given, so it must stay on its device.
    return operator.set_device(target)


class _FractionalMaxPool(ms.nn.Cell):
    def __init__(
        self, ksize: Integers, output_shape: Integers, data_format: str, formats: tuple[str, str]
    ) -> None:
        super().__init__()
        where, rank = type(self).__name__, len(formats[0]) - 2
        if data_format not in formats:
            raise ValueError(
                f"{where}: expected data_format to be {' or '.join(formats)}, got {data_format!r}"
            )
        self.ksize = _sizes(where, "ksize", ksize, rank)
        self.output_shape = _sizes(where, "output_shape", output_shape, rank)
        self.data_format = data_format
        channels_last = formats.index(data_format)
        inference = _Inference(where, self.ksize, self.output_shape, bool(channels_last))
        backward = _operator(where, "FractionalMaxPoolGrad", _first, _first)

        def bprop(x: Any, samples: Any, settings: Any, out: Any, dout: Any) -> tuple[Any, Any, Any]:
            dx = backward(x, dout[0], out[1], settings)
            return dx, ms.ops.zeros_like(samples), ms.ops.zeros_like(settings)

        self._pool = _operator(
            where, "FractionalMaxPool", inference.shapes, inference.dtypes, bprop
        )
        self._pool.add_prim_attr("multi_output", True)
        # The entry points read the attributes from this tensor's shape.
        self._settings = ms.Tensor(
            np.empty((0, channels_last, *self.ksize, *self.output_shape), np.int32)
        )

    def construct(self, x: Any, random_samples: Any) -> Any:
        if not isinstance(x, ms.Tensor) or not isinstance(random_samples, ms.Tensor):
            raise TypeError(f"{self.cls_name}: expected x and random_samples to be tensors")
        return self._pool(x, random_samples, self._settings)

    def __reduce__(self) -> tuple[Any, ...]:
        # ops.Custom can be neither copied nor pickled, so a copy of a model builds its own.
        return type(self), (self.ksize, self.output_shape, self.data_format)


class FractionalMaxPool3DWithFixedKsize(_FractionalMaxPool):
    """A cell that takes the maxima of randomly spaced windows, over three spatial axes.

    - `ksize`: the window's size, as one integer or three.
    - `output_shape`: the result's spatial sizes, as one integer or three.
    - `data_format`: the order of the input's axes, "NCDHW" or "NDHWC".

    Call the cell with a tensor `x` and a tensor `random_samples`, whose numbers in [0, 1] place the
    windows. The samples have shape (N, C, 3), in the order D, H, W, or (C, 1, 3) if `x` has no
    batch axis. The cell returns the maxima and their int64 positions, `(d * H + h) * W + w`.

    >>> x = ms.Tensor(np.arange(1, 17).reshape(1, 1, 2, 2, 4), ms.float32)
    >>> samples = ms.Tensor(np.full((1, 1, 3), 0.7), ms.float32)
    >>> y, argmax = FractionalMaxPool3DWithFixedKsize(1, (1, 1, 3))(x, samples)
    >>> print(y, argmax)
    [[[[[13. 14. 16.]]]]] [[[[[12 13 15]]]]]
    """

    def __init__(self, ksize: Integers, output_shape: Integers, data_format: str = "NCDHW") -> None:
        super().__init__(ksize, output_shape, data_format, ("NCDHW", "NDHWC"))


class FractionalMaxPoolWithFixedKsize(_FractionalMaxPool):
    """Like `FractionalMaxPool3DWithFixedKsize`, over two spatial axes.

    `data_format` is "NCHW" or "NHWC". The samples have shape (N, C, 2), in the order W, H.

    >>> x = ms.Tensor(np.arange(7).reshape(1, 1, 1, 7), ms.int32)
    >>> samples = ms.Tensor([[[0.3, 0.0]]], ms.float32)
    >>> print(FractionalMaxPoolWithFixedKsize((1, 2), (1, 3))(x, samples)[0])
    [[[[1 4 6]]]]
    """

    def __init__(self, ksize: Integers, output_shape: Integers, data_format: str = "NCHW") -> None:
        super().__init__(ksize, output_shape, data_format, ("NCHW", "NHWC"))
