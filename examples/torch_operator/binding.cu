// Checks PyTorch's tensors, and hands them to the kernels. <torch/extension.h> would do for these
// includes, at several times the build time.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "kernels.cuh"

namespace guide {
namespace {

void check(const at::Tensor& x, const char* name, const at::Tensor& factors) {
  TORCH_CHECK_VALUE(factors.dim() == 1 && factors.size(0) == x.size(1), "scale_shift: expected ",
                    name, " of shape [", x.size(1), "], got ", factors.sizes());
  TORCH_CHECK_TYPE(factors.dtype() == x.dtype(), "scale_shift: expected ", name, " of type ",
                   x.dtype(), ", got ", factors.dtype());
  TORCH_CHECK_VALUE(factors.device() == x.device(), "scale_shift: expected ", name, " on ",
                    x.device(), ", got ", factors.device());
}

template <class T>
at::Tensor run(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift, bool packs) {
  const c10::cuda::CUDAGuard guard(x.device());
  at::Tensor y = at::empty(x.sizes(), x.options());
  if (y.numel() == 0) return y;  // there is no Divisor of 0
  const ScaleShift<T> job{static_cast<const T*>(x.const_data_ptr()),
                          static_cast<const T*>(scale.const_data_ptr()),
                          static_cast<const T*>(shift.const_data_ptr()),
                          static_cast<T*>(y.mutable_data_ptr()),
                          x.numel(),
                          kit::Divisor(x.size(2) * x.size(3)),
                          kit::Divisor(x.size(1))};
  (packs ? launch_by_packs<T> : launch_by_elements<T>)(job, c10::cuda::getCurrentCUDAStream());
  return y;
}

auto run_for(at::ScalarType type) {
  switch (type) {
    case at::kHalf: return run<gridstride::Float16>;
    case at::kBFloat16: return run<gridstride::BFloat16>;
    case at::kFloat: return run<float>;
    default:
      TORCH_CHECK_TYPE(type == at::kDouble, "scale_shift: expected x of a float type, got ", type);
      return run<double>;
  }
}

at::Tensor scale_shift(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift,
                       bool packs) {
  TORCH_CHECK_VALUE(x.dim() == 4, "scale_shift: expected x with 4 axes, got ", x.sizes());
  check(x, "scale", scale);
  check(x, "shift", shift);
  return run_for(x.scalar_type())(x.contiguous(), scale.contiguous(), shift.contiguous(), packs);
}

}  // namespace

TORCH_LIBRARY(guide, library) {
  library.def("scale_shift(Tensor x, Tensor scale, Tensor shift, bool packs=True) -> Tensor");
  library.impl("scale_shift", c10::kCUDA, TORCH_FN(scale_shift));
}

}  // namespace guide
