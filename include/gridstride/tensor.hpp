// An owning tensor, for programs that have no framework to hold their memory.
#pragma once

#include <memory>
#include <vector>

#include "gridstride/view.hpp"

namespace gridstride {

/// A dense row-major tensor that converts to a view. Making, reading and destroying one on a GPU
/// waits for the device, so do none of these while a stream is being captured.
class Tensor {
 public:
  /// Allocates uninitialised memory.
  Tensor(const Dims& shape, DType dtype, Device device = {});

  /// Copies a dense row-major view, from any device, to a new tensor on `device`.
  static Tensor from(const ConstView& source, Device device);

  View view() { return view_; }
  ConstView view() const { return view_; }
  operator View() { return view_; }
  operator ConstView() const { return view_; }

  const Dims& shape() const { return view_.shape(); }
  DType dtype() const { return view_.dtype(); }
  Device device() const { return view_.device(); }

  /// Copies the elements to the host. `T` must be the element type.
  template <Element T>
  std::vector<T> to_vector() const {
    std::vector<T> values(static_cast<std::size_t>(view_.count()));
    read(values);
    return values;
  }

  /// Copies the only element to the host. `T` must be the element type.
  template <Element T>
  T item() const {
    T value{};
    read(View(&value, {}));
    return value;
  }

 private:
  struct Free {
    Device device;
    void operator()(void* memory) const noexcept;
  };

  void read(const View& destination) const;

  std::unique_ptr<void, Free> memory_;
  View view_;
};

}  // namespace gridstride
