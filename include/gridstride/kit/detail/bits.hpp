// Elements as raw bits, for code that moves or builds values without doing arithmetic on them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/config.hpp"

namespace gridstride::detail {

/// The unsigned integer type of T's size, which is 2, 4 or 8 bytes.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

/// The T whose bits are the low bits of `bits`.
template <class T>
GRIDSTRIDE_HOST_DEVICE T from_bits(std::uint64_t bits) {
  return kit::bit_cast<T>(static_cast<BitsOf<T>>(bits));
}

}  // namespace gridstride::detail
