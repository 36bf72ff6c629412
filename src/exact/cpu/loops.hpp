// The vector loops of the CPU's sums. They are compiled for each instruction set; the traversals
// that call them are compiled once.
#pragma once

#include <cstdint>
#include <span>

#include "exact/rounding.hpp"

namespace gridstride::detail::cpu {

/// The doubles in the widest vector that the loops use.
inline constexpr int max_double_lanes = 8;

/// The sums that are worked on together. More read longer stretches of a wide row; fewer leave more
/// of the first-level cache.
inline constexpr int tile_size = 512;

/// Sum i lies within `error_margin * error[i]` of head[i] + tail[i], unless one of the three is not
/// finite. A sum of integers keeps its 64 bits in `head`.
struct Estimates {
  double* head;
  double* tail;
  double* error;

  Estimates operator+(std::int64_t offset) const {
    return {head + offset, tail + offset, error + offset};
  }
};

/// It covers the roundings in the errors' own arithmetic.
inline constexpr double error_margin = 1.0625;

/// How a loop adds, from the fastest to the most precise.
enum class Method {
  /// Into `head`, for terms that are narrower than float64. `error` gets its largest size.
  plain,
  /// What `head` loses goes into `tail`, and `error` gets the largest size of that.
  compensated,
  /// What `tail` loses goes into `error`, which so stays zero while the sum fits two doubles.
  tracked,
};

/// Lines of contiguous factors. A line that is shorter than `max_double_lanes` is padded with
/// zeros.
struct TermLines {
  /// The lists go on for so many lines past `count`. Those are only prefetched.
  static constexpr int ahead = 8;

  const void* const* a;
  /// In a sum of elements it repeats `a`.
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

/// `dtype` is float64 for `compensated`, and any other for `plain`.
AddLoops find_add_loops(DType dtype, bool products, Method method);

/// So many terms, as doubles, stay in the first-level cache.
inline constexpr int distilled_length = 1024;

/// Turns up to `distilled_length` terms into a few doubles with the same sum, but for what products
/// lose to underflow. `b` is null in a sum of elements. Returns how many `parts` it took, or -1 if
/// they are too few or a term is huge or not finite. Each part takes about 40 bits.
int distill(DType dtype, const void* a, const void* b, int count, std::span<double> parts);

/// Multiplies sums by a finite factor. It leaves out what is lost to underflow.
void multiply_estimates(Estimates sums, int count, double factor);

/// Rounds up to a tile of sums to a type that is narrower than float64. Lists in `undecided` those
/// whose bounds round apart, and returns their number. It reads whole vectors.
int round_narrow(Estimates sums, int count, const Rounding& rounding, void* results,
                 int* undecided);

}  // namespace gridstride::detail::cpu
