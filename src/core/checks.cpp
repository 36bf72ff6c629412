#include "core/checks.hpp"

#include <algorithm>

#include "core/overlap.hpp"

namespace gridstride::detail {
namespace {

/// Bounds counts and offsets, in elements. It leaves room to turn them into bytes and to add a few.
constexpr std::int64_t max_extent = std::int64_t{1} << 57;

}  // namespace

std::int64_t checked_count(const char* where, const char* name, const Dims& shape) {
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(product, std::max<std::int64_t>(size, 1), &product) ||
        product > max_extent) {
      fail<ValueError>(where, "expected ", name,
                       " to have no negative size and at most 2^57 elements, got shape ", shape);
    }
  }
  return empty ? 0 : product;
}

void check_view(const char* where, const char* name, const ConstView& view) {
  if (view.strides().size() != view.rank()) {
    fail<ValueError>(where, "expected ", name, " to have a stride for each axis of ", view.shape(),
                     ", got ", view.strides());
  }
  if (checked_count(where, name, view.shape()) == 0) return;
  __int128_t reach = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const __int128_t stride = view.strides()[axis];
    reach += (stride < 0 ? -stride : stride) * (view.shape()[axis] - 1);
  }
  if (reach > max_extent) {
    fail<ValueError>(where, "expected ", name, " to span at most 2^57 elements, got shape ",
                     view.shape(), " with strides ", view.strides());
  }
  const auto address = reinterpret_cast<std::uintptr_t>(view.data());
  if (address == 0) fail<ValueError>(where, name, " has elements but a null pointer");
  const int size = size_of(view.dtype());
  if ((address & (size - 1)) != 0) {
    fail<ValueError>(where, "expected ", name, " at a multiple of ", size,
                     " bytes, got an address ", address % size,
                     " past one; copy it to aligned memory");
  }
}

void check_elements_distinct(const char* where, Argument output) {
  if (!may_overlap_itself(output.view)) return;
  fail<ValueError>(where, "expected the elements of ", output.name, " not to overlap, got shape ",
                   output.view.shape(), " with strides ", output.view.strides());
}

void check_same_dtype(const char* where, Argument argument, Argument model) {
  if (argument.view.dtype() == model.view.dtype()) return;
  fail<TypeError>(where, "expected ", argument.name, " to be ", model.view.dtype(), " like ",
                  model.name, ", got ", argument.view.dtype(), "; convert them to one type");
}

void check_dtype(const char* where, Argument argument, DType expected) {
  if (argument.view.dtype() == expected) return;
  fail<TypeError>(where, "expected ", argument.name, " to be ", expected, ", got ",
                  argument.view.dtype());
}

void check_types(const char* where, Argument argument, Types allowed) {
  const DType dtype = argument.view.dtype();
  const bool is_allowed = [&] {
    switch (allowed) {
      case Types::any: return dtype <= DType::int64;
      case Types::floats: return is_float(dtype);
      case Types::integers: return dtype == DType::int32 || dtype == DType::int64;
      case Types::int64: return dtype == DType::int64;
      case Types::int64_or_bytes: return dtype == DType::int64 || dtype == byte_dtype;
      case Types::summable: return dtype <= DType::int64 || is_internal(dtype);
    }
    return false;
  }();
  if (!is_allowed) refuse_type(where, argument.name, allowed, to_string(dtype));
}

void refuse_type(std::string_view where, const char* name, Types allowed, std::string_view got) {
  // In the order of `Types`. Bytes are for the library's own use, so no message suggests them.
  constexpr const char* expected[] = {"be float16, bfloat16, float32, float64, int32 or int64",
                                      "have a float type",
                                      "be int32 or int64",
                                      "be int64",
                                      "be int64",
                                      "have a float or integer type of up to 64 bits, or be bool"};
  fail<TypeError>(where, "expected ", name, " to ", expected[static_cast<int>(allowed)], ", got ",
                  got, "; convert it");
}

void check_scalar(const char* where, const char* name, const Scalar& scalar, DType dtype) {
  if (is_float(dtype)) return;  // every number rounds to a float
  dispatch(dtype, [&]<class T>(T) { checked_scalar<T>(where, name, scalar); });
}

void check_single(const char* where, Argument argument) {
  if (argument.view.count() == 1) return;
  fail<ValueError>(where, "expected ", argument.name, " to have one element, got shape ",
                   argument.view.shape());
}

void check_choice(const char* where, const AttributeParameter& parameter, std::int64_t position) {
  if (position < 0 || position >= std::ssize(parameter.choices))
    refuse_choice(where, parameter, std::to_string(position));
}

void refuse_choice(const char* where, const AttributeParameter& parameter, std::string_view got) {
  std::string names;
  for (const char* const name : parameter.choices)
    names.append(names.empty() ? "" : ", ").append(name);
  fail<ValueError>(where, "expected ", parameter.name, " to be one of ", names, ", got ", got);
}

int checked_axis(const char* where, const char* name, std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail<IndexError, Cause::axis>(where, "expected ", name, " within ", rank, " axes, got ", axis);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

bool have_same_steps(const ConstView& a, const ConstView& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    const int own = axis + b.rank() - a.rank();
    const std::int64_t step = own >= 0 && b.shape()[own] > 1 ? b.strides()[own] : 0;
    if (a.shape()[axis] > 1 && a.strides()[axis] != step) return false;
  }
  return true;
}

bool is_same_view(const ConstView& a, const ConstView& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && have_same_steps(a, b);
}

void check_shape(const char* where, Argument argument, const Dims& expected) {
  if (argument.view.shape() == expected) return;
  fail<ValueError>(where, "expected ", argument.name, " to have shape ", expected, ", got ",
                   argument.view.shape());
}

void check_disjoint(const char* where, Argument output, Argument input) {
  if (!may_overlap(output.view, input.view)) return;
  fail<ValueError>(where, "expected ", output.name, " not to overlap ", input.name,
                   ", but they share memory; copy one of them");
}

}  // namespace gridstride::detail
