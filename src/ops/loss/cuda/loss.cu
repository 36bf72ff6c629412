// The per-pixel loss on the GPU.
//
// A pixel costs a load of its class, and a whole sector of the scores for one element. Beside that,
// adding its two terms exactly is cheap. So there is one pass and no bounds: each block adds digits
// in shared memory, then adds those to two totals, and the last block to finish rounds them.
//
//   class -> score, weight -> the block's digits -> the totals in scratch memory -> the results
//
// The gradient is a fill and a scatter. The host cannot see whether the total weight has
// overflowed, so it always launches the sums first, and they return at once if it has not.
#include <algorithm>
#include <type_traits>

#include "exact/cuda/block_digits.cuh"
#include "exact/cuda/fixed_sum.cuh"
#include "gridstride/kit/launch.cuh"
#include "ops/loss/problem.hpp"
#include "runtime/scratch.hpp"
#include "traverse/float_types.hpp"
#include "traverse/lanes.cuh"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

/// More threads make fewer blocks add to the totals; fewer spread a small call over the GPU.
constexpr int loss_threads = 256;
/// The pixels that a thread has in flight. More hide more latency, and take more registers.
constexpr int loss_items = 4;
constexpr int tile_pixels = loss_threads * loss_items;

enum Sum { losses, weights, sum_count };

/// It is zero before the sums start.
struct Workspace {
  WidestSum totals[sum_count];
  unsigned finished_blocks;
  /// The gradient's two sums, of which it uses the weights'.
  double rounded[sum_count];
};

/// The pixels of a call, as a kernel's argument. A block takes a tile of them at a time.
struct PixelTiles {
  explicit PixelTiles(const Pixels& pixels)
      : count(pixels.nest.count()), targets(pixels.targets()), classes(pixels.classes) {
    if (count > 0) map = NestMap<2>(pixels.nest);
  }

  __host__ __device__ std::int64_t tiles() const {
    return kit::ceil_div<std::int64_t>(count, tile_pixels);
  }

  /// Calls `visit(item, class, offset of that class's score)` for this thread's pixels of a tile,
  /// except those that are ignored or bad.
  template <class Visit>
  __device__ void visit_tile(std::int64_t tile, const FaultReporter& fault, Visit visit) const {
    std::int64_t chosen[loss_items];
    std::int64_t offsets[loss_items];
#pragma unroll
    for (int item = 0; item < loss_items; ++item) {
      const std::int64_t pixel = tile * tile_pixels + item * loss_threads + threadIdx.x;
      const auto at = map.locate(kit::min(pixel, count - 1));
      offsets[item] = at.of[Pixels::scores];
      chosen[item] = pixel < count ? targets[at.of[Pixels::target]] : classes.ignored;
    }
    std::int64_t bad = classes.ignored;
#pragma unroll
    for (int item = 0; item < loss_items; ++item) {
      if (chosen[item] == classes.ignored) continue;
      if (classes.has(chosen[item])) {
        visit(item, chosen[item], offsets[item] + chosen[item] * classes.score_stride);
      } else {
        bad = chosen[item];
      }
    }
    if (bad != classes.ignored) fault.report({bad, 0, classes.count});
  }

  NestMap<2> map;
  std::int64_t count;
  const std::int64_t* targets;
  Classes classes;
};

/// The limbs of a `WidestSum` that values of T can reach. Rounding only those saves microseconds.
template <class T>
using ReachedSum =
    std::conditional_t<std::is_same_v<T, double>, FixedSum<-1088, 1024>, FixedSum<-160, 128>>;

/// Every thread of one block must call it, once all blocks have added to the totals.
template <class T>
__device__ void round_totals(const volatile WidestSum* totals, const LossResults& results) {
  using Reached = ReachedSum<T>;
  constexpr int skipped_bits = Reached::lowest_exponent - WidestSum::lowest_exponent;
  static_assert(skipped_bits % WidestSum::limb_bits == 0);
  __shared__ Reached sums[sum_count];
  for (const int i : kit::block_stride<int>(sum_count * Reached::words_in_all)) {
    const int word = i / sum_count;
    const int shift = word < Reached::limbs ? skipped_bits / WidestSum::limb_bits
                                            : WidestSum::limbs - Reached::limbs;
    sums[i % sum_count].words[word] = totals[i % sum_count].words[word + shift];
  }
  __syncthreads();
  if (threadIdx.x >= kit::warp_size) return;
  std::uint64_t bits = 0;
  if (threadIdx.x < sum_count)
    bits = round_leading(sums[threadIdx.x].take_leading(), results.rounding());
  const std::uint64_t weight_bits = __shfl_sync(all_lanes, bits, weights);
  if (threadIdx.x == losses) results.store(bits, weight_bits);
}

/// For the gradient, `scores` is null and `mean` is set.
template <class T>
__global__ void __launch_bounds__(loss_threads)
    loss_kernel(const __grid_constant__ PixelTiles pixels, const T* scores, MeanGradient mean,
                Workspace* workspace, LossResults results, FaultReporter fault) {
  if (mean.total_weight != nullptr && !mean.has_overflowed<T>()) return;
  __shared__ BlockDigits<T, 1> digits[sum_count];
  for (auto& own : digits) own.clear();

  for (const std::int64_t tile : kit::tile_stride(pixels.tiles())) {
    // 1. Load the score and the weight of each pixel's class. An ignored pixel keeps two zeros.
    T score[loss_items] = {};
    T weight[loss_items] = {};
    pixels.visit_tile(tile, fault, [&](int item, std::int64_t chosen, std::int64_t offset) {
      if (scores != nullptr) score[item] = scores[offset];
      weight[item] = pixels.classes.weight<T>(chosen);
    });

    // 2. Add its two terms to the block's digits.
#pragma unroll
    for (int item = 0; item < loss_items; ++item) {
      if (scores != nullptr) digits[losses].add(term_of(pixel_loss(score[item], weight[item])));
      digits[weights].add(term_of(weight[item]));
    }
  }

  // 3. Add the digits to the totals, and count this block as finished.
  for (int sum = 0; sum < sum_count; ++sum) digits[sum].flush(workspace->totals[sum]);
  __threadfence();
  __syncthreads();
  const bool is_last =
      threadIdx.x == 0 && atomicAdd(&workspace->finished_blocks, 1) == gridDim.x - 1;

  // 4. The last block writes the results.
  if (__syncthreads_or(is_last) == 0) return;
  __threadfence();
  round_totals<T>(workspace->totals, results);
}

/// `out` has been cleared.
template <class T>
__global__ void __launch_bounds__(loss_threads)
    loss_gradient_kernel(const __grid_constant__ PixelTiles pixels, T* out, MeanGradient mean,
                         const double* wide_total, FaultReporter fault) {
  const ScoreGradient<T> gradient_for(mean, wide_total);
  for (const std::int64_t tile : kit::tile_stride(pixels.tiles())) {
    pixels.visit_tile(tile, fault, [&](int, std::int64_t chosen, std::int64_t offset) {
      out[offset] = gradient_for(pixels.classes.weight<T>(chosen));
    });
  }
}

/// A block for each tile, up to as many as are resident at once. There is always at least one.
template <class Kernel>
kit::LaunchPlan plan_pixels(Kernel kernel, const PixelTiles& pixels) {
  const std::int64_t resident = std::int64_t{cuda::limits().multiprocessors} *
                                kit::kernel_traits(kernel, loss_threads).blocks_per_multiprocessor;
  return {.blocks = std::clamp<std::int64_t>(pixels.tiles(), 1, resident), .threads = loss_threads};
}

template <class T>
void launch_sums(const Call& call, const PixelTiles& pixels, const T* scores,
                 const MeanGradient& mean, Workspace* workspace, const LossResults& results,
                 const FaultReporter& fault) {
  kit::LaunchPlan plan = plan_pixels(loss_kernel<T>, pixels);
  // No block may get more terms than its digits hold.
  constexpr std::int64_t most_tiles = BlockDigits<T, 1>::capacity / tile_pixels;
  plan.blocks = std::max(plan.blocks, kit::ceil_div(pixels.tiles(), most_tiles));
  cuda::clear(workspace, sizeof(Workspace), call);
  kit::launch(call.name(), loss_kernel<T>, plan, call.stream().handle, pixels, scores, mean,
              workspace, results, fault);
}

}  // namespace

void loss_cuda(const Call& call, const Pixels& pixels, const LossResults& results) {
  const Scratch scratch(call, sizeof(Workspace));
  dispatch_float(pixels.dtype, [&]<class T>(T) {
    launch_sums(call, PixelTiles(pixels),
                reinterpret_cast<const T*>(pixels.nest.data[Pixels::scores]), {},
                scratch.as<Workspace>(), results, fault_reporter(call, bad_class));
  });
}

void loss_gradient_cuda(const Call& call, const Pixels& pixels, const MeanGradient& mean,
                        FunctionRef<void()> clear) {
  const Scratch scratch(call, sizeof(Workspace));
  double* const rounded = scratch.as<Workspace>()->rounded;
  const PixelTiles tiles(pixels);
  const FaultReporter fault = fault_reporter(call, bad_class);
  clear();
  dispatch_float(pixels.dtype, [&]<class T>(T) {
    launch_sums<T>(call, tiles, nullptr, mean, scratch.as<Workspace>(),
                   {rounded + losses, rounded + weights, DType::float64}, fault);
    const auto kernel = loss_gradient_kernel<T>;
    kit::launch(call.name(), kernel, plan_pixels(kernel, tiles), call.stream().handle, tiles,
                reinterpret_cast<T*>(pixels.nest.data[Pixels::scores]), mean, rounded + weights,
                fault);
  });
}

}  // namespace gridstride::detail
