// The terms of one sum, of the kinds that trouble a fast pass.
#pragma once

#include "gridstride/partial_sum.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {

enum class Data : std::uint8_t {
  ordinary,
  /// All but a few cancel, over the whole range of exponents.
  cancelling,
  /// Ordinary, with a sum of about zero, as in a softmax's gradient.
  balanced,
  /// The result in the terms' own type is on a tie, or as near to one as can be.
  ties,
  /// Ordinary, but for a few infinities, NaNs and huge values.
  special,
};

inline constexpr std::array all_data{Data::ordinary, Data::cancelling, Data::balanced, Data::ties,
                                     Data::special};

std::string to_string(Data data);

/// Integers are always any bits.
Values make_terms(Data data, std::int64_t count, DType dtype, Random& random,
                  Statistic statistic = Statistic::sum);

/// Second factors, with which the terms of `make_terms` that cancel still do.
Values make_factors(Data data, std::int64_t count, DType dtype, Random& random);

}  // namespace gridstride::test
