#include "exact/cpu/tile.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "exact/accumulators.hpp"
#include "exact/integers.hpp"
#include "runtime/float_environment.hpp"

namespace gridstride::detail::cpu {
namespace {

/// The terms that share one error bound. More cost less to merge; fewer give tighter bounds.
constexpr std::int64_t segment_size = 32768;

/// Added to an error bound after an underflow. It exceeds what any number of products can lose that
/// way, and is not itself a subnormal, which would be slow.
constexpr double min_normal = std::numeric_limits<double>::min();

/// Rounds one sum to float64, and returns whether its bounds decide the result. A mean or a root is
/// computed as a first guess and a correction, which become the new head and tail.
bool round_wide(double head, double tail, double error, const Rounding& rounding, double& result) {
  if (rounding.statistic != Statistic::sum) {
    const TwoSum sum(head, tail);
    if (sum.sum != 0 && std::abs(sum.sum) < 0x1p-800) return false;  // remainders would underflow
    const bool root = rounding.statistic == Statistic::norm;
    const auto count = static_cast<double>(rounding.count);
    if (count >= 0x1p53) return false;
    head = root ? std::sqrt(sum.sum) : sum.sum / count;
    const TwoSum remainder(std::fma(-head, root ? head : count, sum.sum), sum.error);
    const double slope = root ? std::max(2 * head, min_normal) : count;
    tail = remainder.sum / slope;
    error += std::abs(remainder.error) + std::abs(std::fma(-tail, slope, remainder.sum));
    if (error != 0) error = 2 * error / slope + min_normal;
    if (root) error += head * 0x1p-100;  // covers the root's second-order term
  }
  const double radius = error == 0 ? 0 : error * error_margin + std::abs(tail) * 0x1p-50;
  result = head + (tail - radius);
  return result == head + (tail + radius) && std::isfinite(result);
}

}  // namespace

void merge(DType dtype, Estimates sums, Estimates other, int count) {
  if (!is_float(dtype)) {
    for (int i = 0; i < count; ++i) sums.add_integer(i, other.integer(i));
    return;
  }
  for (int i = 0; i < count; ++i) {
    const TwoSum heads(sums.head[i], other.head[i]);
    const TwoSum tails(sums.tail[i], other.tail[i]);
    const TwoSum rest(tails.sum, heads.error);
    sums.head[i] = heads.sum;
    sums.tail[i] = rest.sum;
    sums.error[i] += other.error[i] + std::abs(tails.error) + std::abs(rest.error);
  }
}

int round_estimates(Estimates sums, int count, const Rounding& rounding, void* results,
                    int* undecided) {
  if (rounding.dtype != DType::float64)
    return round_narrow(sums, count, rounding, results, undecided);
  int listed = 0;
  for (int i = 0; i < count; ++i) {
    double& result = static_cast<double*>(results)[i];
    if (!round_wide(sums.head[i], sums.tail[i], sums.error[i], rounding, result))
      undecided[listed++] = i;
  }
  return listed;
}

Tile::Tile(const Summation& summation, int count) : summation_(summation), count_(count) {
  for (double* part : {head_, tail_, error_}) std::fill_n(part, count + max_double_lanes, 0);
}

void Tile::add(const Sequence& outputs, const Sequence& terms, Method method, bool along) {
  add_segment(outputs, terms.part(0, segment_size), method, along);
  for (std::int64_t done = segment_size; done < terms.count; done += segment_size) {
    Tile next(summation_, count_);
    next.add_segment(outputs, terms.part(done, segment_size), method, along);
    merge(summation_.factors.dtype, sums(), next.sums(), count_);
  }
}

void Tile::add_segment(const Sequence& outputs, const Sequence& terms, Method method, bool along) {
  const Factors& factors = summation_.factors;
  const AddLoops loops = find_add_loops(factors.dtype, factors.products, method);
  FloatFlags::clear();
  for_each_block(factors, along ? terms : outputs, along ? outputs : terms,
                 [&](const TermLines& lines, std::int64_t inner, std::int64_t outer) {
                   along ? loops.along(lines, sums() + outer) : loops.across(lines, sums() + inner);
                 });
  const bool rounded = FloatFlags::inexact();
  const bool underflowed = FloatFlags::underflow();
  if (method != Method::tracked) {
    // Convert the recorded peaks into error bounds. An addition loses at most 2^-53 of its result.
    // `plain` rounds once for each term, and `compensated` at most 8 times, counting the additions
    // across lanes. Often the inexact flag shows that nothing was rounded at all. The bound is then
    // zero, which decides ties and sums that cancel.
    const double roundings = static_cast<double>(terms.count) * (method == Method::plain ? 1 : 8);
    const double share = rounded ? roundings * 0x1p-53 : 0;
    for (int i = 0; i < count_; ++i) error_[i] *= share;
  }
  if (underflowed) allow_for_underflow();
}

void Tile::allow_for_underflow() {
  for (int i = 0; i < count_; ++i) error_[i] += min_normal;
}

void Tile::apply_scale() {
  FloatFlags::clear();
  multiply_estimates(sums(), count_, summation_.scale.real);
  if (FloatFlags::underflow()) allow_for_underflow();
}

void Tile::add_initial_values(const void* values) {
  const DType dtype = summation_.factors.dtype;
  double padded[max_double_lanes] = {};
  if (count_ < max_double_lanes) values = std::memcpy(padded, values, count_ * size_of(dtype));
  std::array<const void*, 1 + TermLines::ahead> starts;
  starts.fill(values);
  find_add_loops(dtype, false, Method::tracked)
      .across({starts.data(), starts.data(), 1, count_}, sums());
}

void Tile::decide_integers(void* values) {
  const Rounding& rounding = summation_.rounding;
  if (rounding.statistic == Statistic::mean) {
    const bool is_narrow = size_of(summation_.factors.dtype) <= 2;
    for (int i = 0; i < count_; ++i) {
      const __int128_t sum = is_narrow ? std::bit_cast<std::int64_t>(head_[i]) : sums().integer(i);
      rounding.store(values, i, round_mean(sum, rounding));
    }
    return;
  }
  const auto decide_as = [&](auto* results) {
    for (int i = 0; i < count_; ++i) {
      const auto sum = summation_.scale.integer * std::bit_cast<std::uint64_t>(head_[i]);
      results[i] = summation_.has_initial_values ? results[i] + sum : sum;
    }
  };
  if (rounding.dtype == DType::int32) return decide_as(static_cast<std::uint32_t*>(values));
  decide_as(static_cast<std::uint64_t*>(values));
}

std::span<const int> Tile::decide(void* values) {
  const Rounding& rounding = summation_.rounding;
  if (!is_float(summation_.factors.dtype)) {
    decide_integers(values);
    return {};
  }
  const int size = size_of(rounding.dtype);
  alignas(64) std::byte initial[tile_size * sizeof(double)];
  if (summation_.scale.real != 1) apply_scale();
  if (summation_.has_initial_values)
    add_initial_values(std::memcpy(initial, values, count_ * size));

  int listed = 0;
  if (summation_.force_exact) {
    for (; listed < count_; ++listed) undecided_[listed] = listed;
  } else {
    listed = round_estimates(sums(), count_, rounding, values, undecided_);
  }

  // Narrow terms cannot overflow a double, so a head that is not finite is the answer.
  const bool trusts_head = summation_.factors.dtype != DType::float64 && !summation_.force_exact;
  std::size_t kept = 0;
  for (const int i : std::span(undecided_, listed)) {
    if (trusts_head && !std::isfinite(head_[i])) {
      rounding.store(values, i, round_special(head_[i], rounding));
      continue;
    }
    if (summation_.has_initial_values)
      std::memcpy(static_cast<std::byte*>(values) + i * size, initial + i * size, size);
    undecided_[kept++] = i;
  }
  return {undecided_, kept};
}

}  // namespace gridstride::detail::cpu
