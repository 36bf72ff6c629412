// One Python class serves every operator, by reading its signature. The package around this module
// allocates the outputs.
#include "operators.hpp"

#include <nanobind/stl/string.h>

#include <memory_resource>
#include <vector>

#include "core/table.hpp"
#include "gil.hpp"
#include "ops/pool/windows.hpp"
#include "values.hpp"

namespace gridstride::python {
namespace {

using detail::AttributeParameter;
using detail::Operator;
using detail::TensorParameter;

/// Scratch memory from a framework. `allocate` maps (bytes, GPU index) to (owner, address).
class FrameworkAllocator : public Allocator {
 public:
  explicit FrameworkAllocator(nb::handle allocate) : allocate_(allocate) {}

  void* allocate(std::size_t bytes, Device device, CUstream_st*) override {
    WithoutGil::call_python([&] {
      const nb::object block = allocate_(bytes, device.index());
      blocks_.emplace_back(pointer_from<void>(block[1]), block);
    });
    return blocks_.back().first;
  }

  void deallocate(void* memory, Device, CUstream_st*) noexcept override {
    WithoutGil::call_python(
        [&] { std::erase_if(blocks_, [&](const auto& block) { return block.first == memory; }); });
  }

 private:
  nb::handle allocate_;
  std::vector<std::pair<void*, nb::object>> blocks_;
};

/// The arguments of one call, converted from Python as the operator's signature says. It owns what
/// the library's `Arguments` refer to.
class Converted {
 public:
  /// The attributes come first, since the operator's name in messages may depend on them. Any that
  /// follow those of the signature are the package's own.
  Converted(const Operator& callee, const Items& values) : signature_(callee.signature) {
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
      const TensorParameter& parameter = signature_.inputs[k];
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

  std::size_t count_for(const detail::Parameters<TensorParameter>& parameters,
                        const Items& values) const {
    const std::size_t count = values.size();
    const bool repeats = parameters.size() > 0 && parameters[parameters.size() - 1].is_repeated;
    expect(count == parameters.size() || (repeats && count + 1 >= parameters.size()));
    return count;
  }

  /// An array is a tuple, a capsule or an object with a shape.
  static bool is_scalar(nb::handle value) {
    if (PyLong_Check(value.ptr()) != 0 || PyFloat_CheckExact(value.ptr())) return true;
    static const nb::handle shape = PyUnicode_InternFromString("shape");
    return !PyTuple_Check(value.ptr()) && !PyCapsule_CheckExact(value.ptr()) &&
           !nb::hasattr(value.type(), shape) && !nb::hasattr(value, shape);
  }

  detail::Attribute convert(const AttributeParameter& parameter, nb::handle value) {
    using Kind = AttributeParameter::Kind;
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

/// `stream` is a handle, or None for the current one of the arrays' framework. `allocate` is None
/// for the library's own pool.
///
/// With `IsWary` it returns false, having done nothing, if a tensor may have no memory.
template <bool IsWary>
bool run(const Operator& callee, nb::handle stream, nb::handle allocate, nb::handle inputs,
         nb::handle outputs, const nb::tuple& attributes) {
  Converted converted(callee, attributes);
  ArrayReader reader;
  const auto read = [&](const TensorParameter& parameter, nb::handle array) {
    return reader.read(converted.where(), parameter, array);
  };
  converted.add_inputs(inputs, read);
  converted.add_outputs(outputs, read);
  if (IsWary && reader.has_seen_low_address()) return false;
  FrameworkAllocator allocator(allocate);
  const Stream chosen(
      stream.is_none() ? reader.current_stream() : pointer_from<CUstream_st>(stream),
      allocate.is_none() ? nullptr : &allocator);
  const WithoutGil released;
  invoke(callee, converted.arguments(), chosen);
  return true;
}

nb::object tuple_of(const Dims& dims) {
  const nb::object tuple = nb::steal(PyTuple_New(dims.size()));
  for (int axis = 0; axis < dims.size(); ++axis)
    PyTuple_SET_ITEM(tuple.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  return tuple;
}

/// The position of the first input with this shape and type, or None.
nb::object twin_of(const detail::Spec& spec, std::span<const detail::Input> inputs) {
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const ConstView* const view = inputs[k].view;
    if (view != nullptr && view->dtype() == spec.dtype && view->shape() == spec.shape) {
      return nb::int_(k);
    }
  }
  return nb::none();
}

/// The (shape, name of type, twin) of each output, or None if any size or number is symbolic. An
/// input is anything with a `shape` and a `dtype`, and `dtype_name` gives the name of the latter.
nb::object infer(const Operator& callee, nb::handle dtype_name, nb::handle inputs,
                 const nb::tuple& attributes) try {
  static const nb::handle shape = PyUnicode_InternFromString("shape");
  static const nb::handle dtype = PyUnicode_InternFromString("dtype");
  Converted converted(callee, attributes);
  nb::object last_type;  // inputs often share it
  nb::object last_name;
  converted.add_inputs(inputs, [&](const TensorParameter& parameter, nb::handle array) {
    nb::object type = array.attr(dtype);
    if (!type.is(last_type)) last_name = dtype_name(type);
    last_type = std::move(type);
    return view_of_spec(converted.where(), parameter, array.attr(shape), last_name);
  });
  nb::list specs;
  const detail::Arguments arguments = converted.arguments();
  for (const detail::Spec& spec : detail::infer(callee, arguments)) {
    specs.append(
        nb::make_tuple(tuple_of(spec.shape), name_of(spec.dtype), twin_of(spec, arguments.inputs)));
  }
  return specs;
} catch (const Symbolic&) {
  return nb::none();
}

/// Whether one byte can name each window's winner, or None if any size is symbolic.
nb::object allows_offsets(nb::handle windows, nb::handle shape) try {
  return nb::bool_(detail::allows_offsets(dims_from(shape), windows_from(windows)));
} catch (const Symbolic&) {
  return nb::none();
}

template <class Parameter>
nb::tuple tuple_of(const detail::Parameters<Parameter>& parameters) {
  nb::list items;
  for (const Parameter& parameter : parameters) items.append(Parameter(parameter));
  return nb::tuple(items);
}

void define_signatures(nb::module_& module) {
  using Kind = AttributeParameter::Kind;
  nb::enum_<Kind>(module, "Kind")
      .value("axis", Kind::axis)
      .value("axes", Kind::axes)
      .value("integer", Kind::integer)
      .value("integers", Kind::integers)
      .value("reals", Kind::reals)
      .value("flag", Kind::flag)
      .value("choice", Kind::choice)
      .value("scalar", Kind::scalar)
      .value("dtype", Kind::dtype)
      .value("windows", Kind::windows);
  nb::class_<AttributeParameter>(module, "AttributeParameter")
      .def_ro("name", &AttributeParameter::name)
      .def_ro("kind", &AttributeParameter::kind);
  nb::class_<TensorParameter>(module, "TensorParameter")
      .def_ro("name", &TensorParameter::name)
      .def_ro("is_optional", &TensorParameter::is_optional)
      .def_ro("is_repeated", &TensorParameter::is_repeated)
      .def_ro("may_be_scalar", &TensorParameter::may_be_scalar)
      .def_prop_ro("holds_indices", [](const TensorParameter& parameter) {
        return parameter.types != detail::Types::any && parameter.types != detail::Types::floats;
      });
}

}  // namespace

void define_operators(nb::module_& module) {
  define_signatures(module);
  nb::class_<Operator>(module, "Operator")
      .def_prop_ro("name", [](const Operator& self) { return self.signature.name; })
      .def_prop_ro("inputs", [](const Operator& self) { return tuple_of(self.signature.inputs); })
      .def_prop_ro("outputs", [](const Operator& self) { return tuple_of(self.signature.outputs); })
      .def_prop_ro("attributes",
                   [](const Operator& self) { return tuple_of(self.signature.attributes); })
      .def("run", run<false>, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("try_run", run<true>, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("infer", infer);
  const nb::dict operators;
  for (const Operator* const entry : detail::all_operators())
    operators[entry->signature.name] = nb::cast(entry, nb::rv_policy::reference);
  module.attr("operators") = operators;
  module.def("allows_offsets", allows_offsets);
}

}  // namespace gridstride::python
