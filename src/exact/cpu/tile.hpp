// A tile of sums with error bounds: adding to it, and rounding what its bounds settle.
#pragma once

#include <optional>
#include <span>

#include "exact/cpu/lines.hpp"

namespace gridstride::detail::cpu {

/// The factor of a scatter's terms, which it adds to the old values of its outputs.
struct Alpha {
  double real;
  std::uint64_t integer;
};

/// What all the sums of a call share.
struct Summation {
  Factors factors;
  Rounding rounding;
  std::byte* out;
  /// Only in a scatter.
  std::optional<Alpha> alpha;
  /// Whether to distrust every estimate.
  bool force_exact;

  double real_alpha() const { return alpha ? alpha->real : 1; }
};

/// Adds other sums of terms of type `dtype`, one to each.
void merge(DType dtype, Estimates sums, Estimates other, int count);

/// Use it in the default float environment.
class Tile {
 public:
  /// So many sums of nothing, up to `tile_size`.
  Tile(const Summation& summation, int count);

  Estimates sums() { return {head_, tail_, error_}; }

  /// Adds the terms of each output, with the vectors along the terms or else across the outputs.
  void add(const Sequence& outputs, const Sequence& terms, Method method, bool along);

  /// Keeps only the first sums.
  void shrink(int count) { count_ = count; }

  /// Writes the results to `values`, which in a scatter must hold the old ones. Returns the
  /// positions of the sums that stay open; a scatter keeps their old values. It uses the sums up.
  std::span<const int> decide(void* values);

 private:
  void add_segment(const Sequence& outputs, const Sequence& terms, Method method, bool along);
  void add_old_values(const void* values);
  void allow_for_underflow();
  void decide_integers(void* values) const;

  const Summation& summation_;
  int count_;
  alignas(64) double head_[tile_size + max_double_lanes];
  double tail_[tile_size + max_double_lanes];
  double error_[tile_size + max_double_lanes];
  int undecided_[tile_size + 1];
};

}  // namespace gridstride::detail::cpu
