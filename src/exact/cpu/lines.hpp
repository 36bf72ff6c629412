// From outputs and terms with any strides to the contiguous lines that the vector loops take.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "exact/cpu/loops.hpp"
#include "gridstride/detail/function_ref.hpp"
#include "gridstride/detail/loop_nest.hpp"

namespace gridstride::detail::cpu {

/// Element offsets in the two factors and in the output, in that order.
using Offsets = std::array<std::int64_t, 3>;

/// Places that are one stride apart.
struct Stretch {
  Offsets offsets;
  std::int64_t length;
};

/// The outputs of some sums, or the terms of each. A factor lies at an output's offset plus a
/// term's.
struct Sequence {
  /// The stretch that begins at a position. It may go on past the end.
  FunctionRef<Stretch(std::int64_t)> find;
  Offsets strides;
  std::int64_t first;
  std::int64_t count;
  /// `find` knows the positions below this, so they can be prefetched.
  std::int64_t prefetch_end;

  Sequence part(std::int64_t begin, std::int64_t most) const {
    return {find, strides, first + begin, std::min(most, count - begin), prefetch_end};
  }

  /// Calls `visit(position, stretch)` for each stretch, with positions from 0.
  template <class Visit>
  void for_each_stretch(Visit visit) const {
    for (std::int64_t done = 0; done < count;) {
      Stretch stretch = find(first + done);
      stretch.length = std::min(stretch.length, count - done);
      visit(done, stretch);
      done += stretch.length;
    }
  }
};

/// The places of a nest. It must outlive its `sequence`.
class NestLocator {
 public:
  /// `operands` names the nest's operand for each of `Offsets`.
  explicit NestLocator(const LoopNest& nest, const std::array<int, 3>& operands = {0, 1, 2});

  Sequence sequence() const { return {*this, strides_, 0, count_, count_}; }
  Stretch operator()(std::int64_t position) const;

 private:
  kit::OffsetMap<std::uint64_t, 3> map_;
  Offsets strides_{};
  std::int64_t count_;
};

/// The tensors that terms are made of.
struct Factors {
  DType dtype;
  bool products;
  std::array<const std::byte*, 2> data;
  /// Whether the second differs from the first, in its data or its strides.
  bool distinct;
};

/// Gives `visit(lines, inner position, outer position)` a line for each place of `outer`, which
/// runs through `inner`, block by block. Lines that are contiguous stay where they are, and the
/// others are gathered.
void for_each_block(const Factors& factors, const Sequence& inner, const Sequence& outer,
                    FunctionRef<void(const TermLines&, std::int64_t, std::int64_t)> visit);

/// Copies elements of `size` bytes, with strides in elements.
void copy_strided(void* to, std::int64_t to_stride, const void* from, std::int64_t from_stride,
                  std::int64_t count, int size);

}  // namespace gridstride::detail::cpu
