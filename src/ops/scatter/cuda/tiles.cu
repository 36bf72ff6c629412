// A scatter in one launch, with no scratch memory. A block owns the destinations of a tile, reads
// every index that can name one of them, and groups the entries by a counting sort in shared
// memory. Each destination then has a list, whose terms a thread adds as in any exact sum.
//
//   indices    7 2 9 2 3 7 2            this block owns destinations 0 to 7
//   count      . . 3 1 . . . 2          a slot for each, or for those in a hash table
//   place      [1 6 3|4|5 0]            the members of each slot's list, in any order
//   sum         out[2] out[3] out[7]    a thread for each column; the block for a heavy list
//
// tile_plan.hpp defines fibers, tiles, parts and rows, and tile_lists.cuh has the first two steps.
#include "gridstride/kit/launch.cuh"
#include "ops/scatter/cuda/launch.hpp"
#include "ops/scatter/cuda/results.cuh"
#include "ops/scatter/cuda/tile_lists.cuh"

namespace gridstride::detail {
namespace {

/// The terms of one column of a destination. Member m has the term at `terms + m * step`.
struct List {
  const std::uint16_t* members;
  int length;
  const std::byte* terms;
  int step;
};

/// For a result that the fast pass leaves undecided: a second pass with more precision, and then
/// the exact pass. They are rare, so this is not inlined.
template <class T>
__device__ __noinline__ T sum_carefully(const ResultRule<T>& rule, List list, T old) {
  const auto term = [&](int i) {
    return kit::widen(
        *reinterpret_cast<const T*>(list.terms + std::int64_t{list.members[i]} * list.step));
  };
  CascadedSum<1> cascade{{kit::widen(old)}};
#pragma unroll 1
  for (int i = 0; i < list.length; ++i) cascade.add(rule.alpha, term(i));
  if (T result; rule.decide(cascade, list.length, result)) return result;

  static_assert(max_tile_entries < StackSumOf<T>::capacity);
  StackSumOf<T> sum{};
  sum.add(term_of(old));
#pragma unroll 1
  for (int i = 0; i < list.length; ++i) sum.add(term_of(rule.alpha, term(i)));
  return rule.round(sum.take_leading(), list.length);
}

/// This thread's columns of one slot's destination. The threads that share a row are a "team", and
/// a thread's columns are a team's width apart. Without rows, a team is one thread with one column.
template <class T, class Sum, bool HasRows>
class Destination {
 public:
  static constexpr int width = HasRows ? tile_columns : 1;

  __device__ static int team_bits(const Tiling& tiling) { return HasRows ? tiling.lane_bits : 0; }
  __device__ static unsigned lane(const Tiling& tiling) {
    return threadIdx.x & ((1U << team_bits(tiling)) - 1);
  }

  /// What is found once for each destination.
  struct Place {
    TilePoint point;
    unsigned list;
    std::byte* out;
  };

  __device__ static Place place_of(const Tile& tile, unsigned slot) {
    const Tiling& tiling = tile.tiling;
    TilePoint point = tiling.key_box.point(tiling.is_hashed ? keys_of(tile).key_in(slot) : slot);
    if constexpr (HasRows) point.inner = static_cast<int>(lane(tiling));
    return {point, tile.memory.lists()[slot], tile.destination(Scatter::out, point)};
  }

  __device__ Destination(const Tile& tile, const Place& place)
      : tile_(tile), point_(place.point), list_(place.list), out_(place.out) {}
  __device__ Destination(const Tile& tile, unsigned slot)
      : Destination(tile, place_of(tile, slot)) {}

  __device__ int length() const { return static_cast<int>(list_ % 0x10000); }

  /// For a slot with no list: whether it is past the tensor's end.
  __device__ bool is_outside() const {
    return !tile_.has_fiber(point_) || point_.along >= tile_.place.extent.along;
  }

  __device__ bool has_column(int j) const {
    return !HasRows || point_.inner + (j << team_bits(tile_.tiling)) < tile_.place.extent.inner;
  }

  __device__ T old_value(int j) const {
    if (!has_column(j)) return T{};
    if (!tile_.tiling.copies_input) return column(Scatter::out, out_, j);
    if (tile_.tiling.data[Scatter::input] == nullptr) return T{};
    return column(Scatter::input, tile_.destination(Scatter::input, point_), j);
  }

  /// Adds alpha times the terms first, first + stride, ..., with `Items` of each column in flight.
  template <int Items>
  __device__ void add_terms(Sum (&sums)[width], kit::Wide<T> alpha, int first, int stride) const {
    if constexpr (Items > 1) {
#pragma unroll 1
      for (; first + (Items - 1) * stride < length(); first += Items * stride)
        add_batch<Items>(sums, alpha, first, stride);
    }
#pragma unroll 1
    for (; first < length(); first += stride) add_batch<1>(sums, alpha, first, stride);
  }

  /// The result in column j, given bounds on the sum of its terms. Returns whether they decide it.
  __device__ bool decide(const ResultRule<T>& rule, Sum sum, T& value) const {
    sum.add(kit::widen(value));
    return length() == 0 || rule.template decide<HasRows>(sum, length(), value);
  }

  __device__ void store(int j, T result) const { column(Scatter::out, out_, j) = result; }

  __device__ void store_carefully(const ResultRule<T>& rule, int j) const {
    if constexpr (kit::is_float<T>) {
      const List list{members(), length(), reinterpret_cast<const std::byte*>(&term(0, j)),
                      HasRows ? tile_.tiling.strides[Scatter::source].along : int{sizeof(T)}};
      store(j, sum_carefully(rule, list, old_value(j)));
    }
  }

 private:
  __device__ T& column(Scatter::Operand operand, std::byte* first, int j) const {
    const int across = (j << team_bits(tile_.tiling)) * tile_.tiling.strides[operand].inner;
    return *reinterpret_cast<T*>(first + across);
  }

  __device__ const std::uint16_t* members() const {
    return tile_.memory.members() + (static_cast<int>(list_ >> 16) - length());
  }

  __device__ const T& term(int member, int j) const {
    if constexpr (HasRows) {
      std::byte* const fiber = tile_.fiber(Scatter::source, point_);
      return column(Scatter::source, tile_.at<std::byte>(Scatter::source, fiber, member), j);
    } else {
      return tile_.memory.terms<T>()[member];
    }
  }

  template <int Items>
  __device__ void add_batch(Sum (&sums)[width], kit::Wide<T> alpha, int first, int stride) const {
    T loaded[Items][width];
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      const int member = members()[first + item * stride];
#pragma unroll
      for (int j = 0; j < width; ++j) loaded[item][j] = has_column(j) ? term(member, j) : T{};
    }
#pragma unroll
    for (int i = 0; i < Items * width; ++i)
      sums[i % width].add(alpha, kit::widen(loaded[i / width][i % width]));
  }

  const Tile& tile_;
  TilePoint point_;
  unsigned list_;
  std::byte* out_;
};

/// The rows of a list that a thread has in flight. More hide more latency, and take more registers.
constexpr int rows_in_flight = 4;

/// A team takes each destination. It only notes those with heavy lists.
template <class T, class Sum, bool HasRows>
__device__ void sum_light_lists(const Tile& tile, const ResultRule<T>& rule) {
  using Own = Destination<T, Sum, HasRows>;
  // Single terms are in shared memory, so several destinations must hide the old values' latency.
  constexpr int items = HasRows ? 1 : 4;
  const Tiling& tiling = tile.tiling;
  const unsigned listed = TileMemory::counts().listed;
  const unsigned count = tiling.copies_input ? tiling.slots : listed % 0x10000;
  const auto longest =
      static_cast<int>(sqrtf(static_cast<float>(heavy_list_cost * (listed >> 16))));
  const unsigned teams = blockDim.x >> Own::team_bits(tiling);
  for (unsigned first = threadIdx.x >> Own::team_bits(tiling); first < count;
       first += items * teams) {
    const auto slot_of = [&](int item) -> unsigned {
      const unsigned i = kit::min(first + item * teams, count - 1);
      return tiling.copies_input ? i : tile.memory.used()[i];
    };

    // 1. Load the old values.
    typename Own::Place places[items];
    T values[items][Own::width];
    bool is_written[items];
#pragma unroll
    for (int item = 0; item < items; ++item) {
      places[item] = Own::place_of(tile, slot_of(item));
      const Own destination(tile, places[item]);
      is_written[item] =
          first + item * teams < count && (!tiling.copies_input || !destination.is_outside());
#pragma unroll
      for (int j = 0; j < Own::width; ++j)
        values[item][j] = is_written[item] ? destination.old_value(j) : T{};
    }

    // 2. Sum the lists, and store the results that their bounds decide.
    unsigned left = 0;
#pragma unroll
    for (int item = 0; item < items; ++item) {
      const Own destination(tile, places[item]);
      if (!is_written[item]) continue;
      if (destination.length() > longest) {
        left |= 1U << item * Own::width;
        continue;
      }
      Sum sums[Own::width] = {};
      destination.template add_terms<HasRows ? rows_in_flight : 1>(sums, rule.alpha, 0, 1);
#pragma unroll
      for (int j = 0; j < Own::width; ++j) {
        if (!destination.has_column(j)) break;
        if (destination.decide(rule, sums[j], values[item][j])) {
          destination.store(j, values[item][j]);
        } else {
          left |= 1U << (item * Own::width + j);
        }
      }
    }

    // 3. See to the rest, which is rare.
    for (; left != 0; left &= left - 1) {
      const int bit = __ffs(static_cast<int>(left)) - 1;
      const unsigned slot = slot_of(bit / Own::width);
      const Own destination(tile, slot);
      if (destination.length() <= longest) {
        destination.store_carefully(rule, bit % Own::width);
      } else if (Own::lane(tiling) == 0) {
        TileMemory::counts().heavy_slots[atomicAdd(&TileMemory::counts().heavy, 1)] = slot;
      }
    }
  }
}

/// All teams share each heavy list. Every thread of the block must call it.
template <class T, class Sum, bool HasRows>
__device__ void sum_heavy_lists(const Tile& tile, const ResultRule<T>& rule) {
  namespace cg = cooperative_groups;
  using Own = Destination<T, Sum, HasRows>;
  static_assert(sizeof(Sum) <= (std::is_same_v<T, double> ? 32 : 16), "see `bounds_bytes`");
  const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
  const TileMemory& memory = tile.memory;
  Sum* const posted = memory.posted<Sum>();
  const int team_bits = Own::team_bits(tile.tiling);
  const unsigned team = 1U << team_bits;
  for (unsigned i = 0; i < memory.counts().heavy; ++i) {
    const Own destination(tile, memory.counts().heavy_slots[i]);
    Sum sums[Own::width] = {};
    destination.template add_terms<rows_in_flight>(sums, rule.alpha,
                                                   static_cast<int>(threadIdx.x >> team_bits),
                                                   static_cast<int>(blockDim.x >> team_bits));
#pragma unroll 1
    for (int j = 0; j < Own::width; ++j) {
      // Combine the teams' bounds within each warp, and then in the first team.
      Sum sum = take_first(sums);
      T value = threadIdx.x < team ? destination.old_value(j) : T{};
      for (unsigned step = team; step < kit::warp_size; step *= 2)
        sum = sum + warp.shfl_xor(sum, step);
      if (warp.thread_rank() < team)
        posted[warp.meta_group_rank() * team + warp.thread_rank()] = sum;
      __syncthreads();
      if (threadIdx.x < team && destination.has_column(j)) {
        for (unsigned other = 1; other < warp.meta_group_size(); ++other)
          sum = sum + posted[other * team + threadIdx.x];
        if (destination.decide(rule, sum, value)) {
          destination.store(j, value);
        } else {
          destination.store_carefully(rule, j);
        }
      }
      __syncthreads();
    }
  }
}

/// One block for each tile. The top of this file describes the algorithm.
template <class T, class Sum, bool HasRows>
__global__ void __launch_bounds__(max_tile_threads, tile_blocks(HasRows))
    tile_kernel(const __grid_constant__ Tiling tiling, const __grid_constant__ ResultRule<T> rule) {
  __shared__ ScatterTilePlace place;
  if (threadIdx.x == 0) place.find(tiling);  // `make_lists` has a barrier before it reads this
  const Tile tile{tiling, place, TileMemory(tiling.layout)};
  make_lists<T, HasRows>(tile);
  sum_light_lists<T, Sum, HasRows>(tile, rule);
  __syncthreads();
  sum_heavy_lists<T, Sum, HasRows>(tile, rule);
}

Tiling tiling_of(const Call& call, const Scatter& scatter, const ScatterTilePlan& plan) {
  const auto divisor = [](std::int64_t value) {
    return kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(value));
  };
  const auto in_bytes = [&](LoopNest::Axis axis) {
    for (int k = 0; k < Scatter::operands; ++k)
      axis.strides[k] *= size_of(k == Scatter::index ? scatter.index_dtype : scatter.dtype);
    return axis;
  };
  LoopNest rest = plan.rest;
  for (int axis = 0; axis < rest.rank; ++axis) rest.axes[axis] = in_bytes(rest.axes[axis]);
  const int inner_bits = plan.has_rows ? 0 : plan.lane_bits;
  const int strip_inner_bits = std::min(inner_bits, plan.thread_bits());
  Tiling tiling{
      .indices = IndexReader(call, scatter),
      .rest = NestMap<Scatter::operands>(rest),
      .parts = divisor(plan.parts),
      .inner_tiles = divisor(kit::ceil_div<std::int64_t>(plan.inner.size, plan.tile_inner())),
      .outer_tiles = divisor(kit::ceil_div<std::int64_t>(plan.outer.size, plan.tile_outer)),
      .inner_size = plan.inner.size,
      .outer_size = plan.outer.size,
      .limit = static_cast<int>(scatter.limit),
      .tile_inner = plan.tile_inner(),
      .tile_outer = plan.tile_outer,
      .lane_bits = plan.lane_bits,
      .entry_box = {divisor(scatter.along.size), inner_bits},
      .key_box = {divisor(plan.is_hashed ? scatter.limit : plan.range), inner_bits},
      .entry_walk = {strip_inner_bits, plan.position_bits, inner_bits - strip_inner_bits},
      .entries = static_cast<unsigned>(plan.entries),
      .slots = static_cast<unsigned>(plan.slots),
      .layout = plan.layout,
      .is_hashed = plan.is_hashed,
      .copies_input = plan.copies_input};

  const auto set = [&, outer = in_bytes(plan.outer), along = in_bytes(scatter.along),
                    inner = in_bytes(plan.inner)](Scatter::Operand k, const void* data) {
    tiling.data[k] = static_cast<std::byte*>(const_cast<void*>(data));
    tiling.strides[k] = {static_cast<int>(outer.strides[k]), static_cast<int>(along.strides[k]),
                         static_cast<int>(inner.strides[k])};
  };
  set(Scatter::source, scatter.source_data);
  set(Scatter::index, scatter.index_data);
  set(Scatter::input, scatter.input_data);
  set(Scatter::out, scatter.out_data);
  return tiling;
}

}  // namespace

void scatter_in_tiles(const Call& call, const Scatter& scatter, const ScatterTilePlan& plan,
                      FunctionRef<void()> copy_input) {
  const Tiling tiling = tiling_of(call, scatter, plan);
  dispatch(scatter.dtype, [&]<class T>(T) {
    const ResultRule<T> rule(call, scatter);
    const auto kernel = with_first_pass<GuardedBoundsOf<T>>([&]<class Sum>(Sum) {
      return plan.has_rows ? tile_kernel<T, Sum, true> : tile_kernel<T, Sum, false>;
    });
    if (!plan.copies_input) copy_input();
    kit::launch(call.name(), kernel, plan.launch, call.stream().handle, tiling, rule);
  });
}

}  // namespace gridstride::detail
