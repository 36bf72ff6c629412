// One Python class serves every operator, by reading its signature. The package around this module
// allocates the outputs.
#include "operators.hpp"

#include <nanobind/stl/string.h>

#include <vector>

#include "converted.hpp"
#include "core/table.hpp"
#include "gil.hpp"
#include "ops/pool/problem.hpp"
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
    with_gil([&] {
      const nb::object block = allocate_(bytes, device.index());
      blocks_.emplace_back(pointer_from<void>(block[1]), block);
    });
    return blocks_.back().first;
  }

  void deallocate(void* memory, Device, CUstream_st*) noexcept override {
    with_gil(
        [&] { std::erase_if(blocks_, [&](const auto& block) { return block.first == memory; }); });
  }

 private:
  nb::handle allocate_;
  std::vector<std::pair<void*, nb::object>> blocks_;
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
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(dims[axis]).release().ptr());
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

/// The first `count` float32 samples that fractional pooling draws from a seed.
nb::bytes seeded_samples(std::int64_t seed, std::int64_t count) {
  const detail::Samples samples{.seed = detail::Samples::mix(seed), .channel_stride = 1};
  std::vector<float> values(count);
  for (std::int64_t k = 0; k < count; ++k) values[k] = samples.read<float>(0, k, 0);
  return nb::bytes(values.data(), values.size() * sizeof(float));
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
      .def_prop_ro("aliases",
                   [](const TensorParameter& parameter) {
                     nb::list names;
                     for (const char* const name : parameter.aliases) {
                       if (name != nullptr) names.append(name);
                     }
                     return nb::tuple(names);
                   })
      .def_prop_ro("holds_indices", [](const TensorParameter& parameter) {
        using enum detail::Types;
        return parameter.types == integers || parameter.types == int64 ||
               parameter.types == int64_or_bytes;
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
  module.def("seeded_samples", seeded_samples);
}

}  // namespace gridstride::python
