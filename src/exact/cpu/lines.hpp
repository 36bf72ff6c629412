// Converts outputs and terms with any strides into the contiguous lines that the vector loops read.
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

/// Consecutive elements of a `Sequence` that are evenly spaced, by the sequence's `strides`.
/// `offsets` are those of the first.
struct Stretch {
  Offsets offsets;
  std::int64_t length;
};

/// A list of offsets, stored as stretches: either the outputs of some sums, or the terms of each. A
/// factor of a term lies at the output's offset plus the term's. The list covers positions [first,
/// first + count).
struct Sequence {
  /// Returns the stretch that begins at a position. It may extend past the end of the sequence.
  FunctionRef<Stretch(std::int64_t)> find;
  Offsets strides;
  std::int64_t first;
  std::int64_t count;
  /// `find` accepts every position below this, even past the end, so those can be prefetched.
  std::int64_t prefetch_end;

  /// At most `most` elements, starting at element `begin` of this sequence.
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

/// Presents the points of a loop nest as a `Sequence`. It must outlive that sequence.
class NestLocator {
 public:
  /// `operands` says which operand of the nest supplies each of the three `Offsets`.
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
  /// Whether a term is the product of two elements. If not, it is an element of the first.
  bool products;
  std::array<const std::byte*, 2> data;
  /// Whether the second differs from the first, in its data or its strides.
  bool distinct;
};

/// Walks a matrix of terms in blocks. There is one line for each element of `outer`, and each line
/// runs through `inner`. For each block it calls `visit(lines, inner position, outer position)`.
/// Contiguous lines are read in place, and others are first gathered into a buffer.
void for_each_block(const Factors& factors, const Sequence& inner, const Sequence& outer,
                    FunctionRef<void(const TermLines&, std::int64_t, std::int64_t)> visit);

/// Copies elements of `size` bytes, with strides in elements.
void copy_strided(void* to, std::int64_t to_stride, const void* from, std::int64_t from_stride,
                  std::int64_t count, int size);

}  // namespace gridstride::detail::cpu
