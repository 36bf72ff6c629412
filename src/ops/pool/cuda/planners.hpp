// The planner of each strategy, and what they share. plan.cpp chooses among them.
//
// A `plan_` function returns nothing only if its kernel cannot run the pooling. Whether a kernel
// that can run it also should is a separate question, which the `prefers_` functions answer.
#pragma once

#include <cstdint>
#include <optional>

#include "core/sizes.hpp"
#include "ops/pool/arithmetic.hpp"
#include "ops/pool/cuda/plan.hpp"

namespace gridstride::detail {

struct PlaneExtents {
  std::int64_t depths;
  std::int64_t rows;
  std::int64_t columns;

  std::int64_t count() const { return depths * rows * columns; }
};

inline PlaneExtents extents_of(const Geometry& geometry, AxisSize size) {
  return {geometry.axes[0].*size, geometry.axes[1].*size, geometry.axes[2].*size};
}

inline Leaves<std::int64_t> leaves_of(PlaneExtents box) {
  return {box.depths, box.rows, box.columns};
}

/// Whether a direct kernel can sum the box. It adds each column in one sequence, as a single leaf.
inline bool suits_one_thread(PlaneExtents box) {
  return box.columns <= direct_columns && box.depths * box.rows <= Leaves<int>::most_lines;
}

/// Whether the pass is a max or a mean itself.
inline bool is_forward(PoolPass pass) { return pass == PoolPass::max || pass == PoolPass::mean; }

/// Whether each result of the pass reduces a box of the source.
inline bool reduces_boxes(PoolPass pass) {
  return is_forward(pass) || pass == PoolPass::mean_backward;
}

/// A pooling and a GPU, with the facts that several planners need.
struct PoolPlanning {
  PoolPlanning(const Pooling& pooling, const kit::DeviceLimits& device);

  const Pooling& pooling;
  const kit::DeviceLimits& device;
  bool is_32_bit;
  /// If the pass `reduces_boxes`, the largest box: of taps, or in a mean's gradient of outputs.
  PlaneExtents window{};

  /// Whether several windows cover each position along some axis, so that most taps are read again.
  bool has_much_overlap() const;
};

/// Whether every tensor holds each group of `width` channels as aligned packs.
bool has_packs(const Pooling& pooling, int width);

/// The elements of a tensor with planes of `size`, if they follow each other without gaps in the
/// order of the pooling's layout, and otherwise 0.
std::int64_t dense_count(const Pooling& pooling, const PoolStrides& tensor, AxisSize size);

/// Numbers the positions of `size` in each of `batches` x `groups` planes, in the memory order of
/// the pooling. In channels-last, bands are up to 2^row_bits rows high and 2^depth_bits deep.
template <class Int>
Sites<Int> number_sites(const Pooling& pooling, std::int64_t batches, std::int64_t groups,
                        PlaneExtents size, int row_bits = 0, int depth_bits = 0) {
  using Index = typename Sites<Int>::Index;
  Sites<Int> sites{.rows = static_cast<Int>(size.rows), .depths = static_cast<Int>(size.depths)};
  (pooling.channels_last ? sites.inner_groups : sites.outer_groups) = kit::Divisor<Index>(groups);
  if (sites.inner_groups.value() > 1) {
    constexpr int least_bands = PoolTuning::Direct::least_bands;
    sites.row_bits = kit::min(row_bits, kit::bit_width(size.rows / least_bands));
    sites.depth_bits = kit::min(depth_bits, kit::bit_width(size.depths / least_bands));
  }
  sites.columns = kit::Divisor<Index>(size.columns);
  sites.row_bands = kit::Divisor<Index>(((size.rows - 1) >> sites.row_bits) + 1);
  sites.depth_bands = kit::Divisor<Index>(((size.depths - 1) >> sites.depth_bits) + 1);
  sites.count = static_cast<Index>(batches * groups * size.columns * sites.row_bands.value() *
                                   sites.depth_bands.value())
                << (sites.row_bits + sites.depth_bits);
  return sites;
}

bool can_slide(const PoolPlanning& planning);
/// Whether sliding should be faster than the direct kernels and strips.
bool prefers_sliding(const PoolPlanning& planning);
std::optional<SlidePlan> plan_sliding(const PoolPlanning& planning);

std::optional<StagePlan> plan_stages(const PoolPlanning& planning);
/// The same, but only if it should beat the other strategies. That depends on the tile it finds.
/// The pass must be one that `reduces_boxes`.
std::optional<StagePlan> plan_stages_if_faster(const PoolPlanning& planning);

/// Whether strips should be faster than the other strategies that can run the pooling.
bool prefers_strips(const PoolPlanning& planning);
std::optional<StripPlan> plan_strips(const PoolPlanning& planning);

/// Whether the direct kernels should be faster than teams, or than the pointwise kernel.
bool prefers_direct(const PoolPlanning& planning);
std::optional<DirectPlan> plan_direct(const PoolPlanning& planning);

/// Whether lines can run the pooling, and should be faster than teams or the pointwise kernel.
bool prefers_lines(const PoolPlanning& planning);
bool prefers_lines_to_strips(const PoolPlanning& planning);
std::optional<LinePlan> plan_lines(const PoolPlanning& planning);

/// `Int` is std::int32_t or std::int64_t.
template <class Int>
std::optional<TeamPlan<Int>> plan_teams(const PoolPlanning& planning);

std::optional<TilePlan> plan_tiles(const PoolPlanning& planning);
std::optional<MarkPlan> plan_marks(const PoolPlanning& planning);
std::optional<ClaimPlan> plan_claims(const PoolPlanning& planning);

}  // namespace gridstride::detail
