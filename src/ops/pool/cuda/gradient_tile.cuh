// A tile of a max's gradient in shared memory, and the steps that fill and write it. The top of
// tiles.cu describes the algorithm.
#pragma once

#include "gridstride/kit/pack.cuh"
#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/items.cuh"
#include "ops/pool/cuda/plan_tiles.hpp"
#include "ops/pool/pointwise.hpp"

namespace gridstride::detail {

/// A *target* packs where and when to add, as cell * 256 + phase. It is the sum of one part from
/// each axis. This part marks a position outside the tile.
inline constexpr std::uint32_t outside_tile = 1U << 28;

/// Where a block's tile begins along each axis, and which outputs reach it.
struct TilePlace {
  int origins[4];
  int first_outputs[3];
  int outputs[3];
  int first_set;
  /// Whether any thread has met an invalid winner.
  int has_fault;
};

/// What stays the same about one of a thread's outputs in every layer and plane.
struct ReachingOutput {
  int gradient_offset = 0;
  int winner_offset = 0;
  std::uint32_t first_code = 0;
  /// Its hull along H and W: where it starts in the tile, and its length.
  int starts[2] = {};
  std::uint32_t lengths[2] = {};
  std::uint32_t target = 0;
};

/// A thread's gradients and stored winners for one layer.
template <class T, class Code>
struct LoadedLayer {
  kit::Pack<T, 1> gradients[tile_items];
  std::conditional_t<sizeof(Code) == 1, std::uint32_t, Code> codes[tile_items];
};

/// One gradient, ready to be added.
template <class Sum>
struct Addend {
  int cell_offset = 0;  // in bytes
  /// Negative if the winner is not in this tile.
  int phase = -1;
  Sum value;
};

/// The first of the planes that a tile holds at one time.
struct PlaneSet {
  int batch;
  int channel;
};

__device__ inline int length_of(const AxisRule& rule, Run<int> hull) {
  return kit::max((hull.count - 1) * static_cast<int>(rule.dilation) + 1, 0);
}

/// Every thread of the block must call it, and a barrier must follow.
__device__ inline void find_place(const Pooling& pooling, const TilePlan& plan, TilePlace& place) {
  int tile = 0;
  const int axis = threadIdx.x / kit::warp_size;  // a warp each, since they take different branches
  plan.blocks.decompose(blockIdx.x, [&](int at, int index) {
    if (at == channel_axis - axis) tile = index;
    if (at == 4 && threadIdx.x == 0) place.first_set = index * plan.repeats;
  });
  if (threadIdx.x == 0) place.has_fault = 0;
  if (threadIdx.x % kit::warp_size != 0 || axis > channel_axis) return;
  place.origins[axis] = tile * plan.extents[axis];
  if (axis == channel_axis) return;
  const AxisRule& rule = pooling.geometry.axes[axis];
  const int origin =
      kit::min(place.origins[axis], static_cast<int>(rule.input) - plan.extents[axis]);
  const Run<int> last = rule.reach(origin + plan.extents[axis] - 1);
  place.origins[axis] = origin;
  place.first_outputs[axis] = rule.reach(origin).first;
  place.outputs[axis] = last.first + last.count - place.first_outputs[axis];
}

/// Reports the winner of `output` if it is invalid. It is not inlined, or its 64-bit arithmetic
/// would raise the register count of the whole kernel.
static __device__ __noinline__ void check_winner(const Pooling& pooling, Point output,
                                                 const FaultReporter& fault) {
  if (find_winner(pooling, output).status == Winner::Status::invalid)
    fault.report(bad_winner(pooling, output));
}

/// A block's tile in shared memory, and the steps of its sweep. `Code` is the type of a stored
/// winner.
template <class T, class Code>
class GradientTile {
  using Sum = SumOf<T>;

 public:
  /// Every thread of the block must call it, and a barrier must follow.
  __device__ GradientTile(const Pooling& pooling, const TilePlan& plan, const TilePlace& place,
                          void* memory)
      : pooling_(pooling), plan_(plan), place_(place), cells_(static_cast<Sum*>(memory)) {
    const int cells = plan.ring * plan.layer_cells;
    layers_ = reinterpret_cast<OutputLayer*>(cells_ + cells);
    targets_[0] = reinterpret_cast<std::uint32_t*>(layers_ + plan.reached[0]);
    targets_[1] = targets_[0] + plan.extents[1] + 1;
    for (int i = threadIdx.x; i < cells * sizeof(Sum) / 16; i += blockDim.x)
      static_cast<uint4*>(memory)[i] = {};
    for (int i = threadIdx.x; i < place.outputs[0]; i += blockDim.x) layers_[i] = describe_layer(i);
#pragma unroll
    for (int axis = 1; axis < 3; ++axis) {
      for (int x = threadIdx.x; x <= plan.extents[axis]; x += blockDim.x) {
        targets_[axis - 1][x] = x < plan.extents[axis] ? target_part(axis, x) : outside_tile;
      }
    }
  }

  __device__ const OutputLayer& layer(int index) const { return layers_[index]; }

  __device__ PlaneSet planes(int set) const {
    const auto [batch, tile] = plan_.batch_sets.divmod_small(set);
    const int extent = plan_.extents[channel_axis];
    return {static_cast<int>(batch), kit::min<int>(place_.origins[channel_axis] + tile * extent,
                                                   static_cast<int>(pooling_.channels) - extent)};
  }

  /// Describes output `number` of a layer. One that has no taps, or is past those that reach the
  /// tile, gets length 0 and offsets that are safe to load.
  __device__ ReachingOutput describe(unsigned number) const {
    int at[3];
    plan_.outputs.decompose(number, [&](int place, int index) { at[place] = index; });
    const bool last = pooling_.channels_last;
    const int channel = last ? at[0] : at[2];
    const int own[] = {last ? at[2] : at[1], last ? at[1] : at[0]};
    if (number >= plan_.outputs.count() || own[0] >= place_.outputs[1] ||
        own[1] >= place_.outputs[2])
      return {};
    ReachingOutput output;
    int positions[2];
    int firsts[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const AxisRule& rule = pooling_.geometry.axes[i + 1];
      positions[i] = place_.first_outputs[i + 1] + own[i];
      const Run<int> hull = rule.hull(positions[i]);
      firsts[i] = hull.first;
      output.starts[i] = hull.first - place_.origins[i + 1];
      output.lengths[i] = length_of(rule, hull);
    }
    if (output.lengths[1] == 0) output.lengths[0] = 0;
    const auto offset = [&](const PoolStrides& tensor) {
      return opaque(tensor.plane_offset(0, channel) + tensor.offset(0, positions[0], positions[1]));
    };
    output.gradient_offset = offset(pooling_.source);
    output.winner_offset = offset(pooling_.winners);
    output.first_code = opaque(winner_code<unsigned>(pooling_, 0, firsts[0], firsts[1]));
    output.target =
        opaque(channel * plan_.cell_steps[channel_axis] * 256 + own[0] * plan_.row_phases + own[1]);
    return output;
  }

  __device__ LoadedLayer<T, Code> load(const ReachingOutput (&outputs)[tile_items], PlaneSet planes,
                                       int layer) const {
    const auto start = [&]<class Value>(Value, const PoolSource& tensor) {
      return opaque(static_cast<const Value*>(tensor.data) +
                    (tensor.plane_offset(planes.batch, planes.channel) +
                     tensor.offset(place_.first_outputs[0] + layer, 0, 0)));
    };
    const Code* const codes = start(Code{}, pooling_.winners);
    const T* const gradients = start(T{}, pooling_.source);
    LoadedLayer<T, Code> loaded;
#pragma unroll
    for (int item = 0; item < tile_items; ++item) {
      loaded.codes[item] = codes[opaque(outputs[item].winner_offset)];
      loaded.gradients[item] =
          kit::Pack<T, 1>::load(gradients + opaque(outputs[item].gradient_offset));
    }
    return loaded;
  }

  /// Finds the cell and the phase of each gradient. Returns false if a winner is not a tap of its
  /// output's hull.
  __device__ bool decode(const ReachingOutput (&outputs)[tile_items], const OutputLayer layer,
                         const LoadedLayer<T, Code>& loaded,
                         Addend<Sum> (&addends)[tile_items]) const {
    bool faulty = false;
    const auto for_each_tap = [&](auto visit) {
#pragma unroll
      for (int item = 0; item < tile_items; ++item) {
        // Counted from the hull's first tap, either kind of winner has the three digits d, h and w.
        auto tap = static_cast<std::uint32_t>(loaded.codes[item]);
        if constexpr (sizeof(Code) == 8) tap -= outputs[item].first_code + layer.first_code;
        const auto [rest, w] = plan_.radix_w.divmod_small(tap);
        const auto [d, h] = plan_.radix_h.divmod_small(rest);
        faulty |= !visit(item, d, h, w) & (outputs[item].lengths[0] > 0);
      }
    };
    if (plan_.dilated) {
      for_each_tap([&](int, unsigned d, unsigned h, unsigned w) {
        return (plan_.dilations[0].divmod_small(d).remainder |
                plan_.dilations[1].divmod_small(h).remainder |
                plan_.dilations[2].divmod_small(w).remainder) == 0;
      });
    }
    for_each_tap([&](int item, unsigned d, unsigned h, unsigned w) {
      const ReachingOutput& output = outputs[item];
      const bool valid = (std::uint64_t{loaded.codes[item]} >> 32 == 0) & (d < layer.length) &
                         (h < output.lengths[0]) & (w < output.lengths[1]);
      const std::uint32_t in_ring =
          kit::min(layer.ring_start + d, layer.ring_start + d - plan_.ring);
      const std::uint32_t target =
          output.target + in_ring * (plan_.layer_cells * 256) +
          targets_[0][kit::min<unsigned>(output.starts[0] + h, plan_.extents[1])] +
          targets_[1][kit::min<unsigned>(output.starts[1] + w, plan_.extents[2])];
      const bool inside = valid & (layer.start + d < plan_.extents[0]) & (target < outside_tile);
      addends[item] = {opaque(target / 256 * sizeof(Sum)),
                       opaque(inside ? static_cast<int>(target % 256) : -1),
                       static_cast<Sum>(loaded.gradients[item].wide(0))};
      return valid;
    });
    return !faulty || layer.length == 0;
  }

  /// Adds the gradients that belong to this phase.
  __device__ void add(int phase, const Addend<Sum> (&addends)[tile_items]) const {
    const auto cell = [&](int item) -> Sum& {
      return *reinterpret_cast<Sum*>(reinterpret_cast<char*>(cells_) + addends[item].cell_offset);
    };
    Sum sums[tile_items];
#pragma unroll
    for (int item = 0; item < tile_items; ++item) {
      if (addends[item].phase == phase) sums[item] = cell(item);
    }
#pragma unroll
    for (int item = 0; item < tile_items; ++item) {
      if (addends[item].phase == phase) cell(item) = sums[item] + addends[item].value;
    }
  }

  /// Reads the winners of these planes again, to say which one is invalid. The main loop only notes
  /// that one is, which costs it no registers.
  __device__ void report_winners(PlaneSet planes, const FaultReporter& fault) const {
    const int channels = plan_.extents[channel_axis];
    const int count = channels * place_.outputs[0] * place_.outputs[1] * place_.outputs[2];
    for (int number = threadIdx.x; number < count; number += blockDim.x) {
      Point output{planes.batch, planes.channel + number % channels};
      int rest = number / channels;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        output.position[axis] = place_.first_outputs[axis] + rest % place_.outputs[axis];
        rest /= place_.outputs[axis];
      }
      check_winner(pooling_, output, fault);
    }
  }

  /// Writes one layer of the tile, and clears its cells for reuse. The thread that reads a cell
  /// also clears it, so no barrier is needed in between.
  __device__ void write(PlaneSet planes, int layer, int in_ring) const {
    constexpr int width = slot_width(sizeof(T));
    const PoolDestination& tensor = pooling_.destination;
    T* const corner =
        opaque(static_cast<T*>(tensor.data) +
               (tensor.plane_offset(planes.batch, planes.channel) +
                tensor.offset(place_.origins[0] + layer, place_.origins[1], place_.origins[2])));
    Sum* const cells = cells_ + in_ring * plan_.layer_cells;
    const auto for_each_slot = [&](auto visit) {
#pragma unroll 1
      for (int index = threadIdx.x; index < plan_.layer_slots; index += blockDim.x) {
        const auto [line, slot] = plan_.run_slots.divmod_small(index);
        const auto [y, x] = plan_.lines.divmod_small(line);
        visit(index, line, slot,
              static_cast<int>(x * plan_.line_strides[0] + y * plan_.line_strides[1]));
      }
    };
    if (plan_.packed) {
      for_each_slot([&](int index, int, int slot, int offset) {
        uint4& source = reinterpret_cast<uint4*>(cells)[index];
        const auto sums = kit::bit_cast<kit::Pack<kit::Wide<T>>>(uint4(source));
        source = {};
        kit::Pack<T, width>::narrowed([&](int i) {
          return sums[i];
        }).store(corner + (offset + slot * width));
      });
    } else {
      for_each_slot([&](int, int line, int slot, int offset) {
        // Neighbouring threads write neighbouring elements.
        const int step = plan_.run_slots.value();
        Sum* const source = cells + opaque(line * plan_.run + slot);
        T* const destination = opaque(corner + (offset + slot * plan_.run_stride));
        Sum sums[width] = {};
#pragma unroll
        for (int i = 0; i < width; ++i) {
          if (slot + i * step < plan_.run) sums[i] = source[i * step];
        }
#pragma unroll
        for (int i = 0; i < width; ++i) {
          if (slot + i * step < plan_.run) source[i * step] = 0;
          const T value = kit::narrow<T>(static_cast<kit::Wide<T>>(sums[i]));
          T* const place = opaque(destination + opaque(i * step * plan_.run_stride));
          if (slot + i * step < plan_.run) *place = value;
        }
      });
    }
  }

 private:
  __device__ OutputLayer describe_layer(int index) const {
    const AxisRule& rule = pooling_.geometry.axes[0];
    const int output = place_.first_outputs[0] + index;
    const Run<int> hull = rule.hull(output);
    const int start = hull.first - place_.origins[0];
    const int wrapped = (start % plan_.ring + plan_.ring) % plan_.ring;
    // With dilation, a later window can have a tap before this one's first.
    const int least = rule.dilation > 1
                          ? output * static_cast<int>(rule.stride) - static_cast<int>(rule.padding)
                          : hull.first;
    return {winner_code<unsigned>(pooling_, hull.first, 0, 0), start,
            plan_.ring == plan_.extents[0] ? start : wrapped,
            static_cast<std::uint32_t>(length_of(rule, hull)), least - place_.origins[0]};
  }

  /// What position `x` along H or W adds to a target. Phases count from the first output that
  /// reaches the position.
  __device__ std::uint32_t target_part(int axis, int x) const {
    const int first = pooling_.geometry.axes[axis].reach(place_.origins[axis] + x).first -
                      place_.first_outputs[axis];
    return x * plan_.cell_steps[axis] * 256 - first * (axis == 1 ? plan_.row_phases : 1);
  }

  const Pooling& pooling_;
  const TilePlan& plan_;
  const TilePlace& place_;
  Sum* cells_;
  OutputLayer* layers_;
  /// For H and W: `target_part` of each position, and then `outside_tile` for all positions beyond
  /// the tile.
  std::uint32_t* targets_[2];
};

}  // namespace gridstride::detail
