// Pooling by naive loops that share no code with the library.
#pragma once

#include <string>
#include <vector>

#include "gridstride/pool.hpp"
#include "support/array.hpp"

namespace gridstride::test {

/// One pooling, without its tensors. Fractional windows hold no view: their samples are here.
struct PoolCase {
  Dims shape;
  Windows windows;
  DType dtype = DType::float32;
  bool is_mean = false;
  /// In row-major order. If there are none, the windows' seed is used.
  Values samples = {};
  DType sample_type = DType::float32;

  int rank() const;
  bool is_batched() const { return shape.size() == rank() + 2; }
  Dims sample_shape() const { return {is_batched() ? shape[0] : 1, channels(), rank()}; }
  std::int64_t channels() const { return shape[is_batched() ? 1 : 0]; }
  /// A size below 1 means that no window fits.
  Dims output_shape() const;
};

std::string to_string(const PoolCase& pooling);

/// A sum in long double, and the sum of its terms' magnitudes. Integers wrap in `whole`.
struct Estimate {
  long double value = 0;
  long double magnitude = 0;
  Bits whole = 0;
};
using Estimates = std::vector<Estimate>;

/// Within a few roundings in float32 (float64 for float64), and one to `dtype`. Integers are equal.
testing::AssertionResult close_to(const Values& actual, const Estimates& expected, DType dtype);

struct Maxima {
  Values values;
  Values indices;
  /// For each output, the row-major number of its winner in the whole input, or -1 for no tap.
  std::vector<std::int64_t> sources;
};

Maxima naive_max(const PoolCase& pooling, const Values& input);
Estimates naive_max_gradient(const PoolCase& pooling, const Maxima& maxima, const Values& gradient);
Estimates naive_mean(const PoolCase& pooling, const Values& input);
Estimates naive_mean_gradient(const PoolCase& pooling, const Values& gradient);

}  // namespace gridstride::test
