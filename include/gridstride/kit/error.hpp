// The one family of exceptions that the kit and the library throw.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace gridstride {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// A shape, stride, size or device that does not fit.
struct ValueError : Error {
  using Error::Error;
};
/// An element type that does not fit.
struct TypeError : Error {
  using Error::Error;
};
/// An index or axis out of range.
struct IndexError : Error {
  using Error::Error;
};
/// Host or device memory ran out.
struct MemoryError : Error {
  using Error::Error;
};
/// CUDA is missing, or it reported a failure.
struct DeviceError : Error {
  using Error::Error;
};

namespace detail {

template <class Part>
std::string text_of(const Part& part) {
  if constexpr (std::is_convertible_v<Part, std::string_view>) {
    return std::string(std::string_view(part));
  } else {
    using std::to_string;
    return to_string(part);
  }
}

/// Throws `Exception` with the message "<where>: <parts...>".
template <class Exception, class... Parts>
[[noreturn]] void fail(std::string_view where, const Parts&... parts) {
  std::string message = std::string(where) + ": ";
  (message.append(text_of(parts)), ...);
  throw Exception(message);
}

}  // namespace detail
}  // namespace gridstride
