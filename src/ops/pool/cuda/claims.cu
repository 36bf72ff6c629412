// Unpooling, with one pass over the result and next to no scratch memory.
//
// Where indices repeat, the last value must win. So each value *claims* its position with its own
// number, by an integer atomic max, whose result does not depend on the order of the threads. A
// block keeps the claims on one *tile* of positions in shared memory, and then writes each position
// once: the value that holds the claim, or 0.
//
// A block must meet every value whose index lies in its tile. If a plane has many tiles, a first
// kernel notes which of them each *chunk* of values points into, and a block skips the other
// chunks. The indices of a max pooling are nearly in order, so few blocks read each chunk.
#include "gridstride/kit/launch.cuh"
#include "ops/pool/cuda/kernels.hpp"
#include "runtime/scratch.hpp"
#include "traverse/bits.hpp"
#include "traverse/lanes.cuh"

namespace gridstride::detail {
namespace {

/// An element of a group of planes: its channel in the group, and its number in its plane or tile.
struct Element {
  int channel;
  int number;
};

/// One group of planes. Its elements are numbered in the memory order of the result.
class PlaneGroup {
 public:
  __device__ PlaneGroup(const Pooling& pooling, const ClaimPlan& plan, unsigned group)
      : pooling_(pooling), plan_(plan) {
    const auto [batch, index] = plan.batch_groups.divmod_small(group);
    const int channels = plan.channels.value();
    batch_ = batch;
    channel_ = kit::min<int>(index * channels, pooling.channels - channels);
  }

  /// Element number `index`, where each plane has `size`.
  __device__ Element element(unsigned index, const kit::Divisor<std::uint32_t>& size) const {
    const auto [slow, fast] = (pooling_.channels_last ? plan_.channels : size).divmod_small(index);
    return pooling_.channels_last ? Element{static_cast<int>(fast), static_cast<int>(slow)}
                                  : Element{static_cast<int>(slow), static_cast<int>(fast)};
  }

  __device__ int offset(const PoolStrides& tensor, int stride, Element element) const {
    return tensor.plane_offset(batch_, channel_ + element.channel) + element.number * stride;
  }

  /// Calls `visit(value, index)` for each value of a chunk. Every lane of a warp must call it.
  template <class Visit>
  __device__ void read_chunk(int chunk, Visit visit) const {
    const auto number = [&](int item) {
      return (chunk * claim_items + item) * kit::warp_size + lane_of_warp();
    };
    const int count = plan_.values.value() * plan_.channels.value();
    const auto* const indices = static_cast<const std::uint64_t*>(pooling_.winners.data);
    Element values[claim_items];
    std::uint64_t loaded[claim_items];
#pragma unroll
    for (int item = 0; item < claim_items; ++item) {
      values[item] = element(kit::min(number(item), count - 1), plan_.values);
      loaded[item] = indices[offset(pooling_.winners, plan_.index_stride, values[item])];
    }
#pragma unroll
    for (int item = 0; item < claim_items; ++item) {
      if (number(item) < count) visit(values[item], loaded[item]);
    }
  }

 private:
  const Pooling& pooling_;
  const ClaimPlan& plan_;
  int batch_;
  int channel_;
};

/// Each warp sets a bit for every tile that its chunk points into.
__global__ void __launch_bounds__(claim_threads)
    survey_chunks(const __grid_constant__ Pooling pooling, const __grid_constant__ ClaimPlan plan,
                  std::uint64_t* targets) {
  const unsigned warp =
      blockIdx.x * (claim_threads / kit::warp_size) + threadIdx.x / kit::warp_size;
  if (warp >= plan.surveyed_chunks) return;
  const auto [group, chunk] = plan.chunks.divmod_small(warp);
  std::uint64_t tiles = 0;
  PlaneGroup(pooling, plan, group).read_chunk(chunk, [&](Element, std::uint64_t index) {
    // The first tile's block reports a bad index.
    const auto position = static_cast<std::uint32_t>(index < plan.positions ? index : 0);
    tiles |= std::uint64_t{1} << plan.extent.divmod_small(position).quotient;
  });
  for (int lanes = 1; lanes < kit::warp_size; lanes *= 2)
    tiles |= __shfl_xor_sync(all_lanes, tiles, lanes);
  if (lane_of_warp() == 0) targets[warp] = tiles;
}

/// `targets` is null if there was no survey.
template <class Bits>
__global__ void __launch_bounds__(claim_threads, 2)
    unpool_tiles(const __grid_constant__ Pooling pooling, const __grid_constant__ ClaimPlan plan,
                 const __grid_constant__ FaultReporter fault, const std::uint64_t* targets) {
  extern __shared__ uint4 memory[];
  auto* const claims = reinterpret_cast<unsigned*>(memory);
  const auto [group_number, tile] = plan.tiles.divmod_small(blockIdx.x);
  const PlaneGroup group(pooling, plan, group_number);
  const int channels = plan.channels.value();
  const int extent = plan.extent.value();
  const int origin = tile * extent;
  const int cells = channels * extent;

  // 1. Clear the claims. Values are numbered from 1, so 0 means none.
  for (int i = threadIdx.x; i * 4 < cells; i += claim_threads) memory[i] = {};
  __syncthreads();

  // 2. The warps take turns at the chunks, and each value claims its position.
  constexpr int warps = claim_threads / kit::warp_size;
  const int chunks = plan.chunks.value();
  std::uint64_t bad_index = 0;
  for (int first = threadIdx.x / kit::warp_size; first < chunks; first += claim_threads) {
    const int own = first + lane_of_warp() * warps;
    const bool is_wanted =
        own < chunks && (targets == nullptr || (targets[group_number * chunks + own] >> tile & 1));
    for (unsigned wanted = __ballot_sync(all_lanes, is_wanted); wanted != 0; wanted &= wanted - 1) {
      const int chunk = first + (__ffs(static_cast<int>(wanted)) - 1) * warps;
      group.read_chunk(chunk, [&](Element value, std::uint64_t index) {
        const unsigned place = static_cast<unsigned>(index) - origin;
        if (index >= plan.positions) {
          bad_index = index;
        } else if (place < extent) {
          const int cell = pooling.channels_last ? place * channels + value.channel
                                                 : value.channel * extent + place;
          atomicMax(claims + cell, value.number + 1U);
        }
      });
    }
  }
  if (bad_index != 0) fault.report({static_cast<std::int64_t>(bad_index), 0, plan.positions - 1});
  __syncthreads();

  // 3. Each position takes the value that holds its claim.
  const auto* const source = static_cast<const Bits*>(pooling.source.data);
  auto* const destination = static_cast<Bits*>(pooling.destination.data);
  for (int first = threadIdx.x; first < cells; first += claim_threads * claim_items) {
    Element positions[claim_items];
    Bits values[claim_items];
#pragma unroll
    for (int item = 0; item < claim_items; ++item) {
      const int cell = kit::min(first + item * claim_threads, cells - 1);
      positions[item] = group.element(cell, plan.extent);
      positions[item].number += origin;
      const Element value{positions[item].channel, static_cast<int>(claims[cell]) - 1};
      values[item] =
          value.number < 0 ? 0 : source[group.offset(pooling.source, plan.value_stride, value)];
    }
#pragma unroll
    for (int item = 0; item < claim_items; ++item) {
      const int at = group.offset(pooling.destination, plan.position_stride, positions[item]);
      if (first + item * claim_threads < cells && positions[item].number < plan.positions)
        destination[at] = values[item];
    }
  }
}

}  // namespace

void launch_claims(const PoolLaunch& launch, const ClaimPlan& plan) {
  const Call& call = launch.call;
  const Scratch targets(call, plan.surveyed_chunks * sizeof(std::uint64_t));
  kit::launch(call.name(), survey_chunks, plan.survey(), call.stream().handle, launch.pooling, plan,
              targets.as<std::uint64_t>());
  const auto kernel =
      dispatch(launch.pooling.dtype, []<class T>(T) { return unpool_tiles<BitsOf<T>>; });
  kit::launch(call.name(), kernel, plan.launch(), call.stream().handle, launch.pooling, plan,
              launch.fault, targets.as<std::uint64_t>());
}

}  // namespace gridstride::detail
