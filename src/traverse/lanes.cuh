// The lanes of a warp.
#pragma once

#include "gridstride/kit/launch_plan.hpp"

namespace gridstride::detail {

inline constexpr unsigned all_lanes = ~0U;

__device__ inline int lane_of_warp() { return static_cast<int>(threadIdx.x % kit::warp_size); }

}  // namespace gridstride::detail
