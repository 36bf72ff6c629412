#include "support/exact.hpp"

#include <algorithm>
#include <utility>

#include "support/array.hpp"

namespace gridstride::test {
namespace {

/// Holds a product of two float64 values, and is far more than a result keeps.
constexpr int work_bits = 127;

/// Uses `value` up.
Bits rounded(mpfr_ptr value, DType dtype) {
  if (mpfr_regular_p(value) != 0) {
    const Range range = range_of(dtype);
    const long unit = std::max<long>(mpfr_get_exp(value) - range.precision, range.lowest);
    mpfr_mul_2si(value, value, -unit, MPFR_RNDN);
    mpfr_rint(value, value, MPFR_RNDN);
    mpfr_mul_2si(value, value, unit, MPFR_RNDN);
  }
  return encode(mpfr_get_d(value, MPFR_RNDN), dtype);
}

}  // namespace

Exact::Exact(DType dtype) : dtype_(dtype) {
  const Range range = range_of(dtype == DType::float64 ? dtype : DType::float32);
  mpfr_init2(total_, 2 * (range.highest + 1 - range.lowest) + 64);
  mpfr_init2(work_, work_bits);
  clear();
}

Exact::~Exact() {
  mpfr_clear(total_);
  mpfr_clear(work_);
}

void Exact::clear() {
  mpfr_set_zero(total_, 1);
  count_ = wrapped_ = 0;
}

void Exact::add(Bits a) {
  if (is_float(dtype_)) return add_scaled(a, 1);
  wrapped_ += signed_value(a, dtype_);
  ++count_;
  mpfr_add_si(total_, total_, signed_value(a, dtype_), MPFR_RNDN);  // for a mean
}

void Exact::add(Bits a, Bits b) {
  if (is_float(dtype_)) return add_scaled(a, decode(b, dtype_));
  wrapped_ += static_cast<Bits>(signed_value(a, dtype_)) * signed_value(b, dtype_);
}

void Exact::add_scaled(Bits a, double factor) {
  ++count_;
  if (dtype_ != DType::float64 || factor == 1) {  // the product is a double
    mpfr_add_d(total_, total_, decode(a, dtype_) * factor, MPFR_RNDN);
    return;
  }
  mpfr_set_d(work_, decode(a, dtype_), MPFR_RNDN);
  mpfr_mul_d(work_, work_, factor, MPFR_RNDN);
  mpfr_add(total_, total_, work_, MPFR_RNDN);
}

Bits Exact::result(DType type, Statistic statistic) {
  if (!is_float(type)) return wrapped(wrapped_, type);
  // Cut off, and then set one more bit if anything was lost: that rounds as the true value does.
  mpfr_set_prec(work_, work_bits - 1);
  const int lost = statistic == Statistic::sum    ? mpfr_set(work_, total_, MPFR_RNDZ)
                   : statistic == Statistic::mean ? mpfr_div_ui(work_, total_, count_, MPFR_RNDZ)
                                                  : mpfr_sqrt(work_, total_, MPFR_RNDZ);
  mpfr_prec_round(work_, work_bits, MPFR_RNDZ);
  if (lost < 0) mpfr_nextabove(work_);
  if (lost > 0) mpfr_nextbelow(work_);
  return rounded(work_, type);
}

std::array<Bits, 4> exact_sums(const Values& a, const Values* b, DType dtype) {
  Exact total(dtype);
  for (std::size_t i = 0; i < a.size(); ++i)
    b != nullptr ? total.add(a[i], (*b)[i]) : total.add(a[i]);
  std::array<Bits, 4> results{};
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = total.result(float_types[i]);
  return results;
}

TermPlaces::TermPlaces(const Dims& shape, const Dims& axes) {
  const Dims strides = dense(shape).strides;
  Dims out_strides;
  Dims term_shape;
  Dims term_strides;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool summed =
        std::ranges::count(axes, axis) + std::ranges::count(axes, axis - shape.size()) > 0;
    (summed ? term_shape : out_shape).push_back(shape[axis]);
    (summed ? term_strides : out_strides).push_back(strides[axis]);
  }
  firsts = offsets_of(out_shape, out_strides);
  steps = offsets_of(term_shape, term_strides);
}

Values exact_along(const Values& a, const Values* b, const Dims& shape, const Dims& axes,
                   DType dtype, Statistic statistic, DType result) {
  const TermPlaces places(shape, axes);
  Exact total(dtype);
  Values results;
  for (const std::int64_t first : places.firsts) {
    total.clear();
    for (const std::int64_t step : places.steps)
      b != nullptr ? total.add(a[first + step], (*b)[first + step]) : total.add(a[first + step]);
    results.push_back(total.result(result, statistic));
  }
  return results;
}

std::vector<std::int64_t> destinations_of(const Values& index, const Dims& index_shape, int axis,
                                          const Dims& shape) {
  Dims strides = dense(shape).strides;
  const std::int64_t step = std::exchange(strides[axis], 0);
  std::vector<std::int64_t> destinations = offsets_of(index_shape, strides);
  for (std::size_t i = 0; i < index.size(); ++i)
    destinations[i] += static_cast<std::int64_t>(index[i]) * step;
  return destinations;
}

Values exact_scatter(const Values& input, const std::vector<std::int64_t>& destinations,
                     const Values& terms, const Scalar& alpha, DType dtype) {
  std::vector<Values> received(input.size());
  for (std::size_t i = 0; i < terms.size(); ++i) received.at(destinations[i]).push_back(terms[i]);
  const double factor = std::visit(
      [&](auto value) {
        return dtype == DType::float64 ? static_cast<double>(value) : static_cast<float>(value);
      },
      alpha.value());
  const Bits whole = is_float(dtype) ? 0 : std::get<std::int64_t>(alpha.value());
  Exact total(dtype);
  Values results = input;
  for (std::size_t i = 0; i < input.size(); ++i) {
    if (received[i].empty()) continue;
    total.clear();
    total.add(input[i]);
    for (const Bits term : received[i])
      is_float(dtype) ? total.add_scaled(term, factor) : total.add(term, whole);
    results[i] = total.result(dtype);
  }
  return results;
}

}  // namespace gridstride::test
