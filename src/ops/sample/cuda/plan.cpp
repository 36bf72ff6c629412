#include "ops/sample/cuda/plan.hpp"

#include <algorithm>
#include <bit>

#include "core/sizes.hpp"
#include "gridstride/kit/pack_plan.hpp"

namespace gridstride::detail::sample {
namespace {

using Count = std::int64_t;

Count slice_bytes(const kit::DeviceLimits& limits) {
  return Count{slice_kib_per_multiprocessor} * 1024 * limits.multiprocessors;
}

/// Whether scattered reads of the rows would be much cheaper in a channels-last copy.
bool is_worth_copying(const ConstView& source) {
  return source.shape()[1] >= least_copied_channels && !has_inner_channels(source);
}

/// The channels to copy at a time, or 0. All but the last copy have whole packs.
Count channels_to_copy(const ConstView& source, Count most_bytes) {
  if (!is_worth_copying(source)) return 0;
  const Count channels = source.shape()[1];
  const Count most = most_bytes / (rows_of(source) * size_of(source.dtype()));
  if (most >= channels) return channels;
  const Count unit = most >= 32 ? 32 : 8;
  if (most < unit) return 0;
  const Count units = kit::ceil_div(channels, unit);
  return unit * kit::ceil_div(units, kit::ceil_div(units, most / unit));
}

/// A guess, for the forward pass. An input of a few channels is an image or a mask, not a coarse
/// map of features. If its samples adapt to the box, the guess is for one of half the input's
/// sides.
Count pixels_of_a_bin(const BinSampling& problem) {
  const Boxes& boxes = problem.boxes;
  if (boxes.sampling_ratio > 0 || problem.source.shape()[1] >= least_copied_channels)
    return typical_bin_pixels;
  const auto side = [&](int axis) { return boxes.sizes[axis] / 2 / boxes.bins[axis] + 1; };
  return std::clamp<Count>(side(0) * side(1), typical_bin_pixels, most_guessed_bin_pixels);
}

/// The smallest teams that take `shares` shares of a row in as few groups as `most` lanes would.
TeamPlan plan_teams(Count shares, int most) {
  const Count groups = kit::ceil_div<Count>(shares, most);
  return {static_cast<int>(kit::ceil_div(shares, groups)), groups};
}

/// The lanes that share out a list, which are a power of two. A few rows get more, up to about one
/// for each term.
int lanes_along_list(Count rows, Count mean, const kit::DeviceLimits& limits) {
  const Count filling = kit::ceil_div(resident_threads(limits) / 4, rows);
  const Count wanted =
      std::max(kit::ceil_div<Count>(mean, shared_list_terms), std::min(2 * mean, filling));
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<Count>(wanted, kit::warp_size)));
}

}  // namespace

void for_each_slice(Count image_bytes, std::initializer_list<ConstView> views,
                    const kit::DeviceLimits& limits, FunctionRef<void(Count, Count)> visit) {
  const Count images = views.begin()->shape()[0];
  const auto fits = [&](Count count) {
    return std::ranges::all_of(views, [&](const ConstView& view) {
      return fit_narrow_indices({view.slice(0, 0, count)});
    });
  };
  Count most =
      image_bytes == 0 ? images : std::clamp<Count>(slice_bytes(limits) / image_bytes, 1, images);
  if (!fits(most) && fits(1)) {
    while (!fits(most)) most = kit::ceil_div<Count>(most, 2);
  }
  const Count count = kit::ceil_div(images, kit::ceil_div(images, most));
  for (Count first = 0; first < images; first += count)
    visit(first, std::min(count, images - first));
}

WarpTiling::WarpTiling(const ConstView& result, int run_rows, int warps) : warps_(warps) {
  // With few lines, the last blocks would leave too many warps idle. A very long one could take the
  // rows' numbers out of range.
  const Count line = result.rank() > 2 ? result.shape()[result.rank() - 1] : 1;
  const Count rows = rows_of(result);
  const bool is_tiled = rows / line >= 8 * Count{warps} && line < 1 << 16;
  const Count line_runs = is_tiled ? std::max<Count>((line + run_rows / 2) / run_rows, 1) : 1;
  line_runs_ = kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(line_runs));
  blocks_ = kit::ceil_div(rows, line_runs * warps * run_rows) * line_runs;
}

Grid slice_of(Grid grid, Count first, Count count) {
  grid.points = grid.points.slice(0, first, count);
  return grid;
}

bool copies_input(const ConstView& input, const ConstView& output) {
  return is_worth_copying(input) && output.count() / least_points_per_copied_pixel >= input.count();
}

PointPlan plan_points(const ConstView& input, const ConstView& output, int width,
                      bool has_independent_channels, const kit::DeviceLimits& limits) {
  // Few points fill the GPU with more blocks where they can, since more lanes on one point read
  // shorter pieces of each plane.
  const Count shares = kit::ceil_div<Count>(input.shape()[1], width);
  const Count points = rows_of(output);
  Count lanes = !has_inner_channels(input) ? 1 : team_lanes;
  while (!has_independent_channels && lanes < kit::warp_size &&
         points * lanes < resident_threads(limits) / 2)
    lanes *= 2;
  lanes = std::min<Count>(lanes, std::bit_ceil<std::uint64_t>(shares));
  const Count parts = has_independent_channels ? resident_threads(limits) / (points * lanes) : 1;
  return {static_cast<int>(lanes),
          static_cast<int>(std::clamp<Count>(parts, 1, kit::ceil_div(shares, lanes)))};
}

TermCounts count_terms(const TransposedGridSampling& problem) {
  const Grid& grid = problem.grid;
  const ConstView& source = problem.source;
  // A grid with the input's own shape is nearly always a smooth warp, and so reads planes well.
  const bool is_warp = source.shape() == problem.destination.shape();
  const bool copies = is_worth_copying(source) && !is_warp;
  return {.terms = rows_of(source) * corners_of(std::max(taps_of(grid.mode), 2), grid.rank),
          .is_warp = is_warp && grid.rank == 2 && is_plainly_linear(grid),
          .heavy_bytes = rows_of(source) * (item_bytes - grouped_item_bytes),
          .copy_bytes = copies ? source.count() * size_of(source.dtype()) : 0};
}

TermCounts count_terms(const BinSampling& problem) {
  const ConstView destination = problem.destination;
  const ConstView& bins = problem.is_transposed ? problem.source : destination;
  const ConstView& pixels = problem.is_transposed ? destination : problem.source;
  // A pixel's list also has the bins that only share a cell with it.
  const Count terms =
      rows_of(bins) * (problem.is_transposed ? 3 * typical_bin_pixels : pixels_of_a_bin(problem));
  const bool is_read_often = problem.is_transposed || terms >= 2 * rows_of(pixels);
  // Forward, nothing is grouped, and the marks of heavy rows take up to 2 bytes a bin.
  const Count heavy_bytes = problem.is_transposed
                                ? rows_of(bins) * (item_bytes - grouped_item_bytes)
                                : rows_of(bins) * (item_bytes - 2) + rows_of(pixels) * cell_bytes -
                                      tabled_lines(problem) * line_bytes;
  return {.terms = terms,
          .heavy_bytes = heavy_bytes,
          .copy_bytes = is_read_often ? bins.count() * size_of(bins.dtype()) : 0};
}

bool has_narrow_terms(const SparseProduct& problem) {
  return fit_narrow_indices(
             {problem.rows, problem.columns, problem.values.value_or(problem.rows)}) &&
         std::abs(step_of<Count>(problem.columns, 0)) < 1 << 27;
}

TermCounts count_terms(const SparseProduct& problem) {
  const ConstView& source = problem.source;
  const Count terms = problem.columns.count();
  const bool has_small_records = size_of(source.dtype()) < 8 && has_narrow_terms(problem) &&
                                 fit_narrow_indices({source, problem.destination});
  const int grouped_bytes = has_small_records ? small_term_bytes : grouped_item_bytes;
  const Count output_bytes = problem.destination.count() * size_of(source.dtype());
  const Count copy_bytes = is_worth_copying(source) && terms >= source.shape()[0] / 4
                               ? std::min(source.count() * size_of(source.dtype()), output_bytes)
                               : 0;
  return {.terms = terms,
          .is_random = true,
          .heavy_bytes = terms * (item_bytes - (problem.is_compressed ? 0 : grouped_bytes)) +
                         output_bytes - copy_bytes,
          .copy_bytes = copy_bytes};
}

GatherPlan plan_gather(const ConstView& given, const ConstView& destination,
                       const TermCounts& counts, bool is_narrow, const kit::DeviceLimits& limits) {
  // 1. Choose what to read: the source, or copies of its channels.
  GatherPlan plan{};
  plan.copied_channels = channels_to_copy(given, std::min(counts.copy_bytes, slice_bytes(limits)));
  const ConstView source =
      plan.copied_channels == 0
          ? given
          : channels_last_like(given.slice(1, 0, plan.copied_channels), nullptr);
  const Count channels = source.shape()[1];
  const int size = size_of(source.dtype());
  const int width = kit::pack_bytes / size;
  plan.is_narrow = is_narrow && fit_narrow_indices({source, destination});
  plan.loads_packs = plan.is_narrow && has_packed_channels(source) && given.shape()[1] % width == 0;

  // 2. Share out the channels, among lanes and then among blocks.
  plan.reads_many_planes = plan.is_narrow && counts.is_warp && size < 8 && is_worth_copying(source);
  const int lane_channels = plan.loads_packs         ? packed_loads(size) * width
                            : plan.reads_many_planes ? planar_loads
                                                     : single_loads;
  const Count shares = kit::ceil_div<Count>(channels, lane_channels);
  const Count rows = rows_of(destination);
  const Count mean = counts.terms / rows;
  int lanes = team_lanes;
  if (!has_inner_channels(destination) && mean < short_list_terms) lanes /= 2;
  if (mean >= long_list_terms) lanes *= 2;
  if (counts.is_random && has_inner_channels(destination)) lanes = random_lanes;
  if (!has_inner_channels(source)) lanes = 1;
  plan.light = plan_teams(shares, lanes);
  plan.shares_lists = plan.is_narrow && counts.is_random &&
                      (channels <= single_loads || (!plan.loads_packs && plan.light.lanes == 1));
  if (plan.shares_lists) {
    plan.loads_packs = false;
    plan.light = {lanes_along_list(rows, mean, limits),
                  kit::ceil_div<Count>(channels, single_loads)};
  }
  plan.heavy = plan_teams(kit::ceil_div<Count>(channels, single_loads),
                          lanes == 1 ? 1 : kit::warp_size / single_loads);
  const Count threads = rows * plan.light.lanes;
  const bool thrashes = counts.is_random && source.count() * size > Count{cached_source_mib} << 20;
  const Count parts = kit::ceil_div(least_waves * resident_threads(limits), threads);
  plan.groups_per_block = thrashes ? 1 : kit::ceil_div(plan.light.groups, parts);
  const Count block_bytes =
      kit::ceil_div(channels * size * plan.groups_per_block, plan.light.groups);
  plan.prefetched_lines = static_cast<int>(
      std::min<Count>(kit::ceil_div<Count>(block_bytes, 128), most_prefetched_lines));

  // 3. A list is heavy if its team would keep its warp waiting, or the whole GPU.
  const Count filling = resident_threads(limits) / 2 / (plan.light.lanes * plan.light.groups);
  const Count share = counts.terms / std::max<Count>(filling, 1);
  plan.heavy_terms = std::max<Count>(least_heavy_terms, std::min(heavy_means * mean, share));
  if (plan.shares_lists)
    plan.heavy_terms = std::max(plan.heavy_terms, Count{most_shared_list_terms} * plan.light.lanes);
  // A team whose terms overflow its queue must find them again for each group. Even in a small
  // matrix, the rows of ordinary length stay with their teams.
  const Count busy = counts.is_random ? std::max(share, mean + mean / 2) : share;
  const Count queued = plan.light.lanes == 1 || plan.shares_lists ? share
                       : counts.is_random && plan.light.groups == 1
                           ? busy
                           : 2 * Count{queue_terms} * plan.light.lanes / kit::warp_size;
  plan.crowded_terms =
      std::max(plan.heavy_terms, std::min({crowded_factor * plan.heavy_terms, busy, queued}));
  plan.heavy_waves = plan.shares_lists ? 1 : heavy_waves;
  // An odd count keeps the rows down an image's edge out of one word.
  plan.mark_words =
      std::max(kit::ceil_div<Count>(rows, 32), std::min(rows / 2, resident_threads(limits) / 8)) |
      1;

  // 4. Divide the longest lists. A list has fewer than twice as many pieces as its terms fill, and
  //    since the count of terms may be a guess, there is also room to give every warp some.
  constexpr int piece_bytes = 24;
  const Count warps = resident_threads(limits) / kit::warp_size;
  const Count room = std::min(counts.heavy_bytes, Count{most_pieces_mib} << 20) /
                     (piece_bytes + plan.heavy.groups * 4 + channels * heavy_bounds_bytes(size));
  const Count least =
      std::min(least_piece_terms, team_piece_terms * (kit::warp_size / plan.heavy.lanes));
  plan.most_pieces = static_cast<int>(std::min(room, std::max(2 * counts.terms / least, warps)));
  // The pieces of a whole matrix should still give each warp several tasks.
  plan.piece_terms =
      std::max(std::clamp<Count>(counts.terms * plan.heavy.groups / warps / 4, least,
                                 8 * Count{least_piece_terms}),
               kit::ceil_div<Count>(2 * counts.terms, std::max(plan.most_pieces, 1)));
  return plan;
}

bool is_plainly_linear(const Grid& grid) {
  constexpr Count exact_floats = Count{1} << 24;
  return grid.mode != SampleMode::cubic && !grid.has_derivatives() &&
         std::ranges::max(grid.sizes) <= exact_floats;
}

StripPlan plan_strips(const TransposedGridSampling& problem) {
  const Grid& grid = problem.grid;
  const Count terms = rows_of(problem.source) * corners_of(taps_of(grid.mode), grid.rank);
  const double mean =
      static_cast<double>(terms) / static_cast<double>(rows_of(problem.destination));
  const bool is_used = problem.source.shape()[1] == 1 && mean <= most_strip_terms;
  return {is_used, is_used && mean <= most_wide_cell_terms ? kit::bit_width(strip_pixels - 1) : 0};
}

std::optional<BandPlan> plan_bands(const TransposedGridSampling& problem,
                                   const kit::DeviceLimits& limits) {
  const Grid& grid = problem.grid;
  const View& destination = problem.destination;
  const Count images = destination.shape()[0];
  const Count channels = destination.shape()[1];
  const Count width = grid.sizes[0];
  const Count points = rows_of(problem.source) / images;
  const Count most_points = most_band_points * 4 / std::max(size_of(destination.dtype()), 4);
  // A band also has the row of cells above it.
  const Count most_rows = most_band_cells / width - 1;
  if (grid.rank != 2 || !is_plainly_linear(grid) || points > most_points || most_rows < 1 ||
      channels >= least_copied_channels ||
      !fit_narrow_indices({grid.points, problem.source, destination}))
    return std::nullopt;

  const auto has_step = [&](int axis, Count step) {
    return destination.shape()[axis] == 1 || destination.strides()[axis] == step;
  };
  const bool is_planar = has_step(3, 1) && has_step(2, width);
  if (!is_planar && !(has_step(1, 1) && has_step(3, channels) && has_step(2, width * channels)))
    return std::nullopt;
  const Count bands = std::max(kit::ceil_div(grid.sizes[1], most_rows),
                               kit::ceil_div<Count>(2 * Count{limits.multiprocessors}, images));
  const Count rows = kit::ceil_div(grid.sizes[1], bands);
  const Count warps = std::max(kit::ceil_div<Count>(points, band_warp_points),
                               kit::ceil_div<Count>(rows * width, band_warp_pixels));
  return BandPlan{static_cast<int>(rows),
                  static_cast<int>(std::min<Count>(warps * kit::warp_size, most_band_threads)),
                  is_planar};
}

Count tabled_lines(const BinSampling& problem) {
  const Boxes& boxes = problem.boxes;
  const Count lines = boxes.bins[0] + boxes.bins[1];
  const bool fits = lines <= boxes.bins[0] * boxes.bins[1] / (line_bytes / tabled_bin_bytes);
  const bool suits = !problem.is_transposed && problem.source.shape()[1] <= single_loads;
  return suits && fits ? boxes.count * lines : 0;
}

std::optional<BoxTilePlan> plan_box_tiles(const BinSampling& problem) {
  const Boxes& boxes = problem.boxes;
  const Count channels = problem.source.shape()[1];
  if (!problem.is_transposed || channels > most_tiled_channels ||
      !fit_narrow_indices({problem.source, problem.destination}))
    return std::nullopt;

  const auto cut = [](Count size) { return kit::ceil_div<Count>(size, box_tile_side); };
  const Count tile_rows = boxes.images * cut(boxes.sizes[1]);
  const Count tiles = tile_rows * cut(boxes.sizes[0]);
  const Count patches = boxes.count * cut(boxes.bins[0]) * cut(boxes.bins[1]);
  const Count items = rows_of(problem.source) + rows_of(problem.destination);
  const int size = size_of(problem.source.dtype());
  const Count spare_bytes = rows_of(problem.source) * (item_bytes + channels * size) +
                            rows_of(problem.destination) * cell_bytes -
                            boxes.count * (boxes.bins[0] + boxes.bins[1]) * tiled_line_bytes;
  // A tile's coordinates have 16 bits.
  if (spare_bytes < 0 || std::max(tile_rows, cut(boxes.sizes[0])) > 1 << 16 ||
      patches > std::min<Count>(most_patches, most_tile_patches * tiles) ||
      tiles * channels * patches > tests_per_grouped_item * items)
    return std::nullopt;
  const Count summed_pixels = spare_bytes / (patches * channels * heavy_bounds_bytes(size));
  const auto divisor = [&](Count count) {
    return kit::Divisor<std::uint32_t>(static_cast<std::uint32_t>(cut(count)));
  };
  return BoxTilePlan{
      {divisor(boxes.sizes[0]), divisor(boxes.sizes[1])},
      {divisor(boxes.bins[0]), divisor(boxes.bins[1])},
      tiles,
      static_cast<int>(patches),
      static_cast<int>(std::min<Count>(summed_pixels, Count{box_tile_side} * box_tile_side))};
}

}  // namespace gridstride::detail::sample
