// The vector loops of the CPU's sums. They are compiled for each instruction set; the traversals
// that call them are compiled once.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "exact/rounding.hpp"

namespace gridstride::detail::cpu {

/// The doubles in the widest vector that the loops use.
inline constexpr int max_double_lanes = 8;

/// The number of sums that advance together. More read longer stretches of a wide row; fewer take
/// less of the first-level cache.
inline constexpr int tile_size = 512;

/// Sum i lies within `error_margin * error[i]` of head[i] + tail[i], unless one of the three is not
/// finite. A sum of integers keeps its low 64 bits in `head`, and any others in `tail`.
struct Estimates {
  double* head;
  double* tail;
  double* error;

  Estimates operator+(std::int64_t offset) const {
    return {head + offset, tail + offset, error + offset};
  }

  __int128_t integer(int i) const {
    return __int128_t{std::bit_cast<std::int64_t>(tail[i])} << 64 |
           std::bit_cast<std::uint64_t>(head[i]);
  }

  void add_integer(int i, __int128_t amount) const {
    const __int128_t sum = integer(i) + amount;
    head[i] = std::bit_cast<double>(static_cast<std::uint64_t>(sum));
    tail[i] = std::bit_cast<double>(static_cast<std::uint64_t>(sum >> 64));
  }
};

/// A safety factor that covers the rounding errors made in computing `error` itself.
inline constexpr double error_margin = 1.0625;

/// How a loop adds, from the fastest to the most precise.
enum class Method {
  /// Adds into `head`, for terms narrower than float64. `error` records the largest magnitude of
  /// `head`, from which the caller derives a bound.
  plain,
  /// Also adds the rounding errors of `head` into `tail`. `error` records the largest magnitude of
  /// `tail`.
  compensated,
  /// Also adds the magnitudes of the rounding errors of `tail` into `error`. So `error` stays zero
  /// for as long as head + tail is exact. For integers it means that all 128 bits are kept.
  tracked,
};

/// Lines of contiguous factors. A line that is shorter than `max_double_lanes` is padded with
/// zeros.
struct TermLines {
  /// `a` and `b` have this many further pointers after the first `count`, for prefetching only.
  static constexpr int ahead = 8;

  const void* const* a;
  /// The second factors. In a sum without products, it repeats `a`.
  const void* const* b;
  int count;
  int length;
};

struct AddLoops {
  /// Adds all of line i to sum i.
  void (*along)(const TermLines&, Estimates);
  /// Adds term i of each line to sum i.
  void (*across)(const TermLines&, Estimates);
};

/// `Method::compensated` is only for float64, and `Method::plain` only for the other types. There
/// are no products of the types that only reductions read.
AddLoops find_add_loops(DType dtype, bool products, Method method);

/// The terms that `distill` takes at once. More leave fewer parts to add exactly; this many doubles
/// stay in the first-level cache.
inline constexpr int distilled_length = 1024;

/// Reduces up to `distilled_length` terms to a few doubles with exactly the same sum, unless a
/// product underflows. Each part holds about 40 bits of the terms' range. `b` is null in a sum
/// without products. Returns the number of `parts` used, or -1 if there are too few, or if a term
/// is huge or not finite.
int distill(DType dtype, const void* a, const void* b, int count, std::span<double> parts);

/// Multiplies sums by a finite factor. The new error bounds do not cover underflow, which the
/// caller must check for.
void multiply_estimates(Estimates sums, int count, double factor);

/// Rounds up to `tile_size` sums to a type narrower than float64. Lists in `undecided` the sums
/// whose two bounds round to different values, and returns their number. It reads whole vectors, so
/// `sums` must be padded.
int round_narrow(Estimates sums, int count, const Rounding& rounding, void* results,
                 int* undecided);

}  // namespace gridstride::detail::cpu
