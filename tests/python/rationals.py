"""Sums in exact rationals, rounded once. It shares nothing with the library."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np


def exact(values):
    """An array of Fractions."""
    values = np.asarray(values)
    plain = values if values.dtype.kind == "i" else values.astype(float)
    fractions = [Fraction(value) for value in plain.ravel().tolist()]
    return np.array(fractions, object).reshape(values.shape)


def nearest(value, dtype):
    """Rounds a Fraction to `dtype`, ties to even. An integer type wraps."""
    if np.dtype(dtype).kind == "i":
        return np.array(int(value) % 2**64, np.uint64).astype(dtype)
    if value == 0:
        return np.zeros((), dtype)
    info = ml_dtypes.finfo(dtype)
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(size / unit) * unit
    result = math.inf if rounded > Fraction(float(info.max)) else float(rounded)
    return np.array(-result if value < 0 else result).astype(dtype)


def root(square):
    """A Fraction that rounds, in every type, as the square root does."""
    scale = 2**1200  # finer than any product of two floats needs, and than any float's spacing
    scaled = int(square * scale**2)
    floor = math.isqrt(scaled)
    return Fraction(2 * floor + (floor * floor != scaled), 2 * scale)


def rounded(values, dtype, finish=Fraction):
    """`nearest` of `finish` of each."""
    values = np.asarray(values, object)
    results = [nearest(finish(value), dtype) for value in values.ravel()]
    return np.array(results, dtype).reshape(values.shape)


def spread(shape, dtype, seed=0):
    """Values of many magnitudes, so that a sum rounded along the way goes wrong."""
    generator = np.random.default_rng(seed)
    scale = 1e8 if np.dtype(dtype).kind == "i" else 2.0 ** generator.integers(-9, 4, shape)
    return np.asarray(generator.standard_normal(shape) * scale).astype(dtype)
