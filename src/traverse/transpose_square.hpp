// Transposes small matrices with 16-byte vectors, which every instruction set has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace gridstride::detail {

/// A square matrix in registers, with one 16-byte vector for each line.
template <class Bits>
class VectorSquare {
 public:
  static constexpr int side = 16 / sizeof(Bits);

  /// Reads `count` lines that are `step` bytes apart. Any further lines repeat the last.
  VectorSquare(const std::byte* first, std::int64_t step, int count) {
    for (int i = 0; i < side; ++i)
      std::memcpy(&lines_[i], first + std::min(i, count - 1) * step, 16);
  }

  /// Writes the first `count` lines of the transpose, in order and `step` bytes apart.
  void store_transposed(std::byte* first, std::int64_t step, int count) {
    for (int done = 1; done < side; done *= 2) shuffle(std::make_integer_sequence<int, side>());
    for (int i = 0; i < side; ++i) {
      if (i < count) std::memcpy(first + i * step, &lines_[i], 16);
    }
  }

 private:
  using Line [[gnu::vector_size(16)]] = Bits;

  /// A perfect shuffle rotates the bits of each element's position by one. After log2(side) of
  /// them, the row bits and the column bits have changed places.
  template <int... Lane>
  void shuffle(std::integer_sequence<int, Lane...>) {
    const VectorSquare old = *this;
    for (int i = 0; i < side / 2; ++i) {
      const Line a = old.lines_[i];
      const Line b = old.lines_[i + side / 2];
      lines_[2 * i] = pick<(Lane / 2 + Lane % 2 * side)...>(a, b);
      lines_[2 * i + 1] = pick<(side / 2 + Lane / 2 + Lane % 2 * side)...>(a, b);
    }
  }

  /// The lanes of `b` are numbered after those of `a`.
  template <int... Lane>
  static Line pick(Line a, Line b) {
#if __has_builtin(__builtin_shufflevector)
    return __builtin_shufflevector(a, b, Lane...);
#else  // GCC 11
    return __builtin_shuffle(a, b, Line{Lane...});
#endif
  }

  Line lines_[side];
};

}  // namespace gridstride::detail
