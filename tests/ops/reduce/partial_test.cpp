// Partial sums: however the data is split, the bits are those of the whole.
#include <algorithm>
#include <cmath>

#include "support/array.hpp"
#include "support/backend.hpp"
#include "support/exact.hpp"
#include "support/terms.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(Partial);

/// Makes each shard's partial sum in poisoned memory, and adds them as plain integers.
template <class Make>
Array merged(const std::vector<Terms>& shards, Make make) {
  const Device device = shards[0].a.device();
  Values total(partial_sum_words);
  for (const Terms& shard : shards) {
    Array partial(dense({partial_sum_words}, 1), DType::int64, device);
    make(shard, partial.view());
    std::ranges::transform(total, partial.read(), total.begin(), std::plus<>());
  }
  return {dense({partial_sum_words}), DType::int64, device, total};
}

/// Returns whether the bounds decided the result.
bool check_shards(const std::vector<Terms>& shards, Statistic statistic, DType result,
                  Bits wanted) {
  const Device device = shards[0].a.device();
  Array exact(dense({}), result, device);
  round_sum(merged(shards, [](auto& terms, const View& to) { partial_sum(terms, to); }), statistic,
            exact);
  EXPECT_TRUE(same_values(exact.read(), {wanted}, result)) << "from exact partial sums";

  Array out(dense({}), result, device);
  Array undecided(dense({}), DType::int32, device);
  try_round_sum(merged(shards, [&](auto& terms, const View& to) { bound_sum(terms, result, to); }),
                statistic, out, undecided);
  const Bits flag = undecided.read()[0];
  EXPECT_LE(flag, 1U);
  EXPECT_TRUE(flag == 0 ? same_values(out.read(), {wanted}, result)
                        : testing::AssertionResult(out.untouched()))
      << "from bounds, with undecided " << flag;

  Array still_open(dense({}), DType::int32, device);
  try_round_sum(
      merged(shards, [&](auto& terms, const View& to) { refine_sum(terms, undecided, to); }),
      statistic, out, still_open);
  EXPECT_EQ(still_open.read()[0], 1 - flag);
  EXPECT_TRUE(same_values(out.read(), {wanted}, result)) << "refined, with undecided " << flag;
  return flag == 0;
}

/// From one to five pieces of axis 0, of any size. Often one is empty.
std::vector<Terms> split(const Terms& whole, Random& random) {
  const std::int64_t count = whole.a.shape()[0];
  std::vector<std::int64_t> cuts{0, count};
  for (auto left = random.integer(0, 4); left > 0; --left)
    cuts.push_back(random.one_in(4) ? random.pick(cuts) : random.integer(0, count));
  std::ranges::sort(cuts);
  std::vector<Terms> shards;
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    const std::int64_t size = cuts[i] - cuts[i - 1];
    const std::int64_t start = size > 0 ? cuts[i - 1] : 0;
    Terms& shard = shards.emplace_back(Terms{whole.a.slice(0, start, size)});
    if (whole.b) shard.b = whole.b->slice(0, start, size);
  }
  return shards;
}

TEST_P(Partial, AnySplitGivesTheBitsOfTheWhole) {
  int ordinary = 0;
  int decided = 0;
  for (int round = 0; round < 360; ++round) {
    if (!takes_next(20)) continue;
    Random random = case_random();
    set_num_threads(static_cast<int>(random.integer(1, 3)));
    const DType dtype = all_types[round % 6];
    const Data data = all_data[round / 6 % 5];
    const auto statistic = static_cast<Statistic>(is_float(dtype) ? round / 30 % 3 : 0);
    const DType result = !is_float(dtype)   ? DType::int64
                         : random.one_in(3) ? random.pick(float_types)
                                            : dtype;
    const Dims shape{random.one_in(12) ? 100001 : random.pick(std::array{0, 1, 4, 50, 3000}),
                     random.pick(std::array{1, 1, 3})};
    const Values a = make_terms(data, count_of(shape), dtype, random, statistic);
    const Values b =
        statistic == Statistic::norm ? a : make_factors(data, count_of(shape), dtype, random);
    const Array x(random_layout(shape, random), dtype, device(), a);
    const Array y(random_layout(shape, random), dtype, device(), b);
    Terms whole{x};
    if (statistic == Statistic::norm || random.one_in(2)) whole.b = ConstView(y);
    SCOPED_TRACE("round " + std::to_string(round) + ", " + to_string(dtype) + " " +
                 to_string(data));
    const Bits wanted =
        exact_along(a, whole.b ? &b : nullptr, shape, {0, 1}, dtype, statistic, result)[0];
    const bool by_bounds = check_shards(split(whole, random), statistic, result, wanted);
    if (data != Data::ordinary || count_of(shape) < 50 || result != dtype) continue;
    ++ordinary;
    decided += by_bounds ? 1 : 0;
  }
  EXPECT_GE(decided, ordinary * 3 / 4) << "bounds should decide ordinary data";
}

TEST_P(Partial, ShardsThatCancelOrOverflowAlone) {
  const auto check = [&](const std::vector<double>& values, double wanted) {
    const DType dtype = DType::float64;
    const Array x(dense({std::ssize(values)}), dtype, device(), encode(values, dtype));
    std::vector<Terms> shards;
    for (std::int64_t i = 0; i < std::ssize(values); i += 2)
      shards.push_back({ConstView(x).slice(0, i, 2)});
    check_shards(shards, Statistic::sum, dtype, encode(wanted, dtype));
  };
  check({1.7e308, 1.7e308, -1.7e308, -1.7e308, 0, 0x1p-1074}, 0x1p-1074);
  check({1e100, 1, -1e100, 0x1p-53, 0x1p-200, 0}, 1 + 0x1p-52);
  check({-0.0, -0.0, 1, -1}, 0);
  check({INFINITY, 1, 2, -INFINITY}, NAN);
  check({-INFINITY, 1, 1.7e308, 1.7e308}, -INFINITY);
}

TEST_P(Partial, ABillionMergeWithoutOverflow) {
  for (const double value : {2 - 0x1p-52, -0x1p-1074, double{INFINITY}}) {
    const Tensor x = Tensor::from(std::vector{value}, device());
    Array partial(dense({partial_sum_words}), DType::int64, device());
    partial_sum({x}, partial);
    multiply(partial, 1 << 30, partial);
    Tensor out({}, DType::float64, device());
    round_sum(partial, Statistic::sum, out);
    EXPECT_EQ(out.item<double>(), value * 0x1p30);
    round_sum(partial, Statistic::mean, out);
    EXPECT_EQ(out.item<double>(), value);
  }
}

TEST_P(Partial, MergesWithOneFromTheHost) {
  const std::vector<float> values{1, 0x1p-24F};
  const Tensor x = Tensor::from(std::vector{0x1p-100F}, device());
  Tensor there({partial_sum_words}, DType::int64, device());
  partial_sum({x}, there);
  PartialSum total;
  std::ranges::copy(there.to_vector<std::int64_t>(), total.begin());
  PartialSum here;
  partial_sum({values}, here);
  total += here;
  total += PartialSum();
  float result = 0;
  round_sum(total, Statistic::sum, View(&result, {}));
  EXPECT_EQ(result, 1 + 0x1p-23F);
}

TEST_P(Partial, RoundingWhatIsOpenIsBadData) {
  const Tensor x = Tensor::from(std::vector{1.0F}, device());
  const Tensor closed = Tensor::from(std::vector{0}, device());
  Array partial(dense({partial_sum_words}), DType::int64, device());
  refine_sum({x}, closed, partial);
  Array out(dense({}), DType::float32, device());
  EXPECT_TRUE(message_of<ValueError>([&] {
                round_sum(partial, Statistic::sum, out);
                synchronize(device());
              }).starts_with("round_sum: expected partial to be exact"));
  EXPECT_TRUE(out.untouched());
}

TEST_P(Partial, BadArgumentsLeaveOutputsUntouched) {
  const Array x(dense({4}), DType::float32, device());
  Array words(dense({2 * partial_sum_words}), DType::int64, device());
  const View partial = words.view().slice(0, 0, partial_sum_words);
  Array out(dense({}), DType::int32, device());
  EXPECT_THROW(partial_sum({x}, words), ValueError);
  EXPECT_THROW(partial_sum({x}, words.view().slice(0, 0, partial_sum_words, 2)), ValueError);
  EXPECT_THROW(partial_sum({partial}, partial), ValueError);
  EXPECT_THROW(partial_sum({x, ConstView(x).slice(0, 0, 3)}, partial), ValueError);
  EXPECT_THROW(bound_sum({x}, DType::int64, partial), TypeError);
  EXPECT_THROW(refine_sum({x}, x, partial), TypeError);
  EXPECT_THROW(round_sum(partial, Statistic::sum, out), TypeError);
  EXPECT_THROW(round_sum(partial, Statistic::sum, partial.slice(0, 0, 1)), ValueError);
  EXPECT_THROW(try_round_sum(partial, Statistic::mean, words.view().slice(0, 300, 1), out),
               TypeError);
  EXPECT_TRUE(words.untouched());
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace gridstride::test
