// The one order in which a resampling adds, on both back ends. It depends on the geometry alone.
//
// The axes are filtered one after another, in the order of `Resampling::order`, and every value in
// between is a `Real`. Along one axis a result is the sum of its taps, each added by `add_tap`.
//
//   An ordinary axis adds the taps in rising order, to zero.
//   A long axis cuts them into chunks of 512. In a chunk, tap t goes to partial sum t % 16, in
//   rising order, and `join_partial_sums` adds those. A `ChunkTree` adds the chunks.
//
// The last step is `finish`. It makes a zero sum +0, so the signs of zeros on the way do not
// matter: a back end may add zeros, or apply an identity matrix, wherever that is convenient.
#pragma once

#include <cmath>
#include <cstdint>

#include "gridstride/kit/config.hpp"

namespace gridstride::detail {

/// A tap of weight zero is left out, so that its NaN or infinity does not spread.
template <class Real>
GRIDSTRIDE_HOST_DEVICE Real add_tap(Real sum, Real weight, Real value) {
  return weight != 0 ? std::fma(weight, value, sum) : sum;
}

/// Turns a sum of -0 into +0. The caller then rounds the sum to the result's type.
template <class Real>
GRIDSTRIDE_HOST_DEVICE Real finish(Real sum) {
  return sum + Real{0};
}

// The results' bits depend on these three.

/// An axis is long if a result sums more than about this many times the curve's width.
inline constexpr std::int64_t long_ratio = 32;
inline constexpr int chunk_taps = 512;
inline constexpr int partial_sums = 16;

/// Adds the upper half to the lower half until one is left.
template <class Real>
GRIDSTRIDE_HOST_DEVICE Real join_partial_sums(Real (&sums)[partial_sums]) {
  GRIDSTRIDE_UNROLL
  for (int level = 1; level < kit::bit_width(partial_sums); ++level) {
    const int half = partial_sums >> level;
    GRIDSTRIDE_UNROLL
    for (int k = 0; k < partial_sums / 2; ++k) {
      if (k < half) sums[k] += sums[k + half];
    }
  }
  return sums[0];
}

/// Adds chunks 0 and 1, 2 and 3, and so on, then those sums in pairs, and so on. One without a
/// partner moves up as it is. So 2^k chunks that start at a multiple of 2^k can be summed on their
/// own.
template <class Real>
class ChunkTree {
 public:
  GRIDSTRIDE_HOST_DEVICE void add(Real sum) {
    for (std::int64_t carries = count_++; carries % 2 == 1; carries /= 2) sum += pending_[--depth_];
    pending_[depth_++] = sum;
  }

  GRIDSTRIDE_HOST_DEVICE Real total() const {
    Real sum = 0;
    for (int level = depth_ - 1; level >= 0; --level) sum += pending_[level];
    return sum;
  }

 private:
  /// Sums of whole subtrees, the largest first. There is room for 2^49 taps.
  Real pending_[40];
  std::int64_t count_ = 0;
  int depth_ = 0;
};

}  // namespace gridstride::detail
