// Groups a scatter's entries by a radix sort, whose passes stream through memory at any size.
//
//   key_kernel    7 2 9 2 3 7 2      each entry's key, with its payload
//   radix sort    2 2 2 3 7 7 9
//   run_kernel   [2 2 2|3|7 7|9]     each run of one key is a list
#include <cub/device/device_radix_sort.cuh>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/scatter/cuda/grouping.cuh"

namespace gridstride::detail {
namespace {

/// The entries that a thread loads before it stores. More hide more latency, and take more
/// registers.
constexpr int key_items = 4;

/// Writes the sort's input. `payloads` is null if the sort reads the source directly.
__global__ void __launch_bounds__(scatter_threads)
    key_kernel(const __grid_constant__ EntryReader reader, std::uint32_t* keys, void* payloads,
               unsigned* any_dropped, const __grid_constant__ ListRecords records) {
  records.clear();
  const std::int64_t first = std::int64_t{blockIdx.x} * key_items * scatter_threads + threadIdx.x;

  // 1. Load the indices and the payloads.
  EntryReader::Place at[key_items];
  std::uint64_t indices[key_items];
  std::uint64_t loaded[key_items] = {};
#pragma unroll
  for (int item = 0; item < key_items; ++item)
    at[item] = reader.locate(first + item * scatter_threads);
#pragma unroll
  for (int item = 0; item < key_items; ++item) {
    indices[item] = reader.load_index(at[item]);
    if (payloads != nullptr) loaded[item] = reader.load_payload(at[item]);
  }

  // 2. Compute each key, and store it with its payload.
  std::int64_t bad = 0;
#pragma unroll
  for (int item = 0; item < key_items; ++item) {
    const std::int64_t entry = first + item * scatter_threads;
    if (entry >= reader.count()) break;
    keys[entry] = reader.key(at[item], indices[item], bad);
    if (payloads != nullptr) reader.store_payload(payloads, entry, loaded[item]);
  }

  // 3. Report a bad index, if this thread saw one.
  reader.report(bad);
  if (bad != 0 && any_dropped != nullptr) *any_dropped = 1;
}

/// If the sorted bits cannot tell `dropped_key` from `last_key`, the entries of both end up mixed
/// at the end. This kernel moves the valid ones in front of the dropped ones. One block is enough,
/// since only a call with a bad index has any work.
template <class Word>
__global__ void __launch_bounds__(kit::max_block_threads)
    separate_kernel(std::uint32_t* keys, Word* payload, std::int64_t count, std::uint32_t last_key,
                    const unsigned* any_dropped) {
  if (*any_dropped == 0) return;
  // 1. Find where the mixed entries begin, by binary search.
  std::int64_t first = 0;
  for (std::int64_t end = count; first < end;) {
    const std::int64_t middle = (first + end) / 2;
    if (keys[middle] < last_key) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  // 2. Move the payloads of the valid ones to the front, in any order.
  __shared__ unsigned long long kept;
  if (threadIdx.x == 0) kept = 0;
  for (std::int64_t start = first; start < count; start += blockDim.x) {
    const std::int64_t entry = start + threadIdx.x;
    const bool is_kept = entry < count && keys[entry] == last_key;
    const Word word = is_kept ? payload[entry] : 0;
    __syncthreads();
    if (is_kept) payload[first + atomicAdd(&kept, 1)] = word;
  }
  __syncthreads();
  // 3. Write the keys to match.
  for (const std::int64_t i : kit::block_stride(count - first))
    keys[first + i] = i < static_cast<std::int64_t>(kept) ? last_key : dropped_key;
}

/// The first entry from `first` on that does not have this key, or `count`. The steps double and
/// then halve, so a short run takes few.
__device__ std::int64_t end_of_run(const std::uint32_t* keys, std::int64_t count, std::uint32_t key,
                                   std::int64_t first) {
  const auto is_inside = [&](std::int64_t entry) { return entry < count && keys[entry] == key; };
  std::int64_t step = 1;
  for (; is_inside(first + step - 1); step *= 2) first += step;
  for (step /= 2; step > 0; step /= 2) first += is_inside(first + step - 1) ? step : 0;
  return first;
}

/// Records the runs of the sorted keys. A warp looks at consecutive entries.
__global__ void __launch_bounds__(scatter_threads)
    run_kernel(const std::uint32_t* keys, std::int64_t count,
               const __grid_constant__ ListRecords records) {
  const int lane = lane_of_warp();
  const std::int64_t first =
      std::int64_t{blockIdx.x} * found_per_block + (threadIdx.x - lane) * found_items + lane;

  // 1. Mark the entries that start a run. The entries past the end count as dropped.
  const auto key_of = [&](std::int64_t entry) {
    return entry >= 0 && entry < count ? keys[entry] : dropped_key;
  };
  FoundList found[found_items];
  std::uint32_t before[found_items];
#pragma unroll
  for (int item = 0; item < found_items; ++item) {
    const std::int64_t entry = first + item * kit::warp_size;
    found[item] = {entry, 0, key_of(entry)};
    before[item] = key_of(entry - 1);
  }

  // 2. A run ends at the next start. Only the warp's last run has to search for it.
  constexpr int beyond = found_items * kit::warp_size;
  int next_start = beyond;
  int last_item = -1;
#pragma unroll
  for (int item = found_items - 1; item >= 0; --item) {
    const bool is_start = found[item].key != before[item];
    const unsigned starts = __ballot_sync(all_lanes, is_start);
    const auto first_of = [&](unsigned bits) {
      return bits != 0 ? item * kit::warp_size + __ffs(static_cast<int>(bits)) - 1 : next_start;
    };
    const int end = first_of(starts & ~1U << lane);
    if (is_start && found[item].key != dropped_key) {
      found[item].entries = end - (item * kit::warp_size + lane);
      if (end == beyond) last_item = item;
    }
    next_start = first_of(starts);
  }
  if (last_item >= 0) {
    const std::int64_t edge = first - lane + beyond;
    const std::int64_t more = end_of_run(keys, count, keys[edge - 1], edge) - edge;
#pragma unroll
    for (int item = 0; item < found_items; ++item)
      found[item].entries += item == last_item ? more : 0;
  }
  records.append(found);
}

class RadixSort : public ListMaker {
 public:
  RadixSort(const Call& call, const Scatter& scatter, const ListPlan& plan)
      : ListMaker(call, scatter, plan) {
    sort(nullptr, workspace_bytes_);
  }

  void place(ScratchLayout& layout) override {
    for (std::uint32_t*& keys : keys_) layout.place(keys, plan_.entries);
    for (int i = plan_.sorts_source ? 1 : 0; i < 2; ++i)
      layout.place(payloads_[i], plan_.entries * plan_.payload_bytes);
    if (plan_.separates_dropped) layout.place(any_dropped_, 1);
    layout.place(workspace_, static_cast<std::int64_t>(workspace_bytes_));
  }

  const void* run(const ListRecords& records, std::int64_t first_key) override {
    const auto launch = [&](auto kernel, int per_block, const auto&... arguments) {
      kit::launch(call_.name(), kernel,
                  {kit::ceil_div<std::int64_t>(plan_.entries, per_block), scatter_threads},
                  call_.stream().handle, arguments..., records);
    };
    if (plan_.separates_dropped) cuda::clear(any_dropped_, sizeof(*any_dropped_), call_);
    launch(key_kernel, key_items * scatter_threads, EntryReader(call_, scatter_, plan_, first_key),
           keys_[0], static_cast<void*>(payloads_[0]), any_dropped_);
    const Sorted sorted = sort(workspace_, workspace_bytes_);
    if (plan_.separates_dropped) separate_dropped(sorted);
    launch(run_kernel, found_per_block, static_cast<const std::uint32_t*>(sorted.keys),
           plan_.entries);
    return sorted.payloads;
  }

 private:
  struct Sorted {
    std::uint32_t* keys;
    void* payloads;
  };

  /// As in CUB, a call with a null workspace only computes the size that it needs.
  Sorted sort(void* workspace, std::size_t& bytes) const {
    const int key_bits = plan_.key_bits;
    const auto sort_with = [&]<class Word>(Word) {
      cub::DoubleBuffer<std::uint32_t> keys(keys_[0], keys_[1]);
      cub::DoubleBuffer<Word> payloads(reinterpret_cast<Word*>(payloads_[0]),
                                       reinterpret_cast<Word*>(payloads_[1]));
      const cudaStream_t stream = call_.stream().handle;
      const auto* const source = static_cast<const Word*>(scatter_.source_data);
      keys.selector = payloads.selector = plan_.sorts_source ? 1 : 0;
      kit::check_cuda(plan_.sorts_source
                          ? cub::DeviceRadixSort::SortPairs(
                                workspace, bytes, keys_[0], keys.Current(), source,
                                payloads.Current(), plan_.entries, 0, key_bits, stream)
                          : cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, payloads,
                                                            plan_.entries, 0, key_bits, stream),
                      call_.name());
      return Sorted{keys.Current(), payloads.Current()};
    };
    return plan_.payload_bytes == 4 ? sort_with(std::uint32_t{}) : sort_with(std::uint64_t{});
  }

  void separate_dropped(const Sorted& sorted) const {
    const auto launch = [&]<class Word>(Word) {
      kit::launch(call_.name(), separate_kernel<Word>, {1, kit::max_block_threads},
                  call_.stream().handle, sorted.keys, static_cast<Word*>(sorted.payloads),
                  plan_.entries, static_cast<std::uint32_t>(scatter_.keys.count() - 1),
                  any_dropped_);
    };
    plan_.payload_bytes == 4 ? launch(std::uint32_t{}) : launch(std::uint64_t{});
  }

  std::uint32_t* keys_[2] = {};
  std::byte* payloads_[2] = {};
  /// Null unless the plan `separates_dropped`.
  unsigned* any_dropped_ = nullptr;
  std::byte* workspace_ = nullptr;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<ListMaker> group_by_sorting(const Call& call, const Scatter& scatter,
                                            const ListPlan& plan) {
  return std::make_unique<RadixSort>(call, scatter, plan);
}

}  // namespace gridstride::detail
