// Bad arguments get a clear error, and nothing is written.
#include <algorithm>
#include <set>

#include "core/overlap.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

class Checks : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(out.untouched() && integers.untouched()); }

  Array x{dense({2, 3}), DType::float32, {}};
  Array out{dense({2, 3}), DType::float32, {}};
  Array integers{dense({2, 3}), DType::int32, {}};
};

TEST_F(Checks, MessagesNameOperatorArgumentExpectedAndActual) {
  EXPECT_EQ(message_of<TypeError>([&] { add(x, integers, out); }),
            "add: expected b to be float32 like a, got int32; convert them to one type");
  EXPECT_EQ(message_of<ValueError>([&] {
              multiply(x, x.view().permute({1, 0}), out);
            }),
            "multiply: expected b to broadcast to the shape of out, (2, 3), got (3, 2)");
  const ConstView elsewhere(x.view().data(), DType::float32, {3}, {1}, Device::cuda(1));
  EXPECT_EQ(message_of<ValueError>([&] { axpy(2, x, elsewhere, out); }),
            "axpy: expected y on cpu like x, got cuda:1; move them to one device");
}

TEST_F(Checks, Scalars) {
  EXPECT_THROW(add(1, 2, out), TypeError);
  EXPECT_THROW(fill(integers, 1.5), TypeError);
  EXPECT_THROW(add(integers, std::int64_t{1} << 31, integers), ValueError);
  EXPECT_THROW(fill(integers, ~std::uint64_t{0}), ValueError);
  EXPECT_THROW(axpy(2, integers, integers, integers), TypeError);
}

TEST_F(Checks, ViewsThatCannotExist) {
  constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max() - 4;
  auto* const data = static_cast<float*>(out.view().data());
  for (const View& view : {View(data, {-1}), View(data, {huge, huge}), View(data, {0, huge, huge}),
                           View(data, {3}, {huge}), View(data, {2}, {-huge - 5}),
                           View(data, {2, 3}, {1}), View(static_cast<float*>(nullptr), {1}),
                           View(reinterpret_cast<char*>(data) + 2, DType::float32, {1}, {1})}) {
    EXPECT_THROW(fill(view, 0), ValueError) << to_string(view.shape());
    EXPECT_THROW(sum(view, x.view().slice(0, 0, 1).slice(1, 0, 1)), ValueError);
  }
  EXPECT_THROW(fill(View(data, static_cast<DType>(77), {1}, {1}), 0), TypeError);
  EXPECT_THROW(View(data, {1, 1, 1, 1, 1, 1, 1, 1, 1}), ValueError);
  EXPECT_THROW(fill(View(data, {1}, Device::cuda(4096)), 0), DeviceError);
  EXPECT_THROW(fill(View(data, {1}, Device::cuda(-1)), 0), DeviceError);
  EXPECT_THROW(out.view().slice(1, 2, 2), IndexError);
  EXPECT_THROW(out.view().slice(2, 0, 1), IndexError);
  EXPECT_THROW(out.view().permute({0, 0}), ValueError);
}

TEST_F(Checks, Overlap) {
  const View whole = out;
  EXPECT_THROW(copy(whole.slice(1, 0, 2), whole.slice(1, 1, 2)), ValueError);
  EXPECT_THROW(copy(whole.slice(1, 2, 3, -1), whole), ValueError);
  EXPECT_THROW(add(whole, whole.slice(0, 0, 1), whole), ValueError);
  EXPECT_THROW(fill(View(static_cast<float*>(whole.data()), {2, 3}, {0, 1}), 0), ValueError);
  EXPECT_THROW(sum(whole, whole.slice(0, 1, 1).slice(1, 1, 1)), ValueError);
}

TEST_F(Checks, Reductions) {
  const View one = out.view().slice(0, 0, 1).slice(1, 0, 1);
  const std::vector<float> three(3);
  EXPECT_THROW(dot(x, x, one), ValueError);
  EXPECT_THROW(dot(three, std::vector<float>(4), one), ValueError);
  EXPECT_THROW(dot(three, std::vector<double>(3), one), TypeError);
  EXPECT_THROW(dot(three, three, out), ValueError);
  EXPECT_THROW(sum(integers, one), TypeError);
  EXPECT_THROW(sum(x, integers.view().slice(0, 0, 1).slice(1, 0, 1)), TypeError);
}

TEST(Overlap, AgreesWithListingEveryByte) {
  Random random(1);
  std::vector<std::int64_t> memory(1024);
  int overlapping = 0;
  for (int round = 0; round < 20000; ++round) {
    std::vector<ConstView> views;
    std::set<std::int64_t> bytes[2];
    for (auto& own : bytes) {
      const DType dtype = random.pick(all_types);
      const int size = size_of(dtype);
      Layout layout;
      for (auto rank = random.integer(0, 3); rank > 0; --rank) {
        layout.shape.push_back(random.integer(1, 4));
        layout.strides.push_back(random.integer(-12, 12));
      }
      const std::int64_t start = 4096 + size * random.integer(-10, 10);
      for (const std::int64_t offset : offsets_of(layout.shape, layout.strides)) {
        for (int byte = 0; byte < size; ++byte) own.insert(start + offset * size + byte);
      }
      views.emplace_back(reinterpret_cast<const char*>(memory.data()) + start, dtype, layout.shape,
                         layout.strides);
      ASSERT_EQ(detail::may_overlap_itself(views.back()),
                static_cast<std::int64_t>(own.size()) < count_of(layout.shape) * size)
          << to_string(layout);
    }
    const bool shared = std::any_of(bytes[0].begin(), bytes[0].end(),
                                    [&](std::int64_t byte) { return bytes[1].contains(byte); });
    overlapping += shared ? 1 : 0;
    ASSERT_EQ(detail::may_overlap(views[0], views[1]), shared) << "round " << round;
  }
  EXPECT_GT(overlapping, 2000);
}

TEST(Overlap, LargeInterleavedSlicesAreDisjoint) {
  float start = 0;
  const ConstView whole(&start, {4000, 3001, 2001});
  EXPECT_FALSE(detail::may_overlap(whole.slice(2, 0, 1000), whole.slice(2, 1000, 1001)));
  EXPECT_FALSE(detail::may_overlap(whole.slice(2, 0, 1001, 2), whole.slice(2, 1, 1000, 2)));
  EXPECT_FALSE(detail::may_overlap(whole.slice(1, 0, 1500, 2), whole.slice(1, 2999, 1500, -2)));
  EXPECT_TRUE(detail::may_overlap(whole.slice(2, 0, 1001), whole.slice(2, 1000, 1001)));
}

}  // namespace
}  // namespace gridstride::test
