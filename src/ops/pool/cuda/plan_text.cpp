// Prints a pooling's plan.
#include <sstream>

#include "ops/pool/cuda/plan.hpp"

namespace gridstride::detail {
namespace {

const char* name_of(ItemKind kind) {
  return std::array{"spread", "packed", "rows", "single"}[static_cast<int>(kind)];
}

void print(std::ostream& out, const kit::LaunchPlan& launch) {
  out << launch.blocks << " blocks of " << launch.threads << " threads";
  if (launch.shared_bytes > 0) out << " with " << launch.shared_bytes << " shared bytes";
}

void print(std::ostream& out, const DirectPlan& plan) {
  print(out, plan.launch());
  out << "; items=" << name_of(plan.item_kind) << " side=" << plan.side
      << " adjacent_taps=" << plan.adjacent_taps << " site_rows=" << plan.site_rows
      << " groups=" << plan.groups << " batch_advance=" << plan.batch_advance
      << " group_advance=" << plan.group_advance << " band=" << (1 << plan.sites.depth_bits) << 'x'
      << (1 << plan.sites.row_bits);
}

void print(std::ostream& out, const SlidePlan& plan) {
  print(out, plan.launch());
  out << "; side=" << plan.side << " strip_rows=" << plan.strip_rows;
}

void print(std::ostream& out, const LinePlan& plan) {
  print(out, plan.launch());
  out << "; items=" << name_of(plan.item_kind) << " groups=" << plan.groups;
}

void print(std::ostream& out, const StripPlan& plan) {
  print(out, plan.launch());
  out << "; strips=" << plan.strips << " results=" << plan.results
      << " columns=" << plan.item_step * pool_items << " rounds=" << plan.rounds
      << " column_tiles=" << plan.column_tiles.value();
}

template <class Int>
void print(std::ostream& out, const TeamPlan<Int>& plan) {
  print(out, plan.launch());
  out << "; index_bits=" << 8 * sizeof(Int) << " items=" << name_of(plan.item_kind)
      << " teams=" << plan.teams << " leaves=" << plan.leaves.value()
      << " breadth=" << plan.breadth.value() << " rounds=" << plan.rounds
      << " splits=" << plan.splits;
}

void print(std::ostream& out, const Extents& extents) {
  out << extents[0] << 'x' << extents[1] << 'x' << extents[2];
}

void print(std::ostream& out, const StagePlan& plan) {
  print(out, plan.launch);
  print(out << "; tile=", plan.results);
  print(out << " box=", plan.box);
  out << " channels=" << plan.results[channel_axis] << " runs=" << plan.source.runs
      << " side=" << plan.side << " crews=" << plan.last_pass.count << 'x'
      << plan.last_pass.threads.value();
}

void print(std::ostream& out, const TilePlan& plan) {
  print(out, plan.launch());
  out << "; layer=" << plan.extents[1] << 'x' << plan.extents[2]
      << " channels=" << plan.extents[channel_axis] << " swaps_axes=" << plan.swaps_axes
      << " ring=" << plan.ring << " step=" << plan.step_rows << 'x' << plan.step_columns
      << " neighbours=" << plan.neighbours << " masked_offsets=" << plan.masked_offsets
      << " piece_layers=" << plan.piece_layers;
}

void print(std::ostream& out, const MarkPlan& plan) {
  print(out, plan.marking());
  print(out << ", then ", plan.summing());
  const auto& [d, h, w] = plan.fields;
  out << "; bits=" << d.width << 'x' << h.width << 'x' << w.width << " groups=" << (1 << d.shift)
      << 'x' << (1 << h.shift) << 'x' << (1 << w.shift);
}

void print(std::ostream& out, const ClaimPlan& plan) {
  print(out, plan.launch());
  out << "; tiles=" << plan.tiles.value() << " extent=" << plan.extent.value()
      << " channels=" << plan.channels << " is_surveyed=" << plan.is_surveyed;
}

void print(std::ostream& out, const PointwisePlan& plan) {
  if (plan.pooled.launch.blocks > 0) {
    print(out, plan.pooled.launch);
    out << " over " << plan.pooled.sites.count << " pooled elements";
    if (plan.unpooled.launch.blocks > 0) out << ", then ";
  }
  if (plan.unpooled.launch.blocks > 0) {
    print(out, plan.unpooled.launch);
    out << " over " << plan.unpooled.sites.count << " unpooled elements";
  }
}

}  // namespace

const char* name_of(PoolStrategy strategy) {
  return std::array{
      "sliding", "staged", "direct", "lines",  "strips",
      "teams",   "tiles",  "marks",  "claims", "pointwise"}[static_cast<int>(strategy)];
}

std::string to_string(const PoolPlan& plan) {
  std::ostringstream out;
  out << std::boolalpha << name_of(strategy_of(plan)) << ": ";
  std::visit([&](const auto& chosen) { print(out, chosen); }, plan);
  return out.str();
}

}  // namespace gridstride::detail
