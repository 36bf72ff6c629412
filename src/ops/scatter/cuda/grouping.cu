#include "ops/scatter/cuda/grouping.cuh"

#include <cooperative_groups/scan.h>

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <type_traits>

#include "gridstride/kit/atomic.cuh"
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/scatter/cuda/indices.cuh"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

/// The entries that a thread loads before it stores. More hide more latency, and take more
/// registers.
constexpr int list_items = 4;

struct ListArguments {
  NestMap<4> entries;
  IndexReader indices;
  const void* source;
  std::int64_t key_step;
  std::int64_t first_key;
  std::int64_t lowest_offset;
  std::uint32_t* keys;
  void* payload;
  std::int64_t* piece_count;
  unsigned* any_dropped;
};

/// Writes the sort's input: each entry's key, and its payload unless the sort reads the source
/// directly. `Word` is the payload's type. `Bits` is the unsigned type of a term's size, or void if
/// the payload is an offset.
template <class Word, class Bits>
__global__ void __launch_bounds__(scatter_threads)
    list_kernel(const __grid_constant__ ListArguments args) {
  constexpr std::int64_t tile_size = list_items * scatter_threads;
  const std::int64_t count = args.entries.count();
  if (blockIdx.x == 0 && threadIdx.x == 0) *args.piece_count = 0;
  std::int64_t bad = 0;
  for (const std::int64_t tile : kit::tile_stride(kit::ceil_div(count, tile_size))) {
    const std::int64_t first = tile * tile_size + threadIdx.x;

    // 1. Load the indices and the payloads.
    NestMap<4>::Offsets at[list_items];
    std::uint64_t indices[list_items];
    Word payload[list_items] = {};
#pragma unroll
    for (int item = 0; item < list_items; ++item)
      at[item] = args.entries.locate(kit::min(first + item * scatter_threads, count - 1));
#pragma unroll
    for (int item = 0; item < list_items; ++item) {
      indices[item] = args.indices.load(at[item].of[Scatter::index]);
      if constexpr (std::is_void_v<Bits>) {
        payload[item] = static_cast<Word>(at[item].of[Scatter::source] - args.lowest_offset);
      } else if (args.payload != nullptr) {
        payload[item] = static_cast<const Bits*>(args.source)[at[item].of[Scatter::source]];
      }
    }

    // 2. Compute each key, and store it with its payload.
#pragma unroll
    for (int item = 0; item < list_items; ++item) {
      const std::int64_t index = args.indices.resolve(indices[item], bad);
      const bool valid = index != IndexReader::dropped;
      const auto key = static_cast<std::uint64_t>(at[item].of[Scatter::key] +
                                                  index * args.key_step - args.first_key);
      const std::int64_t entry = first + item * scatter_threads;
      if (entry >= count) continue;
      args.keys[entry] = valid ? kit::min(key, std::uint64_t{dropped_key}) : dropped_key;
      if (args.payload != nullptr) static_cast<Word*>(args.payload)[entry] = payload[item];
    }
  }

  // 3. Report a bad index, if this thread saw one.
  args.indices.report(bad);
  if (bad != 0 && args.any_dropped != nullptr) *args.any_dropped = 1;
}

auto list_kernel_for(const SortPlan& plan, int element_size) {
  using std::uint16_t, std::uint32_t, std::uint64_t;
  if (plan.payload == Payload::offset) {
    return plan.payload_bytes == 4 ? list_kernel<uint32_t, void> : list_kernel<uint64_t, void>;
  }
  return element_size == 2   ? list_kernel<uint32_t, uint16_t>
         : element_size == 4 ? list_kernel<uint32_t, uint32_t>
                             : list_kernel<uint64_t, uint64_t>;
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

/// Bit i of the result says whether a segment starts at row first + i. `first` must be a multiple
/// of 32.
__device__ unsigned segment_starts(const SortedRows& sorted, std::int64_t first) {
  unsigned starts = 0;
  if (sorted.repeats.value() > 1 || first == 0 || first + 32 > sorted.rows) {
#pragma unroll 1
    for (int i = 0; i < 32; ++i) starts |= unsigned{sorted.starts_segment(first + i)} << i;
    return starts;
  }
  using Keys = kit::Pack<std::uint32_t>;
  Keys packs[32 / Keys::width];
#pragma unroll
  for (int i = 0; i < 32 / Keys::width; ++i)
    packs[i] = Keys::load(sorted.keys + first + i * Keys::width);
  std::uint32_t before = sorted.keys[first - 1];
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const std::uint32_t key = packs[i / Keys::width][i % Keys::width];
    starts |= unsigned{key != before} << i;
    before = key;
  }
  return starts;
}

/// The first row from `first` on at which a piece starts. `first` must be a multiple of 32. Every
/// lane of the warp must call it.
__device__ std::int64_t next_start(const SortedRows& sorted, std::int64_t first) {
  for (; first < sorted.rows && !sorted.is_cut(first); first += kit::warp_size) {
    const bool is_start = sorted.starts_segment(first + threadIdx.x % kit::warp_size);
    if (const unsigned starts = __ballot_sync(~0U, is_start); starts != 0)
      return first + __ffs(static_cast<int>(starts)) - 1;
  }
  return kit::min(first, sorted.rows);
}

constexpr int cut_rows_per_warp = kit::warp_size * kit::warp_size;

/// Lists the pieces of the sorted rows. Each lane examines 32 consecutive rows, and lists the
/// pieces that start in them.
__global__ void __launch_bounds__(scatter_threads) cut_kernel(Pieces pieces) {
  namespace cg = cooperative_groups;
  const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
  const auto lane = static_cast<int>(warp.thread_rank());
  const SortedRows& sorted = pieces.sorted;
  const auto warps = kit::ceil_div<std::int64_t>(sorted.rows, cut_rows_per_warp);
  for (const std::int64_t thread : kit::grid_stride(warps * kit::warp_size)) {
    const std::int64_t own = thread * kit::warp_size;
    const std::int64_t first = own - std::int64_t{lane} * kit::warp_size;

    // 1. Mark the rows where a piece starts. Only a lane's first row can be a cut.
    unsigned starts = segment_starts(sorted, own);
    if (own < sorted.rows && sorted.is_cut(own)) starts |= 1;
    const unsigned lanes_with_starts = warp.ballot(starts != 0);
    if (lanes_with_starts == 0) continue;

    // 2. Find where this lane's last piece ends: at the first start in a later lane or warp.
    const auto start_of = [&](unsigned bits) { return own + __ffs(static_cast<int>(bits)) - 1; };
    const unsigned later = lanes_with_starts & ~1U << lane;
    const std::int64_t in_warp = warp.shfl(start_of(starts), __ffs(static_cast<int>(later)) - 1);
    const std::int64_t beyond = next_start(sorted, first + cut_rows_per_warp);
    const std::int64_t last_end = later != 0 ? in_warp : beyond;

    // 3. Reserve room in the list, with a prefix sum and one atomic addition for the warp.
    const auto inside = kit::min<std::int64_t>(kit::max<std::int64_t>(sorted.rows - own, 0), 32);
    const int count = __popc(starts & ((std::uint64_t{1} << inside) - 1));
    const int up_to_own = cg::inclusive_scan(warp, count);
    std::int64_t slot = 0;
    if (lane == kit::warp_size - 1) slot = kit::atomic_add(pieces.count, up_to_own);
    RowRange* const ranges =
        pieces.ranges + warp.shfl(slot, kit::warp_size - 1) + up_to_own - count;

    // 4. Write this lane's pieces.
    for (int i = 0; i < count; ++i) {
      const unsigned rest = starts & (starts - 1);
      ranges[i] = {start_of(starts), rest != 0 ? start_of(rest) : last_end};
      starts = rest;
    }
  }
}

}  // namespace

Grouping::Grouping(const Call& call, const Scatter& scatter, const SortPlan& plan)
    : call_(call), scatter_(scatter), plan_(plan) {
  sort(nullptr, workspace_bytes_);
}

void Grouping::place(ScratchLayout& layout) {
  for (std::uint32_t*& keys : keys_) layout.place(keys, plan_.entries);
  for (int i = plan_.sorts_source ? 1 : 0; i < 2; ++i)
    layout.place(payload_[i], plan_.entries * plan_.payload_bytes);
  layout.place(ranges_, plan_.pieces);
  layout.place(piece_count_, 1);
  if (plan_.separates_dropped) layout.place(any_dropped_, 1);
  layout.place(workspace_, static_cast<std::int64_t>(workspace_bytes_));
}

Pieces Grouping::run(std::int64_t first_key) {
  if (plan_.separates_dropped) cuda::clear(any_dropped_, sizeof(*any_dropped_), call_);
  list_entries(first_key);
  const Pieces pieces{sort(workspace_, workspace_bytes_), ranges_, piece_count_};
  if (plan_.separates_dropped) separate_dropped(pieces.sorted);
  const auto blocks =
      kit::ceil_div<std::int64_t>(plan_.rows, std::int64_t{kit::warp_size} * scatter_threads);
  kit::launch(call_.name(), cut_kernel, {std::min(blocks, kit::max_grid_blocks), scatter_threads},
              call_.stream().handle, pieces);
  return pieces;
}

void Grouping::list_entries(std::int64_t first_key) const {
  const auto tiles = kit::ceil_div<std::int64_t>(plan_.entries, list_items * scatter_threads);
  kit::launch(call_.name(), list_kernel_for(plan_, size_of(scatter_.dtype)),
              {std::min(tiles, kit::max_grid_blocks), scatter_threads}, call_.stream().handle,
              ListArguments{NestMap<4>(scatter_.entries), IndexReader(call_, scatter_),
                            scatter_.source_data, scatter_.key_step, first_key, plan_.lowest_offset,
                            keys_[0], payload_[0], piece_count_, any_dropped_});
}

void Grouping::separate_dropped(const SortedRows& sorted) const {
  const auto launch = [&]<class Word>(Word) {
    kit::launch(call_.name(), separate_kernel<Word>, {1, kit::max_block_threads},
                call_.stream().handle, const_cast<std::uint32_t*>(sorted.keys),
                static_cast<Word*>(const_cast<void*>(sorted.payload)), plan_.entries,
                static_cast<std::uint32_t>(scatter_.keys.count() - 1), any_dropped_);
  };
  plan_.payload_bytes == 4 ? launch(std::uint32_t{}) : launch(std::uint64_t{});
}

SortedRows Grouping::sort(void* workspace, std::size_t& bytes) const {
  const int key_bits = plan_.key_bits;
  const auto sort_with = [&]<class Word>(Word) {
    cub::DoubleBuffer<std::uint32_t> keys(keys_[0], keys_[1]);
    cub::DoubleBuffer<Word> payload(reinterpret_cast<Word*>(payload_[0]),
                                    reinterpret_cast<Word*>(payload_[1]));
    const cudaStream_t stream = call_.stream().handle;
    const auto* const source = static_cast<const Word*>(scatter_.source_data);
    keys.selector = payload.selector = plan_.sorts_source ? 1 : 0;
    kit::check_cuda(
        plan_.sorts_source
            ? cub::DeviceRadixSort::SortPairs(workspace, bytes, keys_[0], keys.Current(), source,
                                              payload.Current(), plan_.entries, 0, key_bits, stream)
            : cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, payload, plan_.entries, 0,
                                              key_bits, stream),
        call_.name());
    return SortedRows{
        keys.Current(), payload.Current(), kit::Divisor<std::int64_t>(scatter_.repeats),
        plan_.rows,     plan_.cuts,        plan_.cut_bits};
  };
  return plan_.payload_bytes == 4 ? sort_with(std::uint32_t{}) : sort_with(std::uint64_t{});
}

}  // namespace gridstride::detail
