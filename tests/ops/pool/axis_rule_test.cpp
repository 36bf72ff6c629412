// The bounds that tiles rely on, on axes of any length.
#include "ops/pool/axis_rule.hpp"

#include <algorithm>
#include <cmath>

#include "support/numbers.hpp"

namespace gridstride::test {
namespace {

using detail::AxisRule;
using Kind = AxisRule::Kind;

AxisRule random_rule(Kind kind, std::int64_t longest, Random& random) {
  const std::int64_t input = random.integer(1, longest);
  const std::int64_t kernel = random.integer(1, std::min<std::int64_t>(input, 9));
  const std::int64_t most = input - kernel + 1;
  const std::int64_t output =
      random.pick(std::array{most, std::max<std::int64_t>(most - 1, 1), random.integer(1, most),
                             random.integer(1, std::min<std::int64_t>(most, 40))});
  if (kind == Kind::fractional) return AxisRule::fractional(input, output, kernel);
  if (kind == Kind::adaptive) return AxisRule::adaptive(input, output * random.integer(1, 3));
  const std::int64_t stride = random.integer(1, 6);
  const std::int64_t padding = random.integer(0, kernel / 2);
  const std::int64_t dilation = random.integer(1, 3);
  const std::int64_t room = input + 2 * padding - (kernel - 1) * dilation - 1;
  if (room < 0) return random_rule(kind, longest, random);
  const std::int64_t count = (room + (random.one_in(2) ? stride - 1 : 0)) / stride + 1;
  return AxisRule::strided(input, (count - 1) * stride >= input + padding ? count - 1 : count,
                           kernel, stride, padding, dilation);
}

/// The ends are as likely as the middle.
std::int64_t position_below(std::int64_t size, Random& random) {
  const std::int64_t near = random.integer(0, std::min<std::int64_t>(size - 1, 3));
  return random.pick(std::array{near, size - 1 - near, random.integer(0, size - 1)});
}

/// Calls `check(rule, random)` several times on each of many rules.
template <class Check>
void for_rules(std::initializer_list<Kind> kinds, std::initializer_list<int> bits, Check check) {
  Random random(1);
  for (const Kind kind : kinds) {
    for (const int length_bits : bits) {
      for (int round = 0; round < 200 && !testing::Test::HasFailure(); ++round) {
        const AxisRule rule = random_rule(kind, std::int64_t{1} << length_bits, random);
        SCOPED_TRACE(testing::Message()
                     << "kind " << static_cast<int>(rule.kind) << ", " << rule.input << " to "
                     << rule.output << ", kernel " << rule.kernel << " stride " << rule.stride
                     << " padding " << rule.padding << " dilation " << rule.dilation);
        for (int visit = 0; visit < 12; ++visit) check(rule, random);
      }
    }
  }
}

constexpr auto all_kinds = {Kind::strided, Kind::adaptive, Kind::fractional};

/// Whether `x` lies from the first tap of output `o` to its last, the padding included.
bool spans(const AxisRule& rule, std::int64_t o, std::int64_t x) {
  if (o < 0 || o >= rule.output) return false;
  if (rule.kind != Kind::strided)
    return x >= rule.hull(o).first && x < rule.hull(o).first + rule.hull(o).count;
  const std::int64_t start = o * rule.stride - rule.padding;
  return x >= start && x <= start + (rule.kernel - 1) * rule.dilation;
}

TEST(PoolAxisRule, HullHoldsEveryFractionalWindow) {
  for_rules(
      {Kind::fractional}, {3, 6, 12, 20, 25, 28, 34, 44}, [](const AxisRule& rule, Random& random) {
        const std::int64_t o = position_below(rule.output, random);
        const auto hull = rule.hull(o);
        for (const double u : {0.0, 1.0, 1 - 0x1p-24, 1 - 0x1p-53,
                               std::uniform_real_distribution<>()(random.engine())}) {
          for (const std::int64_t start :
               {rule.fractional_start(o, u), rule.fractional_start(o, static_cast<float>(u))}) {
            ASSERT_GE(start, hull.first) << "output " << o << ", sample " << u;
            ASSERT_LE(start + rule.kernel, hull.first + hull.count)
                << "output " << o << ", sample " << u;
          }
        }
      });
}

TEST(PoolAxisRule, AdaptiveBoundsAreExact) {
  for_rules({Kind::adaptive}, {4, 15, 17, 28, 33, 50}, [](const AxisRule& rule, Random& random) {
    const std::int64_t o = position_below(rule.output, random);
    const auto hull = rule.hull(o);
    ASSERT_EQ(hull.first, static_cast<std::int64_t>(__int128_t{o} * rule.input / rule.output));
    ASSERT_EQ(hull.first + hull.count,
              static_cast<std::int64_t>((__int128_t{o + 1} * rule.input - 1) / rule.output + 1));
  });
}

TEST(PoolAxisRule, HullsLieInsideTheInputAndTheSpan) {
  for_rules(all_kinds, {3, 6, 12, 20, 28, 34, 44}, [](const AxisRule& rule, Random& random) {
    const std::int64_t o = position_below(rule.output, random);
    const auto [first, count] = rule.hull(o);
    ASSERT_GE(count, rule.dilation > 1 ? 0 : 1) << o;
    if (count == 0) return;
    ASSERT_GE(first, 0) << o;
    ASSERT_LT(first + (count - 1) * rule.dilation, rule.input) << o;
    ASSERT_LT((count - 1) * rule.dilation, rule.span) << o;
    ASSERT_TRUE(rule.kind == Kind::fractional || count <= rule.most_taps()) << o;
  });
}

TEST(PoolAxisRule, ReachIsTheTransposeOfHull) {
  for_rules(all_kinds, {3, 6, 12, 20, 28, 33}, [](const AxisRule& rule, Random& random) {
    const std::int64_t x = position_below(rule.input, random);
    const auto [first, count] = rule.reach(x);
    ASSERT_TRUE(first >= 0 && count >= 0 && first + count <= rule.output) << x;
    for (const std::int64_t o : {first - 2, first - 1, first, first + count - 1, first + count,
                                 first + count + 1, position_below(rule.output, random)}) {
      ASSERT_EQ(spans(rule, o, x), o >= first && o < first + count) << x << " and output " << o;
    }
    const std::int64_t length = random.integer(1, std::min<std::int64_t>(rule.input - x, 200));
    const auto last = rule.reach(x + length - 1);
    ASSERT_TRUE(last.first >= first && last.first + last.count >= first + count) << x;
    ASSERT_LE(count, rule.most_reached()) << x;
    ASSERT_LE(last.first + last.count - first, rule.most_reached(length)) << x << " + " << length;
  });
}

TEST(PoolAxisRule, SmallRulesAgreeIn32Bits) {
  for_rules(all_kinds, {6, 17, 28}, [](const AxisRule& rule, Random& random) {
    if (!rule.is_small()) return;
    const std::int64_t o = position_below(rule.output, random);
    const std::int64_t x = position_below(rule.input, random);
    ASSERT_EQ(rule.hull(static_cast<int>(o)).first, rule.hull(o).first) << o;
    ASSERT_EQ(rule.hull(static_cast<int>(o)).count, rule.hull(o).count) << o;
    ASSERT_EQ(rule.reach(static_cast<int>(x)).first, rule.reach(x).first) << x;
    ASSERT_EQ(rule.reach(static_cast<int>(x)).count, rule.reach(x).count) << x;
  });
}

}  // namespace
}  // namespace gridstride::test
