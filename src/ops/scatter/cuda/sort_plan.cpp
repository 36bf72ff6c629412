#include "ops/scatter/cuda/sort_plan.hpp"

#include <algorithm>
#include <cstdlib>

#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

/// CUB's own workspace is less than this for each entry.
constexpr int sort_bytes_per_entry = 2;
/// The size of a piece's `RowRange`.
constexpr int piece_bytes = 16;

bool allows_packs(const Scatter& scatter) {
  const int size = size_of(scatter.dtype);
  return scatter.repeat_stride % (kit::pack_bytes / size) == 0 &&
         has_packed_rows(scatter.source_data, size, Scatter::source, scatter.columns,
                         {&scatter.entries}) &&
         has_packed_rows(scatter.out_data, size, Scatter::out, scatter.columns, {&scatter.keys});
}

}  // namespace

SortPlan plan_sort(const Scatter& scatter, int total_bytes, const kit::DeviceLimits& device) {
  SortPlan plan{.entries = scatter.entries.count(), .packed = allows_packs(scatter)};
  plan.rows = plan.entries * scatter.repeats;
  const std::int64_t columns = scatter.columns.count();
  const std::int64_t keys = scatter.keys.count();
  std::int64_t span = 0;
  for (const LoopNest::Axis& axis : scatter.entries.axes) {
    const std::int64_t reach = (axis.size - 1) * axis.strides[Scatter::source];
    plan.lowest_offset += std::min<std::int64_t>(reach, 0);
    span += std::abs(reach);
  }
  plan.payload = columns == 1 && scatter.repeats == 1 ? Payload::term : Payload::offset;
  const bool wide = plan.payload == Payload::term ? size_of(scatter.dtype) == 8 : span > UINT32_MAX;
  plan.payload_bytes = wide ? 8 : 4;
  plan.sorts_source = plan.payload == Payload::term &&
                      size_of(scatter.dtype) == plan.payload_bytes &&
                      scatter.entries.is_flat(Scatter::source);
  // `dropped_key` must differ from every valid key in the sorted bits. With exactly 2^8, 2^16 or
  // 2^24 keys, that extra bit costs a whole radix pass. For many entries it is cheaper to leave it
  // out and launch `separate_kernel`, which returns at once unless an index is bad.
  constexpr int bits_per_pass = 8;
  constexpr std::int64_t many_entries = 1 << 16;
  plan.key_bits = std::min(kit::bit_width(keys), 32);
  plan.separates_dropped = keys > 1 && keys == std::int64_t{1} << (plan.key_bits - 1) &&
                           plan.key_bits % bits_per_pass == 1 && plan.entries >= many_entries &&
                           scatter.padding < 0;
  if (plan.separates_dropped) --plan.key_bits;
  plan.columns_first =
      plan.entries == 1 || std::abs(scatter.columns.axes[0].strides[Scatter::source]) <=
                               std::abs(scatter.entries.axes[0].strides[Scatter::source]);

  const std::int64_t row = scatter.columns.axes[0].size;
  plan.width = plan.packed ? kit::pack_bytes / size_of(scatter.dtype) : row > 1 ? spread_width : 1;
  plan.inner_threads = kit::ceil_div<std::int64_t>(row, plan.width);
  plan.piece_threads = columns / row * plan.inner_threads;

  // Longer pieces have fewer totals to clear and add to; shorter ones even out the threads' work.
  constexpr int min_cut_bits = 5;
  constexpr int max_cut_bits = 7;
  const std::int64_t resident =
      std::int64_t{device.multiprocessors} * device.threads_per_multiprocessor;
  plan.cut_bits =
      std::clamp(kit::bit_width(plan.rows * columns / resident), min_cut_bits, max_cut_bits);
  // Pieces are made longer still if their totals would break the promise on scratch memory. `room`
  // is what remains of it after the sort's buffers and one piece for each key.
  const double room = static_cast<double>(plan.entries) *
                          (scratch_bytes_per_item - plan.sorted_bytes() - sort_bytes_per_entry) +
                      static_cast<double>(keys) *
                          (scratch_bytes_per_item * static_cast<double>(columns) - piece_bytes) +
                      constant_scratch_bytes;
  const double cut_bytes = piece_bytes + static_cast<double>(columns) * total_bytes / 2;
  for (;; ++plan.cut_bits) {
    plan.cuts = kit::ceil_div(plan.rows, std::int64_t{1} << plan.cut_bits);
    if (plan.cuts == 1 || static_cast<double>(plan.cuts) * cut_bytes <= room) break;
  }
  // The dropped entries are a segment too.
  plan.pieces = std::min(plan.entries, keys + 1) + plan.cuts;
  return plan;
}

}  // namespace gridstride::detail
