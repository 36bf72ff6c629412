// The indices of a sparse matrix, as a kernel's argument.
#pragma once

#include "ops/sample/problem.hpp"

namespace gridstride::detail::sample {

/// A vector of int32 or int64. `Step` holds its stride in bytes.
template <class Step = std::int64_t>
struct IndexVector {
  const std::byte* data;
  Step step;
  bool is_int32;

  static IndexVector of(const ConstView& view) {
    const std::int64_t stride = view.shape()[0] > 1 ? view.strides()[0] : 0;
    return {static_cast<const std::byte*>(view.data()),
            static_cast<Step>(stride * size_of(view.dtype())), view.dtype() == DType::int32};
  }

  /// Both types have a predicated load, since a branch would wait for one before the next starts.
  __device__ std::int64_t operator[](Step position) const {
    int2 words;
    asm volatile(
        "{ .reg .pred narrow;"
        "  setp.ne.u32 narrow, %3, 0;"
        "  mov.b32 %1, 0;"
        "  @narrow ld.global.nc.b32 %0, [%2];"
        "  @!narrow ld.global.nc.v2.b32 {%0, %1}, [%2]; }"
        : "=r"(words.x), "=r"(words.y)
        : "l"(data + std::int64_t{position} * step), "r"(static_cast<int>(is_int32)));
    return is_int32 ? words.x : kit::bit_cast<std::int64_t>(words);
  }
};

struct SparseIndices {
  /// The rows and the columns of the terms, and the matrix's numbers of each.
  IndexVector<> vectors[2];
  std::int64_t sizes[2];
  FaultReporter faults;

  SparseIndices(const Call& call, const ConstView& rows, const ConstView& columns,
                const std::array<std::int64_t, 2>& shape)
      : vectors{IndexVector<>::of(rows), IndexVector<>::of(columns)},
        sizes{shape[0], shape[1]},
        faults(fault_reporter(call, bad_sparse_index)) {}

  __device__ bool is_good(int axis, std::int64_t index) const {
    return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(sizes[axis]);
  }

  /// A term's row (axis 0) or column, or -1 if it is bad.
  __device__ std::int64_t at(int axis, std::int64_t term) const {
    const std::int64_t index = vectors[axis][term];
    return is_good(axis, index) ? index : -1;
  }

  /// Records the fault of a term that has a bad index.
  __device__ __noinline__ void report(std::int64_t term) const {
    const int axis = at(0, term) < 0 ? 0 : 1;
    faults.report({vectors[axis][term], 0, sizes[axis], axis});
  }
};

}  // namespace gridstride::detail::sample
