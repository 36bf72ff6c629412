// Groups the items of a sparse matrix by key, with a counting sort. The order within a group is
// whatever the atomics give, which is enough for an exact sum.
//
//   count_kernel   key of each item    2  0  2  1  2       ranks    0  0  1  0  2
//                  counts              1  1  3
//   scan           starts              0  1  2  5
//   place_kernel   records             r1 r3 r0 r2 r4      each at its start plus its rank
//
// An item is a point, a bin or a term, and a key is a cell of the destination. A row of the result
// finds its terms in a few *runs* of neighbouring keys. A `Matrix` has
//
//   items(), keys()              their numbers
//   load(item)                   optionally, what the next two take in place of the item. It has
//                                no branch, so the loads of several items are in flight together
//   record(item)                 what a term needs of the item
//   key(record, item)            its key, or -1 to drop it
//   report(item)                 is called once for each dropped item
//   may_come_grouped             whether to ask `follows_in_order(item)` of every item
//
// That is all that a `Sort` needs. To be `Grouped` as the terms of a gather, it also has
//
//   destination(row)             the row's `offset`, and its coordinates
//   runs(), run(destination, r)  the keys of each run; `fixed_runs` is their number, or else 0
//   term(record, destination)    a `Candidate`
//   is_costly                    whether a term takes long to find
//   suits_single_lanes           whether it is so cheap that a lane needs no queue
#pragma once

#include "gridstride/kit/launch.cuh"
#include "ops/sample/cuda/scan.hpp"
#include "ops/sample/cuda/terms.cuh"
#include "runtime/scratch.hpp"

namespace gridstride::detail::sample {

/// The keys, or the positions of records, from `begin` up to `end`.
template <class Index>
struct Run {
  Index begin;
  Index end;
};

/// Numbers the records of a few runs one after another. `Count` is known, so all stay in registers.
template <class Index, int Count>
class FixedRuns {
 public:
  /// Returns the total length.
  template <class Find>
  __device__ Index open(int, Find run) {
    Index total = 0;
#pragma unroll
    for (int r = 0; r < Count; ++r) {
      const Run<Index> positions = run(r);
      shifts_[r] = positions.begin - total;
      total += positions.end - positions.begin;
      ends_[r] = total;
    }
    return total;
  }

  template <class Find>
  __device__ Index position(Index entry, Find) const {
    Index shift = shifts_[0];
#pragma unroll
    for (int r = 1; r < Count; ++r) shift = entry >= ends_[r - 1] ? shifts_[r] : shift;
    return entry + shift;
  }

 private:
  Index shifts_[Count];
  Index ends_[Count];
};

/// The same for up to 32 runs. It holds one at a time, and remembers which are not empty.
template <class Index>
class WalkedRuns {
 public:
  template <class Find>
  __device__ Index open(int count, Find run) {
    Index total = 0;
#pragma unroll 2
    for (int r = 0; r < count; ++r) {
      const Run<Index> positions = run(r);
      total += positions.end - positions.begin;
      filled_ |= positions.end > positions.begin ? 1U << r : 0;
    }
    ahead_ = filled_;
    return total;
  }

  template <class Find>
  __device__ Index position(Index entry, Find run) {
    if (entry < entries_.begin) entries_ = {}, ahead_ = filled_;
    for (; entry >= entries_.end; ahead_ &= ahead_ - 1) {
      const Run<Index> positions = run(lowest_bit(ahead_));
      shift_ = positions.begin - entries_.end;
      entries_ = {entries_.end, positions.end - shift_};
    }
    return entry + shift_;
  }

 private:
  unsigned filled_ = 0;
  unsigned ahead_ = 0;
  Run<Index> entries_ = {};
  Index shift_ = 0;
};

/// A matrix, and the arrays that group its items.
template <class Matrix>
struct Sort {
  using Index = typename Matrix::Index;
  using Record = typename Matrix::Record;
  /// A record that would take too much scratch memory is made again from its item's number.
  static constexpr bool stores_records = sizeof(Record) + sizeof(Index) <= 24;
  using Stored = std::conditional_t<stores_records, Record, Index>;

  Matrix matrix;
  /// Where each key's records start, and where the last key's end.
  Index* starts = nullptr;
  Stored* records = nullptr;
  Index* ranks = nullptr;
  /// Set unless the items came in the order of their keys, with none dropped. It starts at zero.
  Index* is_shuffled = nullptr;
  Scan<Index> scan = {};

  /// Whether the items came grouped already. If so, no record has been placed.
  __device__ bool is_in_place() const { return Matrix::may_come_grouped && *is_shuffled == 0; }

  __device__ Run<Index> positions(const Run<Index>& keys) const {
    return {__ldg(starts + keys.begin), __ldg(starts + keys.end)};
  }

  __device__ Record record_at(Index position) const {
    if constexpr (stores_records) {
      return records[position];
    } else {
      return matrix.record(records[position]);
    }
  }

  /// Places the arrays that the caller must clear.
  void place_counters(ScratchLayout& layout) {
    layout.place(starts, matrix.keys() + 2);
    is_shuffled = starts != nullptr ? starts + matrix.keys() + 1 : nullptr;
  }

  /// Places the other arrays, and the scan's workspace.
  void place(const Call& call, ScratchLayout& layout) {
    layout.place(records, matrix.items());
    layout.place(ranks, matrix.items());
    scan.place(call, layout, matrix.keys() + 1);
  }

  /// Queues the sort.
  void prepare(const Call& call);
};

/// A sorted matrix as the `Terms` of a gather.
template <class Matrix>
struct Grouped : Sort<Matrix> {
  using Index = typename Matrix::Index;
  using Argument = const Grouped&;
  static constexpr bool suits_single_lanes = Matrix::suits_single_lanes;
  static constexpr bool shares_lists = false;
  /// Only bilinear points, which have two runs, can be a `TermCounts::is_warp`.
  static constexpr bool may_warp = Matrix::fixed_runs == 2;
  static_assert(!Matrix::may_come_grouped, "a list reads the placed records");

  explicit Grouped(const Matrix& items) : Sort<Matrix>{items} {}

  class List {
   public:
    static constexpr bool is_costly = Matrix::is_costly;
    Index offset;
    Index size;

    __device__ List(const Grouped& grouped, Index row)
        : grouped_(grouped), destination_(grouped.matrix.destination(row)) {
      offset = destination_.offset;
      size = runs_.open(grouped.matrix.runs(), finder());
    }

    __device__ auto term(Index entry) {
      return grouped_.matrix.term(grouped_.record_at(runs_.position(entry, finder())),
                                  destination_);
    }

   private:
    __device__ auto finder() const {
      return [this](int r) { return grouped_.positions(grouped_.matrix.run(destination_, r)); };
    }

    const Grouped& grouped_;
    typename Matrix::Destination destination_;
    std::conditional_t<Matrix::fixed_runs == 0, WalkedRuns<Index>,
                       FixedRuns<Index, kit::max(Matrix::fixed_runs, 1)>>
        runs_;
  };

  __device__ List open(Index row) const { return {*this, row}; }
};

/// Item number `i` of this thread.
template <class Index>
__device__ Index item_of_thread(int i) {
  return (static_cast<Index>(blockIdx.x) * grouping_items + i) * grouping_threads +
         static_cast<Index>(threadIdx.x);
}

template <class Matrix>
__device__ auto load_item(const Matrix& matrix, int i) {
  using Index = typename Matrix::Index;
  const Index item = kit::min<Index>(item_of_thread<Index>(i), matrix.items() - 1);
  if constexpr (requires { matrix.load(item); }) {
    return matrix.load(item);
  } else {
    return item;
  }
}

/// The lanes that have this lane's key, or just this lane. Finding them is slow where all keys
/// differ, so it first looks for a sign of crowding: a key that two distant lanes share. The whole
/// warp must call it.
template <class Index>
__device__ unsigned lanes_with_key(Index key) {
  const Index near = __shfl_xor_sync(all_lanes, key, 4);
  const Index far = __shfl_sync(all_lanes, key, lane_of_warp() + 11);
  const bool is_crowded = __any_sync(all_lanes, key >= 0 && (key == near || key == far));
  return is_crowded ? __match_any_sync(all_lanes, key) : 1U << lane_of_warp();
}

template <class Matrix>
__global__ void __launch_bounds__(grouping_threads)
    count_kernel(const __grid_constant__ Sort<Matrix> sort) {
  using Index = typename Matrix::Index;
  using Counter = std::conditional_t<sizeof(Index) == 4, unsigned, unsigned long long>;
  const Matrix& matrix = sort.matrix;

  // 1. Find the keys.
  decltype(load_item(matrix, 0)) items[grouping_items];
#pragma unroll
  for (int i = 0; i < grouping_items; ++i) items[i] = load_item(matrix, i);
  Index keys[grouping_items];
  bool is_shuffled = false;
#pragma unroll
  for (int i = 0; i < grouping_items; ++i) {
    keys[i] = matrix.key(matrix.record(items[i]), items[i]);
    if constexpr (Matrix::may_come_grouped)
      is_shuffled |= keys[i] < 0 || !matrix.follows_in_order(items[i]);
  }

  // 2. Count them. Lanes that crowd on one key add once, and share out the ranks.
  unsigned peers[grouping_items];
  Index firsts[grouping_items] = {};
#pragma unroll
  for (int i = 0; i < grouping_items; ++i) {
    const Index item = item_of_thread<Index>(i);
    if (item >= matrix.items()) {
      keys[i] = -1;
    } else if (keys[i] < 0) {
      matrix.report(item);
    }
    peers[i] = lanes_with_key(keys[i]);
    if (keys[i] >= 0 && lowest_bit(peers[i]) == lane_of_warp()) {
      firsts[i] = static_cast<Index>(atomicAdd(reinterpret_cast<Counter*>(sort.starts + keys[i]),
                                               static_cast<Counter>(__popc(peers[i]))));
    }
  }
#pragma unroll
  for (int i = 0; i < grouping_items; ++i) {
    const Index first = __shfl_sync(all_lanes, firsts[i], lowest_bit(peers[i]));
    const Index item = item_of_thread<Index>(i);
    if (item < matrix.items())
      sort.ranks[item] = first + __popc(peers[i] & ~(all_lanes << lane_of_warp()));
  }
  if constexpr (Matrix::may_come_grouped) {
    if (__syncthreads_or(is_shuffled) != 0 && threadIdx.x == 0) *sort.is_shuffled = 1;
  }
}

template <class Matrix>
__global__ void __launch_bounds__(grouping_threads)
    place_kernel(const __grid_constant__ Sort<Matrix> sort) {
  using Index = typename Matrix::Index;
  if (sort.is_in_place()) return;
  const Matrix& matrix = sort.matrix;
  decltype(load_item(matrix, 0)) items[grouping_items];
  Index positions[grouping_items];
#pragma unroll
  for (int i = 0; i < grouping_items; ++i) {
    items[i] = load_item(matrix, i);
    positions[i] = sort.ranks[kit::min<Index>(item_of_thread<Index>(i), matrix.items() - 1)];
  }
  typename Matrix::Record records[grouping_items];
  Index keys[grouping_items];
#pragma unroll
  for (int i = 0; i < grouping_items; ++i) records[i] = matrix.record(items[i]);
#pragma unroll
  for (int i = 0; i < grouping_items; ++i)
    keys[i] = item_of_thread<Index>(i) < matrix.items() ? matrix.key(records[i], items[i]) : -1;
#pragma unroll
  for (int i = 0; i < grouping_items; ++i)
    positions[i] += __ldg(sort.starts + kit::max<Index>(keys[i], 0));
#pragma unroll
  for (int i = 0; i < grouping_items; ++i) {
    if (keys[i] < 0) continue;
    if constexpr (alignof(typename Sort<Matrix>::Stored) == sizeof(uint4)) {
      // The compiler would store a record with padding in two halves, each a partial sector.
      const auto [x, y, z, w] = kit::bit_cast<uint4>(records[i]);
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(sort.records + positions[i]),
                   "r"(x), "r"(y), "r"(z), "r"(w));
    } else if constexpr (Sort<Matrix>::stores_records) {
      sort.records[positions[i]] = records[i];
    } else {
      sort.records[positions[i]] = item_of_thread<Index>(i);
    }
  }
}

template <class Matrix>
void Sort<Matrix>::prepare(const Call& call) {
  const kit::LaunchPlan launch{
      .blocks = kit::ceil_div<std::int64_t>(matrix.items(), grouping_items * grouping_threads),
      .threads = grouping_threads};
  kit::launch(call.name(), count_kernel<Matrix>, launch, call.stream().handle, *this);
  scan.run(call, starts);
  kit::launch(call.name(), place_kernel<Matrix>, launch, call.stream().handle, *this);
}

}  // namespace gridstride::detail::sample
