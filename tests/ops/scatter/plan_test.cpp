// The GPU's plans for scatters, at sizes that could not be allocated too.
#include "ops/scatter/cuda/sort_plan.hpp"

#include <gtest/gtest.h>

#include "support/numbers.hpp"

namespace gridstride::test {
namespace {

TEST(ScatterPlan, ScratchKeepsItsPromiseAtAnySize) {
  Random random(2);
  for (int round = 0; round < 2000; ++round) {
    const std::int64_t entries = random.any_size(34);
    const std::int64_t columns = random.any_size(16);
    const std::int64_t keys = random.any_size(34);
    detail::Scatter scatter{.repeats = entries == 1 ? random.any_size(40) : 1,
                            .dtype = random.one_in(2) ? DType::float32 : DType::float64};
    scatter.entries.add_axis({entries, {columns, 0, 1}});
    scatter.columns.add_axis({columns, {1, 1}});
    scatter.keys.add_axis({keys, {0, columns}});
    const int total_bytes = scatter.dtype == DType::float32 ? 184 : 1096;
    const detail::SortPlan plan = plan_sort(scatter, total_bytes, {132, 2048});
    const __int128_t sorted = __int128_t{entries} * plan.sorted_bytes();
    const __int128_t totals = __int128_t{plan.cuts / 2} * columns * total_bytes;
    const __int128_t promised = 32 * (entries + __int128_t{keys} * columns) + (4 << 20);
    // The sort's own workspace is left a byte an entry and half a mebibyte.
    ASSERT_TRUE(sorted + totals + __int128_t{16} * plan.pieces + entries + (1 << 19) < promised)
        << entries << " entries, " << columns << " columns, " << keys << " keys";
    ASSERT_EQ(plan.payload_bytes == 8, plan.payload == detail::Payload::term
                                           ? scatter.dtype == DType::float64
                                           : (entries - 1) * columns > UINT32_MAX);
  }
}

}  // namespace
}  // namespace gridstride::test
