// Exact sums. For float inputs `out` may have any float type, and gets the exact real result
// rounded once to nearest, ties to even. For integer inputs `out` is int64, and the sum wraps at
// 64 bits. `out` has one element, on the inputs' device.
#pragma once

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// The sum of a[i] * b[i], for two vectors of one length and type.
void dot(const ConstView& a, const ConstView& b, const View& out, Stream stream = {});

/// The sum of all elements.
void sum(const ConstView& x, const View& out, Stream stream = {});

}  // namespace gridstride
