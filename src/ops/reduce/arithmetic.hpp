// What the words of a public partial sum mean.
#pragma once

#include "exact/fixed_sum.hpp"
#include "gridstride/partial_sum.hpp"
#include "runtime/faults.hpp"

namespace gridstride::detail {

/// No word of a fresh one passes 2^32 in size, but for `count`. `Partial{}` is the sum of nothing.
struct Partial {
  /// The true sum lies between them.
  ExactSum bounds[2];
  std::int64_t count;
  /// Unless it is 0, nothing is known.
  std::int64_t unknown;

  static constexpr int unknown_word = partial_sum_words - 1;
  /// The limb of weight 1. A wrapped sum of integers takes it and the next.
  static constexpr int units = -ExactSum::lowest_exponent / ExactSum::limb_bits;

  GRIDSTRIDE_HOST_DEVICE void set_integer(std::uint64_t value) {
    for (int side = 0; side < 2; ++side) set_integer(side, value);
  }

  GRIDSTRIDE_HOST_DEVICE void set_integer(int side, std::uint64_t value) {
    bounds[side].words[units] = static_cast<std::int64_t>(value & ExactSum::limb_mask);
    bounds[side].words[units + 1] = static_cast<std::int64_t>(value >> ExactSum::limb_bits);
  }

  /// The result that one bound stands for. It uses the bound up.
  GRIDSTRIDE_HOST_DEVICE std::uint64_t take_rounded(int side, DType dtype, Statistic statistic) {
    ExactSum& bound = bounds[side];
    if (dtype != DType::int64) return bound.take_rounded({dtype, statistic, count});
    return static_cast<std::uint64_t>(bound.words[units]) +
           (static_cast<std::uint64_t>(bound.words[units + 1]) << ExactSum::limb_bits);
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

  /// Acts on what the two bounds round to. Returns false for bad data.
  GRIDSTRIDE_HOST_DEVICE bool decide(std::uint64_t low, std::uint64_t high) const {
    const bool is_decided = partial->unknown == 0 && low == high;
    if (is_decided) Rounding{dtype}.store(out, 0, low);
    if (undecided != nullptr) *undecided = is_decided ? 0 : 1;
    return is_decided || undecided != nullptr;
  }

  /// For `undecided_partial`: the bits that the bounds round to, with their type as the value.
  GRIDSTRIDE_HOST_DEVICE BadData fault(std::uint64_t low, std::uint64_t high) const {
    return {partial->unknown != 0 ? -1 : static_cast<int>(dtype), static_cast<std::int64_t>(low),
            static_cast<std::int64_t>(high)};
  }
};

extern const FaultKind undecided_partial;

}  // namespace gridstride::detail
