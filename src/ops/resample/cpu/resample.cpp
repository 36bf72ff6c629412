// A resampling on the CPU, one axis and one result at a time.
#include <cstring>
#include <vector>

#include "ops/resample/problem.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {
namespace {

void move(const Resampling& problem) {
  const int size = size_of(problem.source_type);
  const std::int64_t count = problem.destination_count();
  parallel_for(count, 16.0 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t k = begin; k < end; ++k) {
      std::int64_t rest = k;
      std::int64_t from = 0;
      std::int64_t to = 0;
      bool is_inside = true;
      for (int a = problem.rank - 1; a >= 0; --a) {
        const Resampling::Axis& axis = problem.axes[a];
        const std::int64_t at = rest % axis.matrix.rows();
        rest /= axis.matrix.rows();
        const std::int64_t picked = axis.matrix.filter.pick(at);
        is_inside &= picked >= 0;
        from += picked * axis.source_stride;
        to += at * axis.destination_stride;
      }
      std::memcpy(static_cast<char*>(problem.destination) + to * size,
                  is_inside ? static_cast<const char*>(problem.source) + from * size
                            : static_cast<const void*>(&problem.fill),
                  size);
    }
  });
}

template <class Source, class Destination>
void filter_axis(const Resampling& pass) {
  using Real = kit::Wide<Source>;
  const auto filtered = static_cast<int>(pass.order()[0]);
  const Resampling::Axis& own = pass.axes[filtered];
  const AxisFilter& filter = own.matrix.filter;
  std::vector<Real> totals(filter.antialias ? filter.output_size : 0);
  for (std::size_t o = 0; o < totals.size(); ++o) totals[o] = filter.total<Real>(o);
  std::vector<std::vector<std::pair<std::int64_t, Real>>> rows(own.matrix.rows());
  for (std::int64_t row = 0; row < own.matrix.rows(); ++row) {
    for (int run = 0; run < (filter.pads() ? 3 : 1); ++run) {
      const Band band = filter.pads() ? filter.pickers(row, run) : own.matrix.band<Real>(row);
      for (std::int64_t i = band.first; i < band.end(); ++i)
        rows[row].emplace_back(i * own.source_stride, own.matrix.weight(row, i, totals.data()));
    }
  }
  const bool is_long = own.is_long();
  const std::int64_t count = pass.destination_count();
  parallel_for(count, 16.0 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t k = begin; k < end; ++k) {
      std::int64_t rest = k;
      std::int64_t row = 0;
      const auto* from = static_cast<const Source*>(pass.source);
      auto* to = static_cast<Destination*>(pass.destination);
      for (int a = pass.rank - 1; a >= 0; --a) {
        const Resampling::Axis& axis = pass.axes[a];
        const std::int64_t at = rest % axis.matrix.rows();
        rest /= axis.matrix.rows();
        to += at * axis.destination_stride;
        if (a == filtered) row = at;
        if (a != filtered) from += at * axis.source_stride;
      }
      const auto& taps = rows[row];
      Real sum = 0;
      if (is_long) {
        ChunkTree<Real> tree;
        for (std::size_t first = 0; first < taps.size(); first += chunk_taps) {
          Real sums[partial_sums] = {};
          for (std::size_t t = first; t < std::min(taps.size(), first + chunk_taps); ++t) {
            Real& partial = sums[t % partial_sums];
            partial = add_tap(partial, taps[t].second, kit::widen(from[taps[t].first]));
          }
          tree.add(join_partial_sums(sums));
        }
        sum = tree.total();
      } else {
        for (const auto& [offset, weight] : taps)
          sum = add_tap(sum, weight, kit::widen(from[offset]));
      }
      *to = kit::narrow<Destination>(finish(sum));
    }
  });
}

}  // namespace

void resample_cpu(const Call&, const Resampling& problem) {
  if (problem.only_moves()) return move(problem);
  const Passes passes(problem);
  std::vector<double> scratch(passes.scratch_bytes() / 8);
  for (const Resampling& pass : passes.place(scratch.data())) {
    dispatch(pass.source_type, [&]<class Source>(Source) {
      dispatch(pass.destination_type, [&]<class Destination>(Destination) {
        if constexpr (kit::is_float<Source> &&
                      std::is_same_v<kit::Wide<Source>, kit::Wide<Destination>>)
          filter_axis<Source, Destination>(pass);
      });
    });
  }
}

}  // namespace gridstride::detail
