// The API's small values as text, for messages.
#include <string>

#include "gridstride/view.hpp"

namespace gridstride {

std::string to_string(DType dtype) {
  if (dtype == detail::bool_dtype) return "bool";
  if (detail::is_internal(dtype))
    return (dtype <= detail::uint64_dtype ? "uint" : "int") + std::to_string(8 * size_of(dtype));
  switch (dtype) {
    case DType::float16: return "float16";
    case DType::bfloat16: return "bfloat16";
    case DType::float32: return "float32";
    case DType::float64: return "float64";
    case DType::int32: return "int32";
    case DType::int64: return "int64";
  }
  return "unknown dtype " + std::to_string(static_cast<int>(dtype));
}

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

std::string to_string(const Dims& dims) {
  std::string text = "(";
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0) text.append(", ");
    text.append(std::to_string(dims[axis]));
  }
  return text.append(dims.size() == 1 ? ",)" : ")");
}

}  // namespace gridstride
