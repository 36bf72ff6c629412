// Numbers as arguments of operators.
#pragma once

#include <concepts>
#include <cstdint>
#include <utility>
#include <variant>

#include "gridstride/view.hpp"

namespace gridstride {

/// An integer or a float; any C++ number converts to it. An operator rounds it to its tensors'
/// type, or to float32 for the 16-bit types. For an integer tensor it must be an integer that the
/// type holds.
class Scalar {
 public:
  template <std::integral T>
  Scalar(T value) : value_(static_cast<std::int64_t>(value)) {
    if (!std::in_range<std::int64_t>(+value)) {
      detail::fail<ValueError>("Scalar", "expected an integer that int64 holds, got ", value);
    }
  }

  template <std::floating_point T>
  Scalar(T value) : value_(static_cast<double>(value)) {}

  const std::variant<std::int64_t, double>& value() const { return value_; }

 private:
  std::variant<std::int64_t, double> value_;
};

/// An argument that may be a tensor or a scalar. Both convert to it.
class Operand {
 public:
  template <class T, class = std::enable_if_t<std::is_convertible_v<const T&, Scalar> ||
                                              std::is_convertible_v<const T&, ConstView>>>
  Operand(const T& value)
      : value_(
            std::conditional_t<std::is_convertible_v<const T&, Scalar>, Scalar, ConstView>(value)) {
  }

  /// Exactly one of these two returns a pointer that is not null.
  const ConstView* tensor() const { return std::get_if<ConstView>(&value_); }
  const Scalar* scalar() const { return std::get_if<Scalar>(&value_); }

 private:
  std::variant<Scalar, ConstView> value_;
};

}  // namespace gridstride
