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

void print(std::ostream& out, const TilePlan& plan) {
  print(out, plan.launch);
  const auto& [d, h, w, channels] = plan.extents;
  out << "; tile=" << d << 'x' << h << 'x' << w << " channels=" << channels
      << " swaps_axes=" << plan.swaps_axes << " ring=" << plan.ring << " phases=" << plan.phases
      << " workers=" << plan.workers << " packed=" << plan.packed << " repeats=" << plan.repeats;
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
  return std::array{"direct", "strips", "teams", "tiles", "pointwise"}[static_cast<int>(strategy)];
}

std::string to_string(const PoolPlan& plan) {
  std::ostringstream out;
  out << std::boolalpha << name_of(strategy_of(plan)) << ": ";
  std::visit([&](const auto& chosen) { print(out, chosen); }, plan);
  return out.str();
}

}  // namespace gridstride::detail
