// How the threads of a grid read the terms of a whole-tensor sum. A source calls `visit(x)` for
// each element of one operand, or `visit(a, b)` for each pair from two. A pack of narrow integers
// counts as one element, their sum. All threads of a block advance in the same steps. In one step,
// a thread has `Items` loads in flight for each operand.
#pragma once

#include <cstdint>

#include "exact/cuda/integer_sum.cuh"
#include "gridstride/kit/pack.cuh"
#include "ops/reduce/cuda/whole_plan.hpp"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {

/// Contiguous operands, read in packs. The packs are aligned in the first; the second may have any
/// alignment.
template <class T, int Factors>
struct FlatSource {
  using Element = T;
  static constexpr int factors = Factors;
  static constexpr int terms_per_load = kit::Pack<T>::width;

  const T* data[Factors];
  kit::PackPlan plan;

  __host__ __device__ std::int64_t loads() const { return plan.packs; }

  /// Visits the elements before the first pack and after the last, one for each thread.
  template <class Visit>
  __device__ void visit_edges(Visit visit) const {
    if (threadIdx.x >= plan.edges()) return;
    const std::int64_t index = plan.edge_index(threadIdx.x);
    if constexpr (Factors == 1) {
      visit(data[0][index]);
    } else {
      visit(data[0][index], data[1][index]);
    }
  }

  /// Visits loads first, first + stride, ..., except those beyond the end.
  template <int Items, class Visit>
  __device__ void visit_step(std::int64_t first, int stride, Visit visit) const {
    const T* const second = data[Factors - 1] + plan.head;
    // Aligned operands have their own code path, so that they do not pay for `PackReader`'s shifts.
    if (Factors == 1 || reinterpret_cast<std::uintptr_t>(second) % kit::pack_bytes == 0) {
      visit_packs<Items>(first, stride, AlignedReader{second}, visit);
    } else if constexpr (Factors == 2) {
      visit_packs<Items>(first, stride, kit::PackReader<T>(second), visit);
    }
  }

 private:
  struct AlignedReader {
    using Fetched = kit::Pack<T>;
    const T* start;

    __device__ Fetched fetch(std::int64_t pack) const {
      return Fetched::load(start + pack * terms_per_load);
    }
    __device__ Fetched finish(const Fetched& fetched) const { return fetched; }
  };

  template <int Items, class Reader, class Visit>
  __device__ void visit_packs(std::int64_t first, int stride, const Reader& second,
                              Visit visit) const {
    const auto left = static_cast<int>(kit::min<std::int64_t>(plan.packs - first, Items * stride));
    kit::Pack<T> a[Items] = {};  // zeroed, or both code paths' arrays stay live across steps
    typename Reader::Fetched fetched[Items] = {};
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if (item * stride >= left) continue;
      const std::int64_t pack = first + item * stride;
      a[item] = kit::Pack<T>::load(data[0] + plan.head + pack * terms_per_load);
      if constexpr (Factors == 2) fetched[item] = second.fetch(pack);
    }
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if (item * stride >= left) break;
      if constexpr (is_narrow_integer<T>) {
        visit(total_of(a[item]));
      } else if constexpr (Factors == 1) {
#pragma unroll
        for (int i = 0; i < terms_per_load; ++i) visit(a[item][i]);
      } else {
        const kit::Pack<T> b = second.finish(fetched[item]);
#pragma unroll
        for (int i = 0; i < terms_per_load; ++i) visit(a[item][i], b[i]);
      }
    }
  }
};

/// Operands with any strides.
template <class T, int Factors>
struct StridedSource {
  using Element = T;
  static constexpr int factors = Factors;
  static constexpr int terms_per_load = 1;

  const T* data[Factors];
  NestMap<Factors> map;

  __host__ __device__ std::int64_t loads() const { return map.count(); }

  template <class Visit>
  __device__ void visit_edges(Visit) const {}

  template <int Items, class Visit>
  __device__ void visit_step(std::int64_t first, int stride, Visit visit) const {
    kit::Pack<T, 1> values[Items][Factors];
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if (first + item * stride >= loads()) continue;
      const auto at = map.locate(first + item * stride);
#pragma unroll
      for (int k = 0; k < Factors; ++k) {
        values[item][k] = kit::Pack<T, 1>::load(data[k] + at.of[k]);
      }
    }
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if (first + item * stride >= loads()) break;
      if constexpr (Factors == 1) {
        visit(values[item][0][0]);
      } else {
        visit(values[item][0][0], values[item][1][0]);
      }
    }
  }
};

/// Visits this thread's share of the terms, where its block is number `block` of the `blocks` that
/// share them. Calls `after_step()` in every thread of the block after each step.
template <int Items, class Source, class Visit, class AfterStep>
__device__ void visit_terms(const Source& source, unsigned block, unsigned blocks, Visit visit,
                            AfterStep after_step) {
  if (block == 0) source.visit_edges(visit);
  constexpr std::int64_t tile = Items * reduction_threads;
  for (std::int64_t first = block * tile; first < source.loads(); first += blocks * tile) {
    source.template visit_step<Items>(first + threadIdx.x, reduction_threads, visit);
    after_step();
  }
}

}  // namespace gridstride::detail
