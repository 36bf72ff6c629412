// Exact sums.
//
// For float inputs `out` may have any float type, and gets the exact real result rounded once to
// nearest, ties to even. For integer inputs `out` is int64, and the sum wraps at 64 bits. `out` is
// on the inputs' device.
//
// Without `axes`, all elements are summed, and `out` has one element. With `axes`, `out` has the
// input's shape with those axes left out, or with each of size 1. A negative axis counts from the
// back.
#pragma once

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// The sum of `a[i] * b[i]`, for two vectors of one length and type.
void dot(const ConstView& a, const ConstView& b, const View& out, Stream stream = {});

/// Dot products along `axis`, whose length must be the same in both operands. The other axes
/// broadcast as in NumPy, and give the shape of `out`.
void vecdot(const ConstView& a, const ConstView& b, int axis, const View& out, Stream stream = {});

/// The sum of all elements, or along `axes`.
void sum(const ConstView& x, const View& out, Stream stream = {});
void sum(const ConstView& x, const Dims& axes, const View& out, Stream stream = {});

/// The sum divided by the number of terms, and rounded after the division. It is NaN for no terms.
/// `out` has a float type for integer inputs too, and their sum does not wrap here.
void mean(const ConstView& x, const View& out, Stream stream = {});
void mean(const ConstView& x, const Dims& axes, const View& out, Stream stream = {});

/// The Euclidean norm of floats, rounded after the square root.
void norm(const ConstView& x, const View& out, Stream stream = {});
void norm(const ConstView& x, const Dims& axes, const View& out, Stream stream = {});

}  // namespace gridstride
