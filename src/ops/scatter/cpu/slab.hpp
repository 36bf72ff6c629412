// A scatter as independent fibers. A fiber fixes every coordinate except the one along the
// scatter's axis. It has one term at each position along that axis, and `limit` destinations that
// no other fiber reaches. A slab is a run of consecutive fibers that are processed together, with
// all of their destinations or with a window of them.
#pragma once

#include <cstdint>

#include "ops/scatter/cpu/traversals.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::detail::cpu {

struct Fibers {
  explicit Fibers(const Scatter& scatter);

  /// Whether neighbouring fibers are closer in the source than neighbouring positions of one fiber.
  bool interleaved() const;

  const Scatter& scatter;
  std::int64_t count;
  /// Maps a fiber to its first term, index and destination, in that order.
  NestLocator starts;
  /// The scatter's axis.
  LoopNest::Axis positions;
  /// The distance in `out` between the destinations of consecutive indices.
  std::int64_t out_step;
};

/// The indices [first, first + size).
struct Window {
  std::int64_t first;
  std::int64_t size;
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

/// Prefetches `count` elements from element `first` on, which need not exist or begin a cache line.
template <class T>
[[gnu::always_inline]] inline void prefetch_run(const T* data, std::int64_t first,
                                                std::int64_t count) {
  constexpr std::int64_t size = sizeof(T);
  prefetch(data, first * size, (count - 1) * size + cache_line_bytes);
}

/// `width` consecutive fibers, without the terms whose indices lie outside a window. Targets follow
/// the output's memory where they can. Index i of the window in fiber f has the target
/// f * window.size + i if a fiber's destinations are contiguous, and otherwise i * width + f.
class Slab {
 public:
  /// More fibers read longer runs of an interleaved source, and need a larger table.
  static constexpr int max_fibers = 128;

  Slab(const Fibers& fibers, std::int64_t first, int width, Window window);

  int width() const { return width_; }
  /// Whether its window holds every index.
  bool is_whole() const { return window_.size == fibers_.scatter.limit; }

  /// Calls `visit` on batches of the terms at positions [begin, end) of every fiber.
  void for_each_batch(std::int64_t begin, std::int64_t end, FunctionRef<void(Batch&)> visit) const;

  /// Calls `add(target, term)` for each of those terms, with no batches. They must be floats `T`,
  /// and the slab must be whole. A term may be -0.
  template <class T, class Add>
  void for_each_float(std::int64_t begin, std::int64_t end, Add add) const;

  /// The end of the targets.
  std::int64_t size() const { return width_ * window_.size; }

  std::int64_t out_offset(std::int64_t target) const {
    const auto [index, fiber] = split(target);
    return out_[fiber] + index * fibers_.out_step;
  }

  /// How many targets from this one on have consecutive elements of the output.
  std::int64_t contiguous_targets(std::int64_t target) const;

 private:
  /// How far ahead interleaved fibers are prefetched. More hide a longer wait, but positions that
  /// lie a power of two apart then evict each other.
  static constexpr std::int64_t prefetched_positions = 8;

  struct Destination {
    std::int64_t index;
    std::int64_t fiber;
  };

  Destination split(std::int64_t target) const {
    const auto [quotient, remainder] = divisor_.divmod_small(target);
    const auto outer = static_cast<std::int64_t>(quotient);
    const auto inner = static_cast<std::int64_t>(remainder);
    return is_fiber_major_ ? Destination{inner, outer} : Destination{outer, inner};
  }

  template <class Index, class T>
  int list_terms(const Index* indices, std::int64_t first, int rows, std::int64_t* targets,
                 T* terms) const;

  const Fibers& fibers_;
  int width_;
  Window window_;
  bool is_fiber_major_;
  /// What an index and a fiber add to a target.
  std::int64_t index_step_;
  std::int64_t fiber_step_;
  /// Divides by the larger of the two.
  kit::Divisor<std::uint64_t> divisor_;
  std::int64_t source_[max_fibers];
  std::int64_t index_[max_fibers];
  std::int64_t out_[max_fibers];
  /// For each fiber, how many from it on lie `fiber_step_` apart in the output.
  std::int64_t adjacent_[max_fibers];
};

template <class T, class Add>
void Slab::for_each_float(std::int64_t begin, std::int64_t end, Add add) const {
  const auto* const source = static_cast<const T*>(fibers_.scatter.source_data);
  const std::int64_t source_stride = fibers_.positions.strides[Scatter::source];
  const std::int64_t index_stride = fibers_.positions.strides[Scatter::index];
  with_indices(fibers_.scatter, [&]<class Index>(const Index* indices) {
    const auto visit = [&](int fiber, std::int64_t position) {
      const std::int64_t index = indices[index_[fiber] + position * index_stride];
      add(index * index_step_ + fiber * fiber_step_,
          kit::widen(source[source_[fiber] + position * source_stride]));
    };
    if (fibers_.interleaved()) {
      for (std::int64_t position = begin; position < end; ++position) {
        const std::int64_t later = position + prefetched_positions;
        prefetch_run(source, source_[0] + later * source_stride, width_);
        prefetch_run(indices, index_[0] + later * index_stride, width_);
#pragma GCC unroll 4
        for (int fiber = 0; fiber < width_; ++fiber) visit(fiber, position);
      }
      return;
    }
    if (source_stride != 1 || index_stride != 1 || !is_fiber_major_) {
      for (int fiber = 0; fiber < width_; ++fiber) {
        for (std::int64_t position = begin; position < end; ++position) visit(fiber, position);
      }
      return;
    }
    // One step reads a cache line of indices, at most. The prefetches run on into the next fibers.
    constexpr int step = cache_line_bytes / sizeof(std::int64_t);
    const std::int64_t steps = (end - begin) / step;
    const auto rest = static_cast<int>((end - begin) % step);
    for (int fiber = 0; fiber < width_; ++fiber) {
      const T* terms = source + source_[fiber] + begin;
      const Index* own = indices + index_[fiber] + begin;
      const std::int64_t first_target = fiber * fiber_step_;
      const auto take = [&](int count) {
        prefetch(terms, prefetch_distance, 1);
        prefetch(own, 2 * prefetch_distance, 1);
#pragma GCC unroll 8
        for (int i = 0; i < step; ++i) {
          if (i == count) break;
          add(first_target + own[i], kit::widen(terms[i]));
        }
      };
      for (std::int64_t done = 0; done < steps; ++done, terms += step, own += step) take(step);
      if (rest > 0) take(rest);
    }
  });
}

}  // namespace gridstride::detail::cpu
