// Groups a scatter's entries by a counting sort in two steps: first by bucket, and then by slot
// within each. Every scattered access of both goes to shared memory.
//
//   keys               7 2 9 2 3 7 2      here the even keys are one bucket, and the odd another
//   survey_kernel                         finds the hot keys in a sample
//   histogram_kernel   3 | 4              the size of each bucket
//   deal_kernel        2 2 2|7 9 3 7      a block sorts its chunk, and appends a run to each bucket
//   group_kernel      [2 2 2|3|7 7|9]     a block groups each bucket
//
// Where the payloads are single terms, `group_kernel` also sums the short lists, which it has at
// hand. Only long and undecided ones then get a record. bucket_plan.hpp defines buckets, slots, hot
// keys and chunks.
#include <type_traits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/scatter/cuda/bucket_lists.cuh"
#include "ops/scatter/cuda/grouping.cuh"
#include "ops/scatter/cuda/key_table.cuh"
#include "ops/scatter/cuda/near_entries.cuh"
#include "ops/scatter/cuda/places.cuh"
#include "ops/scatter/cuda/results.cuh"

namespace gridstride::detail {
namespace {

/// A thread of `group_kernel` sums lists of up to this length. Its warp waits for the longest.
constexpr std::uint32_t longest_summed = 64;

/// A key is hot if it has so many of the sampled entries. A lower share catches more keys that
/// crowd their buckets, and more that do not.
constexpr int sampled_entries = 1024;
constexpr std::uint32_t least_hot_samples = 4;

__device__ std::uint32_t hot_place(std::uint32_t key) { return hash_of(key) >> (32 - hot_bits); }

/// Gives each key its bucket, from a block's own copy of the hot keys.
class BucketFinder {
 public:
  /// Every thread of the block must construct it, and pass a barrier before it is used.
  __device__ BucketFinder(const BucketPlan& plan, const BucketMemory& memory) : plan_(plan) {
    for (const int i : kit::block_stride(hot_buckets)) hot_keys()[i] = memory.hot_keys[i];
  }

  __device__ std::uint32_t operator()(std::uint32_t key) const {
    const std::uint32_t place = hot_place(key);
    return hot_keys()[place] == key ? plan_.ordinary() + place : plan_.map.bucket_of(key);
  }

 private:
  __device__ static std::uint32_t* hot_keys() {
    __shared__ std::uint32_t own[hot_buckets];
    return own;
  }

  const BucketPlan& plan_;
};

/// One block, with a thread for each sampled entry. It also clears the later kernels' counters.
__global__ void __launch_bounds__(sampled_entries)
    survey_kernel(const __grid_constant__ NearEntries entries, BucketPlan plan, BucketMemory memory,
                  const __grid_constant__ ListRecords records) {
  constexpr int slots = 2 * sampled_entries;
  __shared__ std::uint32_t owners[slots];
  __shared__ std::uint32_t counts[slots];
  // For each hot bucket: the count and the slot of its most frequent key, in the halves of a word.
  __shared__ std::uint32_t hottest[hot_buckets];
  // Multiples of the golden ratio spread evenly, and follow no period of the data.
  const std::uint32_t key = entries.key_of(__umulhi(hash_of(threadIdx.x), entries.count));
  for (const int slot : kit::block_stride(slots)) owners[slot] = counts[slot] = 0;
  for (const int i : kit::block_stride(hot_buckets)) hottest[i] = 0;
  for (const int bucket : kit::block_stride(plan.count())) memory.sizes[bucket] = 0;
  if (threadIdx.x == 0) *memory.finished = 0;
  records.clear();
  __syncthreads();

  const KeyTable table{owners, slots};
  if (key != dropped_key) {
    const std::uint32_t slot = table.claim(key, hash_of(key)).slot;
    const std::uint32_t count = atomicAdd(&counts[slot], 1) + 1;
    if (count >= least_hot_samples) atomicMax(&hottest[hot_place(key)], count << 16 | slot);
  }
  __syncthreads();
  for (const int i : kit::block_stride(hot_buckets))
    memory.hot_keys[i] = hottest[i] != 0 ? table.key_in(hottest[i] % 0x10000) : dropped_key;
}

/// Calls `visit(bucket, exists)` with all lanes of a warp, until every bucket has had a thread.
template <class Visit>
__device__ void for_each_bucket(const BucketPlan& plan, Visit visit) {
  for (int bucket = static_cast<int>(threadIdx.x); bucket - lane_of_warp() < plan.count();
       bucket += static_cast<int>(blockDim.x))
    visit(bucket, bucket < plan.count());
}

__global__ void __launch_bounds__(bucket_threads, 2)
    histogram_kernel(const __grid_constant__ NearEntries entries, BucketPlan plan,
                     BucketMemory memory) {
  auto* const sizes = shared_array<std::uint32_t>();
  __shared__ std::uint32_t placed;
  const BucketFinder bucket_of(plan, memory);
  if (threadIdx.x == 0) placed = 0;
  for (const int bucket : kit::block_stride(plan.count())) sizes[bucket] = 0;
  __syncthreads();

  // 1. Count this block's entries for each bucket, and add that to the others' counts.
  std::int64_t bad = 0;
  constexpr std::uint32_t batch = bucket_items * bucket_threads;
  for (std::uint32_t first = blockIdx.x * batch + threadIdx.x; first < entries.count;
       first += gridDim.x * batch) {
    std::uint32_t keys[bucket_items];
    entries.load_keys(first, keys, bad, [](const auto&) {});
#pragma unroll
    for (const std::uint32_t key : keys) {
      if (key != dropped_key) atomicAdd(&sizes[bucket_of(key)], 1);
    }
  }
  __syncthreads();
  for (const int bucket : kit::block_stride(plan.count())) {
    if (sizes[bucket] > 0) atomicAdd(&memory.sizes[bucket], sizes[bucket]);
  }
  entries.indices.report(bad);

  // 2. The last block to finish gives each bucket its place.
  __threadfence();
  __syncthreads();
  const bool is_last = threadIdx.x == 0 && atomicAdd(memory.finished, 1) == gridDim.x - 1;
  if (__syncthreads_or(is_last) == 0) return;
  __threadfence();
  for (const int bucket : kit::block_stride(plan.count()))
    sizes[bucket] = __ldcg(&memory.sizes[bucket]);
  for_each_bucket(plan, [&](int bucket, bool exists) {
    const std::uint32_t start = take_places(&placed, exists ? sizes[bucket] : 0);
    if (exists) memory.cursors[bucket] = start;
  });
}

/// One block for each chunk. `Word` is the payloads' type.
template <class Word>
__global__ void __launch_bounds__(kit::max_block_threads)
    deal_kernel(const __grid_constant__ NearEntries entries, BucketPlan plan, BucketMemory memory) {
  // The chunk, sorted: each entry's payload, and its bucket and slot in the halves of a "label".
  Word* const payloads = shared_array<Word>();
  auto* const labels = reinterpret_cast<std::uint32_t*>(payloads + plan.chunk());
  // For each bucket: the length of its run and then its start, and how far it moves to its place in
  // memory.
  std::uint32_t* const runs = labels + plan.chunk();
  std::uint32_t* const targets = runs + plan.count();
  __shared__ std::uint32_t placed;
  const BucketFinder bucket_of(plan, memory);
  if (threadIdx.x == 0) placed = 0;
  for (const int bucket : kit::block_stride(plan.count())) runs[bucket] = 0;

  // 1. Load the chunk, and rank each entry in its run. `histogram_kernel` has reported bad indices.
  std::uint32_t own[bucket_items];
  Word loaded[bucket_items];
  std::uint32_t ranks[bucket_items];
  std::int64_t bad = 0;
  entries.load_keys(blockIdx.x * plan.chunk() + threadIdx.x, own, bad,
                    [&](const auto& offsets) { entries.load_payloads(offsets, loaded); });
  __syncthreads();
#pragma unroll
  for (int item = 0; item < bucket_items; ++item) {
    const std::uint32_t key = own[item];
    const std::uint32_t bucket = key != dropped_key ? bucket_of(key) : no_counter;
    ranks[item] = take_place(runs, bucket);
    own[item] = key != dropped_key ? bucket << 16 | plan.map.slot_of(key) : key;
  }
  __syncthreads();

  // 2. Give each run its place, in the chunk and in its bucket.
  for_each_bucket(plan, [&](int bucket, bool exists) {
    const std::uint32_t length = exists ? runs[bucket] : 0;
    if (!__any_sync(all_lanes, length > 0)) return;
    const std::uint32_t target = length > 0 ? atomicAdd(&memory.cursors[bucket], length) : 0;
    const std::uint32_t start = take_places(&placed, length);
    if (length == 0) return;
    runs[bucket] = start;
    targets[bucket] = target - start;
  });
  __syncthreads();

  // 3. Sort the chunk.
#pragma unroll
  for (int item = 0; item < bucket_items; ++item) {
    if (own[item] == dropped_key) continue;
    const std::uint32_t place = runs[own[item] >> 16] + ranks[item];
    labels[place] = own[item];
    payloads[place] = loaded[item];
  }
  __syncthreads();

  // 4. Write the runs.
#pragma unroll
  for (int item = 0; item < bucket_items; ++item) {
    const std::uint32_t place = item * blockDim.x + threadIdx.x;
    if (place >= placed) break;
    const std::uint32_t target = targets[labels[place] >> 16] + place;
    memory.slots[target] = static_cast<std::uint16_t>(labels[place]);
    reinterpret_cast<Word*>(memory.dealt_payloads)[target] = payloads[place];
  }
}

template <class T>
struct GroupArguments {
  BucketPlan plan;
  BucketMemory memory;
  ListRecords records;
  std::int64_t entries;
  /// Null unless the payloads are the terms.
  T* out;
  NearMap<2> keys;
  ResultRule<T> rule;
};

/// Sums those of a thread's lists that are short, and whose bounds decide them, and takes them out
/// of `found`. The lists' places count from `payloads`.
template <class Sum, class T, class Word>
__device__ void sum_short_lists(const GroupArguments<T>& args, const Word* payloads,
                                FoundList (&found)[found_items]) {
  T* out[found_items];
  T values[found_items];
#pragma unroll
  for (int item = 0; item < found_items; ++item) {
    out[item] = args.out + args.keys.locate(found[item].key).of[Scatter::out];
    values[item] = found[item].entries > 0 ? *out[item] : T{};
  }
#pragma unroll
  for (int item = 0; item < found_items; ++item) {
    const auto length = static_cast<std::uint32_t>(found[item].entries);
    if (length == 0 || length > longest_summed) continue;
    const Word* const terms = payloads + found[item].first;
    Sum sum{};
#pragma unroll 1
    for (std::uint32_t i = 0; i < length; ++i)
      sum.add(args.rule.alpha, kit::widen(from_bits<T>(terms[i])));
    sum.add(kit::widen(values[item]));
    if (!args.rule.template decide<false>(sum, length, values[item])) continue;
    *out[item] = values[item];
    found[item].entries = 0;
  }
}

/// One block for each bucket. If the payloads are offsets, T is int32.
template <class T, class Sum>
__global__ void __launch_bounds__(bucket_threads, 2)
    group_kernel(const __grid_constant__ GroupArguments<T> args) {
  using Word = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  // 1. Group the entries. A hot bucket is one list already, where it was dealt.
  if (const int hot = static_cast<int>(blockIdx.x) - args.plan.ordinary(); hot >= 0) {
    const std::uint32_t size = args.memory.sizes[blockIdx.x];
    if (size == 0) return;
    FoundList found[found_items] = {};
    if (threadIdx.x == 0)
      found[0] = {args.entries + args.memory.cursors[blockIdx.x] - size, size,
                  args.memory.hot_keys[hot]};
    return args.records.append(found);
  }
  const Bucket<Word> bucket(args.plan, args.memory);

  // 2. Sum each list, or else record it.
  bool has_records = false;
  for (std::uint32_t first = 0; first < bucket.used_count; first += found_items * bucket_threads) {
    FoundList found[found_items];
#pragma unroll
    for (int item = 0; item < found_items; ++item) {
      const std::uint32_t i = first + item * bucket_threads + threadIdx.x;
      const std::uint32_t slot = bucket.used[kit::min(i, bucket.used_count - 1)];
      const std::uint32_t place = slot > 0 ? bucket.ends[slot - 1] : 0;
      found[item] = {place, i < bucket.used_count ? bucket.ends[slot] - place : 0,
                     args.plan.map.key_of(blockIdx.x, slot)};
    }
    if (args.out != nullptr) sum_short_lists<Sum>(args, bucket.payloads, found);
    bool is_left = false;
#pragma unroll
    for (FoundList& list : found) {
      list.first += bucket.start;
      is_left |= list.entries > 0;
    }
    if (__syncthreads_or(is_left) == 0) continue;
    args.records.append(found);
    has_records = true;
  }

  // 3. Recorded lists need their payloads in global memory.
  Word* const grouped = reinterpret_cast<Word*>(args.memory.grouped_payloads) + bucket.start;
  if (has_records && bucket.payloads != grouped) {
    for (const std::uint32_t i : kit::block_stride(bucket.size)) grouped[i] = bucket.payloads[i];
  }
}

class BucketSort : public ListMaker {
 public:
  using ListMaker::ListMaker;

  void place(ScratchLayout& layout) override {
    const std::int64_t payload_bytes = plan_.entries * plan_.payload_bytes;
    layout.place(memory_.sizes, plan_.buckets.count());
    layout.place(memory_.finished, 1);
    layout.place(memory_.hot_keys, hot_buckets);
    layout.place(memory_.cursors, plan_.buckets.count());
    layout.place(memory_.slots, plan_.entries);
    layout.place(memory_.grouped_payloads, 2 * payload_bytes);
  }

  /// A scatter by buckets has so few keys that `first_key` is always 0.
  const void* run(const ListRecords& records, std::int64_t) override {
    const BucketPlan& buckets = plan_.buckets;
    const auto launch = [&](auto kernel, const kit::LaunchPlan& plan, const auto&... arguments) {
      kit::launch(call_.name(), kernel, plan, call_.stream().handle, arguments...);
    };
    const bool is_wide = plan_.payload_bytes == 8;
    const bool sums = plan_.sums_in_buckets();
    const NearEntries entries{NearMap<4>(scatter_.entries),
                              IndexReader(call_, scatter_),
                              scatter_.source_data,
                              static_cast<std::uint32_t>(plan_.entries),
                              static_cast<std::uint32_t>(scatter_.key_step),
                              static_cast<std::uint32_t>(plan_.lowest_offset),
                              sums ? size_of(scatter_.dtype) : 0};
    memory_.dealt_payloads = memory_.grouped_payloads + plan_.entries * plan_.payload_bytes;
    launch(survey_kernel, {1, sampled_entries}, entries, buckets, memory_, records);
    launch(histogram_kernel, buckets.histogram, entries, buckets, memory_);
    launch(is_wide ? deal_kernel<std::uint64_t> : deal_kernel<std::uint32_t>, buckets.dealing,
           entries, buckets, memory_);
    dispatch(sums ? scatter_.dtype : DType::int32, [&]<class T>(T) {
      const auto kernel =
          with_first_pass<GuardedBoundsOf<T>>([]<class Sum>(Sum) { return group_kernel<T, Sum>; });
      launch(kernel, buckets.grouping,
             GroupArguments<T>{buckets, memory_, records, plan_.entries,
                               sums ? static_cast<T*>(scatter_.out_data) : nullptr,
                               NearMap<2>(scatter_.keys),
                               sums ? ResultRule<T>(call_, scatter_) : ResultRule<T>()});
    });
    return memory_.grouped_payloads;
  }

 private:
  BucketMemory memory_{};
};

}  // namespace

std::unique_ptr<ListMaker> group_in_buckets(const Call& call, const Scatter& scatter,
                                            const ListPlan& plan) {
  return std::make_unique<BucketSort>(call, scatter, plan);
}

}  // namespace gridstride::detail
