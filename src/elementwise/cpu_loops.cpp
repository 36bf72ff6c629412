// The built-in functors' dense loops, compiled once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/cpu_loops.cpp"
#include "elementwise/backends.hpp"
#include "gridstride/detail/transform_cpu.hpp"

#include <hwy/foreach_target.h>
#include "runtime/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

template <class Functor>
void vector_loop(const void* functor, void* out, const void* const* inputs, std::int64_t count) {
  using T = typename Functor::Element;
  constexpr auto each_input = std::make_integer_sequence<int, Functor::inputs>();
  if constexpr (std::is_same_v<T, Float16>) {
    // Compilers do not find the conversion instructions, so convert in blocks around the loop.
    constexpr std::int64_t block = 256;
    float wide[2][block];
    const void* const sources[] = {wide[0], wide[1]};
    for (std::int64_t done = 0; done < count; done += block) {
      const std::int64_t size = std::min(block, count - done);
      for (int k = 0; k < Functor::inputs; ++k) {
        widen_all(static_cast<const T*>(inputs[k]) + done, wide[k], size);
      }
      apply_dense<float, Functor>(functor, wide[0], sources, size, each_input);
      narrow_all(wide[0], static_cast<T*>(out) + done, size);
    }
  } else {
    apply_dense<T, Functor>(functor, out, inputs, count, each_input);
  }
}

void run_functor(const LoopNest& nest, const AnyFunctor& functor) {
  std::visit([&]<class Functor>(
                 const Functor& chosen) { transform_cpu(nest, vector_loop<Functor>, &chosen); },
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
