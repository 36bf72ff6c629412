#include "support/exact.hpp"

#include <mpfr.h>

#include <algorithm>

namespace gridstride::test {
namespace {

class Number {
 public:
  explicit Number(int bits) {
    mpfr_init2(value_, bits);
    mpfr_set_zero(value_, 1);
  }
  ~Number() { mpfr_clear(value_); }
  Number(const Number&) = delete;
  Number& operator=(const Number&) = delete;
  mpfr_ptr get() { return value_; }

 private:
  mpfr_t value_;
};

Bits rounded(mpfr_ptr total, DType dtype) {
  if (mpfr_regular_p(total) == 0) return encode(mpfr_get_d(total, MPFR_RNDN), dtype);
  const Range range = range_of(dtype);
  const long unit = std::max<long>(mpfr_get_exp(total) - range.precision, range.lowest);
  Number units(static_cast<int>(mpfr_get_prec(total)));
  mpfr_mul_2si(units.get(), total, -unit, MPFR_RNDN);
  mpfr_rint(units.get(), units.get(), MPFR_RNDN);
  mpfr_mul_2si(units.get(), units.get(), unit, MPFR_RNDN);
  return encode(mpfr_get_d(units.get(), MPFR_RNDN), dtype);
}

}  // namespace

std::array<Bits, 4> exact_sums(const Values& a, const Values* b, DType dtype) {
  const Range range = range_of(dtype);
  Number total(2 * (range.highest + 1 - range.lowest) + 64);
  Number term(106);
  for (std::size_t i = 0; i < a.size(); ++i) {
    mpfr_set_d(term.get(), decode(a[i], dtype), MPFR_RNDN);
    if (b != nullptr) mpfr_mul_d(term.get(), term.get(), decode((*b)[i], dtype), MPFR_RNDN);
    mpfr_add(total.get(), total.get(), term.get(), MPFR_RNDN);
  }
  std::array<Bits, 4> results{};
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = rounded(total.get(), float_types[i]);
  return results;
}

}  // namespace gridstride::test
