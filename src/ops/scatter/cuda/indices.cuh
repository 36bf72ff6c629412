// How every kernel of a scatter reads its indices.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "ops/scatter/problem.hpp"
#include "traverse/load_once.cuh"

namespace gridstride::detail {

class IndexReader {
 public:
  /// What `resolve` gives for an index whose terms are not added.
  static constexpr std::int64_t dropped = -1;

  IndexReader(const Call& call, const Scatter& scatter)
      : data_(scatter.index_data),
        lowest_(scatter.wraps ? -scatter.limit : 0),
        limit_(scatter.limit),
        plain_limit_(scatter.index_dtype == DType::int32
                         ? std::min<std::uint64_t>(scatter.limit, 1U << 31)
                         : scatter.limit),
        padding_(scatter.padding),
        axis_(scatter.axis),
        is_narrow_(scatter.index_dtype == DType::int32),
        fault_(fault_reporter(call, bad_index)) {}

  /// An index's bits, for `resolve`. Nothing waits for the load until then.
  __device__ std::uint64_t load_at(const void* address) const {
    if (is_narrow_) return *static_cast<const std::uint32_t*>(address);
    return *static_cast<const std::uint64_t*>(address);
  }
  __device__ std::uint64_t load(std::int64_t offset) const {
    return load_at(static_cast<const std::byte*>(data_) + offset * (is_narrow_ ? 4 : 8));
  }

  template <int Count>
  __device__ void load_all(const int (&offsets)[Count], std::uint64_t (&bits)[Count]) const {
    const auto load_from = [&](const auto* indices) {
#pragma unroll
      for (int i = 0; i < Count; ++i) bits[i] = indices[offsets[i]];
    };
    if (is_narrow_) return load_from(static_cast<const std::uint32_t*>(data_));
    load_from(static_cast<const std::uint64_t*>(data_));
  }

  /// The same for an index that will not be read again, and so may leave the caches first.
  __device__ std::uint64_t stream(const void* first, int offset) const {
    if (is_narrow_) return load_once(static_cast<const std::uint32_t*>(first) + offset);
    return load_once(static_cast<const std::uint64_t*>(first) + offset);
  }

  /// The place along the axis that an index names. A bad index is dropped, and kept in `bad`. That
  /// starts as 0, which is always a valid index.
  __device__ std::int64_t resolve(std::uint64_t bits, std::int64_t& bad) const {
    if (bits < plain_limit_)
      return static_cast<std::int64_t>(bits) == padding_ ? dropped
                                                         : static_cast<std::int64_t>(bits);
    const std::int64_t index =
        is_narrow_ ? static_cast<std::int32_t>(bits) : static_cast<std::int64_t>(bits);
    if (index < 0 && index >= lowest_) return index + limit_;
    bad = index;
    return dropped;
  }

  __device__ void report(std::int64_t bad) const {
    if (bad != 0) fault_.report({bad, lowest_, limit_, axis_});
  }

 private:
  const void* data_;
  std::int64_t lowest_;
  std::int64_t limit_;
  /// Bits below this are a valid index as they are.
  std::uint64_t plain_limit_;
  std::int64_t padding_;
  int axis_;
  bool is_narrow_;
  FaultReporter fault_;
};

}  // namespace gridstride::detail
