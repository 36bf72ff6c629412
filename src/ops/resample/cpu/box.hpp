// The memory that a filter's tile reads and writes.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "ops/resample/cpu/loops.hpp"
#include "runtime/pages.hpp"

namespace gridstride::detail::cpu {

inline constexpr int no_axis = -1;

/// Uninitialised scratch that is aligned for vectors, with room for a square of them past its end.
template <class Real>
class GrowingBuffer {
 public:
  /// What it held before is lost.
  Real* hold(std::int64_t count) {
    constexpr std::int64_t lanes = widest_vector_bytes / sizeof(Real);
    const std::int64_t needed = count + lanes * (lanes + 1);
    if (std::ssize(memory_.span()) < needed) memory_ = HostScratch<Real>(needed + needed / 8);
    const auto gap = -reinterpret_cast<std::uintptr_t>(memory_.data()) % widest_vector_bytes;
    return memory_.data() + gap / sizeof(Real);
  }

 private:
  HostScratch<Real> memory_{0};
};

/// Part of a tensor, or a buffer.
template <class Real>
struct Box {
  const Loops<Real>* loops = nullptr;
  void* data = nullptr;
  int rank = 0;
  bool is_buffer = false;
  std::array<std::int64_t, max_rank> sizes{};
  std::array<std::int64_t, max_rank> strides{};
  /// The positions along each axis, or null for 0, 1, 2...
  std::array<const std::int64_t*, max_rank> positions{};

  std::int64_t volume(int first) const {
    return std::accumulate(sizes.begin() + first, sizes.begin() + rank, std::int64_t{1},
                           std::multiplies());
  }

  /// The first of the axes that together are contiguous.
  int run_start() const {
    int a = rank;
    for (std::int64_t run = 1; a > 0; run *= sizes[--a]) {
      if (sizes[a - 1] > 1 && (strides[a - 1] != run || positions[a - 1] != nullptr)) break;
    }
    return a;
  }

  /// Lists the offsets of all positions on the axes from `first` to before `end`, but `skipped`.
  Offsets list(std::vector<std::int64_t>& offsets, int first, int end,
               int skipped = no_axis) const {
    std::int64_t count = 1;
    for (int a = first; a < end; ++a) count *= a == skipped ? 1 : sizes[a];
    if (std::ssize(offsets) < count) offsets.resize(count);
    offsets[0] = 0;
    count = 1;
    for (int a = end - 1; a >= first; --a) {
      if (a == skipped) continue;
      for (std::int64_t k = sizes[a] - 1; k >= 0; --k) {
        const std::int64_t offset = (positions[a] != nullptr ? positions[a][k] : k) * strides[a];
        for (std::int64_t i = 0; i < count; ++i) offsets[k * count + i] = offsets[i] + offset;
      }
      count *= sizes[a];
    }
    return Offsets(offsets).first(count);
  }
};

}  // namespace gridstride::detail::cpu
