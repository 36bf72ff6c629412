// A resampling on the CPU: the order of its axes in memory, and the choice of a traversal.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <limits>
#include <new>
#include <numeric>

#include "ops/resample/cpu/traversals.hpp"
#include "runtime/pages.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {
namespace {

using Axis = Resampling::Axis;

/// A problem as the traversals take it, and its `order` in terms of the new axes.
struct Arranged {
  Resampling problem;
  Dims order;
};

/// Where the two layouts differ, sums follow the larger tensor, and moves the destination.
bool follows_source(const Resampling& problem) {
  double ratio = 1;
  for (const Axis& axis : std::span(problem.axes).first(problem.rank)) {
    if (axis.source_stride == 0 && axis.matrix.columns() > 1) return false;
    ratio *= static_cast<double>(axis.matrix.columns()) / static_cast<double>(axis.matrix.rows());
  }
  return ratio > 1 && !problem.only_moves();
}

/// Sorts the axes by their strides, and merges or drops identities.
Arranged arrange(Resampling whole) {
  const bool by_source = follows_source(whole);
  std::array<std::int64_t, max_rank> steps{};
  for (int a = 0; a < whole.rank; ++a) {
    // The stride of a single position means nothing, so such an axis goes outermost.
    Axis& axis = whole.axes[a];
    if (axis.matrix.columns() <= 1) axis.source_stride = 0;
    if (axis.matrix.rows() == 1) axis.destination_stride = 0;
    const std::int64_t step = std::abs(by_source ? axis.source_stride : axis.destination_stride);
    steps[a] = step == 0 ? std::numeric_limits<std::int64_t>::max() : step;
  }
  std::array<int, max_rank> sorted{};
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(std::span(sorted).first(whole.rank), std::greater(),
                           [&](int a) { return steps[a]; });

  Resampling problem = whole;
  problem.rank = 0;
  std::array<int, max_rank> places{};
  for (const int a : std::span(sorted).first(whole.rank)) {
    Axis axis = whole.axes[a];
    const std::int64_t size = axis.matrix.rows();
    if (axis.matrix.is_identity() && size == 1) continue;
    const Axis& outer = problem.axes[std::max(problem.rank - 1, 0)];
    if (problem.rank > 0 && axis.matrix.is_identity() && outer.matrix.is_identity() &&
        outer.source_stride == axis.source_stride * size &&
        outer.destination_stride == axis.destination_stride * size) {
      axis.matrix.filter.input_size = axis.matrix.filter.output_size = size * outer.matrix.rows();
      --problem.rank;
    }
    places[a] = problem.rank;
    problem.axes[problem.rank++] = axis;
  }
  problem.rank = std::max(problem.rank, 1);  // a single element keeps its first axis
  Dims order;
  for (const std::int64_t a : whole.order()) order.push_back(places[a]);
  return {problem, order};
}

/// A large result often lies in memory that was never touched, and huge pages save most of its
/// faults.
void prepare_pages(const Resampling& problem) {
  std::int64_t last = 0;
  for (const Axis& axis : std::span(problem.axes).first(problem.rank)) {
    if (axis.destination_stride < 0) return;
    last += (axis.matrix.rows() - 1) * axis.destination_stride;
  }
  if (last + 1 == problem.destination_count())
    ask_for_huge_pages(problem.destination, (last + 1) * size_of(problem.destination_type));
}

bool has_chunks(const Resampling& problem) {
  return std::ranges::any_of(std::span(problem.axes).first(problem.rank), [](const Axis& axis) {
    return axis.is_long() && axis.matrix.most_taps() > chunk_taps;
  });
}

/// For one long axis. Each chunk is summed as a row of its own, so that threads can share a result.
template <class Real>
void filter_chunks(const Arranged& pass) {
  const Resampling& problem = pass.problem;
  const auto filtered = static_cast<int>(pass.order[0]);
  const AxisMatrix& matrix = problem.axes[filtered].matrix;
  const HostScratch<std::int64_t> first_chunks(matrix.rows() + 1);
  first_chunks[0] = 0;
  for (std::int64_t row = 0; row < matrix.rows(); ++row) {
    const std::int64_t taps = std::max<std::int64_t>(matrix.band<Real>(row).count, 1);
    first_chunks[row + 1] = first_chunks[row] + kit::ceil_div<std::int64_t>(taps, chunk_taps);
  }

  // Sum the chunks, into a dense tensor.
  Resampling chunks = problem;
  std::int64_t count = 1;
  for (int a = problem.rank - 1; a >= 0; --a) {
    chunks.axes[a].destination_stride = count;
    count *= a == filtered ? first_chunks[matrix.rows()] : problem.axes[a].matrix.rows();
  }
  const HostScratch<Real> sums(count);
  chunks.destination = sums.data();
  chunks.destination_type = dtype_of<Real>;
  cpu::filter_tiles<Real>(chunks, pass.order, first_chunks.span());

  // Add up each result's chunks.
  const auto add_chunks = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t result = begin; result < end; ++result) {
      const Real* from = sums.data();
      std::int64_t to = 0;
      std::int64_t row = 0;
      std::int64_t rest = result;
      for (int a = problem.rank - 1; a >= 0; --a) {
        const std::int64_t at = rest % problem.axes[a].matrix.rows();
        rest /= problem.axes[a].matrix.rows();
        to += at * problem.axes[a].destination_stride;
        if (a == filtered) row = at;
        if (a != filtered) from += at * chunks.axes[a].destination_stride;
      }
      ChunkTree<Real> tree;
      for (std::int64_t chunk = first_chunks[row]; chunk < first_chunks[row + 1]; ++chunk)
        tree.add(from[chunk * chunks.axes[filtered].destination_stride]);
      dispatch(problem.destination_type, [&]<class T>(T) {
        if constexpr (std::is_same_v<kit::Wide<T>, Real>)
          static_cast<T*>(problem.destination)[to] = kit::narrow<T>(finish(tree.total()));
      });
    }
  };
  constexpr double effort_per_chunk = 64;
  parallel_for(problem.destination_count(), effort_per_chunk * static_cast<double>(count),
               add_chunks);
}

template <class Real>
void filter(const Resampling& whole) {
  const auto run = [](const Resampling& part) {
    const Arranged arranged = arrange(part);
    if (has_chunks(part)) return filter_chunks<Real>(arranged);
    cpu::filter_tiles<Real>(arranged.problem, arranged.order);
  };
  if (!has_chunks(whole)) return run(whole);
  const Passes passes(whole);
  const HostScratch<Real> scratch(passes.scratch_bytes() / std::int64_t{sizeof(Real)});
  for (const Resampling& pass : passes.place(scratch.data())) run(pass);
}

}  // namespace

void resample_cpu(const Call& call, const Resampling& problem) try {
  prepare_pages(problem);
  if (problem.only_moves()) return cpu::move_lines(arrange(problem).problem);
  (problem.source_type == DType::float64 ? filter<double> : filter<float>)(problem);
} catch (const std::bad_alloc&) {
  fail<MemoryError>(call.name(), "out of host memory for scratch");
}

}  // namespace gridstride::detail
