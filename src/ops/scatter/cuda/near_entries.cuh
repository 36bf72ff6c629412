// How the kernels of buckets.cu locate and read a scatter's entries. They read each index twice,
// and would be bound by instructions with 64-bit offsets.
#pragma once

#include <cstdint>

#include "gridstride/kit/divisor.hpp"
#include "ops/scatter/cuda/indices.cuh"
#include "ops/scatter/cuda/list_plan.hpp"

namespace gridstride::detail {

/// A `NestMap` for a nest that `plan_buckets` accepts, with far fewer instructions.
template <int Operands>
class NearMap {
 public:
  struct Offsets {
    int of[Operands];
  };

  explicit NearMap(const LoopNest& nest) : is_flat_(nest.rank == 1) {
    for (int axis = 0; axis < max_bucket_rank; ++axis) {
      sizes_[axis] = kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(nest.axes[axis].size));
      for (int k = 0; k < Operands; ++k)
        strides_[axis][k] = static_cast<int>(nest.axes[axis].strides[k]);
    }
  }

  __device__ Offsets locate(std::uint32_t index) const {
    Offsets offsets{};
#pragma unroll
    for (int axis = 0; axis < max_bucket_rank; ++axis) {
      const bool is_last = is_flat_ || axis == max_bucket_rank - 1;
      const auto split =
          is_last ? kit::DivMod<std::uint32_t>{0, index} : sizes_[axis].divmod(index);
#pragma unroll
      for (int k = 0; k < Operands; ++k)
        offsets.of[k] += static_cast<int>(split.remainder) * strides_[axis][k];
      if (is_last) break;
      index = split.quotient;
    }
    return offsets;
  }

 private:
  bool is_flat_;
  kit::Divisor<std::uint32_t> sizes_[max_bucket_rank];
  int strides_[max_bucket_rank][Operands] = {};
};

/// An `EntryReader` in 32 bits.
struct NearEntries {
  NearMap<4> map;
  IndexReader indices;
  const void* source;
  std::uint32_t count;
  std::uint32_t key_step;
  std::uint32_t lowest_offset;
  /// 0 if the payloads are offsets.
  int term_bytes;

  __device__ std::uint32_t key_of(std::uint32_t entry) const {
    const auto at = map.locate(entry);
    std::int64_t bad = 0;
    const auto index = static_cast<int>(indices.resolve(indices.load(at.of[Scatter::index]), bad));
    return index != IndexReader::dropped ? at.of[Scatter::key] + index * key_step : dropped_key;
  }

  /// The keys of the entries `first`, `first + blockDim.x`, ... A bad index is kept in `bad`. While
  /// the indices are in flight, it calls `meanwhile` with the entries' offsets in the source.
  template <class Meanwhile>
  __device__ void load_keys(std::uint32_t first, std::uint32_t (&keys)[bucket_items],
                            std::int64_t& bad, Meanwhile meanwhile) const {
    int offsets[bucket_items];
    int index_offsets[bucket_items];
#pragma unroll
    for (int item = 0; item < bucket_items; ++item) {
      const auto at = map.locate(kit::min(first + item * blockDim.x, count - 1));
      keys[item] = at.of[Scatter::key];
      offsets[item] = at.of[Scatter::source];
      index_offsets[item] = at.of[Scatter::index];
    }
    std::uint64_t loaded[bucket_items];
    indices.load_all(index_offsets, loaded);
    meanwhile(offsets);
#pragma unroll
    for (int item = 0; item < bucket_items; ++item) {
      const auto index = static_cast<int>(indices.resolve(loaded[item], bad));
      const bool is_added = index != IndexReader::dropped && first + item * blockDim.x < count;
      keys[item] = is_added ? keys[item] + index * key_step : dropped_key;
    }
  }

  template <class Word>
  __device__ void load_payloads(const int (&offsets)[bucket_items],
                                Word (&payloads)[bucket_items]) const {
    const auto fill = [&](auto payload_at) {
#pragma unroll
      for (int item = 0; item < bucket_items; ++item) payloads[item] = payload_at(offsets[item]);
    };
    if (term_bytes == sizeof(Word)) {
      fill([&](int offset) { return static_cast<const Word*>(source)[offset]; });
    } else if (term_bytes == 2) {
      fill([&](int offset) { return static_cast<const std::uint16_t*>(source)[offset]; });
    } else {
      fill([&](int offset) { return offset - lowest_offset; });
    }
  }
};

}  // namespace gridstride::detail
