// What a scatter computes beyond its exact sums.
#pragma once

#include <cstdint>

#include "gridstride/kit/float16.hpp"

namespace gridstride::detail {

/// The mean of `count` terms, from their sum. That is rounded to float32 for the 16-bit types, in
/// which it may overflow where the mean does not.
template <class T>
GRIDSTRIDE_HOST_DEVICE T mean_of(kit::Wide<T> sum, std::int64_t count) {
  return kit::narrow<T>(sum / static_cast<kit::Wide<T>>(count));
}

}  // namespace gridstride::detail
