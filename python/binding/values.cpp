#include "values.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/checks.hpp"

namespace gridstride::python {

using detail::all_dtypes;
using detail::fail;
using detail::TensorParameter;
using DlTensor = nb::dlpack::dltensor;

/// The layout of DLPack 1.3's table of functions. Each returns 0, or sets a Python error.
struct ArrayReader::ExchangeApi {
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

/// No view starts this far into its tensor.
constexpr std::uintptr_t largest_offset = std::uintptr_t{1} << 40;

void check_rank(const char* where, const char* name, std::size_t rank) {
  if (rank <= max_rank) return;
  fail<ValueError>(where, "expected ", name, " to have at most ", max_rank, " axes, got ", rank,
                   "; reshape it to merge some");
}

DType dtype_from_dlpack(const char* where, const TensorParameter& parameter,
                        nb::dlpack::dtype type) {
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
  if (is(Code::UInt, 8)) return detail::byte_dtype;
  if (is(Code::Bool, 8)) return detail::bool_dtype;
  if (is(Code::Int, 8)) return detail::int8_dtype;
  if (is(Code::Int, 16)) return detail::int16_dtype;
  if (is(Code::UInt, 16)) return detail::uint16_dtype;
  if (is(Code::UInt, 32)) return detail::uint32_dtype;
  if (is(Code::UInt, 64)) return detail::uint64_dtype;
  constexpr const char* kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const char* const kind = type.code < std::size(kinds) ? kinds[type.code] : "float";
  detail::refuse_type(where, parameter.name, parameter.types, kind + std::to_string(type.bits));
}

View from_dlpack(const char* where, const TensorParameter& parameter, const DlTensor& tensor) {
  const char* const name = parameter.name;
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  check_rank(where, name, rank);
  const int place = tensor.device.device_type;
  if (place != dlpack_cpu && place != dlpack_cuda && place != dlpack_pinned) {
    fail<ValueError>(where, "expected ", name, " on the CPU or a CUDA GPU, got DLPack device type ",
                     place);
  }
  const Dims shape(std::span<const std::int64_t>(tensor.shape, rank));
  return {static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
          dtype_from_dlpack(where, parameter, tensor.dtype), shape,
          tensor.strides != nullptr ? Dims(std::span<const std::int64_t>(tensor.strides, rank))
                                    : contiguous_strides(shape),
          place == dlpack_cuda ? Device::cuda(tensor.device.device_id) : Device::cpu()};
}

View from_tuple(const char* where, const TensorParameter& parameter, const nb::tuple& fields) {
  const char* const name = parameter.name;
  const DType dtype = dtype_from(where, parameter, fields[1]);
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

std::int64_t integer_from(nb::handle value) {
  if (PyLong_Check(value.ptr()) == 0) throw Symbolic();
  return nb::cast<std::int64_t>(value);
}

Dims dims_from(nb::handle values) {
  const Items items(values);
  Dims dims;
  for (std::size_t k = 0; k < items.size(); ++k) dims.push_back(integer_from(items[k]));
  return dims;
}

double real_from(nb::handle value) {
  if (PyFloat_Check(value.ptr()) == 0 && PyLong_Check(value.ptr()) == 0) throw Symbolic();
  return nb::cast<double>(value);
}

std::int64_t choice_from(const char* where, const detail::AttributeParameter& parameter,
                         nb::handle name) {
  const nb::str text(name);
  const auto found = std::ranges::find(parameter.choices, std::string_view(text.c_str()));
  if (found == parameter.choices.end())
    detail::refuse_choice(where, parameter, nb::repr(name).c_str());
  return found - parameter.choices.begin();
}

Scalar scalar_from(const char* where, const char* name, nb::handle number) {
  if (PyLong_Check(number.ptr()) != 0) {
    int overflow = 0;
    const long long value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
    if (overflow == 0) return value;
  } else if (PyFloat_Check(number.ptr()) == 0) {
    throw Symbolic();
  }
  const double value = PyFloat_AsDouble(number.ptr());
  if (PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  fail<ValueError>(where, "expected ", name, " to be a number that float64 holds");
}

Windows windows_from(nb::handle description) {
  // The fields of the named tuple, in order, and the values of its first.
  enum Field : std::uint8_t {
    kind,
    kernel_size,
    output_size,
    stride,
    padding,
    dilation,
    ceil_mode,
    count_include_pad,
    divisor_override,
    seed
  };
  enum Kind : std::uint8_t { strided, adaptive, fractional };
  const Items fields(description);
  const auto field = [&](Field which) { return fields[which]; };
  const std::int64_t chosen = integer_from(field(kind));
  if (chosen == adaptive) return AdaptiveWindows{dims_from(field(output_size))};
  if (chosen == fractional) {
    return FractionalWindows{dims_from(field(kernel_size)),
                             dims_from(field(output_size)),
                             {},
                             static_cast<std::uint64_t>(integer_from(field(seed)))};
  }
  StridedWindows windows{
      dims_from(field(kernel_size)),       dims_from(field(stride)),
      dims_from(field(padding)),           dims_from(field(dilation)),
      integer_from(field(ceil_mode)) != 0, integer_from(field(count_include_pad)) != 0};
  if (!field(divisor_override).is_none()) {
    windows.divisor_override = integer_from(field(divisor_override));
  }
  return windows;
}

nb::handle name_of(DType dtype) {
  static const auto names = [] {
    std::array<nb::handle, all_dtypes.size()> made;
    for (std::size_t k = 0; k < made.size(); ++k)
      made[k] = PyUnicode_InternFromString(to_string(all_dtypes[k]).c_str());
    return made;
  }();
  return names.at(std::ranges::find(all_dtypes, dtype) - all_dtypes.begin());
}

DType dtype_from(const char* where, const TensorParameter& parameter, nb::handle name) {
  for (const DType dtype : all_dtypes) {
    if (name.is(name_of(dtype)) || name.equal(name_of(dtype))) return dtype;
  }
  detail::refuse_type(where, parameter.name, parameter.types, nb::str(name).c_str());
}

View view_of_spec(const char* where, const TensorParameter& parameter, nb::handle shape,
                  nb::handle dtype_name) {
  const DType dtype = dtype_from(where, parameter, dtype_name);
  check_rank(where, parameter.name, nb::len(shape));
  const Dims sizes = dims_from(shape);
  return {nullptr, dtype, sizes, contiguous_strides(sizes)};
}

const ArrayReader::ExchangeApi* ArrayReader::exchange_api(nb::handle array) {
  static const nb::handle attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  // The last class and its table. The class is kept alive, so that no other takes its address.
  static nb::handle last_type;
  static const ExchangeApi* last_api = nullptr;
  if (array.type().is(last_type)) return last_api;
  const nb::object capsule = nb::getattr(array.type(), attribute, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->major_version != 1) api = api->older;
  if (api == nullptr || api->describe == nullptr) return nullptr;
  last_api = api;
  std::exchange(last_type, array.type().inc_ref()).dec_ref();
  return api;
}

View ArrayReader::read(const char* where, const TensorParameter& parameter, nb::handle array) {
  if (nb::isinstance<nb::tuple>(array)) {
    return from_tuple(where, parameter, nb::borrow<nb::tuple>(array));
  }
  exchange_ = exchange_api(array);
  if (exchange_ == nullptr) {
    fail<TypeError>(where, "expected ", parameter.name, " to be an array, got ",
                    nb::inst_name(array).c_str());
  }
  DlTensor tensor;
  if (exchange_->describe(array.ptr(), &tensor) != 0) {
    const std::string reason = nb::str(nb::python_error().value()).c_str();
    fail<TypeError>(
        where, "expected ", parameter.name,
        " to be a dense tensor with memory of its own: ", reason.substr(0, reason.find('\n')));
  }
  const View result = from_dlpack(where, parameter, tensor);
  device_ = result.device();
  has_seen_low_address_ |=
      reinterpret_cast<std::uintptr_t>(result.data()) < largest_offset && result.count() != 0;
  return result;
}

CUstream_st* ArrayReader::current_stream() const {
  void* handle = nullptr;
  if (device_.is_cuda() && exchange_->current_stream(dlpack_cuda, device_.index(), &handle) != 0) {
    throw nb::python_error();
  }
  return static_cast<CUstream_st*>(handle);
}

}  // namespace gridstride::python
