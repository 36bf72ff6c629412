// A counter-based source of benchmark data, for both devices.
#pragma once

#include <cstdint>

#include "gridstride/kit/float16.hpp"

namespace gridstride::bench {

/// Close to normally distributed, with every bit of the significand random.
template <class T>
GRIDSTRIDE_HOST_DEVICE T random_value(unsigned seed, std::int64_t index) {
  std::uint64_t state = (std::uint64_t{seed} << 40) + static_cast<std::uint64_t>(index);
  double total = 0;
  for (int draw = 0; draw < 3; ++draw) {
    state = (state ^ state >> 31) * 0x9e3779b97f4a7c15U + 1;
    state = (state ^ state >> 29) * 0xd1342543de82ef95U;
    total += static_cast<double>(static_cast<std::int64_t>(state)) * 0x1p-63;
  }
  return kit::narrow<T>(static_cast<kit::Wide<T>>(total));
}

}  // namespace gridstride::bench
