// A transform on the GPU: from a plan to a launch.
#pragma once

#include <cstdint>

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/transform_kernels.cuh"
#include "gridstride/kit/launch.cuh"

namespace gridstride::detail {

/// The `items` are the packs (or single elements) for each thread. More keep more loads in flight;
/// fewer need fewer registers.
template <int Operands>
struct TransformTuning {
  static constexpr int flat_items = Operands > 2 ? 1 : 2;
  static constexpr int mapped_items = 2;
  static constexpr int single_items = 8;
  /// A longer side reads longer runs of memory; a shorter one wastes less on small planes.
  static constexpr int tile_side = 64;
};

template <class T, int Operands, class Tuning = TransformTuning<Operands>, class Functor>
void launch_transform(const Call& call, const TransformPlan& plan, const Functor& functor) {
  constexpr int width = kit::Pack<T>::width;
  const LoopNest& nest = plan.nest;
  TransformOperands<T, Operands> operands;
  for (int k = 0; k < Operands; ++k) {
    operands.data[k] = reinterpret_cast<T*>(nest.data[k]);
    operands.access[k] = plan.access[k];
  }
  const auto launch = [&](auto kernel, std::int64_t blocks, const auto&... arguments) {
    // nvcc 12.0 to 12.2 garble designated initialisers among the arguments of a dependent call.
    const kit::LaunchPlan grid{.blocks = blocks, .threads = transform_threads};
    kit::launch(call.name(), kernel, grid, call.stream().handle, functor, operands, arguments...);
  };
  const auto blocks = [&](int items) {  // at least one, for the edges
    return kit::ceil_div<std::int64_t>(kit::max<std::int64_t>(plan.packs.packs, 1),
                                       items * transform_threads);
  };
  const bool packed = plan.packs.width > 1;

  if (plan.traversal == Traversal::flat) {
    launch(transform_flat<Tuning::flat_items, T, Operands, Functor>, blocks(Tuning::flat_items),
           plan.packs);
  } else if (plan.traversal == Traversal::mapped) {
    launch(packed ? transform_mapped<Tuning::mapped_items, width, T, Operands, Functor>
                  : transform_mapped<Tuning::single_items, 1, T, Operands, Functor>,
           blocks(packed ? Tuning::mapped_items : Tuning::single_items), plan.packs,
           nest.offset_map<std::uint32_t, Operands>());
  } else if constexpr (Operands > 1) {
    TiledPlane<Operands> plane{static_cast<std::int32_t>(nest.axes[0].size),
                               static_cast<std::int32_t>(nest.axes[1].size)};
    for (int k = 0; k < Operands; ++k) {
      plane.column_strides[k] = static_cast<std::int32_t>(nest.axes[0].strides[k]);
      plane.row_strides[k] = static_cast<std::int32_t>(nest.axes[1].strides[k]);
    }
    constexpr int side = Tuning::tile_side;
    const LoopNest tiles = nest.tiled(side, side);
    launch(packed ? transform_tiled<side, width, T, Operands, Functor>
                  : transform_tiled<side, 1, T, Operands, Functor>,
           tiles.count(), plane, tiles.offset_map<std::uint32_t, Operands>());
  }
}

/// Queues the functor over the nest, whose operand 0 is the output.
template <class T, int Inputs, class Functor>
void transform_cuda(const Call& call, const LoopNest& nest, const Functor& functor) {
  for_each_part(nest, transform_part_limit, [&](const LoopNest& part) {
    launch_transform<T, Inputs + 1>(call, plan_transform(part), functor);
  });
}

}  // namespace gridstride::detail
