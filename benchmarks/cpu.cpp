// The CPU's peer: OpenBLAS, at the same number of threads.
#include <cblas.h>

#include "cases.hpp"

namespace gridstride::bench {
namespace {

template <class T, class Dot>
Peer openblas(Dot blas_dot, const ConstView& a, const ConstView& b, const View& out) {
  return {"OpenBLAS", [=] {
            *static_cast<T*>(out.data()) =
                blas_dot(static_cast<int>(a.count()), static_cast<const T*>(a.data()), 1,
                         static_cast<const T*>(b.data()), 1);
          }};
}

std::vector<Peer> dot_peers(const ConstView& a, const ConstView& b, const View& out) {
  if (a.dtype() == DType::float32) return {openblas<float>(cblas_sdot, a, b, out)};
  if (a.dtype() == DType::float64) return {openblas<double>(cblas_ddot, a, b, out)};
  return {};
}

}  // namespace

void bench_cpu(Bench& bench) {
  openblas_set_num_threads(num_threads());
  const Peers peers{.dot = dot_peers};
  bench_elementwise(bench, 26, peers);
  bench_reductions(bench, 26, peers);
  bench_axes(bench, 24);
  bench_scatter(bench, 24);
  bench_index(bench, 24);
}

}  // namespace gridstride::bench
