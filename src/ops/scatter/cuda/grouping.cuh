// The first half of a scatter by lists: the ways to group its entries by key, and how they read the
// entries.
#pragma once

#include <cstdint>
#include <memory>

#include "ops/scatter/cuda/indices.cuh"
#include "ops/scatter/cuda/lists.cuh"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {

/// The scratch memory and the launches that make the lists.
class ListMaker {
 public:
  ListMaker(const Call& call, const Scatter& scatter, const ListPlan& plan)
      : call_(call), scatter_(scatter), plan_(plan) {}
  virtual ~ListMaker() = default;

  virtual void place(ScratchLayout& layout) = 0;

  /// Queues the work for the `keys_per_grouping` keys from `first_key` on, and returns the address
  /// of the lists' payloads. It reports bad indices, and leaves their entries out.
  virtual const void* run(const ListRecords& records, std::int64_t first_key) = 0;

 protected:
  const Call& call_;
  const Scatter& scatter_;
  const ListPlan& plan_;
};

std::unique_ptr<ListMaker> group_by_counting(const Call& call, const Scatter& scatter,
                                             const ListPlan& plan);
std::unique_ptr<ListMaker> group_in_buckets(const Call& call, const Scatter& scatter,
                                            const ListPlan& plan);
std::unique_ptr<ListMaker> group_by_sorting(const Call& call, const Scatter& scatter,
                                            const ListPlan& plan);

/// Gives each entry's key and payload. Loads are separate steps, so that a thread can have several
/// in flight.
class EntryReader {
 public:
  using Place = NestMap<4>::Offsets;

  EntryReader(const Call& call, const Scatter& scatter, const ListPlan& plan,
              std::int64_t first_key)
      : entries_(scatter.entries),
        indices_(call, scatter),
        source_(scatter.source_data),
        key_step_(scatter.key_step),
        first_key_(first_key),
        lowest_offset_(plan.lowest_offset),
        term_bytes_(plan.payload == Payload::term ? size_of(scatter.dtype) : 0),
        payload_bytes_(plan.payload_bytes) {}

  __device__ std::int64_t count() const { return entries_.count(); }

  /// An entry past the end reads the last one.
  __device__ Place locate(std::int64_t entry) const {
    return entries_.locate(kit::min(entry, count() - 1));
  }

  __device__ std::uint64_t load_index(const Place& at) const {
    return indices_.load(at.of[Scatter::index]);
  }

  /// A bad index is kept in `bad`, for `report`.
  __device__ std::uint32_t key(const Place& at, std::uint64_t loaded, std::int64_t& bad) const {
    const std::int64_t index = indices_.resolve(loaded, bad);
    const auto key =
        static_cast<std::uint64_t>(at.of[Scatter::key] + index * key_step_ - first_key_);
    return index != IndexReader::dropped ? kit::min(key, std::uint64_t{dropped_key}) : dropped_key;
  }

  __device__ void report(std::int64_t bad) const { indices_.report(bad); }

  __device__ std::uint64_t load_payload(const Place& at) const {
    const std::int64_t offset = at.of[Scatter::source];
    if (term_bytes_ == 2) return static_cast<const std::uint16_t*>(source_)[offset];
    if (term_bytes_ == 4) return static_cast<const std::uint32_t*>(source_)[offset];
    if (term_bytes_ == 8) return static_cast<const std::uint64_t*>(source_)[offset];
    return offset - lowest_offset_;
  }

  __device__ void store_payload(void* payloads, std::int64_t i, std::uint64_t payload) const {
    if (payload_bytes_ == 4) {
      static_cast<std::uint32_t*>(payloads)[i] = static_cast<std::uint32_t>(payload);
    } else {
      static_cast<std::uint64_t*>(payloads)[i] = payload;
    }
  }

 private:
  NestMap<4> entries_;
  IndexReader indices_;
  const void* source_;
  std::int64_t key_step_;
  std::int64_t first_key_;
  std::int64_t lowest_offset_;
  /// 0 if the payloads are offsets.
  int term_bytes_;
  int payload_bytes_;
};

}  // namespace gridstride::detail
