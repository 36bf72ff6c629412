// What the pull and the push share.
#pragma once

#include "gridstride/kit/divisor.hpp"
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/pack.cuh"
#include "ops/resample/cuda/kernels.hpp"
#include "ops/resample/cuda/tuning.hpp"
#include "traverse/opaque.cuh"

namespace gridstride::detail {

using Divisor = kit::Divisor<std::uint32_t>;

inline Divisor divisor_of(std::int64_t size) { return Divisor(static_cast<std::uint32_t>(size)); }

/// Returns `index % size`, and leaves `index / size` in `index`.
__device__ inline int split_off(int& index, const Divisor& size) {
  const kit::DivMod<std::uint32_t> parts = size.divmod_small(index);
  index = static_cast<int>(parts.quotient);
  return static_cast<int>(parts.remainder);
}

/// One role of `Slices`, as a kernel's argument.
template <class Stride = int>
struct SliceAxis {
  SliceAxis(const Slices::Axis& axis, const Tables& tables)
      : table(tables.of(axis.number)),
        sizes{static_cast<int>(axis.sizes[lead]), static_cast<int>(axis.sizes[other])},
        strides{static_cast<Stride>(axis.strides[lead]), static_cast<Stride>(axis.strides[other])} {}

  Table table;
  int sizes[2];
  Stride strides[2];
};

/// `Count` weights that one instruction loads.
template <class Real, int Count>
struct alignas(kit::min<std::size_t>(Count * sizeof(Real), kit::pack_bytes)) Weights {
  Real of[Count];
};

template <class Real>
__device__ const Weights<Real, tap_group> identity_weights{{1}};

template <class Real>
__device__ const Real* weights_of(const Table& table, int row) {
  return table.weights == nullptr ? identity_weights<Real>.of : static_cast<const Real*>(table.weights) + std::int64_t{row} * static_cast<int>(table.pitch);
}

/// Asks the L2 cache for the memory at `address`, and does not wait for it.
__device__ inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// Calls `visit(T{})` for a float type.
template <class Visit>
void dispatch_float(DType dtype, Visit visit) {
  dispatch(dtype, [&]<class T>(T) {
    if constexpr (kit::is_float<T> ONLY_TYPES) visit(T{});
  });
}

}  // namespace gridstride::detail
