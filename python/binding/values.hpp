// Python objects as the library's views, scalars, sizes and windows.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "core/signature.hpp"
#include "gridstride/gridstride.hpp"

namespace gridstride::python {

namespace nb = nanobind;

/// Thrown for a size or a number that is not a plain one, such as a tracer's symbol.
struct Symbolic : TypeError {
  Symbolic() : TypeError("expected a plain int or float") {}
};

/// The items of a sequence, without a call into Python for each.
class Items {
 public:
  Items(nb::handle sequence)
      : held_(PyTuple_Check(sequence.ptr()) ? nb::borrow<nb::tuple>(sequence) : copy(sequence)) {}

  std::size_t size() const { return held_.size(); }
  nb::handle operator[](std::size_t k) const { return held_[k].ptr(); }

 private:
  static nb::tuple copy(nb::handle sequence) {
    const nb::object list = nb::steal(PySequence_Fast(sequence.ptr(), "expected a sequence"));
    if (!list.is_valid()) throw nb::python_error();
    return nb::tuple(list);
  }

  nb::tuple held_;
};

/// An address that Python holds as an integer.
template <class T>
T* pointer_from(nb::handle address) {
  return reinterpret_cast<T*>(nb::cast<std::uintptr_t>(address));  // NOLINT(*-int-to-ptr)
}

std::int64_t integer_from(nb::handle value);
Dims dims_from(nb::handle values);
double real_from(nb::handle value);
Scalar scalar_from(const char* where, const char* name, nb::handle number);

/// The position of `name` among the parameter's choices.
std::int64_t choice_from(const char* where, const detail::AttributeParameter& parameter,
                         nb::handle name);

/// From the `Windows` of gridstride/_core/windows.py.
Windows windows_from(nb::handle description);

/// The element type with this name. It throws for one that `parameter` could never have.
DType dtype_from(const char* where, const detail::TensorParameter& parameter, nb::handle name);

nb::handle name_of(DType dtype);

/// A view with no memory, for `infer`.
View view_of_spec(const char* where, const detail::TensorParameter& parameter, nb::handle shape,
                  nb::handle dtype_name);

/// Reads the arrays of one call.
///
/// An array comes as an object with DLPack's C exchange API, or as a tuple
/// (address, name of its type, shape, strides in bytes, GPU index or -1). The caller keeps it
/// alive.
class ArrayReader {
 public:
  View read(const char* where, const detail::TensorParameter& parameter, nb::handle array);

  /// The stream that the framework of those arrays now uses on their device.
  CUstream_st* current_stream() const;

  /// Whether any of them has elements, and an address so low that it may be only an offset from
  /// null. A view of a PyTorch tensor without memory has such an address.
  bool has_seen_low_address() const { return has_seen_low_address_; }

 private:
  struct ExchangeApi;

  static const ExchangeApi* exchange_api(nb::handle array);

  const ExchangeApi* exchange_ = nullptr;
  Device device_;
  bool has_seen_low_address_ = false;
};

}  // namespace gridstride::python
