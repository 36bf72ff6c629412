// Arithmetic on sizes, for the planners on the host.
#pragma once

#include <type_traits>

#include "gridstride/kit/config.hpp"

namespace gridstride::detail {

/// The least multiple of `unit` that is at least `value`, in the wider of their types.
template <class Value, class Unit>
constexpr auto round_up(Value value, Unit unit) {
  return kit::ceil_div<std::common_type_t<Value, Unit>>(value, unit) * unit;
}

}  // namespace gridstride::detail
