// Index arithmetic on int32 and int64 tensors, as in NumPy. The outputs have the input's shape. One
// of them may be the same tensor as the input; they must not otherwise overlap it, or each other.
#pragma once

#include <cstdint>
#include <span>

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// Rounds the quotient down, so the remainder has the divisor's sign. All three tensors have one
/// type, which must hold the divisor. The lowest value over -1 wraps.
void divmod(const ConstView& x, std::int64_t divisor, const View& quotient, const View& remainder,
            Stream stream = {});

/// The coordinates of row-major positions in a tensor of `shape`: one int64 output for each of its
/// axes. A position outside the shape is bad data, and raises `ValueError`.
void unravel_index(const ConstView& indices, const Dims& shape, std::span<const View> coordinates,
                   Stream stream = {});

}  // namespace gridstride
