// A filter on the CPU. A thread takes a tile of results and the box of the source that it needs,
// and filters that box along one axis after another, between two buffers that stay in the cache:
//
//   source --first axis--> buffer --second axis--> buffer --last axis--> destination
//
// Every step is the same loop, which adds whole contiguous runs, each times one weight. The runs
// are what lies inside the filtered axis: the rest of a plane, a row, or a pixel's channels. If
// that is less than a vector, a vector's worth of lines is transposed first, so that each has a
// lane, and transposed back afterwards. A tensor whose layout suits neither is copied through a
// buffer.
//
// Two kinds of tile need no table of taps: the inside of a padding's gradient, which is only
// shifted, and a few lines along a single axis, which use each weight as it is computed.
#include <algorithm>
#include <numeric>
#include <optional>

#include "ops/resample/cpu/box.hpp"
#include "ops/resample/cpu/tile_plan.hpp"
#include "ops/resample/cpu/traversals.hpp"
#include "runtime/pages.hpp"
#include "runtime/threads.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::detail::cpu {
namespace {

/// The rows of one piece of an axis, and what they read.
template <class Real>
struct Piece {
  std::int64_t number = -1;
  /// Its columns count from `box.first`.
  Taps<Real> taps;
  Band box;
  /// If the taps lie far apart, the box has only one position for each, and these are 0, 1, 2...
  std::vector<std::int64_t> places;
};

/// Whether these rows of a padding's gradient are so far from its ends that they are only shifted.
bool are_shifted(const AxisFilter& filter, Band rows) {
  return filter.pads() && rows.first >= filter.interior().first &&
         rows.end() <= filter.interior().end();
}

/// What all threads share.
template <class Real>
struct Job {
  const Resampling& problem;
  const Dims& order;
  Loops<Real> source;
  Loops<Real> destination;
  Loops<Real> real;
  std::array<Matrix<Real>, max_rank> matrices{};
  TilePlan plan;
  /// Whether the results are so many that they should bypass the caches.
  bool streams = false;
  /// The only axis that is filtered, if it has too few lines to repay a table of its taps.
  int untabled_axis = no_axis;
};

/// One thread's tiles and scratch.
template <class Real>
class Worker {
 public:
  explicit Worker(const Job<Real>& job) : job_(job), lanes_(job.real.lanes) {
    for (const std::int64_t a : job.order)
      pieces_[a].resize(job.plan.keeps_taps[a] ? job.plan.pieces[a] : 1);
  }

  void run(std::int64_t tile) {
    // Find the tile and its source.
    const Resampling& problem = job_.problem;
    Box<Real> in{.loops = &job_.source, .rank = problem.rank};
    Box<Real> out{.loops = &job_.destination, .rank = problem.rank};
    std::array<const Piece<Real>*, max_rank> pieces{};
    LineSums<Real> untabled{};
    std::int64_t from = 0;
    std::int64_t to = 0;
    for (const std::int64_t a : job_.plan.digits) {
      const Resampling::Axis& axis = problem.axes[a];
      const std::int64_t count = job_.plan.pieces[a];
      const std::int64_t number = tile % count;
      tile /= count;
      const std::int64_t first = part_start(job_.matrices[a].rows(), count, number);
      const Band rows{first, part_start(job_.matrices[a].rows(), count, number + 1) - first};
      Band box = rows;
      if (job_.matrices[a].first_chunks.empty() && are_shifted(axis.matrix.filter, rows)) {
        box.first += axis.matrix.filter.before;
      } else if (a == job_.untabled_axis) {
        box.first = axis.matrix.band<Real>(rows.first).first;
        box.count = axis.matrix.band<Real>(rows.end() - 1).end() - box.first;
        untabled = {.columns = box, .rows = rows};
      } else if (!axis.matrix.is_identity()) {
        pieces[a] = &find_piece(a, number, rows);
        box = pieces[a]->box;
        if (!pieces[a]->places.empty()) in.positions[a] = pieces[a]->taps.columns.data();
      }
      in.sizes[a] = box.count;
      out.sizes[a] = rows.count;
      in.strides[a] = axis.source_stride;
      out.strides[a] = axis.destination_stride;
      from += box.first * axis.source_stride;
      to += rows.first * axis.destination_stride;
    }
    in.data = static_cast<std::byte*>(const_cast<void*>(problem.source)) +
              from * job_.source.element_bytes;
    out.data = static_cast<std::byte*>(problem.destination) + to * job_.destination.element_bytes;

    // Filter it, straight from and to the tensors where their layouts allow that.
    if (job_.untabled_axis != no_axis) return filter_untabled(in, untabled, out);
    Dims steps;
    for (const std::int64_t a : job_.order) {
      if (pieces[a] != nullptr) steps.push_back(a);
    }
    if (steps.empty()) steps.push_back(no_axis);  // every axis is shifted
    for (int k = 0; k < steps.size(); ++k) {
      const auto a = static_cast<int>(steps[k]);
      if (k == 0 && !is_direct(in, a)) in = load(in);
      const bool is_final = k + 1 == steps.size() && is_direct(out, a);
      Box<Real> next = in;
      if (a != no_axis) next.sizes[a] = out.sizes[a];
      next = is_final ? out : buffer_like(next);
      a == no_axis ? copy(in, next) : filter(in, a, *pieces[a], next);
      in = next;
    }
    if (in.is_buffer) store(in, out);
  }

 private:
  const Piece<Real>& find_piece(std::int64_t a, std::int64_t number, Band rows) {
    Piece<Real>& piece = pieces_[a][job_.plan.keeps_taps[a] ? number : 0];
    if (piece.number == number) return piece;
    piece.number = number;
    job_.real.list_taps(job_.matrices[a], rows, piece.taps);
    std::vector<std::int64_t>& columns = piece.taps.columns;
    piece.places.clear();
    piece.box = {0, 1};
    if (columns.empty()) return piece;
    std::int64_t first = columns[0];
    std::int64_t last = first;
    for (const std::int64_t column : columns) {
      first = std::min(first, column);
      last = std::max(last, column);
    }
    for (std::int64_t& column : columns) column -= first;
    piece.box = {first, last + 1 - first};
    if (piece.box.count > std::ssize(columns) * allowed_waste(job_.problem.axes[a], lanes_)) {
      piece.box.count = std::ssize(columns);
      piece.places.resize(columns.size());
      std::iota(piece.places.begin(), piece.places.end(), 0);
    }
    return piece;
  }

  /// Whether the runs inside axis `a` are less than a vector.
  bool is_narrow(const Box<Real>& box, int a) const {
    return a != no_axis && box.volume(a + 1) < lanes_;
  }

  /// Whether the vector loops can filter axis `a` of this part of a tensor where it lies.
  bool is_direct(const Box<Real>& box, int a) const {
    if (is_narrow(box, a)) return box.run_start() <= a && box.volume(a) >= lanes_;
    return box.volume(box.run_start()) >= lanes_;
  }

  /// A dense box of the same sizes, in the buffer that was not the last to be given out.
  Box<Real> buffer_like(const Box<Real>& shape) {
    turn_ = 1 - turn_;
    Box<Real> box{&job_.real, buffers_[turn_].hold(shape.volume(0)), shape.rank, true, shape.sizes};
    for (int a = 0; a < box.rank; ++a) box.strides[a] = box.volume(a + 1);
    return box;
  }

  struct Lines {
    Offsets offsets;
    const std::int64_t* elements;
    std::int64_t count;
  };

  /// The box as lines for `Loops::load` and `Loops::store`.
  Lines lines_of(const Box<Real>& box) {
    int split = box.run_start();
    const bool is_contiguous = split == 0 || box.volume(split) >= lanes_;
    while (split > 0 && box.volume(split) < lanes_) --split;
    return {box.list(in_lines_, 0, split),
            is_contiguous ? nullptr : box.list(out_lines_, split, box.rank).data(),
            box.volume(split)};
  }

  Box<Real> load(const Box<Real>& in) {
    const Box<Real> out = buffer_like(in);
    const Lines lines = lines_of(in);
    in.loops->load(in.data, lines.offsets, lines.elements, lines.count,
                   static_cast<Real*>(out.data));
    return out;
  }

  void store(const Box<Real>& in, const Box<Real>& out) {
    const Lines lines = lines_of(out);
    out.loops->store(static_cast<Real*>(in.data), lines.offsets, lines.elements, lines.count,
                     out.data);
  }

  void filter(const Box<Real>& in, int a, const Piece<Real>& piece, const Box<Real>& out) {
    const bool is_packed = in.is_buffer && !piece.places.empty();
    RunSums<Real> sums{.rows = out.sizes[a],
                       .is_long = job_.matrices[a].is_long,
                       .starts = piece.taps.starts.data(),
                       .columns = (is_packed ? piece.places : piece.taps.columns).data(),
                       .weights = piece.taps.weights.data()};
    if (is_narrow(in, a)) return filter_transposed(in, a, sums, out);
    sums.column_stride = in.strides[a];
    sums.row_stride = out.strides[a];
    add_runs(in, a, sums, out);
  }

  void filter_untabled(const Box<Real>& source, LineSums<Real> sums, const Box<Real>& destination) {
    const int a = job_.untabled_axis;
    const Box<Real> in = sums.columns.count > 0 ? load(source) : buffer_like(source);
    const Box<Real> out = buffer_like(destination);
    sums.source = static_cast<Real*>(in.data);
    sums.destination = static_cast<Real*>(out.data);
    sums.source_lines = in.list(in_lines_, 0, in.rank, a);
    sums.destination_lines = out.list(out_lines_, 0, out.rank, a);
    sums.stride = in.strides[a];
    job_.real.add_lines(job_.matrices[a].entries, sums);
    store(out, destination);
  }

  /// A sum of one tap, which still makes a zero +0.
  void copy(const Box<Real>& in, const Box<Real>& out) {
    const std::int64_t steps[] = {0, 1};
    const Real one = 1;
    add_runs(in, no_axis, {.rows = 1, .starts = steps, .columns = steps, .weights = &one}, out);
  }

  void add_runs(const Box<Real>& in, int a, RunSums<Real> sums, const Box<Real>& out) {
    const int run = std::max({a + 1, in.run_start(), out.run_start()});
    sums.source = in.data;
    sums.destination = out.data;
    sums.source_lines = in.list(in_lines_, 0, run, a);
    sums.destination_lines = out.list(out_lines_, 0, run, a);
    sums.reads_tensor = !in.is_buffer;
    sums.writes_tensor = !out.is_buffer;
    sums.streams = job_.streams && !out.is_buffer;
    sums.count = std::max(in.volume(run), lanes_);  // only whole buffers are shorter
    if (in.loops->is_real()) return out.loops->add_to(sums);
    out.loops->is_real() ? in.loops->add_from(sums) : in.loops->add(sums);
  }

  void filter_transposed(const Box<Real>& in, int a, RunSums<Real> sums, const Box<Real>& out) {
    const Offsets from = in.list(in_lines_, 0, a);
    const Offsets to = out.list(out_lines_, 0, a);
    const std::int64_t in_count = in.volume(a);
    const std::int64_t out_count = out.volume(a);
    Real* const values = transposed_[0].hold(in_count * lanes_);
    Real* const results = transposed_[1].hold(out_count * lanes_);
    const std::int64_t origin[] = {0};
    sums.source = values;
    sums.destination = results;
    sums.source_lines = sums.destination_lines = origin;
    sums.column_stride = sums.row_stride = sums.count = in.volume(a + 1) * lanes_;
    for (std::int64_t line = 0; line < std::ssize(from); line += lanes_) {
      const std::int64_t lines = std::min(lanes_, std::ssize(from) - line);
      in.loops->transpose_from(in.data, from.subspan(line, lines), in_count, values);
      job_.real.add_to(sums);
      out.loops->transpose_to(results, to.subspan(line, lines), out_count, out.data);
    }
  }

  const Job<Real>& job_;
  std::int64_t lanes_;
  std::array<std::vector<Piece<Real>>, max_rank> pieces_;
  GrowingBuffer<Real> buffers_[2];
  int turn_ = 0;
  GrowingBuffer<Real> transposed_[2];
  std::vector<std::int64_t> in_lines_;
  std::vector<std::int64_t> out_lines_;
};

bool repays_table(const Resampling& problem, const Resampling::Axis& axis) {
  // With fewer lines, listing a tap takes longer than all its uses without vectors.
  constexpr std::int64_t least_lines = 12;
  const AxisMatrix& matrix = axis.matrix;
  // A table also skips the inputs that nothing reads.
  return problem.destination_count() / matrix.rows() >= least_lines || matrix.filter.pads() ||
         matrix.filter.antialias || matrix.columns() / long_ratio >= matrix.rows();
}

template <class Real>
HostScratch<Real> totals_of(const AxisFilter& filter, const Loops<Real>& loops) {
  constexpr double effort_per_position = 256;
  HostScratch<Real> totals(filter.output_size);
  const auto positions = static_cast<double>(std::max(filter.input_size, filter.output_size));
  parallel_for(filter.output_size, effort_per_position * positions,
               [&](std::int64_t begin, std::int64_t end) {
                 loops.find_totals(filter, {begin, end - begin}, totals.data());
               });
  return totals;
}

}  // namespace

template <class Real>
void filter_tiles(const Resampling& problem, const Dims& order, Offsets first_chunks) {
  const auto loops = [](DType dtype) { return std::get<Loops<Real>>(loops_for(dtype)); };
  Job<Real> job{problem, order, loops(problem.source_type), loops(problem.destination_type),
                loops(dtype_of<Real>)};
  std::array<std::optional<HostScratch<Real>>, max_rank> totals;
  for (int a = 0; a < problem.rank; ++a) {
    const Resampling::Axis& axis = problem.axes[a];
    job.matrices[a] = {axis.matrix, axis.is_long()};
    if (axis.is_long()) job.matrices[a].first_chunks = first_chunks;
    if (axis.matrix.filter.antialias)
      job.matrices[a].totals = totals[a].emplace(totals_of(axis.matrix.filter, job.real)).data();
  }
  job.plan =
      plan_tiles(problem, order, first_chunks.empty() ? 0 : first_chunks.back(), job.real.lanes);
  job.streams =
      first_chunks.empty() &&
      problem.destination_count() >= streaming_threshold_bytes / job.destination.element_bytes;
  if (order.size() == 1 && !repays_table(problem, problem.axes[order[0]]))
    job.untabled_axis = static_cast<int>(order[0]);
  parallel_for(job.plan.tiles, job.plan.effort, [&](std::int64_t begin, std::int64_t end) {
    Worker<Real> worker(job);
    for (std::int64_t tile = begin; tile < end; ++tile) worker.run(tile);
    if (job.streams) finish_streaming();
  });
}

template void filter_tiles<float>(const Resampling&, const Dims&, Offsets);
template void filter_tiles<double>(const Resampling&, const Dims&, Offsets);

}  // namespace gridstride::detail::cpu
