// The built-in functors' dense loops, compiled once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/cpu_loops.cpp"
#include "elementwise/backends.hpp"
#include "gridstride/detail/transform_cpu.hpp"

#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

template <class Functor>
void vector_loop(const void* functor, void* out, const void* const* inputs, std::int64_t count) {
  apply_dense<typename Functor::Element, Functor>(
      functor, out, inputs, count, std::make_integer_sequence<int, Functor::inputs>());
}

void run_functor(const LoopNest& nest, const AnyFunctor& functor) {
  std::visit(
      [&]<class Functor>(const Functor& chosen) {
        transform_cpu(nest, vector_loop<Functor>, &chosen);
      },
      functor);
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(run_functor);

void elementwise_cpu(const LoopNest& nest, const AnyFunctor& functor) {
  HWY_DYNAMIC_DISPATCH(run_functor)(nest, functor);
}

}  // namespace gridstride::detail
#endif
