// Views, which describe tensors in memory that you own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <type_traits>

#include "gridstride/device.hpp"
#include "gridstride/dims.hpp"
#include "gridstride/dtype.hpp"

namespace gridstride {
namespace detail {

/// Each rewrites shape and strides, or throws. `slice_axis` returns the offset of the new start.
std::int64_t slice_axis(Dims& shape, Dims& strides, int axis, std::int64_t start,
                        std::int64_t count, std::int64_t step);
void permute_axes(Dims& shape, Dims& strides, const Dims& axes);

template <class Container>
using ElementPointer = decltype(std::data(std::declval<Container&>()));

}  // namespace detail

/// A pointer, an element type, a shape, strides in elements and a device. Use it through its two
/// aliases, `View` and `ConstView`. Operators check the views that they are given.
template <class Void>
class BasicView {
  template <class T>
  static constexpr bool accepts =
      Element<std::remove_const_t<T>>&& std::is_convertible_v<T*, Void*>;

 public:
  /// A tensor whose element type is known only at run time.
  BasicView(Void* data, DType dtype, const Dims& shape, const Dims& strides, Device device = {})
      : data_(data), dtype_(dtype), shape_(shape), strides_(strides), device_(device) {}

  /// A tensor with any strides. The pointer's type gives the element type.
  template <class T, class = std::enable_if_t<accepts<T>>>
  BasicView(T* data, const Dims& shape, const Dims& strides, Device device = {})
      : BasicView(data, dtype_of<std::remove_const_t<T>>, shape, strides, device) {}

  /// A dense row-major tensor. The shape `{}` is a single value.
  template <class T, class = std::enable_if_t<accepts<T>>>
  BasicView(T* data, const Dims& shape, Device device = {})
      : BasicView(data, shape, contiguous_strides(shape), device) {}

  /// A `std::vector`, `std::span` or array, as one axis on the CPU.
  template <class Container, class = std::enable_if_t<
                                 accepts<std::remove_pointer_t<detail::ElementPointer<Container>>>>>
  BasicView(Container&& values)  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : BasicView(std::data(values), {static_cast<std::int64_t>(std::size(values))}) {}

  /// A View is also a ConstView.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other)
      : BasicView(other.data(), other.dtype(), other.shape(), other.strides(), other.device()) {}

  Void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  Device device() const { return device_; }
  int rank() const { return shape_.size(); }

  /// The number of elements.
  std::int64_t count() const {
    std::uint64_t product = 1;
    for (const std::int64_t size : shape_) product *= static_cast<std::uint64_t>(size);
    return static_cast<std::int64_t>(product);
  }

  /// A view of `count` positions along `axis`: `start`, `start + step`, and so on. The step may be
  /// negative.
  BasicView slice(int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    BasicView view = *this;
    const auto offset = detail::slice_axis(view.shape_, view.strides_, axis, start, count, step);
    view.data_ = static_cast<Byte*>(data_) + offset * size_of(dtype_);
    return view;
  }

  /// The view whose axis i is this one's axis `axes[i]`.
  BasicView permute(const Dims& axes) const {
    BasicView view = *this;
    detail::permute_axes(view.shape_, view.strides_, axes);
    return view;
  }

 private:
  Void* data_;
  DType dtype_;
  Dims shape_;
  Dims strides_;
  Device device_;
};

/// A tensor that an operator writes.
using View = BasicView<void>;
/// A tensor that an operator only reads.
using ConstView = BasicView<const void>;

}  // namespace gridstride
