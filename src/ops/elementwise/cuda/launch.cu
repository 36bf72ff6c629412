#include "gridstride/detail/transform_cuda.cuh"
#include "ops/elementwise/problem.hpp"

namespace gridstride::detail {

void elementwise_cuda(const Call& call, const LoopNest& nest, const AnyFunctor& functor) {
  std::visit(
      [&]<class Functor>(const Functor& chosen) {
        transform_cuda<typename Functor::Element, Functor::inputs>(call, nest, chosen);
      },
      functor);
}

}  // namespace gridstride::detail
