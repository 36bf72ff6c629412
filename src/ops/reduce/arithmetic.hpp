// The layout of a public partial sum, and how it is rounded, for both back ends.
#pragma once

#include "exact/accumulators.hpp"
#include "gridstride/partial_sum.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// A lower and an upper bound on a sum, and its number of terms. Partial sums merge by adding their
/// words. In a new one, every word but `count` is at most 2^32 in magnitude. `Partial{}` is the
/// empty sum.
struct Partial {
  /// The true sum lies between them.
  WidestSum bounds[2];
  std::int64_t count;
  /// If this is not 0, the bounds are not valid.
  std::int64_t unknown;

  static constexpr int unknown_word = partial_sum_words - 1;
  /// The limb of weight 1. A sum of integers, modulo 2^64, is stored in this limb and the next.
  static constexpr int units = -WidestSum::lowest_exponent / WidestSum::limb_bits;

  GRIDSTRIDE_HOST_DEVICE void set_integer(std::uint64_t value) {
    for (int side = 0; side < 2; ++side) set_integer(side, value);
  }

  GRIDSTRIDE_HOST_DEVICE void set_integer(int side, std::uint64_t value) {
    bounds[side].words[units] = static_cast<std::int64_t>(value & WidestSum::limb_mask);
    bounds[side].words[units + 1] = static_cast<std::int64_t>(value >> WidestSum::limb_bits);
  }

  /// Rounds the lower bound (side 0) or the upper. It overwrites that bound.
  GRIDSTRIDE_HOST_DEVICE std::uint64_t take_rounded(int side, DType dtype, Statistic statistic) {
    WidestSum& bound = bounds[side];
    if (dtype != DType::int64) return Rounding{dtype, statistic, count}.apply(bound.take_leading());
    return static_cast<std::uint64_t>(bound.words[units]) +
           (static_cast<std::uint64_t>(bound.words[units + 1]) << WidestSum::limb_bits);
  }
};

static_assert(sizeof(Partial) == partial_sum_words * sizeof(std::int64_t));

/// A checked `round_sum`, or `try_round_sum` where `undecided` is not null.
struct PartialRounding {
  const Partial* partial;
  Statistic statistic;
  DType dtype;
  void* out;
  std::int32_t* undecided;

  /// Takes the two rounded bounds, stores the result if they agree, and sets the `undecided` flag
  /// if there is one. Returns false if the caller must report a fault.
  GRIDSTRIDE_HOST_DEVICE bool decide(std::uint64_t low, std::uint64_t high) const {
    const bool is_decided = partial->unknown == 0 && low == high;
    if (is_decided) Rounding{dtype}.store(out, 0, low);
    if (undecided != nullptr) *undecided = is_decided ? 0 : 1;
    return is_decided || undecided != nullptr;
  }

  /// The data of an `undecided_partial` fault: the result type (-1 if the bounds are not valid),
  /// and the bits of the two rounded bounds.
  GRIDSTRIDE_HOST_DEVICE BadData fault(std::uint64_t low, std::uint64_t high) const {
    return {partial->unknown != 0 ? -1 : static_cast<int>(dtype), static_cast<std::int64_t>(low),
            static_cast<std::int64_t>(high)};
  }
};

extern const FaultKind undecided_partial;

}  // namespace gridstride::detail
