// The gradient of roi_align for a few channels, such as that of a mask. With no channels to share
// the cost, grouping the bins and finding each term's weight would take many times as long as the
// sums. So this works by patch of bins (patches.cuh), and by *tile* of 32 by 32 pixels.
//
//   patch_kernel   a block finds a patch's lines, and the tiles that it reaches. A patch that
//                  covers few pixels has many terms for each, so the block bounds those sums too
//   tile_kernel    a block lists the patches that reach its tile, and each thread keeps the bounds
//                  of a few pixels. It adds the sums of small patches, and the terms of the others,
//                  whose tables the warps write in rounds
//
// The bounds are those of heavy rows, since one pixel's exact pass takes longer than a whole tile.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <climits>

#include "gridstride/kit/launch.cuh"
#include "ops/sample/cuda/heavy.cuh"
#include "ops/sample/cuda/kernels.hpp"
#include "ops/sample/cuda/patches.cuh"
#include "runtime/scratch.hpp"
#include "traverse/float_types.hpp"

namespace gridstride::detail::sample {
namespace {

/// More warps finish a patch's sums sooner, and leave more idle where it has few pixels.
constexpr int patch_warps = 4;
constexpr int patch_threads = patch_warps * kit::warp_size;
/// The rows of a tile that a thread takes. One load finds the bins of all four.
constexpr int thread_rows = 4;
constexpr int tile_warps = side / thread_rows;
constexpr int tile_threads = tile_warps * kit::warp_size;
/// The patches of a round. More pass fewer barriers, and take more shared memory.
template <class T>
constexpr int round_patches = sizeof(T) == 8 ? tile_warps : 2 * tile_warps;
/// The patches that a thread tests with its loads in flight together.
constexpr int tested_patches = 8;
/// Large bins leave a tile few of a patch's gradients, which are then copied to shared memory. More
/// hide the latency of smaller bins too.
constexpr int window_bins = 128;

/// The first and the last tile that a patch reaches, along x and y. The rows of tiles are numbered
/// through all images.
struct alignas(8) Reach {
  std::uint16_t first[2];
  std::uint16_t last[2];

  __device__ bool holds(unsigned x, unsigned y) const {
    return first[0] <= x && x <= last[0] && first[1] <= y && y <= last[1];
  }
};

/// The pixels whose sums a patch has. With a width of 0 it has none, and a tile adds its terms.
struct alignas(16) Summed {
  int left;
  int top;
  int width;
  int height;
};

template <class T>
struct TileArguments {
  Patches<kit::Wide<T>> patches;
  Operands<T, int> operands;
  kit::Divisor<std::uint32_t> channels;
  /// The strides along x, along y, and between boxes or images.
  int source_steps[3];
  int destination_steps[3];

  /// What the first kernel leaves for the second. `sums` has room for `plan.summed_pixels` in each
  /// channel of each patch.
  Line<kit::Wide<T>>* lines = nullptr;
  Reach* reaches = nullptr;
  Summed* summed = nullptr;
  void* sums = nullptr;

  __device__ int offset_of(const PatchAxis& across, const PatchAxis& down) const {
    return across.box * source_steps[2] + across.first * source_steps[0] +
           down.first * source_steps[1];
  }

  template <class Sum>
  __device__ Sum* sums_of(int patch, int channel) const {
    return static_cast<Sum*>(sums) +
           (patch * operands.channels + channel) * patches.plan.summed_pixels;
  }
};

template <class T, class Sum>
__global__ void __launch_bounds__(patch_threads, 8)
    patch_kernel(const __grid_constant__ TileArguments<T> args,
                 const __grid_constant__ FaultReporter faults) {
  using Real = kit::Wide<T>;
  namespace cg = cooperative_groups;
  __shared__ WeightTable<Real> tables[2];
  __shared__ PixelRange<int> hulls[2];
  __shared__ T gradients[side][side + 1];
  const Patches<Real>& patches = args.patches;
  const auto patch = static_cast<int>(blockIdx.x);
  const int lane = lane_of_warp();
  const int warp = warp_of_block();
  const PatchAxis across = patches.along(patch, 0);
  const PatchAxis down = patches.along(patch, 1);
  const T* const source = args.operands.source + args.offset_of(across, down);
  const auto image = static_cast<int>(patches.boxes.image_of(across.box));

  // 1. Two warps find the lines of an axis each, and its table if that can hold them. Patches that
  //    share lines write the same values.
  bool has_table = true;
  if (warp < 2) {
    const PatchAxis own = warp == 0 ? across : down;
    const Box<Real> box = patches.boxes.template read<Real>(own.box);
    Line<Real> line;
    if (lane < own.count && image >= 0) {
      line = Line<Real>(patches.bin(box, warp, own.first + lane));
      args.lines[own.first_line + lane] = line;
    }
    const auto lanes = cg::tiled_partition<kit::warp_size>(cg::this_thread_block());
    const auto [first, last] = line.pixels;
    const PixelRange<int> hull{cg::reduce(lanes, first <= last ? first : INT_MAX, cg::less<int>()),
                               cg::reduce(lanes, first <= last ? last : -1, cg::greater<int>())};
    if (lane == 0) hulls[warp] = hull;
    has_table = hull.last >= 0 && hull.last - hull.first < side &&
                write_table(patches, patch, warp, line, hull.first, tables[warp]).fits;
  } else if (warp == 2 && lane < down.count) {
    prefetch(source + lane * args.source_steps[1]);
  }
  const bool has_tables = __syncthreads_and(has_table) != 0;

  // 2. Say which tiles it reaches. An empty reach ends before it starts.
  const auto [x, y] = hulls;
  const int width = has_tables ? x.last + 1 - x.first : 0;
  const int height = has_tables ? y.last + 1 - y.first : 0;
  const bool is_summed = has_tables && width * height <= patches.plan.summed_pixels;
  if (threadIdx.x == 0) {
    if (image < 0) faults.report(bad_box(patches.boxes, across.box));
    const int above = image * static_cast<int>(patches.plan.image_tiles[1].value());
    const auto tile = [](int first, int pixel) {
      return static_cast<std::uint16_t>(first + pixel / side);
    };
    args.reaches[patch] = x.last < 0 || y.last < 0 ? Reach{{1, 1}, {0, 0}}
                                                   : Reach{{tile(0, x.first), tile(above, y.first)},
                                                           {tile(0, x.last), tile(above, y.last)}};
    args.summed[patch] = {x.first, y.first, is_summed ? width : 0, height};
  }

  // 3. In each channel, copy the gradients to shared memory, and bound each pixel's sum.
#pragma unroll 1
  for (int channel = 0; is_summed && channel < args.operands.channels; ++channel) {
    const T* const column = source + (channel * args.operands.source_step +
                                      kit::min(lane, across.count - 1) * args.source_steps[0]);
    if (channel > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < side / patch_warps; ++i) {
      const int row = warp + i * patch_warps;
      gradients[row][lane] = column[kit::min(row, down.count - 1) * args.source_steps[1]];
    }
    __syncthreads();
#pragma unroll 1
    for (int pixel = static_cast<int>(threadIdx.x); pixel < width * height;
         pixel += patch_threads) {
      Sum sum[1] = {};
      add_from_tables<2, T>(tables, {gradients[0], 0, {1, side + 1}}, pixel % width, pixel / width,
                            {tables[1].bins[pixel / width]}, sum);
      args.template sums_of<Sum>(patch, channel)[pixel] = sum[0];
    }
  }
}

/// Where a block's tile lies.
template <class T>
struct Tile {
  /// Its channel of the source.
  const T* plane;
  /// Its column and its row among the tiles of all images.
  unsigned column;
  unsigned row;
  /// Its first pixel along x and y.
  int origin[2];
};

/// One patch as a tile sees it, in shared memory.
template <class T>
struct StagedPatch {
  WeightTable<kit::Wide<T>> tables[2];
  /// They are in the source, or in `window`.
  PatchGradients<T> gradients;
  T window[window_bins];

  /// Returns false if the tables cannot hold the patch. The whole warp must call it.
  __device__ bool stage(const TileArguments<T>& args, const Tile<T>& tile, int patch) {
    using Real = kit::Wide<T>;
    const int lane = lane_of_warp();
    const PatchAxis axes[2] = {args.patches.along(patch, 0), args.patches.along(patch, 1)};
    Line<Real> lines[2];
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      if (lane < axes[axis].count) lines[axis] = args.lines[axes[axis].first_line + lane];
    }
    const auto x = write_table(args.patches, patch, 0, lines[0], tile.origin[0], tables[0]);
    const auto y = write_table(args.patches, patch, 1, lines[1], tile.origin[1], tables[1]);

    const int* const strides = args.source_steps;
    const int offset = args.offset_of(axes[0], axes[1]);
    const int left = lowest_bit(x.bins);
    const int top = lowest_bit(y.bins);
    const int width = highest_bit(x.bins) + 1 - left;
    const int count = x.bins == 0 || y.bins == 0 ? 0 : width * (highest_bit(y.bins) + 1 - top);
    const bool is_copied = count <= window_bins;
#pragma unroll 1
    for (int i = lane; is_copied && i < count; i += kit::warp_size) {
      // This is i / width, for numbers as small as these.
      const int row =
          static_cast<int>(__fdividef(static_cast<float>(i) + 0.5F, static_cast<float>(width)));
      window[i] =
          tile.plane[offset + (top + row) * strides[1] + (left + i - row * width) * strides[0]];
    }
    if (lane == 0) {
      gradients = is_copied ? PatchGradients<T>{window, -(top * width + left), {1, width}}
                            : PatchGradients<T>{tile.plane, offset, {strides[0], strides[1]}};
    }
    return x.fits && y.fits;
  }
};

/// Adds a small patch's sums to those of the pixels from (x, y) down.
template <class T, class Sum>
__device__ void add_summed(const TileArguments<T>& args, int patch, int channel, int x, int y,
                           Sum (&sums)[thread_rows]) {
  const auto [left, top, width, height] = args.summed[patch];
  if (x < left || x >= left + width || y + thread_rows <= top || y >= top + height) return;
  const Sum* const column = args.template sums_of<Sum>(patch, channel) + (x - left);
  Sum found[thread_rows];
#pragma unroll
  for (int j = 0; j < thread_rows; ++j)
    found[j] = column[kit::min(kit::max(y + j - top, 0), height - 1) * width];
#pragma unroll
  for (int j = 0; j < thread_rows; ++j) {
    if (y + j >= top && y + j < top + height) sums[j] = sums[j] + found[j];
  }
}

/// The exact pass for one pixel of a tile. It uses no table. The whole warp must call it.
template <class T>
__device__ __noinline__ T sum_exactly(const TileArguments<T>& args, Tile<T> tile, int x, int y) {
  using Real = kit::Wide<T>;
  const Patches<Real>& patches = args.patches;
  const int* const steps = args.source_steps;
  const int lane = lane_of_warp();
  ExactOf<T> sum;
  for (int first = 0; first < patches.plan.patches; first += kit::warp_size) {
    const bool is_hit = first + lane < patches.plan.patches &&
                        args.reaches[first + lane].holds(tile.column, tile.row);
    for (unsigned hits = __ballot_sync(all_lanes, is_hit); hits != 0; hits &= hits - 1) {
      const PatchAxis across = patches.along(first + lowest_bit(hits), 0);
      const PatchAxis down = patches.along(first + lowest_bit(hits), 1);
      const Box<Real> box = patches.boxes.template read<Real>(across.box);
      const Real column_weight =
          lane < across.count ? patches.bin(box, 0, across.first + lane).weight_of(x) : 0;
      const Real row_weight =
          lane < down.count ? patches.bin(box, 1, down.first + lane).weight_of(y) : 0;
      for (unsigned rows = __ballot_sync(all_lanes, row_weight != 0); rows != 0; rows &= rows - 1) {
        const int row = lowest_bit(rows);
        const Real weight = column_weight * __shfl_sync(all_lanes, row_weight, row);
        if (weight == 0) continue;
        const int offset = args.offset_of(across, down) + row * steps[1] + lane * steps[0];
        sum.add_product(weight, kit::widen(tile.plane[offset]));
      }
    }
  }
  kit::warp_all_sum(sum);
  return take_rounded<T>(sum);
}

template <class T, class Sum>
__global__ void __launch_bounds__(tile_threads, sizeof(T) == 8 ? 2 : 3)
    tile_kernel(const __grid_constant__ TileArguments<T> args) {
  constexpr int tested_together = tested_patches * tile_threads;
  __shared__ StagedPatch<T> staged[round_patches<T>];
  // Patches with no sums are listed from the front, and those with sums from the back.
  constexpr int room = 2 * tested_together;
  __shared__ std::uint16_t listed[room];
  __shared__ int counters[2];
  const BoxTilePlan& plan = args.patches.plan;
  const Operands<T, int>& operands = args.operands;
  const int lane = lane_of_warp();
  const int warp = warp_of_block();
  const auto [number, channel] = args.channels.divmod_small(blockIdx.x);
  const auto [row, column] = plan.image_tiles[0].divmod_small(number);
  const auto [image, image_row] = plan.image_tiles[1].divmod_small(row);
  const Tile<T> tile{operands.source + static_cast<int>(channel) * operands.source_step,
                     column,
                     row,
                     {static_cast<int>(column) * side, static_cast<int>(image_row) * side}};

  const int x = tile.origin[0] + lane;
  const int top = tile.origin[1] + warp * thread_rows;

  Sum sums[thread_rows] = {};
  bool needs_exact_pass = operands.force_exact;
  for (int tested = 0; tested < plan.patches;) {
    // 1. List the patches that reach the tile, for as long as there is sure to be room.
    if (tested > 0) __syncthreads();  // the last list has been used
    if (threadIdx.x < 2) counters[threadIdx.x] = 0;
    int count = 0;
    int summed_count = 0;
    for (; tested < plan.patches && count + summed_count <= room - tested_together;
         tested += tested_together) {
      const int first = tested + static_cast<int>(threadIdx.x);
      unsigned hits = 0;
#pragma unroll
      for (int i = 0; i < tested_patches; ++i) {
        const int patch = first + i * tile_threads;
        const Reach reach = args.reaches[kit::min(patch, plan.patches - 1)];
        hits |= patch < plan.patches && reach.holds(column, row) ? 1U << i : 0;
      }
      __syncthreads();  // the counters have been cleared, or read
      for (; hits != 0; hits &= hits - 1) {
        const int patch = first + lowest_bit(hits) * tile_threads;
        const bool is_summed = args.summed[patch].width > 0;
        const int rank = atomicAdd(&counters[is_summed ? 1 : 0], 1);
        listed[is_summed ? room - 1 - rank : rank] = static_cast<std::uint16_t>(patch);
      }
      __syncthreads();
      count = counters[0];
      summed_count = counters[1];
    }

    // 2. Add the sums of the small ones.
#pragma unroll 1
    for (int i = room - summed_count; i < room; ++i)
      add_summed(args, listed[i], static_cast<int>(channel), x, top, sums);

    // 3. Stage the others in rounds, and add their terms.
    for (int first = 0; first < count; first += round_patches<T>) {
      const int round = kit::min(count - first, round_patches<T>);
      if (first > 0) __syncthreads();
      bool fits = true;
#pragma unroll 1
      for (int i = warp; i < round; i += tile_warps)
        fits &= staged[i].stage(args, tile, listed[first + i]);
      needs_exact_pass |= __syncthreads_or(!fits) != 0;
#pragma unroll 1
      for (int i = 0; i < round; ++i) {
        const StagedPatch<T>& patch = staged[i];
        const uint4 rows = reinterpret_cast<const uint4*>(patch.tables[1].bins)[warp];
        if ((rows.x | rows.y | rows.z | rows.w) == 0) continue;
        add_from_tables<1, T>(patch.tables, patch.gradients, lane, warp * thread_rows,
                              {rows.x, rows.y, rows.z, rows.w}, sums);
      }
    }
  }

  // 4. Store the decided results. The whole warp computes each other one exactly.
  const int* const steps = args.destination_steps;
  const std::int64_t* const sizes = args.patches.boxes.sizes;
  T* const out = operands.destination + (static_cast<int>(image) * steps[2] +
                                         static_cast<int>(channel) * operands.destination_step);
  unsigned undecided = 0;
#pragma unroll
  for (int j = 0; j < thread_rows; ++j) {
    const int y = top + j;
    if (x >= sizes[0] || y >= sizes[1]) break;
    const Verdict verdict = sums[j].verdict({dtype_of<T>});
    out[y * steps[1] + x * steps[0]] = from_bits<T>(verdict.bits);
    if (!verdict.decided || needs_exact_pass) undecided |= 1U << j;
  }
  for (unsigned lanes = 0; (lanes = __ballot_sync(all_lanes, undecided != 0)) != 0;) {
    const int owner = lowest_bit(lanes);
    const int y = top + lowest_bit(__shfl_sync(all_lanes, undecided, owner));
    const T result = sum_exactly(args, tile, tile.origin[0] + owner, y);
    if (lane != owner) continue;
    out[y * steps[1] + x * steps[0]] = result;
    undecided &= undecided - 1;
  }
}

}  // namespace

void gather_in_tiles(const Call& call, const BinSampling& problem, const BoxTilePlan& plan) {
  const ConstView& source = problem.source;
  const View& destination = problem.destination;
  const Boxes& boxes = problem.boxes;
  const std::int64_t channels = source.shape()[1];
  dispatch_float(source.dtype(), [&]<class T>(T) {
    static_assert(sizeof(Line<kit::Wide<T>>) + sizeof(Reach) + sizeof(Summed) <= tiled_line_bytes);
    TileArguments<T> args{
        .patches = {boxes, plan},
        .operands = {source, destination, problem.force_exact},
        .channels = kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(channels)),
        .source_steps = {step_of<int>(source, 3), step_of<int>(source, 2), step_of<int>(source, 0)},
        .destination_steps = {step_of<int>(destination, 3), step_of<int>(destination, 2),
                              step_of<int>(destination, 0)}};
    const auto [first_kernel, second_kernel] = with_light_sum<T>([]<class Sum>(Sum) {
      return std::pair(&patch_kernel<T, HeavySum<Sum>>, &tile_kernel<T, HeavySum<Sum>>);
    });
    HeavySum<BoundsOf<T>>* sums = nullptr;
    const Scratch scratch(call, [&](ScratchLayout& layout) {
      layout.place(args.lines, boxes.count * (boxes.bins[0] + boxes.bins[1]));
      layout.place(args.reaches, plan.patches);
      layout.place(args.summed, plan.patches);
      layout.place(sums, plan.patches * channels * plan.summed_pixels);
    });
    args.sums = sums;
    kit::launch(call.name(), first_kernel,
                kit::LaunchPlan{.blocks = plan.patches, .threads = patch_threads},
                call.stream().handle, args, fault_reporter(call, bad_batch_index));
    kit::launch(call.name(), second_kernel,
                kit::LaunchPlan{.blocks = plan.tiles * channels, .threads = tile_threads},
                call.stream().handle, args);
  });
}

}  // namespace gridstride::detail::sample
