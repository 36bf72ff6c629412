// A scatter in one launch, with no scratch memory. A block owns the destinations of a tile, reads
// every index that can name one of them, and groups the entries by a counting sort in shared
// memory. Each destination then has a list, whose terms a thread adds as in any exact sum.
//
//   indices    7 2 9 2 3 7 2            this block owns destinations 0 to 7
//   count      . . 3 1 . . . 2          a slot for each, or for those in a hash table
//   place      [1 6 3|4|5 0]            the members of each slot's list, in any order
//   sum         out[2] out[3] out[7]    a thread for each column; the block for a heavy list
//
// tile_plan.hpp defines fibers, tiles and parts.
#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/scatter/cuda/indices.cuh"
#include "ops/scatter/cuda/launch.hpp"
#include "ops/scatter/cuda/results.cuh"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

namespace cg = cooperative_groups;

/// Blocks of `max_tile_threads` on one multiprocessor. With two, float64 would spill registers.
template <class T>
constexpr int tile_blocks = std::is_same_v<T, double> ? 1 : 2;

/// The entries that a thread loads before it counts them. More hide more latency, and take more
/// registers.
constexpr int count_items = 4;

constexpr std::uint16_t no_slot = 0xffff;
constexpr std::uint32_t no_key = 0xffffffff;

/// A point in a tile. `along` is a position for an entry, and an index for a destination.
struct Point {
  int outer;
  int along;
  int inner;
};

/// Numbers the points of a box, with `inner` changing fastest.
struct Box {
  kit::Divisor<std::uint32_t> along;
  kit::Divisor<std::uint32_t> inner;

  __device__ unsigned number(const Point& point) const {
    return (point.outer * along.value() + point.along) * inner.value() + point.inner;
  }
  __device__ Point point(unsigned number) const {
    const auto [rest, within] = inner.divmod(number);
    const auto [outer, middle] = along.divmod(rest);
    return {static_cast<int>(outer), static_cast<int>(middle), static_cast<int>(within)};
  }
};

/// An operand's strides, which have the form of a point.
__device__ std::int64_t offset_of(const Point& point, const Point& strides) {
  return std::int64_t{point.outer} * strides.outer + std::int64_t{point.along} * strides.along +
         std::int64_t{point.inner} * strides.inner;
}

/// The kernel's argument, but for what depends on the element type.
struct Tiling {
  IndexReader indices;
  NestMap<Scatter::operands> rest;
  NestMap<Scatter::operands> columns;
  Point strides[Scatter::operands];
  /// A block's number is split by these in turn, and what remains is a point of `rest`.
  kit::Divisor<std::uint32_t> column_tiles;
  kit::Divisor<std::uint32_t> parts;
  kit::Divisor<std::uint32_t> inner_tiles;
  kit::Divisor<std::uint32_t> outer_tiles;
  std::int64_t inner_size;
  std::int64_t outer_size;
  int limit;
  int tile_outer;
  Box entry_box;
  /// A destination's number in this box is its key. In a range, the key is also its slot.
  Box key_box;
  int entries;
  int slots;
  int column_bits;
  TileLayout layout;
  bool is_hashed;
  bool copies_input;
  bool stages_terms;
};

template <class T>
struct TileArguments : Tiling {
  ResultRule<T> rule;
  const T* source;
  /// Null for zeros.
  const T* input;
  T* out;
};

/// A block's shared memory.
struct TileMemory {
  struct Counts {
    unsigned members;
    unsigned used;
    unsigned heavy;
    std::uint16_t heavy_slots[max_heavy_lists];
  };

  const TileLayout& layout;

  __device__ static Counts& counts() {
    __shared__ Counts own;
    return own;
  }
  /// For each slot: its list's length in the low half and, once placed, its end in the high half.
  __device__ static unsigned* lists() { return at<unsigned>(0); }
  /// For a hash table: each slot's key, and the slots that have one.
  __device__ unsigned* keys() const { return at<unsigned>(layout.keys); }
  __device__ std::uint16_t* used() const { return at<std::uint16_t>(layout.used); }
  /// The lists, end to end. A member is an entry if terms are staged, and otherwise a position.
  __device__ std::uint16_t* members() const { return at<std::uint16_t>(layout.members); }
  /// Each entry's term, if they are staged.
  template <class T>
  __device__ T* terms() const {
    return at<T>(layout.terms);
  }
  /// Each entry's slot. Once the entries are placed, the warps post their sums here.
  __device__ std::uint16_t* slots() const { return at<std::uint16_t>(layout.slots); }
  template <class Sum>
  __device__ Sum* posted() const {
    return at<Sum>(layout.slots);
  }

 private:
  template <class T>
  __device__ static T* at(int offset) {
    extern __shared__ uint4 tile_bytes[];
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(tile_bytes) + offset);
  }
};

/// This block's tile, and this thread's column in it.
struct Tile {
  /// Of the tile's first point, in this thread's column.
  std::int64_t offsets[Scatter::operands];
  /// How far the tile reaches before the tensor ends.
  Point extent;
  unsigned part;
  /// The index of the first destination.
  int first;
  bool has_column;
  /// Several tiles may read an index. Only one reports it.
  bool reports;

  __device__ explicit Tile(const Tiling& tiling) {
    const auto [after_columns, column_tile] = tiling.column_tiles.divmod(blockIdx.x);
    const auto [after_parts, own_part] = tiling.parts.divmod(after_columns);
    const auto [after_inner, inner_tile] = tiling.inner_tiles.divmod(after_parts);
    const auto [rest, outer_tile] = tiling.outer_tiles.divmod(after_inner);
    part = own_part;
    reports = column_tile == 0 && part == 0;
    const int range = static_cast<int>(tiling.key_box.along.value());
    const int tile_inner = static_cast<int>(tiling.key_box.inner.value());
    first = tiling.is_hashed ? 0 : static_cast<int>(part) * range;
    const std::int64_t inner = std::int64_t{inner_tile} * tile_inner;
    const std::int64_t outer = std::int64_t{outer_tile} * tiling.tile_outer;
    extent = {
        static_cast<int>(kit::min<std::int64_t>(tiling.outer_size - outer, tiling.tile_outer)),
        kit::min(tiling.limit - first, range),
        static_cast<int>(kit::min<std::int64_t>(tiling.inner_size - inner, tile_inner))};

    const std::int64_t column = (std::int64_t{column_tile} << tiling.column_bits) +
                                (threadIdx.x & ((1U << tiling.column_bits) - 1));
    has_column = column < tiling.columns.count();
    const auto of_rest = tiling.rest.locate(rest);
    const auto of_column = tiling.columns.locate(has_column ? column : 0);
#pragma unroll
    for (int k = 0; k < Scatter::operands; ++k) {
      const Point& strides = tiling.strides[k];
      offsets[k] = of_rest.of[k] + of_column.of[k] + outer * strides.outer + inner * strides.inner;
      if (k == Scatter::out || k == Scatter::input)
        offsets[k] += std::int64_t{first} * strides.along;
    }
  }

  __device__ bool has_fiber(const Point& point) const {
    return point.outer < extent.outer && point.inner < extent.inner;
  }
  __device__ std::int64_t offset(const Tiling& tiling, Scatter::Operand operand,
                                 const Point& point) const {
    return offsets[operand] + offset_of(point, tiling.strides[operand]);
  }
};

/// The slot of a destination, or `no_slot` if another block owns it. A hash table gives it one if
/// it has none.
__device__ unsigned find_slot(const Tiling& tiling, const Tile& tile, Point destination) {
  destination.along -= tile.first;
  if (destination.along < 0 || destination.along >= tile.extent.along) return no_slot;
  const unsigned key = tiling.key_box.number(destination);
  if (!tiling.is_hashed) return key;

  // Fibonacci hashing. The leading bits choose the part, and the following ones the slot.
  const std::uint64_t hash = std::uint64_t{key * 0x9e3779b9U} * tiling.parts.value();
  if (hash >> 32 != tile.part) return no_slot;
  const TileMemory memory{tiling.layout};
  const auto slots = static_cast<unsigned>(tiling.slots);
  for (unsigned slot = __umulhi(static_cast<unsigned>(hash), slots);;) {
    const unsigned owner = atomicCAS(&memory.keys()[slot], no_key, key);
    if (owner == no_key) memory.used()[atomicAdd(&memory.counts().used, 1)] = slot;
    if (owner == no_key || owner == key) return slot;
    if (++slot == slots) slot = 0;
  }
}

/// Reads the tile's entries, and counts them in their slots.
template <class T>
__device__ void count_entries(const TileArguments<T>& args, const Tile& tile) {
  const TileMemory memory{args.layout};
  const auto entries = static_cast<unsigned>(args.entries);
  std::int64_t bad = 0;
  for (unsigned first = threadIdx.x; first < entries; first += count_items * blockDim.x) {
    Point points[count_items];
    std::int64_t indices[count_items] = {};
    T terms[count_items] = {};
#pragma unroll
    for (int item = 0; item < count_items; ++item) {
      // A point past the last entry has no fiber either.
      points[item] = args.entry_box.point(first + item * blockDim.x);
      if (!tile.has_fiber(points[item])) continue;
      indices[item] = args.indices.load(tile.offset(args, Scatter::index, points[item]));
      if (args.stages_terms)
        terms[item] = args.source[tile.offset(args, Scatter::source, points[item])];
    }
#pragma unroll
    for (int item = 0; item < count_items; ++item) {
      const unsigned entry = first + item * blockDim.x;
      if (entry >= entries) break;
      Point destination = points[item];
      destination.along = static_cast<int>(args.indices.resolve(indices[item], bad));
      const unsigned slot =
          tile.has_fiber(destination) ? find_slot(args, tile, destination) : no_slot;
      if (slot != no_slot) atomicAdd(&memory.lists()[slot], 1);
      memory.slots()[entry] = slot;
      if (args.stages_terms) memory.terms<T>()[entry] = terms[item];
    }
  }
  if (tile.reports) args.indices.report(bad);
}

/// Gives each list its start, with a prefix sum over four slots a lane. The warps' runs of lists
/// follow each other in any order.
__device__ void start_lists(const Tiling& tiling) {
  const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
  const auto quads = kit::ceil_div(static_cast<unsigned>(tiling.slots), 4U);
  auto* const lists = reinterpret_cast<uint4*>(TileMemory::lists());
  for (unsigned quad = threadIdx.x; quad - warp.thread_rank() < quads; quad += blockDim.x) {
    uint4 own = quad < quads ? lists[quad] : uint4{};
    const unsigned length = own.x + own.y + own.z + own.w;
    const unsigned up_to_own = cg::inclusive_scan(warp, length);
    unsigned start = 0;
    if (warp.thread_rank() == kit::warp_size - 1)
      start = atomicAdd(&TileMemory::counts().members, up_to_own);
    start = warp.shfl(start, kit::warp_size - 1) + up_to_own - length;
    const auto give_start = [&](unsigned& list) {
      const unsigned next = start + list;
      list |= start << 16;
      start = next;
    };
    give_start(own.x), give_start(own.y), give_start(own.z), give_start(own.w);
    if (quad < quads) lists[quad] = own;
  }
}

__device__ void place_entries(const Tiling& tiling) {
  const TileMemory memory{tiling.layout};
  for (unsigned entry = threadIdx.x; entry < static_cast<unsigned>(tiling.entries);
       entry += blockDim.x) {
    const unsigned slot = memory.slots()[entry];
    if (slot == no_slot) continue;
    memory.members()[atomicAdd(&memory.lists()[slot], 1U << 16) >> 16] =
        tiling.stages_terms ? entry : tiling.entry_box.point(entry).along;
  }
}

/// The terms of one column of a destination.
template <class T>
struct List {
  const std::uint16_t* members;
  int length;
  /// Member m has the term `terms[m * step]`.
  const T* terms;
  int step;

  __device__ T operator[](int i) const { return terms[std::int64_t{members[i]} * step]; }

  /// Adds alpha times the terms first, first + stride, ...
  __device__ void add_to(BoundsOf<T>& sum, kit::Wide<T> alpha, int first, int stride) const {
    // Long lists keep many loads in flight, and short ones skip few.
    constexpr int many = 8;
    constexpr int few = 2;
    for (; first + (many - 1) * stride < length; first += many * stride)
      add_batch<many, true>(sum, alpha, first, stride);
#pragma unroll 1
    for (; first < length; first += few * stride) add_batch<few, false>(sum, alpha, first, stride);
  }

 private:
  template <int Items, bool IsFull>
  __device__ void add_batch(BoundsOf<T>& sum, kit::Wide<T> alpha, int first, int stride) const {
    const auto exists = [&](int item) { return IsFull || first + item * stride < length; };
    T loaded[Items] = {};
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if (exists(item)) loaded[item] = (*this)[first + item * stride];
    }
#pragma unroll
    for (int item = 0; item < Items; ++item) {
      if (exists(item)) sum.add(alpha, kit::widen(loaded[item]));
    }
  }
};

/// The exact pass. It is rare, so it is not inlined, and takes no registers from the fast pass.
template <class T>
__device__ __noinline__ T sum_exactly(const ResultRule<T>& rule, List<T> list, T old) {
  RunningSum<ExactOf<T>> running;
  int done = 0;
  running.add(
      list.length, [&](bool exists) { return list[exists ? done++ : 0]; },
      [&](T term) { return term_of(rule.alpha, kit::widen(term)); });
  running.sum.add(term_of(old));
  return rule.round(running.sum.take_leading(), list.length);
}

/// This thread's column of one slot's destination.
template <class T>
struct Destination {
  unsigned slot;
  Point point;
  /// Whether this thread has a result to write.
  bool is_written = false;
  T old = {};

  Destination() = default;

  __device__ Destination(const TileArguments<T>& args, const Tile& tile, unsigned own_slot)
      : slot(own_slot),
        point(args.key_box.point(args.is_hashed ? TileMemory{args.layout}.keys()[slot] : slot)) {
    is_written = tile.has_column && tile.has_fiber(point) && point.along < tile.extent.along &&
                 (args.copies_input || TileMemory::lists()[slot] % 0x10000 != 0);
    if (is_written && args.input != nullptr)
      old = args.input[tile.offset(args, Scatter::input, point)];
  }

  __device__ List<T> list(const TileArguments<T>& args, const Tile& tile) const {
    const TileMemory memory{args.layout};
    const unsigned word = memory.lists()[slot];
    const auto length = static_cast<int>(word % 0x10000);
    const std::uint16_t* const members = memory.members() + (word >> 16) - length;
    if (args.stages_terms) return {members, length, memory.terms<T>(), 1};
    return {members, length,
            args.source + tile.offset(args, Scatter::source, {point.outer, 0, point.inner}),
            args.strides[Scatter::source].along};
  }

  /// Writes the result, given bounds on the sum of the list.
  __device__ void finish(const TileArguments<T>& args, const Tile& tile, const List<T>& list,
                         BoundsOf<T> sum) const {
    T result = old;
    sum.add(kit::widen(old));
    if (list.length > 0 && !args.rule.decide(sum, list.length, result)) {
      if constexpr (kit::is_float<T>) result = sum_exactly(args.rule, list, old);
    }
    args.out[tile.offset(args, Scatter::out, point)] = result;
  }
};

/// A team takes each destination. It only notes those with heavy lists.
template <class T>
__device__ void sum_light_lists(const TileArguments<T>& args, const Tile& tile) {
  const TileMemory memory{args.layout};
  const unsigned count = args.is_hashed ? memory.counts().used : args.slots;
  const auto heavy_square = static_cast<int>(heavy_list_cost * memory.counts().members);
  const unsigned teams = blockDim.x >> args.column_bits;
  const auto fetch = [&](unsigned i) {
    if (i >= count) return Destination<T>{};
    return Destination<T>(args, tile, args.is_hashed ? memory.used()[i] : i);
  };
  unsigned i = threadIdx.x >> args.column_bits;
  // The next destination's old value is on its way while this one's terms are added.
  for (Destination<T> next = fetch(i); i < count;) {
    const Destination<T> destination = next;
    next = fetch(i += teams);
    if (!destination.is_written) continue;
    const List<T> list = destination.list(args, tile);
    if (list.length * list.length > heavy_square) {
      if ((threadIdx.x & ((1U << args.column_bits) - 1)) == 0)
        memory.counts().heavy_slots[atomicAdd(&memory.counts().heavy, 1)] = destination.slot;
      continue;
    }
    BoundsOf<T> sum{};
    list.add_to(sum, args.rule.alpha, 0, 1);
    destination.finish(args, tile, list, sum);
  }
}

/// All teams share each heavy list. Every thread of the block must call it.
template <class T>
__device__ void sum_heavy_lists(const TileArguments<T>& args, const Tile& tile) {
  static_assert(sizeof(BoundsOf<T>) <= (sizeof(T) == 8 ? 32 : 16), "see `bounds_bytes`");
  const auto warp = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
  const TileMemory memory{args.layout};
  auto* const posted = memory.posted<BoundsOf<T>>();
  const unsigned width = 1U << args.column_bits;
  for (unsigned i = 0; i < memory.counts().heavy; ++i) {
    const Destination<T> destination(args, tile, memory.counts().heavy_slots[i]);
    const List<T> list = destination.list(args, tile);
    BoundsOf<T> sum{};
    list.add_to(sum, args.rule.alpha, static_cast<int>(threadIdx.x >> args.column_bits),
                static_cast<int>(blockDim.x >> args.column_bits));
    for (unsigned step = width; step < kit::warp_size; step *= 2)
      sum = sum + warp.shfl_xor(sum, step);
    if (warp.thread_rank() < width)
      posted[warp.meta_group_rank() * width + warp.thread_rank()] = sum;
    __syncthreads();
    if (threadIdx.x < width && destination.is_written) {
#pragma unroll 1
      for (unsigned other = 1; other < warp.meta_group_size(); ++other)
        sum = sum + posted[other * width + threadIdx.x];
      destination.finish(args, tile, list, sum);
    }
    __syncthreads();
  }
}

/// One block for each tile. The top of this file describes the algorithm.
template <class T>
__global__ void __launch_bounds__(max_tile_threads, tile_blocks<T>)
    tile_kernel(const __grid_constant__ TileArguments<T> args) {
  const TileMemory memory{args.layout};
  const Tile tile(args);

  // 1. Empty the slots, four at a time.
  for (int quad = static_cast<int>(threadIdx.x); 4 * quad < args.slots; quad += blockDim.x) {
    reinterpret_cast<uint4*>(memory.lists())[quad] = {};
    if (args.is_hashed)
      reinterpret_cast<uint4*>(memory.keys())[quad] = {no_key, no_key, no_key, no_key};
  }
  if (threadIdx.x == 0) memory.counts().members = memory.counts().used = memory.counts().heavy = 0;
  __syncthreads();

  // 2. Group the entries by slot.
  count_entries(args, tile);
  __syncthreads();
  start_lists(args);
  __syncthreads();
  place_entries(args);
  __syncthreads();

  // 3. Sum each list, and write its destination.
  sum_light_lists(args, tile);
  __syncthreads();
  sum_heavy_lists(args, tile);
}

Tiling tiling_of(const Call& call, const Scatter& scatter, const TilePlan& plan) {
  const auto divisor = [](std::int64_t value) {
    return kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(value));
  };
  // After a copy, the old values are those in `out`.
  const auto with_input = [&](LoopNest nest) {
    for (LoopNest::Axis& axis : nest.axes) {
      if (!plan.copies_input) axis.strides[Scatter::input] = axis.strides[Scatter::out];
    }
    return NestMap<Scatter::operands>(nest);
  };
  Tiling tiling{
      .indices = IndexReader(call, scatter),
      .rest = with_input(plan.rest),
      .columns = with_input(scatter.fiber_columns),
      .column_tiles = divisor(
          kit::ceil_div(scatter.fiber_columns.count(), std::int64_t{1} << plan.column_bits)),
      .parts = divisor(plan.parts),
      .inner_tiles = divisor(kit::ceil_div<std::int64_t>(plan.inner.size, plan.tile_inner)),
      .outer_tiles = divisor(kit::ceil_div<std::int64_t>(plan.outer.size, plan.tile_outer)),
      .inner_size = plan.inner.size,
      .outer_size = plan.outer.size,
      .limit = static_cast<int>(scatter.limit),
      .tile_outer = plan.tile_outer,
      .entry_box = {divisor(scatter.along.size), divisor(plan.tile_inner)},
      .key_box = {divisor(plan.is_hashed ? scatter.limit : plan.range), divisor(plan.tile_inner)},
      .entries = plan.entries,
      .slots = plan.slots,
      .column_bits = plan.column_bits,
      .layout = plan.layout,
      .is_hashed = plan.is_hashed,
      .copies_input = plan.copies_input,
      .stages_terms = plan.stages_terms};
  for (int k = 0; k < Scatter::operands; ++k) {
    const int from = k == Scatter::input && !plan.copies_input ? Scatter::out : k;
    tiling.strides[k] = {static_cast<int>(plan.outer.strides[from]),
                         static_cast<int>(scatter.along.strides[from]),
                         static_cast<int>(plan.inner.strides[from])};
  }
  return tiling;
}

}  // namespace

void scatter_in_tiles(const Call& call, const Scatter& scatter, const TilePlan& plan,
                      FunctionRef<void()> copy_input) {
  dispatch(scatter.dtype, [&]<class T>(T) {
    const void* const input = plan.copies_input ? scatter.input_data : scatter.out_data;
    const TileArguments<T> args{tiling_of(call, scatter, plan), ResultRule<T>(call, scatter),
                                static_cast<const T*>(scatter.source_data),
                                static_cast<const T*>(input), static_cast<T*>(scatter.out_data)};
    if (!plan.copies_input) copy_input();
    kit::launch(call.name(), tile_kernel<T>, plan.launch, call.stream().handle, args);
  });
}

}  // namespace gridstride::detail
