// A transform on the CPU. Only the dense loop knows the functor; the traversal is compiled once.
#pragma once

#include <cstdint>
#include <utility>

#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/kit/float16.hpp"

namespace gridstride::detail {

/// Applies a functor to `count` contiguous elements. `out` may equal an input.
using DenseLoop = void (*)(const void* functor, void* out, const void* const* inputs,
                           std::int64_t count);

/// Always inlined, so that it is vectorised for its caller's instruction set.
template <class T, class Functor, int... Input>
[[gnu::always_inline]] inline void apply_dense(const void* erased, void* out,
                                               const void* const* inputs, std::int64_t count,
                                               std::integer_sequence<int, Input...>) {
  const Functor functor = *static_cast<const Functor*>(erased);
  [[maybe_unused]] const T* const sources[] = {static_cast<const T*>(inputs[Input])..., nullptr};
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = kit::narrow<T>(functor(kit::widen(sources[Input][i])...));
  }
}

template <class T, int Inputs, class Functor>
void dense_loop(const void* functor, void* out, const void* const* inputs, std::int64_t count) {
  apply_dense<T, Functor>(functor, out, inputs, count, std::make_integer_sequence<int, Inputs>());
}

/// Runs `loop` over the nest, whose operand 0 is the output, on the library's threads.
void transform_cpu(const LoopNest& nest, DenseLoop loop, const void* functor);

}  // namespace gridstride::detail
