// Every operator as one custom call of XLA's foreign function interface (FFI).
//
// The call's attributes are:
//
//   operator     the operator's name in the table
//   inputs       one letter for each input: 't' for a tensor, which is the call's next operand, 's'
//                for a scalar, and '-' for one that is left out
//   the rest     each attribute of the signature that is given, and each scalar input, by its name
//
// Compiled programs hold these attributes, and JAX can store those programs.
#include "xla.hpp"

#include <xla/ffi/api/ffi.h>

#include <algorithm>
#include <cstdio>
#include <forward_list>
#include <string>
#include <vector>

#include "core/table.hpp"

namespace gridstride::detail {
namespace {

namespace ffi = xla::ffi;

constexpr const char* where = "gridstride's XLA handler";

template <class T>
T attribute_of(const ffi::Dictionary& attributes, const char* name) {
  ffi::ErrorOr<T> found = attributes.get<T>(name);
  if (!found.has_value()) fail<TypeError>(where, "expected an attribute ", name, " of its type");
  return *found;
}

template <class T>
std::span<const T> list_of(const ffi::Dictionary& attributes, const char* name) {
  const auto list = attribute_of<ffi::Span<const T>>(attributes, name);
  return {list.begin(), list.size()};
}

Scalar scalar_of(const ffi::Dictionary& attributes, const char* name) {
  if (auto integer = attributes.get<std::int64_t>(name); integer.has_value()) return *integer;
  return attribute_of<double>(attributes, name);
}

/// From the fields of the `Windows` of gridstride/_core/windows.py.
Windows windows_of(const ffi::Dictionary& fields) {
  enum Kind : std::uint8_t { strided, adaptive, fractional };
  const auto sizes = [&](const char* name) { return Dims(list_of<std::int64_t>(fields, name)); };
  const auto integer = [&](const char* name) { return attribute_of<std::int64_t>(fields, name); };
  if (integer("kind") == adaptive) return AdaptiveWindows{sizes("output_size")};
  if (integer("kind") == fractional) {
    return FractionalWindows{sizes("kernel_size"),
                             sizes("output_size"),
                             {},
                             static_cast<std::uint64_t>(integer("seed"))};
  }
  StridedWindows windows{sizes("kernel_size"),      sizes("stride"),
                         sizes("padding"),          sizes("dilation"),
                         integer("ceil_mode") != 0, integer("count_include_pad") != 0};
  if (fields.contains("divisor_override")) windows.divisor_override = integer("divisor_override");
  return windows;
}

DType dtype_of_buffer(ffi::DataType type) {
  switch (type) {
    case ffi::F16: return DType::float16;
    case ffi::BF16: return DType::bfloat16;
    case ffi::F32: return DType::float32;
    case ffi::F64: return DType::float64;
    case ffi::S32: return DType::int32;
    case ffi::S64: return DType::int64;
    case ffi::PRED: return bool_dtype;
    case ffi::S8: return int8_dtype;
    case ffi::S16: return int16_dtype;
    case ffi::U8: return byte_dtype;
    case ffi::U16: return uint16_dtype;
    case ffi::U32: return uint32_dtype;
    case ffi::U64: return uint64_dtype;
    default: fail<TypeError>(where, "no operator takes XLA's type ", static_cast<int>(type));
  }
}

/// XLA's buffers are dense and row-major.
View view_of(const ffi::AnyBuffer& buffer, Device device) {
  const Dims shape(std::span(buffer.dimensions().begin(), buffer.dimensions().size()));
  return {buffer.untyped_data(), dtype_of_buffer(buffer.element_type()), shape,
          contiguous_strides(shape), device};
}

/// The arguments of one custom call. It owns what the library's `Arguments` refer to.
class Decoded {
 public:
  Decoded(const Signature& signature, ffi::RemainingArgs operands, ffi::RemainingRets results,
          const ffi::Dictionary& given, Device device) {
    const auto kinds = attribute_of<std::string_view>(given, "inputs");
    if (!signature.inputs.accepts(kinds.size()) || !signature.outputs.accepts(results.size()) ||
        std::ranges::count(kinds, 't') != static_cast<std::ptrdiff_t>(operands.size())) {
      fail<TypeError>(where, "expected the operands and results of ", signature.name);
    }
    inputs.resize(kinds.size());
    for (std::size_t k = 0, next = 0; k < kinds.size(); ++k) {
      const TensorParameter& parameter = signature.inputs[k];
      if (kinds[k] == 't') {
        inputs[k].view =
            &read_.emplace_front(view_of(*operands.get<ffi::AnyBuffer>(next++), device));
      } else if (kinds[k] == 's' && parameter.may_be_scalar) {
        inputs[k].scalar = &scalars_.emplace_front(scalar_of(given, parameter.name));
      }
    }
    for (std::size_t k = 0; k < results.size(); ++k)
      outputs.emplace_back(
          written_.emplace_front(view_of(**results.get<ffi::AnyBuffer>(k), device)));
    for (const AttributeParameter& parameter : signature.attributes)
      attributes.push_back(given.contains(parameter.name) ? decode(parameter, given) : Attribute{});
  }

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Attribute> attributes;

 private:
  Attribute decode(const AttributeParameter& parameter, const ffi::Dictionary& given) {
    using Kind = AttributeParameter::Kind;
    const char* const name = parameter.name;
    const auto text = [&] { return attribute_of<std::string_view>(given, name); };
    switch (parameter.kind) {
      case Kind::axis:
      case Kind::integer: return attribute_of<std::int64_t>(given, name);
      case Kind::axes:
      case Kind::integers: return list_of<std::int64_t>(given, name);
      case Kind::reals: return list_of<double>(given, name);
      case Kind::flag: return attribute_of<std::int64_t>(given, name) != 0;
      case Kind::scalar: return scalar_of(given, name);
      case Kind::choice:  // `invoke` refuses the position after the last
        return std::ranges::find(parameter.choices, text()) - parameter.choices.begin();
      case Kind::dtype:
        for (const DType dtype : all_dtypes) {
          if (to_string(dtype) == text()) return dtype;
        }
        refuse_type(where, name, Types::any, text());
      case Kind::windows:
        return &windows_.emplace_front(windows_of(attribute_of<ffi::Dictionary>(given, name)));
    }
    return {};
  }

  std::forward_list<ConstView> read_;
  std::forward_list<View> written_;
  std::forward_list<Scalar> scalars_;
  std::forward_list<Windows> windows_;
};

/// XLA takes its scratch memory back when the handler returns, in the order of its stream. So the
/// handler must not be marked as fit for XLA's command buffers, which would keep the addresses.
class XlaAllocator : public Allocator {
 public:
  explicit XlaAllocator(ffi::ScratchAllocator& scratch) : scratch_(scratch) {}

  void* allocate(std::size_t bytes, Device, CUstream_st*) override {
    return scratch_.Allocate(bytes, 16).value_or(nullptr);
  }
  void deallocate(void*, Device, CUstream_st*) noexcept override {}

 private:
  ffi::ScratchAllocator& scratch_;
};

/// On a GPU, bad data is an earlier call's, and XLA raises it only if someone reads the results of
/// this one. So it is printed too.
ffi::Error refusal(ffi::ErrorCode code, const Error& error, Device device) {
  if (device.is_cuda() && error.cause() == Cause::data)
    std::fprintf(stderr, "gridstride: bad data on cuda:%d: %s\n", device.index(), error.what());
  return {code, error.what()};
}

/// An error's code stands for its class, which the Python package restores for an eager call.
ffi::Error run(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes,
               Device device, Stream stream) try {
  const Operator& callee = find_operator(attribute_of<std::string_view>(attributes, "operator"));
  const Decoded call(callee.signature, operands, results, attributes, device);
  invoke(callee, {call.inputs.data(), call.inputs.size()},
         {call.outputs.data(), call.outputs.size()},
         {call.attributes.data(), call.attributes.size()}, stream);
  return ffi::Error::Success();
} catch (const IndexError& error) {
  return refusal(ffi::ErrorCode::kOutOfRange, error, device);
} catch (const ValueError& error) {
  return refusal(ffi::ErrorCode::kInvalidArgument, error, device);
} catch (const MemoryError& error) {
  return {ffi::ErrorCode::kResourceExhausted, error.what()};
} catch (const std::bad_alloc& error) {
  return {ffi::ErrorCode::kResourceExhausted, error.what()};
} catch (const std::exception& error) {
  return {ffi::ErrorCode::kInternal, error.what()};
}

ffi::Error run_on_cpu(ffi::RemainingArgs operands, ffi::RemainingRets results,
                      ffi::Dictionary attributes) {
  return run(operands, results, attributes, Device::cpu(), {});
}

ffi::Error run_on_gpu(ffi::RemainingArgs operands, ffi::RemainingRets results,
                      ffi::Dictionary attributes, CUstream_st* stream, std::int32_t gpu,
                      ffi::ScratchAllocator scratch) {
  XlaAllocator allocator(scratch);
  return run(operands, results, attributes, Device::cuda(gpu), {stream, &allocator});
}

auto any_call() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs(); }

// XLA has no stream to give on the CPU, so each platform has its own binding.
XLA_FFI_DEFINE_HANDLER(cpu_handler, run_on_cpu, any_call());
XLA_FFI_DEFINE_HANDLER(gpu_handler, run_on_gpu,
                       any_call()
                           .Ctx<ffi::PlatformStream<CUstream_st*>>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .Ctx<ffi::ScratchAllocator>());

}  // namespace

void* xla_handler(Device device) {
  return reinterpret_cast<void*>(device.is_cpu() ? cpu_handler : gpu_handler);
}

}  // namespace gridstride::detail
