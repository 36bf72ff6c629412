// Resamplings that only move values. The result is written line by line. All lines are made from
// their part of the source in the same way, so that way is worked out once, as a list of segments.
#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "ops/resample/cpu/traversals.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail::cpu {
namespace {

using Axis = Resampling::Axis;

/// Longer lines are cut into pieces, which bounds their tables and lets threads share a line.
constexpr std::int64_t piece_elements = 1 << 15;
/// A shorter run costs less to gather than to hand to memcpy.
constexpr std::int64_t least_copy = 8;
/// In place of an offset in the source: the constant.
constexpr std::int64_t outside = std::numeric_limits<std::int64_t>::min();

std::int64_t source_offset(const Axis& axis, std::int64_t output) {
  const std::int64_t input = axis.matrix.filter.pick(output);
  return input < 0 ? outside : input * axis.source_stride;
}

/// How to make a piece of any line. A line runs along `axis`, and has all of `pixel` at each step.
class Recipe {
 public:
  Recipe(const Axis& axis, const Axis& pixel, Band piece) : step_(pixel.destination_stride) {
    const AxisFilter& filter = axis.matrix.filter;
    const std::int64_t channels = pixel.matrix.rows();
    const bool shifts = (filter.pads() || axis.matrix.is_identity()) &&
                        axis.source_stride == channels * pixel.source_stride;
    for (std::int64_t at = piece.first; at < piece.end();) {
      const std::int64_t inside = std::min(filter.before + filter.input_size, piece.end()) - at;
      const std::int64_t pixels = shifts && at >= filter.before && inside > 0 ? inside : 1;
      append(source_offset(axis, at), pixel.source_stride, pixels * channels);
      at += pixels;
    }
  }

  /// Whether a copy of a finished line is quicker than `write`.
  bool prefers_copies() const { return step_ == 1 && !offsets_.empty(); }

  template <class Bits>
  void write(const Bits* source, Bits fill, Bits* line) const {
    const std::int64_t step = step_;
    std::int64_t done = 0;
    for (const auto [kind, first, count] : segments_) {
      Bits* const to = line + done * step;
      if (kind == Kind::copy) {
        std::memcpy(to, source + first, count * sizeof(Bits));
      } else if (kind == Kind::fill) {
        for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * step, &fill, sizeof(Bits));
      } else {
        const std::int64_t* const offsets = &offsets_[first];
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < count; ++i)
          std::memcpy(to + i * step, source + offsets[i], sizeof(Bits));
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

  void append(std::int64_t first, std::int64_t stride, std::int64_t count) {
    if (first != outside && stride == 1 && step_ == 1 && count >= least_copy)
      return segments_.push_back({Kind::copy, first, count});
    const Kind kind = first == outside ? Kind::fill : Kind::gather;
    if (segments_.empty() || segments_.back().kind != kind)
      segments_.push_back({kind, std::ssize(offsets_), 0});
    segments_.back().count += count;
    for (std::int64_t i = 0; kind == Kind::gather && i < count; ++i)
      offsets_.push_back(first + i * stride);
  }

  std::int64_t step_;
  std::vector<Segment> segments_;
  std::vector<std::int64_t> offsets_;
};

/// A line runs along the last axis, or along the last two if the last is a few channels. The axis
/// before those counts the lines of a sheet, and the others count sheets.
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
    while (task < end) {
      const std::int64_t piece = task / lines_;
      const std::int64_t first = part_start(line_.matrix.rows(), pieces_, piece);
      const std::int64_t count = part_start(line_.matrix.rows(), pieces_, piece + 1) - first;
      const std::int64_t stop = std::min(end, (piece + 1) * lines_);
      write_lines<Bits>({first, count}, task - piece * lines_, stop - piece * lines_);
      task = stop;
    }
  }

 private:
  template <class Bits>
  void write_lines(Band piece, std::int64_t line, std::int64_t end) const {
    const Recipe recipe(line_, pixel_, piece);
    const auto fill = static_cast<Bits>(problem_.fill);
    const std::int64_t count = piece.count * pixel_.matrix.rows();
    const std::int64_t height = sheet_.matrix.rows();
    const std::int64_t step = pixel_.destination_stride;
    while (line < end) {
      // Find the sheet.
      auto* sheet =
          static_cast<Bits*>(problem_.destination) + piece.first * line_.destination_stride;
      std::int64_t origin = 0;
      std::int64_t rest = line / height;
      for (int a = outer_ - 1; a >= 0; --a) {
        const Axis& axis = problem_.axes[a];
        const std::int64_t at = rest % axis.matrix.rows();
        rest /= axis.matrix.rows();
        const std::int64_t offset = source_offset(axis, at);
        origin = origin == outside || offset == outside ? outside : origin + offset;
        sheet += at * axis.destination_stride;
      }

      // Write its lines.
      std::int64_t previous = outside;
      for (std::int64_t row = line % height; row < height && line < end; ++row, ++line) {
        Bits* const to = sheet + row * sheet_.destination_stride;
        const std::int64_t offset = origin == outside ? outside : source_offset(sheet_, row);
        if (offset == outside) {
          for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * step, &fill, sizeof fill);
        } else if (offset == previous && recipe.prefers_copies()) {
          std::memcpy(to, to - sheet_.destination_stride, count * sizeof(Bits));
        } else {
          recipe.write(static_cast<const Bits*>(problem_.source) + origin + offset, fill, to);
        }
        previous = offset;
      }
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

void move_lines(const Resampling& problem) {
  const Mover mover(problem);
  const int size = size_of(problem.source_type);
  const auto run = size == 2   ? &Mover::run<std::uint16_t>
                   : size == 4 ? &Mover::run<std::uint32_t>
                               : &Mover::run<std::uint64_t>;
  parallel_for(mover.tasks(), 2.0 * size * static_cast<double>(problem.destination_count()),
               [&](std::int64_t begin, std::int64_t end) { (mover.*run)(begin, end); });
}

}  // namespace gridstride::detail::cpu
