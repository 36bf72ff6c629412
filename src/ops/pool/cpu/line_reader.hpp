// Reduces lines of a tensor, whatever its strides, into leaves in scratch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "ops/pool/cpu/traversals.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::detail::cpu {

/// Up to `most_lines` lines, of `columns` columns of `channels` channels.
template <class Wide>
struct LineSet {
  int count = 0;
  std::int64_t offsets[most_lines];
  std::int64_t columns = 0;
  std::int64_t column_stride = 0;
  std::int64_t channels = 1;

  /// These are as in `Lines`. If `skipped` is set, each column is a run of its own.
  Code<Wide> codes[most_lines];
  const Code<Wide>* element_codes = nullptr;
  const Code<Wide>* skipped = nullptr;
  bool merges = false;

  /// If not null, each term is first divided by its element's factor times its line's.
  const Wide* element_factors = nullptr;
  Wide factors[most_lines];
};

template <class Wide>
class LineReader {
 public:
  /// Lines that the vector loop cannot read in place are copied in pieces of this many elements.
  /// A run with `skipped` must fit in one.
  static constexpr std::int64_t piece = 512 / sizeof(Wide);
  static constexpr std::int64_t scratch_bytes = most_lines * piece * sizeof(Wide);

  LineReader(const Pooling& pooling, const Kernels<Wide>& kernels)
      : kernels_(kernels),
        source_(pooling.source),
        element_bytes_(size_of(pooling.dtype)),
        copies_(most_lines * piece) {
    dense_end_ = dense_count(pooling, source_, pooling.source_size());
    for (int line = 0; line < most_lines; ++line) copy_offsets_[line] = line * piece;
  }

  void reduce(const LineSet<Wide>& set, Partials<Wide> leaves) {
    Lines<Wide> lines{source_.data,      set.count,    set.offsets,        set.columns,
                      set.column_stride, set.channels, set.codes,          set.element_codes,
                      set.skipped,       set.merges,   distance_ahead(set)};
    const std::int64_t stride = set.channels == 1 ? set.column_stride : source_.channel_stride;
    if (set.skipped == nullptr && set.column_stride == set.channels * stride)
      lines.length *= std::exchange(lines.runs, 1);
    const bool is_contiguous = stride == 1 || lines.length == 1;
    if (is_contiguous && set.element_factors == nullptr && stays_inside(lines)) {
      kernels_.reduce_lines(lines, leaves);
    } else {
      reduce_copies(set, lines, stride, leaves);
    }
  }

 private:
  /// The prefetch distance. Short lines are adjacent in memory, so a prefetch must jump past all of
  /// them. Long lines are separate streams that the hardware follows, and they would evict each
  /// other if they ran far ahead.
  std::int64_t distance_ahead(const LineSet<Wide>& set) const {
    const std::int64_t pitch = std::abs(source_.strides[1]) * element_bytes_;
    if (pitch >= prefetch_distance) return 6 * cache_line_bytes;
    return std::max(set.count * pitch, prefetch_distance);
  }

  /// A run that is shorter than a vector is read as a whole one. This says whether that stays
  /// inside the tensor.
  bool stays_inside(const Lines<Wide>& lines) const {
    if (lines.length >= kernels_.lanes || lines.count == 0) return true;
    const std::int64_t farthest = *std::max_element(lines.offsets, lines.offsets + lines.count);
    return dense_end_ > 0 &&
           farthest + (lines.runs - 1) * lines.run_stride + kernels_.lanes <= dense_end_;
  }

  void reduce_copies(const LineSet<Wide>& set, const Lines<Wide>& lines, std::int64_t stride,
                     Partials<Wide> leaves) {
    Lines<Wide> copied = lines;
    copied.data = copies_.data();
    copied.offsets = copy_offsets_;
    copied.runs = 1;
    for (std::int64_t run = 0; run < lines.runs; ++run) {
      for (std::int64_t first = 0; first < lines.length; first += piece) {
        const std::int64_t at = run * lines.length + first;
        copied.length = std::min(piece, lines.length - first);
        for (int line = 0; line < set.count; ++line) {
          const std::int64_t offset = set.offsets[line] + run * lines.run_stride + first * stride;
          Wide* const copy = &copies_[line * piece];
          kernels_.load(source_.address(offset, element_bytes_),
                        {{1, copied.length, 1}, {0, stride, 0}}, copy);
          if (set.element_factors != nullptr)
            kernels_.divide(copy, copied.length, set.factors[line], set.element_factors + at);
        }
        if (set.element_codes != nullptr) copied.element_codes = set.element_codes + at;
        kernels_.reduce_wide_lines(copied, leaves + at);
      }
    }
  }

  const Kernels<Wide>& kernels_;
  const PoolSource& source_;
  std::int64_t element_bytes_;
  std::int64_t dense_end_;
  Buffer<Wide> copies_;
  std::int64_t copy_offsets_[most_lines];
};

/// Sets all `channels` elements of each column of a table to `of(column)`.
template <class T, class Of>
void fill_columns(T* table, std::int64_t columns, std::int64_t channels, Of of) {
  for (std::int64_t column = 0; column < columns; ++column)
    std::fill_n(table + column * channels, channels, static_cast<T>(of(column)));
}

/// The code of the line that is (d, h) past the first of its hull.
inline std::int64_t line_code(const Pooling& pooling, std::int64_t d, std::int64_t h) {
  return (d * pooling.radix(1) + h) * pooling.radix(2);
}

/// What to add to codes that count from input (d, h, w), to make them stored winners.
inline std::int64_t winner_base(const Pooling& pooling, std::int64_t d, std::int64_t h,
                                std::int64_t w) {
  return pooling.format == WinnerFormat::indices ? line_code(pooling, d, h) + w : 0;
}

}  // namespace gridstride::detail::cpu
