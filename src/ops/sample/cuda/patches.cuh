// Boxes as patches of bins, and a patch's weights as tables by pixel. box_tiles.cu uses them.
//
// A column of a box's bins shares its weights along x, and a row those along y. Both are *lines*. A
// *patch* is up to 32 by 32 bins of one box, so a warp holds its lines along one axis, and turns
// them into a table for 32 pixels.
//
//   pixel x    0  1  2  3  4  5
//   bin 0      .  w  w  .  .  .
//   bin 1      .  .  w  w  .  .        the table gives pixel 2 the bins 0 and 1
//   bin 2      .  .  .  w  w  .
#pragma once

#include "ops/sample/cuda/warp_sums.cuh"

namespace gridstride::detail::sample {

inline constexpr int side = box_tile_side;
static_assert(side == kit::warp_size, "a lane stands for one line, and for one pixel");

/// A line's pixels, and the weights of the two at either end. With up to two samples, those between
/// have none.
template <class Real>
struct alignas(8) Line {
  PixelRange<int> pixels = {0, -1};
  Real weights[4] = {};

  Line() = default;

  __device__ explicit Line(const BinAxis<Real, int>& bin) : pixels(bin.pixels()) {
#pragma unroll
    for (int end = 0; end < 4; ++end) {
      if (end_pixel(end) >= 0) weights[end] = bin.weight_of(end_pixel(end));
    }
  }

  /// Returns -1 where there are too few pixels.
  __device__ int end_pixel(int end) const {
    const int pixel = end < 2 ? pixels.first + end : pixels.last + end - 3;
    return pixel <= pixels.last && (end < 2 || pixel > pixels.first + 1) ? pixel : -1;
  }
};

/// One patch along one axis.
struct PatchAxis {
  int box;
  /// Its first bin in the box, its number of bins, and its first line among all. Those are each
  /// box's columns and then its rows.
  int first;
  int count;
  int first_line;
};

template <class Real>
struct Patches {
  Boxes boxes;
  BoxTilePlan plan;

  __device__ PatchAxis along(int patch, int axis) const {
    const auto [rest, x] = plan.box_patches[0].divmod_small(patch);
    const auto [number, y] = plan.box_patches[1].divmod_small(rest);
    const auto box = static_cast<int>(number);
    const int first = static_cast<int>(axis == 0 ? x : y) * side;
    const auto columns = static_cast<int>(boxes.bins[0]);
    return {box, first, kit::min(static_cast<int>(boxes.bins[axis]) - first, side),
            box * (columns + static_cast<int>(boxes.bins[1])) + axis * columns + first};
  }

  __device__ BinAxis<Real, int> bin(const Box<Real>& box, int axis, int number) const {
    return axis == 0 ? boxes.bin_axis<int>(0, box.bin_start(0, number), box.bin_lengths[0])
                     : boxes.bin_axis<int>(1, box.bin_start(1, number), box.bin_lengths[1]);
  }
};

/// The weights that a patch's bins give 32 pixels along one axis.
template <class Real>
struct WeightTable {
  /// Neighbouring bins share at most three pixels, unless rounding has moved them by whole pixels.
  /// So three slots for each bin, and one for each pixel, give every pair a slot of its own.
  static constexpr int bin_slots = 3;
  static constexpr int slots = (bin_slots + 1) * side;

  Real weights[slots];
  /// For each pixel, a bit for each of its bins.
  alignas(16) unsigned bins[side];
  /// `bin_slots`, or its negative in an inverted box.
  int bin_step;

  __device__ static int slot(int bin, int pixel, int step) {
    return (pixel + bin * step) & (slots - 1);
  }
};

/// Writes the weights between a line's ends, in a table that starts at `origin`. `pixels` has a
/// bit for each of those in this lane's line. The whole warp must call it.
template <class Real>
__device__ __noinline__ void weigh_middles(const Patches<Real>& patches, int patch, int axis,
                                           int origin, unsigned pixels, int step,
                                           WeightTable<Real>& table) {
  const PatchAxis own = patches.along(patch, axis);
  const Box<Real> box = patches.boxes.template read<Real>(own.box);
  const int lane = lane_of_warp();
  // Lanes stand for bins or, where those are few and large, for pixels.
  const unsigned bins = __ballot_sync(all_lanes, pixels != 0);
  const bool is_bin = __popc(bins) * __popc(bins) > side;
#pragma unroll 1
  for (unsigned rest = is_bin ? pixels : bins; rest != 0; rest &= rest - 1) {
    const int bin = is_bin ? lane : lowest_bit(rest);
    const int pixel = is_bin ? lowest_bit(rest) : lane;
    if (!is_bin && (__shfl_sync(all_lanes, pixels, bin) >> lane & 1) == 0) continue;
    table.weights[table.slot(bin, pixel, step)] =
        patches.bin(box, axis, own.first + bin).weight_of(origin + pixel);
  }
}

struct TableSummary {
  /// A bit for each bin that has a pixel in the table.
  unsigned bins;
  /// False if slots would collide. The table is then left empty.
  bool fits;
};

/// Turns this lane's line, and those of the other lanes, into a table. The whole warp must call it.
template <class Real>
__device__ TableSummary write_table(const Patches<Real>& patches, int patch, int axis,
                                    const Line<Real>& line, int origin, WeightTable<Real>& table) {
  const int lane = lane_of_warp();

  // 1. Find the direction in which the slots of each bin pass those of the one before.
  const int first = kit::max(line.pixels.first - origin, 0);
  const int last = kit::min(line.pixels.last - origin, side - 1);
  const int next_first = __shfl_down_sync(all_lanes, first, 1);
  const int next_last = __shfl_down_sync(all_lanes, last, 1);
  const bool has_next = first <= last && next_first <= next_last && lane + 1 < side;
  const bool rises = __all_sync(all_lanes, !has_next || last - next_first < table.bin_slots);
  const bool falls = __all_sync(all_lanes, !has_next || next_last - first < table.bin_slots);
  const bool fits = rises || falls;
  const int step = rises ? table.bin_slots : -table.bin_slots;

  // 2. Place the weights at the line's ends, and find any that lie between.
  unsigned pixels = 0;
#pragma unroll
  for (int end = 0; end < 4; ++end) {
    const int pixel = line.end_pixel(end) - origin;
    if (!fits || line.weights[end] == 0 || pixel < 0 || pixel >= side) continue;
    table.weights[table.slot(lane, pixel, step)] = line.weights[end];
    pixels |= 1U << pixel;
  }
  const int ratio = patches.boxes.sampling_ratio;
  if (fits && (ratio == 0 || ratio > 2)) {
    const int begin = kit::max(line.pixels.first + 2 - origin, 0);
    const int end = kit::min(line.pixels.last - 1 - origin, side);
    const unsigned middle = begin < end ? all_lanes >> (side - (end - begin)) << begin : 0;
    if (__any_sync(all_lanes, middle != 0))
      weigh_middles(patches, patch, axis, origin, middle, step, table);
    pixels |= middle;
  }

  // 3. As a pixel, each lane collects its bins.
  const unsigned bins = __ballot_sync(all_lanes, pixels != 0);
  unsigned own_bins = 0;
#pragma unroll 2
  for (int bin = kit::max(lowest_bit(bins), 0); bin <= highest_bit(bins); ++bin)
    own_bins |= (__shfl_sync(all_lanes, pixels, bin) >> lane & 1) << bin;
  table.bins[lane] = own_bins;
  if (lane == 0) table.bin_step = step;
  return {bins, fits};
}

/// A patch's gradients: that of bin (x, y) is `data[start + x * steps[0] + y * steps[1]]`.
template <class T>
struct PatchGradients {
  const T* data;
  int start;
  int steps[2];
};

/// Adds the terms of the pixels from (x, y) down to `sums`, with the loads of `Batch` terms in
/// flight together. `rows` holds the bins of each along y.
template <int Batch, class T, class Sum, int Pixels>
__device__ void add_from_tables(const WeightTable<kit::Wide<T>> (&tables)[2],
                                const PatchGradients<T> gradients, int x, int y,
                                const unsigned (&rows)[Pixels], Sum (&sums)[Pixels]) {
  const auto& [across, down] = tables;
  const int bin_step = down.bin_step;
#pragma unroll 1
  for (unsigned columns = across.bins[x]; columns != 0;) {
    const int column = highest_bit(columns);
    columns ^= 1U << column;
    const auto column_weight = across.weights[across.slot(column, x, across.bin_step)];
    const int start = gradients.start + column * gradients.steps[0];
#pragma unroll
    for (int j = 0; j < Pixels; ++j) {
#pragma unroll 1
      for (unsigned rest = rows[j]; rest != 0;) {
        Factors<kit::Wide<T>> terms[Batch];
#pragma unroll
        for (int i = 0; i < Batch; ++i) {
          // A term past the end repeats another, with no weight, so no branch separates the loads.
          const bool exists = i == 0 || rest != 0;
          const int row = highest_bit(exists ? rest : rows[j]);
          rest &= ~(1U << row);
          const auto weight = column_weight * down.weights[down.slot(row, y + j, bin_step)];
          terms[i] = {exists ? weight : 0,
                      kit::widen(gradients.data[start + row * gradients.steps[1]])};
        }
#pragma unroll
        for (const auto& [weight, value] : terms) sums[j].add(weight, weight != 0 ? value : 0);
      }
    }
  }
}

}  // namespace gridstride::detail::sample
