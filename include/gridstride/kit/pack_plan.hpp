// Cuts contiguous arrays into 16-byte packs and the few elements at either end.
#pragma once

#include <cstdint>
#include <span>

#include "gridstride/kit/config.hpp"

namespace gridstride::kit {

inline constexpr int pack_bytes = 16;

/// Elements [head, head + packs * width) are accessed in packs. The others are the edges, and are
/// accessed one by one.
struct PackPlan {
  std::int64_t count = 0;
  std::int64_t head = 0;
  std::int64_t packs = 0;
  int width = 1;

  GRIDSTRIDE_HOST_DEVICE int edges() const { return static_cast<int>(count - packs * width); }

  /// The index of edge element `edge`, which is below `edges()`.
  GRIDSTRIDE_HOST_DEVICE std::int64_t edge_index(int edge) const {
    return edge < head ? edge : edge + packs * width;
  }
};

/// Plans packs that are aligned in `leader`, the array that is written if there is one. The
/// `others` may sit at any element-aligned address: the edges leave a `PackReader` room to read
/// them without stepping outside. There are fewer than 256 edges.
inline PackPlan plan_packs(std::int64_t count, int element_size, const void* leader,
                           std::span<const void* const> others = {}) {
  constexpr int line_bytes = 128;  // so that a warp's access covers whole cache lines
  const auto address = [](const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  };
  const int width = pack_bytes / element_size;
  auto head = static_cast<std::int64_t>(-address(leader) % line_bytes) / element_size;
  bool shifted = false;
  for (const void* other : others) shifted |= (address(other) - address(leader)) % pack_bytes != 0;
  if (shifted && head < width) head += line_bytes / element_size;
  const std::int64_t packs =
      kit::max<std::int64_t>(count - head - (shifted ? width : 0), 0) / width;
  return {count, kit::min(head, count), packs, width};
}

/// Splits one row into its aligned packs and its ends, for a kernel whose rows start at different
/// alignments. There are fewer edges than two packs have elements.
template <class T>
GRIDSTRIDE_HOST_DEVICE inline PackPlan split_row(const T* first, std::int64_t count) {
  static_assert(pack_bytes % sizeof(T) == 0, "a pack must hold a whole number of elements");
  constexpr int width = pack_bytes / sizeof(T);
  const auto before = static_cast<std::int64_t>((0 - reinterpret_cast<std::uintptr_t>(first)) %
                                                pack_bytes / sizeof(T));
  const std::int64_t head = kit::min(before, count);
  return {count, head, (count - head) / width, width};
}

}  // namespace gridstride::kit
