// The one family of exceptions that the kit and the library throw.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace gridstride {

/// What an error blames.
enum class Cause : std::uint8_t {
  /// The call's arguments. Nothing has been written.
  arguments,
  /// The same, for an axis that the tensor does not have.
  axis,
  /// A value in a tensor, such as an index out of range.
  data,
  /// The machine: its memory, its devices or their driver.
  system,
};

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;

  /// The message is "<where>: <reason>".
  Error(Cause cause, std::string_view where, std::string_view reason)
      : std::runtime_error(std::string(where).append(": ").append(reason)),
        cause_(cause),
        where_size_(where.size()),
        reason_start_(where.size() + 2) {}

  Cause cause() const { return cause_; }
  /// The name of the operator or function that failed.
  std::string_view where() const { return {what(), where_size_}; }
  /// The message without that name.
  std::string_view reason() const { return what() + reason_start_; }

 private:
  Cause cause_ = Cause::arguments;
  std::size_t where_size_ = 0;
  std::size_t reason_start_ = 0;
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

template <class Exception>
inline constexpr Cause usual_cause =
    std::is_same_v<Exception, MemoryError> || std::is_same_v<Exception, DeviceError>
        ? Cause::system
        : Cause::arguments;

/// Throws `Exception` with the message "<where>: <parts...>".
template <class Exception, Cause Blamed = usual_cause<Exception>, class... Parts>
[[noreturn]] void fail(std::string_view where, const Parts&... parts) {
  std::string reason;
  (reason.append(text_of(parts)), ...);
  throw Exception(Blamed, where, reason);
}

}  // namespace detail
}  // namespace gridstride
