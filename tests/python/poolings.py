"""Random poolings, and what eager PyTorch on the CPU makes of them."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch
from hypothesis import strategies as st
from torch.nn import functional

import gridstride as gs
from kinds import FLOATS, make, read

MAX_FAMILIES = ["max", "adaptive_max", "fractional_max"]
MEAN_FAMILIES = ["avg", "adaptive_avg"]


@dataclass
class Pooling:
    family: str
    rank: int
    shape: tuple[int, ...]
    options: dict
    channels_last: bool = False
    samples: np.ndarray | None = None

    @property
    def name(self):
        return f"{self.family}_pool{self.rank}d"

    def place(self, kind, values):
        return place(kind, values, self.rank, self.channels_last)

    def ours(self, kind, x, **options):
        if self.samples is not None:
            options["random_samples"] = make(kind, self.samples)
        return getattr(gs, self.name)(x, **self.options, **options)

    def pytorch(self, x, **options):
        if self.samples is not None:
            options["_random_samples"] = wide(self.samples).to(x.dtype)
        return getattr(functional, self.name)(x, **self.options, **options)

    def maxima(self, values):
        """PyTorch places fractional windows in the input's type, so that follows the samples'."""
        single = self.samples is not None and self.samples.dtype != np.float64
        x = wide(values).float() if single else wide(values)
        maxima, indices = (result.numpy() for result in self.pytorch(x, return_indices=True))
        if values.dtype.kind == "i":  # a window with no tap
            empty = np.isinf(maxima)
            whole = np.where(empty, 0, maxima).astype(values.dtype)
            return np.where(empty, np.iinfo(values.dtype).min, whole), indices
        return maxima.astype(values.dtype), indices

    def gradient(self, values, gradient):
        """In float64."""
        if self.family in MEAN_FAMILIES:
            x = wide(values).requires_grad_()
            return torch.autograd.grad(self.pytorch(x), x, wide(gradient))[0].numpy()
        # PyTorch's own would write outside the plane for a window with no tap.
        has_taps = torch.from_numpy(self.maxima(np.ones(self.shape))[0] == 1)
        indices = (torch.from_numpy(self.maxima(values)[1]) * has_taps).flatten(-self.rank)
        terms = (wide(gradient) * has_taps).flatten(-self.rank)
        total = torch.zeros(self.shape, dtype=torch.float64)
        total.flatten(-self.rank).scatter_add_(-1, indices, terms)
        return total.numpy()


def wide(values):
    return torch.from_numpy(np.array(values, np.float64))


def place(kind, values, rank, channels_last):
    """`make`, in either layout. JAX has only the one."""
    if not channels_last or kind.startswith("jax"):
        return make(kind, values)
    dense = make(kind, np.ascontiguousarray(np.moveaxis(values, -rank - 1, -1)))
    return (torch if kind.startswith("torch") else np).moveaxis(dense, -1, -rank - 1)


def has_layout(array, rank, channels_last):
    if isinstance(array, torch.Tensor):
        return (array.movedim(-rank - 1, -1) if channels_last else array).is_contiguous()
    return (np.moveaxis(array, -rank - 1, -1) if channels_last else array).flags.c_contiguous


def contested(shape, dtype, seed):
    """Values that every type holds exactly, with many ties and, for floats, special values."""
    generator = np.random.default_rng(seed)
    values = generator.integers(-6, 3, shape).astype(float)
    if dtype in FLOATS:
        special = generator.choice([math.nan, -math.inf, -math.inf, math.inf, -0.0], shape)
        values = np.where(
            generator.random(shape) < generator.choice([0, 0.1, 0.9]), special, values
        )
    return values.astype(dtype)


def assert_near(actual, linear, terms):
    """Within a few roundings of the sum's type, and one of the result's, of `linear(terms)`."""
    actual, wanted, scale = read(actual), linear(terms), np.abs(linear(np.abs(terms)))
    assert (actual.dtype, actual.shape) == (terms.dtype, wanted.shape)
    result = ml_dtypes.finfo(actual.dtype)
    # For float64 the reference's own roundings count too.
    per_sum = 2.0**-53 * 16 if actual.dtype == np.float64 else 2.0**-24 * 6
    allowed = per_sum * scale + float(result.eps) / 2 * np.abs(wanted)
    excess = np.abs(actual.astype(float) - wanted) - allowed - float(result.smallest_subnormal)
    assert (excess <= 0).all(), f"{excess.max()} beyond the bound"


def _strided_axis(draw, family, rank, longest):
    kernel = draw(st.integers(1, 5) | st.integers(1, longest))
    padding = draw(st.integers(0, kernel // 2))
    dilation = draw(st.integers(1, 3)) if family == "max" and kernel <= 5 else 1
    # PyTorch's 3-D average refuses a kernel that fits only with its padding.
    room = 0 if (family, rank) == ("avg", 3) else 2 * padding
    size = max(dilation * (kernel - 1) + 1 - room, 1) + draw(st.integers(0, longest))
    axis = {"kernel_size": kernel, "stride": draw(st.integers(1, 4)), "padding": padding}
    return size, axis | ({"dilation": dilation} if family == "max" else {})


def _adaptive_axis(draw, family, rank, longest):
    return draw(st.integers(1, 2 * longest)), {"output_size": draw(st.integers(1, longest))}


def _fractional_axis(draw, family, rank, longest):
    kernel, output = draw(st.integers(1, 4)), draw(st.integers(1, longest))
    slack = draw(st.integers(rank - 2, longest))  # PyTorch's 3-D operator needs some
    return output + kernel - 1 + slack, {"kernel_size": kernel, "output_size": output}


@st.composite
def poolings(draw, families, longest=(70, 18, 7)):
    family = draw(st.sampled_from(families))
    rank = draw(st.integers(2 if family == "fractional_max" else 1, 3))
    rule = {"adaptive": _adaptive_axis, "fractional": _fractional_axis}.get(
        family.partition("_")[0], _strided_axis
    )
    plane, axes = zip(
        *(rule(draw, family, rank, longest[rank - 1]) for _ in range(rank)), strict=True
    )
    options = {name: tuple(axis[name] for axis in axes) for name in axes[0]}
    if rule is _strided_axis:
        options["ceil_mode"] = draw(st.booleans())
    if family == "avg":
        options["count_include_pad"] = draw(st.booleans())
        if rank > 1:
            options["divisor_override"] = draw(st.sampled_from([None, None, 3, -7]))
    batch, channels = draw(st.sampled_from([(), (1,), (3,)])), draw(st.sampled_from([2, 1, 5, 8]))
    pooling = Pooling(family, rank, (*batch, channels, *plane), options, draw(st.booleans()))
    if family == "fractional_max":
        values = np.random.default_rng(draw(seeds)).random((*(batch or [1]), channels, rank))
        # A sample of 1 would send PyTorch's windows past the end.
        pooling.samples = (0.99 * values).astype(draw(st.sampled_from(FLOATS)))
    return pooling


seeds = st.integers(0, 1000)
