// What the exact sums of both back ends share, beyond the kit's `FixedSum`.
#pragma once

#include "exact/rounding.hpp"
#include "gridstride/kit/exact_sum.hpp"

namespace gridstride::detail {

/// A sum that can take values and products of every float type. Its lowest bit is below 2^-2148,
/// the smallest product, and a limb starts at 2^0.
using WidestSum = FixedSum<-2176, 2112>;

/// Knuth's TwoSum: a + b = sum + error exactly, when rounding to nearest and if nothing overflows.
template <class Real>
struct TwoSum {
  Real sum;
  Real error;

  GRIDSTRIDE_HOST_DEVICE TwoSum(Real a, Real b)
      : sum(a + b), error((a - (sum - (sum - a))) + (b - (sum - a))) {}
};

}  // namespace gridstride::detail
