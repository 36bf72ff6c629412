// Any sum, mean, norm or sum of products, for tests that choose among them at run time.
#pragma once

#include "ops/reduce/problem.hpp"

namespace gridstride::test {

/// Along `axes`, or over all elements if that is null.
inline void run_reduction(const Terms& terms, Statistic statistic, const Dims* axes,
                          const View& out, Stream stream = {}) {
  detail::reduce("sum", terms, statistic, axes, out, stream);
}

}  // namespace gridstride::test
