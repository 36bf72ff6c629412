// The cases that both devices run. Each device brings its own baselines.
#pragma once

#include "harness.hpp"

namespace gridstride::bench {

/// Each gives the baselines for contiguous vectors; any may be left empty.
struct Baselines {
  std::function<std::vector<Baseline>(const View& out)> fill;
  std::function<std::vector<Baseline>(const ConstView& a, const ConstView& b, const View& out)> add;
  std::function<std::vector<Baseline>(const ConstView& a, const ConstView& b, const View& out)> dot;
  std::function<std::vector<Baseline>(const ConstView& x, const View& out)> sum;
};

/// Large cases have 2^`log_count` elements; the power must be even.
void bench_elementwise(Bench& bench, int log_count, const Baselines& baselines);
void bench_reductions(Bench& bench, int log_count, const Baselines& baselines);

void bench_index(Bench& bench, int log_count);
void bench_axes(Bench& bench, int log_count);
void bench_scatter(Bench& bench, int log_count);

/// Makes the sums of `a`, and of its products with `b`, cancel along `axis` so that they need the
/// exact pass.
void make_cancel(const View& a, const View& b, int axis);

}  // namespace gridstride::bench
