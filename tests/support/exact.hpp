// The reference for exact sums: MPFR, with enough bits to lose nothing.
#pragma once

#include "support/numbers.hpp"

namespace gridstride::test {

/// The sum of a[i] * b[i], or of a[i] where `b` is null, rounded once to each of `float_types`.
std::array<Bits, 4> exact_sums(const Values& a, const Values* b, DType dtype);

}  // namespace gridstride::test
