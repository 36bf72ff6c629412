// Elements of any type as their bits, with naive conversions that share no code with the library.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "gridstride/dtype.hpp"

namespace gridstride::test {

using Bits = std::uint64_t;
using Values = std::vector<Bits>;

inline constexpr std::array float_types{DType::float16, DType::bfloat16, DType::float32,
                                        DType::float64};
inline constexpr std::array all_types{DType::float16, DType::bfloat16, DType::float32,
                                      DType::float64, DType::int32,    DType::int64};

/// Of a float type: the bits of its significand, and the exponents of its extreme powers of two.
struct Range {
  int precision;
  int lowest;
  int highest;
};
Range range_of(DType dtype);

double decode(Bits bits, DType dtype);
/// Rounds a float to nearest, ties to even. For an integer type the value must be whole.
Bits encode(double value, DType dtype);
Values encode(const std::vector<double>& values, DType dtype);

/// For the integer types.
inline std::int64_t signed_value(Bits bits, DType dtype) {
  return dtype == DType::int32 ? static_cast<std::int32_t>(bits) : static_cast<std::int64_t>(bits);
}
inline Bits wrapped(Bits bits, DType dtype) {
  return dtype == DType::int32 ? static_cast<std::uint32_t>(bits) : bits;
}

/// Equal bits, except that all NaNs are equal.
testing::AssertionResult same_values(const Values& actual, const Values& expected, DType dtype);

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  std::int64_t integer(std::int64_t low, std::int64_t high);
  bool one_in(int chances) { return integer(1, chances) == 1; }
  /// A size of up to 2^most_bits, whose number of bits is uniform.
  std::int64_t any_size(int most_bits) {
    return integer(1, std::int64_t{1} << integer(0, most_bits));
  }
  template <class List>
  auto pick(const List& list) {
    return list[integer(0, static_cast<std::int64_t>(list.size()) - 1)];
  }
  std::mt19937_64& engine() { return engine_; }

  /// Any bit patterns, so NaNs and subnormals too.
  Values bits(std::int64_t count, DType dtype);
  /// Normally distributed floats, or any integers.
  Values ordinary(std::int64_t count, DType dtype);
  /// Finite floats with exponents from `lowest` to `highest`.
  Values spread(std::int64_t count, DType dtype, int lowest, int highest);

 private:
  std::mt19937_64 engine_;
};

}  // namespace gridstride::test
