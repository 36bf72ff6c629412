// What a grid's own two kernels share. In both, a team of lanes takes one point: each lane finds
// the point's corners, and then reads them in its share of the channels.
#pragma once

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "ops/sample/cuda/plan.hpp"
#include "ops/sample/cuda/transpose.hpp"
#include "runtime/scratch.hpp"
#include "traverse/float_types.hpp"
#include "traverse/opaque.cuh"

namespace gridstride::detail::sample {

/// One variant of the kernels. Only those with wide indices take derivatives. If `Channels` is not
/// 0, it is their number, and one lane takes them all. That frees the registers of a loop.
template <class Element, class IndexType, int RankValue, int TapsValue, bool Packed,
          int Channels = 0>
struct Variant {
  using T = Element;
  using Real = kit::Wide<T>;
  using Index = IndexType;
  static constexpr int rank = RankValue;
  static constexpr int taps = TapsValue;
  static constexpr int corners = corners_of(taps, rank);
  static constexpr bool packed = Packed;
  static constexpr bool has_one_round = Channels > 0;
  static constexpr bool has_derivatives = sizeof(Index) == 8;
  /// The neighbouring channels that a lane takes at a time. More keep more loads in flight, as long
  /// as their corners fit in registers.
  static constexpr int width = packed         ? kit::Pack<T>::width
                               : Channels > 0 ? Channels
                               : corners <= 8 ? 4
                                              : 1;

  template <class Arguments>
  __device__ static Index channels(const Arguments& args) {
    return Channels > 0 ? Channels : args.channels;
  }
  template <class Arguments>
  __device__ static int lane_bits(const Arguments& args) {
    return Channels > 0 ? 0 : args.lane_bits;
  }
};

template <class T, class Index>
struct PointArguments {
  enum Tensor { in_grid, in_rows, in_input, in_gradient };

  const T* grid;
  const T* input;
  /// The output, or its gradient.
  T* rows;
  /// The grid's gradient, if that is the result.
  T* gradient;
  /// From a point to its offsets in those four. In the input, that is its image's.
  RowMap<Index, 4> points;
  /// Their strides between channels, or between coordinates.
  Index steps[4];
  Index pixel_steps[3];
  Index channels;
  GridAxis<kit::Wide<T>> axes[3];
  int orders[3];
  /// A team has 2^lane_bits lanes.
  int lane_bits;
  WarpTiling tiling;
  /// The blocks that take the same points, and share out their channels.
  kit::Divisor<std::uint32_t> parts;
  bool has_packed_rows;
};

/// A team's point. Past the last point, a team repeats that one, and must store nothing.
template <class V>
struct Point {
  using Index = typename V::Index;
  using Real = typename V::Real;
  using Arguments = PointArguments<typename V::T, Index>;

  bool exists;
  int lane;
  Index offsets[4];
  Place<Real> places[V::rank];
  AxisTaps<Real, Index, V::taps> taps[V::rank];

  __device__ Point(const Arguments& args, std::uint32_t block) {
    const auto count = static_cast<Index>(args.points.space().count());
    const Index run = args.tiling.template run_of<Index>(block, threadIdx.x / kit::warp_size);
    const Index number = run * (kit::warp_size >> V::lane_bits(args)) +
                         static_cast<Index>(threadIdx.x % kit::warp_size >> V::lane_bits(args));
    exists = number < count;
    lane = static_cast<int>(threadIdx.x) & ((1 << V::lane_bits(args)) - 1);
    const auto at = args.points.locate(kit::min<Index>(number, count - 1));
#pragma unroll
    for (int k = 0; k < 4; ++k) offsets[k] = at.offsets[k];
    Real coordinates[V::rank];
#pragma unroll
    for (int axis = 0; axis < V::rank; ++axis) {
      const Index offset = offsets[Arguments::in_grid] + axis * args.steps[Arguments::in_grid];
      coordinates[axis] = kit::Pack<typename V::T, 1>::load(args.grid + offset).wide(0);
    }
#pragma unroll
    for (int axis = 0; axis < V::rank; ++axis) {
      places[axis] = args.axes[axis].place(coordinates[axis], V::taps);
      taps[axis] = taps_of_order(args, axis, 0);
    }
  }

  __device__ static int order(const Arguments& args, int axis) {
    return V::has_derivatives ? args.orders[axis] : 0;
  }

  /// The taps along an axis, differentiated `further` times more than the call asks for.
  __device__ auto taps_of_order(const Arguments& args, int axis, int further) const {
    return args.axes[axis].template taps<V::taps, Index>(places[axis].position,
                                                         order(args, axis) + further);
  }

  /// The product of the chain factors, with one more derivative along `raised`, if that is an axis.
  __device__ Real factor(const Arguments& args, int raised = -1) const {
    Real product = 1;
#pragma unroll
    for (int axis = 0; axis < V::rank; ++axis)
      product *= places[axis].chain_factor(order(args, axis) + (axis == raised ? 1 : 0));
    return product;
  }
};

/// The values of a point's corners, in `V::width` neighbouring channels at a time.
template <class V>
class Corners {
 public:
  using T = typename V::T;
  using Index = typename V::Index;
  using Arguments = PointArguments<T, Index>;

  /// A corner is read if `is_read(axis, tap)` holds along every axis. Any other stays +0.
  template <class IsRead>
  __device__ Corners(const Arguments& args, const Point<V>& point, IsRead is_read) {
    // The offset of a corner that is not read may wrap.
    using Unsigned = std::make_unsigned_t<Index>;
#pragma unroll
    for (int corner = 0; corner < V::corners; ++corner) {
      auto offset = static_cast<Unsigned>(point.offsets[Arguments::in_input]);
      reads_[corner] = true;
#pragma unroll
      for (int axis = 0; axis < V::rank; ++axis) {
        const int tap = corner / corners_of(V::taps, axis) % V::taps;
        offset += static_cast<Unsigned>(point.taps[axis].first + tap) *
                  static_cast<Unsigned>(args.pixel_steps[axis]);
        reads_[corner] &= is_read(axis, tap);
      }
      offsets_[corner] = static_cast<Index>(offset);
    }
  }

  /// Loads the channels from `first` on, as far as the input has them.
  __device__ void load(const Arguments& args, Index first) {
#pragma unroll
    for (int i = 0; i < loads; ++i) {
      if (i > 0 && first + i >= V::channels(args)) break;
      const T* const plane =
          opaque(args.input + (first + i) * (V::packed ? 1 : args.steps[Arguments::in_input]));
#pragma unroll
      for (int corner = 0; corner < V::corners; ++corner) {
        if (reads_[corner]) values_[i][corner] = Load::load(plane + offsets_[corner]);
      }
    }
  }

  /// `weigh` for channel `i` of those.
  template <class Weights>
  __device__ typename V::Real weighed(int i, Weights weights) const {
    typename V::Real values[V::corners];
#pragma unroll
    for (int corner = 0; corner < V::corners; ++corner)
      values[corner] = values_[V::packed ? 0 : i][corner].wide(V::packed ? i : 0);
    return weigh<V::rank, V::taps>(values, weights);
  }

 private:
  static constexpr int loads = V::packed ? 1 : V::width;
  using Load = kit::Pack<T, V::width / loads>;

  Index offsets_[V::corners];
  bool reads_[V::corners];
  Load values_[loads][V::corners] = {};
};

/// Launches `Kernel::of<Variant>` on each slice of a batch. `gradient` is the grid's gradient, or
/// just the grid where the kernel has no use for it.
template <class Kernel>
void launch_on_points(const Call& call, const Grid& grid, const ConstView& input,
                      const ConstView& rows, const ConstView& gradient) {
  const kit::DeviceLimits limits = cuda::limits();
  const bool copies = copies_input(input, rows);
  const std::int64_t copy_bytes =
      copies ? input.count() / input.shape()[0] * size_of(input.dtype()) : 0;
  const auto run = [&](std::int64_t first, std::int64_t count) {
    // 1. Copy the slice's images to channels-last, if that pays.
    const Scratch scratch(call, count * copy_bytes);
    const ConstView images = input.slice(0, first, count);
    const ConstView read = copies ? channels_last_like(images, scratch.as<void>()) : images;
    if (copies) transpose(call, images, read);
    Dims image_strides = read.strides();
    std::fill(image_strides.begin() + 2, image_strides.end(), 0);
    const std::array views{coordinates_as_channels(grid.points.slice(0, first, count)),
                           rows.slice(0, first, count), read,
                           coordinates_as_channels(gradient.slice(0, first, count))};

    const auto launch = [&]<class V>(V) {
      using T = typename V::T;
      using Index = typename V::Index;
      const auto data = [&](int k) { return static_cast<T*>(const_cast<void*>(views[k].data())); };
      const auto [lanes, parts] =
          plan_points(read, views[1], V::width, Kernel::has_independent_channels, limits);
      PointArguments<T, Index> args{
          .grid = data(0),
          .input = data(2),
          .rows = data(1),
          .gradient = data(3),
          .points = map_rows<Index, 4>(views[0].shape(), {views[0].strides(), views[1].strides(),
                                                          image_strides, views[3].strides()}),
          .channels = static_cast<Index>(read.shape()[1]),
          .lane_bits = kit::bit_width(lanes - 1),
          .tiling = {views[1], kit::warp_size / lanes, point_threads / kit::warp_size},
          .parts = kit::Divisor<std::uint32_t>(parts),
          .has_packed_rows = has_packed_channels(views[1])};
      for (int k = 0; k < 4; ++k) args.steps[k] = step_of<Index>(views[k], 1);
      for (int axis = 0; axis < grid.rank; ++axis) {
        args.pixel_steps[axis] = step_of<Index>(read, read.rank() - 1 - axis);
        args.axes[axis] = grid.axis<kit::Wide<T>>(axis);
        args.orders[axis] = grid.orders[axis];
      }
      kit::launch(call.name(), Kernel::template of<V>(),
                  kit::LaunchPlan{.blocks = args.tiling.blocks() * parts, .threads = point_threads},
                  call.stream().handle, args);
    };

    // 2. Choose the variant. Tricubic sampling is rare, and has only the most general one.
    const bool is_narrow =
        !grid.has_derivatives() && fit_narrow_indices({views[0], views[1], read, views[3]});
    dispatch_float(input.dtype(), [&]<class T>(T) {
      const auto with_taps = [&]<int Rank, int Taps>() {
        if constexpr (Taps == 2 && sizeof(T) < 8) {
          const std::int64_t channels = is_narrow ? read.shape()[1] : 0;
          if (channels == 1) return launch(Variant<T, std::int32_t, Rank, Taps, false, 1>{});
          if (channels == 3) return launch(Variant<T, std::int32_t, Rank, Taps, false, 3>{});
        }
        if constexpr (corners_of(Taps, Rank) <= 16) {
          if (is_narrow && has_packed_channels(read))
            return launch(Variant<T, std::int32_t, Rank, Taps, true>{});
          if (is_narrow) return launch(Variant<T, std::int32_t, Rank, Taps, false>{});
        }
        launch(Variant<T, std::int64_t, Rank, Taps, false>{});
      };
      const auto with_rank = [&]<int Rank>() {
        if (grid.mode == SampleMode::linear) with_taps.template operator()<Rank, 2>();
        if (grid.mode == SampleMode::cubic) with_taps.template operator()<Rank, 4>();
        if constexpr (Kernel::has_nearest) {
          if (grid.mode == SampleMode::nearest) with_taps.template operator()<Rank, 1>();
        }
      };
      grid.rank == 2 ? with_rank.template operator()<2>() : with_rank.template operator()<3>();
    });
  };
  for_each_slice(copy_bytes, {input, grid.points, rows, gradient}, limits, run);
}

}  // namespace gridstride::detail::sample
