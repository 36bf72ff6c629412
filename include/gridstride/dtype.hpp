// Element types, as run-time values and as C++ types.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "gridstride/kit/error.hpp"
#include "gridstride/kit/float16.hpp"

namespace gridstride {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { float16, bfloat16, float32, float64, int32, int64 };

namespace detail {

// Types that only the Python package passes. Sums and means read them all, and max pooling saves
// its winners for autograd as bytes. The two lowest bits of each are the logarithm of its size.
inline constexpr DType byte_dtype{128};
inline constexpr DType uint16_dtype{129};
inline constexpr DType uint32_dtype{130};
inline constexpr DType uint64_dtype{131};
inline constexpr DType int8_dtype{132};
inline constexpr DType int16_dtype{133};
inline constexpr DType bool_dtype{136};

constexpr bool is_internal(DType dtype) {
  return (dtype >= byte_dtype && dtype <= int16_dtype) || dtype == bool_dtype;
}

}  // namespace detail

/// A C++ type that has a `DType`: a 16-bit float such as `Float16` or `BFloat16`, `float`,
/// `double`, or a signed integer of 32 or 64 bits.
template <class T>
concept Element = kit::is_float16<T> || std::is_same_v<T, float> || std::is_same_v<T, double> ||
    (std::is_integral_v<T>&& std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));

/// The `DType` of the C++ type `T`.
template <Element T>
inline constexpr DType dtype_of = kit::is_bfloat16<T>         ? DType::bfloat16
                                  : kit::is_float16<T>        ? DType::float16
                                  : std::is_same_v<T, float>  ? DType::float32
                                  : std::is_same_v<T, double> ? DType::float64
                                  : sizeof(T) == 4            ? DType::int32
                                                              : DType::int64;

/// Calls `visitor(T{})`, where `T` is the C++ type of `dtype`, and returns its result.
template <class Visitor>
decltype(auto) dispatch(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::float16: return visitor(Float16{});
    case DType::bfloat16: return visitor(BFloat16{});
    case DType::float32: return visitor(float{});
    case DType::float64: return visitor(double{});
    case DType::int32: return visitor(std::int32_t{});
    case DType::int64: return visitor(std::int64_t{});
  }
  detail::fail<TypeError>("dispatch", "unknown dtype ", static_cast<int>(dtype));
}

/// The size of one element, in bytes.
inline int size_of(DType dtype) {
  if (detail::is_internal(dtype)) return 1 << (static_cast<int>(dtype) & 3);
  return dispatch(dtype, [](auto zero) { return static_cast<int>(sizeof(zero)); });
}

/// Whether it is one of the four floating-point types.
constexpr bool is_float(DType dtype) { return dtype <= DType::float64; }

/// The type's name, such as "float32".
std::string to_string(DType dtype);

}  // namespace gridstride
