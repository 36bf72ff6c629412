// The built-in functors' dense loops, compiled once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/cpu/loops.cpp"
#include <cmath>
#include <cstring>

#include "gridstride/detail/transform_cpu.hpp"
#include "ops/elementwise/problem.hpp"

#include <hwy/foreach_target.h>
#include "traverse/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

/// Takes bfloat16 elements in pairs. Each is then widened and narrowed within its pair's 32 bits,
/// and no lanes have to move.
template <class Functor, int... Input>
HWY_INLINE void apply_to_pairs(const Functor functor, void* out, const void* const* inputs,
                               std::int64_t count, std::integer_sequence<int, Input...>) {
  const BFloat16* const sources[] = {static_cast<const BFloat16*>(inputs[Input])...};
  auto* const results = static_cast<BFloat16*>(out);
  const auto load_pair = [](const BFloat16* pair) {
    std::uint32_t bits;
    std::memcpy(&bits, pair, sizeof bits);
    return bits;
  };
  const auto apply = [&](auto... bits) {
    // As `kit::narrow` rounds, but the result stays in the upper half.
    const float value = functor(kit::bit_cast<float>(bits)...);
    const auto wide = kit::bit_cast<std::uint32_t>(value);
    return std::isnan(value) ? wide | 0x400000 : wide + 0x7fff + (wide >> 16 & 1);
  };
  for (std::int64_t i = 0; i < count / 2; ++i) {
    const std::uint32_t pair =
        apply(load_pair(sources[Input] + 2 * i) << 16 ...) >> 16 |
        (apply(load_pair(sources[Input] + 2 * i) & 0xffff0000 ...) & 0xffff0000);
    std::memcpy(results + 2 * i, &pair, sizeof pair);
  }
  if (count % 2 != 0)
    results[count - 1] = kit::narrow<BFloat16>(functor(kit::widen(sources[Input][count - 1])...));
}

template <class Functor>
void vector_loop(const void* functor, void* out, const void* const* inputs, std::int64_t count) {
  using T = typename Functor::Element;
  constexpr auto each_input = std::make_integer_sequence<int, Functor::inputs>();
  if constexpr (std::is_same_v<T, Float16>) {
    // Compilers do not vectorise with the float16 conversion instructions, so blocks are converted
    // explicitly before and after the loop.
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
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    apply_to_pairs(*static_cast<const Functor*>(functor), out, inputs, count, each_input);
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
