#include "exact/first_pass.hpp"

#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using detail::choose_first_pass;
using detail::FirstPass;

TEST(FirstPass, FollowsTheCostOfFloat64) {
  EXPECT_EQ(choose_first_pass(2, nullptr), FirstPass::float64);
  EXPECT_EQ(choose_first_pass(32, nullptr), FirstPass::float32);
  EXPECT_EQ(choose_first_pass(64, ""), FirstPass::float32);
}

TEST(FirstPass, CanBeOverridden) {
  EXPECT_EQ(choose_first_pass(2, "float32"), FirstPass::float32);
  EXPECT_EQ(choose_first_pass(64, "float64"), FirstPass::float64);
  EXPECT_EQ(message_of<ValueError>([] { choose_first_pass(2, "fp32"); }),
            "GRIDSTRIDE_FIRST_PASS: expected float32 or float64, got 'fp32'");
  const detail::ForceFirstPass forced(FirstPass::float32);
  EXPECT_EQ(detail::first_pass(), FirstPass::float32);
}

}  // namespace
}  // namespace gridstride::test
