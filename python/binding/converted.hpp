// A call's Python arguments, in the form that the library's operators take.
#pragma once

#include <memory_resource>
#include <vector>

#include "core/operator.hpp"
#include "values.hpp"

namespace gridstride::python {

/// The arguments of one call, converted from Python as the operator's signature says. It owns what
/// the library's `Arguments` refer to.
class Converted {
 public:
  /// The attributes come first, since the operator's name in messages may depend on them. Any that
  /// follow those of the signature are the package's own.
  Converted(const detail::Operator& callee, const Items& values) : signature_(callee.signature) {
    expect(values.size() >= signature_.attributes.size());
    attributes_.reserve(signature_.attributes.size());
    for (std::size_t k = 0; k < signature_.attributes.size(); ++k)
      attributes_.push_back(convert(signature_.attributes[k], values[k]));
    where_ = callee.name({signature_, attributes_});
  }

  /// `read(parameter, array)` gives an array's view.
  template <class Read>
  void add_inputs(const Items& values, Read read) {
    const std::size_t count = count_for(signature_.inputs, values);
    inputs_.resize(count);
    for (std::size_t k = 0; k < count; ++k) {
      const detail::TensorParameter& parameter = signature_.inputs[k];
      const nb::handle value = values[k];
      if (value.is_none()) continue;
      if (parameter.may_be_scalar && is_scalar(value)) {
        inputs_[k].scalar = keep(scalar_from(where(), parameter.name, value));
      } else {
        inputs_[k].view = keep<ConstView>(read(parameter, value));
      }
    }
  }

  template <class Read>
  void add_outputs(const Items& values, Read read) {
    const std::size_t count = count_for(signature_.outputs, values);
    outputs_.resize(count);
    for (std::size_t k = 0; k < count; ++k)
      outputs_[k].view = keep(read(signature_.outputs[k], values[k]));
  }

  const char* where() const { return where_.c_str(); }
  detail::Arguments arguments() const {
    return {{signature_, attributes_}, where(), inputs_, outputs_};
  }

 private:
  void expect(bool fits_signature) const {
    if (!fits_signature) throw std::logic_error(signature_.name + std::string(": bad signature"));
  }

  std::size_t count_for(const detail::Parameters<detail::TensorParameter>& parameters,
                        const Items& values) const {
    expect(parameters.accepts(values.size()));
    return values.size();
  }

  /// An array is a tuple, or an object with a shape.
  static bool is_scalar(nb::handle value) {
    if (PyLong_Check(value.ptr()) != 0 || PyFloat_CheckExact(value.ptr())) return true;
    static const nb::handle shape = PyUnicode_InternFromString("shape");
    return !PyTuple_Check(value.ptr()) && !nb::hasattr(value.type(), shape) &&
           !nb::hasattr(value, shape);
  }

  detail::Attribute convert(const detail::AttributeParameter& parameter, nb::handle value) {
    using Kind = detail::AttributeParameter::Kind;
    if (value.is_none()) return {};
    switch (parameter.kind) {
      case Kind::axis:
      case Kind::integer: return integer_from(value);
      case Kind::axes:
      case Kind::integers: return keep_list(value, integer_from);
      case Kind::reals: return keep_list(value, real_from);
      case Kind::flag: return nb::cast<bool>(value);
      case Kind::choice: return choice_from(signature_.name, parameter, value);
      case Kind::scalar: return scalar_from(signature_.name, parameter.name, value);
      case Kind::dtype: return dtype_from(signature_.name, {parameter.name}, value);
      case Kind::windows: return keep(windows_from(value));
    }
    return {};
  }

  /// A copy that lives as long as this object.
  template <class T>
  const T* keep(const T& value) {
    static_assert(std::is_trivially_destructible_v<T>);
    return allocator().new_object<T>(value);
  }

  template <class T>
  std::span<const T> keep_list(const Items& items, T (*convert_item)(nb::handle)) {
    T* const values = allocator().allocate_object<T>(items.size());
    for (std::size_t k = 0; k < items.size(); ++k) values[k] = convert_item(items[k]);
    return {values, items.size()};
  }

  std::pmr::polymorphic_allocator<> allocator() { return &memory_; }

  const detail::Signature& signature_;
  std::string where_;
  /// An ordinary call's values fit in the buffer, so it allocates nothing.
  std::byte buffer_[4096];
  std::pmr::monotonic_buffer_resource memory_{buffer_, sizeof(buffer_)};
  std::pmr::vector<detail::Input> inputs_{&memory_};
  std::pmr::vector<detail::Output> outputs_{&memory_};
  std::pmr::vector<detail::Attribute> attributes_{&memory_};
};

}  // namespace gridstride::python
