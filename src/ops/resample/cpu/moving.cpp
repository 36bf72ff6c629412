// Resamplings that only move values. The result is written line by line. All lines are made from
// their part of the source in the same way, so that way is worked out once, as a list of segments.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/resample/cpu/moving.cpp"
#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "ops/resample/cpu/traversals.hpp"
#include "runtime/threads.hpp"

#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Axis = Resampling::Axis;

/// Longer lines are cut into pieces, which bounds their tables and lets threads share a line.
constexpr std::int64_t piece_elements = 1 << 15;
/// A shorter run costs less to gather than to copy.
constexpr std::int64_t least_copy = 8;
/// The lines whose sources are looked up at once.
constexpr std::int64_t batch_lines = 256;
/// In place of an offset in the source: the constant.
constexpr std::int64_t outside = std::numeric_limits<std::int64_t>::min();

/// The offsets in the source of some outputs along an axis.
HWY_FLATTEN HWY_NOINLINE void find_offsets(const Axis axis, Band outputs, std::int64_t* offsets) {
  for (std::int64_t k = 0; k < outputs.count; ++k) {
    const std::int64_t input = axis.matrix.filter.pick(outputs.first + k);
    offsets[k] = input < 0 ? outside : input * axis.source_stride;
  }
}

/// Copies at least 16 bytes. Most runs are too short to repay a call of memcpy.
template <std::size_t Most = 64>
HWY_INLINE void copy_run(const void* source, void* destination, std::size_t bytes) {
  using Tag = hn::CappedTag<std::uint8_t, Most>;
  constexpr std::size_t step = hn::MaxLanes(Tag());
  const auto* const from = static_cast<const std::uint8_t*>(source);
  auto* const to = static_cast<std::uint8_t*>(destination);
  if constexpr (step == 1) {
    std::memcpy(to, from, bytes);
  } else {
    if constexpr (step > 16) {
      if (bytes < step) return copy_run<step / 2>(from, to, bytes);
    }
    for (std::size_t i = 0; i + step < bytes; i += step)
      hn::StoreU(hn::LoadU(Tag(), from + i), Tag(), to + i);
    hn::StoreU(hn::LoadU(Tag(), from + bytes - step), Tag(), to + bytes - step);
  }
}

/// How to make a piece of any line. A line runs along `axis`, and has all of `pixel` at each step.
class Recipe {
 public:
  void prepare(const Axis& axis, const Axis& pixel, Band piece) {
    step_ = pixel.destination_stride;
    segments_.clear();
    offsets_.clear();
    // Where an axis is only shifted, all its inputs are one run.
    const AxisFilter& filter = axis.matrix.filter;
    const std::int64_t channels = pixel.matrix.rows();
    const std::int64_t first = std::max(piece.first, filter.before);
    const std::int64_t end = std::min(piece.end(), filter.before + filter.input_size);
    if (first >= end || !(filter.pads() || axis.matrix.is_identity()) ||
        axis.source_stride != channels * pixel.source_stride) {
      return append_pixels(axis, pixel, piece);
    }
    append_pixels(axis, pixel, {piece.first, first - piece.first});
    append((first - filter.before) * axis.source_stride, pixel.source_stride,
           (end - first) * channels);
    append_pixels(axis, pixel, {end, piece.end() - end});
  }

  /// Whether a copy of a finished line is quicker than `write`.
  bool prefers_copies() const { return step_ == 1 && std::ssize(offsets_) >= least_copy; }

  template <class Bits>
  HWY_INLINE void write(const Bits* source, Bits fill, Bits* line) const {
    const std::int64_t step = step_;
    const std::int64_t* const offsets = offsets_.data();
    std::int64_t done = 0;
    for (const auto [kind, first, count] : segments_) {
      Bits* const to = line + done * step;
      if (kind == Kind::copy) {
        copy_run(source + first, to, count * sizeof(Bits));
      } else if (count == 1) {
        *to = kind == Kind::fill ? fill : source[offsets[first]];
      } else if (kind == Kind::fill) {
        for (std::int64_t i = 0; i < count; ++i) to[i * step] = fill;
      } else {
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < count; ++i) to[i * step] = source[offsets[first + i]];
      }
      done += count;
    }
  }

 private:
  enum class Kind : std::uint8_t { copy, gather, fill };

  struct Segment {
    Kind kind;
    /// An offset in the source for a copy, and a place in `offsets_` for a gather.
    std::int64_t first;
    std::int64_t count;
  };

  void extend(Kind kind, std::int64_t count) {
    if (segments_.empty() || segments_.back().kind != kind)
      segments_.push_back({kind, std::ssize(offsets_), 0});
    segments_.back().count += count;
  }

  void append(std::int64_t first, std::int64_t stride, std::int64_t count) {
    if (first == outside) return extend(Kind::fill, count);
    if (stride == 1 && step_ == 1 && count >= least_copy)
      return segments_.push_back({Kind::copy, first, count});
    extend(Kind::gather, count);
    for (std::int64_t i = 0; i < count; ++i) offsets_.push_back(first + i * stride);
  }

  void append_pixels(const Axis& axis, const Axis& pixel, Band outputs) {
    pixels_.resize(outputs.count);
    find_offsets(axis, outputs, pixels_.data());
    if (pixel.matrix.rows() == 1 && !axis.matrix.filter.pads() && outputs.count > 0) {
      extend(Kind::gather, outputs.count);
      offsets_.insert(offsets_.end(), pixels_.begin(), pixels_.end());
    } else {
      for (const std::int64_t first : pixels_)
        append(first, pixel.source_stride, pixel.matrix.rows());
    }
  }

  std::int64_t step_ = 1;
  std::vector<Segment> segments_;
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> pixels_;
};

/// A line runs along the last axis, or along the last two if the last is a pixel's channels. The
/// axis before those counts the lines of a sheet, and the others count sheets.
class Mover {
 public:
  explicit Mover(const Resampling& problem) : problem_(problem), outer_(problem.rank - 1) {
    line_ = problem.axes[outer_];
    pixel_ = {{}, line_.source_stride, line_.destination_stride};
    if (outer_ > 0 && line_.matrix.is_identity() && line_.matrix.rows() <= piece_elements &&
        problem.axes[outer_ - 1].destination_stride ==
            line_.matrix.rows() * line_.destination_stride) {
      pixel_ = std::exchange(line_, problem.axes[--outer_]);
    }
    if (outer_ > 0) sheet_ = problem.axes[--outer_];
    pieces_ = kit::ceil_div(line_.matrix.rows(), piece_elements / pixel_.matrix.rows());
    lines_ = problem.destination_count() / line_.matrix.rows() / pixel_.matrix.rows();
  }

  std::int64_t tasks() const { return pieces_ * lines_; }

  /// A task is a piece of a line. The pieces are outermost, so that a recipe serves many tasks.
  template <class Bits>
  void run(std::int64_t task, std::int64_t end) const {
    Recipe recipe;
    while (task < end) {
      const std::int64_t number = task / lines_;
      const std::int64_t first = part_start(line_.matrix.rows(), pieces_, number);
      const Band piece{first, part_start(line_.matrix.rows(), pieces_, number + 1) - first};
      const std::int64_t stop = std::min(end, (number + 1) * lines_);
      recipe.prepare(line_, pixel_, piece);
      write_lines<Bits>(recipe, piece, task - number * lines_, stop - number * lines_);
      task = stop;
    }
  }

 private:
  template <class Bits>
  void write_lines(const Recipe& recipe, Band piece, std::int64_t line, std::int64_t end) const {
    const auto fill = static_cast<Bits>(problem_.fill);
    const std::int64_t count = piece.count * pixel_.matrix.rows();
    const std::int64_t height = sheet_.matrix.rows();
    const std::int64_t pitch = sheet_.destination_stride;
    const std::int64_t step = pixel_.destination_stride;
    const bool prefers_copies = recipe.prefers_copies();
    std::int64_t offsets[batch_lines];
    Band known;
    while (line < end) {
      // Find the sheet, and some of its lines.
      const Band rows{line % height, std::min({height - line % height, end - line, batch_lines})};
      if (rows.first != known.first || rows.count > known.count)
        find_offsets(sheet_, known = rows, offsets);
      std::int64_t from = 0;
      std::int64_t to = piece.first * line_.destination_stride + rows.first * pitch;
      std::int64_t rest = line / height;
      for (int a = outer_ - 1; a >= 0; --a) {
        const Axis& axis = problem_.axes[a];
        const std::int64_t at = rest % axis.matrix.rows();
        rest /= axis.matrix.rows();
        const std::int64_t input = axis.matrix.filter.pick(at);
        from = from == outside || input < 0 ? outside : from + input * axis.source_stride;
        to += at * axis.destination_stride;
      }

      // Write those lines.
      const auto* const source = static_cast<const Bits*>(problem_.source);
      Bits* const first = static_cast<Bits*>(problem_.destination) + to;
      for (std::int64_t k = 0; k < rows.count; ++k) {
        Bits* const result = first + k * pitch;
        if (from == outside || offsets[k] == outside) {
          for (std::int64_t i = 0; i < count; ++i) result[i * step] = fill;
        } else if (prefers_copies && k > 0 && offsets[k] == offsets[k - 1]) {
          copy_run(result - pitch, result, count * sizeof(Bits));
        } else {
          recipe.write(source + from + offsets[k], fill, result);
        }
      }
      line += rows.count;
    }
  }

  const Resampling& problem_;
  int outer_;
  Axis sheet_;
  Axis line_;
  Axis pixel_;
  std::int64_t pieces_;
  std::int64_t lines_;
};

}  // namespace

void move_all_lines(const Resampling& problem) {
  const Mover mover(problem);
  const int size = size_of(problem.source_type);
  const auto run = size == 2   ? &Mover::run<std::uint16_t>
                   : size == 4 ? &Mover::run<std::uint32_t>
                               : &Mover::run<std::uint64_t>;
  parallel_for(mover.tasks(), 2.0 * size * static_cast<double>(problem.destination_count()),
               [&](std::int64_t begin, std::int64_t end) { (mover.*run)(begin, end); });
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(move_all_lines);

void cpu::move_lines(const Resampling& problem) { HWY_DYNAMIC_DISPATCH(move_all_lines)(problem); }

}  // namespace gridstride::detail
#endif
