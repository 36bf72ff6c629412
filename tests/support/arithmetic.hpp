// The reference for elementwise arithmetic.
#pragma once

#include <cmath>

#include "gridstride/elementwise.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {

enum class Operation : std::uint8_t { add, subtract, multiply, axpy };

template <class Number>
Number apply(Operation operation, Number a, Number b, Number alpha = 1) {
  if constexpr (std::is_floating_point_v<Number>) {
    if (operation == Operation::axpy) return std::fma(alpha, a, b);
  }
  return operation == Operation::add ? a + b : operation == Operation::subtract ? a - b : a * b;
}

inline Bits apply_floats(Operation operation, double a, double b, DType dtype, double alpha = 1) {
  if (dtype == DType::float64) return encode(apply(operation, a, b, alpha), dtype);
  const auto narrow = [](double value) { return static_cast<float>(value); };
  return encode(apply(operation, narrow(a), narrow(b), narrow(alpha)), dtype);
}

inline Values apply_each(Operation operation, const Values& a, const Values& b, DType dtype,
                         double alpha = 1) {
  Values result(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    result[i] = is_float(dtype) ? apply_floats(operation, decode(a[i], dtype), decode(b[i], dtype),
                                               dtype, alpha)
                                : wrapped(apply(operation, a[i], b[i]), dtype);
  }
  return result;
}

/// Calls the operator itself.
inline void run(Operation operation, const Operand& a, const Operand& b, const View& out,
                const Scalar& alpha = 1, Stream stream = {}) {
  switch (operation) {
    case Operation::add: return add(a, b, out, stream);
    case Operation::subtract: return subtract(a, b, out, stream);
    case Operation::multiply: return multiply(a, b, out, stream);
    case Operation::axpy: return axpy(alpha, *a.tensor(), *b.tensor(), out, stream);
  }
}

}  // namespace gridstride::test
