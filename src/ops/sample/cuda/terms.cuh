// The terms of a weighted gather, and how a warp adds them up.
//
// A gather's `Terms` give each row of the result a `List`, through `open(row)`. A list has
//
//   offset          that of its row in the destination
//   size            its length
//   term(i)         its `Candidate` number i. It is fastest if i rises from call to call
//   add_all         optionally, a faster way for one lane to add all of its terms
//   report_fault()  optionally, records any bad data that the list has met
//
// Finding a term can cost more than adding it to a few channels. So the lanes of a team first find
// different terms, and put them in a queue in shared memory. Then each lane adds all of those, in
// its own channels.
#pragma once

#include "exact/cuda/one_sided_sum.cuh"
#include "gridstride/kit/detail/bits.hpp"
#include "gridstride/kit/pack.cuh"
#include "ops/sample/cuda/plan.hpp"
#include "traverse/lanes.cuh"
#include "traverse/opaque.cuh"

namespace gridstride::detail::sample {

__device__ inline int warp_of_block() { return static_cast<int>(threadIdx.x / kit::warp_size); }

/// The position of the lowest and of the highest bit that is set, or -1 if none is.
__device__ inline int lowest_bit(unsigned bits) { return __ffs(static_cast<int>(bits)) - 1; }
__device__ inline int highest_bit(unsigned bits) { return 31 - __clz(static_cast<int>(bits)); }

/// Returns `use(Sum{})`, with the accumulator of a gather's first kernel for elements of type T.
template <class T, class Use>
auto with_light_sum(Use use) {
  using InFloat32 = std::conditional_t<kit::is_float16<T>, OneSidedSum, Float32Sum<1>>;
  return with_first_pass<BoundsOf<T>, InFloat32>(use);
}

/// The source's row at `offset`, times `weight`.
template <class Real, class Index>
struct alignas(2 * kit::max(sizeof(Real), sizeof(Index))) WeightedRow {
  Real weight;
  Index offset;
};

/// A list may hold entries that turn out not to be terms, such as those with no weight.
template <class Real, class Index>
struct Candidate {
  WeightedRow<Real, Index> row;
  bool is_term;
};

/// The two tensors of a gather, with their strides between channels.
template <class T, class Index>
struct Operands {
  const T* source;
  T* destination;
  Index source_step;
  Index destination_step;
  Index channels;
  bool stores_packs;
  bool force_exact;

  Operands(const ConstView& from, const View& to, bool is_exact_forced)
      : source(static_cast<const T*>(from.data())),
        destination(static_cast<T*>(to.data())),
        source_step(step_of<Index>(from, 1)),
        destination_step(step_of<Index>(to, 1)),
        channels(static_cast<Index>(to.shape()[1])),
        stores_packs(has_packed_channels(to)),
        force_exact(is_exact_forced) {}
};

/// The channels that one lane takes in one group: up to `Loads` runs of `Width`, which alternate
/// with those of its team's other lanes. A run of several channels is one pack. The loads of
/// `Batch` terms are in flight together. More hide more latency, and take more registers.
template <class Element, class IndexType, int Loads, int Width = 1, int Batch = 4>
struct Columns {
  using T = Element;
  using Index = IndexType;
  using Load = kit::Pack<T, Width>;
  static constexpr int loads = Loads;
  static constexpr int width = Width;
  static constexpr int count = Loads * Width;
  static constexpr int batch = sizeof(T) == 8 ? kit::max(Batch / 2, 2) : Batch;

  Index first;
  int spacing;
  /// The channels from `first` to the end of the row.
  Index left;

  __device__ Columns(Index channels, Index group, int lanes, int lane)
      : first((group * Loads * lanes + lane) * Width),
        spacing(lanes * Width),
        left(channels - first) {}

  __device__ bool has_load(int load) const { return load * spacing < left; }
  __device__ Index channel(int column) const {
    return first + column / Width * spacing + column % Width;
  }
};

/// Adds the candidates `term(first)`, `term(first + step)`, ... below `end` to a lane's sums.
/// Columns past the end of the row read its last channels again, which is cheaper than to skip
/// them.
template <class Own, class Sum, class Position, class Find>
__device__ void add_terms(const Operands<typename Own::T, typename Own::Index>& operands,
                          const Own& columns, Sum (&sums)[Own::count], Position first,
                          Position step, Position end, Find term) {
  using T = typename Own::T;
  using Index = typename Own::Index;
  const T* starts[Own::loads];
#pragma unroll
  for (int j = 0; j < Own::loads; ++j) {
    const Index channel =
        kit::min<Index>(columns.channel(j * Own::width), operands.channels - Own::width);
    starts[j] = opaque(operands.source + channel * (Own::width > 1 ? 1 : operands.source_step));
  }
#pragma unroll 1
  for (; first < end; first += Own::batch * step) {
    Candidate<kit::Wide<T>, Index> found[Own::batch];
#pragma unroll
    for (int i = 0; i < Own::batch; ++i) {
      // An entry past the end repeats the first, so that no branch separates the loads.
      const bool exists = i == 0 || first + i * step < end;
      found[i] = term(exists ? first + i * step : first);
      found[i].is_term &= exists;
    }
    typename Own::Load values[Own::batch][Own::loads] = {};
#pragma unroll
    for (int i = 0; i < Own::batch; ++i) {
      if (!found[i].is_term) continue;
#pragma unroll
      for (int j = 0; j < Own::loads; ++j)
        values[i][j] = Own::Load::load(starts[j] + found[i].row.offset);
    }
#pragma unroll
    for (int i = 0; i < Own::batch; ++i) {
      // In a long batch few terms are missing, and adding 0 * 0 for them lets the others overlap.
      if (Own::batch <= 4 && !found[i].is_term) continue;
      const auto weight = found[i].is_term ? found[i].row.weight : 0;
#pragma unroll
      for (int k = 0; k < Own::count; ++k)
        sums[k].add(weight, values[i][k / Own::width].wide(k % Own::width));
    }
  }
}

/// A team's part of its warp's queue. The teams' slots alternate, to spread them over the banks.
template <class Real, class Index>
struct Queue {
  WeightedRow<Real, Index>* slots;
  int stride;
  int capacity;

  /// Queues terms from a list's entries [begin, end), as far as there is room, and moves `begin`
  /// past them. Returns their number, and calls `on_term(row)` for each. The whole warp must call
  /// it. This team is the `lanes` lanes that start `lane` before the caller, and each finds up to
  /// `Batch` entries at a time.
  template <int Batch, class List, class OnTerm>
  __device__ int fill(List& list, Index& begin, Index end, int lanes, int lane,
                      OnTerm on_term) const {
    constexpr int batch = List::is_costly ? 1 : Batch;
    const unsigned team = all_lanes >> (kit::warp_size - lanes) << (lane_of_warp() - lane);
    const unsigned earlier = team & ~(all_lanes << lane_of_warp());
    int count = 0;
    __syncwarp();  // the last terms have been read
    for (;;) {
      const bool goes_on = begin < end && count + batch * lanes <= capacity;
      if (!__any_sync(all_lanes, goes_on)) break;
      Candidate<Real, Index> found[batch] = {};
      const Index at = begin + lane;
      if (goes_on && at < end) {
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const bool exists = at + i * lanes < end;
          found[i] = list.term(exists ? at + i * lanes : at);
          found[i].is_term &= exists;
        }
      }
      if (goes_on) begin += batch * lanes;
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const unsigned terms = __ballot_sync(all_lanes, found[i].is_term);
        if (found[i].is_term) {
          slots[(count + __popc(terms & earlier)) * stride] = found[i].row;
          on_term(found[i].row);
        }
        count += __popc(terms & team);
      }
    }
    __syncwarp();
    return count;
  }

  __device__ Candidate<Real, Index> operator()(int slot) const {
    return {slots[slot * stride], true};
  }
};

/// Stores the results that a lane's bounds on a list's sums give, and returns whether they are all
/// decided.
template <class Own, class Sum, class List>
__device__ bool store_bounded(const Operands<typename Own::T, typename Own::Index>& operands,
                              const Own& columns, const Sum (&sums)[Own::count], const List& list) {
  using T = typename Own::T;
  const Rounding rounding{dtype_of<T>, Statistic::sum, list.size};
  bool is_decided = !operands.force_exact;
#pragma unroll
  for (int j = 0; j < Own::loads; ++j) {
    if (!columns.has_load(j)) break;
    const auto results = Own::Load::of([&](int i) {
      const Verdict verdict = sums[j * Own::width + i].verdict(rounding);
      is_decided &= verdict.decided;
      return from_bits<T>(verdict.bits);
    });
    T* const out = operands.destination +
                   (list.offset + columns.channel(j * Own::width) * operands.destination_step);
    if (Own::width == 1 || operands.stores_packs) {
      results.store(out);
    } else {
#pragma unroll
      for (int i = 0; i < Own::width; ++i) out[i * operands.destination_step] = results[i];
    }
  }
  return is_decided;
}

/// The fast pass over one group of a row's channels, by one lane, which needs no queue. Returns
/// whether it has decided all results.
template <class Own, class Sum, class List>
__device__ bool gather_by_lane(const Operands<typename Own::T, typename Own::Index>& operands,
                               List& list, typename Own::Index group) {
  using Index = typename Own::Index;
  const Own columns(operands.channels, group, 1, 0);
  Sum sums[Own::count] = {};
  if constexpr (requires { list.add_all(operands, columns, sums); }) {
    list.add_all(operands, columns, sums);
  } else {
    add_terms(operands, columns, sums, Index{0}, Index{1}, list.size,
              [&](Index at) { return list.term(at); });
  }
  return store_bounded(operands, columns, sums, list);
}

}  // namespace gridstride::detail::sample
