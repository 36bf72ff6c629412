// A scatter as independent fibers. A fiber fixes every coordinate except the one along the
// scatter's axis. It has one term at each position along that axis, and `limit` destinations that
// no other fiber reaches. A slab is a run of consecutive fibers that are processed together.
#pragma once

#include <cstdint>

#include "ops/scatter/problem.hpp"

namespace gridstride::detail::cpu {

struct Fibers {
  explicit Fibers(const Scatter& scatter);

  /// Whether neighbouring fibers are closer in the source than neighbouring positions of one fiber.
  bool interleaved() const;

  const Scatter& scatter;
  /// Maps a fiber to its first term, index and key.
  LoopNest nest;
  kit::OffsetMap<std::uint64_t, 4> map;
  kit::OffsetMap<std::uint64_t, 2> keys;
  /// The scatter's axis.
  LoopNest::Axis positions;
  /// The distance in `out` between the destinations of consecutive indices.
  std::int64_t out_step = 0;
};

/// A batch of terms. Each has a target, which is the number of its destination within the slab.
struct Batch {
  /// Larger batches cost fewer calls; this size stays in the first-level cache.
  static constexpr int capacity = 1024;
  /// How many targets ahead the loops prefetch. `targets` is padded by that many.
  static constexpr int ahead = 48;

  int count;
  std::int64_t targets[capacity + ahead] = {};
  /// No term is -0. An integer term is stored as the bits of a double.
  double terms[capacity];
};

/// `width` consecutive fibers. Index i in fiber f has the target i * width + f.
class Slab {
 public:
  /// More fibers read longer runs of an interleaved source, and need a larger table.
  static constexpr int max_fibers = 128;

  Slab(const Fibers& fibers, std::int64_t first, int width);

  int width() const { return width_; }

  /// Calls `visit` on batches of the terms at positions [begin, end) of every fiber.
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
