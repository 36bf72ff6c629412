// GPU memory for the tests' own kernels.
#pragma once

#include <vector>

#include "support/backend.hpp"

namespace gridstride::test {

template <Element T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values)
      : tensor_(Tensor::from(values, Device::cuda())) {}
  /// Zeros.
  explicit DeviceArray(std::int64_t count) : DeviceArray(std::vector<T>(count)) {}

  T* data() { return static_cast<T*>(tensor_.view().data()); }
  std::vector<T> read() const { return tensor_.to_vector<T>(); }

 private:
  Tensor tensor_;
};

}  // namespace gridstride::test
