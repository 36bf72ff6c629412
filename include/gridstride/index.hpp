// Index arithmetic.
//
// The input is int32 or int64, and the rules are NumPy's. The outputs have the input's shape. One
// of them may be the same tensor as the input; they must not otherwise overlap it, or each other.
#pragma once

#include <cstdint>
#include <span>

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// Divides each element by `divisor`. The quotient is rounded down, so the remainder has the
/// divisor's sign. All three tensors have one type, which must hold the divisor. The type's lowest
/// value divided by -1 wraps to itself.
void divmod(const ConstView& x, std::int64_t divisor, const View& quotient, const View& remainder,
            Stream stream = {});

/// Converts row-major positions in a tensor of `shape` to coordinates, with one int64 output for
/// each axis of `shape`. A position outside the shape is bad data, and throws `ValueError`.
void unravel_index(const ConstView& indices, const Dims& shape, std::span<const View> coordinates,
                   Stream stream = {});

}  // namespace gridstride
