// Argument checks that all operators share. `where` is the operator, and `name` the argument.
#pragma once

#include <cstdint>
#include <optional>

#include "core/signature.hpp"
#include "gridstride/scalar.hpp"
#include "gridstride/view.hpp"
#include "runtime/float_environment.hpp"

namespace gridstride::detail {

/// Every element type, for the front ends. The commonest come first.
inline constexpr std::array all_dtypes{
    DType::float32, DType::int64, DType::bfloat16, DType::float16, DType::float64,
    DType::int32,   byte_dtype,   bool_dtype,      int8_dtype,     int16_dtype,
    uint16_dtype,   uint32_dtype, uint64_dtype};

/// A view with the name that messages give it.
struct Argument {
  const char* name;
  const ConstView& view;
};

/// The number of elements. No size may be negative, and their product must be far from overflow.
std::int64_t checked_count(const char* where, const char* name, const Dims& shape);

/// The view describes memory that could exist, so that no offset into it overflows.
void check_view(const char* where, const char* name, const ConstView& view);

/// No two elements of a valid view share memory.
void check_elements_distinct(const char* where, Argument output);

void check_same_dtype(const char* where, Argument argument, Argument model);
void check_dtype(const char* where, Argument argument, DType expected);
void check_types(const char* where, Argument argument, Types allowed);

/// The error for an argument whose element type, called `got`, is not among `allowed`.
[[noreturn]] void refuse_type(std::string_view where, const char* name, Types allowed,
                              std::string_view got);

void check_single(const char* where, Argument argument);
void check_shape(const char* where, Argument argument, const Dims& expected);

/// `position` is that of one of the parameter's choices.
void check_choice(const char* where, const AttributeParameter& parameter, std::int64_t position);

/// The error for a value, called `got`, that is none of them.
[[noreturn]] void refuse_choice(const char* where, const AttributeParameter& parameter,
                                std::string_view got);

/// One of `rank` axes, counted from the front.
int checked_axis(const char* where, const char* name, std::int64_t axis, int rank);

/// `broadcast_shapes`, for an operator that has its own message.
std::optional<Dims> try_broadcast(const Dims& a, const Dims& b);

/// Where `b` broadcasts to `a`: whether they move alike along each axis, and from one start too.
bool have_same_steps(const ConstView& a, const ConstView& b);
bool is_same_view(const ConstView& a, const ConstView& b);

/// No byte of the output is in the input.
void check_disjoint(const char* where, Argument output, Argument input);

/// The scalar is one that an operator on `dtype` can take.
void check_scalar(const char* where, const char* name, const Scalar& scalar, DType dtype);

/// The scalar as the arithmetic type of T.
template <class T>
kit::Wide<T> checked_scalar(const char* where, const char* name, const Scalar& scalar) {
  if constexpr (kit::is_float<T>) {
    const DefaultFloatEnvironment environment;
    const volatile auto rounded =
        std::visit([](const volatile auto& value) { return static_cast<kit::Wide<T>>(value); },
                   scalar.value());
    return rounded;
  } else {
    const auto* const integer = std::get_if<std::int64_t>(&scalar.value());
    if (integer == nullptr) {
      fail<TypeError>(where, "expected ", name, " to be an integer for ", dtype_of<T>,
                      " tensors, got the float ", std::get<double>(scalar.value()));
    }
    if (!std::in_range<T>(*integer)) {
      fail<ValueError>(where, "expected ", name, " to fit in ", dtype_of<T>, ", got ", *integer);
    }
    return static_cast<T>(*integer);
  }
}

}  // namespace gridstride::detail
