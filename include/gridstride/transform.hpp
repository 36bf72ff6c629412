// An elementwise operator from a functor of your own.
#pragma once

#include <array>

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/transform_cpu.hpp"
#ifdef __CUDACC__
#include "gridstride/detail/transform_cuda.cuh"
#endif

namespace gridstride {

// The body differs between the two compilers, so the linker must not take one for the other.
#ifdef __CUDACC__
inline namespace with_cuda {
#else
inline namespace without_cuda {
#endif

/// Computes `out = functor(inputs...)` element by element, for up to four inputs of element type
/// `T`, with the checks, broadcasting and fast paths of the built-in operators. The functor takes
/// and returns `kit::Wide<T>`, which is `float` for the 16-bit types and otherwise `T`. It is
/// called from many threads, in no fixed order. For GPU tensors, compile the call with nvcc and
/// mark the functor `GRIDSTRIDE_HOST_DEVICE`.
template <Element T, class Functor, class... Inputs>
void transform(Stream stream, const View& out, const Functor& functor, const Inputs&... inputs) {
  constexpr int count = sizeof...(Inputs);
  static_assert(count < detail::max_operands, "transform takes at most four inputs");
  const std::array<ConstView, count> views{ConstView(inputs)...};
  const detail::LoopNest nest = detail::check_transform(dtype_of<T>, out, views);
  const detail::Call call("transform", out.device(), stream);
  if (out.device().is_cpu()) {
    detail::transform_cpu(nest, detail::dense_loop<T, count, Functor>, &functor);
  } else {
#ifdef __CUDACC__
    detail::transform_cuda<T, count>(call, nest, functor);
#else
    detail::fail<DeviceError>("transform", "out is on ", out.device(),
                              ", so the call must be compiled by nvcc");
#endif
  }
}

/// The same, on the default stream.
template <Element T, class Functor, class... Inputs>
void transform(const View& out, const Functor& functor, const Inputs&... inputs) {
  transform<T>(Stream(), out, functor, inputs...);
}

}  // namespace
}  // namespace gridstride
