// PyTorch's stable C ABI, as of version 2.11. Its functions are looked up at run time, so one build
// serves every version of PyTorch, and needs none of its headers.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace gridstride::python::torch {

namespace nb = nanobind;

/// An argument or a result on a kernel's stack. It holds a number's bits, or owns a handle. An
/// optional one is 0 or owns a pointer to another `Value`.
using Value = std::uint64_t;

/// Handles of PyTorch's objects.
using TensorHandle = struct TensorObject*;
using ListHandle = struct ListObject*;
using LibraryHandle = struct LibraryObject*;

using BoxedKernel = void (*)(Value* stack, std::uint64_t arguments, std::uint64_t results);

template <class Pointer>
Pointer pointer_in(Value value) {
  return reinterpret_cast<Pointer>(value);  // NOLINT(*-int-to-ptr)
}

inline Value value_of(TensorHandle tensor) { return reinterpret_cast<Value>(tensor); }

class Abi {
  /// Throws `LookupError`, with the name, if PyTorch lacks the function.
  void* find(const char* name) const;

  /// Each of these functions returns 0, or logs an error.
  template <class... Parameters>
  struct Function {
    Function(const Abi* abi, const char* name) : address(abi->find(name)) {}
    bool succeeds(Parameters... arguments) const {
      return reinterpret_cast<std::int32_t (*)(Parameters...)>(address)(arguments...) == 0;
    }
    /// For a call that only a mistake of ours can fail.
    void operator()(Parameters... arguments) const {
      if (!succeeds(arguments...)) throw std::logic_error("a call of PyTorch's stable ABI failed");
    }

    void* address;
  };

  void* library_;

 public:
  /// `bridge` is the module `gridstride._frameworks.torch.bridge`.
  explicit Abi(nb::handle bridge);

  /// The version whose conventions we follow.
  static constexpr std::uint64_t version = (std::uint64_t{2} << 56) | (std::uint64_t{11} << 48);
  static constexpr std::int32_t byte_type = 0;
  static constexpr std::int32_t cpu_device = 0;
  static constexpr std::int32_t cuda_device = 1;

  Function<TensorHandle, bool*> is_defined{this, "aoti_torch_is_defined"};
  Function<TensorHandle, std::int64_t*> get_rank{this, "aoti_torch_get_dim"};
  Function<TensorHandle, std::int64_t**> get_sizes{this, "aoti_torch_get_sizes"};
  Function<TensorHandle, std::int64_t**> get_strides{this, "aoti_torch_get_strides"};
  Function<TensorHandle, std::int64_t*> get_offset{this, "aoti_torch_get_storage_offset"};
  Function<TensorHandle, std::int32_t*> get_dtype{this, "aoti_torch_get_dtype"};
  Function<TensorHandle, std::int32_t*> get_device_type{this, "aoti_torch_get_device_type"};
  Function<TensorHandle, std::int32_t*> get_device_index{this, "aoti_torch_get_device_index"};
  Function<TensorHandle, void**> get_data_to_read{this, "torch_get_const_data_ptr"};
  /// It copies a lazy clone.
  Function<TensorHandle, void**> get_data_to_write{this, "torch_get_mutable_data_ptr"};
  /// Rank, sizes, strides, element type, device type and device index.
  Function<std::int64_t, const std::int64_t*, const std::int64_t*, std::int32_t, std::int32_t,
           std::int32_t, TensorHandle*>
      empty_strided{this, "aoti_torch_empty_strided"};
  Function<TensorHandle*> new_undefined{this, "aoti_torch_new_uninitialized_tensor"};
  Function<TensorHandle, TensorHandle*> copy_handle{this, "aoti_torch_new_tensor_handle"};
  Function<TensorHandle> delete_tensor{this, "aoti_torch_delete_tensor_object"};

  Function<ListHandle, std::size_t*> list_size{this, "torch_list_size"};
  Function<ListHandle, std::size_t, Value*> list_item{this, "torch_list_get_item"};
  Function<ListHandle> delete_list{this, "torch_delete_list"};

  /// Namespace, dispatch key, and a file and line for messages.
  Function<const char*, const char*, const char*, std::uint32_t, LibraryHandle*> new_library{
      this, "aoti_torch_library_init_impl"};
  Function<LibraryHandle, const char*, BoxedKernel, std::uint64_t> add_kernel{this,
                                                                              "torch_library_impl"};
  Function<LibraryHandle> delete_library{this, "aoti_torch_delete_library_object"};

  /// Only a build of PyTorch with CUDA has this, so it is looked up on first use.
  void* current_stream(int gpu) const;

  // These need the GIL. `type` is that of `for_each_leaf`.
  nb::object to_python(std::string_view type, Value value) const;
  /// None gives an undefined tensor.
  TensorHandle from_python(nb::handle tensor) const;

  /// Throws the exception again, in a form that PyTorch raises in Python with its type intact.
  [[noreturn]] void rethrow(const std::exception_ptr& error) const;

 private:
  nb::handle bridge_;
  nb::handle tensors_of_handles_;
  nb::handle handle_of_tensor_;
  void* convert_to_symbolic_bool_;
};

/// `load_abi` must have succeeded before. It needs the GIL.
const Abi& abi();
void load_abi(nb::handle bridge);

/// Walks a value. A type is one of "T", "i", "f" and "b", for a tensor, an integer, a float and a
/// bool, after a "?" for each level that is optional and a "[" for each that is a list.
///
/// `on_count` gets the number of items of each such level, before them. `on_leaf` gets a letter and
/// a value. If `Frees`, the levels are freed on the way.
template <bool Frees, class OnCount, class OnLeaf>
void for_each_leaf(std::string_view type, Value value, OnCount on_count, OnLeaf on_leaf) {
  if (type[0] == '?') {
    Value* const inner = pointer_in<Value*>(value);
    on_count(inner != nullptr ? 1 : 0);
    if (inner != nullptr) for_each_leaf<Frees>(type.substr(1), *inner, on_count, on_leaf);
    if (Frees) delete inner;
  } else if (type[0] == '[') {
    const auto list = pointer_in<ListHandle>(value);
    std::size_t size = 0;
    abi().list_size(list, &size);
    on_count(size);
    for (std::size_t k = 0; k < size; ++k) {
      Value item = 0;
      abi().list_item(list, k, &item);
      for_each_leaf<Frees>(type.substr(1), item, on_count, on_leaf);
    }
    if (Frees) abi().delete_list(list);
  } else {
    on_leaf(type[0], value);
  }
}

struct TensorDeleter {
  void operator()(TensorHandle tensor) const { abi().delete_tensor.succeeds(tensor); }
};

using OwnedTensor = std::unique_ptr<TensorObject, TensorDeleter>;

}  // namespace gridstride::python::torch
