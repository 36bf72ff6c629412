#include "support/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gridstride::test {

Range range_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return {11, -24, 15};
    case DType::bfloat16: return {8, -133, 127};
    case DType::float32: return {24, -149, 127};
    default: return {53, -1074, 1023};
  }
}

double decode(Bits bits, DType dtype) {
  switch (dtype) {
    case DType::float64: return std::bit_cast<double>(bits);
    case DType::float32: return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case DType::bfloat16: return decode(bits << 16, DType::float32);
    case DType::int32: return static_cast<std::int32_t>(bits);
    case DType::int64: return static_cast<double>(static_cast<std::int64_t>(bits));
    case DType::float16: break;
  }
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  const double magnitude = exponent == 0   ? std::ldexp(fraction, -24)
                           : exponent < 31 ? std::ldexp(fraction + 1024, exponent - 25)
                           : fraction == 0 ? INFINITY
                                           : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

Bits encode(double value, DType dtype) {
  switch (dtype) {
    case DType::float64: return std::bit_cast<Bits>(value);
    case DType::float32: return std::bit_cast<std::uint32_t>(static_cast<float>(value));
    case DType::int32: return static_cast<std::uint32_t>(static_cast<std::int32_t>(value));
    case DType::int64: return static_cast<Bits>(static_cast<std::int64_t>(value));
    default: break;
  }
  const Range range = range_of(dtype);
  const Bits sign = std::signbit(value) ? 0x8000 : 0;
  const Bits infinity = dtype == DType::float16 ? 0x7c00 : 0x7f80;
  if (std::isnan(value)) return 0x7fff;
  if (value == 0) return sign;
  if (std::ilogb(value) > range.highest) return sign | infinity;
  const int unit = std::max(std::ilogb(value) - range.precision + 1, range.lowest);
  const auto units = static_cast<Bits>(std::nearbyint(std::ldexp(std::abs(value), -unit)));
  return sign | (units + (static_cast<Bits>(unit - range.lowest) << (range.precision - 1)));
}

Values encode(const std::vector<double>& values, DType dtype) {
  Values result;
  for (const double value : values) result.push_back(encode(value, dtype));
  return result;
}

testing::AssertionResult same_values(const Values& actual, const Values& expected, DType dtype) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i]) continue;
    const double got = decode(actual[i], dtype);
    const double wanted = decode(expected[i], dtype);
    if (std::isnan(got) && std::isnan(wanted)) continue;
    return testing::AssertionFailure()
           << to_string(dtype) << " element " << i << " of " << actual.size() << " is " << got
           << " (bits " << actual[i] << "), not " << wanted << " (bits " << expected[i] << ")";
  }
  return testing::AssertionSuccess();
}

std::int64_t Random::integer(std::int64_t low, std::int64_t high) {
  return std::uniform_int_distribution<std::int64_t>(low, high)(engine_);
}

Values Random::bits(std::int64_t count, DType dtype) {
  Values values(count);
  const int unused = 64 - 8 * size_of(dtype);
  for (Bits& value : values) value = engine_() >> unused;
  return values;
}

Values Random::ordinary(std::int64_t count, DType dtype) {
  if (!is_float(dtype)) return bits(count, dtype);
  std::normal_distribution<double> normal;
  Values values(count);
  for (Bits& value : values) value = encode(normal(engine_), dtype);
  return values;
}

Values Random::spread(std::int64_t count, DType dtype, int lowest, int highest) {
  std::uniform_real_distribution<double> significand(1, 1.99);
  Values values(count);
  for (Bits& value : values) {
    const double size =
        std::ldexp(significand(engine_), static_cast<int>(integer(lowest, highest)));
    value = encode(one_in(2) ? size : -size, dtype);
  }
  return values;
}

}  // namespace gridstride::test
