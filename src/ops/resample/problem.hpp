// A checked resizing or padding, or the gradient of one, and the back ends that run it.
//
// It applies one matrix along each axis of `source`, and writes all of `destination`. Most of the
// matrices are identities, and at most three are not, unless it only moves values.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "gridstride/detail/call.hpp"
#include "gridstride/view.hpp"
#include "ops/resample/arithmetic.hpp"
#include "ops/resample/filters.hpp"

namespace gridstride::detail {

struct Resampling {
  struct Axis {
    AxisMatrix matrix;
    std::int64_t source_stride = 0;
    std::int64_t destination_stride = 0;

    /// Whether its sums take the order of a long axis.
    bool is_long() const;
  };

  /// In the tensors' own order, outermost first. There is at least one, and `destination` is not
  /// empty.
  int rank = 0;
  std::array<Axis, max_rank> axes{};

  const void* source = nullptr;
  void* destination = nullptr;
  /// The two types differ only where `Passes` reads or writes a tensor of `Real` in between.
  DType source_type = DType::float32;
  DType destination_type = DType::float32;
  /// The bits of the element that constant padding adds.
  std::uint64_t fill = 0;

  /// Whether each result is an element of the source, or `fill`, bit for bit.
  bool only_moves() const;

  /// Whether it is the gradient of a padding. Its rows are then `pickers`, and all weights are 1.
  bool folds() const;

  /// Whether the outermost axis is filtered first, and the innermost last; or the reverse. The
  /// first suits results that sum many taps, since the tensor then shrinks while whole rows are
  /// added.
  bool is_outermost_first() const;

  /// The axes that are not identities, in the order in which they are filtered. Long ones are
  /// first.
  Dims order() const;

  bool has_long_axis() const;
  std::int64_t destination_count() const;
};

/// The views have passed their checks, and `destination` is not empty. `filters` are those of the
/// last axes. A gradient, whose source has the shape of the output, is `transposed`.
Resampling make_resampling(const ConstView& source, std::span<const AxisFilter> filters,
                           bool transposed, std::uint64_t fill, const View& destination);

/// A product for the size of scratch memory. It stops at more than any allocator will give.
inline std::int64_t scratch_count(std::int64_t a, std::int64_t b) {
  constexpr std::int64_t too_many = std::int64_t{1} << 56;
  return b > too_many / a ? too_many : a * b;
}

/// The same work as one resampling for each axis of `order()`, with tensors of `Real` in between.
class Passes {
 public:
  explicit Passes(const Resampling& whole);

  /// The memory for the tensors in between.
  std::int64_t scratch_bytes() const;

  /// They must run in this order. The tensors in between are dense, in the source's memory order.
  std::vector<Resampling> place(void* scratch) const;

 private:
  std::vector<Resampling> passes_;
  /// The size of the result of the first and of the second pass, or 0 if no pass follows it.
  std::array<std::int64_t, 2> bytes_{};
};

/// The caller of either function must have set the default float environment.
void resample_cpu(const Call& call, const Resampling& problem);
void resample_cuda(const Call& call, const Resampling& problem);

}  // namespace gridstride::detail
