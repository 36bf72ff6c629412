#include "arguments.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>

namespace gridstride::python {

using detail::fail;
using DlTensor = nb::dlpack::dltensor;

/// The layout of DLPack 1.3's table of functions. Each returns 0, or sets a Python error.
struct Arguments::ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeApi* older;
  void* owning_functions[3];
  int (*describe)(void* object, DlTensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** stream);
};

namespace {

constexpr int dlpack_cpu = 1;
constexpr int dlpack_cuda = 2;
constexpr int dlpack_pinned = 3;

void check_rank(const char* where, const char* name, std::size_t rank) {
  if (rank <= max_rank) return;
  fail<ValueError>(where, "expected ", name, " to have at most ", max_rank, " axes, got ", rank,
                   "; reshape it to merge some");
}

DType dtype_from(const char* where, const char* name, nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return type.code == static_cast<std::uint8_t>(code) && type.bits == bits && type.lanes == 1;
  };
  if (is(Code::Float, 32)) return DType::float32;
  if (is(Code::Bfloat, 16)) return DType::bfloat16;
  if (is(Code::Float, 16)) return DType::float16;
  if (is(Code::Float, 64)) return DType::float64;
  if (is(Code::Int, 32)) return DType::int32;
  if (is(Code::Int, 64)) return DType::int64;
  constexpr const char* kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  fail<TypeError>(where, "expected ", name,
                  " to be float16, bfloat16, float32, float64, int32 or int64, got ",
                  type.code < std::size(kinds) ? kinds[type.code] : "float", type.bits,
                  "; convert it to one of those");
}

View from_dlpack(const char* where, const char* name, const DlTensor& tensor) {
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  check_rank(where, name, rank);
  const int place = tensor.device.device_type;
  if (place != dlpack_cpu && place != dlpack_cuda && place != dlpack_pinned) {
    fail<ValueError>(where, "expected ", name, " on the CPU or a CUDA GPU, got DLPack device type ",
                     place);
  }
  const Dims shape(std::span<const std::int64_t>(tensor.shape, rank));
  return {static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
          dtype_from(where, name, tensor.dtype), shape,
          tensor.strides != nullptr ? Dims(std::span<const std::int64_t>(tensor.strides, rank))
                                    : contiguous_strides(shape),
          place == dlpack_cuda ? Device::cuda(tensor.device.device_id) : Device::cpu()};
}

View from_tuple(const char* where, const char* name, const nb::tuple& fields) {
  const auto dtype = static_cast<DType>(nb::cast<int>(fields[1]));
  const auto sizes = nb::cast<nb::tuple>(fields[2]);
  const auto steps = nb::cast<nb::tuple>(fields[3]);
  check_rank(where, name, sizes.size());
  Dims shape;
  Dims strides;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto size = nb::cast<std::int64_t>(sizes[axis]);
    const auto bytes = nb::cast<std::int64_t>(steps[axis]);
    if (size > 1 && bytes % size_of(dtype) != 0) {
      fail<ValueError>(where, "expected the strides of ", name, " to be whole elements, got ",
                       bytes, " bytes; pass a copy of it");
    }
    shape.push_back(size);
    strides.push_back(bytes / size_of(dtype));
  }
  const int gpu = nb::cast<int>(fields[4]);
  return {pointer_from<void>(fields[0]), dtype, shape, strides,
          gpu < 0 ? Device::cpu() : Device::cuda(gpu)};
}

}  // namespace

const Arguments::ExchangeApi* Arguments::exchange_api(nb::handle array) {
  static const nb::handle attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(array.type(), attribute, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->major_version != 1) api = api->older;
  return api != nullptr && api->describe != nullptr ? api : nullptr;
}

View Arguments::view(const char* name, nb::handle array) {
  if (nb::isinstance<nb::tuple>(array))
    return from_tuple(where_, name, nb::borrow<nb::tuple>(array));
  if (PyCapsule_IsValid(array.ptr(), "dltensor") != 0) {  // its struct begins with the tensor
    return from_dlpack(where_, name,
                       *static_cast<DlTensor*>(PyCapsule_GetPointer(array.ptr(), "dltensor")));
  }
  exchange_ = exchange_api(array);
  if (exchange_ == nullptr) {
    fail<TypeError>(where_, "expected ", name, " to be an array, got ",
                    nb::inst_name(array).c_str());
  }
  DlTensor tensor;
  if (exchange_->describe(array.ptr(), &tensor) != 0) {
    const std::string reason = nb::str(nb::python_error().value()).c_str();
    fail<TypeError>(where_, "expected ", name, " to be a dense tensor with memory of its own: ",
                    reason.substr(0, reason.find('\n')));
  }
  const View result = from_dlpack(where_, name, tensor);
  device_ = result.device();
  return result;
}

std::optional<View> Arguments::bytes(const char* name, nb::handle array) const {
  const ExchangeApi* const api = exchange_api(array);
  if (api == nullptr) return {};
  DlTensor tensor;
  if (api->describe(array.ptr(), &tensor) != 0) throw nb::python_error();
  if (tensor.dtype != nb::dtype<std::uint8_t>()) return {};
  tensor.dtype = nb::dtype<std::int32_t>();
  const View view = from_dlpack(where_, name, tensor);
  return View(view.data(), detail::byte_dtype, view.shape(), view.strides(), view.device());
}

Scalar Arguments::scalar(const char* name, nb::handle number) const {
  if (PyLong_Check(number.ptr()) != 0) {
    int overflow = 0;
    const long long value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
    if (overflow == 0) return value;
  }
  const double value = PyFloat_AsDouble(number.ptr());
  if (PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  fail<ValueError>(where_, "expected ", name, " to be a number that float64 holds");
}

Operand Arguments::operand(const char* name, nb::handle value) {
  if (PyLong_Check(value.ptr()) != 0 || PyFloat_CheckExact(value.ptr())) return scalar(name, value);
  return view(name, value);
}

Stream Arguments::stream() {
  void* handle = nullptr;
  if (!stream_.is_none()) {
    handle = pointer_from<void>(stream_);
  } else if (device_.is_cuda() &&
             exchange_->current_stream(dlpack_cuda, device_.index(), &handle) != 0) {
    throw nb::python_error();
  }
  return {static_cast<CUstream_st*>(handle), allocate_.is_none() ? nullptr : this};
}

void* Arguments::allocate(std::size_t bytes, Device device, CUstream_st*) {
  WithoutGil::call_python([&] {
    const nb::object block = allocate_(bytes, device.index());
    scratch_.emplace_back(pointer_from<void>(block[1]), block);
  });
  return scratch_.back().first;
}

void Arguments::deallocate(void* memory, Device, CUstream_st*) noexcept {
  WithoutGil::call_python(
      [&] { std::erase_if(scratch_, [&](const auto& block) { return block.first == memory; }); });
}

}  // namespace gridstride::python
