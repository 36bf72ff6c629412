// A tile of sums with error bounds: adding terms to it, and rounding the sums that its bounds
// decide.
#pragma once

#include <span>

#include "exact/cpu/lines.hpp"

namespace gridstride::detail::cpu {

/// A factor that multiplies every term of a sum. Float sums use `real`, and integer sums `integer`.
struct Scale {
  double real = 1;
  std::uint64_t integer = 1;
};

/// What all the sums of one call share. Each result is
///
///   round(initial value + scale * (the sum of its terms))
///
/// with no rounding before that one. Only a plain sum of elements, with a result of their own type,
/// may have a scale or an initial value.
struct Summation {
  Factors factors;
  Rounding rounding;
  std::byte* out;
  /// Whether the exact pass must compute every result, even those that an estimate could decide.
  bool force_exact;
  Scale scale = {};
  /// Whether `out` holds an initial value for each sum. If not, the sums start from zero.
  bool has_initial_values = false;
};

/// Adds `other[i]` to `sums[i]`, for `count` sums of terms of type `dtype`.
void merge(DType dtype, Estimates sums, Estimates other, int count);

/// As `round_narrow`, for results of any float type.
int round_estimates(Estimates sums, int count, const Rounding& rounding, void* results,
                    int* undecided);

/// The bits of the result for a sum that is a NaN or an infinity.
inline std::uint64_t round_special(double sum, const Rounding& rounding) {
  const Term<53> special = term_of(sum);
  return round_term({0, 0, special.negative, special.kind}, rounding.format());
}

/// The estimates of up to `tile_size` sums. Use it only in the default float environment.
class Tile {
 public:
  /// Starts `count` sums at zero.
  Tile(const Summation& summation, int count);

  Estimates sums() { return {head_, tail_, error_}; }

  /// Adds the terms of each output, with the vectors along the terms or else across the outputs.
  void add(const Sequence& outputs, const Sequence& terms, Method method, bool along);

  /// Keeps only the first `count` sums.
  void shrink(int count) { count_ = count; }

  /// Writes the results to `values`, which must hold the initial values if there are any. Returns
  /// the positions of the undecided sums, whose initial values stay in place. It destroys the
  /// estimates.
  std::span<const int> decide(void* values);

 private:
  void add_segment(const Sequence& outputs, const Sequence& terms, Method method, bool along);
  void apply_scale();
  void add_initial_values(const void* values);
  void allow_for_underflow();
  void decide_integers(void* values);

  const Summation& summation_;
  int count_;
  alignas(64) double head_[tile_size + max_double_lanes];
  double tail_[tile_size + max_double_lanes];
  double error_[tile_size + max_double_lanes];
  int undecided_[tile_size + 1];
};

}  // namespace gridstride::detail::cpu
