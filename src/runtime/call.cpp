#include "gridstride/detail/call.hpp"

#include <atomic>
#include <vector>

#include "gridstride/kit/error.hpp"
#include "runtime/cuda.hpp"
#include "runtime/faults.hpp"

namespace gridstride {
namespace {

/// Which GPUs have had a call. Waiting for another would create a context on it.
std::vector<std::atomic<bool>>& used_devices() {
  static auto* const used = new std::vector<std::atomic<bool>>(detail::cuda::device_count());
  return *used;
}

std::atomic<bool> any_device_used{false};

}  // namespace

namespace detail {

Call::Call(const char* name, Device device, Stream stream)
    : name_(name), device_(device), stream_(stream) {
  if (device.is_cuda()) {
    const int count = cuda::device_count();
    if (count == 0) fail<DeviceError>(name, "cannot use ", device, ": ", cuda::why_no_device());
    if (device.index() < 0 || device.index() >= count) {
      fail<DeviceError>(name, "expected a CUDA device from 0 to ", count - 1, ", got ", device);
    }
    previous_device_ = cuda::exchange_device(device.index(), name);
    used_devices()[device.index()].store(true, std::memory_order_relaxed);
    any_device_used.store(true, std::memory_order_relaxed);
    try {
      raise_stream_fault(device, stream.handle);
    } catch (...) {
      cuda::restore_device(previous_device_);
      throw;
    }
  }
  cuda::push_range(name);
}

Call::~Call() {
  cuda::pop_range();
  if (device_.is_cuda() && previous_device_ != device_.index()) {
    cuda::restore_device(previous_device_);
  }
}

}  // namespace detail

void synchronize(Device device, Stream stream) {
  if (device.is_cpu()) return;
  const detail::Call call("synchronize", device, stream);
  detail::cuda::synchronize_stream(stream.handle);
  detail::raise_stream_fault(device, stream.handle);
}

void synchronize() {
  if (!any_device_used) return;
  for (int index = 0; index < cuda_device_count(); ++index) {
    if (!used_devices()[index]) continue;
    const detail::Call call("synchronize", Device::cuda(index), {});
    detail::cuda::synchronize_device();
    detail::raise_device_fault(call.device());
  }
}

}  // namespace gridstride
