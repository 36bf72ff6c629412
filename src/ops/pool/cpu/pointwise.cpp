// Pooling on the CPU, one result at a time.
#include "ops/pool/backends.hpp"
#include "ops/pool/cpu/traversals.hpp"

namespace gridstride::detail::cpu {
namespace {

using Visit = FunctionRef<void(const Point&)>;

/// Visits the points plane by plane, in row-major order. Threads take multiples of `grain`.
void share_points(const Pooling& pooling, const Workers& workers, AxisSize size, std::int64_t grain,
                  Visit visit) {
  const AxisRule* const axes = pooling.geometry.axes;
  const std::int64_t width = axes[2].*size;
  const std::int64_t tasks = element_count(pooling, size) / grain;
  workers.share(tasks, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin * grain; index < end * grain;) {
      Point point = point_at(pooling, size, 1, index);
      for (std::int64_t& w = point.position[2]; w < width && index < end * grain; ++w, ++index)
        visit(point);
    }
  });
}

template <class T>
void write_max(const Pooling& pooling, const Point& output) {
  const AxisRule* const axes = pooling.geometry.axes;
  const Run<std::int64_t> runs[] = {window(pooling, output, 0), window(pooling, output, 1),
                                    window(pooling, output, 2)};
  Point winner = output.at(runs[0].first, runs[1].first, runs[2].first);
  auto best = lowest_value<kit::Wide<T>>;
  for (std::int64_t d = 0; d < runs[0].count; ++d) {
    for (std::int64_t h = 0; h < runs[1].count; ++h) {
      for (std::int64_t w = 0; w < runs[2].count; ++w) {
        const Point tap =
            output.at(runs[0].first + d * axes[0].dilation, runs[1].first + h * axes[1].dilation,
                      runs[2].first + w * axes[2].dilation);
        if (const auto value = kit::widen(tap.in<T>(pooling.source)); displaces(value, best)) {
          best = value;
          winner = tap;
        }
      }
    }
  }
  output.in<T>(pooling.destination) = kit::narrow<T>(best);
  std::int64_t code = 0;
  for (int axis = 0; axis < 3; ++axis) {
    code = code * pooling.radix(axis) + winner.position[axis];
    if (pooling.format == WinnerFormat::offsets)
      code -= axes[axis].hull(output.position[axis]).first;
  }
  if (pooling.format == WinnerFormat::indices) output.in<std::int64_t>(pooling.new_winners) = code;
  if (pooling.format == WinnerFormat::offsets) output.in<std::uint8_t>(pooling.new_winners) = code;
}

template <class T>
void write_mean(const Pooling& pooling, const Point& output) {
  using Real = kit::Wide<T>;
  const Run<std::int64_t> runs[] = {window(pooling, output, 0), window(pooling, output, 1),
                                    window(pooling, output, 2)};
  const Real sum = box_sum<Real>(Leaves<std::int64_t>{runs[0].count, runs[1].count, runs[2].count},
                                 [&](std::int64_t d, std::int64_t h, std::int64_t w) {
                                   const Point tap = output.at(runs[0].first + d, runs[1].first + h,
                                                               runs[2].first + w);
                                   return kit::widen(tap.in<T>(pooling.source));
                                 });
  const auto& [d, h, w] = output.position;
  output.in<T>(pooling.destination) =
      kit::narrow<T>(Divider<Real>::by(pooling.geometry.divisor<Real>(d, h, w))(sum));
}

template <class T>
void run(const Call& call, const Pooling& pooling, const Workers& workers) {
  constexpr AxisSize inputs = &AxisRule::input;
  constexpr AxisSize outputs = &AxisRule::output;
  const auto expect = [&](bool valid, const Point& output) {
    if (!valid) raise_fault(call.name(), winner_fault(pooling.pass), bad_winner(pooling, output));
  };
  const auto for_points = [&](AxisSize size, Visit visit) {
    share_points(pooling, workers, size, 1, visit);
  };
  const bool few_overlaps = pooling.geometry.has_few_overlaps();
  switch (pooling.pass) {
    case PoolPass::max:
      return for_points(outputs, [&](const Point& at) { write_max<T>(pooling, at); });
    case PoolPass::max_backward:
      // Where many windows overlap, few inputs win any of them. Mark the winners with a 1, and sum
      // only for those.
      for_points(inputs, [&](const Point& at) { at.in<T>(pooling.destination) = T{}; });
      share_points(pooling, workers, outputs, plane_size(pooling, outputs), [&](const Point& at) {
        const Winner winner = find_winner(pooling, at);
        expect(winner.status != Winner::Status::invalid, at);
        if (winner.status == Winner::Status::found)
          winner.point.in<T>(pooling.destination) = kit::narrow<T>(1);
      });
      return for_points(inputs, [&](const Point& at) {
        T& result = at.in<T>(pooling.destination);
        if (kit::widen(result) != 0) result = max_gradient<T>(pooling, at, few_overlaps);
      });
    case PoolPass::max_select:
    case PoolPass::unpool_backward:
      return for_points(outputs,
                        [&](const Point& at) { expect(select_winner<T>(pooling, at), at); });
    case PoolPass::unpool:
      for_points(inputs, [&](const Point& at) { at.in<T>(pooling.destination) = T{}; });
      // The last value for an index wins, so a plane stays with one thread.
      return share_points(pooling, workers, outputs, plane_size(pooling, outputs),
                          [&](const Point& at) {
                            const Winner winner = find_winner(pooling, at);
                            expect(winner.status == Winner::Status::found, at);
                            winner.point.in<T>(pooling.destination) = at.in<T>(pooling.source);
                          });
    case PoolPass::mean:
    case PoolPass::mean_backward:
      if constexpr (kit::is_float<T>) {
        if (pooling.pass == PoolPass::mean)
          return for_points(outputs, [&](const Point& at) { write_mean<T>(pooling, at); });
        for_points(inputs, [&](const Point& at) {
          at.in<T>(pooling.destination) = mean_gradient<T>(pooling, at);
        });
      }
  }
}

}  // namespace

void run_pointwise(const Call& call, const Pooling& pooling, const Workers& workers) {
  dispatch(pooling.dtype, [&]<class T>(T) { run<T>(call, pooling, workers); });
}

}  // namespace gridstride::detail::cpu
