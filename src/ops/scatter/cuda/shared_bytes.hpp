// How much dynamic shared memory the scatter's kernels ask for.
#pragma once

#include <cstddef>

#include "gridstride/kit/config.hpp"

namespace gridstride::detail {

/// Shared memory is asked for in these steps, since a launch is slower the first time it has a
/// size.
inline constexpr int shared_step = 2048;

inline std::size_t in_shared_steps(std::size_t bytes) {
  return kit::ceil_div<std::size_t>(bytes, shared_step) * shared_step;
}

}  // namespace gridstride::detail
