#include "torch/stable_abi.hpp"

#include <dlfcn.h>

#include <bit>

#include "gil.hpp"

namespace gridstride::python::torch {
namespace {

const Abi* loaded = nullptr;

struct NotInspected : std::logic_error {
  NotInspected() : std::logic_error("PyTorch's converter did not inspect its argument") {}
};

/// For objects that the `Abi` keeps until the process ends.
nb::handle kept(nb::object object) { return object.release(); }

}  // namespace

Abi::Abi(nb::handle bridge)
    : library_(dlopen(nb::str(bridge.attr("LIBRARY")).c_str(), RTLD_LAZY | RTLD_NOLOAD)),
      bridge_(bridge.inc_ref()),
      tensors_of_handles_(kept(bridge.attr("tensors_of_handles"))),
      handle_of_tensor_(kept(bridge.attr("handle_of_tensor"))),
      convert_to_symbolic_bool_(find(nb::str(bridge.attr("CONVERTER")).c_str())) {}

void* Abi::find(const char* name) const {
  if (void* const address = dlsym(library_, name)) return address;
  throw nb::key_error(name);
}

void* Abi::current_stream(int gpu) const {
  static const Function<std::int32_t, void**> get{this, "aoti_torch_get_current_cuda_stream"};
  void* stream = nullptr;
  get(gpu, &stream);
  return stream;
}

nb::object Abi::to_python(std::string_view type, Value value) const {
  switch (type[0]) {
    case '?':
      return value != 0 ? to_python(type.substr(1), *pointer_in<Value*>(value)) : nb::none();
    case '[': {
      std::size_t size = 0;
      list_size(pointer_in<ListHandle>(value), &size);
      nb::list items;
      for (std::size_t k = 0; k < size; ++k) {
        Value item = 0;
        list_item(pointer_in<ListHandle>(value), k, &item);
        items.append(to_python(type.substr(1), item));
      }
      return items;
    }
    case 'T': {
      TensorHandle copy = nullptr;
      copy_handle(pointer_in<TensorHandle>(value), &copy);
      return tensors_of_handles_(nb::make_tuple(nb::capsule(copy)))[0];
    }
    case 'f': return nb::float_(std::bit_cast<double>(value));
    case 'b': return nb::bool_(value != 0);
    default: return nb::int_(static_cast<std::int64_t>(value));
  }
}

TensorHandle Abi::from_python(nb::handle tensor) const {
  if (!tensor.is_none())
    return static_cast<TensorHandle>(nb::cast<nb::capsule>(handle_of_tensor_(tensor)).data());
  TensorHandle undefined = nullptr;
  new_undefined(&undefined);
  return undefined;
}

// PyTorch turns any exception but its own and pybind11's into a `RuntimeError`, and the stable ABI
// cannot make either kind. So one of PyTorch's argument converters is shown an object that raises
// the error when it is inspected. The converter throws that on, as pybind11's exception.
void Abi::rethrow(const std::exception_ptr& error) const {
  with_gil([&] {
    const nb::object raising =
        bridge_.attr("Raising")(nb::cpp_function([error] { std::rethrow_exception(error); }));
    std::uint64_t converter[8] = {};  // it fails before it stores a value
    reinterpret_cast<bool (*)(void*, PyObject*, bool)>(convert_to_symbolic_bool_)(
        converter, raising.ptr(), true);
  });
  throw NotInspected();
}

const Abi& abi() { return *loaded; }

void load_abi(nb::handle bridge) {
  if (loaded != nullptr) return;
  auto candidate = std::make_unique<const Abi>(bridge);
  try {
    candidate->rethrow(std::make_exception_ptr(std::runtime_error("a trial")));
  } catch (const NotInspected&) {
    throw nb::key_error(nb::str(bridge.attr("CONVERTER")).c_str());
  } catch (const std::exception&) {
    loaded = candidate.release();
  }
}

}  // namespace gridstride::python::torch
