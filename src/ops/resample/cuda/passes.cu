// The kernels that filter one axis of any tensor. They serve long axes, and whatever the sweeps
// cannot.
//
// A result of a long axis can have a team. Its lanes take the partial sums of a chunk, where the
// taps are neighbours in memory. Its groups take ranges of chunks, where results are too few to
// fill the GPU. In the gradient of a wide replication only the two edges have many taps, so only
// they are treated as long.
#include <bit>

#include "core/sizes.hpp"
#include "ops/resample/cuda/common.cuh"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

/// The operands of the nest over the results. The first counts the filtered axis too.
enum Operand : std::uint8_t { in_source, in_destination, along_axis };

template <class Source, class Destination>
struct Pass {
  using Real = kit::Wide<Source>;

  /// One result, with its taps.
  struct Result {
    Destination* target;
    const Source* taps;
    /// Null if they are all 1.
    const Real* weights;
    std::int64_t count;
  };

  const Source* source;
  Destination* destination;
  NestMap<3> results;
  /// The row of the first result, from which the nest counts.
  std::int64_t first_row;
  std::int64_t stride;
  AxisFilter filter;
  TapTable table;
  /// A power of two, and so is the number of chunks that each takes.
  int groups;
  std::int64_t group_chunks;

  __device__ Result locate(std::int64_t index) const {
    const auto at = results.locate(index);
    const std::int64_t row = first_row + at.of[along_axis];
    const Band band = filter.pads() ? filter.pickers(row, 1) : table.band(row);
    return {destination + at.of[in_destination],
            source + (at.of[in_source] + (band.first - at.of[along_axis]) * stride),
            table.weights != nullptr ? static_cast<const Real*>(table.weights) + row * table.pitch
                                     : nullptr,
            band.count};
  }

  __device__ Real add(Real sum, const Result& result, std::int64_t tap) const {
    return add_tap(sum, result.weights != nullptr ? result.weights[tap] : 1,
                   kit::widen(result.taps[tap * stride]));
  }
};

template <class Source, class Destination>
__global__ void __launch_bounds__(pass_threads)
    filter_short_axis(const __grid_constant__ Pass<Source, Destination> pass) {
  const std::int64_t first = std::int64_t{blockIdx.x} * pass_threads + threadIdx.x;
  for (std::int64_t index = first; index < pass.results.count();
       index += std::int64_t{gridDim.x} * pass_threads) {
    const auto result = pass.locate(index);
    kit::Wide<Source> sum = 0;
#pragma unroll 4
    for (std::int64_t tap = 0; tap < result.count; ++tap) sum = pass.add(sum, result, tap);
    *result.target = kit::narrow<Destination>(finish(sum));
  }
}

/// The sum of the chunk that starts at tap `first`. With several `Lanes`, it is valid in lane 0.
template <int Lanes, class Source, class Destination>
__device__ kit::Wide<Source> add_chunk(const Pass<Source, Destination>& pass,
                                       const typename Pass<Source, Destination>::Result& result,
                                       std::int64_t first) {
  using Real = kit::Wide<Source>;
  // A thread loads this many taps at once. They are its partial sums, or successive terms of its
  // one.
  constexpr int round = Lanes == 1 ? partial_sums : 4;
  const int lane = threadIdx.x % Lanes;
  const auto count =
      static_cast<int>(kit::min<std::int64_t>(result.count - first, chunk_taps)) - lane;
  const Source* tap = result.taps + (first + lane) * pass.stride;
  const Real* const weights = result.weights != nullptr ? result.weights + first + lane : nullptr;
  Real sums[partial_sums] = {};
#pragma unroll 1
  for (int done = 0; done < count; done += round * Lanes) {
    // A table's weights are zero up to the end of their group.
    constexpr int width = Lanes == 1 ? tap_group : 1;
    Weights<Real, width> factors[round / width] = {};
#pragma unroll
    for (int k = 0; k < round; k += width) {
      const int at = done + k * Lanes;
      if (weights == nullptr) {
#pragma unroll
        for (int i = 0; i < width; ++i) factors[k / width].of[i] = at + i < count ? 1 : 0;
      } else if (at < count) {
        factors[k / width] = *reinterpret_cast<const Weights<Real, width>*>(weights + at);
      }
    }
    Source values[round] = {};
#pragma unroll
    for (int k = 0; k < round; ++k, tap += Lanes * pass.stride) {
      if (factors[k / width].of[k % width] != 0) values[k] = *tap;
    }
#pragma unroll
    for (int k = 0; k < round; ++k) {
      Real& sum = sums[Lanes == 1 ? k : 0];
      sum = fma(factors[k / width].of[k % width], kit::widen(values[k]), sum);
    }
  }
  if constexpr (Lanes == 1) {
    return join_partial_sums(sums);
  } else {
    return join_lanes(sums[0]);
  }
}

template <int Lanes, class Source, class Destination>
__global__ void __launch_bounds__(pass_threads)
    filter_long_axis(const __grid_constant__ Pass<Source, Destination> pass) {
  using Real = kit::Wide<Source>;
  __shared__ Real group_sums[pass_threads];
  const auto thread = static_cast<int>(threadIdx.x);
  const int group_threads = pass_threads / pass.groups;
  const int group = thread / group_threads;
  const int block_results = group_threads / Lanes;
  for (std::int64_t first = std::int64_t{blockIdx.x} * block_results; first < pass.results.count();
       first += std::int64_t{gridDim.x} * block_results) {
    // 1. Add the group's chunks.
    const std::int64_t index = first + thread % group_threads / Lanes;
    const auto result = pass.locate(kit::min(index, pass.results.count() - 1));
    const std::int64_t begin = group * pass.group_chunks * chunk_taps;
    const std::int64_t end = kit::min(begin + pass.group_chunks * chunk_taps, result.count);
    Real sum = 0;
    ChunkTree<Real> tree;
    for (std::int64_t tap = begin; tap < end; tap += chunk_taps) {
      sum = add_chunk<Lanes>(pass, result, tap);
      if (pass.group_chunks > 1) tree.add(sum);
    }
    if (pass.group_chunks > 1) sum = tree.total();

    // 2. Join the groups, as the tree goes on.
    for (int step = 1; step < pass.groups; step *= 2) {
      group_sums[thread] = sum;
      __syncthreads();
      if (group % (2 * step) == 0) sum += group_sums[thread + step * group_threads];
      __syncthreads();
    }
    if (group == 0 && thread % Lanes == 0 && index < pass.results.count())
      *result.target = kit::narrow<Destination>(finish(sum));
  }
}

/// Some rows of the filtered axis's matrix, and whether they take the order of a long axis.
struct Rows {
  std::int64_t first;
  std::int64_t count;
  std::int64_t step;
  bool are_long;
};

template <class Source, class Destination>
void launch_rows(const Call& call, const Resampling& problem, const TapTables& tables, Rows rows) {
  const auto filtered = static_cast<int>(problem.order()[0]);
  const Resampling::Axis& own = problem.axes[filtered];
  LoopNest nest{.operands = 3};
  bool is_innermost = true;
  for (int number = problem.rank - 1; number >= 0; --number) {
    const Resampling::Axis& axis = problem.axes[number];
    if (number == filtered) {
      nest.add_axis(
          {rows.count,
           {rows.step * axis.source_stride, rows.step * axis.destination_stride, rows.step}});
    } else {
      nest.add_axis({axis.matrix.rows(), {axis.source_stride, axis.destination_stride, 0}});
    }
    if (axis.matrix.rows() > 1 && axis.source_stride != 0 &&
        std::abs(axis.source_stride) < std::abs(own.source_stride))
      is_innermost = false;
  }
  nest.simplify();
  Pass<Source, Destination> pass{
      static_cast<const Source*>(problem.source),
      static_cast<Destination*>(problem.destination) + rows.first * own.destination_stride,
      NestMap<3>(nest),
      rows.first,
      own.source_stride,
      own.matrix.filter,
      tables.of(filtered),
      1,
      1};
  const kit::DeviceLimits limits = cuda::limits();
  if (!rows.are_long) {
    return kit::launch(call.name(), filter_short_axis<Source, Destination>,
                       kit::plan_grid_stride(nest.count(), limits, pass_threads),
                       call.stream().handle, pass);
  }

  const auto chunks = static_cast<std::int64_t>(
      std::bit_ceil(kit::ceil_div<std::uint64_t>(own.matrix.most_taps(), chunk_taps)));
  const std::int64_t resident = resident_threads(limits);
  const int lanes = is_innermost || nest.count() * partial_sums < resident ? partial_sums : 1;
  while (pass.groups < chunks && pass.groups * lanes < pass_threads &&
         nest.count() * lanes * pass.groups < resident)
    pass.groups *= 2;
  pass.group_chunks = chunks / pass.groups;
  kit::launch(call.name(),
              lanes == 1 ? filter_long_axis<1, Source, Destination>
                         : filter_long_axis<partial_sums, Source, Destination>,
              kit::plan_grid_stride(nest.count() * lanes * pass.groups, limits, pass_threads),
              call.stream().handle, pass);
}

template <class Source, class Destination>
void launch_for(const Call& call, const Resampling& problem, const TapTables& tables) {
  const auto launch = [&](Rows rows) {
    launch_rows<Source, Destination>(call, problem, tables, rows);
  };
  const Resampling::Axis& axis = problem.axes[problem.order()[0]];
  const std::int64_t count = axis.matrix.rows();
  if (!axis.is_long() || !axis.matrix.filter.pads() || count <= 2)
    return launch({0, count, 1, axis.is_long()});
  // A row between the edges has at most one tap, which either order adds alike.
  launch({1, count - 2, 1, false});
  launch({0, 2, count - 1, true});
}

}  // namespace

void launch_pass(const Call& call, const Resampling& pass, const TapTables& tables) {
  dispatch_float(pass.source_type, [&]<class Source>(Source) {
    dispatch_float(pass.destination_type, [&]<class Destination>(Destination) {
      if constexpr (std::is_same_v<Source, Destination> ||
                    std::is_same_v<kit::Wide<Source>, Destination> ||
                    std::is_same_v<Source, kit::Wide<Destination>>)
        launch_for<Source, Destination>(call, pass, tables);
    });
  });
}

}  // namespace gridstride::detail
