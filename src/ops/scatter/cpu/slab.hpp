// A scatter as independent lanes. A lane is one place on all the axes but the scatter's own: it has
// a term at each position along that axis, and `limit` destinations that no other lane reaches.
#pragma once

#include <cstdint>

#include "ops/scatter/problem.hpp"

namespace gridstride::detail::cpu {

struct Fibers {
  explicit Fibers(const Scatter& scatter);

  /// Whether neighbouring lanes are closer in the source than neighbouring positions.
  bool interleaved() const;

  const Scatter& scatter;
  /// From a lane to its first term, index and key.
  LoopNest nest;
  kit::OffsetMap<std::uint64_t, 4> map;
  kit::OffsetMap<std::uint64_t, 2> keys;
  LoopNest::Axis positions;
  /// In `out`, for a step of one in the index.
  std::int64_t out_step = 0;
};

/// Some terms, each with the number of its destination in the slab.
struct Batch {
  /// More cost fewer calls; these stay in the first-level cache.
  static constexpr int capacity = 1024;
  /// Room to look past the last target.
  static constexpr int ahead = 48;

  int count;
  std::int64_t targets[capacity + ahead] = {};
  /// Never -0. An integer keeps its bits in one.
  double terms[capacity];
};

/// Consecutive lanes. Index i of lane l has the target i * width + l.
class Slab {
 public:
  static constexpr int max_fibers = 128;

  Slab(const Fibers& fibers, std::int64_t first, int width);

  int width() const { return width_; }

  /// Gives `visit` the terms at positions [begin, end) of each lane.
  void for_each_batch(std::int64_t begin, std::int64_t end, FunctionRef<void(Batch&)> visit) const;

  std::int64_t out_offset(std::int64_t target) const {
    const auto [index, fiber] = divisor_.divmod_small(target);
    return out_[fiber] + static_cast<std::int64_t>(index) * fibers_.out_step;
  }

 private:
  template <class Read>
  void for_each_term(const void* data, int size, int operand, std::int64_t first, int rows,
                     Read read) const;

  const Fibers& fibers_;
  int width_;
  kit::Divisor<std::uint64_t> divisor_;
  std::int64_t source_[max_fibers];
  std::int64_t index_[max_fibers];
  std::int64_t out_[max_fibers];
};

}  // namespace gridstride::detail::cpu
