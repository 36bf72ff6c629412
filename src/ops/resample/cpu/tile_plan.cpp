// The plan starts with one tile. Until a tile is small enough, it halves the axis for which that
// adds the least work. Work is counted in elements that a vector loop reads or writes.
#include "ops/resample/cpu/tile_plan.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/threads.hpp"

namespace gridstride::detail::cpu {
namespace {

/// The values in one buffer. More would spill from the second-level cache, and fewer would make
/// neighbouring tiles repeat more of each other's work.
constexpr double buffer_values = 48 << 10;
/// A tile and its source may be this many times larger, because they seldom have to be held.
constexpr double tile_allowance = 4;
constexpr double source_allowance = 16;
/// A thread keeps at most so many taps of an axis. Beyond that, the axis is walked only once.
constexpr double kept_taps = 256 << 10;
/// With so many tiles for each thread, an uneven split costs little.
constexpr double tiles_per_thread = 4;

/// The work of starting a tile, of starting a run in a tensor, and of starting one in a buffer.
constexpr double tile_work = 8192;
constexpr double jump_work = 2048;
constexpr double run_work = 32;
/// The work of listing a tap, and that of an element which is transposed.
constexpr double tap_work = 128;
constexpr double transposed_work = 3;

using Sizes = std::array<double, max_rank>;

struct Estimate {
  double values = 0;  // in the largest buffer
  double work = 0;    // of all tiles
};

class Planner {
 public:
  Planner(const Resampling& problem, const Dims& order, std::int64_t chunks, std::int64_t lanes)
      : problem_(problem), order_(order), has_chunks_(chunks > 0), lanes_(lanes) {
    for (int a = 0; a < problem.rank; ++a) rows_[a] = problem.axes[a].matrix.rows();
    for (const std::int64_t a : order) {
      const AxisMatrix& matrix = problem.axes[a].matrix;
      const bool has_runs = matrix.filter.pads() && matrix.filter.kind != Filter::replicate;
      row_taps_[a] = static_cast<double>(has_chunks_ ? chunk_taps
                                         : has_runs  ? 3
                                                     : matrix.most_taps());
      if (has_chunks_) rows_[a] = chunks;
    }
  }

  TilePlan plan() const {
    TilePlan plan;
    plan.pieces.fill(1);
    Estimate current = estimate(plan.pieces);
    plan.effort = current.work;
    for (const std::int64_t a : order_) plan.effort += tap_work * all_taps(a);
    const int threads = useful_threads(plan.effort);
    const double limit =
        std::min(buffer_values, current.values / (threads > 1 ? threads * tiles_per_thread : 1));
    while (current.values > limit) {
      int chosen = -1;
      Estimate best{0, HUGE_VAL};
      for (int a = 0; a < problem_.rank; ++a) {
        auto pieces = plan.pieces;
        pieces[a] = halved(a, pieces[a]);
        if (pieces[a] == plan.pieces[a]) continue;
        const Estimate next = estimate(pieces);
        // An axis whose rows share most of their taps makes no tile smaller.
        if (next.values < 0.9 * current.values && next.work < best.work) {
          chosen = a;
          best = next;
        }
      }
      if (chosen < 0) break;
      plan.pieces[chosen] = halved(chosen, plan.pieces[chosen]);
      current = best;
    }

    Dims slowest;
    for (int a = 0; a < problem_.rank; ++a) {
      plan.keeps_taps[a] = plan.tiles > 1 && all_taps(a) <= kept_taps;
      plan.tiles *= plan.pieces[a];
    }
    for (int a = problem_.rank - 1; a >= 0; --a)
      (all_taps(a) <= kept_taps ? plan.digits : slowest).push_back(a);
    for (const std::int64_t a : slowest) plan.digits.push_back(a);
    return plan;
  }

 private:
  double all_taps(std::int64_t a) const { return row_taps_[a] * static_cast<double>(rows_[a]); }

  std::int64_t halved(int a, std::int64_t pieces) const {
    return pieces > rows_[a] / 2 ? rows_[a] : 2 * pieces;
  }

  double volume(const Sizes& sizes, std::int64_t first, std::int64_t end) const {
    double product = 1;
    for (std::int64_t a = first; a < end; ++a) product *= sizes[a];
    return product;
  }

  Estimate estimate(const std::array<std::int64_t, max_rank>& pieces) const {
    const int rank = problem_.rank;
    const auto lanes = static_cast<double>(lanes_);
    Sizes results{};
    double tiles = 1;
    int last_cut = 0;
    for (int a = 0; a < rank; ++a) {
      results[a] = static_cast<double>(kit::ceil_div(rows_[a], pieces[a]));
      tiles *= static_cast<double>(pieces[a]);
      if (pieces[a] > 1) last_cut = a;
    }
    Sizes sizes = results;
    double tables = 0;
    for (const std::int64_t a : order_) {
      const Resampling::Axis& axis = problem_.axes[a];
      const double taps = results[a] * row_taps_[a];
      const auto span = static_cast<double>(axis.matrix.span(kit::ceil_div(rows_[a], pieces[a])));
      const auto waste = static_cast<double>(has_chunks_ ? 1 : allowed_waste(axis, lanes_));
      sizes[a] = std::clamp(span, 1.0, std::max(taps * waste, 1.0));
      tables += taps;
    }

    double values = volume(sizes, 0, rank) / source_allowance;
    double work =
        tile_work + jump_work * (volume(sizes, 0, last_cut) + volume(results, 0, last_cut));
    for (const std::int64_t a : order_) {
      const double lines = volume(sizes, 0, a);
      const double run = volume(sizes, a + 1, rank);
      const double length = sizes[a] + results[a];
      if (run < lanes) {
        values = std::max(values, lanes * run * std::max(sizes[a], results[a]));
        work += transposed_work * std::ceil(lines / lanes) * lanes * length * run;
      } else {
        work += lines * length * (run + run_work);
      }
      sizes[a] = results[a];
      const bool is_last = a == order_[order_.size() - 1];
      values = std::max(values, volume(sizes, 0, rank) / (is_last ? tile_allowance : 1));
    }
    return {std::max(values, tables), work * tiles};
  }

  const Resampling& problem_;
  const Dims& order_;
  bool has_chunks_;
  std::int64_t lanes_;
  std::array<std::int64_t, max_rank> rows_{};
  Sizes row_taps_{};
};

}  // namespace

TilePlan plan_tiles(const Resampling& problem, const Dims& order, std::int64_t chunks,
                    std::int64_t lanes) {
  return Planner(problem, order, chunks, lanes).plan();
}

}  // namespace gridstride::detail::cpu
