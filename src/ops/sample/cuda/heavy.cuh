// The rows that one team cannot finish: their lists are too long, or their bounds leave a result
// undecided.
//
// A whole warp takes such a *heavy* row, with tighter bounds. Each of its teams adds some of the
// terms, and the teams then join their sums. A still longer list is *divided* into pieces for
// different warps. Each leaves its bounds in scratch memory, and the last to arrive joins them.
#pragma once

#include "exact/cuda/float64_sums.cuh"
#include "ops/sample/cuda/warp_sums.cuh"
#include "traverse/prefetch.cuh"

namespace gridstride::detail::sample {

/// Bounds that are nearly always equal, and so an exact sum, for products of float32 or narrower.
/// Such a product is exact in float64, and cannot overflow it. So a sum that is not finite is the
/// right result.
struct ProductSum {
  CompensatedSum sum;

  __device__ void add(double weight, double value) { sum.add(weight * value); }
  __device__ ProductSum operator+(const ProductSum& other) const { return {sum + other.sum}; }

  __device__ Verdict verdict(const Rounding& rounding) const {
    const DirectedSum head{sum.head, sum.head};
    return (isfinite(sum.head) ? head + sum.lost : head).verdict(rounding);
  }
};

/// The accumulator for the rows that each light one leaves.
__host__ __device__ GuardedSum heavier(CompensatedSum);
__host__ __device__ ProductSum heavier(DirectedSum);
__host__ __device__ Float32Sum<2> heavier(Float32Sum<1>);
__host__ __device__ Float32Sum<1> heavier(OneSidedSum);

template <class Sum>
using HeavySum = decltype(heavier(Sum{}));

// Scratch memory is laid out for the float64 pass, and serves both.
static_assert(sizeof(GuardedSum) == heavy_bounds_bytes(8));
static_assert(sizeof(ProductSum) == heavy_bounds_bytes(4));
static_assert(sizeof(Float32Sum<2>) <= sizeof(ProductSum));

/// The exact pass of a warp, for one channel of a row. The whole warp must call it.
template <class Terms, class T, class Index>
__device__ __noinline__ void gather_exactly(typename Terms::Argument terms,
                                            const Operands<T, Index>& operands, Index row,
                                            Index channel) {
  auto list = terms.open(row);
  ExactOf<T> sum;
  const T* const column = operands.source + channel * operands.source_step;
  add_exactly<T>(sum, list.size, [&](Index at) {
    const auto [found, is_term] = list.term(at);
    using Found = Factors<kit::Wide<T>>;
    return is_term ? Found{found.weight, kit::widen(column[found.offset])} : Found{};
  });
  if (lane_of_warp() != 0) return;
  operands.destination[list.offset + channel * operands.destination_step] = take_rounded<T>(sum);
}

/// The channels that a warp takes at a time, which are at most as many as its lanes.
template <class Index>
struct ChannelGroup {
  Index number;
  Index first;
  int count;

  __device__ ChannelGroup(Index group, int size, Index channels)
      : number(group),
        first(group * size),
        count(static_cast<int>(kit::min<Index>(size, channels - first))) {}
};

/// Bounds the sums of a list's entries [begin, end). Lane i gets that of the group's channel i. The
/// whole warp must call it. `slots` has room for `Capacity` terms. A team has `lanes` lanes, and
/// there must be a team for each of a lane's `Loads` channels.
template <class Sum, int Loads, int Capacity, class List, class T, class Index>
__device__ Sum bound_by_warp(const Operands<T, Index>& operands, List& list, Index begin, Index end,
                             const ChannelGroup<Index>& group, int lanes,
                             WeightedRow<kit::Wide<T>, Index>* slots) {
  const int teams = kit::warp_size / lanes;
  const int team = lane_of_warp() / lanes;
  const int lane = lane_of_warp() - team * lanes;
  const bool has_one_load = Loads == 1 || operands.channels == 1;

  // 1. All lanes find terms, and the teams take turns to add them.
  Sum sums[Loads] = {};
  const Queue<kit::Wide<T>, Index> queue{slots, 1, Capacity};
  const T* const line = operands.source + group.first * operands.source_step;
  const auto fetch_early = [&](const auto& row) {
    if (lanes > 1) prefetch(line + row.offset);
  };
  while (begin < end) {
    const int count = queue.template fill<kit::min(Capacity / kit::warp_size, 4)>(
        list, begin, end, kit::warp_size, lane_of_warp(), fetch_early);
    const auto add_to = [&]<int Count>(Sum(&own)[Count]) {
      const Columns<T, Index, Count, 1, 8> columns(operands.channels, group.number, lanes, lane);
      add_terms(operands, columns, own, team, teams, team < teams ? count : 0, queue);
    };
    if (has_one_load) {
      Sum only[1] = {sums[0]};
      add_to(only);
      sums[0] = only[0];
    } else {
      add_to(sums);
    }
  }

  // 2. Join the teams' sums in the first team, and hand each channel to a lane of its own.
#pragma unroll 1
  for (int distance = 1; distance < teams; distance *= 2) {
#pragma unroll
    for (int k = 0; k < Loads; ++k) {
      if (k > 0 && has_one_load) break;
      const Sum other = shuffled(sums[k], lane_of_warp() + distance * lanes);
      if (team + distance < teams) sums[k] = sums[k] + other;
    }
  }
  Sum sum = sums[0];
#pragma unroll
  for (int k = 1; k < Loads; ++k) {
    const Sum joined = shuffled(sums[k], lane);
    if (team == k) sum = joined;
  }
  return sum;
}

/// Stores a group of a row's channels, from the bounds that `bound_by_warp` gives. The whole warp
/// must call it, since it reads the terms of each undecided channel again.
template <class Terms, class T, class Index, class Sum>
__device__ void store_by_warp(const Terms& terms, const Operands<T, Index>& operands, Index row,
                              Index offset, const ChannelGroup<Index>& group, const Sum& sum) {
  const Verdict verdict = sum.verdict({dtype_of<T>});
  const bool has_channel = lane_of_warp() < group.count;
  const bool is_decided = verdict.decided && !operands.force_exact;
  if (has_channel && is_decided) {
    operands.destination[offset + (group.first + lane_of_warp()) * operands.destination_step] =
        from_bits<T>(verdict.bits);
  }
  for (unsigned rest = __ballot_sync(all_lanes, has_channel && !is_decided); rest != 0;
       rest &= rest - 1)
    gather_exactly<Terms>(terms, operands, row, group.first + __ffs(static_cast<int>(rest)) - 1);
}

/// One of the `count` equal pieces of a row's list. A list that is not divided has one.
template <class Index>
struct Piece {
  Index row;
  int count;
  /// Where this piece and the list's first one keep their bounds.
  int place;
  int first_place;
};

/// The heavy rows of a gather. One kernel finds them, and the next one works through their pieces.
template <class T, class Index>
struct HeavyRows {
  /// The places that lists have asked for. It starts at zero.
  unsigned long long* asked;
  /// For each place: its piece, which has a `count` of 0 if the list did not fit; the bounds of
  /// each channel; and, at a list's first place, the pieces that have arrived for each group.
  Piece<Index>* pieces;
  void* bounds;
  int* arrivals;
  int places;
  Index groups;
  Index piece_terms;
  /// A bit for each row, which is set if the row is heavy and not divided. Neighbouring rows are in
  /// different words, so that they go to different warps. All start at zero.
  unsigned* marks;
  kit::Divisor<std::make_unsigned_t<Index>> words;

  __device__ void mark(Index row) const {
    const auto [bit, word] = words.divmod_small(row);
    atomicOr(marks + word, 1U << bit);
  }

  /// Returns false if the list is too short to divide, or if there is no room for its bounds.
  __device__ bool divide(Index row, Index size) const {
    if (size <= piece_terms) return false;
    // With more pieces than about the root of its size, joining them would take longer than adding
    // one up.
    const Index most = Index{1} << ((kit::bit_width(size) - 1) / 2);
    const auto count = static_cast<int>(kit::min(kit::ceil_div(size, piece_terms), most));
    const unsigned long long before = atomicAdd(asked, static_cast<unsigned long long>(count));
    const auto first = static_cast<int>(kit::min<unsigned long long>(before, places));
    const bool fits = count <= places - first;
#pragma unroll 1
    for (int place = first; place < first + kit::min(count, places - first); ++place)
      pieces[place] = {row, fits ? count : 0, place, first};
#pragma unroll 1
    for (Index group = 0; fits && group < groups; ++group) arrivals[first * groups + group] = 0;
    return fits;
  }

  /// Leaves a piece's bounds for the others, and returns whether it is the last to arrive. The
  /// whole warp must call it.
  template <class Sum>
  __device__ bool arrive(const Piece<Index>& piece, const ChannelGroup<Index>& group,
                         Index channels, const Sum& sum) const {
    if (lane_of_warp() < group.count)
      static_cast<Sum*>(bounds)[piece.place * channels + group.first + lane_of_warp()] = sum;
    __threadfence();
    __syncwarp();
    int earlier = 0;
    if (lane_of_warp() == 0)
      earlier = atomicAdd(arrivals + (piece.first_place * groups + group.number), 1);
    return __shfl_sync(all_lanes, earlier, 0) == piece.count - 1;
  }
};

/// Joins the bounds of `pieces` pieces, which are `step` apart. Lane i gets channel i of `count`.
/// The whole warp must call it, after the last piece has arrived.
template <class Sum, class Index>
__device__ __noinline__ Sum join_pieces(const Sum* bounds, int pieces, Index step, int count) {
  __threadfence();  // the other pieces' stores came before their arrivals
  __syncwarp();
  const int lane_bits = kit::bit_width(count - 1);
  const int channel = kit::min(lane_of_warp() & ((1 << lane_bits) - 1), count - 1);
  Sum sum{};
#pragma unroll 4
  for (int piece = lane_of_warp() >> lane_bits; piece < pieces;
       piece += kit::warp_size >> lane_bits)
    sum = sum + bounds[piece * step + channel];
#pragma unroll 1
  for (int distance = 1 << lane_bits; distance < kit::warp_size; distance *= 2)
    sum = sum + shuffled(sum, lane_of_warp() ^ distance);
  return sum;
}

/// One warp's share of the heavy rows: first pieces of divided lists, and then marked rows. A task
/// is one group of channels of a piece, or of the rows in a word of marks. If there are pieces, the
/// words are dealt from the other end, so that a few of each go to different warps.
template <class T, class Index>
class HeavyTasks {
 public:
  using Count = unsigned long long;

  __device__ HeavyTasks(const HeavyRows<T, Index>& heavy, int warp, int warps)
      : heavy_(heavy),
        warps_(warps),
        places_(static_cast<int>(kit::min<Count>(*heavy.asked, heavy.places))),
        piece_task_(warp),
        word_task_(places_ > 0 ? warps - 1 - warp : warp) {}

  /// Finds the next piece and group. The whole warp must call it.
  __device__ bool next(Piece<Index>& piece, Index& group) {
    while (piece_task_ < places_ * heavy_.groups) {
      group = piece_task_ / places_;
      piece = heavy_.pieces[piece_task_ % places_];
      piece_task_ += static_cast<int>(warps_);
      if (piece.count > 0) return true;
    }

    // Each lane loads a word of marks, and the warp takes their rows one by one.
    const Count tasks = Count{heavy_.words.value()} * heavy_.groups;
    unsigned lanes = 0;
    while ((lanes = __ballot_sync(all_lanes, marks_ != 0)) == 0) {
      if (word_task_ >= tasks) return false;
      const Count task = word_task_ + Count{warps_} * lane_of_warp();
      word_task_ += Count{warps_} * kit::warp_size;
      if (task >= tasks) continue;
      const auto [own_group, word] =
          heavy_.words.divmod_small(static_cast<std::make_unsigned_t<Index>>(task));
      group_ = static_cast<Index>(own_group);
      word_ = static_cast<Index>(word);
      marks_ = heavy_.marks[word];
    }
    const int owner = lowest_bit(lanes);
    const Index bit = kit::max(lowest_bit(marks_), 0);
    const Index row = bit * static_cast<Index>(heavy_.words.value()) + word_;
    piece = {.row = __shfl_sync(all_lanes, row, owner), .count = 1};
    group = __shfl_sync(all_lanes, group_, owner);
    if (lane_of_warp() == owner) marks_ &= marks_ - 1;
    return true;
  }

 private:
  const HeavyRows<T, Index>& heavy_;
  unsigned warps_;
  int places_;
  int piece_task_;
  Count word_task_;
  /// What is left of this lane's word.
  unsigned marks_ = 0;
  Index word_ = 0;
  Index group_ = 0;
};

}  // namespace gridstride::detail::sample
