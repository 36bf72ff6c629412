#include "ops/scatter/cuda/list_plan.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/sizes.hpp"
#include "traverse/nest_map.hpp"

namespace gridstride::detail {
namespace {

/// CUB's own workspace is less than this for each entry.
constexpr int sort_bytes_per_entry = 2;

/// The slots of a hashed table for each entry. More shorten the probes, and take longer to clear
/// and to read. Hashing pays if there are so many keys for each entry.
constexpr std::int64_t slots_per_entry = 3;
constexpr std::int64_t hashed_keys_per_entry = 8;

/// A source up to this size stays in the L2 cache, so the order in which it is read matters little.
constexpr std::int64_t cached_source_bytes = 32 << 20;

bool allows_packs(const Scatter& scatter) {
  const int size = size_of(scatter.dtype);
  return scatter.repeat_stride % (kit::pack_bytes / size) == 0 &&
         has_packed_rows(scatter.source_data, size, Scatter::source, scatter.columns,
                         {&scatter.entries}) &&
         has_packed_rows(scatter.out_data, size, Scatter::out, scatter.columns, {&scatter.keys});
}

void plan_payload(const Scatter& scatter, ListPlan& plan) {
  std::int64_t span = 0;
  for (const LoopNest::Axis& axis : scatter.entries.axes) {
    const std::int64_t reach = (axis.size - 1) * axis.strides[Scatter::source];
    plan.lowest_offset += std::min<std::int64_t>(reach, 0);
    span += std::abs(reach);
  }
  const bool is_term = scatter.columns.count() == 1 && scatter.repeats == 1;
  plan.payload = is_term ? Payload::term : Payload::offset;
  plan.payload_bytes = (is_term ? size_of(scatter.dtype) == 8 : span > UINT32_MAX) ? 8 : 4;
}

void plan_table(const Scatter& scatter, ListPlan& plan) {
  const std::int64_t keys = scatter.keys.count();
  plan.is_hashed = keys > hashed_keys_per_entry * plan.entries;
  plan.slots = plan.is_hashed ? slots_per_entry * plan.entries : keys;
}

void plan_sort(const Scatter& scatter, ListPlan& plan) {
  plan.sorts_source = plan.payload == Payload::term &&
                      size_of(scatter.dtype) == plan.payload_bytes &&
                      scatter.entries.is_flat(Scatter::source);
  // `dropped_key` must differ from every valid key in the sorted bits. With exactly 2^8, 2^16 or
  // 2^24 keys, that extra bit costs a whole radix pass. For many entries it is cheaper to leave it
  // out and launch `separate_kernel`, which returns at once unless an index is bad.
  constexpr int bits_per_pass = 8;
  constexpr std::int64_t many_entries = 1 << 16;
  const std::int64_t keys = scatter.keys.count();
  plan.key_bits = std::min(kit::bit_width(keys), 32);
  plan.separates_dropped = keys > 1 && keys == std::int64_t{1} << (plan.key_bits - 1) &&
                           plan.key_bits % bits_per_pass == 1 && plan.entries >= many_entries &&
                           scatter.padding < 0;
  if (plan.separates_dropped) --plan.key_bits;
}

void plan_columns(const Scatter& scatter, ListPlan& plan) {
  const auto has_rows_in = [&](Scatter::Operand operand, const LoopNest& across) {
    return std::abs(scatter.columns.axes[0].strides[operand]) <=
           std::abs(across.axes[0].strides[operand]);
  };
  const std::int64_t columns = scatter.columns.count();
  const bool is_cached =
      plan.entries * scatter.repeats * columns <= cached_source_bytes / size_of(scatter.dtype);
  plan.columns_first = plan.entries == 1 || has_rows_in(Scatter::source, scatter.entries) ||
                       (is_cached && has_rows_in(Scatter::out, scatter.keys));
  plan.packed = allows_packs(scatter);
  const std::int64_t row = scatter.columns.axes[0].size;
  plan.width = plan.packed ? kit::pack_bytes / size_of(scatter.dtype) : row > 1 ? spread_width : 1;
  plan.inner_threads = kit::ceil_div<std::int64_t>(row, plan.width);
  plan.row_threads = columns / row * plan.inner_threads;
}

/// Sets `most_lists` for the plan's rule.
void bound_lists(std::int64_t keys, ListPlan& plan) {
  const ListRule& rule = plan.rule;
  plan.most_lists = {};
  if (rule.repeats > 1) {  // each fiber then has one entry, and so has each list
    plan.most_lists[rule.tier_of(1)] = plan.entries;
    return;
  }
  for (int tier = 0; tier < list_tiers; ++tier) {
    const std::int64_t too_short = tier == 0              ? 0
                                   : tier == divided_tier ? rule.longest_whole
                                                          : 1 << (rule.share_row_bits + tier - 1);
    plan.most_lists[tier] = std::min(keys, plan.entries / (too_short + 1));
  }
}

void plan_tiers(const Scatter& scatter, int total_bytes, const kit::DeviceLimits& device,
                ListPlan& plan) {
  // Longer shares and pieces have less to combine; shorter ones even out the threads' work. Single
  // terms have the shortest shares, since neighbouring lanes then read neighbouring terms.
  constexpr int min_share_row_bits = 4;
  constexpr int max_share_row_bits = 8;
  constexpr int min_piece_row_bits = 5;
  constexpr int max_piece_row_bits = 7;
  // With more pieces than 2 to this power, the words of a total could overflow.
  constexpr int max_piece_bits = 24;
  // A warp takes about as long for this many rows as clearing, filling and rounding a total does.
  constexpr std::int64_t usual_longest_whole = 4096;

  const std::int64_t rows = plan.entries * scatter.repeats;
  const std::int64_t columns = scatter.columns.count();
  const std::int64_t keys = scatter.keys.count();
  const int load_bits = kit::bit_width(rows * columns / resident_threads(device));
  ListRule& rule = plan.rule;
  rule.repeats = scatter.repeats;
  rule.share_row_bits = plan.payload == Payload::term
                            ? min_share_row_bits
                            : std::clamp(load_bits, min_share_row_bits, max_share_row_bits);
  rule.piece_row_bits = std::max(std::clamp(load_bits, min_piece_row_bits, max_piece_row_bits),
                                 kit::bit_width(rows) - max_piece_bits);
  rule.longest_whole = std::max(usual_longest_whole, std::int64_t{1} << rule.piece_row_bits);

  // Fewer lists are divided if their totals would break the promise on scratch memory. A whole list
  // has fewer than 2^32 entries.
  const double promised =
      static_cast<double>(plan.entries + keys * columns) * scratch_bytes_per_item +
      constant_scratch_bytes;
  for (;; rule.longest_whole *= 2) {
    bound_lists(keys, plan);
    const double totals =
        static_cast<double>(plan.most_lists[divided_tier] * columns) * total_bytes;
    if (totals == 0 || static_cast<double>(plan.grouping_bytes()) + totals <= promised ||
        rule.longest_whole / rule.repeats > INT32_MAX)
      break;
  }
  const std::int64_t shares = std::min(plan.entries, keys) + (2 * rows >> rule.share_row_bits);
  plan.most_threads = shares * plan.row_threads + std::int64_t{list_tiers} * kit::warp_size;
}

}  // namespace

std::int64_t ListPlan::grouping_bytes() const {
  std::int64_t bytes = most_lists[divided_tier] * divided_record_bytes;
  for (int tier = 0; tier < divided_tier; ++tier) bytes += most_lists[tier] * list_record_bytes;
  if (method == GroupingMethod::buckets)
    return bytes + entries * (2 + 2 * payload_bytes) + std::int64_t{buckets.count()} * 8;
  if (method == GroupingMethod::counting)
    return bytes + slots * (is_hashed ? 8 : 4) + entries * (8 + payload_bytes);
  // The sort has two buffers. When it reads the source directly, they hold a third copy of the key.
  return bytes +
         entries * (2 * (4 + payload_bytes) + (sorts_source ? 4 : 0) + sort_bytes_per_entry);
}

bool can_group(GroupingMethod method, const Scatter& scatter, const kit::DeviceLimits& device) {
  if (method == GroupingMethod::sort) return true;
  ListPlan plan{.entries = scatter.entries.count()};
  if (plan.entries > INT32_MAX / hashed_keys_per_entry) return false;
  plan_payload(scatter, plan);
  return method == GroupingMethod::counting || plan_buckets(scatter, plan.payload_bytes, device);
}

ListPlan plan_lists(GroupingMethod method, const Scatter& scatter, int total_bytes,
                    const kit::DeviceLimits& device) {
  ListPlan plan{.method = method, .entries = scatter.entries.count()};
  plan_payload(scatter, plan);
  if (method == GroupingMethod::counting) {
    plan_table(scatter, plan);
  } else if (method == GroupingMethod::sort) {
    plan_sort(scatter, plan);
  } else if (const auto buckets = plan_buckets(scatter, plan.payload_bytes, device)) {
    plan.buckets = *buckets;
  }
  plan_columns(scatter, plan);
  plan_tiers(scatter, total_bytes, device, plan);
  return plan;
}

}  // namespace gridstride::detail
