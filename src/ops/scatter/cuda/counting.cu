// Groups a scatter's entries by a counting sort. Exact sums need no order within a list, nor among
// the lists, so three short kernels are enough, and none waits for another block.
//
//   keys            7 2 9 2 3 7 2
//   count_kernel    0 0 0 2 0 1 1          each entry's rank in its list, by atomic additions
//                   . . 3 1 . . . 2 . 1    a slot for each key, or for those in a hash table
//   start_kernel    . . 0 3 . . . 4 . 6    each list's place, and its record
//   place_kernel    [1 6 3|4|0 5|2]        each entry's payload, at its list's place plus its rank
//
// Every entry makes scattered accesses, so this beats a radix sort only while the arrays stay in
// the L2 cache.
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/scatter/cuda/grouping.cuh"
#include "ops/scatter/cuda/key_table.cuh"
#include "ops/scatter/cuda/places.cuh"

namespace gridstride::detail {
namespace {

/// A block of `count_kernel` takes an entry for each thread. More send fewer atomics to a popular
/// key; fewer spread a small call over more multiprocessors.
constexpr int count_threads = 512;

struct alignas(8) RankedEntry {
  /// `dropped_key` if the entry is left out.
  std::uint32_t slot;
  std::uint32_t rank;
};

struct CountingMemory {
  /// These three start as zeros. The table has no owners unless it is hashed.
  KeyTable table;
  /// Each slot's count of entries, and later its list's place.
  std::uint32_t* lists;
  /// The places that have been given out.
  std::uint32_t* placed;
  RankedEntry* ranked;
  std::byte* payloads;
};

__global__ void __launch_bounds__(count_threads)
    count_kernel(const __grid_constant__ EntryReader reader, CountingMemory memory,
                 const __grid_constant__ ListRecords records) {
  // More slots shorten the probes, and take longer to clear.
  constexpr int block_slots = 4 * count_threads;
  __shared__ std::uint32_t owners[block_slots];
  __shared__ std::uint32_t counts[block_slots];
  records.clear();
  const std::int64_t entry = blockIdx.x * count_threads + threadIdx.x;
  const EntryReader::Place at = reader.locate(entry);
  const std::uint64_t index = reader.load_index(at);
  for (const int slot : kit::block_stride(block_slots)) owners[slot] = counts[slot] = 0;
  __syncthreads();

  // 1. Count within the block first, so that a popular key costs it only one global atomic.
  std::int64_t bad = 0;
  const std::uint32_t key = entry < reader.count() ? reader.key(at, index, bad) : dropped_key;
  KeyTable::Claim own{};
  std::uint32_t rank = 0;
  if (key != dropped_key) {
    own = KeyTable{owners, block_slots}.claim(key, hash_of(key));
    rank = atomicAdd(&counts[own.slot], 1);
  }
  __syncthreads();

  // 2. One thread for each key adds the block's count, and tells the others what it found.
  if (own.is_new) {
    const std::uint32_t slot =
        memory.table.owners != nullptr ? memory.table.claim(key, hash_of(key)).slot : key;
    owners[own.slot] = slot;
    counts[own.slot] = atomicAdd(&memory.lists[slot], counts[own.slot]);
  }
  __syncthreads();

  // 3. Note each entry's slot and rank.
  if (entry < reader.count()) {
    memory.ranked[entry] = key != dropped_key
                               ? RankedEntry{owners[own.slot], counts[own.slot] + rank}
                               : RankedEntry{dropped_key, 0};
  }
  reader.report(bad);
}

__global__ void __launch_bounds__(scatter_threads)
    start_kernel(CountingMemory memory, const __grid_constant__ ListRecords records) {
  const auto slot_of = [](int item) {
    return blockIdx.x * found_per_block + item * scatter_threads + threadIdx.x;
  };
  __shared__ std::uint32_t placed;
  __shared__ std::uint32_t before_block;
  if (threadIdx.x == 0) placed = 0;

  // 1. Read the slots.
  std::uint32_t lengths[found_items];
  std::uint32_t keys[found_items];
#pragma unroll
  for (int item = 0; item < found_items; ++item) {
    const std::uint32_t slot = kit::min(slot_of(item), memory.table.slots - 1);
    lengths[item] = slot == slot_of(item) ? memory.lists[slot] : 0;
    keys[item] = memory.table.owners != nullptr ? memory.table.key_in(slot) : slot;
  }
  __syncthreads();

  // 2. Place the lists within the block, and then the block among the others.
  std::uint32_t starts[found_items];
#pragma unroll
  for (int item = 0; item < found_items; ++item) starts[item] = take_places(&placed, lengths[item]);
  __syncthreads();
  if (threadIdx.x == 0) before_block = placed > 0 ? atomicAdd(memory.placed, placed) : 0;
  __syncthreads();

  // 3. Write the places and the records.
  FoundList found[found_items];
#pragma unroll
  for (int item = 0; item < found_items; ++item) {
    found[item] = {before_block + starts[item], lengths[item], keys[item]};
    if (lengths[item] > 0) memory.lists[slot_of(item)] = before_block + starts[item];
  }
  records.append(found);
}

__global__ void __launch_bounds__(scatter_threads)
    place_kernel(const __grid_constant__ EntryReader reader, CountingMemory memory) {
  const std::int64_t entry = blockIdx.x * scatter_threads + threadIdx.x;
  if (entry >= reader.count()) return;
  const RankedEntry ranked = memory.ranked[entry];
  const std::uint64_t payload = reader.load_payload(reader.locate(entry));
  if (ranked.slot != dropped_key)
    reader.store_payload(memory.payloads, memory.lists[ranked.slot] + ranked.rank, payload);
}

class CountingSort : public ListMaker {
 public:
  CountingSort(const Call& call, const Scatter& scatter, const ListPlan& plan)
      : ListMaker(call, scatter, plan) {
    memory_.table.slots = static_cast<std::uint32_t>(plan.slots);
  }

  void place(ScratchLayout& layout) override {
    const std::size_t before = layout.bytes();
    layout.place(memory_.lists, plan_.slots);
    if (plan_.is_hashed) layout.place(memory_.table.owners, plan_.slots);
    layout.place(memory_.placed, 1);
    cleared_bytes_ = layout.bytes() - before;
    layout.place(memory_.ranked, plan_.entries);
    layout.place(memory_.payloads, plan_.entries * plan_.payload_bytes);
  }

  const void* run(const ListRecords& records, std::int64_t first_key) override {
    const auto launch = [&](auto kernel, std::int64_t items, int per_block, int threads,
                            const auto&... arguments) {
      kit::launch(call_.name(), kernel, {kit::ceil_div<std::int64_t>(items, per_block), threads},
                  call_.stream().handle, arguments...);
    };
    const EntryReader reader(call_, scatter_, plan_, first_key);
    cuda::clear(memory_.lists, cleared_bytes_, call_);
    launch(count_kernel, plan_.entries, count_threads, count_threads, reader, memory_, records);
    launch(start_kernel, plan_.slots, found_per_block, scatter_threads, memory_, records);
    launch(place_kernel, plan_.entries, scatter_threads, scatter_threads, reader, memory_);
    return memory_.payloads;
  }

 private:
  CountingMemory memory_{};
  std::size_t cleared_bytes_ = 0;
};

}  // namespace

std::unique_ptr<ListMaker> group_by_counting(const Call& call, const Scatter& scatter,
                                             const ListPlan& plan) {
  return std::make_unique<CountingSort>(call, scatter, plan);
}

}  // namespace gridstride::detail
