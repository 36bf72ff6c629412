// Python arguments as the library's views, scalars and streams.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "gil.hpp"
#include "gridstride/gridstride.hpp"

namespace gridstride::python {

namespace nb = nanobind;

/// Reads the arguments of one call, and gives it its stream and scratch memory.
///
/// An array comes as an object with DLPack's C exchange API, as a DLPack capsule, or as a tuple
/// (address, dtype, shape, strides in bytes, GPU index or -1). The caller keeps it alive.
class Arguments : private Allocator {
 public:
  /// `stream` is a handle, or None for the one that the exchange API names. `allocate` is None for
  /// the library's own pool, or maps (bytes, GPU index) to (owner, address).
  Arguments(const char* where, nb::handle stream, nb::handle allocate)
      : where_(where), stream_(stream), allocate_(allocate) {}

  View view(const char* name, nb::handle array);
  /// Nothing, unless the array holds uint8 and has the exchange API. The view's `dtype` is a dummy.
  std::optional<View> bytes(const char* name, nb::handle array) const;
  Scalar scalar(const char* name, nb::handle number) const;
  Operand operand(const char* name, nb::handle value);

  /// Calls `function(values..., stream)` without the GIL. A braced tuple is evaluated in order, so
  /// the first bad argument is the one reported.
  template <class Function, class... Values>
  void call(Function function, const std::tuple<Values...>& values) {
    const Stream chosen = stream();
    const WithoutGil released;
    std::apply([&](const Values&... value) { function(value..., chosen); }, values);
  }

 private:
  struct ExchangeApi;

  static const ExchangeApi* exchange_api(nb::handle array);
  Stream stream();
  void* allocate(std::size_t bytes, Device device, CUstream_st*) override;
  void deallocate(void* memory, Device, CUstream_st*) noexcept override;

  const char* where_;
  nb::handle stream_;
  nb::handle allocate_;
  const ExchangeApi* exchange_ = nullptr;
  Device device_;
  std::vector<std::pair<void*, nb::object>> scratch_;
};

/// An address that Python holds as an integer.
template <class T>
T* pointer_from(nb::handle address) {
  return reinterpret_cast<T*>(nb::cast<std::uintptr_t>(address));  // NOLINT(*-int-to-ptr)
}

}  // namespace gridstride::python
