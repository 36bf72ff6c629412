#include "support/terms.hpp"

#include <algorithm>
#include <cmath>

namespace gridstride::test {
namespace {

/// Term i cancels term i + pairs. The three or four terms after those decide the sum.
std::int64_t pairs_in(std::int64_t count) { return std::max<std::int64_t>(count - 3, 0) / 2; }

Values with_negations(Values values, DType dtype) {
  const std::size_t count = values.size();
  const Bits sign = Bits{1} << (8 * size_of(dtype) - 1);
  for (std::size_t i = 0; i < count; ++i) values.push_back(values[i] ^ sign);
  return values;
}

Values cancelling(std::int64_t count, DType dtype, Random& random) {
  const Range range = range_of(dtype);
  Values values =
      with_negations(random.spread(pairs_in(count), dtype, range.lowest, range.highest), dtype);
  const auto low = static_cast<int>(random.integer(range.lowest, range.highest));
  const int high = std::min(low + 30, range.highest);
  for (const Bits value : random.spread(count - std::ssize(values), dtype, low, high))
    values.push_back(value);
  return values;
}

Values balanced(std::int64_t count, DType dtype, Random& random) {
  Values values = random.ordinary(count - 1, dtype);
  double total = 0;
  for (const Bits value : values) total += decode(value, dtype);
  values.push_back(encode(-total, dtype));
  return values;
}

Values ties(std::int64_t count, DType dtype, Random& random, Statistic statistic) {
  const Range range = range_of(dtype);
  const auto exponent = static_cast<int>(
      random.one_in(4) ? range.lowest
                       : random.integer(range.lowest, range.highest - range.precision));
  const double unit = std::ldexp(random.one_in(2) ? 1 : -1, exponent);
  const double nudge = std::ldexp(static_cast<double>(random.integer(-1, 1)), range.lowest);
  const std::int64_t top = std::int64_t{1} << range.precision;
  if (statistic == Statistic::mean) {  // two neighbours, as often as each other
    const auto low = static_cast<double>(random.integer(random.one_in(4) ? 0 : top / 2, top - 1));
    Values values(count, encode(low * unit, dtype));
    std::fill_n(values.begin(), count / 2, encode((low + 1) * unit, dtype));
    return values;
  }
  Values values;
  std::array<double, 3> last{};
  if (statistic == Statistic::norm) {
    // The legs of a right triangle whose hypotenuse is odd and has one bit too many. Times 3 it
    // rounds the other way.
    const std::int64_t times = random.one_in(2) ? 1 : 3;
    const auto k = static_cast<std::int64_t>(
        std::sqrt(0.75 * static_cast<double>(top) / static_cast<double>(times)));
    last = {static_cast<double>(times * (2 * k + 1)) * unit,
            static_cast<double>(times * 2 * k * (k + 1)) * unit, nudge};
    values.resize(2 * pairs_in(count));
  } else {
    last = {static_cast<double>(2 * random.integer(top / 2, top - 1)) * unit, unit, nudge};
    values = with_negations(random.ordinary(pairs_in(count), dtype), dtype);
  }
  for (const double value : last) values.push_back(encode(value, dtype));
  values.resize(count);
  return values;
}

Values special(std::int64_t count, DType dtype, Random& random) {
  const double huge = std::ldexp(1.5, range_of(dtype).highest);
  const std::array<double, 7> specials{INFINITY, -INFINITY, NAN, -0.0, huge, huge, -huge};
  Values values = random.ordinary(count, dtype);
  for (auto left = random.integer(0, 3); left > 0; --left)
    values[random.integer(0, count - 1)] = encode(random.pick(specials), dtype);
  return values;
}

}  // namespace

std::string to_string(Data data) {
  return std::array{"ordinary", "cancelling", "balanced", "ties",
                    "special"}[static_cast<int>(data)];
}

Values make_terms(Data data, std::int64_t count, DType dtype, Random& random, Statistic statistic) {
  switch (is_float(dtype) && count > 0 ? data : Data::ordinary) {
    case Data::ordinary: break;
    case Data::cancelling: return cancelling(count, dtype, random);
    case Data::balanced: return balanced(count, dtype, random);
    case Data::ties: return ties(count, dtype, random, statistic);
    case Data::special: return special(count, dtype, random);
  }
  return random.ordinary(count, dtype);
}

Values make_factors(Data data, std::int64_t count, DType dtype, Random& random) {
  const Range range = range_of(dtype);
  Values values = is_float(dtype) && data == Data::cancelling
                      ? random.spread(count, dtype, range.lowest, range.highest)
                      : random.ordinary(count, dtype);
  const std::int64_t pairs = pairs_in(count);
  std::copy_n(values.begin(), pairs, values.begin() + pairs);
  const std::int64_t ones = data == Data::balanced ? count
                            : data == Data::ties   ? count - 2 * pairs
                                                   : 0;
  std::fill(values.end() - ones, values.end(), encode(1, dtype));
  if (data == Data::special && count > 1) values[random.integer(0, count - 1)] = 0;
  return values;
}

}  // namespace gridstride::test
