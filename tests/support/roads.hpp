// The ways by which an exact sum can reach its one answer.
#pragma once

#include <span>

#include "reduce/reduction.hpp"

namespace gridstride::test {

/// The usual way, the exact pass alone, and on a GPU both planned for a small one without clusters.
inline std::span<const detail::ReductionOverrides> roads_on(Device device) {
  static const std::array<detail::ReductionOverrides, 4> roads{
      {{}, {true}, {false, kit::DeviceLimits{3}}, {true, kit::DeviceLimits{1}}}};
  return std::span(roads).first(device.is_cuda() ? 4 : 2);
}

}  // namespace gridstride::test
