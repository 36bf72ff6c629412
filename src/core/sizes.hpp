// Arithmetic on sizes, for the planners on the host.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/config.hpp"
#include "gridstride/kit/launch_plan.hpp"

namespace gridstride::detail {

/// The least multiple of `unit` that is at least `value`, in the wider of their types.
template <class Value, class Unit>
constexpr auto round_up(Value value, Unit unit) {
  return kit::ceil_div<std::common_type_t<Value, Unit>>(value, unit) * unit;
}

/// The most threads that the GPU runs at once.
constexpr std::int64_t resident_threads(const kit::DeviceLimits& limits) {
  return std::int64_t{limits.multiprocessors} * limits.threads_per_multiprocessor;
}

}  // namespace gridstride::detail
