// The context of one operator call.
#pragma once

#include <cstdint>

#include "gridstride/device.hpp"

namespace gridstride::detail {

/// While it lives, `device` is this thread's current CUDA device. It does nothing for the CPU, and
/// makes no context on any other GPU.
class CurrentDevice {
 public:
  CurrentDevice(const char* where, Device device);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  /// -1 if there is nothing to restore.
  int previous_device_ = -1;
  void* previous_context_ = nullptr;
};

/// While it lives, `device` is the current CUDA device and a profiler sees a range called `name`.
/// Throws if there is no such device, or if an earlier kernel on the stream has reported bad data.
class Call {
 public:
  Call(const char* name, Device device, Stream stream);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const char* name() const { return name_; }
  Device device() const { return device_; }
  const Stream& stream() const { return stream_; }
  /// A number that is unique among the calls on GPUs, and never 0 for them.
  std::uint64_t number() const { return number_; }

 private:
  const char* name_;
  Device device_;
  Stream stream_;
  CurrentDevice current_;
  std::uint64_t number_ = 0;
};

}  // namespace gridstride::detail
