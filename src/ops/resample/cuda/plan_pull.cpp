// The plan of a pull: the form of its kernel, and the length of its segments.
#include <algorithm>
#include <cmath>

#include "gridstride/kit/pack_plan.hpp"
#include "ops/resample/cuda/plan.hpp"
#include "ops/resample/cuda/tuning.hpp"

namespace gridstride::detail {

std::optional<PullPlan> plan_pull(const Slices& slices, const kit::DeviceLimits& limits) {
  const std::int64_t swept_taps = slices.sweep.matrix.most_taps();
  const std::int64_t inner_taps =
      std::max(slices.middle.matrix.most_taps(), slices.row.matrix.most_taps());
  if (swept_taps > 4 || slices.count(lead) > 3 * offset_limit / 2) return {};
  PullPlan plan{.slices = slices,
                .taps = std::max(swept_taps, inner_taps) <= 2 ? 2 : 4,
                .unrolled_axes = slices.has_middle() ? 2 : 1};
  if (inner_taps > (slices.has_middle() ? 2 : 4) || (slices.has_middle() && plan.taps > 2))
    plan.unrolled_axes = 0;

  // The unrolled kernels load every tap, so an axis must have room for them or else not move.
  const std::int64_t row_size = slices.row.sizes[other];
  if (row_size > 1 && row_size < plan.taps) plan.unrolled_axes = 0;

  const int width = kit::pack_bytes / size_of(slices.dtype);
  plan.packs_channels = plan.unrolled_axes > 0 && slices.has_packs(lead, width, 1) &&
                        slices.has_packs(other, width, 1);
  plan.packs_stores = plan.packs_channels ||
                      (plan.unrolled_axes > 0 && slices.has_packs(lead, pull_places, max_rank + 3));
  const std::int64_t threads =
      kit::ceil_div<std::int64_t>(slices.count(lead), plan.packs_channels ? width : pull_places);
  plan.launch.threads = static_cast<int>(std::min<std::int64_t>(
      kit::ceil_div<std::int64_t>(threads, kit::warp_size) * kit::warp_size, pull_threads));
  const std::int64_t tiles = kit::ceil_div<std::int64_t>(threads, plan.launch.threads);

  const std::int64_t rows = slices.sweep.sizes[lead];
  const double ratio = static_cast<double>(rows) / static_cast<double>(slices.sweep.sizes[other]);
  plan.prefetch_distance = std::max(pull_prefetch_slices, static_cast<int>(std::lround(1 / ratio)));
  // Where the sweep shrinks, a row takes the time of several.
  const double setup =
      pull_setup_rows(size_of(slices.dtype), plan.taps * (slices.has_middle() ? 2 : 1)) *
      std::min(ratio, 1.0);
  const double resident =
      static_cast<double>(limits.multiprocessors) * kit::max_block_threads / plan.launch.threads;
  // With n segments, the blocks run in n * tiles / resident waves, and about half a wave is lost at
  // the end. Each takes rows / n + setup steps. This n makes the product least.
  const double best =
      std::sqrt(static_cast<double>(rows) * resident / (2 * static_cast<double>(tiles) * setup));
  const std::int64_t segments = std::clamp<std::int64_t>(std::llround(best), 1, rows);
  plan.segment_rows = std::min<std::int64_t>(kit::ceil_div(rows, segments), most_pull_rows);
  plan.segments = kit::ceil_div(rows, plan.segment_rows);
  plan.launch.blocks = tiles * plan.segments;
  return plan;
}

}  // namespace gridstride::detail
