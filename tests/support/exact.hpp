// The reference for exact sums: MPFR, with enough bits to lose nothing.
#pragma once

#include <mpfr.h>

#include "gridstride/dims.hpp"
#include "gridstride/partial_sum.hpp"
#include "gridstride/scalar.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {

/// A sum of elements of one type, or of their products with values of its arithmetic type.
class Exact {
 public:
  explicit Exact(DType dtype);
  ~Exact();
  Exact(const Exact&) = delete;
  Exact& operator=(const Exact&) = delete;

  void clear();
  void add(Bits a);
  void add(Bits a, Bits b);
  /// For floats.
  void add_scaled(Bits a, double factor);

  /// Rounded once. Integers wrap.
  Bits result(DType type, Statistic statistic = Statistic::sum);

 private:
  DType dtype_;
  std::uint64_t count_ = 0;
  std::uint64_t wrapped_ = 0;
  mpfr_t total_;
  mpfr_t work_;
};

/// The sum of a[i] * b[i], or of a[i] where `b` is null, rounded once to each of `float_types`.
std::array<Bits, 4> exact_sums(const Values& a, const Values* b, DType dtype);

/// Where the terms of sums along axes are, among a tensor's elements in row-major order: each is
/// the sum of one of `firsts` and one of `steps`.
struct TermPlaces {
  TermPlaces(const Dims& shape, const Dims& axes);

  Dims out_shape;
  std::vector<std::int64_t> firsts;
  std::vector<std::int64_t> steps;
};

/// A statistic of such terms along `axes`. A norm's `b` is `a`.
Values exact_along(const Values& a, const Values* b, const Dims& shape, const Dims& axes,
                   DType dtype, Statistic statistic, DType result);

/// For each element of `index`, its destination in a tensor of `shape`, in row-major order.
std::vector<std::int64_t> destinations_of(const Values& index, const Dims& index_shape, int axis,
                                          const Dims& shape);

/// `input` plus `alpha` times each term at its destination.
Values exact_scatter(const Values& input, const std::vector<std::int64_t>& destinations,
                     const Values& terms, const Scalar& alpha, DType dtype);

}  // namespace gridstride::test
