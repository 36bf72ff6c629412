// The arithmetic of the elementwise operators, for both back ends.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>
#include <variant>

#include "gridstride/dtype.hpp"
#include "gridstride/kit/detail/bits.hpp"

namespace gridstride::detail {

/// a * b + c, rounded once for floats and wrapped for integers.
template <class T>
GRIDSTRIDE_HOST_DEVICE inline T multiply_add(T a, T b, T c) {
  if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(Unsigned(a) * Unsigned(b) + Unsigned(c));
  } else {
    return std::fma(a, b, c);
  }
}

/// Fill. It only moves bits, so T is `BitsOf` the element type.
template <class T>
struct Constant {
  using Element = T;
  static constexpr int inputs = 0;
  T value;
  GRIDSTRIDE_HOST_DEVICE T operator()() const { return value; }
};

/// Copy. Here too, T is `BitsOf` the element type.
template <class T>
struct Identity {
  using Element = T;
  static constexpr int inputs = 1;
  GRIDSTRIDE_HOST_DEVICE T operator()(T x) const { return x; }
};

/// scale * x + shift, which serves every operation with a scalar. A scale of 1 or -1 and a shift of
/// -0 add no rounding, and keep signed zeros right.
template <class T>
struct Affine {
  using Element = T;
  static constexpr int inputs = 1;
  kit::Wide<T> scale;
  kit::Wide<T> shift;
  GRIDSTRIDE_HOST_DEVICE kit::Wide<T> operator()(kit::Wide<T> x) const {
    return multiply_add(scale, x, shift);
  }
};

/// alpha * x + y. With an alpha of 1 or -1 it also serves add and subtract.
template <class T>
struct Axpy {
  using Element = T;
  static constexpr int inputs = 2;
  kit::Wide<T> alpha;
  GRIDSTRIDE_HOST_DEVICE kit::Wide<T> operator()(kit::Wide<T> x, kit::Wide<T> y) const {
    return multiply_add(alpha, x, y);
  }
};

template <class T>
struct Multiply {
  using Element = T;
  static constexpr int inputs = 2;
  GRIDSTRIDE_HOST_DEVICE kit::Wide<T> operator()(kit::Wide<T> a, kit::Wide<T> b) const {
    if constexpr (std::is_integral_v<T>) {
      return multiply_add(a, b, T{0});
    } else {
      return a * b;
    }
  }
};

template <class... Bits>
struct FunctorList {
  template <class... T>
  using With =
      std::variant<Constant<Bits>..., Identity<Bits>..., Affine<T>..., Axpy<T>..., Multiply<T>...>;
};

/// Every functor that the back ends are compiled for.
using AnyFunctor =
    FunctorList<std::uint16_t, std::uint32_t, std::uint64_t>::With<Float16, BFloat16, float, double,
                                                                   std::int32_t, std::int64_t>;

}  // namespace gridstride::detail
