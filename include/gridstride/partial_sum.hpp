// Exact sums of data that is in several places.
//
// A partial sum is a sum that has not been rounded yet, stored as a dense int64 vector of
// `partial_sum_words` elements, on any device. Up to 2^28 of them merge by plain integer addition,
// element by element and in any order, so MPI, NCCL and Gloo can reduce them. The rounded result
// has the bits that the operator of reduce.hpp gives for all the data at once.
//
// A partial sum is exact, or holds only a lower and an upper bound, which are faster to compute.
// The bounds decide the result if both round to the same value. So for speed, first call
// `bound_sum`, merge, and call `try_round_sum`. If the result is still undecided, call
// `partial_sum`, merge, and call `round_sum`.
//
// Partial sums are for exchange within one version of the library. Do not store them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// The number of int64 elements in a partial sum.
inline constexpr int partial_sum_words = 280;

/// A partial sum on the host, which converts to a view. It starts as the empty sum, and `+=` merges
/// another into it.
struct PartialSum : std::array<std::int64_t, partial_sum_words> {
  PartialSum() : array{} {}

  PartialSum& operator+=(const PartialSum& other) {
    for (int i = 0; i < partial_sum_words; ++i) (*this)[i] += other[i];
    return *this;
  }
};

/// The terms to add: `{x}` for the elements of `x`, or `{a, b}` for the products of two tensors of
/// one shape and type. A norm's terms are `{x, x}`.
struct Terms {
  ConstView a;
  std::optional<ConstView> b = std::nullopt;
};

/// What is done to a sum before it is rounded: nothing, a division by the number of terms, or a
/// square root.
enum class Statistic : std::uint8_t { sum, mean, norm };

/// Writes the exact sum of the terms to `partial`.
void partial_sum(const Terms& terms, const View& partial, Stream stream = {});

/// Writes bounds on the sum to `partial`, close enough to decide most results of type `result`.
void bound_sum(const Terms& terms, DType result, const View& partial, Stream stream = {});

/// Rounds an exact partial sum into the one element of `out`, which has a float type for float
/// terms and is int64 for integers. Bounds that leave the result undecided are bad data.
void round_sum(const ConstView& partial, Statistic statistic, const View& out, Stream stream = {});

/// Like `round_sum`, for a partial sum that may hold only bounds. `undecided` has one int32
/// element. If the bounds decide the result, this writes `out` and sets `undecided` to 0. Otherwise
/// it sets `undecided` to 1, and leaves `out` as it is.
void try_round_sum(const ConstView& partial, Statistic statistic, const View& out,
                   const View& undecided, Stream stream = {});

/// The second pass, for a caller who must not wait for the GPU to read `undecided`. If `undecided`
/// is 1, this is `partial_sum`. If it is 0, this reads no term and writes bounds that decide
/// nothing, so that a second `try_round_sum` keeps the first one's result.
void refine_sum(const Terms& terms, const ConstView& undecided, const View& partial,
                Stream stream = {});

}  // namespace gridstride
