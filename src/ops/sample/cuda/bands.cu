// The gradient of a grid's input, where an image has few points and few channels, as in a
// correlation look-up. Counting in global memory would then move more bytes than the gradient has.
//
// A block takes a *band* of an image's rows, and clears it with wide stores. It reads all of the
// image's points, groups those that reach the band in shared memory, and lists the pixels that they
// touch. Only those pixels are then gathered, so the work follows the points and not the image.
#include "ops/sample/cuda/heavy.cuh"
#include "ops/sample/cuda/kernels.hpp"
#include "ops/sample/cuda/points.cuh"
#include "runtime/launch_bounds.cuh"
#include "traverse/float_types.hpp"

namespace gridstride::detail::sample {
namespace {

/// Blocks on one multiprocessor. More hide more of the waiting at barriers, with fewer registers.
template <class T, int Loads>
constexpr int band_blocks = sizeof(T) == 8 ? 4
                            : Loads == 1   ? at_most_resident(10, most_band_threads)
                                           : 8;
/// The queue of a warp that takes a heavy list. A longer one would let fewer blocks be resident.
constexpr int band_queue_terms = 64;
/// A list is heavy if it is longer than this. It is high, since a block has few warps to share it.
constexpr int band_heavy_terms = 128;

__device__ int block_threads() { return static_cast<int>(blockDim.x); }

/// The places of a block's arrays in shared memory, in bytes. The points' records come first.
struct BandLayout {
  int cells;
  int bits;
  int ranks;
  int order;
  int touched;
  int end;
};

template <class T>
struct BandArguments {
  LinearPoints<T, 2> matrix;
  Operands<T, int> operands;
  /// The points of an image.
  int points;
  int height;
  kit::Divisor<std::uint32_t> width;
  kit::Divisor<std::uint32_t> bands;
  BandPlan plan;
  BandLayout layout;
  /// The destination's strides along x, along y and between images.
  int steps[3];
};

/// The `Terms` of a band. Cells and pixels are numbered from the start of the row above the band.
template <class T>
struct BandTerms {
  using Matrix = LinearPoints<T, 2>;
  using Argument = BandTerms;

  const BandArguments<T>* args;
  typename Matrix::Record* records;
  /// For each cell, its count of points, plus 2^16 times their first position in `order`.
  int* cells;
  std::uint16_t* order;
  /// The band's first row, and that of its image in the destination.
  int top;
  int image_offset;

  struct List {
    static constexpr bool is_costly = false;
    int offset;
    int size;
    const Matrix& matrix;
    const typename Matrix::Record* records;
    const std::uint16_t* order;
    typename Matrix::Destination pixel;
    FixedRuns<int, 4> runs;

    __device__ auto term(int entry) const {
      return matrix.term(records[order[runs.position(entry, nullptr)]], pixel);
    }
  };

  __device__ List open(int pixel) const {
    const kit::DivMod<std::uint32_t> at = args->width.divmod_small(pixel);
    const auto x = static_cast<int>(at.remainder);
    const int y = static_cast<int>(at.quotient) + top - 1;
    List list{.offset = image_offset + x * args->steps[0] + y * args->steps[1],
              .matrix = args->matrix,
              .records = records,
              .order = order,
              .pixel = {.coordinates = {x, y}}};
    list.size = list.runs.open(4, [&](int corner) {
      const int back = corner % 2 + corner / 2 * static_cast<int>(args->width.value());
      const int cell = x >= corner % 2 ? cells[pixel - back] : 0;
      return Run<int>{cell >> 16, (cell >> 16) + (cell & 0xffff)};
    });
    return list;
  }
};

/// Zeroes `count` elements with aligned packs. The whole block must call it.
template <class T>
__device__ void clear_run(T* start, int count) {
  constexpr int width = kit::Pack<T>::width;
  const auto skew = static_cast<int>(reinterpret_cast<std::uintptr_t>(start) / sizeof(T) % width);
  const int head = kit::min((width - skew) % width, count);
  const int packs = (count - head) / width;
  const int thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
  for (int pack = thread; pack < packs; pack += block_threads())
    kit::Pack<T>{}.store(start + head + pack * width);
  if (thread < count - packs * width) start[thread < head ? thread : thread + packs * width] = T{};
}

/// Gathers the touched pixels whose bits are set, with a warp for each channel of each. It is rare,
/// so it is not inlined. The whole block must call it.
template <class Sum, class T>
__device__ __noinline__ void gather_marked(BandTerms<T> terms, const std::uint16_t* touched,
                                           int count, const unsigned* marks) {
  __shared__ WeightedRow<kit::Wide<T>, int> slots[most_band_threads / kit::warp_size]
                                                 [band_queue_terms];
  const Operands<T, int>& operands = terms.args->operands;
  int turn = 0;
  for (int first = 0; first < count; first += kit::warp_size) {
    for (unsigned bits = marks[first / kit::warp_size]; bits != 0; bits &= bits - 1) {
      const int pixel = touched[first + lowest_bit(bits)];
      for (int channel = 0; channel < operands.channels; ++channel) {
        if (turn++ % (block_threads() / kit::warp_size) != warp_of_block()) continue;
        auto list = terms.open(pixel);
        const ChannelGroup<int> group(channel, 1, operands.channels);
        const auto sum = bound_by_warp<Sum, 1, band_queue_terms>(operands, list, 0, list.size,
                                                                 group, 1, slots[warp_of_block()]);
        store_by_warp(terms, operands, pixel, list.offset, group, sum);
      }
    }
  }
}

template <class T, class Sum, int Loads>
__global__ void __launch_bounds__(most_band_threads, band_blocks<T, Loads>)
    band_kernel(const __grid_constant__ BandArguments<T> args) {
  extern __shared__ __align__(16) unsigned char shared[];
  __shared__ int placed;
  __shared__ int touched_count;
  const BandLayout& layout = args.layout;
  const LinearPoints<T, 2>& matrix = args.matrix;
  const Operands<T, int>& operands = args.operands;
  const int thread = static_cast<int>(threadIdx.x);
  const auto width = static_cast<int>(args.width.value());
  const kit::DivMod<std::uint32_t> band = args.bands.divmod_small(blockIdx.x);
  const auto image = static_cast<int>(band.quotient);
  const int top = static_cast<int>(band.remainder) * args.plan.rows;
  const int rows = kit::min(args.plan.rows, args.height - top);
  const BandTerms<T> terms{&args,
                           reinterpret_cast<typename LinearPoints<T, 2>::Record*>(shared),
                           reinterpret_cast<int*>(shared + layout.cells),
                           reinterpret_cast<std::uint16_t*>(shared + layout.order),
                           top,
                           image * args.steps[2]};
  auto* const bits = reinterpret_cast<unsigned*>(shared + layout.bits);
  auto* const ranks = reinterpret_cast<std::uint16_t*>(shared + layout.ranks);
  auto* const touched = reinterpret_cast<std::uint16_t*>(shared + layout.touched);
  const auto for_each_point = [&](auto visit) {
#pragma unroll 1
    for (int point = thread; point < args.points; point += block_threads()) {
      const int x = matrix.cell(terms.records[point], 0);
      const int y = matrix.cell(terms.records[point], 1);
      const int row = y - (top - 1);
      if (x >= 0 && y >= 0 && row >= 0 && row <= rows) visit(point, row * width + x, x, row);
    }
    __syncthreads();
  };

  // 1. Read the points, and clear the counters and the band.
#pragma unroll 1
  for (int point = thread; point < args.points; point += block_threads())
    terms.records[point] = matrix.record(image * args.points + point);
#pragma unroll 1
  for (int at = layout.cells + thread * 16; at < layout.ranks; at += block_threads() * 16)
    *reinterpret_cast<uint4*>(shared + at) = {};
  if (thread == 0) placed = touched_count = 0;
#pragma unroll 1
  for (int run = 0; run < (args.plan.is_planar ? operands.channels : 1); ++run) {
    const int offset = terms.image_offset + top * args.steps[1] + run * operands.destination_step;
    clear_run(operands.destination + offset,
              rows * width * (args.plan.is_planar ? 1 : operands.channels));
  }
  __syncthreads();

  // 2. Count each cell's points. The first lists the cell's corners, unless they are listed.
  for_each_point([&](int point, int cell, int x, int row) {
    const int rank = atomicAdd(terms.cells + cell, 1);
    ranks[point] = static_cast<std::uint16_t>(rank);
    if (rank != 0) return;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      if (x + corner % 2 == width || row + corner / 2 == 0 || row + corner / 2 > rows) continue;
      const unsigned pixel = cell + corner % 2 + corner / 2 * width;
      const unsigned bit = 1U << pixel % 32;
      if ((atomicOr(bits + pixel / 32, bit) & bit) == 0)
        touched[atomicAdd(&touched_count, 1)] = static_cast<std::uint16_t>(pixel);
    }
  });

  // 3. Give each cell a run of positions, and place its points there.
  for_each_point([&](int point, int cell, int, int) {
    if (ranks[point] == 0) terms.cells[cell] |= atomicAdd(&placed, terms.cells[cell]) << 16;
  });
  for_each_point([&](int point, int cell, int, int) {
    terms.order[(terms.cells[cell] >> 16) + ranks[point]] = static_cast<std::uint16_t>(point);
  });

  // 4. Gather each touched pixel with one lane. The bits now mark those that it cannot finish.
  const int count = touched_count;
  bool has_marks = false;
#pragma unroll 1
  for (int first = thread - lane_of_warp(); first < count; first += block_threads()) {
    bool is_left = false;
    if (first + lane_of_warp() < count) {
      auto list = terms.open(touched[first + lane_of_warp()]);
      is_left = list.size > band_heavy_terms;
#pragma unroll 1
      for (int group = 0; !is_left && group * Loads < operands.channels; ++group)
        is_left = !gather_by_lane<Columns<T, int, Loads>, Sum>(operands, list, group);
    }
    const unsigned left = __ballot_sync(all_lanes, is_left);
    if (lane_of_warp() == 0) bits[first / kit::warp_size] = left;
    has_marks |= is_left;
  }

  // 5. Gather the marked pixels with whole warps.
  if (__syncthreads_or(has_marks) != 0) gather_marked<HeavySum<Sum>>(terms, touched, count, bits);
}

BandLayout lay_out_band(int points, int record_bytes, int cells) {
  int end = 0;
  const auto after = [&](int bytes) {
    return end += kit::ceil_div(bytes, kit::pack_bytes) * kit::pack_bytes;
  };
  return {.cells = after(points * record_bytes),
          .bits = after(cells * 4),
          .ranks = after(kit::ceil_div(cells, 8)),
          .order = after(points * 2),
          .touched = after(points * 2),
          .end = after(std::min(4 * points, cells) * 2)};
}

}  // namespace

void gather_in_bands(const Call& call, const TransposedGridSampling& problem,
                     const BandPlan& plan) {
  const View& destination = problem.destination;
  const Dims& shape = destination.shape();
  const auto height = static_cast<int>(shape[2]);
  const auto width = static_cast<int>(shape[3]);
  const auto points = static_cast<int>(rows_of(problem.source) / shape[0]);
  const int bands = kit::ceil_div(height, plan.rows);
  dispatch_float(destination.dtype(), [&]<class T>(T) {
    const BandArguments<T> args{
        .matrix = {problem, problem.source.strides()},
        .operands = {problem.source, destination, problem.force_exact},
        .points = points,
        .height = height,
        .width = kit::Divisor<std::uint32_t>(width),
        .bands = kit::Divisor<std::uint32_t>(bands),
        .plan = plan,
        .layout = lay_out_band(points, sizeof(typename LinearPoints<T, 2>::Record),
                               (plan.rows + 1) * width),
        .steps = {step_of<int>(destination, 3), step_of<int>(destination, 2),
                  step_of<int>(destination, 0)}};
    const auto kernel = with_light_sum<T>([&]<class Sum>(Sum) {
      constexpr int most_loads = sizeof(T) < 8 ? single_loads : 1;
      return shape[1] > 2 ? band_kernel<T, Sum, most_loads> : band_kernel<T, Sum, 1>;
    });
    kit::launch(call.name(), kernel,
                kit::LaunchPlan{.blocks = shape[0] * bands,
                                .threads = plan.threads,
                                .shared_bytes = static_cast<std::size_t>(args.layout.end)},
                call.stream().handle, args);
  });
}

}  // namespace gridstride::detail::sample
