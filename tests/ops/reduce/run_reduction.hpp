// Any sum, mean, norm or sum of products, for tests that choose among them at run time.
#pragma once

#include "ops/reduce/problem.hpp"

namespace gridstride::test {

/// Along `axes`, or over all elements if that is null.
inline void run_reduction(const Terms& terms, Statistic statistic, const Dims* axes,
                          const View& out, Stream stream = {}) {
  detail::AxisSet summed = axes != nullptr ? 0 : detail::all_axes;
  for (const std::int64_t axis : axes != nullptr ? *axes : Dims())
    summed |= 1U << (axis < 0 ? axis + terms.a.rank() : axis);
  detail::reduce(detail::Call("sum", out.device(), stream), terms, statistic, summed, out);
}

}  // namespace gridstride::test
