// Unpooling, with one pass over the result.
//
// Where indices repeat, the last value must win. So each value *claims* its position with its own
// number, by an integer atomic max, whose result does not depend on the order of the threads. A
// block keeps the claims on one *tile* of positions in shared memory, and then writes each position
// once: the value that holds the claim, or 0.
//
// A block must meet every value whose index lies in its tile. It reads them in *chunks* of 32. If a
// plane has many tiles, a first kernel *surveys* the indices, and links each chunk into a list of
// every tile that it points into:
//
//   chunk         0      1      2      3
//   its tiles     A      A B    B      A B
//   tile A        3 -> 0 -> 1
//   tile B        2 -> 3 -> 1                  the order within a list does not matter
//
// The indices of a max pooling are nearly in order, so few blocks read each chunk. Whatever the
// indices, no more than 32 do.
#include "gridstride/kit/detail/bits.hpp"
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/box.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "runtime/scratch.hpp"
#include "traverse/lanes.cuh"
#include "traverse/prefetch.cuh"

namespace gridstride::detail {
namespace {

constexpr int warps = claim_threads / kit::warp_size;

/// A *link* is 0 at the end of a list. Otherwise it is 1 plus the number of a value, and stands for
/// that value's chunk. Both pointers are null if there is no survey.
struct ChunkLists {
  /// `claim_lists` for each tile, which a block walks at once.
  unsigned* heads = nullptr;
  /// One for each value, of which only the first that a chunk sends to each tile is used.
  unsigned* links = nullptr;
};

/// Calls `use(offset_of)`, with the function from an element's number to its offset. It is compiled
/// twice, so that a dense tensor pays for no division.
template <class Use>
__device__ void with_offsets(const GroupMap& map, Use use) {
  if (map.is_dense) return use([](unsigned number) { return static_cast<int>(number); });
  use([&](unsigned number) { return opaque(map.offset(number)); });
}

/// One group of planes. Its values, and its *cells*, which are the positions of all its planes, are
/// each numbered in the memory order of the result.
class PlaneGroup {
 public:
  __device__ PlaneGroup(const Pooling& pooling, const ClaimPlan& plan, unsigned group)
      : pooling_(pooling), plan_(plan) {
    const auto [batch, index] = plan.batch_groups.divmod_small(group);
    batch_ = batch;
    channel_ = kit::min<int>(index * plan.channels, pooling.channels - plan.channels);
  }

  template <class Element, class Tensor>
  __device__ Element* start_in(const Tensor& tensor) const {
    return opaque(static_cast<Element*>(tensor.data) + tensor.plane_offset(batch_, channel_));
  }

  /// A number past the last value gives the index 0.
  __device__ void load_indices(const unsigned (&values)[claim_items],
                               std::uint64_t (&indices)[claim_items]) const {
    const auto* const start = start_in<const std::uint64_t>(pooling_.winners);
    with_offsets(plan_.winners, [&](auto offset_of) {
#pragma unroll
      for (int item = 0; item < claim_items; ++item) {
        const int offset = offset_of(values[item]);
        indices[item] = values[item] < plan_.values ? start[offset] : 0;
      }
    });
  }

  /// The cell at `position` in the plane of a value.
  __device__ unsigned cell_of(unsigned value, unsigned position) const {
    const auto [slow, fast] = plan_.fastest.divmod_small(value);
    return opaque(pooling_.channels_last ? position * plan_.channels + fast
                                         : slow * plan_.positions + position);
  }

 private:
  const Pooling& pooling_;
  const ClaimPlan& plan_;
  int batch_;
  int channel_;
};

/// A warp takes `claim_items` neighbouring chunks.
__global__ void __launch_bounds__(claim_threads)
    survey_chunks(const __grid_constant__ Pooling pooling, const __grid_constant__ ClaimPlan plan,
                  ChunkLists lists) {
  // 1. Load the indices.
  const unsigned warp = blockIdx.x * warps + threadIdx.x / kit::warp_size;
  const auto [group_number, turn] = plan.survey_warps.divmod_small(warp);
  if (group_number >= plan.groups) return;
  const PlaneGroup group(pooling, plan, group_number);
  unsigned values[claim_items];
#pragma unroll
  for (int item = 0; item < claim_items; ++item)
    values[item] = (turn * claim_items + item) * kit::warp_size + lane_of_warp();
  std::uint64_t indices[claim_items];
  group.load_indices(values, indices);

  // 2. Of the lanes that point into one tile, the first puts its chunk at the head of a list.
  bool is_linked[claim_items];
  unsigned links[claim_items];
#pragma unroll
  for (int item = 0; item < claim_items; ++item) {
    // A bad index is linked as if it were 0, so that some block meets it and reports it.
    const unsigned position = indices[item] < plan.positions ? indices[item] : 0;
    const unsigned tile = plan.extent.divmod_small(group.cell_of(values[item], position)).quotient;
    const unsigned peers = __match_any_sync(all_lanes, tile);
    is_linked[item] = values[item] < plan.values && (peers & ((1U << lane_of_warp()) - 1)) == 0;
    const unsigned list = (group_number * plan.tiles.value() + tile) * claim_lists +
                          values[item] / kit::warp_size % claim_lists;
    if (is_linked[item]) links[item] = atomicExch(lists.heads + list, values[item] + 1);
  }
#pragma unroll
  for (int item = 0; item < claim_items; ++item) {
    if (is_linked[item]) lists.links[group_number * plan.values + values[item]] = links[item];
  }
}

/// A block's work on its tile. The claims lie in shared memory as the cells do in the destination,
/// modulo a pack.
template <class Bits>
class ClaimedTile {
 public:
  __device__ ClaimedTile(const Pooling& pooling, const ClaimPlan& plan, uint4* memory)
      : plan_(plan),
        place_(plan.tiles.divmod_small(blockIdx.x)),
        group_(pooling, plan, place_.quotient),
        source_(group_.start_in<const Bits>(pooling.source)),
        destination_(group_.start_in<Bits>(pooling.destination)),
        origin_(place_.remainder * plan.extent.value()),
        cells_(kit::min(plan.extent.value(), plan.channels * plan.positions - origin_)),
        lead_(plan.destination.is_dense ? misalignment<claim_pack>(destination_ + origin_) : 0),
        packs_(memory) {}

  __device__ void clear() const {
    for (unsigned i = threadIdx.x; i < pack_count(); i += claim_threads) packs_[i] = {};
  }

  /// The first `claim_items` lanes of a warp each walk a list, and the whole warp reads the chunks.
  __device__ void claim(const ChunkLists& lists, const FaultReporter& fault) const {
    const bool is_surveyed = lists.heads != nullptr;
    // Without a survey, the lists take turns at all the chunks.
    const auto link_to = [&](unsigned value) { return value < plan_.values ? value + 1 : 0; };
    const unsigned list = threadIdx.x / kit::warp_size * claim_items + lane_of_warp();
    unsigned link = 0;
    if (lane_of_warp() < claim_items) {
      link = is_surveyed ? lists.heads[blockIdx.x * claim_lists + list]
                         : link_to(list * kit::warp_size);
    }
    unsigned* const claims = opaque_shared(reinterpret_cast<unsigned*>(packs_) + lead_);
    std::uint64_t bad_index = 0;
    while (__any_sync(all_lanes, link != 0)) {
      // A list that has ended gives numbers past the last value.
      const unsigned chunk = (link - 1) / kit::warp_size;
      unsigned values[claim_items];
#pragma unroll
      for (int item = 0; item < claim_items; ++item)
        values[item] = __shfl_sync(all_lanes, chunk, item) * kit::warp_size + lane_of_warp();
      if (link != 0) {
        if (plan_.source.is_dense) prefetch(source_ + (link - 1));  // `write` will need it
        link = is_surveyed ? lists.links[place_.quotient * plan_.values + link - 1]
                           : link_to((chunk + claim_lists) * kit::warp_size);
      }
      std::uint64_t indices[claim_items];
      group_.load_indices(values, indices);
#pragma unroll
      for (int item = 0; item < claim_items; ++item) {
        const unsigned cell = group_.cell_of(values[item], indices[item]) - origin_;
        const bool is_bad = indices[item] >= plan_.positions;
        bad_index = is_bad ? indices[item] : bad_index;
        if (!is_bad & (values[item] < plan_.values) & (cell < cells_))
          atomicMax(claims + cell, values[item] + 1);
      }
    }
    if (bad_index != 0)
      fault.report({static_cast<std::int64_t>(bad_index), 0, plan_.positions - 1});
  }

  __device__ void write() const {
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < pack_count(); first += claim_threads * turn_packs) {
      Word results[turn_packs][claim_pack];
      with_offsets(plan_.source, [&](auto offset_of) {
#pragma unroll
        for (int i = 0; i < turn_packs; ++i) {
          const unsigned pack = first + i * claim_threads;
          if (pack >= pack_count()) break;
          const uint4 own = packs_[pack];
          const unsigned claims[] = {own.x, own.y, own.z, own.w};
#pragma unroll
          for (int k = 0; k < claim_pack; ++k) {
            const int offset = offset_of(claims[k] - 1);
            results[i][k] = claims[k] != 0 ? source_[offset] : 0;
          }
        }
      });
#pragma unroll
      for (int i = 0; i < turn_packs; ++i) store(first + i * claim_threads, results[i]);
    }
  }

 private:
  /// The packs whose loads a thread has in flight.
  static constexpr int turn_packs = sizeof(Bits) == 8 ? 2 : 4;

  /// A loaded value keeps a register of its own, so that nothing waits for it before its store.
  using Word = std::conditional_t<sizeof(Bits) == 8, Bits, std::uint32_t>;

  struct alignas(claim_pack * sizeof(Bits)) ResultPack {
    Bits of[claim_pack];
  };

  __device__ unsigned pack_count() const { return (lead_ + cells_ + claim_pack - 1) / claim_pack; }

  __device__ void store(unsigned pack, const Word (&results)[claim_pack]) const {
    const unsigned first = pack * claim_pack - lead_;  // it wraps around before the tile
    if (plan_.destination.is_dense && first < cells_ && first + claim_pack <= cells_) {
      ResultPack whole;
#pragma unroll
      for (int k = 0; k < claim_pack; ++k) whole.of[k] = results[k];
      *reinterpret_cast<ResultPack*>(destination_ + (origin_ + first)) = whole;
    } else if (pack < pack_count()) {
#pragma unroll
      for (int k = 0; k < claim_pack; ++k) {
        if (first + k < cells_)
          destination_[plan_.destination.offset(origin_ + first + k)] = results[k];
      }
    }
  }

  const ClaimPlan& plan_;
  /// The number of the group, and of the tile in it.
  kit::DivMod<unsigned> place_;
  PlaneGroup group_;
  const Bits* source_;
  Bits* destination_;
  /// The tile's first cell, its cells, and the unused places before them in the first pack.
  unsigned origin_;
  unsigned cells_;
  unsigned lead_;
  uint4* packs_;
};

template <class Bits>
__global__ void __launch_bounds__(claim_threads, 2)
    unpool_tiles(const __grid_constant__ Pooling pooling, const __grid_constant__ ClaimPlan plan,
                 const __grid_constant__ FaultReporter fault, ChunkLists lists) {
  extern __shared__ uint4 memory[];
  const ClaimedTile<Bits> tile(pooling, plan, memory);

  // 1. Clear the claims. A claim is 1 plus the number of its value, so 0 means none.
  tile.clear();
  __syncthreads();

  // 2. Each value claims its position.
  tile.claim(lists, fault);
  __syncthreads();

  // 3. Each position takes the value that holds its claim.
  tile.write();
}

}  // namespace

void launch_claims(const PoolLaunch& launch, const ClaimPlan& plan) {
  const Call& call = launch.call;
  const std::int64_t heads = plan.launch().blocks * claim_lists;
  ChunkLists lists;
  const Scratch scratch(call, [&](ScratchLayout& layout) {
    if (!plan.is_surveyed) return;
    layout.place(lists.heads, heads);
    layout.place(lists.links, std::int64_t{plan.groups} * plan.values);
  });
  if (plan.is_surveyed) {
    cuda::clear(lists.heads, heads * sizeof(unsigned), call);
    kit::launch(call.name(), survey_chunks, plan.survey(), call.stream().handle, launch.pooling,
                plan, lists);
  }
  const auto kernel =
      dispatch(launch.pooling.dtype, []<class T>(T) { return unpool_tiles<BitsOf<T>>; });
  kit::launch(call.name(), kernel, plan.launch(), call.stream().handle, launch.pooling, plan,
              launch.fault, lists);
}

}  // namespace gridstride::detail
