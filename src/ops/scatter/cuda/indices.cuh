// How every kernel of a scatter reads its indices.
#pragma once

#include <cstdint>

#include "ops/scatter/problem.hpp"

namespace gridstride::detail {

class IndexReader {
 public:
  /// What `resolve` gives for an index whose terms are not added.
  static constexpr std::int64_t dropped = -1;

  IndexReader(const Call& call, const Scatter& scatter)
      : data_(scatter.index_data),
        lowest_(scatter.wraps ? -scatter.limit : 0),
        limit_(scatter.limit),
        padding_(scatter.padding),
        axis_(scatter.axis),
        is_narrow_(scatter.index_dtype == DType::int32),
        fault_(fault_reporter(call, bad_index)) {}

  __device__ std::int64_t load(std::int64_t offset) const {
    if (is_narrow_) return static_cast<const std::int32_t*>(data_)[offset];
    return static_cast<const std::int64_t*>(data_)[offset];
  }

  /// The same for an index that will not be read again, and so may leave the caches first.
  __device__ std::int64_t stream(std::int64_t offset) const {
    if (is_narrow_) return __ldcs(static_cast<const std::int32_t*>(data_) + offset);
    return __ldcs(static_cast<const std::int64_t*>(data_) + offset);
  }

  /// The place along the axis that `index` names. A bad index is dropped, and kept in `bad`. That
  /// starts as 0, which is always a valid index.
  __device__ std::int64_t resolve(std::int64_t index, std::int64_t& bad) const {
    if (index < lowest_ || index >= limit_) {
      bad = index;
      return dropped;
    }
    if (index < 0) return index + limit_;
    return index == padding_ ? dropped : index;
  }

  __device__ void report(std::int64_t bad) const {
    if (bad != 0) fault_.report({bad, lowest_, limit_, axis_});
  }

 private:
  const void* data_;
  std::int64_t lowest_;
  std::int64_t limit_;
  std::int64_t padding_;
  int axis_;
  bool is_narrow_;
  FaultReporter fault_;
};

}  // namespace gridstride::detail
