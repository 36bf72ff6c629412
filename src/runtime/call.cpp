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

std::atomic<std::uint64_t> gpu_calls{0};

}  // namespace

namespace detail {

CurrentDevice::CurrentDevice(const char* where, Device device) {
  if (device.is_cpu()) return;
  const int count = cuda::device_count();
  if (count == 0) fail<DeviceError>(where, "cannot use ", device, ": ", cuda::why_no_device());
  if (device.index() < 0 || device.index() >= count) {
    fail<DeviceError>(where, "expected a CUDA device from 0 to ", count - 1, ", got ", device);
  }
  // A thread with no context, such as a new one, counts as being on device 0.
  previous_context_ = cuda::current_context();
  const int current = cuda::current_device(where);
  const int previous = previous_context_ != nullptr ? current : 0;
  if (current == device.index() && previous == device.index()) return;
  cuda::set_device(device.index(), where);
  previous_device_ = previous;
}

CurrentDevice::~CurrentDevice() {
  if (previous_device_ >= 0) cuda::restore_device(previous_device_, previous_context_);
}

Call::Call(const char* name, Device device, Stream stream)
    : name_(name), device_(device), stream_(stream), current_(name, device) {
  if (device.is_cuda()) {
    used_devices()[device.index()].store(true, std::memory_order_relaxed);
    number_ = gpu_calls.fetch_add(1, std::memory_order_relaxed) + 1;
    raise_stream_fault(device, stream.handle);
  }
  cuda::push_range(name);
}

Call::~Call() { cuda::pop_range(); }

}  // namespace detail

void synchronize(Device device, Stream stream) {
  if (device.is_cpu()) return;
  const detail::Call call("synchronize", device, stream);
  detail::cuda::synchronize_stream(stream.handle);
  detail::raise_stream_fault(device, stream.handle);
}

void synchronize() {
  if (gpu_calls == 0) return;
  for (int index = 0; index < cuda_device_count(); ++index) {
    if (!used_devices()[index]) continue;
    const detail::Call call("synchronize", Device::cuda(index), {});
    detail::cuda::synchronize_device();
    detail::raise_device_fault(call.device());
  }
}

}  // namespace gridstride
