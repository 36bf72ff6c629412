// The check of a scatter's result. It shares no arithmetic with the library.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "gridstride/dtype.hpp"

namespace gridstride::bench {

/// Whether every element of `out` is `input` plus its rows of `source`, within one rounding to
/// `dtype` of a sum in float64. The type is float32 or bfloat16, and the data is of ordinary size.
inline bool agrees_with_float64(std::vector<double> input, const std::vector<std::int64_t>& indices,
                                const std::vector<double>& source, const std::vector<double>& out,
                                DType dtype) {
  const std::size_t width = source.size() / indices.size();
  for (std::size_t i = 0; i < source.size(); ++i)
    input[indices[i / width] * width + i % width] += source[i];
  const double half_ulp = dtype == DType::bfloat16 ? 0x1p-8 : 0x1p-24;
  constexpr double float64_error = 1e-7;  // of 2^25 terms of about 1, with room to spare
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (!(std::abs(out[i] - input[i]) <= half_ulp * std::abs(input[i]) + float64_error))
      return false;
  }
  return true;
}

}  // namespace gridstride::bench
