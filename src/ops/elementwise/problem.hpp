// What the elementwise operators ask of each back end.
#pragma once

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/loop_nest.hpp"
#include "ops/elementwise/arithmetic.hpp"

namespace gridstride::detail {

void elementwise_cpu(const LoopNest& nest, const AnyFunctor& functor);
void elementwise_cuda(const Call& call, const LoopNest& nest, const AnyFunctor& functor);

}  // namespace gridstride::detail
