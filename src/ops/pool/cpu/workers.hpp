// The threads of one pooling, and their scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/sizes.hpp"
#include "gridstride/runtime.hpp"
#include "ops/pool/cpu/kernels.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail::cpu {

inline std::int64_t plane_size(const Pooling& pooling, AxisSize size) {
  const AxisRule* const axes = pooling.geometry.axes;
  return axes[0].*size * axes[1].*size * axes[2].*size;
}

inline std::int64_t element_count(const Pooling& pooling, AxisSize size) {
  return pooling.batches * pooling.channels * plane_size(pooling, size);
}

/// Decides how many threads a pooling uses, and how much scratch each gets. All the scratch
/// together is at most 1% of the input, or 1 MiB if that is more.
class Workers {
 public:
  explicit Workers(const Pooling& pooling) {
    const auto inputs = static_cast<double>(element_count(pooling, &AxisRule::input));
    const auto outputs = static_cast<double>(element_count(pooling, &AxisRule::output));
    // The last eighth is kept for padding, and for partial results that pass between threads.
    const double total = 0.875 * std::max(inputs * size_of(pooling.dtype) / 100, 0x1p20);
    const double useful = (inputs + outputs) * effort_per_element / bytes_per_thread;
    count_ = static_cast<std::int64_t>(
        std::clamp<double>(std::min(useful, total / least_bytes), 1, num_threads()));
    bytes_ = static_cast<std::int64_t>(std::min(total / static_cast<double>(count_), most_bytes));
  }

  std::int64_t count() const { return count_; }
  /// The scratch bytes of each thread.
  std::int64_t bytes() const { return bytes_; }

  /// A single worker with part of its scratch, for a task that runs a smaller pooling of its own.
  Workers one_with_less() const {
    Workers one = *this;
    one.count_ = 1;
    one.bytes_ = std::max(bytes_ / 2, static_cast<std::int64_t>(least_bytes) * 3 / 4);
    return one;
  }

  /// Enough tasks that an uneven split of them costs little.
  std::int64_t enough_tasks() const { return count_ == 1 ? 1 : 4 * count_; }

  /// Calls `body(begin, end)` at most once on each thread.
  void share(std::int64_t tasks, FunctionRef<void(std::int64_t, std::int64_t)> body) const {
    parallel_for(tasks, static_cast<double>(count_ * bytes_per_thread), body);
  }

 private:
  /// An element takes about as long as moving this many bytes, whatever its type.
  static constexpr double effort_per_element = 8;
  /// Bounds on a thread's scratch. Less makes tiles too small to repay their setup, and more spills
  /// from the second-level cache.
  static constexpr double least_bytes = 48 << 10;
  static constexpr double most_bytes = 256 << 10;

  std::int64_t count_;
  std::int64_t bytes_;
};

/// Zeroed scratch that is aligned for vectors, and has room for one past its end.
template <class T>
class Buffer {
 public:
  explicit Buffer(std::int64_t count)
      : memory_(count == 0 ? 0 : count + 2 * most_vector_bytes / sizeof(T)) {
    const auto gap = -reinterpret_cast<std::uintptr_t>(memory_.data()) % most_vector_bytes;
    if (count > 0) data_ = memory_.data() + gap / sizeof(T);
  }

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  /// Null if it is empty.
  T* data() const { return data_; }
  T& operator[](std::int64_t index) const { return data_[index]; }

 private:
  std::vector<T> memory_;
  T* data_ = nullptr;
};

template <class Wide>
class PartialsBuffer {
 public:
  PartialsBuffer(const Pooling& pooling, std::int64_t count)
      : values_(count), codes_(pooling.pass == PoolPass::max ? count : 0) {}

  Partials<Wide> at(std::int64_t offset = 0) const {
    return Partials<Wide>{values_.data(), codes_.data()} + offset;
  }

 private:
  Buffer<Wide> values_;
  Buffer<Code<Wide>> codes_;
};

}  // namespace gridstride::detail::cpu
