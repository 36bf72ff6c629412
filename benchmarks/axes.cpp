// Sums along axes, on either device: many shapes, and the data that the fast pass leaves undecided.
#include <algorithm>
#include <cstdio>

#include "cases.hpp"

namespace gridstride::bench {
namespace {

struct Case {
  Dims shape;
  Dims axes;
  bool products = false;
};

/// Samples are checked against exact partial sums, which other code makes.
double axes_row(Bench& bench, const std::string& name, const Terms& terms, const Dims& axes) {
  Dims shape = terms.a.shape();
  for (const std::int64_t axis : axes) shape[static_cast<int>(axis)] = 1;
  Tensor result(shape, terms.a.dtype(), bench.device());
  Tensor partial({partial_sum_words}, DType::int64, bench.device());
  Tensor one({}, result.dtype(), bench.device());
  const auto is_right = [&](const Dims& at) {
    const auto own = [&](ConstView x) {
      for (int axis = 0; axis < x.rank(); ++axis) {
        if (std::count(axes.begin(), axes.end(), axis) == 0) x = x.slice(axis, at[axis], 1);
      }
      return x;
    };
    partial_sum(terms.b ? Terms{own(terms.a), own(*terms.b)} : Terms{own(terms.a)}, partial);
    round_sum(partial, Statistic::sum, one);
    return element(one, {}) == element(result, at);
  };
  const auto work = [&] {
    if (!terms.b) return sum(terms.a, axes, result);
    vecdot(terms.a, *terms.b, static_cast<int>(axes[0]), reshaped(result, {result.view().count()}));
  };
  return bench.row(name, bytes_of(terms.a) * (terms.b ? 2 : 1) + bytes_of(result), work,
                   [&] { return holds_at_samples(shape, is_right, 8); });
}

}  // namespace

void bench_axes(Bench& bench, int log_count) {
  const std::int64_t count = std::int64_t{1} << log_count;
  const std::int64_t side = 1 << log_count / 2;
  const std::vector<Case> cases{{{count >> 22, 256, 128, 128}, {0, 2, 3}},
                                {{count >> 22, 255, 127, 127}, {0, 2, 3}},
                                {{count >> 15, 512, 7, 7}, {0, 2, 3}},
                                {{count >> 10, 1024}, {1}, true},
                                {{count >> 10, 1023}, {1}, true},
                                {{side, side}, {0}},
                                {{side - 1, side - 1}, {0}},
                                {{side, side}, {0}, true},
                                {{count >> 8, 256}, {0}},
                                {{count >> 2, 3}, {0}},
                                {{4, count >> 2}, {0}},
                                {{3, count >> 2}, {1}},
                                {{count >> 7, 128}, {1}},
                                {{count >> 6, 49}, {1}},
                                {{count >> 4, 16}, {1}},
                                {{count >> 2, 3}, {1}}};
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float64}) {
    for (const auto& [shape, axes, products] : cases) {
      const std::string name = (products ? "vecdot " : "axes ") + to_string(dtype) + " " +
                               to_string(shape) + " " + to_string(axes);
      if (!bench.wants(name)) continue;
      Tensor a = bench.random(shape, dtype);
      Tensor b = bench.random(shape, dtype);
      const Terms terms = products ? Terms{a, b} : Terms{a};
      const double ordinary = axes_row(bench, name, terms, axes);
      make_cancel(a, b, static_cast<int>(axes[0]));
      const double undecided = axes_row(bench, name + ", all cancels", terms, axes);
      std::printf("  %.2f times the ordinary time\n", undecided / ordinary);
    }
  }
}

}  // namespace gridstride::bench
