// Annotations and small integer helpers for code that the host and the device share.
#pragma once

#if __cplusplus <= 201703L
#error "gridstride needs C++20. Pass -std=c++20, to nvcc too."
#endif

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define GRIDSTRIDE_HOST_DEVICE __host__ __device__
#else
#define GRIDSTRIDE_HOST_DEVICE
#endif

#ifdef __CUDA_ARCH__
#define GRIDSTRIDE_UNROLL _Pragma("unroll")
#define GRIDSTRIDE_NO_UNROLL _Pragma("unroll 1")
#else
#define GRIDSTRIDE_UNROLL
#define GRIDSTRIDE_NO_UNROLL
#endif

namespace gridstride::kit {

inline constexpr int max_rank = 8;

// The standard library's forms of these need a compiler flag in device code, and the kit is
// compiled with its user's flags.

template <class To, class From>
GRIDSTRIDE_HOST_DEVICE inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

template <class T>
GRIDSTRIDE_HOST_DEVICE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
GRIDSTRIDE_HOST_DEVICE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

/// Rounds up without forming `count + size - 1`, which could wrap. Needs count >= 0, size > 0.
template <class T>
GRIDSTRIDE_HOST_DEVICE constexpr T ceil_div(T count, T size) {
  return count / size + (count % size != 0 ? 1 : 0);
}

/// The number of bits up to the highest one that is set; 0 for 0.
GRIDSTRIDE_HOST_DEVICE constexpr int bit_width(std::uint64_t value) {
  int width = 0;
  for (int step = 32; step > 0; step /= 2) {
    if (value >> step != 0) {
      value >>= step;
      width += step;
    }
  }
  return width + static_cast<int>(value);
}

}  // namespace gridstride::kit
