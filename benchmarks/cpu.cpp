// The CPU's baseline: OpenBLAS, at the same number of threads.
#include <cblas.h>

#include "cases.hpp"

namespace gridstride::bench {
namespace {

template <class T, class Dot>
Baseline openblas(Dot blas_dot, const ConstView& a, const ConstView& b, const View& out) {
  return {"OpenBLAS", [=] {
            *static_cast<T*>(out.data()) =
                blas_dot(static_cast<int>(a.count()), static_cast<const T*>(a.data()), 1,
                         static_cast<const T*>(b.data()), 1);
          }};
}

std::vector<Baseline> dot_baselines(const ConstView& a, const ConstView& b, const View& out) {
  if (a.dtype() == DType::float32) return {openblas<float>(cblas_sdot, a, b, out)};
  if (a.dtype() == DType::float64) return {openblas<double>(cblas_ddot, a, b, out)};
  return {};
}

}  // namespace

void bench_cpu(Bench& bench) {
  openblas_set_num_threads(num_threads());
  const Baselines baselines{.dot = dot_baselines};
  bench_elementwise(bench, 26, baselines);
  bench_reductions(bench, 26, baselines);
  bench_axes(bench, 24);
  bench_scatter(bench, 24);
  bench_index(bench, 24);
}

}  // namespace gridstride::bench
